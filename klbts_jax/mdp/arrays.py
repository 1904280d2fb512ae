"""The arrays that an MDP derives from its arguments, in NumPy unless they are traced."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import InputError
from .checks import Names, as_reward_range, is_traced, refuse


def normalised(rows: Any) -> Any:
    """`rows` [S,A,K], each scaled to sum to 1."""
    totals = rows.sum(-1, keepdims=True)
    if is_traced(rows):
        return rows / totals
    # Rows that are right to rounding keep their bits, so that saving and loading is exact.
    # `abs` clears −0.0, on which `jax.random.binomial` hangs.
    return np.abs(rows / np.where(abs(totals - 1) < 1e-14, 1, totals), out=_zeros(rows.shape))


def dense(rows: Any, targets: Any) -> Any:
    """Transitions [S,A,S] from the probabilities and next states [S,A,K] of outcomes."""
    states, actions, _ = rows.shape
    index = np.arange(states)[:, None, None], np.arange(actions)[None, :, None], targets
    if is_traced(rows, targets):
        return jnp.zeros((states, actions, states)).at[index].add(rows)
    transitions = _zeros((states, actions, states))
    np.add.at(transitions, index, rows)
    return transitions


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros on a boundary of 64 bytes, which JAX's CPU backend reads without a copy."""
    size = math.prod(shape)
    spare = np.zeros(size + 7)
    return spare[-spare.ctypes.data % 64 // 8 :][:size].reshape(shape)


def means(rows: Any, paid: Any) -> Any:
    """The mean rewards [S,A] of outcomes [S,A,K]."""
    if is_traced(rows, paid):
        return (rows * paid).sum(-1)
    # Summing in order makes the bits independent of unused outcomes. Clipping keeps rounding
    # from moving a sure reward, or from pushing a mean out of the reward range.
    total = (rows * paid).cumsum(-1)[..., -1]
    lowest = paid.min(-1, where=rows > 0, initial=np.inf)
    return total.clip(lowest, paid.max(-1, where=rows > 0, initial=-np.inf))


def range_of(paid: Any, possible: Any, terminal: Any, given: Any, names: Names) -> Any:
    """The reward range: `given` if it holds the `possible` rewards [S,A,K], or else their own."""
    if given is None:
        xp: Any = jnp if is_traced(paid, possible) else np
        counted = possible | terminal[:, None, None]
        low, high = xp.where(counted, paid, np.inf).min(), xp.where(counted, paid, -np.inf).max()
        ends = xp.where((low >= 0) & (high <= 1), np.array([0.0, 1.0]), xp.stack([low, high]))
    else:
        ends = as_reward_range(given)
        outside = possible & ((paid < ends[0]) | (paid > ends[1]))
        refuse(outside, names, "the reward {} is outside reward_range", paid)
        zero_outside = terminal & ((ends[0] > 0) | (ends[1] < 0))
        refuse(zero_outside, names, "a terminal state pays 0, so reward_range must include 0")
    if not is_traced(ends) and abs(ends).max() > 1e300:
        raise InputError("rewards beyond ±1e300 overflow; −inf marks an action as unavailable")
    return ends
