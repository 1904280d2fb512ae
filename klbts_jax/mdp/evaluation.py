"""A policy's values, and every action's gap to them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..numerics.fusion import once, sum_over
from ..numerics.linear import evaluate, evaluate_from
from .dynamics import Tables, indices, one_hot, pick, span

Solver = Callable[[Array, Array, Array], tuple[Array, Array]]


class Evaluation(NamedTuple):
    """A policy's values V = relative + gain / (1−γ), and each action's gap to them."""

    policy: Array  # [S,...]
    relative: Array  # [S,...]
    gain: Array  # [...]
    gaps: Array  # [S,A,...] V(s) − Q(s,a), finite even for unavailable actions
    rounding: Array  # [...] gaps below this cannot be told from 0

    @property
    def chosen(self) -> Array:
        """[S,A,...] mask of the policy's pairs."""
        return one_hot(self.policy, self.gaps.shape[1])

    def rivals(self, model: Tables) -> Array:
        """[S,A,...] mask of the available pairs that the policy does not take."""
        return model.available & ~self.chosen

    def ties(self, model: Tables) -> Array:
        """[S,A,...] mask of the rivals that are as good as the policy, to working precision."""
        return self.rivals(model) & (self.gaps <= self.rounding[None, None])


class Responses(NamedTuple):
    """What a unit of reward on the policy's pair in state J adds."""

    relative: Array  # [J,S,...]
    gain: Array  # [J,...]
    advantages: Array  # [J,S,A,...] c = (γ p − 1_s)ᵀ (I − γP)⁻¹


def evaluate_policy(model: Tables, policy: Array, solver: Solver = evaluate) -> Evaluation:
    """Evaluate `policy` [S,...] exactly. Differentiable in the model."""
    rewards = pick(model.rewards, policy)
    columns = solver(model.rows(policy), model.discount, rewards[:, None])
    relative, gain = columns[0][:, 0], columns[1][0]
    gaps = _gaps(model, relative, gain)
    precision = jnp.finfo(gaps.dtype)
    scale = lax.stop_gradient(abs(rewards).max(0) + span(relative))
    return Evaluation(policy, relative, gain, gaps, 8 * precision.eps * scale)


def evaluate_closely(model: Tables, policy: Array) -> Evaluation:
    """`evaluate_policy` with a step of refinement, and with each gap set to 0 within its own error.

    One tolerance cannot serve a whole model. Rounding builds up over the horizon between states
    that never meet, and a state with a huge penalty says nothing of those that avoid it.
    """
    rough = evaluate_policy(model, policy)
    # Measured from a huge value, the ordinary ones would lose their digits.
    nearest_zero = abs(rough.relative + (rough.gain * model.horizon)[None]).argmin(0)
    response = responses(model, policy, partial(evaluate_from, nearest_zero))

    def values(rewards: Array) -> tuple[Array, Array]:
        return sum_over(response.relative * rewards[:, None], 0), sum_over(
            response.gain * rewards, 0
        )

    # The residuals must belong to these very numbers, and not to copies rounded otherwise.
    relative, gain = map(once, values(pick(model.rewards, policy)))
    gaps = _gaps(model, relative, gain)
    residuals = -pick(gaps, policy)
    gaps -= sum_over(response.advantages * residuals[:, None, None], 0)
    sizes = (abs(relative) + abs(gain)[None])[:, None] + abs(model.rewards)
    sizes += model.expected(abs(relative))
    sizes += sum_over(abs(response.advantages) * pick(sizes, policy)[:, None, None], 0)
    gaps = jnp.where(abs(gaps) <= 2 * jnp.finfo(gaps.dtype).eps * sizes, 0, gaps)
    change = values(residuals)
    return Evaluation(policy, relative + change[0], gain + change[1], gaps, 0 * rough.rounding)


def responses(model: Tables, policy: Array, solver: Solver = evaluate) -> Responses:
    """How the values of `policy` [S,...], and the advantages over it, follow its rewards."""
    state = indices(len(policy), policy.ndim - 1)
    identity = (state[:, None] == state[None]).astype(model.rewards.dtype)
    relative, gain = solver(model.rows(policy), model.discount, identity)
    relative = jnp.swapaxes(relative, 0, 1)
    ahead = model.discount[None, None, None] * model.expected_each(relative)
    return Responses(relative, gain, once(ahead - (relative + gain[:, None])[:, :, None]))


def _gaps(model: Tables, relative: Array, gain: Array) -> Array:
    future = model.discount[None, None] * model.expected(relative)
    return (relative + gain[None])[:, None] - model.rewards - future
