"""What every algorithm is: `init` and `step`, pure functions of the samples so far.

Every array here has one trailing axis R over runs, and so has each field of an algorithm.
"""

import abc
import dataclasses
import numbers
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array

from ..errors import InputError
from ..mdp.dynamics import Tables, indices, rescaled
from ..mdp.model import MDP, sampled_pairs
from ..mdp.statistics import Statistics


class Problem(NamedTuple):
    """All that an algorithm knows in advance. It never sees the true transitions or rewards."""

    discount: Array  # [R]
    available: Array  # [S,A,R] bool
    terminal: Array  # [S,R] bool
    reward_range: Array  # [2,R] in the user's units
    log_confidence: Array  # [R] log(1/δ)
    # [R] whether the run may end before it stops, so that a tight certificate is worth its cost.
    anytime: Array

    @property
    def sampled(self) -> Array:
        """[S,A,R] mask of the pairs that can be sampled."""
        return sampled_pairs(self.available, self.terminal)

    @property
    def has_choice(self) -> Array:
        """[R] whether any state has more than one action."""
        return (self.available.sum(1) > 1).any(0)

    @property
    def first_policy(self) -> Array:
        """[S,R] each state's first available action."""
        return self.available.argmax(1).astype("int32")

    def empirical(self, statistics: Statistics) -> Tables:
        """The empirical model, with rewards in [0,1]. A pair with no samples stays where it is."""
        visits = statistics.visits.astype(float)
        weight = 1 / jnp.maximum(visits, 1)
        state = indices(len(visits), 1)
        stays = (visits == 0)[:, :, None] & (state[:, None, None] == state[None, None])
        transitions = jnp.where(stays, 1, statistics.arrivals.astype(float) * weight[:, :, None])
        ending = rescaled(0.0, self.reward_range)[None, None]
        rewards = jnp.where(self.terminal[:, None], ending, statistics.rewards * weight)
        return Tables(transitions, rewards, self.discount, self.available, self.terminal)


class Decision(NamedTuple):
    """What an algorithm makes of the samples so far."""

    policy: Array  # [S,R] int32, the recommendation
    stop: Array  # [R] bool
    request: Array  # [S,A,R] floats: how many whole samples to take next from each pair
    statistic: Array  # [R] the stopping statistic, at most 1 on stopping
    allocation: Array  # [S,A,R] the proportions being tracked
    loss_bound: Array  # [R] on max_s V*(s) − V^policy(s), in the user's units
    contenders: Array  # [S,A,R] bool: actions that may still be better than the policy's


def static(default: Any) -> Any:
    """A field that is not an array, and whose every value compiles anew."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True)
class Component:
    """Each subclass becomes a frozen dataclass and a pytree, so new numbers compile nothing."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        data = [field.name for field in fields if field.name not in fixed]

        def flatten(self: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return [vars(self)[name] for name in data], tuple(vars(self)[name] for name in fixed)

        def unflatten(settings: tuple[Any, ...], leaves: Any) -> Any:
            # Skips `__post_init__`, whose checks are for the user's values and not for JAX's.
            self = object.__new__(cls)
            vars(self).update(zip(fixed + data, (*settings, *leaves), strict=True))
            return self

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def for_instance(self, mdp: MDP) -> Self:
        """Check the settings against `mdp`. Only an oracle may also learn from it."""
        return self


class Algorithm(Component, abc.ABC):
    """A sampling rule, a stopping rule and a recommendation."""

    @property
    def joint_rewards(self) -> bool:
        """Whether `step` reads the optional fields of `Statistics`."""
        return False

    @property
    def tolerance(self) -> Any:
        """The loss that a correct policy may have, in the user's units."""
        return 0.0

    @property
    def stops_on_ties(self) -> Any:
        """Whether a run can end where optimal actions tie."""
        return self.tolerance > 0

    @abc.abstractmethod
    def init(self, problem: Problem) -> tuple[Any, Array]:
        """The first state, and the first request [S,A,R]."""

    @abc.abstractmethod
    def step(self, problem: Problem, state: Any, statistics: Statistics) -> tuple[Any, Decision]:
        """The next state and the decision. A budget can leave a request only partly served."""


def as_algorithm(algorithm: Any) -> Algorithm:
    """Refuse anything that is not an algorithm."""
    if not isinstance(algorithm, Algorithm):
        raise InputError(
            "algorithm must be one such as klbts_jax.KLBTS(), or "
            f"klbts_jax.Compose(sampling, stopping) of two rules, not {algorithm!r}"
        )
    for leaf in jax.tree.leaves(algorithm):
        if not (isinstance(leaf, numbers.Real) or hasattr(leaf, "dtype")):
            raise InputError(f"an algorithm's fields must be numbers or arrays, not {leaf!r:.60}")
    return algorithm
