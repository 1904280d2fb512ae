"""Algorithms made of a sampling rule, a stopping rule, and a way to track the first."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax import Array

from ..errors import InputError
from ..mdp.dynamics import reward_rounding, reward_width
from ..mdp.model import MDP
from ..mdp.solution import policy_iteration
from ..mdp.statistics import Statistics
from . import tracking
from .protocol import Algorithm, Component, Decision, Problem, static

T = TypeVar("T")


class Estimate:
    """The empirical model of one round and its optimal policy, as the rules see them."""

    def __init__(self, problem: Problem, statistics: Statistics, start: Array) -> None:
        self.problem, self.statistics = problem, statistics
        self.visits = jnp.maximum(statistics.visits.astype(float), 1)  # [S,A,R], at least 1
        self.model = problem.empirical(statistics)
        best = policy_iteration(self.model, start)
        self.best = best._replace(rounding=best.rounding + reward_rounding(problem.reward_range))
        # [R] the advantage over the policy that the stopping rule would tolerate.
        self.slack = jnp.zeros_like(problem.discount)
        self._derived: dict[Any, Any] = {}

    def derive(self, function: Callable[["Estimate"], T]) -> T:
        """`function(self)`, computed once however many rules ask for it."""
        if function not in self._derived:
            self._derived[function] = function(self)
        return self._derived[function]


class Verdict(NamedTuple):
    """A stopping rule's view of one round."""

    statistic: Array  # [R] stop at 1 or less; about its square times the samples are needed
    # The statistic to expect if each pair's count were multiplied by a factor [S,A,R].
    forecast: Callable[[Array], Array]
    loss_bound: Array  # [R] for rewards in [0,1]
    contenders: Array  # [S,A,R] bool
    slack: Array | None = None  # [R] becomes `Estimate.slack` for the sampling rule


class StoppingRule(Component, abc.ABC):
    """Says when the empirical optimal policy can be returned."""

    @property
    def joint_rewards(self) -> bool:
        return False

    @property
    def tolerance(self) -> Any:
        return 0.0

    def first_visits(self, problem: Problem) -> Array:
        """[R] samples of every pair to start with: about the fewest that the rule can stop on."""
        return jnp.ones_like(problem.discount)

    def pace(self, problem: Problem) -> tracking.Pace:
        """How far a round may trust this rule's forecast."""
        return tracking.Pace()

    @abc.abstractmethod
    def verdict(self, estimate: Estimate) -> Verdict: ...


class SamplingRule(Component, abc.ABC):
    """Says in what proportions to sample."""

    @property
    def joint_rewards(self) -> bool:
        return False

    @abc.abstractmethod
    def weights(self, estimate: Estimate) -> Array:
        """[S,A,R] non-negative weights, on any scale."""


class RuleBased(Algorithm):
    """The `init` and `step` of any pair of rules."""

    @abc.abstractmethod
    def parts(self) -> tuple[SamplingRule, StoppingRule, str]:
        """The two rules and the kind of tracking."""

    def __post_init__(self) -> None:
        if (kind := self.parts()[2]) not in tracking.KINDS:
            raise InputError(f"tracking must be one of {', '.join(tracking.KINDS)}, not {kind!r}")

    @property
    def joint_rewards(self) -> bool:
        return any(rule.joint_rewards for rule in self.parts()[:2])

    @property
    def tolerance(self) -> Any:
        return self.parts()[1].tolerance

    def init(self, problem: Problem) -> tuple[Any, Array]:
        _, stopping, kind = self.parts()
        each = stopping.first_visits(problem) if kind == "rounds" else 1.0
        request = problem.sampled * jnp.where(problem.has_choice, each, 0.0)[None, None]
        debts = tracking.Debts(0 * request, 0 * request) if kind == "C" else None
        return (problem.first_policy, debts), request

    def step(self, problem: Problem, state: Any, statistics: Statistics) -> tuple[Any, Decision]:
        sampling, stopping, kind = self.parts()
        policy, debts = state
        estimate = Estimate(problem, statistics, policy)
        verdict = stopping.verdict(estimate)
        estimate.slack = estimate.slack if verdict.slack is None else verdict.slack
        allocation = _allocation(sampling, estimate)

        visits, sampled = statistics.visits.astype(float), problem.sampled
        if kind == "rounds":
            even = visits.sum((0, 1), keepdims=True) * allocation / estimate.visits
            shortfall = jnp.fmin(verdict.statistic, verdict.forecast(even)) ** 2
            request = tracking.rounds(
                allocation, visits, sampled, shortfall, stopping.pace(problem)
            )
        elif kind == "D":
            request = tracking.direct(allocation, visits, sampled)
        else:
            debts, request = tracking.cumulative(allocation, visits, sampled, debts)
        # Weights that are not valid end the run as STALLED.
        request = jnp.where(jnp.isnan(allocation), jnp.nan, request)

        # No rule holds before every pair has a sample, which a small budget can prevent.
        blind = (sampled & (visits == 0)).any((0, 1)) & problem.has_choice
        statistic = jnp.where(problem.has_choice, jnp.where(blind, jnp.inf, verdict.statistic), 0)
        rivals, horizon = estimate.best.rivals(estimate.model), estimate.model.horizon
        loss = jnp.where(blind, horizon, jnp.fmin(verdict.loss_bound, horizon)) * problem.has_choice
        return (estimate.best.policy, debts), Decision(
            policy=estimate.best.policy,
            stop=statistic <= 1,
            request=request,
            statistic=statistic,
            allocation=allocation,
            loss_bound=loss * reward_width(problem.reward_range),
            contenders=rivals & (verdict.contenders | blind[None, None]),
        )


def _allocation(rule: SamplingRule, estimate: Estimate) -> Array:
    """The rule's weights as proportions, with NaN for a negative or infinite one."""
    weights, sampled = rule.weights(estimate), estimate.problem.sampled
    if jnp.shape(weights) not in (sampled.shape, (*sampled.shape[:2], 1)):
        raise InputError(
            f"{type(rule).__name__}.weights must have the shape [S,A,R] of estimate.visits, "
            f"{sampled.shape}, not {jnp.shape(weights)}"
        )
    weights = jnp.where(sampled, jnp.where(weights < 0, jnp.nan, weights), 0)
    total = weights.sum((0, 1), keepdims=True)
    return weights / jnp.where(total == 0, 1, total)


class Compose(RuleBased):
    """Any sampling rule with any stopping rule. The δ guarantee is the stopping rule's alone."""

    sampling: SamplingRule
    stopping: StoppingRule
    tracking: str = static("rounds")

    def __post_init__(self) -> None:
        if not (
            isinstance(self.sampling, SamplingRule) and isinstance(self.stopping, StoppingRule)
        ):
            raise InputError("Compose takes a sampling rule and then a stopping rule")
        super().__post_init__()

    def parts(self) -> tuple[SamplingRule, StoppingRule, str]:
        return self.sampling, self.stopping, self.tracking

    def for_instance(self, mdp: MDP) -> Self:
        rules = self.sampling.for_instance(mdp), self.stopping.for_instance(mdp)
        return type(self)(*rules, self.tracking)
