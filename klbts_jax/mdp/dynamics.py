"""The model as bare arrays. Trailing axes, written `...`, index runs.

XLA's CPU code vectorises the innermost axis, so batches go there and not in front, where
`vmap` would put them. All arrays of one call have the same number of trailing axes, and an
axis of length 1 broadcasts.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..numerics.fusion import SHORT_AXIS, sum_over
from .model import MDP, sampled_pairs


class Tables(NamedTuple):
    """An MDP's means, true or empirical."""

    transitions: Array  # [S,A,S,...]
    rewards: Array  # [S,A,...]
    discount: Array  # [...]
    available: Array  # [S,A,...] bool
    terminal: Array  # [S,...] bool
    # [S,A,...] what each row is still to be divided by. That saves a copy of a large model.
    totals: Array | None = None

    @property
    def sampled(self) -> Array:
        """[S,A,...] mask of the pairs that must be learnt."""
        return sampled_pairs(self.available, self.terminal)

    @property
    def horizon(self) -> Array:
        """H = 1/(1−γ)."""
        return 1 / (1 - self.discount)

    def rows(self, policy: Array) -> Array:
        """The transitions [S,S,...] that `policy` [S,...] takes."""
        rows = pick(self.transitions, policy)
        return rows if self.totals is None else rows / pick(self.totals, policy)[:, None]

    def average(self, table: Array) -> Array:
        """The mean [S,A,...] of `table` [S,A,S,...] over the next state."""
        return self._normalised(sum_over(self.transitions * table, 2))

    def expected(self, values: Array) -> Array:
        """The mean [S,A,...] of `values` [S,...] at the next state."""
        if values[0].size == 1 and len(values) > SHORT_AXIS:
            sums = jnp.einsum("sak...,k...->sa...", self.transitions, values, precision="highest")
            return self._normalised(sums)
        return self.average(values[None, None])

    def expected_each(self, values: Array) -> Array:
        """The means [J,S,A,...] of several functions `values` [J,S,...] at the next state."""
        if values.shape[1] <= SHORT_AXIS:
            sums = sum_over(self.transitions[None] * values[:, None, None], 3)
        else:
            sums = jnp.einsum("sak...,jk...->jsa...", self.transitions, values, precision="highest")
        return sums if self.totals is None else sums / self.totals[None]

    def variance(self, values: Array) -> Array:
        """The variance [S,A,...] of `values` [S,...] at the next state."""
        deviations = values[None, None] - self.expected(values)[:, :, None]
        return self.average(deviations**2)

    def _normalised(self, sums: Array) -> Array:
        return sums if self.totals is None else sums / self.totals


def tables(mdp: MDP) -> Tables:
    """`mdp` in the user's units. Dividing rows by their sums keeps gradients on the simplex."""
    rows = jnp.asarray(mdp.transitions)
    fields = rows, mdp.rewards, mdp.discount, mdp.available, mdp.terminal, rows.sum(2)
    return Tables._make(map(jnp.asarray, fields))


def reward_width(reward_range: Any) -> Any:
    """The user's units per unit of rescaled reward. A range of width 0 counts as 1."""
    width = reward_range[1] - reward_range[0]
    return width + (width == 0)


def reward_rounding(reward_range: Array) -> Array:
    """How far the working precision can move a reward, in widths of the range."""
    return jnp.finfo(reward_range.dtype).eps * abs(reward_range).max(0) / reward_width(reward_range)


def rescaled(rewards: Any, reward_range: Any) -> Any:
    """Rewards mapped from their range onto [0,1]."""
    return (rewards - reward_range[0]) / reward_width(reward_range)


def unit_tables(mdp: MDP) -> Tables:
    """`mdp` with rewards in [0,1]. A terminal state pays the image of 0 for ever."""
    model = tables(mdp)
    rewards = rescaled(model.rewards, mdp.reward_range)
    return model._replace(rewards=jnp.where(model.available, rewards, 0))


def indices(count: int, trailing: int) -> Array:
    """0 to `count` − 1, followed by `trailing` axes of length 1."""
    return jnp.arange(count, dtype="int32").reshape(count, *[1] * trailing)


def one_hot(choice: Array, count: int) -> Array:
    """The mask [S,count,...] of one `choice` [S,...] per state."""
    return choice[:, None] == indices(count, choice.ndim - 1)[None]


def pick(table: Array, policy: Array) -> Array:
    """The entries [S,...] of `table` [S,A,...], or its rows [S,S,...], that `policy` takes."""
    axes = tuple(range(1, 1 + table.ndim - policy.ndim))
    chosen = jnp.expand_dims(policy, axes)
    return jnp.take_along_axis(table, chosen, axis=1, mode="promise_in_bounds")[:, 0]


def span(values: Array) -> Array:
    """max − min over the first axis."""
    return values.max(0) - values.min(0)
