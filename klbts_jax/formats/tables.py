"""CSV files with one outcome a row."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.checks import EntryError, Names
from ..mdp.model import MDP, sampled_pairs
from .archives import FORMAT_VERSION
from .cells import arrange, escape, fault, first_spellings
from .columns import SETTINGS, find_header, read_columns
from .outcomes import Rows, from_rows
from .versions import check_version


def read_csv(path: Path, **options: Any) -> MDP:
    """The MDP in a CSV file. `options` replace the file's settings."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows, lines, states, actions, settings = read_columns(file)
    versioned = "format_version" in settings
    check_version(settings.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if ends := [settings.pop(end) for end in ("reward_low", "reward_high") if end in settings]:
        settings["reward_range"] = ends
    options = settings | options
    if "discount" not in options:
        raise InputError("the table has no discount column: give one, as in --discount 0.9")

    exact = dict(zip(states, states, strict=True)), dict(zip(actions, actions, strict=True))
    folded = first_spellings(states), first_spellings(actions)
    if versioned or folded == exact:
        return _build(rows, lines, *exact, options)
    # Some labels differ only in spelling. Where just one reading is an MDP, it is the right one.
    try:
        mdp = _build(rows, lines, *folded, options)
    except InputError:
        return _build(rows, lines, *exact, options)
    twin = next((state for state in states if folded[0][state] != state), None)
    if twin is None:
        return mdp
    try:
        _build(rows, lines, *exact, options)
    except InputError:
        return mdp
    cause = f"{twin!r} and {folded[0][twin]!r} may be one state or two: rename one of them"
    raise fault(lines[rows.first_at([states.index(twin)])], cause)


def holds_table(path: Path) -> bool:
    """Whether a CSV file has the header of an MDP."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return bool(find_header(file))


def write_csv(mdp: MDP, path: Path) -> None:
    """Write the outcomes that can occur, with the settings on the first row."""
    sampled = sampled_pairs(mdp.available, mdp.terminal)
    means = mdp.transitions, np.arange(mdp.num_states), mdp.rewards[..., None]
    probabilities, targets, rewards = np.broadcast_arrays(*(mdp.outcomes or means))
    # The first state lists every action, which fixes their order. −inf marks those it lacks.
    listed = mdp.available | (np.arange(mdp.num_states) == 0)[:, None]
    index = state, action, _ = np.nonzero(listed[..., None] & (probabilities > 0))
    paid = np.where((sampled | mdp.terminal[:, None])[state, action], rewards[index], -np.inf)
    states, actions = (
        np.array(escape(names) if names else range(count), dtype=object)
        for names, count in zip(mdp.names, sampled.shape, strict=True)
    )
    ended = np.array(["false", "true"], dtype=object)[1 * mdp.terminal[targets[index]]]
    columns = states[state], actions[action], states[targets[index]]
    rows = zip(*columns, map(float, probabilities[index]), map(float, paid), ended, strict=True)
    settings = float(mdp.discount), *mdp.reward_range.tolist(), mdp.reward_model, FORMAT_VERSION
    # Excel needs the byte-order mark to show accented names.
    encoding = "utf-8" if str(mdp.names).isascii() else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerows([Rows._fields + SETTINGS, next(rows) + settings])
        writer.writerows(row + ("",) * len(settings) for row in rows)


def _build(
    rows: Rows, lines: np.ndarray, states: dict[str, str], actions: dict[str, str], options: Any
) -> MDP:
    """The MDP in which each label, listed by its code, stands for the one that it maps to."""
    state_index, state_names = _indices(rows.state, states)
    action_index, action_names = _indices(rows.action, actions)
    coded = state_index[rows.state], action_index[rows.action], state_index[rows.next_state]
    rows = Rows._make(coded + rows[3:])
    shape = int(state_index.max()) + 1, int(action_index.max()) + 1
    try:
        return from_rows(rows, shape, Names(state_names, action_names), **options)
    except EntryError as error:
        raise fault(lines[rows.first_at(error.index)], str(error)) from None


def _indices(codes: np.ndarray, meanings: dict[str, str]) -> tuple[np.ndarray, Any]:
    """Each code's index in the MDP, by first appearance in `codes`, and the indices' names."""
    first = np.full(len(meanings), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    labels = list(meanings.values())
    ordered, names = arrange(list(dict.fromkeys(labels[i] for i in first.argsort(kind="stable"))))
    position = {label: i for i, label in enumerate(ordered)}
    return np.array([position[label] for label in labels], np.int32), names
