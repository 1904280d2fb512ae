"""The KL divergence between two MDPs, and the test for an alternative. Both are traceable."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...errors import InputError
from ...mdp.dynamics import dynamics
from ...mdp.evaluation import evaluate_closely
from ...mdp.model import MDP, Outcomes, discounted, single
from ...mdp.solution import optimum
from ...numerics.precision import precisely


def kl_divergence(mdp: MDP, other: MDP) -> Array:
    """KL [S,A] from what each pair of `mdp` returns to what the same pair of `other` returns.

    It compares the real distributions of (reward, next state), so it is infinite where `mdp` can
    return something that `other` cannot. For Bernoulli rewards it is kl(r, r′) + KL(p, p′).

    >>> fair = MDP([[[1.0], [1.0]]], [[0.5, 1.0]], discount=0.5)
    >>> f"{kl_divergence(fair, fair.replace(rewards=[[0.5, 0.5]]))[0, 1]:.4f}"
    '0.6931'
    """
    return precisely(_kl_divergence, *_comparable(mdp, other))


def is_alternative(mdp: MDP, other: MDP) -> Array:
    """Whether the optimal policy of `mdp` is suboptimal in `other`, by more than rounding.

    >>> bandit = MDP([[[1.0], [1.0]]], [[0.2, 0.7]], discount=0.5)
    >>> bool(is_alternative(bandit, bandit.replace(rewards=[[0.5, 0.4]])))
    True
    """
    return precisely(
        _is_alternative, *(discounted(x, "is_alternative") for x in _comparable(mdp, other))
    )


def kl_terms(p: Any, q: Any, xp: Any = jnp) -> Any:
    """p log(p/q) + q − p, whose sum over two distributions is KL(p,q).

    Unlike p log(p/q), no term is negative, so the sum stays accurate as q nears p.
    """
    both = (p > 0) & (q > 0)
    base, other = xp.where(both, p, 1), xp.where(both, q, 1)
    near = abs(other - base) < base / 2
    change = xp.where(near, other - base, 0) / base
    log_ratio = xp.where(near, xp.log1p(change), xp.log(other) - xp.log(base))
    terms = other - base - base * log_ratio
    return xp.where(both, terms, xp.where(p > 0, xp.inf, q - p))


def _comparable(mdp: MDP, other: MDP) -> tuple[MDP, MDP]:
    mdp, other = single(mdp), single(other)
    if mdp.rewards.shape != other.rewards.shape:
        shapes = f"{mdp.rewards.shape} and {other.rewards.shape}"
        raise InputError(f"the two MDPs must have the same states and actions, not {shapes}")
    return mdp, other


@jax.jit
def _is_alternative(mdp: MDP, other: MDP) -> Array:
    model = dynamics(other)
    kept = evaluate_closely(model, optimum(dynamics(mdp)).policy)
    missing = (kept.chosen & ~model.available & ~model.terminal[:, None]).any()
    return missing | (kept.rivals(model) & (kept.gaps < 0)).any()


@jax.jit
def _kl_divergence(mdp: MDP, other: MDP) -> Array:
    if "outcomes" in (mdp.reward_model, other.reward_model) or mdp.rows.next_states is not None:
        total = _listed_divergence(_outcomes(mdp), _outcomes(other))
    else:
        rows = (x.transitions / x.transitions.sum(-1, keepdims=True) for x in (mdp, other))
        moves = kl_terms(*rows).sum(-1)
        total = moves + _listed_divergence(_payments(mdp), _payments(other))
    return jnp.where(dynamics(mdp).sampled, total, 0)


def _payments(mdp: MDP) -> Outcomes:
    """The reward's distribution alone, where it is independent of the next state."""
    means = mdp.rewards[..., None]
    if mdp.reward_model == "exact":
        return Outcomes(jnp.ones_like(means), jnp.zeros_like(means, "int32"), means)
    low, high = mdp.reward_range
    top = (means - low) / jnp.where(high > low, high - low, 1)
    chances = jnp.concatenate([1 - top, top], -1)
    ends = jnp.broadcast_to(mdp.reward_range, chances.shape)
    return Outcomes(chances, jnp.zeros_like(chances, "int32"), ends)


def _outcomes(mdp: MDP) -> Outcomes:
    if mdp.outcomes is not None:
        return mdp.outcomes
    paid = _payments(mdp)
    joint = mdp.rows.weights[..., None] * paid.probabilities[:, :, None]
    states = mdp.rows.at_next(jnp.arange(mdp.num_states, dtype="int32"))[..., None]
    fields = jnp.broadcast_arrays(joint, states, paid.rewards[:, :, None])
    return Outcomes(*(field.reshape(*mdp.rewards.shape, -1) for field in fields))


def _listed_divergence(first: Outcomes, second: Outcomes) -> Array:
    """KL [S,A] between two lists of outcomes, which may differ in order and repeat entries."""

    def one_pair(p: Outcomes, q: Outcomes) -> Array:
        states, rewards = (jnp.concatenate(both) for both in zip(p[1:], q[1:], strict=True))
        order = jnp.lexsort((jax.lax.stop_gradient(rewards), states))
        new = (jnp.diff(states[order]) != 0) | (jnp.diff(rewards[order]) != 0)
        groups = jnp.zeros_like(states).at[order[1:]].set(new.cumsum(dtype="int32"))
        parts = zip((p, q), jnp.split(groups, [len(p.rewards)]), strict=True)
        merged = (jax.ops.segment_sum(x.probabilities, group, len(groups)) for x, group in parts)
        return kl_terms(*merged).sum()

    return jax.vmap(jax.vmap(one_pair))(first, second)
