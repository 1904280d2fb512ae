"""From a flat list of outcomes, as CSV files and Gymnasium have, to an MDP."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..mdp.checks import Names, check_size, refuse
from ..mdp.model import MDP


class Rows(NamedTuple):
    """N outcomes, in any order. Each field is [N]."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray  # the episode ends after this outcome

    def first_at(self, index: Sequence[int]) -> int:
        """The first row of a state or a pair, or the row of a pair's k-th outcome."""
        own = self.state == index[0]
        if len(index) > 1:
            own &= self.action == index[1]
        found = np.flatnonzero(own if own.any() else self.next_state == index[0])
        return int(found[min(index[2], len(found) - 1) if len(index) > 2 else 0])


def from_rows(
    rows: Rows, shape: tuple[int, int], names: Names, starts: Any = None, **options: Any
) -> MDP:
    """The MDP with `shape` (S,A) in which nothing is paid after a terminal outcome.

    Such an outcome keeps its next state if that state can be terminal. Otherwise it leads to one
    added terminal state, the last. `starts` [S] marks where episodes begin, if that is known.
    """
    states, actions = shape
    check_size(states, actions)
    terminal = _terminal_states(rows, states, starts)
    unlisted = ~_marked(rows.state, states) & ~terminal
    cause = "it has no rows of its own, and the rows that lead to it are not marked terminal"
    refuse(unlisted, names, cause)
    cut_short = rows.terminal & ~terminal[rows.next_state]
    if (cut_short & (rows.probability != 0) & ~terminal[rows.state]).any():
        rows = rows._replace(next_state=np.where(cut_short, states, rows.next_state))
        terminal, states = np.append(terminal, True), states + 1
        names = names._replace(states=names.states and (*names.states, _end_name(names.states)))

    pairs = rows.state.astype(np.int64) * actions + rows.action
    counts = np.bincount(pairs, minlength=states * actions)
    check_size(states, actions, counts.max())
    slots = np.empty_like(pairs)
    slots[pairs.argsort(kind="stable")] = np.arange(len(pairs)) - np.repeat(
        counts.cumsum() - counts, counts
    )
    lists = np.zeros((3, states * actions, counts.max()))
    rewards = np.where(terminal[rows.state], 0, rows.reward)
    for table, values in zip(lists, (rows.probability, rows.next_state, rewards), strict=True):
        table[pairs, slots] = values
    return MDP.from_outcomes(
        *lists.reshape(3, states, actions, -1),
        available=counts.reshape(states, actions) > 0,
        terminal=terminal,
        state_names=names.states,
        action_names=names.actions,
        **options,
    )


def _terminal_states(rows: Rows, states: int, starts: Any) -> np.ndarray:
    possible = (rows.probability != 0) & (rows.reward != -np.inf)
    stays = rows.next_state == rows.state
    idle = rows.terminal & stays & (rows.reward == 0)
    ended_in = _marked(rows.next_state[rows.terminal & possible], states)
    absorbing = ~_marked(rows.state[possible & ~idle], states)
    if starts is None:
        return ended_in & absorbing
    # No episode acts in a state that it neither starts in nor enters alive: its rows are unused.
    alive = starts | _marked(rows.next_state[possible & ~rows.terminal & ~stays], states)
    return ended_in & (absorbing | ~alive)


def _marked(indices: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(indices, minlength=count) > 0


def _end_name(taken: Sequence[str]) -> str:
    name = "end"
    while name in taken:
        name += "*"
    return name
