"""Independent checks of T*: exact arithmetic, and a SciPy search that shares no code with ours."""

from fractions import Fraction

import numpy as np
from scipy import optimize, special

from . import reference


def exact_advantage(mdp, policy, pair):
    """Q(pair) − V(its state) under `policy`, in rational arithmetic."""
    exact = np.vectorize(Fraction, otypes=[object])
    p, r, discount = exact(mdp.transitions), exact(mdp.rewards), Fraction(float(mdp.discount))
    p, states = p / p.sum(2, keepdims=True), np.arange(len(r))
    system = np.column_stack(
        [np.eye(len(r), dtype=int) - discount * p[states, policy], r[states, policy]]
    )
    for k in states:
        row = system[k] / system[k, k]
        system = system - np.outer(system[:, k], row)
        system[k] = row
    values, (s, a) = system[:, -1], pair
    return r[s, a] + discount * p[s, a] @ values - values[s]


def divergences(p, r, q, m):
    """KL [S,A] between two MDPs with Bernoulli rewards in [0,1]."""
    return special.rel_entr(p, q).sum(-1) + special.rel_entr(r, m) + special.rel_entr(1 - r, 1 - m)


def scipy_time(p, r, discount, allocation, starts=4):
    """T(φ,ω) by SLSQP over each suboptimal pair's and the optimal pairs' rewards and rows."""
    policy, states, rng = reference.solve(p, r, discount)[0], len(r), np.random.default_rng(0)
    sums = np.hstack([np.zeros((states + 1,) * 2), np.kron(np.eye(states + 1), np.ones(states))])
    best = np.inf
    for s, a in np.argwhere(~np.eye(r.shape[1], dtype=bool)[policy]):
        rows = np.append(np.arange(states), s), np.append(policy, a)

        def split(x):
            return x[states + 1 :].reshape(-1, states), x[: states + 1]

        def cost(x, rows=rows):
            (q, m), w = split(x), allocation[rows]
            slope = w * ((1 - r[rows]) / (1 - m) - r[rows] / m), -w[:, None] * p[rows] / q
            return w @ divergences(p[rows], r[rows], q, m), np.append(*slope)

        def advantage(x, s=s):
            q, m = split(x)
            values = np.linalg.solve(np.eye(states) - discount * q[:-1], m[:-1])
            return m[-1] + discount * q[-1] @ values - values[s]

        constraints = [
            {"type": "ineq", "fun": advantage},
            {"type": "eq", "fun": lambda x: sums @ x - 1, "jac": lambda _: sums},
        ]
        for share in np.linspace(0.01, 0.9, starts):
            noise = np.append(rng.random(states + 1), rng.dirichlet([0.3] * states, states + 1))
            start = (1 - share) * np.append(r[rows], p[rows]) + share * noise
            bounds, options = [(1e-9, 1 - 1e-9)] * len(start), {"ftol": 1e-11, "maxiter": 150}
            x = optimize.minimize(
                cost,
                start.clip(1e-6, 1 - 1e-6),
                jac=True,
                method="SLSQP",
                bounds=bounds,
                constraints=constraints,
                options=options,
            ).x
            if advantage(x) > -1e-8 and abs(sums @ x - 1).max() < 1e-8:
                best = min(best, cost(x)[0])
    return 1 / best
