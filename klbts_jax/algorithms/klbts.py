"""KLB-TS (Al Marjani and Proutiere, ICML 2021)."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from ..bounds.explicit.hardness import Hardness, hardness_terms
from ..numerics.fusion import once
from .protocol import Problem, static
from .rules import Estimate, RuleBased, SamplingRule, StoppingRule, Verdict


def threshold(log_confidence: Array, visits: Array, outcomes: Any) -> Array:
    """x(n,m) = log(1/δ′) + (m−1)(1 + log(1 + n/(m−1))).

    With probability 1 − δ′, n KL(p̂, p) ≤ x(n,m) at all n, for a distribution on m outcomes.
    """
    free = outcomes - 1
    return log_confidence + free * (1 + jnp.log(1 + visits / jnp.maximum(free, 1)))


def _terms(estimate: Estimate) -> Hardness:
    # An error of `rounding` in each Bellman equation moves a gap by at most 2H times as much.
    margin = 2 * estimate.best.rounding * estimate.model.horizon
    return hardness_terms(estimate.model, estimate.best, margin)


def _log_confidence(problem: Problem) -> Array:
    """log(1/δ′) with δ′ = δ / (4 S³ A)."""
    states, actions, _ = problem.available.shape
    return problem.log_confidence + math.log(4 * states**3 * actions)


class KLBSampling(SamplingRule):
    """ω̄ of the empirical MDP."""

    def weights(self, estimate: Estimate) -> Array:
        return estimate.derive(_terms).allocation()


class KLBStopping(StoppingRule):
    """Stop when the widest suboptimal pair and the widest optimal pair sum to at most 1.

    A pair's width is (√(T1 x(n,2)) + √(T2 x(n,S))) / √n, with T3 and T4 on optimal pairs.
    """

    def first_visits(self, problem: Problem) -> Array:
        # As Δ ≤ 1 + sp and Δ ≤ H, both √T1 + √T2 and √T3 are at least √2.
        return jnp.ceil(2 * _log_confidence(problem))

    def verdict(self, estimate: Estimate) -> Verdict:
        terms, visits = estimate.derive(_terms), estimate.visits
        log_confidence = _log_confidence(estimate.problem)[None, None]
        rewards = jnp.where(terms.optimal, terms.t3[None, None], terms.t1)
        transitions = jnp.where(terms.optimal, terms.t4[None, None], terms.t2)
        widths = jnp.sqrt(rewards * threshold(log_confidence, visits, 2))
        widths += jnp.sqrt(transitions * threshold(log_confidence, visits, len(visits)))
        widths = once(widths / jnp.sqrt(visits))

        def widest(widths: Array) -> Array:
            rest, best = (jnp.where(mask, widths, 0) for mask in (terms.suboptimal, terms.optimal))
            return rest.max((0, 1)) + best.max((0, 1))

        statistic = jnp.where(terms.tied, jnp.inf, widest(widths))
        # The rule is all or nothing: short of stopping, it certifies no state.
        return Verdict(
            statistic,
            forecast=lambda factor: widest(widths / jnp.sqrt(factor)),
            loss_bound=jnp.where(statistic <= 1, 0, jnp.inf),
            contenders=terms.suboptimal & ~(statistic <= 1)[None, None],
        )


class KLBTS(RuleBased):
    """The paper's algorithm. It returns the optimal policy with probability 1 − δ.

    Args:
        tracking: "rounds" takes many samples between checks, and is by far the fastest. "C" is
            the paper's rule and "D" its authors' code's, each one sample at a time.
    """

    tracking: str = static("rounds")

    def parts(self) -> tuple[SamplingRule, StoppingRule, str]:
        return KLBSampling(), KLBStopping(), self.tracking
