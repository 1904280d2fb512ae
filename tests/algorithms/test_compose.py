import jax.numpy as jnp
import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.algorithms.names import named_algorithm

from .. import reference
from ..models import HARD, mean_samples

ARRAYS = HARD.transitions, HARD.rewards, HARD.discount


def frequencies(algorithm, **settings):
    results = kb.simulate(
        HARD, 0.1, 128, algorithm=algorithm, details=True, chunk_size=128, **settings
    )
    return results, (results.visits / results.samples).mean("run")


def test_fixed_and_oracle_rules_track_their_allocations():
    weights = np.array([[4.0, 3.0], [2.0, 1.0]])
    for algorithm, expected in [
        (kb.Compose(kb.FixedSampling(weights), kb.KLBStopping()), weights / 10),
        (named_algorithm("oracle"), reference.best_allocation(*ARRAYS)),
        (named_algorithm("oracle-star"), kb.characteristic_time(HARD).allocation),
    ]:
        results, found = frequencies(algorithm)
        assert (results.stopped & results.correct).all()
        np.testing.assert_allclose(found, expected, atol=0.002)


def test_uniform_sampling_needs_more_samples():
    results, found = frequencies(named_algorithm("uniform+residual"))
    np.testing.assert_allclose(found, 0.25, atol=0.001)
    assert mean_samples(results) > 1.2 * mean_samples(frequencies(kb.ResidualTS())[0])


def test_a_users_rule_with_a_fixed_budget():
    class Favourite(kb.SamplingRule):
        power: float = 1.0

        def weights(self, estimate):
            return jnp.where(estimate.best.chosen, 3.0, 1.0) ** self.power[None, None]

    results, found = frequencies(kb.Compose(Favourite(), kb.NeverStopping()), max_samples=10**5)
    assert ((results.samples == 10**5) & ~results.stopped & results.correct).all()
    np.testing.assert_allclose(found, np.where(reference.terms(*ARRAYS)[0], 3, 1) / 8, atol=0.001)
    results, _ = frequencies(kb.Compose(Favourite(np.nan), kb.NeverStopping()), max_samples=10**5)
    assert (results.status == kb.Status.STALLED).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: kb.KLBTS("E"),
        lambda: kb.Compose(kb.KLBStopping(), kb.UniformSampling()),
        lambda: named_algorithm("uniform+never"),
        lambda: frequencies(kb.Compose(kb.FixedSampling([1, 1]), kb.KLBStopping())),
        lambda: kb.Identifier(2, 2, 0.5, 0.1, algorithm=named_algorithm("oracle")).ask(),
        lambda: kb.Identifier(2, 2, 0.5, 0.1, epsilon=0.1, algorithm=kb.KLBTS()),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(kb.InputError):
        make()


class Scaled(kb.SamplingRule):
    factor: float

    def weights(self, estimate):
        return self.factor[None, None] * estimate.visits


class Flat(kb.SamplingRule):
    def weights(self, estimate):
        return estimate.visits[..., 0]


@pytest.mark.parametrize("tracking", ["rounds", "D"])
def test_weights_that_are_not_valid_end_the_run(tracking):
    for factor in -1, np.inf:
        algorithm = kb.Compose(Scaled(factor), kb.KLBStopping(), tracking)
        assert kb.simulate(HARD, 0.1, 1, algorithm=algorithm).status == kb.Status.STALLED


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (kb.Compose(Flat(), kb.KLBStopping()), "Flat.weights must have the shape"),
        (kb.Compose(Scaled("a"), kb.KLBStopping()), "numbers or arrays"),
        (Flat(), "Compose"),
    ],
)
def test_slips_in_a_rule_are_named(algorithm, message):
    with pytest.raises(kb.InputError, match=message):
        kb.simulate(HARD, 0.1, 1, algorithm=algorithm)
