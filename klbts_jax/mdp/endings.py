"""Whether every policy ends. That depends only on which outcomes are possible."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics.precision import is_traced
from .rows import Rows

NEVER_ENDS = "some policy never ends from here, so give a discount below 1 or a horizon"


def closure(joins: Callable[[Array], Array], states: Array) -> Array:
    """The mask `states` [S], grown until `joins`, given it as floats, adds no more."""

    def grow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return carry[0] | joins(carry[0].astype(float)), carry[0]

    return lax.while_loop(lambda c: (c[0] != c[1]).any(), grow, (states, ~states))[0]


def endless_pairs(rows: Rows, sampled: Any) -> Any:
    """[S,A] mask of the `sampled` pairs after which some policy never ends.

    A state must end if each of its sampled pairs can lead to one that must.
    """
    if not is_traced(rows, sampled):
        return _by_queue(rows, np.asarray(sampled))
    rows = Rows(lax.stop_gradient(jnp.asarray(rows.weights)), rows.next_states)

    def avoid(ending: Array) -> Array:
        return sampled & (rows.expected(ending) == 0)

    return avoid(closure(lambda ending: ~avoid(ending).any(1), ~jnp.any(sampled, 1)).astype(float))


def _by_queue(rows: Rows, sampled: np.ndarray) -> np.ndarray:
    """The same, looking at each outcome once, however long the episodes are."""
    states, actions, width = rows.weights.shape
    possible = np.flatnonzero(sampled[..., None] & (rows.weights > 0))
    targets = possible % width if rows.next_states is None else np.take(rows.next_states, possible)
    sources = possible[np.argsort(targets)] // width
    edges = [0, *np.bincount(targets, minlength=states).cumsum().tolist()]
    endless, left = sampled.ravel().tolist(), sampled.sum(1).tolist()
    ending = np.flatnonzero(~sampled.any(1)).tolist()
    for state in ending:
        for pair in sources[edges[state] : edges[state + 1]].tolist():
            if endless[pair]:
                endless[pair] = False
                left[pair // actions] -= 1
                if not left[pair // actions]:
                    ending.append(pair // actions)
    return np.reshape(endless, sampled.shape)
