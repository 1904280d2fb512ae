"""Steps 1, 3 and 4 of docs/certificate.md, against direct computation."""

import jax
import numpy as np
from scipy import optimize, special

from klbts_jax.certificates.residual import radii

from .cases import least_divergence


def test_step_1_the_mixtures_regret():
    n = np.unique(np.geomspace(1, 1e4, 50).astype(int))
    regret = np.log(np.pi) / 2 + special.gammaln(n + 1) - special.gammaln(n + 0.5)
    assert (regret <= np.log(np.pi * (n + 0.5)) / 2).all()


def test_step_1_the_second_mixture_loses_no_more_than_claimed():
    rng, count, cases = np.random.default_rng(3), 2.0**53, 3000
    ratio = 10 ** rng.uniform(-9, 9, (cases, 1))
    outcomes = np.where(
        rng.random((cases, 4)) < 0.4, rng.integers(0, 2, (cases, 4)), rng.random((cases, 4)) ** 9
    )
    outcomes = outcomes * (1 + ratio) - 1
    # Counts whose mean of Y is a few standard errors above 0, or that are few and arbitrary.
    counts = np.ceil(10 ** rng.uniform(0, rng.uniform(0, 9, (cases, 1)), (cases, 4)))
    counts[:, 0], outcomes[:, 0] = 0, -1
    total, square = ((counts * outcomes**power).sum(1) for power in (1, 2))
    counts[:, 0] = np.rint(total - rng.uniform(1, 8, cases) * np.sqrt(square + abs(total))).clip(0)
    least = np.clip(1 / np.sqrt(count * ratio), 1 / (2 * count), 1)
    # With u = sech²(t/2), the density of t is even.
    top = 2 * np.arccosh(np.sqrt(4 / least))
    bets = np.cosh(top * (np.arange(2000)[None] + 0.5) / 4000) ** -2
    wealth = special.xlog1py(counts[:, None], bets[..., None] * outcomes[:, None]).sum(-1)
    best = wealth.max(1)
    mixture = special.logsumexp(wealth, 1) + np.log(top[:, 0] / 2000)
    claimed = best + np.log(0.96 * np.sqrt(np.pi / best.clip(4)))
    excess = (mixture - claimed)[(best >= 1) & (best < 100)]
    assert len(excess) > 1000
    assert 0 <= excess.min() < 0.1
    other = np.clip(np.sqrt(ratio / count), 1 / (2 * count), 1)
    assert (top + 2 * np.arccosh(np.sqrt(4 / other)) <= np.log(512 * count)).all()


def test_steps_3_and_4_a_radius_covers_every_rise_within_its_budget(x64):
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
    plain = radii.rise(np.sqrt(variance), 1 - mean, cost.clip(0) / visits)
    assert 0.99 < (rise / plain)[cost > 1e-6].max() <= 1 + 1e-6


def test_step_4_the_shared_bound_is_just_above_the_best_split(x64):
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
        assert (
            -best.fun - 1e-6
            <= radii.rough_sum(radii.Radius(base, scale), budget)
            <= -1.5 * best.fun
        )
