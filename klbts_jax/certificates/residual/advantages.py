"""Bounds on every advantage over the empirical policy (steps 1 to 5)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...mdp.dynamics import span
from ...mdp.estimate import Estimate
from ...mdp.evaluation import responses
from ...mdp.rows import pick
from ...numerics.lockstep import repeat
from .radii import Radius, largest_sum, radius

# The part of δ that the loss bound spends on whole transition rows. Any fixed part is valid.
ROW_SHARE = 0.01


class Allowance(NamedTuple):
    """With probability 1 − (1 − ROW_SHARE) δ, Σ (n KL − free)₊ ≤ budget at all times."""

    free: Array  # [S,A]
    budget: Array  # []


class Certificate(NamedTuple):
    """No action's advantage over the policy exceeds its width less its empirical gap."""

    widths: Array  # [S,A]
    own: Array  # [S,A] the part of a width that the pair itself causes
    shared: Array  # [S,S,A] the part that the policy's pair in each state causes


class _Spread(NamedTuple):
    """The empirical law of X = R + γ V̂(S′) at each pair."""

    within: Array  # variance of the reward, given the next state
    between: Array  # standard deviation of X's mean given the next state
    scatter: Array  # κ: bounds the standard deviation of (V − V̂)(S′), per unit of drift
    above: Array  # from X's mean to the top of its range
    below: Array  # and to the bottom
    visits: Array
    free: Array
    rounding: Array  # error in the pair's empirical Bellman equation
    sampled: Array


def allowance(estimate: Estimate) -> Allowance:
    """Step 1: free = log(pairs) + ½ log(π (n + ½)), and budget = log(1/δ) + 1."""
    pairs = jnp.maximum(estimate.problem.sampled.sum(), 1).astype(float)
    free = jnp.log(math.pi * (estimate.visits + 0.5) * pairs**2) / 2
    return Allowance(free, estimate.problem.log_confidence - math.log1p(-ROW_SHARE) + 1)


def certificate(estimate: Estimate) -> Certificate:
    """Step 5: a width is the largest e_sa + Σ_j c_sa(j) e_j that the budget allows."""
    model, policy = estimate.model, estimate.best.policy
    spread, budget = _spread(estimate), estimate.derive(allowance).budget
    effects, _, sensitivities = responses(model, policy)
    on_policy = jax.tree.map(lambda table: pick(table, policy), spread)
    drift, scatter = _drift(estimate, on_policy, effects, budget)
    own = _radius(spread, spread.above, model.discount * drift, budget)
    sides = _both_sides(on_policy._replace(scatter=scatter), model.discount * drift, budget)
    groups = jax.tree.map(lambda x: x[None], own), _weighted(sensitivities, sides)
    widths, (own_part, shared) = largest_sum(groups, budget)
    return Certificate(widths * _inflation(estimate), own_part[0], shared)


def _inflation(estimate: Estimate) -> Array:
    """A margin for the rounding in M, whose condition number is at most 2H."""
    return 1 + 16 * jnp.finfo(estimate.visits.dtype).eps * (estimate.model.effective_horizon + 4)


def _spread(estimate: Estimate) -> _Spread:
    model, best, sums = estimate.model, estimate.best, estimate.statistics
    assert sums.arrival_rewards is not None
    assert sums.squared_rewards is not None
    eps, discount = jnp.finfo(estimate.visits.dtype).eps, model.discount
    paid = sums.arrival_rewards / jnp.maximum(sums.counts.weights.astype(float), 1)
    within = sums.squared_rewards / estimate.visits - model.rows.average(paid**2)
    mean = model.rewards + discount * model.expected(best.relative)
    deviations = paid + model.rows.at_next(discount * best.relative) - mean[:, :, None]
    unsure = 1 - model.rows.average(model.rows.weights) + 4 * eps
    return _Spread(
        within=jnp.maximum(within, 0) + 16 * eps,
        between=jnp.sqrt(model.rows.average(deviations**2)),
        scatter=jnp.sqrt((unsure / 2).clip(0, 1 / 4)),
        above=1 + discount * best.relative.max() - mean,
        below=mean - discount * best.relative.min(),
        visits=estimate.visits,
        free=estimate.derive(allowance).free,
        rounding=best.rounding + jnp.where(best.chosen, abs(best.gaps), 0),
        sampled=model.sampled,
    )


def _radius(spread: _Spread, reach: Array, shift: Array, budget: Array) -> Radius:
    """The radius for X = R + γ V(S′), where γ times the drift is at most `shift`."""
    variance = spread.within + (spread.between + shift * spread.scatter) ** 2
    reach = jnp.maximum(reach, 0) + shift + jnp.finfo(reach.dtype).eps + spread.rounding
    base, scale = radius(variance, reach, spread.visits, spread.free, budget)
    return Radius(jnp.where(spread.sampled, base, 0) + spread.rounding, scale)


def _both_sides(spread: _Spread, shift: Array, budget: Array) -> Radius:
    """Radii [2,S] for a rise and for a fall."""
    spread = jax.tree.map(lambda x: x[None], spread)
    return _radius(spread, jnp.concatenate([spread.above, spread.below]), shift, budget)


def _weighted(weights: Array, sides: Radius) -> Radius:
    """The radii of weights [J,...] times each state's residual, on the side that raises it."""
    axes = tuple(range(1, weights.ndim))
    chosen = (
        jnp.where(weights > 0, jnp.expand_dims(x[0], axes), jnp.expand_dims(x[1], axes))
        for x in sides
    )
    return Radius(*chosen).times(abs(weights))


def _drift(
    estimate: Estimate, spread: _Spread, effects: Array, budget: Array
) -> tuple[Array, Array]:
    """Step 4: u and κ [S]. The span of V − V̂ is at most u, and its deviations at most κ u.

    If both bounds for u = g imply both for u = F(g) < g, then the latter hold.
    """
    centred = effects - effects.mean(1, keepdims=True)
    signed = jnp.stack([centred, -centred], 1)
    local = _deviations(estimate, centred)

    def attempt(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        proved, scatter, guess, last_guess, last_image = carry
        shift = estimate.model.discount * guess
        sides = _both_sides(spread._replace(scatter=scatter), shift, budget)
        either = Radius(sides.base.max(0)[:, None], sides.scale.min(0)[:, None])
        excursions = largest_sum([_weighted(signed, sides)], budget)[0]
        deviations = largest_sum([either.times(local)], budget)[0]
        image = excursions.max(1).sum()
        # The first guess is 0, where the scatter plays no part and can still be chosen.
        chosen = jnp.fmin(deviations / image, spread.scatter)
        scatter = jnp.where(number == 0, chosen, scatter)
        claimed = jnp.where(scatter < spread.scatter, deviations / scatter, 0)
        image = jnp.maximum(image, claimed.max()) * _inflation(estimate)
        proved = jnp.where(image < guess, jnp.minimum(image, proved), proved)
        # F is nearly affine, so try just above the fixed point of its secant.
        slope = jnp.where(guess == last_guess, 0.5, (image - last_image) / (guess - last_guess))
        fixed = jnp.where(slope < 1, 1.1 * (image - slope * guess) / (1 - slope), proved)
        following = jnp.where(fixed > 0, jnp.minimum(fixed, proved), proved)
        return proved, scatter, following, guess, image

    widest = estimate.model.effective_horizon + span(estimate.best.relative)
    zero = jnp.zeros_like(widest)
    start = widest, spread.scatter, zero, zero, zero
    proved, scatter, *_ = repeat(3, attempt, start)
    return proved, jnp.where(proved < widest, scatter, spread.scatter)


def _deviations(estimate: Estimate, columns: Array) -> Array:
    """Standard deviations [J,S] of `columns` [J,S] over the next state of each policy pair."""
    rows = estimate.model.rows.of(estimate.best.policy)
    mean, square = rows.expected_each(columns), rows.expected_each(columns**2)
    rounding = 4 * (len(columns) + 2) * jnp.finfo(mean.dtype).eps
    return jnp.sqrt(jnp.maximum(square - mean**2, 0) + rounding * square + rounding**2)
