"""The algorithm for a simulator that is known to be deterministic."""

from typing import Any

from jax import Array

from ..algorithms.protocol import Algorithm, Decision
from ..mdp.estimate import fitted_optimum
from ..mdp.problem import Problem
from ..mdp.solution import first_guess
from ..mdp.statistics import Statistics


class OneOfEach(Algorithm):
    """After one sample of every pair the empirical MDP is the true one, ties or not."""

    def init(self, problem: Problem) -> tuple[Any, Array]:
        return (), 1.0 * (problem.sampled & problem.has_choice)

    def step(self, problem: Problem, state: Any, statistics: Statistics) -> tuple[Any, Decision]:
        model = statistics.model(problem)
        best = fitted_optimum(problem, model, statistics.visits, first_guess(model))
        request = self.init(problem)[1] * (statistics.visits == 0)
        # On a large model the solver's work is capped, and `rounding` then covers what it left.
        solved = best.rounding <= 1e-12 * model.effective_horizon
        stop = solved & ~request.any()
        return state, Decision(best.policy, stop, request, contenders=best.rivals(model) & ~stop)
