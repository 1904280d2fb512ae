"""The stopping statistic of KLB-TS (Al Marjani and Proutiere, ICML 2021)."""

import math

import jax.numpy as jnp
from jax import Array

from ..bounds.explicit.hardness import Hardness, hardness_terms
from ..mdp.estimate import Estimate
from ..mdp.problem import Problem
from .thresholds import threshold


def empirical_hardness(estimate: Estimate) -> Hardness:
    """T1 to T4 of the empirical MDP."""
    # An error of `rounding` in each Bellman equation moves a gap by at most 2H times as much.
    margin = 2 * estimate.best.rounding * estimate.model.effective_horizon
    return hardness_terms(estimate.model, estimate.best, margin)


def log_confidence(problem: Problem) -> Array:
    """log(1/δ′) with δ′ = δ / (4 S³ A)."""
    states, actions = problem.available.shape
    return problem.log_confidence + math.log(4 * states**3 * actions)


def widths(estimate: Estimate) -> Array:
    """(√(T1 x(n,2)) + √(T2 x(n,S))) / √n for each pair [S,A], with T3 and T4 on optimal pairs."""
    terms, n = estimate.derive(empirical_hardness), estimate.visits
    level = log_confidence(estimate.problem)
    rewards = jnp.where(terms.optimal, terms.t3, terms.t1) * threshold(level, n, 2)
    transitions = jnp.where(terms.optimal, terms.t4, terms.t2) * threshold(level, n, len(n))
    return (jnp.sqrt(rewards) + jnp.sqrt(transitions)) / jnp.sqrt(n)


def statistic(terms: Hardness, widths: Array) -> Array:
    """The widest suboptimal pair plus the widest optimal pair. At 1 or less, π̂ is optimal."""
    return jnp.where(terms.suboptimal, widths, 0).max() + jnp.where(terms.optimal, widths, 0).max()
