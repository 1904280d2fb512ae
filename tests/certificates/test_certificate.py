"""The proof in docs/residual-ts.md, against direct computation."""

import jax
import numpy as np
import pytest
from scipy import optimize, special

import klbts_jax as kb
from klbts_jax.certificates.residual import advantages as certificate
from klbts_jax.certificates.residual import radii
from klbts_jax.mdp.estimate import Estimate
from klbts_jax.mdp.evaluation import evaluate_policy
from klbts_jax.mdp.problem import Problem
from klbts_jax.mdp.statistics import Statistics
from klbts_jax.numerics.lockstep import across_runs

from .. import reference

S, A, CASES = 3, 2, 6000


def least_divergence(weights, values, mean, low, high):
    """min KL(weights, q) over laws q on [low, high] with the given mean, by its dual."""
    gaps = mean[..., None] - values
    left, right = -1 / np.maximum(mean - low, 1e-12), 1 / np.maximum(high - mean, 1e-12)
    left, right = left * (1 - 1e-12), right * (1 - 1e-12)
    for _ in range(90):
        bet = (left + right) / 2
        rising = (weights * gaps / (1 + bet[..., None] * gaps)).sum(-1) > 0
        left, right = np.where(rising, bet, left), np.where(rising, right, bet)
    return special.xlog1py(weights, bet[..., None] * gaps).sum(-1)


def test_step_1_the_mixtures_regret():
    n = np.unique(np.geomspace(1, 1e4, 50).astype(int))
    regret = np.log(np.pi) / 2 + special.gammaln(n + 1) - special.gammaln(n + 0.5)
    assert (regret <= np.log(np.pi * (n + 0.5)) / 2).all()


def test_steps_2_and_3_a_radius_covers_every_rise_within_its_budget(x64):
    rng = np.random.default_rng(0)
    weights, values = rng.dirichlet([0.2] * 4, 20_000), rng.random((20_000, 4))
    mean = (weights * values).sum(-1)
    variance = (weights * (values - mean[:, None]) ** 2).sum(-1)
    rise = (1 - mean) * 0.999 * rng.random(len(mean)) ** 3 + 1e-9
    visits, budget = 10 ** rng.uniform(0, 4, len(mean)), 10 ** rng.uniform(0, 2, len(mean))
    cost = visits * least_divergence(weights, values, mean + rise, 0 * mean, 1 + 0 * mean)
    free = np.maximum(cost - budget * rng.random(len(mean)), cost / 10 + 1e-9)
    spent = np.maximum(cost - free, 0)
    base, scale = jax.device_get(radii.radius(variance, 1 - mean, visits, free, budget))
    ratio = (rise / (base * np.sqrt(1 + spent / scale)))[cost > 1e-6]
    assert 0.99 < ratio.max() <= 1 + 1e-6


def test_step_3_the_shared_bound_is_just_above_the_best_split(x64):
    rng = np.random.default_rng(1)
    for budget in 1.0, 4.0, 40.0, 700.0:
        base, scale = rng.random(6) ** 2, rng.uniform(3, 12, 6)
        found = radii.largest_sum([radii.Radius(base, scale)], np.array(budget))[0]
        best = optimize.minimize(
            lambda x, b=base, z=scale, total=budget: -(b * np.sqrt(1 + total * x / z)).sum(),
            np.full(6, 1 / 6),
            bounds=[(0, 1)] * 6,
            constraints={"type": "eq", "fun": lambda x: x.sum() - 1},
        )
        assert -best.fun - 1e-6 <= found <= -1.01 * best.fun


@pytest.fixture(scope="module")
def cases():
    """Data from a distorted model at arbitrary counts, and the δ at which the event just holds."""
    rng = np.random.default_rng(2)
    paid, targets = np.tile([0.0, 0.3, 1.0], S), np.repeat(np.arange(S), 3)
    laws = rng.dirichlet([0.25] * len(paid), (CASES, S, A))
    laws[::3, :, 1] = 0.97 * laws[::3, :, 0] + 0.03 * laws[::3, :, 1]
    p, r = laws.reshape(CASES, S, A, S, 3).sum(-1), laws @ paid
    discounts = rng.choice([0.0, 0.5, 0.9, 0.99], CASES)
    solved = [reference.solve(*model) for model in zip(p, r, discounts, strict=True)]
    values, gaps = (np.array([solution[i] for solution in solved]) for i in (1, 2))

    visits = np.ceil(10 ** (rng.uniform(0, 5, (CASES, 1, 1)) + rng.uniform(0, 1.5, (CASES, S, A))))
    strength = rng.choice([0, 0.03, 0.2], (CASES, 1, 1, 1)) * (rng.random((CASES, S, A, 1)) < 0.4)
    distorted = (1 - strength) * laws + strength * rng.dirichlet([0.25] * len(paid), (CASES, S, A))
    counts = rng.multinomial(visits.astype(int), distorted).astype(float)
    ahead = (discounts[:, None] * values)[:, None, None]
    q_values, ends = values[..., None] - gaps, (ahead.min(-1), 1 + ahead.max(-1))
    costs = visits * least_divergence(
        counts / visits[..., None], paid + ahead[..., targets], q_values, *ends
    )
    spent = np.maximum(costs - np.log(S * A) - np.log(np.pi * (visits + 0.5)) / 2, 0).sum((1, 2))
    arrivals = counts.reshape(CASES, S, A, S, 3)
    seen = (arrivals.sum(-1) > 0).sum(-1)
    rows = special.rel_entr(arrivals.sum(-1), visits[..., None] * p).sum(-1)
    rows -= (seen + 1) * np.log(S) + (seen - 1) * (1 + np.log1p(visits / np.maximum(seen - 1, 1)))
    confidence = np.maximum(spent - 1 + np.log(0.99), rows.max((1, 2)) - np.log(100 * S * A))

    by_state = arrivals @ paid[:3]
    sums = visits, arrivals.sum(-1), by_state.sum(-1), by_state, counts @ paid**2
    known = np.ones((S, A), bool), np.zeros(S, bool), np.array([0.0, 1.0])
    known = (np.repeat(x[..., None], CASES, -1) for x in known)
    problem = Problem(discounts, *known, np.maximum(confidence, 0), np.ones(CASES, bool))
    policies = np.where(rng.random((CASES, 1)) < 0.3, rng.integers(0, A, (CASES, S)), -1)
    statistics = Statistics(*(np.moveaxis(x, 0, -1) for x in sums))
    statistics = statistics._replace(counts=kb.Rows(statistics.counts))
    inputs = problem, statistics, policies.T.astype("int32")
    return inputs, (p, r, discounts, values, gaps)


def violations(cases):
    """How often the loss bound fails, and how often a better action is out of contention."""

    @jax.jit
    @across_runs
    def certify(problem, statistics, policy):
        estimate = Estimate(problem, statistics, problem.first_policy)
        policy = jax.numpy.where(policy < 0, estimate.best.policy, policy)
        estimate.best = evaluate_policy(estimate.model, policy)
        verdict = kb.ResidualStopping().verdict(estimate)
        return policy, verdict.loss_bound, verdict.contenders

    inputs, (p, r, discounts, values, gaps) = cases
    policies, bounds, contenders = (np.moveaxis(np.asarray(x), -1, 0) for x in certify(*inputs))
    own = np.array(
        [reference.policy_values(*case) for case in zip(p, r, discounts, policies, strict=True)]
    )
    losses = (values - own).max(1)
    assert (bounds == 0).sum() > 200
    assert ((losses > 1e-6) & (bounds < 0.1 / (1 - discounts))).sum() > 200
    better = gaps < np.take_along_axis(gaps, policies[..., None], 2) - 1e-9
    return (~(losses <= bounds + 1e-9)).sum(), (better & ~contenders).sum()


@pytest.mark.parametrize("bits", [64, 32])
def test_whenever_the_event_holds_so_does_the_certificate(cases, bits):
    with jax.enable_x64(bits == 64):
        assert violations(cases) == (0, 0)


def test_radii_cut_to_a_tenth_are_caught(x64, cases, monkeypatch):
    monkeypatch.setattr(certificate, "radius", lambda *a: radii.radius(*a).times(0.1))
    assert min(violations(cases)) > 50
