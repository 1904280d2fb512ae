"""Workers never repeat each other's draws, and nothing depends on which of them finishes first."""

import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.live.workers import Workers

from .simulators import BANDIT, BEST, SHAPE, numpy_simulator


@pytest.fixture(scope="module")
def pool():
    with loky.ProcessPoolExecutor(2) as executor:
        yield executor


def generators():
    """Each call draws from all of the usual places, and is slow enough to need both workers."""
    rng, old, own = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    parent, bound, late = np.random.default_rng(0), random.Random(1).random, {}

    def draw(number):
        time.sleep(0.005)
        if not late:
            np.random.seed(0)
            random.seed(0)
        if number % 3 not in late:
            late[number % 3] = np.random.default_rng(number % 3 + 5)
        drawn = rng.random(), old.normal(), own.gauss(), bound(), parent.spawn(1)[0].random()
        return os.getpid(), *drawn, np.random.random(), random.random(), late[number % 3].random()

    return draw


def test_no_draw_is_ever_repeated(pool):
    with contextlib.closing(Workers(generators(), pool, [(0,)])) as workers:
        answers = np.array([workers.answers([(i,) for i in range(18)]) for _ in range(12)])
    assert len(np.unique(answers[..., 0])) == 2
    assert len(np.unique(answers[..., 1:])) == answers[..., 1:].size


def test_a_generator_in_an_imported_module(tmp_path, monkeypatch):
    code = "import numpy\nrng = numpy.random.default_rng(0)\ndef draw(): return rng.random()"
    (tmp_path / "seeded_on_import.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    draw = __import__("seeded_on_import").draw
    with contextlib.closing(Workers(lambda: time.sleep(0.02) or draw(), 2, [()])) as workers:
        assert len({x for _ in range(8) for x in workers.answers([()] * 4)}) == 32


def test_answers_keep_the_order_asked(pool):
    with contextlib.closing(Workers(lambda x: time.sleep(x) or x, pool, [])) as workers:
        assert workers.answers([(0.2,), (0.0,), (0.1,)]) == [0.2, 0.0, 0.1]


def test_a_generator_out_of_reach_is_refused(pool):
    state = [1]

    def step(_, action):
        time.sleep(0.001)
        state[0] = state[0] * 48271 % (2**31 - 1)
        return state[0] / 2**31, 0

    with pytest.raises(kb.SimulatorError, match="repeat each other's draws"):
        kb.identify(step, **BANDIT, kind="single", workers=pool, max_samples=5000)


@pytest.mark.parametrize("kind", ["single", "batch"])
def test_a_closure_is_certified(pool, kind):
    rng = np.random.default_rng(0)

    def step(states, actions):
        return rng.random(np.shape(states)) < 0.2 + 0.6 * (np.asarray(actions) == "b"), states

    result = kb.identify(step, 1, None, 0.5, 0.01, actions=["a", "b"], kind=kind, workers=pool)
    assert result.stopped
    assert result.actions == {0: "b"}


def test_threads_share_a_simulator_that_cannot_be_sent(pool):
    inner, lock = numpy_simulator(), threading.Lock()

    def simulator(states, actions):
        with lock:
            return inner(states, actions)

    with ThreadPoolExecutor(2) as threads:
        assert kb.identify(simulator, **SHAPE, workers=threads).policy.tolist() == BEST
    with pytest.raises(kb.SimulatorError, match="cannot be sent to workers"):
        kb.identify(simulator, **SHAPE, workers=pool)


def test_a_killed_worker_draws_the_same_again(tmp_path, caplog):
    mark, rng = tmp_path / "drawn", np.random.default_rng(0)

    def draw(fatal):
        value = rng.random()
        if fatal and not mark.exists():
            mark.write_text(repr(value))
            os._exit(1)
        return value

    with contextlib.closing(Workers(draw, 2, [(False,)])) as workers:
        assert workers.answers([(False,), (True,)])[1] == float(mark.read_text())
    assert "a worker died" in caplog.text


def test_a_crash_that_an_outcome_causes_ends_the_job_with_the_earlier_batches():
    def step(state, action):
        if (value := random.random()) < 1e-3:
            os._exit(1)
        return value, state

    job = kb.Identifier(**BANDIT)
    job.tell([0, 0], [0, 1], [0.5, 0.5], [0, 0])
    with pytest.raises(kb.SimulatorError, match="samples are kept") as raised:
        kb.identify(step, job=job, kind="single", workers=2)
    assert raised.value.job.samples >= 2


@pytest.mark.parametrize("given", [{"workers": 0}, {"workers": "2"}, {"workers": 2, "kind": "jax"}])
def test_bad_workers(given):
    with pytest.raises(kb.InputError, match="workers"):
        kb.identify(print, **SHAPE, **given)
