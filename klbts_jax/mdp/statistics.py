"""What the samples so far say. Their size does not grow with the number of samples."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def count_dtype() -> np.dtype:
    """Counts are exact: float64 in 64-bit mode, where it is faster than int64, and else int32."""
    return np.dtype("float64" if jax.dtypes.canonicalize_dtype(float) == "float64" else "int32")


def count_limit() -> int:
    """The largest total that `count_dtype` holds exactly."""
    return 2**53 - 1 if count_dtype() == "float64" else 2**31 - 1


class Statistics(NamedTuple):
    """Sums over samples, with rewards rescaled to [0,1].

    The last two fields are kept only for algorithms that set `joint_rewards`.
    """

    visits: Array  # [S,A,...] counts
    arrivals: Array  # [S,A,S,...] counts of each next state
    rewards: Array  # [S,A,...] sums
    arrival_rewards: Array | None = None  # [S,A,S,...] sums for each next state
    squared_rewards: Array | None = None  # [S,A,...] sums of squares

    @property
    def samples(self) -> Array:
        """The total count [...]."""
        return self.visits.sum((0, 1))


def no_samples(shape: tuple[int, ...], joint_rewards: bool) -> Statistics:
    """The statistics of pairs [S,A,...] before any sample."""
    rows = (*shape[:2], shape[0], *shape[2:])
    joint = (jnp.zeros(rows), jnp.zeros(shape)) if joint_rewards else ()
    counts = jnp.zeros(shape, count_dtype()), jnp.zeros(rows, count_dtype())
    return Statistics(*counts, jnp.zeros(shape), *joint)
