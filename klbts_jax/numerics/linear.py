"""The linear systems of policy evaluation."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ..mdp.dynamics import indices

# Elimination across runs beats one LAPACK call per matrix up to these sizes.
_LARGEST_ALONE, _LARGEST_IN_BATCH = 8, 48


def evaluate(transitions: Array, discount: Array, rewards: Array) -> tuple[Array, Array]:
    """Solve (I − γP) V = r in the form V = relative + gain / (1−γ), for several r at once.

    The last state's relative value is 0. Unlike V, the relative values stay small and accurate
    as γ nears 1, and gaps, spans and variances depend on nothing else.

    Args:
        transitions: P, [S,S,...].
        discount: γ, [...].
        rewards: [S,M,...], one column for each right-hand side.

    Returns:
        relative [S,M,...] and gain [M,...].
    """
    states = len(transitions)
    index = indices(states, discount.ndim)
    system = (index[:, None] == index[None]) - discount[None, None] * transitions
    last = index == states - 1
    # I − γP is diagonally dominant and the column of ones comes last, so no pivoting is needed.
    solution = solve_system(jnp.where(last[None], 1, system), rewards)
    return jnp.where(last[:, None], 0, solution), solution[-1]


def evaluate_from(
    reference: Array, transitions: Array, discount: Array, rewards: Array
) -> tuple[Array, Array]:
    """`evaluate`, with the relative value 0 in the state `reference` [...] and not in the last."""
    index, last = indices(len(transitions), reference.ndim), len(transitions) - 1
    swap = jnp.where(
        index == last, reference[None], jnp.where(index == reference[None], last, index)
    )
    transitions = jnp.take_along_axis(
        jnp.take_along_axis(transitions, swap[:, None], 0), swap[None], 1
    )
    relative, gain = evaluate(transitions, discount, jnp.take_along_axis(rewards, swap[:, None], 0))
    return jnp.take_along_axis(relative, swap[:, None], 0), gain


def evaluate_by_sweeps(transitions: Array, discount: Array, rewards: Array) -> tuple[Array, Array]:
    """`evaluate` for one model, outside derivatives. A chain that mixes fast needs no LU.

    Sweeps go on while each cuts the residual to a third, and count only if it reaches rounding.
    """
    eps, tiny = jnp.finfo(rewards.dtype).eps, jnp.finfo(rewards.dtype).tiny

    def sweep(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        relative, _, error, _ = carry
        values = rewards + discount * jnp.matmul(transitions, relative, precision="highest")
        scale = abs(rewards).max() + abs(relative).max()
        residual = abs(values - values[-1:] - relative).max()
        return values - values[-1:], values[-1], residual / (scale + tiny) / eps, error

    start: tuple[Array, ...] = 0 * rewards, rewards[-1], 10 / eps + 0 * discount, jnp.inf + discount
    *found, error, _ = lax.while_loop(lambda c: (c[2] > 1) & (3 * c[2] < c[3]), sweep, start)
    return lax.cond(
        error <= 2, lambda: tuple(found), lambda: evaluate(transitions, discount, rewards)
    )


def solve_system(system: Array, right: Array) -> Array:
    """Solve `system` [N,N,...] for `right` [N,M,...]. The system must need no pivoting."""
    states = len(system)
    runs = jnp.broadcast_shapes(system.shape[2:], right.shape[2:])
    system, right = (jnp.broadcast_to(x, x.shape[:2] + runs) for x in (system, right))
    if states > (_LARGEST_IN_BATCH if math.prod(runs) >= 8 else _LARGEST_ALONE):
        pair = [jnp.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0) for x in (system, right)]
        solution = lax.platform_dependent(*pair, cpu=_one_by_one, default=jnp.linalg.solve)
        return jnp.moveaxis(solution, 0, -1).reshape(right.shape)

    def eliminate(k: Array, table: Array) -> Array:
        row = (table[k] / table[k, k][None])[None]
        return jnp.where(indices(states, table.ndim - 1) == k, row, table - table[:, k, None] * row)

    return lax.fori_loop(0, states, eliminate, jnp.concatenate([system, right], axis=1))[:, states:]


def _one_by_one(systems: Array, rights: Array) -> Array:
    # A batched LAPACK call waits for XLA's thread pool from inside it. With one such call in
    # flight on every core, nothing is left to do the work, and the process hangs.
    return lax.map(lambda pair: jnp.linalg.solve(*pair), (systems, rights))
