"""The algorithm for a simulator that is known to be deterministic."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ..algorithms.protocol import Algorithm, Decision, Problem
from ..mdp.dynamics import reward_width
from ..mdp.solution import first_guess, policy_iteration
from ..mdp.statistics import Statistics


class OneOfEach(Algorithm):
    """After one sample of every pair the empirical MDP is the true one, ties or not."""

    def init(self, problem: Problem) -> tuple[Any, Array]:
        return (), 1.0 * (problem.sampled & problem.has_choice[None, None])

    def step(self, problem: Problem, state: Any, statistics: Statistics) -> tuple[Any, Decision]:
        model = problem.empirical(statistics)
        best = policy_iteration(model, first_guess(model))
        request = self.init(problem)[1] * (statistics.visits == 0)
        blind = request.any((0, 1))
        return state, Decision(
            policy=best.policy,
            stop=~blind,
            request=request,
            statistic=jnp.where(blind, jnp.inf, 0),
            allocation=request / request.sum((0, 1), keepdims=True).clip(1),
            loss_bound=blind * model.horizon * reward_width(problem.reward_range),
            contenders=best.rivals(model) & blind[None, None],
        )
