"""Results in the caller's precision that lose nothing to it on the way."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..mdp.checks import is_traced

T = TypeVar("T")


def precisely(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, computed in float64 if they are concrete.

    Rounding them to float32 first would blur rewards with a large offset, and a γ near 1.
    """
    wide = jax.dtypes.canonicalize_dtype(float) == "float64"
    if wide or is_traced(arguments) or jax.default_backend() == "tpu":
        return function(*arguments)
    with jax.ensure_compile_time_eval(), jax.enable_x64():
        result = jax.device_get(function(*jax.tree.map(lambda x: np.asarray(x, float), arguments)))
    with np.errstate(over="ignore"):
        return jax.tree.map(jnp.asarray, result)
