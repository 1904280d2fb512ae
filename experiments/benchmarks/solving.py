"""`solve` in 64 bits, against QuantEcon's and pymdptoolbox's policy iteration in a loop."""

import jax
import numpy as np

import klbts_jax as kb

from .timing import SEED, first_and_warm, isolated

# The number of MDPs, states, actions, next states of a pair, and γ.
CASES = [
    (10_000, 2, 2, 2, 0.5),
    (2000, 5, 10, 5, 0.7),
    (1000, 20, 5, 3, 0.99),
    (400, 50, 4, 50, 0.9),
    (100, 100, 4, 3, 0.99),
    (100, 100, 10, 100, 0.9),
    (1, 1000, 4, 1000, 0.9),
    (1, 1000, 4, 3, 0.99),
]


def compare(count: int, states: int, actions: int, branching: int, discount: float) -> dict:
    from mdptoolbox.mdp import PolicyIteration
    from quantecon.markov import DiscreteDP

    keys = jax.random.split(jax.random.key(SEED), count)
    with jax.enable_x64():
        batch = jax.jit(
            jax.vmap(lambda key: kb.families.garnet(key, states, actions, branching, discount))
        )(keys)
        model, batch = batch, jax.device_get(batch)
        if count == 1:
            model = kb.MDP(batch.transitions[0], batch.rewards[0], discount)
        solve = jax.jit(jax.vmap(kb.solve)) if count > 1 else kb.solve
        ours = first_and_warm(lambda: jax.block_until_ready(solve(model)), 3)
    arrays = list(zip(batch.transitions, batch.rewards, strict=True))
    swapped = [(np.ascontiguousarray(p.swapaxes(0, 1)), r) for p, r in arrays]
    others = {
        "quantecon_seconds": lambda: [DiscreteDP(r, p, discount).solve("pi") for p, r in arrays],
        "pymdptoolbox_seconds": lambda: [PolicyIteration(p, r, discount).run() for p, r in swapped],
    }
    theirs = {name: first_and_warm(call)["seconds"] for name, call in others.items()}
    case = f"{count:,} of {states}×{actions}{' sparse' * (branching < states)}, γ = {discount}"
    return {"case": case, **ours, **theirs, "ratio": min(theirs.values()) / ours["seconds"]}


def measure() -> list[dict]:
    return [isolated(compare, *case) for case in CASES]
