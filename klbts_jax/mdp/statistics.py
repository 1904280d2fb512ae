"""What the samples so far say. Their size follows the outcomes seen, and not their number."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .dynamics import Dynamics
from .problem import Problem, rescaled
from .rows import Rows


class Statistics(NamedTuple):
    """Sums over samples, with rewards rescaled to [0,1].

    A pair has K slots, and each next state that it has seen has one of them. The sums of rewards
    by slot and of their squares are kept only for algorithms that set `joint_rewards`.
    """

    visits: Any  # [S,A] counts
    counts: Rows  # [S,A,K] by slot
    rewards: Any  # [S,A] sums
    arrival_rewards: Any = None  # [S,A,K] sums by slot
    squared_rewards: Any = None  # [S,A] sums of squares
    unasked: Any = None  # [] in a live job, how many of the samples it did not request

    @property
    def samples(self) -> Array:
        """The total count."""
        return self.visits.sum()

    @property
    def arrivals(self) -> Array:
        """[S,A,S] counts by next state, for models that are small enough."""
        return self.counts.dense()

    def scaled_to(self, visits: Array) -> "Statistics":
        """The same frequencies at the counts `visits` [S,A]."""
        factor = visits / jnp.maximum(self.visits, 1)

        def scaled(sums: Any) -> Any:
            return None if sums is None else sums * jnp.expand_dims(factor, range(2, sums.ndim))

        counts = self.counts._replace(weights=scaled(self.counts.weights))
        return Statistics._make([visits, counts, *map(scaled, self[2:5]), self.unasked])

    def model(self, problem: Problem) -> Dynamics:
        """The empirical model, with rewards in [0,1]. A pair with no samples stays where it is."""
        visits, (counts, next_states, _) = self.visits.astype(float), self.counts
        weight = 1 / jnp.maximum(visits, 1)
        here = jnp.arange(len(visits), dtype="int32")[:, None, None]
        slots = jnp.arange(counts.shape[2], dtype="int32")[None, None]
        stays = (visits == 0)[..., None] & (slots == (here if next_states is None else 0))
        if next_states is not None:
            next_states = jnp.where(stays, here, next_states)
        rows = Rows(jnp.where(stays, 1, counts.astype(float) * weight[..., None]), next_states)
        ending = rescaled(0.0, problem.reward_range)
        rewards = jnp.where(problem.terminal[:, None], ending, self.rewards * weight)
        return Dynamics(rows, rewards, problem.discount, problem.available, problem.terminal)
