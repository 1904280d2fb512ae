"""The paper's formulas in plain NumPy, sharing no code with the package."""

import itertools

import numpy as np


def random_arrays(seed, states, actions, sparse=False):
    rng = np.random.default_rng(seed)
    weights = rng.random((states, actions, states))
    if sparse:
        weights *= weights >= np.minimum(weights.max(-1, keepdims=True), 0.6)
    return weights / weights.sum(-1, keepdims=True), rng.random((states, actions))


def policy_values(p, r, discount, policy):
    rows = np.arange(len(r)), np.asarray(policy)
    return np.linalg.solve(np.eye(len(r)) - discount * p[rows], r[rows])


def brute_force_values(p, r, discount):
    policies = itertools.product(range(r.shape[1]), repeat=len(r))
    return np.max([policy_values(p, r, discount, policy) for policy in policies], axis=0)


def solve(p, r, discount):
    """The optimal policy, its values and the gaps."""
    policy = r.argmax(1)
    for _ in range(200):
        values = policy_values(p, r, discount, policy)
        gaps = values[:, None] - r - discount * p @ values
        if gaps.min() > -1e-11:
            return policy, values, gaps
        policy = np.where(gaps.min(1) < -1e-11, gaps.argmin(1), policy)
    raise AssertionError("the reference did not converge")


def terms(p, r, discount):
    """The mask of optimal pairs, and T1 to T4."""
    policy, values, gaps = solve(p, r, discount)
    optimal = np.eye(r.shape[1], dtype=bool)[policy]
    gaps = np.where(optimal, np.inf, np.maximum(gaps, 1e-9))
    variance = np.maximum(p @ values**2 - (p @ values) ** 2, 0)
    sp, least, h = np.ptp(values), gaps.min(), 1 / (1 - discount)
    t1 = 2 / gaps**2
    t2 = np.maximum(16 * variance / gaps**2, 6 * (sp / gaps) ** (4 / 3))
    t3 = 2 * h**2 / least**2
    t4 = min(
        max(27 * h**3 / least**2, 8 * h**2.5 / least, 14 * (sp * h / least) ** (4 / 3)),
        max(16 * variance[optimal].max() * h**2 / least**2, 6 * (sp * h / least) ** (4 / 3)),
    )
    return optimal, t1, t2, t3, t4


def upper_bound(p, r, discount, allocation):
    optimal, t1, t2, t3, t4 = terms(p, r, discount)
    return ((t1 + t2) / allocation).max() + (t3 + t4) / allocation[optimal].min()


def best_allocation(p, r, discount):
    optimal, t1, t2, t3, t4 = terms(p, r, discount)
    weights = np.where(optimal, np.sqrt((t1 + t2).sum() * (t3 + t4) / len(r)), t1 + t2)
    return weights / weights.sum()


def klbts_statistic(p, r, discount, visits, delta):
    """The left side of KLB-TS's stopping rule on an empirical model."""
    states, actions = r.shape
    optimal, t1, t2, t3, t4 = terms(p, r, discount)

    def x(m):
        growth = (m - 1) * (1 + np.log1p(visits / (m - 1))) if m > 1 else 0
        return np.log(4 * states**3 * actions / delta) + growth

    own = (np.sqrt(t1 * x(2)) + np.sqrt(t2 * x(states))) / np.sqrt(visits)
    shared = (np.sqrt(t3 * x(2)) + np.sqrt(t4 * x(states))) / np.sqrt(visits)
    return own[~optimal].max() + shared[optimal].max()
