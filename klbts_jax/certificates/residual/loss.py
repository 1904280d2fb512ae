"""From bounds on advantages to a bound on the policy's true loss (steps 6 and 7)."""

import math

import jax.numpy as jnp
from jax import Array, lax

from ...algorithms.klbts import threshold
from ...algorithms.rules import Estimate
from ...mdp.dynamics import pick
from ...numerics.fusion import max_over, sum_over
from .advantages import ROW_SHARE, allowance

_MOST_SWEEPS = 200


def losses(estimate: Estimate, advantages: Array, refine: Array) -> tuple[Array, Array]:
    """A bound [R] on max_s V*(s) − V^π̂(s), and bounds [S,A,R] on Q*(s,a) − Q*(s,π̂(s)).

    Args:
        advantages: [S,A,R] upper bounds, 0 on the policy and −inf on unavailable actions.
        refine: [R] whether to tighten the bound state by state, which takes about 2H sweeps.
    """
    model, policy = estimate.model, estimate.best.policy
    free, budget = estimate.derive(allowance)
    # Pinsker's bound on how far any model within the budget moves each row.
    moved = jnp.where(
        model.sampled, jnp.sqrt((free + budget[None, None]) / (2 * estimate.visits)), 0
    )
    sweeps = jnp.where(refine, jnp.minimum(2 * model.horizon, _MOST_SWEEPS), 0).astype("int32")

    def action_gains(gains: Array) -> Array:
        top = max_over(gains, 0)[None, None]
        ahead = jnp.minimum(model.expected(gains) + moved * top, top)
        return advantages + model.discount[None, None] * ahead

    def sweep(number: Array, gains: Array) -> Array:
        tighter = jnp.minimum(max_over(action_gains(gains), 1), gains)
        return jnp.where((number < sweeps)[None], tighter, gains)

    start = model.horizon * jnp.minimum(advantages.max((0, 1)), 1)
    gains = lax.fori_loop(jnp.int32(0), sweeps.max(), sweep, jnp.broadcast_to(start, policy.shape))
    variation = max_over(pick(moved, policy) + _row_errors(estimate), 0).clip(max=1)
    loss = max_over(gains, 0) * (1 + model.discount * model.horizon * variation)
    return jnp.minimum(loss, model.horizon), action_gains(gains)


def _row_errors(estimate: Estimate) -> Array:
    """The total variation [S,R] between the policy's true and empirical rows."""
    policy, (states, actions, _) = estimate.best.policy, estimate.visits.shape
    visits = pick(estimate.visits, policy)
    seen = sum_over((estimate.model.rows(policy) > 0).astype(float), 1)
    # Naming the k next states seen, among fewer than S^k sets for each k, costs (k+1) log S.
    level = estimate.problem.log_confidence[None] + math.log(states * actions / ROW_SHARE)
    divergence = threshold(level + (seen + 1) * math.log(states), visits, seen) / visits
    return jnp.where(estimate.model.terminal, 0, jnp.sqrt(divergence / 2))
