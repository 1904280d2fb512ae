"""The built-in MDPs. The random ones take a JAX key, and work under `jit` and `vmap`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..errors import InputError, as_count, as_number
from ..numerics.precision import is_traced
from .checks import MAX_ENTRIES, as_array, check_size
from .model import MDP

__all__ = ["bandit", "forest", "forked_riverswim", "garnet", "random", "riverswim"]

_LEFT, _RIGHT, _SWITCH = range(3)


def random(key: jax.Array, states: int = 5, actions: int = 10, discount: Any = 0.7) -> MDP:
    """The paper's recipe: uniform reward means, and rows of normalised uniform numbers.

    >>> jax.vmap(random)(jax.random.split(jax.random.key(0), 100))
    MDP(states=5, actions=10, rewards='bernoulli', batch=(100,))
    """
    states, actions = _size(states, actions)
    draws = _unit(_bits(key, (states, actions, states + 1)))
    weights = draws[..., 1:]
    return MDP(weights / weights.sum(-1, keepdims=True), draws[..., 0], discount)


def garnet(
    key: jax.Array, states: int = 10, actions: int = 4, branching: int = 3, discount: Any = 0.9
) -> MDP:
    """Each pair leads to `branching` random states, with weights uniform on the simplex.

    >>> (garnet(jax.random.key(0), states=4, actions=1).transitions > 0).sum(-1).tolist()
    [[3], [3], [3], [3]]
    """
    branching = as_count("branching", branching)
    states, actions = _size(states, actions, branching)
    if branching > states:
        raise InputError(f"branching must be at most the {states} states, not {branching}")
    # The next states are the ranks of the first few among S numbers. Where that many would pass
    # the limit on size, they are drawn one by one from the states that are left.
    ranked = states * actions * states <= MAX_ENTRIES
    draws = _bits(key, (states, actions, 1 + branching + (states if ranked else branching)))
    xp: Any = jnp if is_traced(draws) else np
    weights, keys = -xp.log(_unit(draws[..., 1 : 1 + branching])), draws[..., 1 + branching :]
    targets = _ranks(keys >> 9, branching, xp) if ranked else _distinct(keys, states, xp)
    rows = weights / weights.sum(-1, keepdims=True)
    return MDP.from_outcomes(rows, targets, _unit(draws[..., 0]), discount)


def riverswim(states: int = 6, discount: Any = 0.95) -> MDP:
    """A chain: action 0 drifts left to a reward of 0.05, action 1 swims right to a reward of 1.

    >>> riverswim(states=3).transitions[:, 1].tolist()
    [[0.7, 0.3, 0.0], [0.1, 0.6, 0.3], [0.0, 0.7, 0.3]]
    """
    states, _ = _size(as_count("states", states, least=2), 2, 3)
    lists = _no_outcomes(states, 2, 3)
    _add_river(*lists, np.arange(states), prize=1.0)
    return MDP.from_outcomes(*lists, discount)


def forked_riverswim(length: int = 5, discount: Any = 0.9) -> MDP:
    """Two rivers from one start, whose ends pay 1 and 0.95. Action 2 crosses between them.

    Each river has `length` states, the shared state 0 included. Action 1 in state 0 enters the
    first. Action 2 stays put in state 0 and at the two ends.

    >>> forked_riverswim(length=3).transitions[:, 2].argmax(-1).tolist()
    [0, 3, 2, 1, 4]
    """
    length = as_count("length", length, least=3)
    states, _ = _size(2 * length - 1, 3, 3)
    rows, targets, _ = lists = _no_outcomes(states, 3, 3)
    first, second = np.arange(length), np.r_[0, length:states]
    _add_river(*lists, second, prize=0.95)
    _add_river(*lists, first, prize=1.0)
    across = np.arange(states)
    across[first[1:-1]], across[second[1:-1]] = second[1:-1], first[1:-1]
    rows[:, _SWITCH, 0], targets[:, _SWITCH, 0] = 1, across
    return MDP.from_outcomes(*lists, discount)


def forest(
    states: int = 3, r1: float = 4, r2: float = 2, fire: float = 0.1, discount: Any = 0.9
) -> MDP:
    """Action 0 waits and risks a fire, action 1 cuts. In the oldest state they pay r1 and r2.

    >>> forest().rewards.tolist()
    [[0.0, 0.0], [0.0, 1.0], [4.0, 2.0]]
    """
    states, _ = _size(as_count("states", states, least=2), 2, 2)
    fire = as_number("fire", fire)
    if not 0 <= fire <= 1:
        raise InputError(f"fire must be a probability, not {fire}")
    rows, targets, rewards = _no_outcomes(states, 2, 2)
    rows[:] = (fire, 1 - fire), (1, 0)
    targets[:, 0, 1] = np.minimum(np.arange(states) + 1, states - 1)
    rewards[1:, 1] = 1
    rewards[-1] = as_number("r1", r1), as_number("r2", r2)
    return MDP.from_outcomes(rows, targets, rewards, discount)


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


def _size(states: Any, actions: Any, outcomes: int | None = None) -> tuple[int, int]:
    size = as_count("states", states), as_count("actions", actions)
    check_size(*size, outcomes)
    return size


def _bits(key: jax.Array, shape: tuple[int, ...]) -> Any:
    if not hasattr(key, "dtype") or isinstance(key, np.generic):
        raise InputError(f"key must be a JAX key such as jax.random.key(0), not {key!r:.60}")
    # Longer draws from a key start with the shorter ones, so small MDPs share one compilation.
    count = math.prod(shape)
    bits: Any = jax.random.bits(key, (count if is_traced(key) else max(count, 2**14),), "uint32")
    return (bits if is_traced(bits) else np.asarray(bits))[:count].reshape(shape)


def _unit(bits: Any) -> Any:
    """Numbers in (0,1) that float32 holds exactly, so that precision does not change the draw."""
    return ((bits >> 9).astype(float) + 0.5) / 2**23


def _ranks(keys: Any, count: int, xp: Any) -> Any:
    """The places of the first `count` of the `keys` [S,A,N] in a stable sort."""
    if count > 16:
        return xp.argsort(xp.argsort(keys, stable=True))[..., :count]
    before = [(keys[..., :k] == keys[..., k, None]).sum(-1) for k in range(count)]
    return xp.stack([(keys < keys[..., k, None]).sum(-1) + before[k] for k in range(count)], -1)


def _distinct(bits: Any, states: int, xp: Any) -> Any:
    """A different state for each of the `bits` [S,A,K], by Floyd's sampling algorithm."""
    chosen: list[Any] = []
    for k, most in enumerate(range(states - bits.shape[2], states)):
        state = bits[..., k] % (most + 1)
        taken = sum(state == earlier for earlier in chosen)
        chosen.append(xp.where(taken > 0, most, state))
    return xp.stack(chosen, -1)


def _no_outcomes(*shape: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probabilities and next states [S,A,K], and mean rewards [S,A], to fill in."""
    return np.zeros(shape), np.zeros(shape, int), np.zeros(shape[:2])


def _add_river(rows: Any, targets: Any, rewards: Any, path: np.ndarray, prize: float) -> None:
    """Write the left and right moves along the states of `path`, replacing any that were there."""
    back, on = np.r_[path[0], path[:-1]], np.r_[path[1:], path[-1]]
    targets[path, :2] = np.stack([back, path, on], -1)[:, None]
    rows[path, _LEFT], rows[path, _RIGHT] = (1, 0, 0), (0.1, 0.6, 0.3)
    rows[path[0], _RIGHT], rows[path[-1], _RIGHT] = (0, 0.7, 0.3), (0.7, 0.3, 0)
    rewards[path[0], _LEFT], rewards[path[-1], _RIGHT] = 0.05, prize
