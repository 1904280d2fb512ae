"""The built-in MDPs. The random ones take a JAX key, and work under `jit` and `vmap`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError, as_count, as_number
from .checks import as_array, check_size, is_traced
from .model import MDP

__all__ = ["bandit", "forest", "forked_riverswim", "garnet", "random", "riverswim"]

_LEFT, _RIGHT, _SWITCH = range(3)


def random(key: jax.Array, states: int = 5, actions: int = 10, discount: Any = 0.7) -> MDP:
    """The paper's recipe: uniform reward means, and rows of normalised uniform numbers.

    >>> jax.vmap(random)(jax.random.split(jax.random.key(0), 100))
    MDP(states=5, actions=10, rewards='bernoulli', batch=(100,))
    """
    states, actions = _size(states, actions)
    draws = _uniform(key, (states, actions, states + 1))
    weights = draws[..., 1:]
    return MDP(weights / weights.sum(-1, keepdims=True), draws[..., 0], discount)


def garnet(
    key: jax.Array, states: int = 10, actions: int = 4, branching: int = 3, discount: Any = 0.9
) -> MDP:
    """Each pair leads to `branching` random states, with weights uniform on the simplex.

    >>> (garnet(jax.random.key(0), states=4, actions=1).transitions > 0).sum(-1).tolist()
    [[3], [3], [3], [3]]
    """
    states, actions = _size(states, actions)
    branching = as_count("branching", branching)
    if branching > states:
        raise InputError(f"branching must be at most the {states} states, not {branching}")
    draws = _uniform(key, (states, actions, 1 + branching + states))
    xp: Any = jnp if is_traced(draws) else np
    weights = -xp.log(draws[..., 1 : 1 + branching])
    rows = xp.pad(weights / weights.sum(-1, keepdims=True), [(0, 0), (0, 0), (0, 1)])
    shuffle = xp.argsort(draws[..., 1 + branching :], axis=-1, stable=True)
    transitions = xp.take_along_axis(rows, xp.minimum(shuffle, branching), axis=-1)
    return MDP(transitions, draws[..., 0], discount)


def riverswim(states: int = 6, discount: Any = 0.95) -> MDP:
    """A chain: action 0 drifts left to a reward of 0.05, action 1 swims right to a reward of 1.

    >>> riverswim(states=3).transitions[:, 1].tolist()
    [[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.0, 0.7, 0.3]]
    """
    states, _ = _size(as_count("states", states, least=2), 2)
    transitions, rewards = np.zeros((states, 2, states)), np.zeros((states, 2))
    _add_river(transitions, rewards, np.arange(states), prize=1.0)
    return MDP(transitions, rewards, discount)


def forked_riverswim(length: int = 5, discount: Any = 0.9) -> MDP:
    """Two rivers from one start, whose ends pay 1 and 0.95. Action 2 crosses between them.

    Each river has `length` states, the shared state 0 included. Action 1 in state 0 enters the
    first. Action 2 stays put in state 0 and at the two ends.

    >>> forked_riverswim(length=3).transitions[:, 2].argmax(-1).tolist()
    [0, 3, 2, 1, 4]
    """
    length = as_count("length", length, least=3)
    states, _ = _size(2 * length - 1, 3)
    transitions, rewards = np.zeros((states, 3, states)), np.zeros((states, 3))
    first, second = np.arange(length), np.r_[0, length:states]
    _add_river(transitions, rewards, second, prize=0.95)
    _add_river(transitions, rewards, first, prize=1.0)
    across = np.arange(states)
    across[first[1:-1]], across[second[1:-1]] = second[1:-1], first[1:-1]
    transitions[np.arange(states), _SWITCH, across] = 1
    return MDP(transitions, rewards, discount)


def forest(
    states: int = 3, r1: float = 4, r2: float = 2, fire: float = 0.1, discount: Any = 0.9
) -> MDP:
    """Action 0 waits and risks a fire, action 1 cuts. In the oldest state they pay r1 and r2.

    >>> forest().rewards.tolist()
    [[0.0, 0.0], [0.0, 1.0], [4.0, 2.0]]
    """
    states, _ = _size(as_count("states", states, least=2), 2)
    fire = as_number("fire", fire)
    if not 0 <= fire <= 1:
        raise InputError(f"fire must be a probability, not {fire}")
    transitions, rewards = np.zeros((states, 2, states)), np.zeros((states, 2))
    age = np.arange(states)
    transitions[:, :, 0] = fire, 1
    transitions[age, 0, np.minimum(age + 1, states - 1)] = 1 - fire
    rewards[1:, 1] = 1
    rewards[-1] = as_number("r1", r1), as_number("r2", r2)
    return MDP(transitions, rewards, discount)


def bandit(means: Any = (0.5, 0.45, 0.4), discount: Any = 0.0) -> MDP:
    """One state, with an action for each of the given means.

    >>> bandit([0.9, 0.1])
    MDP(states=1, actions=2, rewards='bernoulli')
    """
    means = as_array("means", means)
    means = means if means.ndim else means[None]
    if means.ndim != 1:
        raise InputError("means must be a list of numbers, such as 0.5/0.45/0.4")
    return MDP(np.ones((1, len(means), 1)), means[None], discount)


def _size(states: Any, actions: Any) -> tuple[int, int]:
    size = as_count("states", states), as_count("actions", actions)
    check_size(*size)
    return size


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> Any:
    """Numbers in (0,1) that float32 holds exactly, so that precision does not change the draw."""
    if not hasattr(key, "dtype") or isinstance(key, np.generic):
        raise InputError(f"key must be a JAX key such as jax.random.key(0), not {key!r:.60}")
    # Longer draws from a key start with the shorter ones, so small MDPs share one compilation.
    count = math.prod(shape)
    bits: Any = jax.random.bits(key, (count if is_traced(key) else max(count, 2**14),), "uint32")
    bits = (bits if is_traced(bits) else np.asarray(bits))[:count].reshape(shape)
    return ((bits >> 9).astype(float) + 0.5) / 2**23


def _add_river(transitions: Any, rewards: Any, path: np.ndarray, prize: float) -> None:
    """Write the left and right moves along the states of `path`, replacing any that were there."""
    start, inner, end = path[0], path[1:-1], path[-1]
    transitions[path, :2] = 0
    transitions[path, _LEFT, np.r_[start, path[:-1]]] = 1
    for targets, probability in ((path[:-2], 0.1), (inner, 0.6), (path[2:], 0.3)):
        transitions[inner, _RIGHT, targets] = probability
    transitions[start, _RIGHT, path[:2]] = transitions[end, _RIGHT, path[-2:]] = 0.7, 0.3
    rewards[start, _LEFT], rewards[end, _RIGHT] = 0.05, prize
