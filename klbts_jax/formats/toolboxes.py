"""The array conventions of the MDP toolboxes and QuantEcon, with dense or SciPy sparse matrices."""

from typing import Any

import numpy as np

from ..errors import InputError, as_floats
from ..mdp.checks import EntryError, Names, as_array, check_size, refuse
from ..mdp.model import MDP
from .outcomes import by_pair

LAYOUTS = ("action-first", "action-last")


def from_toolbox(
    transitions: Any, rewards: Any, discount: Any, *, layout: str | None = None, **options: Any
) -> MDP:
    """An MDP from the arrays of pymdptoolbox, mdpax, or the MDPtoolbox of R and MATLAB.

    Args:
        transitions: [A,S,S], [S,S,A], or a sequence of A matrices [S,S].
        rewards: [S], [S,A], a tuple of A vectors [S], or one for each next state, laid out as
            `transitions` is.
        layout: "action-first" or "action-last". By default the shape shows it, and the action
            is first when S = A.
        options: the keywords of `MDP`, in its own layout: `available` is [S,A].

    >>> from_toolbox([[[1, 0], [0, 1]]], [[0.2], [0.7]], discount=0.9)
    MDP(states=2, actions=1, rewards='bernoulli')
    """
    if layout is not None and (not isinstance(layout, str) or layout not in LAYOUTS):
        raise InputError(f"layout must be 'action-first' or 'action-last', not {layout!r:.60}")
    shape = _shape("transitions", transitions)
    last = layout == "action-last" or (not layout and len(shape) == 3 and shape[1] != shape[2])
    matrices = _action_first("transitions", transitions, last)
    found = _shape("transitions", matrices)
    if len(found) != 3 or found[1] != found[2]:
        shapes = "(S,S,A)" if layout == "action-last" else "(A,S,S), or (S,S,A) as 'action-last'"
        raise InputError(f"transitions must have shape {shapes}, not {shape}")
    actions, states, _ = found
    check_size(states, actions, 1)
    rewards = _rewards(_action_first("rewards", rewards, last), states, actions)
    by_outcome = len(_shape("rewards", rewards)) == 3
    if _has_sparse(matrices):
        stacked = _stacked("transitions", matrices).tocoo(copy=False)
        action, state = np.divmod(stacked.row, states)
        weights, targets = by_pair((states, actions), state, action, stacked.data, stacked.col)
        rewards = _paid(rewards, targets) if by_outcome else rewards
        return MDP.from_outcomes(weights, targets, rewards, discount, **options)
    check_size(states, actions)
    rewards = _state_first("rewards", rewards) if by_outcome else rewards
    try:
        return MDP(_state_first("transitions", matrices), rewards, discount, **options)
    except EntryError as error:
        if states == actions and not layout and "sum to" in str(error):
            error.args = (f"{error}; for (S,S,A) as in R or MATLAB, pass layout='action-last'",)
        raise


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
    index = state, action = tuple(pairs.astype(int))
    actions = int(action.max()) + 1
    check_size(states, actions, 1 if _is_sparse(Q) else None)
    counts, rewards = np.zeros((states, actions)), np.full((states, actions), -np.inf)
    np.add.at(counts, index, 1)
    refuse(counts > 1, Names(), "this pair is listed {} times", counts)
    rewards[index] = as_floats("R", R)
    if _is_sparse(Q):
        Q = _stacked("Q", Q).tocoo(copy=False)
        probabilities, targets = by_pair(
            (states, actions), state[Q.row], action[Q.row], Q.data, Q.col
        )
        return MDP.from_outcomes(probabilities, targets, rewards, beta, **options)
    transitions = np.zeros((states, actions, states))
    transitions[index] = as_floats("Q", Q)
    return MDP(transitions, rewards, beta, **options)


def _rewards(rewards: Any, states: int, actions: int) -> Any:
    """Means [S,A], or the A matrices as they are."""
    shapes = (states,), (states, actions), (actions, states, states)
    found = _shape("rewards", rewards)
    listed = isinstance(rewards, list)
    vectors = _is_nested(rewards) and (not listed or all(hasattr(x, "shape") for x in rewards))
    if vectors and found == (actions, states):
        if listed and states == actions > 1:
            raise InputError(
                "a list of reward vectors may go by state or by action: "
                "give an (S,A) array, or a tuple with one vector for each action"
            )
        return as_array("rewards", list(rewards)).T
    if found not in shapes:
        raise InputError(f"rewards must have one of the shapes {shapes}, not {found}")
    if len(found) == 1:
        return as_array("rewards", rewards)[:, None].repeat(actions, 1)
    return rewards.toarray() if _is_sparse(rewards) and len(found) == 2 else rewards


def _action_first(name: str, value: Any, last: bool) -> Any:
    """An array [S,S,A] as [A,S,S], if the action is `last`. A sequence of matrices stays."""
    if (
        not last
        or len(_shape(name, value)) != 3
        or (_is_nested(value) and hasattr(value[0], "shape"))
    ):
        return value
    return as_array(name, value).transpose(2, 0, 1)


def _state_first(name: str, matrices: Any) -> Any:
    """A matrices [S,S] as a dense [S,A,S]. A row that is None stays so."""
    if _has_sparse(matrices):
        matrices = _stacked(name, matrices).toarray().reshape(_shape(name, matrices))
    if _is_nested(matrices) and any(map(_is_nested, matrices)):
        return [list(rows) for rows in zip(*matrices, strict=True)]
    return as_array(name, list(matrices) if _is_nested(matrices) else matrices).swapaxes(0, 1)


def _paid(rewards: Any, targets: np.ndarray) -> Any:
    """The entries of A matrices [S,S] at the next states `targets` [S,A,K]."""
    state, action = np.indices(targets.shape[:2])[..., None]
    if not _has_sparse(rewards):
        return as_array("rewards", _state_first("rewards", rewards))[state, action, targets]
    rows = np.broadcast_to(action * len(targets) + state, targets.shape)
    return _stacked("rewards", rewards)[rows.ravel(), targets.ravel()].reshape(targets.shape)


def _stacked(name: str, matrices: Any) -> Any:
    """The matrices one below another, as a CSR array with neither repeats nor stored zeros."""
    from scipy import sparse

    if _is_sparse(matrices):
        matrices = [matrices.reshape(-1, matrices.shape[-1])]
    parts = [sparse.csr_array(x if _is_sparse(x) else as_floats(name, x)) for x in matrices]
    # The copy keeps the caller's matrix as it is.
    stacked = sparse.vstack(parts, format="csr") if len(parts) > 1 else parts[0].copy()
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    return stacked


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


def _has_sparse(value: Any) -> bool:
    return any(map(_is_sparse, value if _is_nested(value) else [value]))


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    )


def _shape(name: str, value: Any) -> tuple[int, ...]:
    """The shape of an array or of a sequence of matrices, found without making it dense."""
    if not _is_nested(value) or not len(value):
        return np.shape(value)
    if value[0] is not None and not _shape(name, value[0]):
        return (len(value),)
    # A row that is None, or a matrix of such rows, shows less of the shape.
    shapes = {_shape(name, item) for item in value}
    deepest = max(shapes, key=len)
    if len(deepest) > 1 and any(not shape or shape != deepest[: len(shape)] for shape in shapes):
        raise InputError(f"the matrices in {name} must all have one shape")
    return len(value), *deepest
