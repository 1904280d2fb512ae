"""Rejection sampling over an array, at a cost that follows the entries still to draw."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def take(array: Array, index: Array) -> Array:
    """`array[index]` for indices known to be in range."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def until_accepted(drawn: Array, pending: Array, attempt: Callable[[Array, Array], Array]) -> Array:
    """Fill the `pending` [N] entries of `drawn` with `attempt(index, trial)`, where NaN rejects.

    The entries are dealt into columns of at most 32, each with a bit mask of those still to do.
    A pass tries one entry of every column, so settled entries cost nothing, with no compaction.
    """
    size = len(pending)
    width = 256 if jax.default_backend() == "cpu" else 2**18
    rows = min(max(size // width, 1), 32)
    # An odd multiple of the vector length, so that a column mixes busy and finished runs.
    columns = 8 * (-(-size // (8 * rows)) | 1)
    grid = jnp.pad(pending, (0, rows * columns - size)).reshape(rows, columns)
    bits = grid.astype("uint32") << jnp.arange(rows, dtype="uint32")[:, None]

    def one_pass(carry: tuple[Array, ...]) -> Any:
        drawn, masks, trials, passes = carry
        row = jnp.maximum(31 - lax.clz(masks).astype("int32"), 0)
        index = jnp.minimum(row * columns + jnp.arange(columns, dtype="int32"), size - 1)
        value = attempt(index, trials)
        accepted = ~jnp.isnan(value) & (masks != 0)
        target = drawn.at[jnp.where(accepted, index, size)]
        drawn = target.set(value, mode="drop", wrap_negative_indices=False)
        masks = masks ^ (accepted.astype("uint32") << row.astype("uint32"))
        return drawn, masks, jnp.where(accepted, 0, trials + 1), passes + 1

    start = drawn, bits.sum(0, dtype="uint32"), jnp.zeros(columns, "int32"), jnp.int32(0)
    # Attempts succeed more often than not, so the cap is never met.
    return lax.while_loop(lambda c: (c[1].max() > 0) & (c[3] < 1000), one_pass, start)[0]
