"""Jobs that cannot end are refused at once, and others are left alone."""

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.simulation import prospects
from klbts_jax.simulation.batch import Batch
from klbts_jax.simulation.inputs import MAX_ROUNDS


def bandit(*means):
    return kb.MDP(np.ones((1, len(means), 1)), [means], 0.5, action_names=list("abc"[: len(means)]))


def check(mdp, algorithm, max_samples=None, max_rounds=MAX_ROUNDS):
    prospects.refuse_hopeless(mdp, [0.1], algorithm, max_samples, max_rounds)


@pytest.mark.parametrize("tracking", ["C", "D"])
def test_one_sample_at_a_time_cannot_cross_the_river(tracking, tmp_path, monkeypatch):
    monkeypatch.setattr(Batch, "compute", None)
    river, algorithm = kb.load("riverswim"), kb.KLBTS(tracking)
    with pytest.raises(kb.InputError, match=r"10,000,000 rounds.*about 1.2e\+09.*klbts\)"):
        kb.simulate(river, 0.1, algorithm=algorithm)
    with pytest.raises(kb.InputError, match=r"slow on riverswim: .*--max-samples"):
        kb.sweep(
            ["bandit", "riverswim"], 0.1, algorithms={"slow": algorithm}, out=tmp_path / "a.nc"
        )
    assert not list(tmp_path.iterdir())
    check(river, algorithm, max_samples=10**9)
    check(river, algorithm, max_rounds=100)


def test_a_job_within_the_limit_is_let_through():
    close = bandit(0.49, 0.51)
    assert 10**5 < kb.forecast(close, 0.1) < MAX_ROUNDS
    check(close, kb.KLBTS("D"))


def test_ordinary_jobs_compile_no_forecast(monkeypatch):
    monkeypatch.setattr(prospects, "without_noise", None)
    check(bandit(0.3, 0.7), kb.KLBTS("D"))
    check(bandit(0.5, 0.5), kb.KLBTS("D"))
    monkeypatch.setattr(prospects, "solve", None)
    check(kb.load("riverswim"), kb.KLBTS())


@pytest.mark.parametrize("means", [(0.2, 0.8, -1e9), (-2, -1, -1e6), (0, -1, -99999)])
def test_a_penalty_that_forbids_an_action_is_named(means):
    for job in kb.simulate, kb.sweep:
        with pytest.raises(kb.InputError, match=r"action 'c' in state 0 pays -.* -inf"):
            job(bandit(*means), 0.1)
    check(bandit(*means), kb.ResidualTS(), max_samples=1000)


@pytest.mark.parametrize(
    ("means", "epsilon"),
    [
        ((0.2, 0.8, -np.inf), 0),
        ((-2, -1, -100), 0),
        ((1, -1e9, -1e9), 0),
        ((0, 0, -1), 0),
        ((-1e9, -1e9 - 1e3, -2e9), 0),
        ((0.2, 0.8, -1e9), 1e8),
    ],
)
def test_other_low_rewards_are_no_penalty(means, epsilon):
    assert prospects.penalty(bandit(*means), epsilon) is None
