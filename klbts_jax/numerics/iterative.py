"""Policy evaluation from products with the transitions alone."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

_MOST_SWEEPS = 1_000_000


def solve_by_sweeps(
    expected: Callable[[Array], Array], discount: Array, rewards: Array, reference: Array
) -> tuple[Array, Array]:
    """Relative values [S], 0 at `reference`, and the gain, for the product `expected` with P."""

    def sweep(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        relative, _, _, count = carry
        values = rewards + discount * expected(relative)
        new = values - values[reference]
        rounding = 2 * jnp.finfo(new.dtype).eps * (abs(rewards).max() + abs(new).max())
        return new, values[reference], abs(new - relative).max() > rounding, count + 1

    start: tuple[Array, ...] = 0 * rewards, rewards[0], jnp.array(True), jnp.int32(0)
    relative, gain, *_ = lax.while_loop(lambda c: c[2] & (c[3] < _MOST_SWEEPS), sweep, start)
    return relative, gain
