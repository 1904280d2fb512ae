"""From a flat list of outcomes, as tables, Gymnasium and sparse matrices have, to an MDP."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..mdp.checks import Names, check_size, refuse
from ..mdp.model import MDP


class Listing(NamedTuple):
    """N outcomes, in any order. Each field is [N]."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray  # may be −1 where the episode ends
    probability: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray  # the episode ends after this outcome

    def first_at(self, index: Sequence[int]) -> int:
        """The first row of a state or a pair, or the row of a pair's k-th outcome."""
        own = self.state == index[0]
        if len(index) > 1:
            own &= self.action == index[1]
        found = np.flatnonzero(own if own.any() else self.next_state == index[0])
        return (
            int(found[min(index[2], len(found) - 1) if len(index) > 2 else 0]) if found.size else 0
        )


def by_pair(shape: tuple[int, int], state: Any, action: Any, *columns: Any) -> list[np.ndarray]:
    """Each of the `columns` [N] as lists [S,A,K], which keep its order and are padded with 0."""
    check_size(*shape, 1)
    pairs = state.astype(np.int64) * shape[1] + action
    counts = np.bincount(pairs, minlength=shape[0] * shape[1])
    depth = max(counts.max(), 1)
    check_size(*shape, depth)
    used, order = np.arange(depth) < counts.reshape(*shape, 1), pairs.argsort(kind="stable")
    lists = [np.zeros(used.shape, column.dtype) for column in columns]
    for padded, column in zip(lists, columns, strict=True):
        padded[used] = column[order]
    return lists


def from_listing(
    rows: Listing,
    shape: tuple[int, int],
    names: Names,
    starts: Any = None,
    terminal: Any = None,
    **options: Any,
) -> MDP:
    """The MDP with `shape` (S,A) in which nothing is paid after a terminal outcome.

    Such an outcome keeps its next state if that state can be terminal. Otherwise it leads to one
    added terminal state, the last. The masks [S] `starts` and `terminal` hold what is known of
    where episodes begin and end.
    """
    states, actions = shape
    check_size(states, actions, 1)
    terminal = _terminal_states(rows, states, starts) | (False if terminal is None else terminal)
    unlisted = ~_marked(rows.state, states) & ~terminal
    cause = "it has no rows of its own, and the rows that lead to it are not marked terminal"
    refuse(unlisted, names, cause)
    cut_short = rows.terminal & ~(terminal[rows.next_state] & (rows.next_state >= 0))
    targets = rows.next_state.clip(0)
    if (cut_short & (rows.probability != 0) & ~terminal[rows.state]).any():
        targets = np.where(cut_short, states, targets)
        start: Any = options.get("start")
        if np.iterable(start) and not isinstance(start, str | Mapping) and len([*start]) == states:
            options["start"] = [*start, 0]
        terminal, states = np.append(terminal, True), states + 1
        names = names._replace(states=names.states and (*names.states, end_name(names.states)))
    rewards = np.where(terminal[rows.state], 0, rows.reward)
    lists = by_pair((states, actions), rows.state, rows.action, rows.probability, targets, rewards)
    available = np.zeros((states, actions), bool)
    available[rows.state, rows.action] = True
    return MDP.from_outcomes(
        *lists,
        available=available,
        terminal=terminal,
        state_names=names.states,
        action_names=names.actions,
        **options,
    )


def _terminal_states(rows: Listing, states: int, starts: Any) -> np.ndarray:
    possible = (rows.probability != 0) & (rows.reward != -np.inf)
    stays = rows.next_state == rows.state
    idle = rows.terminal & stays & (rows.reward == 0)
    ended_in = _marked(rows.next_state[rows.terminal & possible & (rows.next_state >= 0)], states)
    absorbing = ~_marked(rows.state[possible & ~idle], states)
    if starts is None:
        return ended_in & absorbing
    # No episode acts in a state that it neither starts in nor enters alive: its rows are unused.
    alive = starts | _marked(rows.next_state[possible & ~rows.terminal & ~stays], states)
    return ended_in & (absorbing | ~alive)


def _marked(indices: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(indices, minlength=count) > 0


def end_name(taken: Sequence[Any]) -> str:
    """A name for an added terminal state."""
    name = "end"
    while name in taken:
        name += "*"
    return name
