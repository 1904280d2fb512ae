"""From the text of a CSV table to its columns, a chunk of rows at a time."""

import csv
import itertools
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from ..errors import InputError
from ..mdp.checks import MAX_ENTRIES, check_size
from .archives import plain, refuse_lookalikes
from .cells import Labels, Numbers, fault, read_flags
from .outcomes import Rows

_REQUIRED = Rows._fields[:5]
# One value for the whole file, on any or all of the rows.
SETTINGS = ("discount", "reward_low", "reward_high", "reward_model", "format_version")
_COLUMNS = {plain(name): name for name in Rows._fields + SETTINGS} | {
    "prob": "probability",
    "terminated": "terminal",
    "done": "terminal",
    "episodeend": "terminal",
    "gamma": "discount",
}
_TITLE_LINES = 100
_CHUNK_ROWS = 20_000
_OPEN_QUOTE = "a quote is left open"


def read_columns(file: TextIO) -> tuple[Rows, np.ndarray, list[str], list[str], dict[str, Any]]:
    """The rows, their line numbers, the labels of the states and actions, and the settings."""
    header_line, delimiter, header = find_header(file)
    states, actions, numbers = Labels(), Labels(), Numbers(delimiter)
    readers = states.read, actions.read, states.read, numbers.read, numbers.read, read_flags
    parts: list[list[np.ndarray]] = []
    settings: dict[str, Any] = {}
    count = 0
    for cells, lines in _chunks(file, header_line, delimiter, header):
        columns = {name: cells[i :: len(header)] for i, name in enumerate(header) if name}
        columns.setdefault("terminal", [""] * len(lines))
        named = zip(Rows._fields, readers, strict=True)
        parts.append([read(name, columns[name], lines) for name, read in named] + [np.array(lines)])
        for name in filter(columns.__contains__, SETTINGS):
            for cell in filter(str.strip, dict.fromkeys(columns[name])):
                line = lines[columns[name].index(cell)]
                text = name == "reward_model"
                value = plain(cell) if text else numbers.read(name, [cell], [line]).item()
                if settings.setdefault(name, value) != value:
                    raise fault(line, f"{name} is {value} here, but {settings[name]} above")
        check_size(len(states.codes), len(actions.codes))
        if (count := count + len(lines)) > MAX_ENTRIES:
            raise fault(lines[-1], f"the limit is {MAX_ENTRIES:,} rows")
    if not parts:
        raise fault(header_line, "no rows follow the header")
    numbers.check()
    *fields, all_lines = map(np.concatenate, zip(*parts, strict=True))
    return Rows(*fields), all_lines, list(states.codes), list(actions.codes), settings


def find_header(file: TextIO) -> tuple[int, str, list[str | None]]:
    """The header's line, its delimiter, and its columns, with None for those that are not ours."""
    nearest = (
        len(_REQUIRED),
        1,
        "this is not a UTF-8 table with the columns " + ", ".join(_REQUIRED),
    )
    for line, text in enumerate(itertools.islice(file, _TITLE_LINES), 1):
        # UTF-16 has a NUL beside each letter, which `plain` drops.
        if "\0" in text:
            continue
        for delimiter in ",;\t|":
            titles = next(csv.reader([text[:100_000]], delimiter=delimiter, skipinitialspace=True))
            header = [_COLUMNS.get(plain(title)) for title in titles]
            missing = [name for name in _REQUIRED if name not in header]
            if missing:
                if len(missing) < nearest[0]:
                    nearest = len(missing), line, f"the header has no column {', '.join(missing)}"
                continue
            try:
                unknown = [title for title in titles if plain(title) not in _COLUMNS]
                refuse_lookalikes(unknown, [x for x in ("terminal", *SETTINGS) if x not in header])
            except InputError as error:
                raise fault(line, f"the column {error}") from None
            if "available" in map(plain, titles):
                raise fault(line, "there is no column 'available': leave out those actions' rows")
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise fault(line, f"there are two columns for {twice[0]}")
            return line, delimiter, header
    raise fault(*nearest[1:])


def _chunks(
    file: TextIO, header_line: int, delimiter: str, header: list[str | None]
) -> Iterator[tuple[list[str], list[int]]]:
    """The cells of a few thousand rows at a time, as one flat list, and the rows' lines."""
    # The added empty line is read as an empty row unless a quote has swallowed it.
    reader = csv.reader(itertools.chain(file, "\n"), delimiter=delimiter, skipinitialspace=True)
    width, cells, lines = len(header), [], []
    needed = 1 + max(i for i, name in enumerate(header) if name in Rows._fields)
    line = end = header_line
    row: list[str] = []
    try:
        for row in reader:
            line, end = end + 1, header_line + reader.line_num
            if len(row) != width or not row[0].strip():
                if not "".join(row).strip():
                    continue
                if len(row) < needed or "".join(row[width:]).strip():
                    cause = f"the header has {width} cells, but this row has {len(row)}"
                    raise fault(line, cause if line == end else _OPEN_QUOTE)
                row = (row + [""] * width)[:width]
            cells += row
            lines.append(line)
            if len(lines) == _CHUNK_ROWS:
                yield cells, lines
                cells, lines = [], []
    except csv.Error as error:
        raise fault(end + 1, f"{error}; perhaps {_OPEN_QUOTE}") from None
    if row:
        raise fault(line, _OPEN_QUOTE)
    if lines:
        yield cells, lines
