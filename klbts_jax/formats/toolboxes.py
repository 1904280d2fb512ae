"""The array conventions of pymdptoolbox and QuantEcon, with dense or SciPy sparse matrices."""

from typing import Any

import numpy as np

from ..errors import InputError, as_floats
from ..mdp.checks import Names, as_array, check_size, refuse
from ..mdp.model import MDP


def from_toolbox(transitions: Any, rewards: Any, discount: Any, **options: Any) -> MDP:
    """An MDP from arrays with the action first, as pymdptoolbox and mdpax have them.

    Args:
        transitions: [A,S,S], or a sequence of A matrices [S,S].
        rewards: [S], [S,A], or one for each next state, laid out as `transitions` is.
        options: the keywords of `MDP`, in its own layout: `available` is [S,A].

    >>> from_toolbox([[[1, 0], [0, 1]]], [[0.2], [0.7]], discount=0.9)
    MDP(states=2, actions=1, rewards='bernoulli')
    """
    shape = _shape("transitions", transitions)
    if len(shape) != 3 or shape[1] != shape[2]:
        raise InputError(f"transitions must have shape (A,S,S), not {shape}")
    actions, states, _ = shape
    check_size(states, actions)
    shapes, found = ((states,), (states, actions), shape), _shape("rewards", rewards)
    if found not in shapes:
        raise InputError(f"rewards must have one of the shapes {shapes}, not {found}")
    rewards = _dense("rewards", rewards)
    if rewards.ndim == 1:
        rewards = rewards[:, None].repeat(actions, 1)
    elif rewards.ndim == 3:
        rewards = rewards.swapaxes(0, 1)
    return MDP(_dense("transitions", transitions).swapaxes(0, 1), rewards, discount, **options)


def from_quantecon(
    R: Any,
    Q: Any = None,
    beta: Any = None,
    s_indices: Any = None,
    a_indices: Any = None,
    **options: Any,
) -> MDP:
    """An MDP from a QuantEcon `DiscreteDP`, or from the arguments that would make one.

    Args:
        R: a `DiscreteDP`, or rewards: [S,A] with −inf for missing actions, or [L] for L pairs.
        Q: transitions, [S,A,S] or [L,S].
        beta: the discount. It replaces a `DiscreteDP`'s own.
        s_indices, a_indices: [L] the state and the action of each pair.
        options: the keywords of `MDP`.

    >>> Q = [[0.5, 0.5], [0, 1], [0, 1]]
    >>> from_quantecon([5, 10, -1], Q, 0.95, [0, 0, 1], [0, 1, 0]).available.tolist()
    [[True, True], [True, False]]
    """
    if hasattr(R, "beta"):
        beta = R.beta if beta is None else beta
        R, Q, s_indices, a_indices = R.R, R.Q, R.s_indices, R.a_indices
    shape = _shape("Q", Q)
    if len(shape) != 2:
        return MDP(Q, R, beta, **options)
    length, states = shape
    if not length or any(_shape("R", x) != (length,) for x in (R, s_indices, a_indices)):
        raise InputError(f"R, s_indices and a_indices need one entry for each of Q's {length} rows")
    pairs = as_floats("s_indices and a_indices", [s_indices, a_indices])
    if not ((pairs >= 0) & (pairs == pairs.round()) & (pairs < [[states], [2**31]])).all():
        raise InputError(f"s_indices and a_indices must be indices from 0, with {states} states")
    index = tuple(pairs.astype(int))
    actions = int(index[1].max()) + 1
    check_size(states, actions)
    counts = np.zeros((states, actions))
    np.add.at(counts, index, 1)
    refuse(counts > 1, Names(), "this pair is listed {} times", counts)
    transitions, rewards = np.zeros((states, actions, states)), np.full(counts.shape, -np.inf)
    transitions[index], rewards[index] = _dense("Q", Q), as_floats("R", R)
    return MDP(transitions, rewards, beta, **options)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    )


def _shape(name: str, value: Any) -> tuple[int, ...]:
    """The shape of an array or of a sequence of matrices, found without making it dense."""
    if not _is_nested(value) or not len(value):
        return np.shape(value)
    first = _shape(name, value[0])
    if len(first) > 1 and any(_shape(name, item) != first for item in value):
        raise InputError(f"the matrices in {name} must all have one shape")
    return len(value), *first


def _dense(name: str, value: Any) -> Any:
    if _is_nested(value):
        value = [item.toarray() if hasattr(item, "toarray") else item for item in value]
    return as_array(name, value.toarray() if hasattr(value, "toarray") else value)
