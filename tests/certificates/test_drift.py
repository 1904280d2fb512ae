"""Step 4 of docs/residual-ts.md, against a search of Ψ on chains."""

import jax
import numpy as np
from scipy import special

from klbts_jax.certificates.residual import advantages as certificate
from klbts_jax.mdp.estimate import Estimate
from klbts_jax.mdp.problem import Problem
from klbts_jax.mdp.rows import Rows
from klbts_jax.mdp.statistics import Statistics
from klbts_jax.numerics.lockstep import across_runs

S, R = 5, 200


def test_step_4_no_model_in_the_set_drifts_further_than_claimed(monkeypatch):
    rng, eye, states = np.random.default_rng(0), np.eye(S), np.arange(S)
    moves = eye[(states[:, None] + [-1, 0, 1]).clip(0, S - 1)]
    rows = np.einsum("rsm,smk->rsk", rng.dirichlet([1, 4, 3], (R, S)), moves)
    laws = rows[..., None] * rng.dirichlet([0.3, 0.3], (R, S, 1))  # [R,S,S′,reward of 0 or 1]
    counts = np.ceil(laws * 10 ** (rng.uniform(2, 5, (R, 1, 1, 1)) + rng.random((R, S, 1, 1))))
    discount, n, paid = rng.choice([0.9, 0.95, 0.99], R), counts.sum((2, 3)), counts[..., 1]
    sums = n, counts.sum(3), paid.sum(2), paid, paid.sum(2)
    known = np.ones((S, 1, R), bool), np.zeros((S, R), bool), np.tile([[0.0], [1.0]], R)
    problem = Problem(discount, *known, np.full(R, 2.0), np.ones(R, bool))
    seen, drift = [], certificate._drift
    monkeypatch.setattr(certificate, "_drift", lambda *a: seen.append(drift(*a)) or seen[-1])

    def claims(problem, statistics):
        certificate.certificate(Estimate(problem, statistics, problem.first_policy))
        return seen[-1]

    statistics = Statistics(*(np.moveaxis(x, 0, -1)[:, None] for x in sums))
    statistics = statistics._replace(counts=Rows(statistics.counts))
    u, kappa = jax.device_get(jax.jit(across_runs(claims))(problem, statistics))

    def solve(q):
        inverse = np.linalg.inv(eye - discount[:, None, None] * q.sum(-1))
        return inverse, (inverse @ q[..., 1].sum(-1, keepdims=True))[..., 0]

    p, budget = counts / n[..., None, None], 3 - np.log(0.99)
    free, (inverse, start) = np.log(S) + np.log(np.pi * (n + 0.5)) / 2, solve(p)
    spans, deviations = [], []
    for i, j in np.argwhere(1 - eye):  # Raise D_i − D_j. The weightiest pair takes the budget.
        weights = inverse[:, i] - inverse[:, j]
        limit = free + budget * eye[(weights**2 / n).argmax(1)]
        outcomes = [0, 1] + (discount[:, None] * start)[:, None, :, None]
        x = weights[..., None, None] * outcomes
        gaps, tilt = x.max((2, 3), keepdims=True) - x, np.full((R, S, 1, 1), -20.0)
        for step in [*(20 * 0.5 ** np.arange(14)), 0]:
            q = p / (1 + np.exp(tilt + step) * gaps)
            q /= q.sum((2, 3), keepdims=True)
            inside = n * special.rel_entr(p, q).sum((2, 3)) <= limit
            tilt += step * inside[..., None, None]
        assert inside.all()
        error = solve(q)[1] - start
        centred = error[:, None] - p.sum(3) @ error[..., None]
        spans.append(np.ptp(error, axis=1) / u)
        deviations.append(np.sqrt((p.sum(3) * centred**2).sum(2)) / (kappa * u).T)
    assert 0.7 < np.max(spans) <= 1
    assert 0.7 < np.max(deviations) <= 1
