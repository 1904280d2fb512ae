"""Values that are total rewards: up to a terminal state at γ = 1, or over H steps.

Their `Evaluation`s hold the values themselves in `relative`.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from .dynamics import Dynamics
from .endings import endless_pairs
from .evaluation import Evaluation, evaluate_policy
from .rows import pick

T = TypeVar("T")
# Rounding builds up over an episode, and no 2^53 samples tell so small a share of a value from 0.
_FINEST = 1e-12


def by_discount(
    episodic: bool | None,
    model: Dynamics,
    undiscounted: Callable[[Dynamics], T],
    discounted: Callable[[Dynamics], T],
) -> T:
    """One function of `model` at γ = 1 and the other below, chosen at run time only if need be."""
    if episodic is not None:
        return (undiscounted if episodic else discounted)(model)
    # Under `vmap` both are computed, and at γ = 1 the second would work up to its caps.
    one = model.discount == 1
    safe = model._replace(discount=jnp.where(one, 0, model.discount))
    return lax.cond(one, lambda: undiscounted(model), lambda: discounted(safe))


def evaluate_episode(model: Dynamics, policy: Array) -> Evaluation:
    """`evaluate_policy` for a `policy` [S] that ends, where terminal states pay 0."""
    found = evaluate_policy(_cut(model, model.terminal[:, None]), policy, model.terminal.argmax())
    values = jnp.where(model.terminal, 0, found.relative)
    gaps = _zeroed(found.gaps, abs(found.gaps) <= _rounding(model, values, values))
    return found._replace(relative=values, gaps=gaps)


def made_to_end(model: Dynamics, visits: Array, ending: Array) -> Dynamics:
    """An empirical `model` in which every policy ends, with rewards less a terminal state's.

    A pair with no `visits` pays the least reward S times over, and ends. One that has shown no
    way out of a loop is taken to end on its next sample. Other pairs stay as they are.
    """
    unseen = model.sampled & (visits == 0)
    endless = endless_pairs(model.rows, model.sampled & ~unseen)
    rewards = (model.rewards - ending) * jnp.where(unseen, len(visits), 1)
    way_out = jnp.maximum(1 / jnp.maximum(visits, 1), 16 * _eps(rewards))
    rows = model.rows._replace(totals=1 + jnp.where(endless, way_out, 0))
    return _cut(model._replace(rows=rows, rewards=rewards), unseen)


def backward_induction(model: Dynamics, horizon: int) -> Evaluation:
    """The optimal policy [H,S], with its values [H,S] and gaps [H,S,A]. Differentiable."""

    def step(later: Array, _: None) -> tuple[Array, tuple[Array, ...]]:
        q_values = model.rewards + model.discount * model.expected(later)
        top = jnp.where(model.available, q_values, -jnp.inf).max(1)
        near = model.available & (top[:, None] - q_values <= _rounding(model, top, later))
        policy = near.argmax(1).astype("int32")
        values = jnp.where(near.any(1), pick(q_values, policy), jnp.nan)
        gaps = values[:, None] - q_values
        return values, (policy, values, _zeroed(gaps, near | model.available & (gaps < 0)))

    zero = jnp.zeros((), model.rewards.dtype)
    last = jnp.zeros(len(model.rewards), zero.dtype)
    policy, values, gaps = lax.scan(step, last, length=horizon, reverse=True)[1]
    return Evaluation(policy, values, zero, gaps, zero)


def total_over_steps(model: Dynamics, policy: Array, paid: Array) -> Array:
    """The value [S] at step 0 of following `policy` [H,S], and being `paid` [H,S] on the way."""

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, None]:
        return now[1] + model.discount * model.rows.of(now[0]).expected(later), None

    return lax.scan(step, jnp.zeros_like(paid[0]), (policy, paid), reverse=True)[0]


def _cut(model: Dynamics, last: Array) -> Dynamics:
    """`model` with nothing after the pairs `last` [S,A]. Dividing their rows by ∞ copies none."""
    totals = jnp.ones_like(model.rewards) if model.rows.totals is None else model.rows.totals
    return model._replace(rows=model.rows._replace(totals=jnp.where(last, jnp.inf, totals)))


def _rounding(model: Dynamics, values: Array, later: Array) -> Array:
    """[S,A] gaps below this cannot be told from 0."""
    sizes = abs(values)[:, None] + abs(model.rewards) + model.discount * model.expected(abs(later))
    return max(2 * _eps(sizes), _FINEST) * sizes


def _zeroed(gaps: Array, tied: Array) -> Array:
    """A tied gap is exactly 0, and keeps its derivative."""
    return gaps - lax.stop_gradient(jnp.where(tied, gaps, 0))


def _eps(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)
