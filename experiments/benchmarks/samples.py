"""Mean stopping times: against the paper's, the lower bound, and each other."""

import math

import numpy as np
import pandas as pd

import klbts_jax as kb

from .timing import in_new_process, paper_instances

ALGORITHMS = {"klbts": kb.KLBTS(), "residual": kb.ResidualTS()}


def mean_samples(
    mdp: kb.MDP, deltas: list[float], runs: int, algorithm: kb.Algorithm
) -> np.ndarray:
    """Infinite where any run did not stop."""
    summary = kb.summarize(kb.simulate(mdp, deltas, runs, 0, algorithm, progress=False))
    return summary.mean_samples.where(summary.not_stopped == 0, math.inf).values


def paper_rows() -> list[dict]:
    rows, deltas = [], [0.1, 1e-3, 1e-14, 1e-300]
    for name, path in paper_instances().items():
        mdp, table = kb.load(path), pd.read_csv(path.with_name("stopping_times.csv"))
        published = table[(table.instance == name) & (table.algorithm == "klbts")]
        means = {key: mean_samples(mdp, deltas, 1024, value) for key, value in ALGORITHMS.items()}
        time = kb.characteristic_time(mdp)
        for i, delta in enumerate(deltas):
            klbts, residual = means["klbts"][i], means["residual"][i]
            rows.append(
                {
                    "instance": name,
                    "delta": delta,
                    "published": published.samples[published.delta == delta].mean(),
                    "klbts": klbts,
                    "forecast_over_mean": kb.forecast(mdp, delta) / klbts,
                    "residual": residual,
                    "saving": klbts / residual,
                    "residual_over_lower_bound": residual / time.samples(delta),
                }
            )
    return rows


def mixed_instances() -> list[str]:
    """100 instances: ten families and sizes, each at five discounts, twice."""
    rng, instances = np.random.default_rng(0), []
    for seed, discount in enumerate([0.5, 0.7, 0.9, 0.95, 0.99] * 2):
        seeded = [f"random:states={s},actions={a}" for s, a in ((2, 2), (5, 10), (12, 3))]
        seeded += [
            f"garnet:states={s},actions={a},branching={b}"
            for s, a, b in ((5, 10, 1), (5, 10, 2), (12, 3, 3))
        ]
        names = [f"{name},seed={seed}" for name in seeded]
        names += [
            "riverswim:states=" + ("6", "4")[seed // 5],
            "forked-riverswim:length=" + ("3", "4")[seed // 5],
        ]
        names += [f"forest:states=6,fire={rng.uniform(0.05, 0.3):.2f}"]
        names += ["bandit:means=" + "/".join(f"{mean:.3f}" for mean in rng.random(5))]
        instances += [f"{name},discount={discount}" for name in names]
    return instances


def mixed_row() -> dict:
    mdps = list(map(kb.load, mixed_instances()))
    klbts, residual = (
        np.concatenate([mean_samples(mdp, [0.1], 32, value) for mdp in mdps])
        for value in ALGORITHMS.values()
    )
    both = np.isfinite(klbts) & np.isfinite(residual)
    savings = klbts[both] / residual[both]
    return {
        "mixed_instances": len(mdps),
        "klbts_stopped": int(np.isfinite(klbts).sum()),
        "residual_stopped": int(np.isfinite(residual).sum()),
        "least_saving": savings.min(),
        "median_saving": np.median(savings),
        "most_saving": savings.max(),
    }


def gymnasium_rows() -> list[dict]:
    cases = [
        ("FrozenLake-v1", 0.1, 32),
        ("FrozenLake-v1", 0.01, 32),
        ("CliffWalking-v1", 0.1, 2),
        ("Taxi-v4", 0.1, 2),
    ]
    return [
        {
            "environment": name,
            "epsilon": epsilon,
            "residual": mean_samples(kb.load(f"gym:{name}"), [0.1], runs, kb.ResidualTS(epsilon))[
                0
            ],
        }
        for name, epsilon, runs in cases
    ]


def measure() -> list[dict]:
    return [*in_new_process(paper_rows), in_new_process(mixed_row), *in_new_process(gymnasium_rows)]
