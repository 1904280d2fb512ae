"""Control over what XLA fuses."""

import jax.numpy as jnp
from jax import Array


def once(value: Array) -> Array:
    """`value`, computed once however many kernels read it.

    XLA's CPU compiler repeats any chain of cheap operations, however long, in each of its
    readers, and in JAX 0.10 it ignores `lax.optimization_barrier`. It never repeats a division.
    """
    return value / jnp.where(jnp.isnan(value), value, 1)


def sum_over(array: Array, axis: int) -> Array:
    """`array.sum(axis)`. A short axis is written out, which fuses where a reduction would not."""
    if array.shape[axis] > 8:
        return array.sum(axis)
    first, *rest = jnp.unstack(array, axis=axis)
    return sum(rest, first)
