"""How long T*, the gradient of U and the optimisers take, in float64."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax

import klbts_jax as kb


def timed(case: str, call: Callable[[], Any], describe: Callable[[Any], str]) -> dict:
    """The first call, which compiles, and the faster of two more."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    timings = {"seconds": min(seconds[1:]), "first_call_seconds": seconds[0]}
    return {"case": case, **timings, "result": describe(result)}


def bracket(found: Any) -> str:
    settled = "" if found.converged else ", not converged"
    return f"{found.lower:.5g} to {found.upper:.5g}{settled}"


def measure() -> list[dict]:
    """The paper's MDPs are included where KLBTS_PAPER_DATA names their folder."""
    folder = os.environ.get("KLBTS_PAPER_DATA")
    names = ("small", "medium", "river") if folder else ()
    mdps = {name: kb.load(Path(folder, f"{name}.json")) for name in names}
    large = mdps["random 20×5"] = kb.load("random:states=20,actions=5,seed=0")
    rows = [
        timed(f"T*, {name}", partial(kb.characteristic_time, mdp), bracket)
        for name, mdp in mdps.items()
    ]
    batch = kb.stack(kb.load(f"random:states=5,actions=10,seed={seed}") for seed in range(10_000))
    gradients = jax.jit(jax.vmap(jax.value_and_grad(kb.upper_bound)))
    with jax.enable_x64():
        case = "U and its gradient, 10,000 MDPs of 5×10"
        rows.append(timed(case, lambda: jax.block_until_ready(gradients(batch)), lambda _: ""))
    optimisers = {
        "allocation along a trajectory": partial(kb.optimize_allocation, large, navigation=True),
        "easiest MDP within 0.01": partial(kb.easiest_mdp, large, 0.01),
    }
    for name, call in optimisers.items():
        rows.append(timed(f"{name}, 20×5", call, lambda found: f"U = {found.bound:.5g}"))
    return rows


if __name__ == "__main__":
    for row in measure():
        print(row)
