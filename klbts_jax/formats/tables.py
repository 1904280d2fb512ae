"""MDPs as tables with one outcome a row."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.checks import EntryError, Names, check_size
from ..mdp.model import MDP
from .archives import FORMAT_VERSION, plain
from .cells import arrange, escape, first_spellings
from .columns import Schema, Table, read_table
from .logs import is_log
from .outcomes import Listing, from_listing
from .sheets import open_sheet
from .versions import check_version

_SETTINGS = ("discount", "reward_low", "reward_high", "reward_model", "format_version")
_SCHEMA = Schema(
    Listing._fields[:5], ("terminal", "last_row"), (*_SETTINGS, "horizon"), ("start_weight",)
)


def from_table(source: Any, **options: Any) -> MDP:
    """The MDP in the file at a `Path`, or in a DataFrame. `options` replace its settings."""
    try:
        table = read_table(source, _SCHEMA)
    except InputError as error:
        if "column" in str(error) and is_log(source):
            advice = "for a log of steps, use klbts_jax.certify (klbts certify)"
            raise InputError(f"{error}; {advice}") from None
        raise
    settings, states, actions = dict(table.settings), table.states, table.actions
    check_version(settings.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    if not np.any(table.columns.get("last_row", True)):
        raise InputError(
            "it is cut short, since no row is true under last_row; "
            "if you removed that row yourself, mark another"
        )
    if ends := [settings.pop(end) for end in ("reward_low", "reward_high") if end in settings]:
        settings["reward_range"] = ends
    options = settings | options
    if "discount" not in options:
        raise InputError("the table has no discount column: give one, as in --discount 0.9")

    exact = dict(zip(states, states, strict=True)), dict(zip(actions, actions, strict=True))
    if "format_version" in table.settings:
        return _build(table, *exact, options)
    folded = first_spellings(states), first_spellings(actions)
    if folded == exact:
        return _build(table, *exact, options)
    # Some labels differ only in spelling. Where just one reading is an MDP, it is the right one.
    try:
        mdp = _build(table, *folded, options)
    except InputError:
        return _build(table, *exact, options)
    twin = next((state for state in states if folded[0][state] != state), None)
    if twin is None:
        return mdp
    try:
        _build(table, *exact, options)
    except InputError:
        return mdp
    cause = f"{twin!r} and {folded[0][twin]!r} may be one state or two: rename one of them"
    raise table.fault(_listing(table).first_at([states.index(twin)]), cause)


def holds_table(path: Path) -> bool:
    """Whether a file has the header of an MDP's table."""
    return bool(open_sheet(path, _SCHEMA.missing))


def write_csv(mdp: MDP, path: Path) -> None:
    """Write the outcomes that can occur. The first row has the settings, and the last a mark."""
    fields, available = mdp.arguments(), mdp.available
    probabilities, targets, rewards = np.broadcast_arrays(
        fields["probabilities" if "next_states" in fields else "transitions"],
        fields.get("next_states", np.arange(mdp.num_states)),
        np.atleast_3d(fields["rewards"]),
    )
    # Actions are read in order of appearance. Where that would be wrong, the first state lists
    # them all, and −inf marks those that it lacks.
    listed = available.copy()
    listed[0] |= not available.any(0).all() or (np.diff(available.argmax(0)) < 0).any()
    index = state, action, _ = np.nonzero(listed[..., None] & (probabilities > 0))
    paid = np.where(available[state, action], rewards[index], -np.inf)
    states, actions = (
        np.array(escape(names) if names else range(count), dtype=object)
        for names, count in zip(mdp.names, available.shape, strict=True)
    )
    ended = np.array(["false", "true"], dtype=object)[1 * mdp.terminal[targets[index]]]
    columns = states[state], actions[action], states[targets[index]]
    more: dict[str, Any] = {}
    if mdp.start is not None:
        stated = (np.diff(state, prepend=-1) > 0) & (mdp.start[state] > 0)
        more["start_weight"] = np.where(stated, mdp.start.astype(object)[state], "")
    if mdp.horizon:
        more["horizon"] = [mdp.horizon] + [""] * (len(state) - 1)
    numbers = map(float, probabilities[index]), map(float, paid)
    rows = zip(*columns, *numbers, ended, *more.values(), strict=True)
    settings = float(mdp.discount), *mdp.reward_range.tolist(), mdp.reward_model, FORMAT_VERSION
    blank, last = ("",) * len(settings), len(paid) - 1
    # Excel needs the byte-order mark to show accented names.
    encoding = "utf-8" if str(mdp.names).isascii() else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow((*Listing._fields, *more, *_SETTINGS, "last_row"))
        writer.writerows(
            (*row, *(blank if i else settings), "true" if i == last else "")
            for i, row in enumerate(rows)
        )


def _listing(table: Table) -> Listing:
    columns = {"terminal": np.zeros(len(table.lines), bool)} | table.columns
    return Listing._make(columns[name] for name in Listing._fields)


def _build(table: Table, states: dict[str, str], actions: dict[str, str], options: Any) -> MDP:
    """The MDP in which each label, listed by its code, stands for the one that it maps to."""
    rows, terminal = _listing(table), None
    craam = "idstatefrom" in map(plain, table.titles)
    state_index, state_names = _indices(rows.state, states, craam)
    action_index, action_names = _indices(rows.action, actions, craam)
    if state_names and state_names[0] == "-1" and not (state_index[rows.state] == 0).any():
        ending = rows.terminal[state_index[rows.next_state] == 0].all()
        if ending and len(state_names) > 1 and arrange(state_names[1:])[1] is None:
            state_index, state_names = state_index - 1, None
    coded = state_index[rows.state], action_index[rows.action], state_index[rows.next_state]
    rows = Listing._make(coded + rows[3:])
    shape = int(state_index.max()) + 1, int(action_index.max()) + 1
    check_size(*shape, 1)
    if craam:
        terminal = np.bincount(rows.state, minlength=shape[0]) == 0
    if "start" not in options and (start := _start(table, rows.state, shape[0])) is not None:
        options = options | {"start": start}
    try:
        return from_listing(
            rows, shape, Names(state_names, action_names), None, terminal, **options
        )
    except EntryError as error:
        raise table.fault(rows.first_at(error.index), str(error)) from None


def _start(table: Table, state: np.ndarray, states: int) -> np.ndarray | None:
    """The weights [S] that any or all of each state's rows give, if any row gives one."""
    given, weights = table.columns.get("start_weight", np.zeros(0)), np.zeros(states)
    rows = np.flatnonzero(~np.isnan(given))
    weights[state[rows]] = given[rows]
    if len(odd := rows[weights[state[rows]] != given[rows]]):
        raise table.fault(odd[0], "another row of this state has another start_weight")
    return weights if len(rows) else None


def _indices(codes: np.ndarray, meanings: dict[str, str], ids: bool) -> tuple[np.ndarray, Any]:
    """Each code's index in the MDP, by first appearance in `codes`, and the indices' names.

    With `ids`, whole numbers are the indices themselves, whether or not some are skipped.
    """
    labels = list(meanings.values())
    if ids and all(label.isdecimal() and len(label) < 19 for label in labels):
        return np.array(list(map(int, labels))), None
    first = np.full(len(meanings), len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    ordered, names = arrange(list(dict.fromkeys(labels[i] for i in first.argsort(kind="stable"))))
    position = {label: i for i, label in enumerate(ordered)}
    return np.array([position[label] for label in labels], np.int32), names
