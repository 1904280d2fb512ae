import cvxpy
import jax
import numpy as np
import pandas as pd
import pytest

import klbts_jax as kb
from klbts_jax.algorithms import tracking
from klbts_jax.mdp.problem import Problem
from klbts_jax.mdp.statistics import Statistics
from klbts_jax.numerics.lockstep import across_runs

from .. import reference
from ..models import EASY, HARD, mean_samples

# Mean τ at δ = 0.1, 1e-3 and 1e-14, from an independent implementation.
REFERENCE_TIMES = {
    "small": [8770, 11600, 26980],
    "medium": [1.241e6, 1.472e6, 2.699e6],
    "river": [3.339e8, 3.605e8, 5.022e8],
}


@pytest.mark.parametrize("name", REFERENCE_TIMES)
def test_reference_stopping_times_and_their_forecast(paper, name):
    deltas = [0.1, 1e-3, 1e-14]
    results = kb.simulate(paper[name], deltas, runs=500)
    np.testing.assert_allclose(mean_samples(results), REFERENCE_TIMES[name], rtol=0.02)
    assert results.correct.all()
    forecasts = [kb.forecast(paper[name], delta) for delta in deltas]
    np.testing.assert_allclose(forecasts, mean_samples(results), rtol=0.05)


@pytest.mark.parametrize("name", ["small", "medium"])
def test_published_stopping_times(paper, paper_folder, name):
    table = pd.read_csv(paper_folder / "stopping_times.csv")
    published = (
        table[(table.instance == name) & (table.algorithm == "klbts")].groupby("delta").samples
    )
    ours = mean_samples(kb.simulate(paper[name], published.mean().index, runs=200))
    assert (abs(ours - published.mean()) <= 0.1 * published.mean() + 2 * published.sem()).all()


def test_the_stopping_statistic_and_allocation_match_the_reference(x64):
    rng = np.random.default_rng(0)
    p, r = reference.random_arrays(0, 4, 3)
    visits = rng.integers(5, 10**5, (20, 4, 3))
    arrivals, rewards = rng.multinomial(visits, p), rng.binomial(visits, r)
    statistics = Statistics(1.0 * visits, kb.Rows(1.0 * arrivals), 1.0 * rewards)
    known = 0.8, np.ones((4, 3), bool), np.zeros(4, bool), [0.0, 1.0], np.log(100), False
    problem = Problem(*(np.stack([x] * 20) for x in known))
    step = jax.jit(jax.vmap(lambda *a: kb.KLBTS().step(a[0], kb.KLBTS().init(a[0])[0], a[1])[1]))
    decision = jax.device_get(step(problem, statistics))
    for i, n in enumerate(visits):
        model = arrivals[i] / n[..., None], rewards[i] / n, 0.8
        assert decision.statistic[i] == pytest.approx(reference.klbts_statistic(*model, n, 0.01))
        np.testing.assert_allclose(decision.allocation[i], reference.best_allocation(*model))


@pytest.mark.parametrize("kind", ["D", "C"])
@pytest.mark.long
def test_rounds_agree_with_tracking_one_sample_at_a_time(kind):
    for mdp in EASY, EASY.replace(rewards=[[0.1, 0.9], [0.7, 0.0]], discount=0.3):
        single = kb.simulate(mdp, 0.1, runs=256, algorithm=kb.KLBTS(kind))
        assert (single.rounds == single.samples - 3).all()
        rounds = kb.simulate(mdp, 0.1, runs=2000)
        assert mean_samples(rounds) == pytest.approx(mean_samples(single), rel=0.02)


def test_the_projection_is_nearest_in_the_max_norm(x64):
    weights = np.random.default_rng(0).dirichlet([0.3] * 12, 5).T
    found = across_runs(tracking.project)(
        weights.reshape(4, 3, 5), np.ones((4, 3, 5), bool), np.full(5, 0.04)
    )
    for start, end in zip(weights.T, np.reshape(found, (12, 5)).T, strict=True):
        x = cvxpy.Variable(12)
        best = cvxpy.Problem(cvxpy.Minimize(cvxpy.norm_inf(x - start)), [x >= 0.04, sum(x) == 1])
        assert abs(end - start).max() == pytest.approx(best.solve(), abs=1e-6)
        assert end.min() >= 0.04
        assert end.sum() == pytest.approx(1)


@pytest.mark.parametrize("mdp", [EASY, HARD])
def test_frequencies_converge_and_the_slope_obeys_theorem_3(mdp):
    deltas = np.array([1e-2, 1e-30, 1e-150, 1e-300])
    results = kb.simulate(mdp, deltas, runs=500, details=True)
    best = reference.best_allocation(mdp.transitions, mdp.rewards, mdp.discount)
    distance = abs(results.visits / results.samples - best).max(["state", "action"]).mean("run")
    assert (np.diff(distance) < 0).all()
    assert distance[-1] < 0.005
    slopes = np.diff(mean_samples(results)) / np.diff(-np.log(deltas))
    assert (slopes > kb.upper_bound(mdp)).all()
    assert (slopes < 4 * kb.upper_bound(mdp)).all()
