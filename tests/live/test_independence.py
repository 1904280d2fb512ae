import contextlib
import itertools

import gymnasium
import jax
import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.live.independence import IndependenceTest
from klbts_jax.live.variation import Variation

from .. import reference
from ..models import HARD
from .simulators import (
    BANDIT,
    RANDOM,
    SHAPE,
    SURE,
    numpy_simulator,
    serve,
    throw,
)

MEANS = np.array([0.5, 0.45])


def again(rng):
    return np.random.default_rng(rng.bit_generator.seed_seq.entropy)


# Action 0 is the better one in all of these.
FAULTY = {
    "one arm": lambda rng, s, a: np.where(a == 0, 0.5, 1.0 * (rng.random() < 0.3)),
    "both arms": lambda rng, s, a: rng.random() < MEANS[a],
    "one for each arm": lambda rng, s, a: (rng.random(2) < MEANS)[a],
    "seeded again": lambda rng, s, a: again(rng).random(len(s)) < MEANS[a],
    "with noise": lambda rng, s, a: ((rng.random(2) < MEANS)[a] + rng.random(len(s))) / 2,
    "weak": lambda rng, s, a: rng.random(len(s)) < (MEANS + rng.uniform(-0.1, 0.1, 2))[a],
    "beside a fair arm": lambda rng, s, a: np.where(
        a, rng.random() < 0.3, rng.random(len(s)) < 0.5
    ),
    "rare": lambda rng, s, a: np.where(a, rng.random(len(s)) < 0.02, rng.random() < 0.05),
}
HONEST = {
    "coins": lambda rng, s, a: rng.random(len(s)) < 0.6 - 0.2 * a,
    "a sure arm": lambda rng, s, a: np.where(a, rng.random(len(s)) < 0.3, 0.5),
    "rare": lambda rng, s, a: np.where(a, rng.random(len(s)) < 1e-4, 0.5),
    "continuous": lambda rng, s, a: rng.random(len(s)) * (1 - 0.3 * a),
}
SEEDS = pytest.mark.parametrize("seeds", [8, pytest.param(200, marks=pytest.mark.long)])


def bandit(rewards, seed):
    rng = np.random.default_rng(seed)
    return lambda states, actions: (rewards(rng, states, actions), states)


def is_false(result):
    """Whether it claims too much for action 1, which loses at least 0.06."""
    return result.policy[0] == 1 and (result.loss_bound < 0.06 or result.settled[0])


@SEEDS
@pytest.mark.parametrize("options", [{}, {"max_batch": 7}, {"max_samples": 150}], ids=str)
@pytest.mark.parametrize("name", FAULTY)
def test_shared_or_repeated_draws_give_no_false_certificate(name, options, seeds):
    wrong = 0
    for seed in range(seeds):
        with contextlib.suppress(kb.InputError):
            wrong += is_false(kb.identify(bandit(FAULTY[name], seed), **BANDIT, **options))
    assert wrong <= 0.01 * seeds


@SEEDS
@pytest.mark.parametrize("name", HONEST)
def test_an_honest_simulator_is_not_refused(name, seeds):
    for seed in range(seeds):
        result = kb.identify(bandit(HONEST[name], seed), **BANDIT)
        assert (result.stopped, result.policy[0]) == (True, 0)


@pytest.mark.parametrize("shared", ["reward", "next state"])
def test_a_shared_part_is_refused_and_so_is_its_checkpoint(shared, tmp_path):
    rng, honest = np.random.default_rng(0), numpy_simulator()

    def simulator(states, actions):
        rewards, next_states = honest(states, actions)
        if shared == "reward":
            return 0.9 * HARD.rewards[states, actions] + 0.1 * rng.random(), next_states
        return rewards, 1 * (rng.random() < HARD.transitions[states, actions, 1])

    for function in simulator, honest:
        with pytest.raises(kb.InputError, match=r"not independent.*delete") as caught:
            kb.identify(function, **SHAPE, checkpoint=tmp_path / "job")
        assert not hasattr(caught.value, "job")
    assert kb.Identifier.load(tmp_path / "job").result().loss_bound == pytest.approx(5)


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_a_bet_against_independent_samples_is_fair(probability):
    """Over every outcome of two quads, the mean wealth is the capital that was granted."""
    mean, none = 0, np.zeros(2, int)
    for bits in itertools.product((0.0, 1.0), repeat=8):
        test = IndependenceTest(Variation(1, np.array([0, 1])), 0.1)
        x, y = np.reshape(bits, (2, 1, 2, 2)).repeat(2, 1)
        test.see(x, y, none, none, range(8))
        mean += np.prod(np.where(bits, probability, 1 - probability)) * test._wealth.sum()
    assert mean == pytest.approx(1 - 1 / (1 + np.log(1 + 8 / 64)))


def unvarying(kind):
    if kind == "jax":
        return lambda key, s, a: (1.0 * (jax.random.uniform(jax.random.key(1)) < 0.9 - a), s)
    return lambda s, a: (0.5 + 0.2 * a + 1e-8 * (np.size(s) % 7 if kind == "batch" else 0), s)


@pytest.mark.parametrize("kind", ["batch", "single", "jax"])
def test_a_simulator_that_never_varies_is_certified_only_once_declared(kind, caplog):
    simulator, shape = unvarying(kind), BANDIT | {"delta": 0.9}
    with pytest.raises(kb.SimulatorError, match="deterministic=True") as caught:
        kb.identify(simulator, **shape, kind=kind)
    job = caught.value.job
    assert "deterministic=False" in caplog.text
    assert (job.done, job.result().loss_bound, job.result().settled.any()) == (False, 2, False)
    for known in SURE, RANDOM:
        assert kb.identify(throw(AssertionError()), job=job, known=known).stopped
    assert kb.identify(simulator, **shape, kind=kind, known=RANDOM).samples < 1000
    assert kb.identify(simulator, **shape, kind=kind, known=SURE).samples == 2


def test_a_budget_ends_a_job_that_never_varied_without_a_certificate(tmp_path):
    kb.identify(unvarying("batch"), **BANDIT, max_samples=3000, checkpoint=tmp_path / "job")
    result = kb.Identifier.load(tmp_path / "job").result()
    assert (result.status, result.samples, result.loss_bound) == (kb.Status.BUDGET, 3000, 2)
    assert result.contenders.tolist() == [[True, False]]


@pytest.mark.parametrize("name", ["one arm", "both arms", "one for each arm"])
def test_ask_and_tell_never_certifies_one_number_for_a_batch(name):
    for seed in range(5):
        job = serve(kb.Identifier(**BANDIT, max_samples=10_000), bandit(FAULTY[name], seed))
        assert (job.result().stopped, job.result().loss_bound) == (False, 2)


@pytest.mark.parametrize("options", [{"max_batch": 1}, {"algorithm": "klbts-d"}], ids=str)
def test_samples_that_are_drawn_one_at_a_time_are_certified(options):
    def rewards(rng, states, actions):
        return rng.random(len(states)) < 0.95 - 0.9 * actions

    assert kb.identify(bandit(rewards, 0), **BANDIT, **options).stopped
    assert serve(kb.Identifier(**BANDIT), bandit(rewards, 0), max_batch=1).result().stopped


def test_a_deterministic_taxi_is_solved_from_one_call_for_each_pair():
    name = max(name for name in gymnasium.registry if name.startswith("Taxi"))
    table, calls = gymnasium.make(name).unwrapped.P, []
    _, next_states, rewards, _ = np.array([[*row.values()] for row in table.values()])[:, :, 0].T

    def step(state, action):
        calls.append((state, action))
        return rewards[action, state], next_states[action, state]

    result = kb.identify(step, 500, 6, 0.9, 0.01, kind="single", reward_range=(-10, 20), known=SURE)
    arrays = np.eye(500)[next_states.T.astype(int)], rewards.T, 0.9
    assert (result.stopped, result.loss_bound, result.settled.all()) == (True, 0, True)
    assert len(calls) == len(set(calls)) == 3000
    values = reference.policy_values(*arrays, result.policy)
    np.testing.assert_allclose(values, reference.solve(*arrays)[1], atol=1e-9)


@pytest.mark.parametrize("outcome", [(0.3, 0), (0.2, 1)])
def test_a_sample_that_contradicts_determinism_is_an_error_and_is_kept(outcome, tmp_path):
    serve(kb.Identifier(**SHAPE, known=SURE), lambda s, a: (0.2 + a / 2, 0 * s)).save(
        tmp_path / "j"
    )
    job = kb.Identifier.load(tmp_path / "j")
    job.tell(1, 0, 0.2, 0)
    assert (job.known, job.samples, job.result().stopped) == (SURE, 5, True)
    for go_on in lambda: job.tell(1, 0, *outcome), job.ask:
        with pytest.raises(kb.InputError, match=r"state 1, action 0 .*deterministic=True"):
            go_on()
    assert (job.samples, job.result().stopped, job.result().settled.any()) == (6, False, False)


def test_a_checkpoint_that_has_varied_is_not_resumed_as_deterministic(tmp_path):
    kb.identify(numpy_simulator(), **SHAPE, max_samples=100, checkpoint=tmp_path / "job")
    with pytest.raises(kb.SimulatorError, match=r"contradicts.*100 samples are kept"):
        kb.identify(numpy_simulator(), **SHAPE, known=SURE, checkpoint=tmp_path / "job")


def test_bad_declarations_are_refused():
    for make in lambda: kb.Known("yes"), lambda: kb.Identifier(**SHAPE, known=True):
        with pytest.raises(kb.InputError):
            make()
