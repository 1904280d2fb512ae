"""Bounds on a KL divergence that hold at all counts at once."""

from typing import Any

import jax.numpy as jnp
from jax import Array


def threshold(log_confidence: Array, visits: Array, outcomes: Any) -> Array:
    """x(n,m) = log(1/δ′) + (m−1)(1 + log(1 + n/(m−1))).

    With probability 1 − δ′, n KL(p̂, p) ≤ x(n,m) at all n, for a distribution on m outcomes.
    """
    free = outcomes - 1
    return log_confidence + free * (1 + jnp.log(1 + visits / jnp.maximum(free, 1)))
