"""Live jobs on the shared round: any algorithm, held samples, and large models."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klbts_jax as kb

from .. import reference
from ..models import EASY
from .simulators import BANDIT, SHAPE, SURE, numpy_simulator, serve, throw


class Countdown(kb.Algorithm):
    """Takes 6 steps, each with a request that its keys decide."""

    def init(self, problem):
        return {"steps": 0, "key": problem.key}, jnp.full(problem.sampled.shape, 8)

    def step(self, problem, state, statistics):
        key, mine = jax.random.split(state["key"])
        sizes = [jax.random.randint(k, (2, 2), 4, 99, "int32") for k in (mine, problem.key)]
        decision = kb.Decision(problem.first_policy, state["steps"] == 5, sum(sizes))
        return {"steps": state["steps"] + 1, "key": key}, decision


def countdown():
    return kb.Identifier(**SHAPE, algorithm=Countdown())


def test_an_algorithm_keeps_its_state_and_keys_through_looks_and_saves(tmp_path):
    job, simulator, batches = countdown(), numpy_simulator(), []
    while not job.done:
        batches.append(np.bincount(np.ravel_multi_index(job.ask(), (2, 2))).tolist())
        serve(job, simulator, 1)
    assert len({tuple(batch) for batch in batches}) == len(batches) == 6
    visits = job.result().visits.tolist()
    assert kb.identify(simulator, **SHAPE, algorithm=Countdown()).visits.tolist() == visits
    assert kb.identify(simulator, **SHAPE, algorithm=Countdown(), seed=2**32).samples != job.samples

    resumed = countdown()
    while not resumed.done:
        serve(resumed, simulator, 1).save(tmp_path / "job")
        resumed = kb.Identifier.load(tmp_path / "job", Countdown())
        resumed.result().job.save(tmp_path / "job")
        resumed = kb.Identifier.load(tmp_path / "job", Countdown())
    assert (resumed.result().stopped, resumed.result().visits.tolist()) == (True, visits)

    watched = countdown()
    while watched.samples < sum(map(sum, batches[:5])):
        serve(watched, simulator, 1, max_batch=40).result()
    assert serve(watched, simulator).result().visits.tolist() == visits


def test_bespoke_runs_live_as_it_does_in_simulation():
    rng, bespoke = np.random.default_rng(0), kb.Bespoke(accuracy=0.1)
    shape = BANDIT | {"discount": 0}
    result = kb.identify(
        lambda s, a: (rng.random(len(s)) < 0.2 + 0.6 * a, s), **shape, algorithm=bespoke
    )
    bandit = kb.MDP([[[1.0], [1.0]]], [[0.2, 0.8]], discount=0.0)
    assert (result.stopped, result.policy.tolist()) == (True, [1])
    assert result.samples == pytest.approx(kb.forecast(bandit, 0.01, bespoke), rel=0.1)
    result.job.max_samples = None
    assert result.job.result().loss_bound == result.loss_bound == 2 / 16


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (kb.Bespoke(), "true MDP"),
        ("oracle", "true MDP"),
        (kb.Compose(kb.FixedSampling([1, 1]), kb.KLBStopping()), "shape"),
    ],
)
def test_an_algorithm_that_cannot_run_live_is_refused_before_any_sample(algorithm, message):
    with pytest.raises(kb.InputError, match=message):
        kb.identify(throw(AssertionError()), **SHAPE, algorithm=algorithm)


@pytest.mark.parametrize("held", [[0], [1], [2], [3], [0, 1, 2, 3]])
@pytest.mark.parametrize("resumed", [False, True])
def test_samples_already_held_make_a_job_no_dearer(held, resumed, tmp_path):
    def cost(seed, pairs):
        simulator, job = numpy_simulator(seed, EASY), kb.Identifier(**SHAPE | {"discount": 0.5})
        job.tell(*pairs, *simulator(*pairs))
        if resumed:
            job.save(tmp_path / "job", overwrite=True)
            job = kb.Identifier.load(tmp_path / "job")
        return kb.identify(simulator, job=job).samples - len(pairs[0])

    pairs = np.divmod(np.repeat(held, 200_000), 2)
    costs = [[cost(seed, told) for seed in range(6)] for told in (pairs, np.zeros((2, 0), int))]
    assert np.mean(costs[0]) <= np.mean(costs[1])


def test_a_large_sparse_job_takes_memory_and_disk_by_the_outcomes_seen(tmp_path):
    states, rng, path = 100_000, np.random.default_rng(0), tmp_path / "job"
    successors = rng.integers(states, size=(states, 2, 3))

    def simulator(s, a):
        return rng.random(len(s)) < 0.2 + 0.6 * a, successors[s, a, rng.integers(3, size=len(s))]

    tracemalloc.start()
    shape = states, 2, 0.5, 0.1
    result = kb.identify(simulator, *shape, algorithm="klbts", max_samples=2e6, checkpoint=path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.status, result.samples) == (kb.Status.BUDGET, 2e6)
    assert result.policy.mean() > 0.98
    assert peak < 400 * successors.size
    assert path.stat().st_size < 10 * successors.size
    np.testing.assert_array_equal(kb.Identifier.load(path).result().policy, result.policy)


def test_a_large_deterministic_job_is_solved_exactly():
    rng = np.random.default_rng(0)
    successors, rewards = rng.integers(1100, size=(1100, 2)), rng.random((1100, 2))
    result = kb.identify(
        lambda s, a: (rewards[s, a], successors[s, a]), 1100, 2, 0.9, 0.1, known=SURE
    )
    assert (result.stopped, result.samples) == (True, 2200)
    best = reference.solve(np.eye(1100)[successors], rewards, 0.9)[0]
    np.testing.assert_array_equal(result.policy, best)
