import re

import numpy as np
import pytest

import klbts_jax as kb

from .simulators import (
    SHAPE,
    SURE,
    numpy_simulator,
    serve,
)


def samples_until_told(job, simulator, caplog, most):
    caplog.clear()
    while not (job.done or caplog.text) and job.samples < most:
        serve(job, simulator, 1, 1000)
    return job.samples


def coins(means, seed):
    rng, means = np.random.default_rng(seed), np.array(means)
    return lambda s, a: (rng.random(len(s)) < means[s, a], rng.integers(len(means), size=len(s)))


@pytest.mark.parametrize("algorithm", ["residual", "klbts"])
def test_a_tie_is_mentioned_after_thousands_of_samples(algorithm, caplog):
    counts = []
    for seed in range(9):
        job = kb.Identifier(**SHAPE, algorithm=algorithm)
        counts.append(samples_until_told(job, coins([[0.2, 0.8], [0.5, 0.5]], seed), caplog, 1e6))
        assert re.search(r"state 1, action . may tie.*epsilon", caplog.text)
    assert np.median(counts) < (10_000 if algorithm == "residual" else 100_000)


@pytest.mark.parametrize("options", [{}, {"algorithm": "klbts", "delta": 0.5}], ids=str)
def test_an_ordinary_job_is_told_nothing(options, caplog):
    for seed in range(10):
        job = kb.Identifier(**SHAPE | {"discount": 0.3} | options)
        serve(job, coins([[0.2, 0.8], [0.5, 0.42]], seed))
    serve(kb.Identifier(**SHAPE, epsilon=0.1), coins([[0.5, 0.5]] * 2, 0))
    assert not caplog.text


@pytest.mark.parametrize(
    ("penalty", "high", "told"),
    [(-1e9, 1, True), (-1e9, 0, True), (-9, 0, False)],
)
def test_a_penalty_that_stands_for_a_forbidden_action_is_named(penalty, high, told, caplog):
    inner = numpy_simulator()

    def simulator(states, actions):
        rewards, next_states = inner(states, actions)
        return np.where(states * actions, penalty, rewards + high - 1), next_states

    job = kb.Identifier(**SHAPE, epsilon=0.1, reward_range=(penalty, high))
    assert (samples_until_told(job, simulator, caplog, 1000) < 50) == told
    assert bool(re.search(r"action .?1.? in state .?1.? pays .*available=", caplog.text)) == told


@pytest.mark.parametrize("known", [None, SURE])
def test_a_penalty_that_drowns_the_other_rewards_in_rounding_is_refused(known):
    def simulator(states, actions):
        return np.where(states * actions, -1e30, 0.2 + 0.6 * actions), states

    with pytest.raises(kb.SimulatorError, match=r"0\.2 is lost in rounding.*available="):
        kb.identify(simulator, **SHAPE, reward_range=(-1e30, 1), known=known)


@pytest.mark.parametrize(("discount", "told"), [(0.999, True), (0.1, False)])
def test_tracking_that_would_take_hours_is_named(discount, told, caplog):
    job = kb.Identifier(**SHAPE | {"discount": discount}, algorithm="klbts-d")
    samples_until_told(job, coins([[0.1, 0.9], [0.8, 0.1]], 0), caplog, 600)
    assert ("tracking='rounds'" in caplog.text) == told
