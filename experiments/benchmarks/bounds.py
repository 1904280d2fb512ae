"""T*, the gradient of U and the optimisers, in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

import klbts_jax as kb

from .timing import SEED, family, first_and_warm, isolated, paper_instances


def timed(case: str, call: Callable[[Any], Any], instance: Any) -> dict:
    mdp = kb.load(instance)
    return {"case": case, **first_and_warm(lambda: call(mdp))}


def characteristic_time(name: str, instance: Any) -> dict:
    mdp, found = kb.load(instance), []
    timing = first_and_warm(lambda: found.append(kb.characteristic_time(mdp)))
    bracket = {field: getattr(found[0], field) for field in ("lower", "upper", "converged")}
    return {"T* of": name, **bracket, "U": float(kb.upper_bound(mdp)), **timing}


def gradients() -> dict:
    with jax.enable_x64():
        keys = jax.random.split(jax.random.key(SEED), 10_000)
        batch = jax.vmap(lambda key: kb.families.random(key, 5, 10))(keys)
        slopes = jax.jit(jax.vmap(jax.value_and_grad(kb.upper_bound)))
        timing = first_and_warm(lambda: jax.block_until_ready(slopes(batch)))
    return {"case": "U and its gradient, 10,000 MDPs of 5×10", **timing}


def measure() -> list[dict]:
    large = family(20, 5)
    instances = paper_instances() | {"20×5": large, "40×4": family(40, 4)}
    optimisers = {
        "optimize_allocation along a trajectory": partial(kb.optimize_allocation, navigation=True),
        "easiest_mdp within 0.01": partial(kb.easiest_mdp, radius=0.01),
    }
    return [
        *(isolated(characteristic_time, *case) for case in instances.items()),
        isolated(gradients),
        *(isolated(timed, f"{name}, 20×5", call, large) for name, call in optimisers.items()),
    ]
