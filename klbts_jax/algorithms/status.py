"""How a run ends, and how a budget cuts a request. Shared by simulated and live runs."""

import enum

import jax.numpy as jnp
from jax import Array, lax

from ..mdp.statistics import count_dtype, count_limit
from .protocol import Decision


class Status(enum.IntEnum):
    """Why a run ended. Only STOPPED carries the algorithm's guarantee."""

    STOPPED = 0
    BUDGET = 1
    PRECISION = 2
    TIED = 3
    ROUNDS = 4
    STALLED = 5
    INVALID = 6
    RUNNING = 7

    @property
    def reason(self) -> str:
        """The status in words."""
        return _REASONS[self]


_REASONS = {
    Status.STOPPED: "met the stopping rule",
    Status.BUDGET: "used the whole sample budget",
    Status.PRECISION: "ran out of precision in the rewards, or in counts at 2^31 (2^53 in 64 bits)",
    Status.TIED: "optimal actions tie, so exact identification cannot stop: use ResidualTS with "
    "epsilon > 0 (--algorithm residual --epsilon E)",
    Status.ROUNDS: "reached the limit on rounds",
    Status.STALLED: "the algorithm made no valid request, as with negative or infinite weights",
    Status.INVALID: "delta, the budget, the algorithm's settings or the MDP is not valid",
    Status.RUNNING: "has not ended",
}


def status_after(decision: Decision, samples: Array, budget: Array) -> Array:
    """The status [R] of runs that have taken `samples` [R] of their `budget` [R]."""
    asks = (decision.request >= 0).all((0, 1)) & (decision.request >= 1).any((0, 1))
    status = jnp.where(asks, Status.RUNNING, Status.STALLED)
    spent = jnp.where(budget < count_limit(), Status.BUDGET, Status.PRECISION)
    status = jnp.where(samples >= budget, spent, status)
    return jnp.where(decision.stop, Status.STOPPED, status).astype("int8")


def within_budget(request: Array, left: Array) -> Array:
    """`request` [S,A,R] as counts. One for more than is `left` [R] is cut to exactly that."""
    request, room = jnp.floor(request.clip(0, 1e30)), left.astype(float)[None, None]
    total = request.sum((0, 1), keepdims=True)
    # The last thousandth is shared out in exact arithmetic, since `total` is rounded.
    safe = 0.999 * room

    def cut() -> Array:
        most = jnp.floor(request * jnp.minimum(safe / jnp.maximum(total, 1), 1))
        spare = (left - most.astype(left.dtype).sum((0, 1))).astype(float)[None]
        wanted = jnp.minimum((request - most).reshape(-1, len(left)), spare)
        before = jnp.cumsum(wanted, 0) - wanted
        extra = (spare - before).clip(0, wanted).reshape(request.shape)
        return most.astype(left.dtype) + extra.astype(left.dtype)

    return lax.cond((total > safe).any(), cut, lambda: request.astype(count_dtype()))
