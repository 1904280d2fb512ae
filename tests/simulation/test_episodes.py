import jax
import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.algorithms.component import Objective, static

from .. import episodic


class After(kb.StoppingRule):
    """Stops on its first few samples, so that many of its answers are wrong."""

    epsilon: float = 0.0
    goal: Objective = static(Objective())

    @property
    def objective(self):
        return self.goal

    def first_visits(self, problem):
        return 6.0

    def verdict(self, estimate):
        return kb.Verdict(0.0)


def hasty(epsilon=0.0, *objective):
    return kb.Compose(kb.UniformSampling(), After(epsilon, Objective(*objective)))


@pytest.mark.parametrize(
    ("discount", "horizon", "objective"),
    [(1, None, ("worst", True)), (1, 3, ("start", True)), (0.8, None, ("start", False))],
)
def test_losses_are_those_of_the_objective(discount, horizon, objective):
    mdp = episodic.model(3, discount, horizon=horizon, start=[1, 0, 3, 0, 0, 0])
    runs = kb.simulate(mdp, 0.1, 16, 0, hasty(0.1, *objective), details=True)
    assert runs.policy.dims == ("run", *["step"] * bool(horizon), "state")
    assert runs.contenders.dims == (*runs.policy.dims, "action")
    assert runs.stopped.all()
    best = episodic.optimal_q(mdp).max(-1).reshape(-1, 6)[0]
    where = mdp.start[:, None] if objective[0] == "start" else np.eye(6)
    losses = np.array([best - episodic.values(mdp, x) for x in runs.policy.values]) @ where
    np.testing.assert_allclose(runs.loss, losses.max(1), atol=1e-12)
    allowed = 0.1 * (abs(best @ where) if objective[1] else 1)
    np.testing.assert_array_equal(runs.correct, (losses <= allowed + 1e-12).all(1))
    assert 0 < runs.correct.sum() < 16


@pytest.mark.parametrize(("discount", "horizon"), [(0.9, None), (1, None), (1, 2)])
def test_any_tie_ends_an_exact_run(discount, horizon):
    # State 1 has a tie. State 2 leads to it, and no sample proves that state 0 never does.
    p = np.eye(4)[[[3, 1], [3, 3], [1, 3], [3, 3]]]
    rewards = [[1, 0], [0.5, 0.5], [1, 0], [0, 0]]
    mdp = kb.MDP(p, rewards, discount, terminal=[0, 0, 0, 1], horizon=horizon)

    def status(start, loss):
        return kb.run(jax.random.key(0), mdp.replace(start=start), 0.1, hasty(0, loss)).status

    assert status(0, "start") == status(2, "start") == status(1, "start") == kb.Status.TIED
    assert kb.forecast(mdp, 0.1, hasty()) == np.inf
    with pytest.raises(kb.InputError, match="needs a start"):
        status(None, "start")


def test_a_run_that_certifies_nothing_has_the_largest_loss():
    never = kb.Compose(kb.UniformSampling(), kb.NeverStopping())
    for horizon, loss in (None, np.inf), (4, 12):
        run = kb.run(jax.random.key(0), episodic.model(horizon=horizon), 0.1, never, max_samples=9)
        assert (run.status, run.loss_bound) == (kb.Status.BUDGET, loss)


def test_a_traced_model_that_may_never_end_is_invalid():
    def status(leave):
        p = np.eye(2)[[[1, 0], [1, 1]]] + leave * np.array([[[0, 0], [-1, 1]], [[0, 0], [0, 0]]])
        mdp = kb.MDP(p, [[1, 0.1], [0, 0]], 1, terminal=[0, 1])
        return kb.run(jax.random.key(0), mdp, 0.1, hasty()).status

    assert jax.vmap(status)(np.array([0, 0.5])).tolist() == [kb.Status.INVALID, kb.Status.STOPPED]
