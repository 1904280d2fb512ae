"""Minimise a function of U with any optax optimiser, while its smoothing shrinks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ...errors import InputError, as_count
from ..explicit.extrema import EXACT, Extrema

# The order of the p-norms in each stage.
ORDERS = 4.0, 16.0, 64.0, 256.0, 1024.0, 8192.0

Loss = Callable[[Any, Any, Extrema], Array]


def minimise(loss: Loss, start: Any, data: Any, optimizer: Any, steps: int) -> tuple[Any, Array]:
    """The parameters with the least exact `loss(parameters, data, extrema)`, and its history.

    The optimiser starts afresh in each stage, from the best parameters so far, and takes `steps`.
    """
    if not isinstance(optimizer, optax.GradientTransformation):
        raise InputError("optimizer must be an optax optimiser, such as optax.adam(0.05)")
    return _minimise(loss, optimizer, as_count("steps", steps), start, data)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _minimise(loss: Loss, optimizer: Any, steps: int, start: Any, data: Any) -> tuple[Any, Array]:
    solver = optax.with_extra_args_support(optimizer)

    def stage(best: tuple[Any, Array], order: Array) -> tuple[tuple[Any, Array], Array]:
        def smooth(parameters: Any) -> Array:
            return loss(parameters, data, Extrema(order))

        def step(carry: Any, _: None) -> Any:
            parameters, state, (kept, least) = carry
            # A step that diverged gives NaN, which is never less than anything.
            exact = loss(parameters, data, EXACT)
            best = optax.tree.where(exact < least, (parameters, exact), (kept, least))
            value, gradient = jax.value_and_grad(smooth)(parameters)
            updates, state = solver.update(
                gradient, state, parameters, value=value, grad=gradient, value_fn=smooth
            )
            return (optax.apply_updates(parameters, updates), state, best), best[1]

        first = best[0], solver.init(best[0]), best
        last, history = lax.scan(step, first, length=steps)
        return last[2], history

    (parameters, _), history = lax.scan(stage, (start, jnp.array(jnp.inf)), jnp.array(ORDERS))
    return parameters, history.ravel()
