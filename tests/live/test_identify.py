import io
import json
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest

import klbts_jax as kb

from .. import reference
from ..models import HARD, mean_samples

SHAPE = {"num_states": 2, "num_actions": 2, "discount": 0.8, "delta": 0.1}
BEST = reference.solve(HARD.transitions, HARD.rewards, 0.8)[0].tolist()


def numpy_simulator(seed=0):
    rng = np.random.default_rng(seed)

    def simulator(states, actions):
        coins = rng.random((*np.shape(states), 2))
        rewards = coins[..., 0] < HARD.rewards[states, actions]
        return 1.0 * rewards, 1 * (coins[..., 1] < HARD.transitions[states, actions, 1])

    return simulator


def jax_simulator(key, state, action):
    coins = jax.random.uniform(key, (2,))
    reward, move = (
        jax.numpy.asarray(x)[state, action] for x in (HARD.rewards, HARD.transitions[..., 1])
    )
    return 1.0 * (coins[0] < reward), 1 * (coins[1] < move)


def failing(fault, after):
    """Works for `after` calls, and then passes its answer through `fault`."""
    inner, served = numpy_simulator(), []

    def simulator(states, actions):
        if len(served) == after:
            return fault(*inner(states, actions))
        served.append(np.size(states))
        return inner(states, actions)

    return simulator, served


def throw(error):
    def fault(*_):
        raise error

    return fault


@pytest.mark.parametrize("algorithm", [kb.ResidualTS(), kb.KLBTS()], ids=["residual", "klbts"])
def test_a_live_run_takes_as_many_samples_as_a_simulated_one(algorithm):
    results = [kb.identify(numpy_simulator(i), **SHAPE, algorithm=algorithm) for i in range(60)]
    assert all(r.stopped and r.policy.tolist() == BEST and r.loss_bound == 0 for r in results)
    expected = mean_samples(kb.simulate(HARD, 0.1, 1000, algorithm=algorithm, chunk_size=128))
    samples = [result.samples for result in results]
    assert abs(np.mean(samples) - expected) < 4 * np.std(samples) / np.sqrt(60)


def test_the_kind_of_simulator_and_the_batch_size_do_not_change_the_run():
    whole = kb.identify(numpy_simulator(), **SHAPE)
    simulator, served = failing(None, after=-1)
    pieces = kb.identify(simulator, **SHAPE, max_batch=50)
    single = kb.identify(numpy_simulator(), **SHAPE, kind="single")
    assert max(served) == 50
    assert whole.samples == pieces.samples == single.samples == sum(served)


def test_a_jax_simulator_never_reuses_a_key():
    result = kb.identify(jax_simulator, **SHAPE, kind="jax", seed=3)
    again = kb.identify(jax_simulator, **SHAPE, kind="jax", seed=3, max_batch=100)
    assert result.stopped
    assert result.policy.tolist() == BEST
    np.testing.assert_array_equal(result.visits, again.visits)


def test_names_units_masks_and_terminal_states():
    def simulator(states, actions):
        assert (states == 0).all()
        return -1.0 - actions, actions

    names = {"state_names": ["here", "gone"], "action_names": ["stay", "exit"]}
    result = kb.identify(simulator, **SHAPE, reward_range=(-2, -1), terminal=[False, True], **names)
    assert result.stopped
    assert result.actions["here"] == "exit"
    forced = kb.identify(throw(AssertionError()), **SHAPE, available=[[0, 1], [1, 0]])
    assert (forced.stopped, forced.samples, forced.policy.tolist()) == (True, 0, [1, 0])


def test_a_budget_gives_a_certificate_and_can_be_raised():
    simulator = numpy_simulator()
    result = kb.identify(simulator, **SHAPE, max_samples=301)
    assert (result.stopped, result.status, result.samples) == (False, kb.Status.BUDGET, 301)
    assert 0 < result.loss_bound <= 5.001
    assert result.contenders.any()
    assert not result.settled.all()
    result.job.max_samples = None
    assert kb.identify(simulator, job=result.job).settled.all()


@pytest.mark.parametrize("kind", ["batch", "single"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (throw(RuntimeError("boom")), "raised.*boom"),
        (throw(KeyboardInterrupt()), "interrupted"),
        (lambda r, s: (r * np.nan, s), "state .*action .*reward nan"),
        (lambda r, s: (r + 2, s), "reward_range"),
        (lambda r, s: (r, s + 2), "next state"),
        (lambda r, s: (r, s - 2), "next state"),
        (lambda r, s: (r, s * 0 + 0.5), "next state 0.5"),
        (lambda r, s: (np.append(r, 0), s), "length|one number"),
        (lambda r, s: (r, s, False), "pair"),
        (lambda r, s: (None, s), "number"),
    ],
)
def test_a_failing_simulator_loses_nothing(kind, fault, message):
    simulator, served = failing(fault, after=5)
    with pytest.raises((kb.SimulatorError, kb.Interrupted), match=message) as caught:
        kb.identify(simulator, **SHAPE, kind=kind)
    assert caught.value.job.samples == sum(served)
    assert kb.identify(numpy_simulator(1), job=caught.value.job).policy.tolist() == BEST


def test_a_checkpoint_resumes_and_is_never_taken_by_another_job(tmp_path):
    path = tmp_path / "job"
    simulator, served = failing(throw(RuntimeError()), after=5)
    with pytest.raises(kb.SimulatorError, match="repeat the call"):
        kb.identify(simulator, **SHAPE, checkpoint=path)
    saved = path.read_bytes()
    for change in {"discount": 0.5}, {"reward_range": (0, 2)}, {"algorithm": kb.KLBTS()}:
        with pytest.raises(kb.InputError, match=next(iter(change))):
            kb.identify(simulator, **SHAPE | change, checkpoint=path)
    assert path.read_bytes() == saved
    simulator, more = failing(None, after=-1)
    result = kb.identify(simulator, **SHAPE, checkpoint=path)
    assert result.samples == sum(served) + sum(more) == kb.Identifier.load(path).samples
    with pytest.raises(kb.InputError, match="cannot write"):
        kb.identify(throw(AssertionError()), **SHAPE, checkpoint=tmp_path / "no" / "job")


@pytest.mark.parametrize("shared", ["reward", "next state"])
def test_one_random_number_for_a_whole_batch_is_refused(shared):
    rng, honest = np.random.default_rng(0), numpy_simulator()

    def simulator(states, actions):
        rewards, next_states = honest(states, actions)
        if shared == "reward":
            return 0.9 * HARD.rewards[states, actions] + 0.1 * rng.random(), next_states
        return rewards, 1 * (rng.random() < HARD.transitions[states, actions, 1])

    with pytest.raises(kb.InputError, match="not independent") as caught:
        kb.identify(simulator, **SHAPE | {"delta": 1e-9})
    assert not hasattr(caught.value, "job")


def test_a_sure_reward_may_be_rounded_differently_in_each_batch():
    def simulator(states, actions):
        return 0.5 + 0.01 * actions + 1e-8 * (len(states) % 7), states

    assert kb.identify(simulator, **SHAPE).policy.tolist() == [1, 1]


def test_epsilon_can_be_lowered_and_nothing_else_can_be_set():
    simulator = numpy_simulator()
    loose = kb.identify(simulator, **SHAPE, epsilon=4, algorithm="residual")
    loose.job.epsilon = 0.001
    tight = kb.identify(simulator, job=loose.job)
    assert tight.loss_bound <= 0.001 < loose.loss_bound
    for name in "delta", "algorithm", "setting":
        with pytest.raises(AttributeError):
            setattr(tight.job, name, 0.5)
    with pytest.raises(kb.InputError, match="epsilon"):
        kb.Identifier(**SHAPE, algorithm="klbts").epsilon = 0.1


def test_a_pilot_forecasts_the_whole_job():
    pilot = kb.identify(numpy_simulator(), **SHAPE, algorithm="klbts", max_samples=1e6)
    assert pilot.samples + pilot.job.remaining == pytest.approx(kb.forecast(HARD, 0.1), rel=0.3)


def test_tracking_one_sample_at_a_time_has_the_same_forecast():
    pairs = np.divmod(np.arange(4000) % 4, 2)
    outcomes = numpy_simulator()(*pairs)
    jobs = [kb.Identifier(**SHAPE, algorithm=name) for name in ("klbts", "klbts-d")]
    for job in jobs:
        job.tell(*pairs, *outcomes)
    assert jobs[1].remaining == jobs[0].remaining < np.inf


def test_a_first_call_with_the_wrong_range_does_not_claim_the_checkpoint(tmp_path):
    with pytest.raises(kb.SimulatorError, match="start again"):
        kb.identify(numpy_simulator(), **SHAPE, reward_range=(2, 3), checkpoint=tmp_path / "job")
    assert kb.identify(numpy_simulator(), **SHAPE, checkpoint=tmp_path / "job").stopped


def test_outcomes_can_be_held_shuffled_or_lost():
    rng, simulator, job = np.random.default_rng(0), numpy_simulator(), kb.Identifier(**SHAPE)
    held = np.zeros(100, int), np.ones(100, int)
    job.tell(*held, *simulator(*held))
    assert job.result().loss_bound == pytest.approx(5)
    told = 100
    while not job.done:
        states, actions = job.ask()
        np.testing.assert_array_equal(job.ask(), (states, actions))
        kept = rng.permutation(len(states))[: len(states) // 2 + 1]
        job.tell(list(states[kept]), actions[kept], *simulator(states[kept], actions[kept]))
        told += len(kept)
    result = job.result()
    assert (result.stopped, result.samples, result.policy.tolist()) == (True, told, BEST)
    assert job.remaining == len(job.ask()[0]) == 0


def test_a_bad_batch_is_refused_whole():
    job = kb.Identifier(**SHAPE, available=[[1, 1], [1, 0]])
    for states, actions in ([0, 2], [0, 0]), ([0, 0], [0, -1]), ([0, 1], [0, 1]), ([0, 0], [0]):
        with pytest.raises(kb.InputError):
            job.tell(states, actions, [0, 0], [0, 0])
    assert job.samples == 0


def test_format_version_1_still_opens():
    job = kb.Identifier.load(Path(__file__).parents[1] / "data" / "identification-v1.npz")
    result = job.result()
    assert result.visits.tolist() == [[300, 200], [100, 400]]
    assert (result.actions, job.algorithm.tolerance) == ({"low": "wait", "high": "act"}, 0.01)


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "job.npz"
    kb.Identifier(**SHAPE).save(path)
    newer, foreign = io.BytesIO(), io.BytesIO()
    np.savez(newer, header=json.dumps({"format": "klbts_jax.identification", "version": 2}))
    np.savez(foreign, header=np.array([{}], object))
    for content in path.read_bytes()[:-30], b"", b"text", foreign.getvalue(), newer.getvalue():
        path.write_bytes(content)
        with pytest.raises(kb.InputError, match=r"not a readable|upgrade"):
            kb.identify(numpy_simulator(), **SHAPE, checkpoint=path)
        assert path.read_bytes() == content


def test_a_process_killed_while_saving_leaves_the_last_save_whole(tmp_path):
    code = (
        "import sys, klbts_jax as kb; job = kb.Identifier(200, 10, 0.9, 0.1)\n"
        "for _ in range(2000): job.tell([0], [0], [1], [0]); job.save(sys.argv[1])"
    )
    path, deadline = tmp_path / "job", time.monotonic() + 120
    with subprocess.Popen([sys.executable, "-c", code, path]) as process:
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.005)
        process.kill()
    assert kb.Identifier.load(path).samples >= 1


def test_memory_does_not_grow_with_the_samples():
    peaks = []
    for budget in 10**5, 10**5, 3 * 10**6:
        tracemalloc.start()
        kb.identify(lambda s, a: (0.5 + 0 * s, s), **SHAPE, max_samples=budget, max_batch=10_000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_frozen_lake_by_stepping_the_real_environment():
    lake = gymnasium.make("FrozenLake-v1").unwrapped
    lake.reset(seed=0)

    def step(state, action):
        lake.s = state
        next_state, reward, *_ = lake.step(action)
        return reward, next_state

    terminal = np.isin(lake.desc.ravel(), [b"H", b"G"])
    result = kb.identify(step, 16, 4, 0.9, delta=0.1, epsilon=0.1, terminal=terminal, kind="single")
    truth = kb.load("gym:FrozenLake-v1", discount=0.9)
    arrays = truth.transitions, truth.rewards, 0.9
    loss = reference.solve(*arrays)[1] - reference.policy_values(*arrays, result.policy)
    assert result.stopped
    assert loss.max() <= result.loss_bound <= 0.1
