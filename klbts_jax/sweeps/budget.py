"""Fixed budgets: algorithms that never stop, and how often their policies are wrong."""

from typing import Any, Self

import jax.numpy as jnp
import xarray as xr
from jax import Array

from ..algorithms.baselines import NeverStopping
from ..algorithms.component import Objective
from ..algorithms.composing import Compose, RuleBased
from ..algorithms.protocol import Algorithm, Decision, as_algorithm
from ..algorithms.rules import SamplingRule
from ..mdp.model import MDP
from ..mdp.problem import Problem
from ..mdp.statistics import Statistics
from ..simulation.status import Status
from ..simulation.summary import rate_interval, require


def never_stopping(algorithm: Any) -> Algorithm:
    """An algorithm, or a sampling rule, that goes on until its budget is spent."""
    if isinstance(algorithm, SamplingRule):
        return Compose(algorithm, NeverStopping())
    if not isinstance(as_algorithm(algorithm), RuleBased) or algorithm.revealed:
        return Unstopped(algorithm)
    sampling, _, tracking = algorithm.parts()
    return Compose(sampling, NeverStopping(algorithm.objective), tracking)


class Unstopped(Algorithm):
    """A whole algorithm whose stop is ignored, and which certifies nothing.

    Where it stops and asks for no more, every pair's count grows by a tenth.
    """

    algorithm: Algorithm

    @property
    def joint_rewards(self) -> bool:
        return self.algorithm.joint_rewards

    @property
    def needs_discount(self) -> bool:
        return self.algorithm.needs_discount

    @property
    def objective(self) -> Objective:
        return self.algorithm.objective

    @property
    def uses_known(self) -> bool:
        return self.algorithm.uses_known

    @property
    def revealed(self) -> tuple[str, ...]:
        return self.algorithm.revealed

    def for_instance(self, mdp: MDP) -> Self:
        return type(self)(self.algorithm.for_instance(mdp))

    def init(self, problem: Problem) -> tuple[Any, Array]:
        return self.algorithm.init(problem)

    def step(self, problem: Problem, state: Any, statistics: Statistics) -> tuple[Any, Decision]:
        state, decision = self.algorithm.step(problem, state, statistics)
        done = decision.stop & ~(problem.sampled & (decision.request >= 1)).any()
        request = jnp.where(done, (statistics.visits // 10 + 1) * problem.wanted, decision.request)
        return state, Decision(decision.policy, jnp.array(False), request, valid=decision.valid)


def error_probability(results: xr.Dataset) -> xr.Dataset:
    """Reduce the `run` dimension of a sweep with `budgets`, or of `simulate` with `max_samples`.

    A run counts if it spent its budget or stopped before. One that ended in any other way, such
    as on the limit on rounds, is left out and reported in `unfinished`.

    Returns:
        `runs`, `unfinished`, `errors`, `error_rate` with its exact 95% interval `error_low` and
        `error_high`, and the `mean_loss` of the policies in the user's units.
    """
    require(results, "stopped", "status", "correct", "loss")
    counted = (results.status == Status.BUDGET) | results.stopped
    trials, errors = counted.sum("run"), (counted & ~results.correct).sum("run")
    low, high = rate_interval(errors, trials)
    return xr.Dataset(
        {
            "runs": results.sizes["run"],
            "unfinished": results.sizes["run"] - trials,
            "errors": errors,
            "error_rate": errors / trials.where(trials > 0),
            "error_low": low,
            "error_high": high,
            "mean_loss": results.loss.where(counted, 0).sum("run") / trials.where(trials > 0),
        }
    ).drop_attrs()
