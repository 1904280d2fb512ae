"""Users' rules and algorithms, written for one run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klbts_jax as kb

from ..models import HARD

ONE_CHUNK = {"runs": 16, "details": True}


class FromTheMDP(kb.SamplingRule):
    def weights(self, estimate):
        return kb.optimal_allocation(estimate.mdp)


class NoisyAverage(kb.SamplingRule):
    """Random weights, averaged over the rounds. Its `min` would couple runs that shared an axis."""

    def init(self, problem):
        return jnp.zeros(problem.sampled.shape)

    def update(self, estimate):
        gaps = jnp.where(estimate.best.chosen, jnp.inf, estimate.best.gaps)
        noise = jax.random.exponential(estimate.key, gaps.shape)
        return estimate.state + noise / (gaps.min() + 0.1)

    def weights(self, estimate):
        return estimate.state


class AfterRounds(kb.StoppingRule):
    rounds: float = 3
    epsilon: float = 0.0

    def init(self, problem):
        return 0

    def update(self, estimate):
        return estimate.state + 1

    def verdict(self, estimate):
        return kb.Verdict(jnp.where(estimate.state >= self.rounds, 1, 1.5))


class Coin(kb.Algorithm):
    """Samples each pair five times a round, and stops on the toss of a coin."""

    def init(self, problem):
        return (), 5 * problem.sampled

    def step(self, problem, state, statistics):
        means = statistics.rewards / statistics.visits
        stop = jax.random.bernoulli(problem.key, 0.25)
        return state, kb.Decision(means.argmax(1), stop, 5 * problem.sampled)


def test_the_estimates_mdp_gives_the_papers_sampling_rule():
    mdp = kb.MDP(HARD.transitions, 10 * HARD.rewards - 3, 0.8, reward_range=(-3, 7))
    own = kb.simulate(mdp, 0.1, algorithm=kb.Compose(FromTheMDP(), kb.KLBStopping()), **ONE_CHUNK)
    np.testing.assert_allclose(own.visits, kb.simulate(mdp, 0.1, **ONE_CHUNK).visits, rtol=0.01)


def test_state_and_keys_belong_to_one_run_whatever_the_chunk():
    algorithm = kb.Compose(NoisyAverage(), AfterRounds(9))
    together = kb.simulate(HARD, 0.1, algorithm=algorithm, **ONE_CHUNK)
    alone = kb.simulate(HARD, 0.1, algorithm=algorithm, chunk_size=1, **ONE_CHUNK)
    np.testing.assert_array_equal(together.visits, alone.visits)
    assert (together.rounds == 9).all()
    assert len(np.unique(together.visits.values.reshape(16, -1), axis=0)) == 16


def test_a_verdict_of_one_statistic_certifies_its_rules_epsilon():
    for epsilon in 0.0, 4.5:
        algorithm = kb.Compose(kb.UniformSampling(), AfterRounds(1, epsilon))
        results = kb.simulate(HARD, 0.1, algorithm=algorithm, **ONE_CHUNK)
        assert (results.loss > 0).any()
        assert (results.loss_bound == epsilon).all()
        np.testing.assert_array_equal(results.correct, results.loss <= epsilon)
        assert results.contenders.any() == (epsilon > 0)


def test_an_epsilon_under_another_name_is_never_left_out():
    class Named(kb.StoppingRule):
        eps: float = 0.1

        def verdict(self, estimate):
            return kb.Verdict(0.0)

    class Unnamed(kb.StoppingRule):
        def verdict(self, estimate):
            return kb.Verdict(0.0, loss_bound=0.1)

    with pytest.raises(kb.InputError, match="Named has the field eps: call it epsilon"):
        kb.simulate(HARD, 0.1, 1, algorithm=kb.Compose(kb.UniformSampling(), Named()))
    results = kb.simulate(HARD, 0.1, 1, algorithm=kb.Compose(kb.UniformSampling(), Unnamed()))
    assert (results.status.item(), results.stopped.item()) == (kb.Status.INVALID, False)


def test_a_whole_algorithm_gets_a_new_key_in_every_round_and_run():
    results = kb.simulate(HARD, 0.1, 2000, algorithm=Coin(), chunk_size=1024)
    np.testing.assert_array_equal(results.samples, 20 * results.rounds)
    shares = np.bincount(results.rounds)[1:4] / 2000
    np.testing.assert_allclose(shares, 0.25 * 0.75 ** np.arange(3), atol=0.03)


def test_a_request_with_a_runs_axis_is_named():
    class Old(Coin):
        def init(self, problem):
            return (), problem.sampled[..., None]

    with pytest.raises(kb.InputError, match=r"Old's request must have the shape \(2, 2\)"):
        kb.simulate(HARD, 0.1, 1, algorithm=Old())


def test_a_status_prints_as_a_word():
    assert str(kb.run(jax.random.key(0), HARD, 0.1, max_samples=10).status) == "BUDGET"
