"""Control over what XLA fuses."""

import functools

import jax.numpy as jnp
from jax import Array

SHORT_AXIS = 8


def once(value: Array) -> Array:
    """`value`, computed once however many kernels read it.

    XLA's CPU compiler repeats any chain of cheap operations, however long, in each of its
    readers, and in JAX 0.10 it ignores `lax.optimization_barrier`. It never repeats a division.
    """
    return value / jnp.where(jnp.isnan(value), value, 1)


def sum_over(array: Array, axis: int) -> Array:
    """`array.sum(axis)`. A short axis is written out, which fuses where a reduction would not."""
    if array.shape[axis] > SHORT_AXIS:
        return array.sum(axis)
    return functools.reduce(jnp.add, jnp.unstack(array, axis=axis))


def max_over(array: Array, axis: int) -> Array:
    """`array.max(axis)`, likewise."""
    if array.shape[axis] > SHORT_AXIS:
        return array.max(axis)
    return functools.reduce(jnp.maximum, jnp.unstack(array, axis=axis))
