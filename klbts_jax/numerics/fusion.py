"""Control over what XLA fuses."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SHORT_AXIS = 8


def once(value: Array) -> Array:
    """`value`, computed once however many kernels read it.

    XLA's CPU compiler repeats any chain of cheap operations, however long, in each of its
    readers, and in JAX 0.10 it ignores `lax.optimization_barrier`. It never repeats a division.
    """
    return value / jnp.where(jnp.isnan(value), value, 1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def sum_over(array: Array, axes: int | tuple[int, ...]) -> Array:
    """`array.sum(axes)` of floats, fused with the arithmetic before it."""
    return _reduce(array, axes, 0, lambda a, b: a - (-b))


@sum_over.defjvp
def _sum_over_jvp(axes: Any, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return sum_over(primals[0], axes), tangents[0].sum(axes)


def max_over(array: Array, axes: int | tuple[int, ...]) -> Array:
    """`array.max(axes)` likewise, for use outside derivatives."""
    return _reduce(array, axes, -jnp.inf, lambda a, b: lax.select((a > b) | (a != a), a, b))


def _reduce(
    array: Array, axes: int | tuple[int, ...], start: float, join: Callable[..., Array]
) -> Array:
    # XLA's CPU compiler hands plain sums and maxima to a library, which with runs on the last
    # axis can be twenty times slower than its own loops. It does not recognise these spellings.
    if isinstance(axes, int) and array.shape[axes] <= SHORT_AXIS:
        return functools.reduce(join, jnp.unstack(array, axis=axes))
    if axes == 0 and array[0].size >= 256 and jax.default_backend() == "cpu":
        # Its own loops put the reduced axis innermost, where this one keeps the runs there.
        return lax.fori_loop(1, len(array), lambda i, total: join(total, array[i]), array[0])
    return lax.reduce(
        array, np.array(start, array.dtype), join, (axes,) if isinstance(axes, int) else axes
    )
