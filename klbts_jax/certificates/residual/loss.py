"""From bounds on advantages to a bound on the policy's true loss (steps 6 and 7)."""

import math

import jax.numpy as jnp
from jax import Array

from ...mdp.estimate import Estimate
from ...mdp.rows import pick
from ...numerics.lockstep import repeat
from ..thresholds import threshold
from .advantages import ROW_SHARE, allowance

_MOST_SWEEPS = 200


def losses(estimate: Estimate, advantages: Array, refine: Array) -> tuple[Array, Array]:
    """A bound on max_s V*(s) − V^π̂(s), and bounds [S,A] on Q*(s,a) − Q*(s,π̂(s)).

    Args:
        advantages: [S,A] upper bounds, 0 on the policy and −inf on unavailable actions.
        refine: whether to tighten the bound state by state, which takes about 2H sweeps.
    """
    model, policy = estimate.model, estimate.best.policy
    free, budget = estimate.derive(allowance)
    # Pinsker's bound on how far any model within the budget moves each row.
    moved = jnp.where(model.sampled, jnp.sqrt((free + budget) / (2 * estimate.visits)), 0)
    sweeps = jnp.where(refine, jnp.minimum(2 * model.effective_horizon, _MOST_SWEEPS), 0).astype(
        "int32"
    )

    def action_gains(gains: Array) -> Array:
        top = gains.max()
        ahead = jnp.minimum(model.expected(gains) + moved * top, top)
        return advantages + model.discount * ahead

    def sweep(_: Array, gains: Array) -> Array:
        return jnp.minimum(action_gains(gains).max(1), gains)

    start = model.effective_horizon * jnp.minimum(advantages.max(), 1)
    gains = repeat(sweeps, sweep, jnp.broadcast_to(start, policy.shape))
    variation = (pick(moved, policy) + _row_errors(estimate)).max().clip(max=1)
    loss = gains.max() * (1 + model.discount * model.effective_horizon * variation)
    return jnp.minimum(loss, model.effective_horizon), action_gains(gains)


def _row_errors(estimate: Estimate) -> Array:
    """The total variation [S] between the policy's true and empirical rows."""
    policy, (states, actions) = estimate.best.policy, estimate.visits.shape
    visits = pick(estimate.visits, policy)
    seen = (estimate.model.rows.of(policy).weights > 0).astype(float).sum(1)
    # Naming the k next states seen, among fewer than S^k sets for each k, costs (k+1) log S.
    level = estimate.problem.log_confidence + math.log(states * actions / ROW_SHARE)
    divergence = threshold(level + (seen + 1) * math.log(states), visits, seen) / visits
    return jnp.where(estimate.model.terminal, 0, jnp.sqrt(divergence / 2))
