"""Control over what XLA fuses."""

import jax.numpy as jnp
from jax import Array


def once(value: Array) -> Array:
    """`value`, computed once however many kernels read it.

    XLA's CPU compiler repeats any chain of cheap operations, however long, in each of its
    readers, and in JAX 0.10 it ignores `lax.optimization_barrier`. It never repeats a division.
    """
    return value / jnp.where(jnp.isnan(value), value, 1)
