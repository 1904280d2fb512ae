"""The arrays that an MDP derives from its arguments, in NumPy unless they are traced."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ..errors import InputError
from ..numerics.precision import is_traced
from .checks import Names, as_reward_range, refuse
from .rows import aligned_zeros


def masked(used: Any, table: Any, otherwise: Any) -> Any:
    """`table` where `used`, as floats. A concrete result is a new array, and the only one made."""
    if is_traced(used, table):
        return jnp.where(used, table, otherwise).astype(float)
    result = aligned_zeros(table.shape)
    result[:] = otherwise
    np.copyto(result, table, where=used)
    return result


def normalised(rows: Any) -> Any:
    """`rows` [S,A,K], each scaled to sum to 1. Concrete ones are changed in place."""
    totals = rows.sum(-1, keepdims=True)
    if is_traced(rows):
        return rows / totals
    # Rows that are right to rounding keep their bits, so that saving and loading is exact.
    rows /= np.where(abs(totals - 1) < 1e-14, 1, totals)
    # `abs` clears −0.0, on which `jax.random.binomial` hangs.
    return np.abs(rows, out=rows)


def means(rows: Any, paid: Any) -> Any:
    """The mean rewards [S,A] of outcomes [S,A,K]."""
    if is_traced(rows, paid):
        return (rows * paid).sum(-1)
    # Summing in order makes the bits independent of unused outcomes. Clipping keeps rounding
    # from moving a sure reward, or from pushing a mean out of the reward range.
    terms = rows * paid
    total = terms.cumsum(-1, out=terms)[..., -1]
    lowest = paid.min(-1, where=rows > 0, initial=np.inf)
    return total.clip(lowest, paid.max(-1, where=rows > 0, initial=-np.inf))


def range_of(paid: Any, possible: Any, terminal: Any, given: Any, names: Names) -> Any:
    """The reward range: `given` if it holds the `possible` rewards [S,A,K], or else their own."""
    if given is None:
        xp: Any = jnp if is_traced(paid, possible) else np
        counted = possible | terminal[:, None, None]
        low = xp.min(paid, where=counted, initial=np.inf)
        high = xp.max(paid, where=counted, initial=-np.inf)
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
