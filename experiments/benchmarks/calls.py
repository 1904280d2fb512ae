"""Compile time, run time and peak memory of the Python entry points, from small inputs to large."""

import time
from typing import Any

import jax
import numpy as np

import klbts_jax as kb

from .timing import family, first_and_warm, isolated

SMALL, MEDIUM = family(2, 2, 0.5), family(5, 10)
SPARSE, LARGE = family(1000, 4, 0.99, branching=3), family(1000, 4, 0.5)
_gradient = jax.jit(jax.grad(kb.upper_bound))
_mapped = jax.jit(jax.vmap(kb.run, (0, None, None)))
CALLS = {
    "gradient of U": lambda mdp, _: _gradient(mdp),
    "optimal_allocation": lambda mdp, _: kb.optimal_allocation(mdp),
    "forecast": lambda mdp, _: kb.forecast(mdp, 0.1),
    "run": lambda mdp, _: kb.run(jax.random.key(0), mdp, 0.1),
    "jit(vmap(run))": lambda mdp, runs: _mapped(
        jax.random.split(jax.random.key(0), runs), mdp, 0.1
    ),
    "simulate": lambda mdp, runs: kb.simulate(mdp, 0.1, runs, progress=False),
    "simulate, ResidualTS": lambda mdp, runs: kb.simulate(
        mdp, 0.1, runs, 0, kb.ResidualTS(), progress=False
    ),
    "simulate, Bespoke": lambda mdp, runs: kb.simulate(
        mdp, 0.1, runs, 0, kb.Bespoke(), progress=False
    ),
}
CASES = [
    ("gradient of U", SMALL, 1),
    ("gradient of U", LARGE, 1),
    ("optimal_allocation", SPARSE, 1),
    ("forecast", MEDIUM, 1),
    ("run", MEDIUM, 1),
    ("jit(vmap(run))", SMALL, 100_000),
    ("simulate", SMALL, 1),
    ("simulate", SMALL, 1_000_000),
    ("simulate", LARGE, 1),
    ("simulate, ResidualTS", SMALL, 100_000),
    ("simulate, ResidualTS", SPARSE, 1),
    ("simulate, Bespoke", MEDIUM, 1000),
]


def entry_point(name: str, instance: str, runs: int) -> dict:
    """In JAX's default precision, for the calls that follow it."""
    mdp = kb.load(instance)
    found = []
    timing = first_and_warm(lambda: found.append(jax.block_until_ready(CALLS[name](mdp, runs))), 1)
    stopped = int(found[0].stopped.sum()) if hasattr(found[0], "stopped") else ""
    shape = f"{mdp.num_states}×{mdp.num_actions}{' sparse' * ('garnet' in instance)}"
    return {"call": name, "shape": shape, "runs": runs, "stopped": stopped, **timing}


def identify_overhead(states: int, actions: int, samples: int) -> dict:
    """The time outside a batched simulator, on a tied MDP that uses its whole budget."""
    rng, inside = np.random.default_rng(0), [0.0]

    def simulator(state: np.ndarray, action: np.ndarray) -> Any:
        start = time.perf_counter()
        outcome = rng.random(len(state)), rng.integers(states, size=len(state))
        inside[0] += time.perf_counter() - start
        return outcome

    def total(budget: int) -> float:
        inside[0], start = 0, time.perf_counter()
        result = kb.identify(
            simulator, states, actions, 0.9, 0.1, max_samples=budget, progress=False
        )
        assert result.samples == budget
        return time.perf_counter() - start - inside[0]

    first = total(1)
    cost = total(samples) / samples * 1e9
    return {
        "identify": f"{states}×{actions}",
        "samples": samples,
        "compile_seconds": first,
        "added_ns_per_sample": cost,
    }


def measure() -> list[dict]:
    live = (5, 10, 10**7), (5, 10, 2 * 10**8), (500, 6, 2 * 10**8)
    return [isolated(entry_point, *case) for case in CASES] + [
        isolated(identify_overhead, *case) for case in live
    ]
