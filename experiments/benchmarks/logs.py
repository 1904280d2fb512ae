"""Certificates from an engine operator's log at δ = 0.05, and a slow simulator on workers."""

import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd

import klbts_jax as kb

from .timing import SEED, first_and_warm, isolated

AGES, WEAR, PRICE, STEPS = 90, 0.05, 10, (0.35, 0.64, 0.01)
GOAL = {"discount": 0.99, "delta": 0.05, "reward_range": (-PRICE, 0), "start": 0}


def engine_log(rows: int, seed: int = SEED) -> pd.DataFrame:
    """A fleet of 100, in which each engine is replaced at an age drawn between 15 and 35."""
    rng, age, steps = np.random.default_rng(seed), np.zeros(100, int), []
    limit = rng.integers(15, 36, 100)
    for _ in range(rows // 100):
        replace = age >= limit
        limit = np.where(replace, rng.integers(15, 36, 100), limit)
        after = age * ~replace + rng.choice(3, 100, p=STEPS)
        steps.append((age, replace, np.where(replace, -PRICE, -WEAR * age), after))
        age = after
    columns = dict(zip(("state", "action", "reward", "next_state"), np.hstack(steps), strict=True))
    return pd.DataFrame(columns).astype({"state": int, "action": int, "next_state": int})


def certified(rows: int, states: int | None, form: str) -> dict:
    log: Any = engine_log(rows)
    with tempfile.TemporaryDirectory() as folder:
        if form == "CSV":
            log.to_csv(log := f"{folder}/log.csv", index=False)
        found = []
        timing = first_and_warm(lambda: found.append(kb.certify(log, states, 2, **GOAL)), 1)
    low, high = found[0].value_bounds.tolist()
    job = {"rows": rows, "from": form, "states": states or "not listed"}
    return job | {"loss_bound": found[0].loss_bound, "least_value": low, "most": high} | timing


def on_workers(workers: int, samples: int = 10_000) -> dict:
    """The whole call, with the pool's start, once the job has been compiled."""
    rng = np.random.default_rng(SEED)

    def step(state: int, action: int) -> tuple[float, int]:
        due = time.thread_time() + 1e-3
        while time.thread_time() < due:
            pass
        return rng.random(), rng.integers(5)

    def rate(budget: int, workers: int) -> float:
        options = {"kind": "single", "max_samples": budget, "workers": workers, "progress": False}
        start = time.perf_counter()
        kb.identify(step, 5, 4, 0.9, 0.05, **options)
        return budget / (time.perf_counter() - start)

    rate(400, 1)
    return {"workers": workers, "samples": samples, "calls_a_second": rate(samples, workers)}


def measure() -> list[dict]:
    cases = [(10**6, AGES, "DataFrame"), (10**7, AGES, "DataFrame")]
    cases += [(10**6, AGES, "CSV"), (10**6, None, "DataFrame")]
    return [isolated(certified, *case) for case in cases] + [on_workers(1), on_workers(2)]
