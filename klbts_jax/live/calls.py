"""One call of the user's simulator, from indices to numbers. Workers import this, and not JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError, as_floats
from .labels import Spaces


class OutcomeError(InputError):
    """An outcome that the tables lack has come, so they do not describe its law."""


def call_once(
    simulator: Callable[..., Any], spaces: Spaces, state: int, action: int
) -> tuple[float, float]:
    """The reward and the next state's index."""
    states, actions = spaces
    reward, after = as_outcome(simulator(states.labels[state], actions.labels[action]))
    after = states.index(after)
    try:
        return float(reward), float(after)
    except (TypeError, ValueError):
        raise InputError(
            f"the reward and the next state must be one number each: {(reward, after)!r:.80}"
        ) from None


def call_batch(
    simulator: Callable[..., Any], spaces: Spaces, states: np.ndarray, actions: np.ndarray
) -> list[np.ndarray]:
    """The rewards [N] and the next states' indices [N]."""
    # Copies, because a simulator may well step its arguments in place.
    returned = simulator(spaces[0].at(states.copy()), spaces[1].at(actions.copy()))
    rewards, after = as_outcome(returned)
    return [as_column(values, len(states)) for values in (rewards, spaces[0].indices(after))]


def call_draw(
    draw: Callable[..., Any], tables: Any, states: np.ndarray, actions: np.ndarray
) -> list[np.ndarray]:
    """The same, and the outcomes [N], from the `tables` of laws, rewards and next states."""
    laws, rewards, next_states = tables
    outcomes = as_outcomes(as_column(draw(laws[states, actions]), len(states)), rewards.shape[2])
    return [rewards[states, actions, outcomes], next_states[states, actions, outcomes], outcomes]


def as_outcomes(values: Any, count: int) -> np.ndarray:
    """Indices [N] of outcomes, of which a pair has `count`."""
    outcomes = as_floats("outcomes", values)
    if outcomes.ndim != 1:
        raise InputError(f"outcomes must be a list of indices, not of shape {outcomes.shape}")
    if (faults := ~np.isfinite(outcomes) | (outcomes != np.floor(outcomes))).any():
        raise InputError(f"the outcome {outcomes[faults][0]:g} is not an index")
    if (faults := (outcomes < 0) | (outcomes >= count)).any():
        raise OutcomeError(
            f"the outcome {outcomes[faults][0]:g}, at position {faults.argmax():,}, contradicts "
            f"Known.laws, whose outcomes are 0 to {count - 1}: list them all, in a new job"
        )
    return outcomes.astype(np.intp)


def as_outcome(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("it must return a pair: the reward, and then the next state")
    return returned[0], returned[1]


def as_column(values: Any, length: int) -> np.ndarray:
    """A copy, because a simulator may use one buffer for every call."""
    numeric = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
    column = np.atleast_1d(np.array(values) if numeric else as_floats("it", values))
    if column.shape != (length,):
        raise InputError(
            f"it must hold one number for each of {length:,} samples, not shape {column.shape}"
        )
    return column
