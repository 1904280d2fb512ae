"""The only steps that involve chance (1 and 2), as limits on each pair [S,A]."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .fit import Fit

# The parts of δ for step 2: its last event, each of the other three, and all. Any are valid.
_UNSEEN_SHARE, _SHARE = 0.1, 0.01
TRUTH_SHARE = _UNSEEN_SHARE + 3 * _SHARE
_SCALES = math.log(512 * 2**53)  # Λ, for counts up to 2^53


class Allowance(NamedTuple):
    """Step 1: a model with the true Q* has Σ (n KL − free)₊ ≤ budget."""

    optimal: Array  # `free` for a pair of the true optimal policy
    free: Array  # and for any pair
    budget: Array  # []


class Truth(NamedTuple):
    """Step 2: how far the true law is from the empirical one."""

    reward: Array  # the KL divergence of a law with the true mean reward
    row: Array  # that of the true row, given a next state already seen
    excess: Array  # the true probability of any set of states seen, less its frequency
    unseen: Array  # the true probability of the states not seen


def allowance(fit: Fit) -> Allowance:
    """Optimal pairs pay for a union over the states, and others for one over the other pairs."""
    random = fit.random
    states = random.any(1).sum().astype(float).clip(1)
    # Where an action is sure, it may be the optimal one.
    optimal = (random.any(1) & (random == fit.problem.sampled).all(1)).sum()
    others = jnp.maximum((random.sum() - optimal).astype(float), states)
    fee = states * jnp.log1p(1 / states) + others * jnp.log1p(1 / others)
    level = fit.problem.log_confidence + math.log((fit.horizon or 1) / (1 - TRUTH_SHARE))
    budget, first = level + fee, _regret(fit.laws.visits)
    # A second mixture, even over the scales of the bets, hardly falls further behind as n grows.
    # The proof needs the weights ¾ and ¼ to keep the regret above 1.
    most = (first + jnp.log(2 * others) + budget).clip(4)
    regret = -jnp.log((3 * jnp.exp(-first) + 0.96 / _SCALES * jnp.sqrt(math.pi / most)) / 4)
    return Allowance(regret + jnp.log(states), regret + jnp.log(others), budget)


def truth(fit: Fit) -> Truth:
    """All limits hold for all pairs and times, with probability 1 − δ TRUTH_SHARE."""
    laws, states = fit.laws, len(fit.laws.visits)
    pairs, visits = fit.random.sum().astype(float).clip(1), laws.visits
    level = fit.problem.log_confidence + jnp.log(pairs / _SHARE)
    seen = (laws.rows.weights > 0).astype(float).sum(-1).clip(1)
    states = states if fit.problem.most_states is None else fit.problem.most_states
    sets = jnp.minimum(states * math.log(2), seen * (1 + jnp.log(states / seen)))
    named = level + jnp.log(seen * (seen + 1)) + sets
    unseen = level + math.log(_SHARE / _UNSEEN_SHARE) + (seen - 1) * math.log(8)
    return Truth(
        reward=(level + _regret(visits)) / visits,
        row=(named + (seen - 1) / 2 * jnp.log1p(2 * visits / seen) + seen / 2) / visits,
        excess=jnp.sqrt((named + _regret(visits)) / (2 * visits)),
        unseen=(8 / 7 * unseen / (visits - 1).clip(1e-3)).clip(max=1),
    )


def _regret(visits: Any) -> Array:
    """How far the Beta(½,½) mixture of bets can fall behind the best one."""
    return jnp.log(math.pi * (visits + 0.5)) / 2
