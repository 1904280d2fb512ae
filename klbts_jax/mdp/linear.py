"""The linear systems of policy evaluation."""

import jax.numpy as jnp
from jax import Array

from .tables import indices

# Up to this size, unrolled elimination across runs beats one LAPACK call per matrix.
_LARGEST_UNROLLED = 8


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
    solution = _solve(jnp.where(last[None], 1, system), rewards)
    return jnp.where(last[:, None], 0, solution), solution[-1]


def _solve(system: Array, right: Array) -> Array:
    states = len(system)
    runs = jnp.broadcast_shapes(system.shape[2:], right.shape[2:])
    system, right = (jnp.broadcast_to(x, x.shape[:2] + runs) for x in (system, right))
    if states > _LARGEST_UNROLLED:
        leading = (jnp.moveaxis(x, (0, 1), (-2, -1)) for x in (system, right))
        return jnp.moveaxis(jnp.linalg.solve(*leading), (-2, -1), (0, 1))
    # I − γP is diagonally dominant and the column of ones comes last, so no pivoting is needed.
    rest = jnp.concatenate([system, right], axis=1)
    for k in range(states):
        column, row = rest[:, :1], rest[k : k + 1, 1:] / rest[k : k + 1, :1]
        rest = jnp.where(indices(states, rest.ndim - 1) == k, row, rest[:, 1:] - column * row)
    return rest
