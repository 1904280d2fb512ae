"""The cells of a CSV table: numbers, flags and labels as people type them."""

import contextlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from ..errors import InputError

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", "0,0", ""), False
)
_MARKS = {".": "point", ",": "comma"}
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]0)?")
# Thousands that cannot be decimals: 1 250 or 1,250.5 or 1.250.000.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ ']|[.,](?=\d{3}[.,]))\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
# A spreadsheet runs a cell that starts with = + - or @, and an apostrophe in front prevents it.
_ESCAPED = re.compile(r"'(?=['=+\-@0-9])")


def fault(line: int, cause: str) -> InputError:
    """The error for one line of a file."""
    return InputError(f"line {line}: {cause}")


class Numbers:
    """Reads one file's numbers. 1,500 and 1.500 are fractions only if the file shows that."""

    def __init__(self, delimiter: str) -> None:
        self._usual = set() if delimiter == ";" else {"."}
        self._proven: set[str] = set()
        self._doubtful: dict[str, tuple[int, str]] = {}

    def read(self, column: str, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        """The floats in `cells`."""
        text = "\0" + "\0".join(cells) + "\0"
        for mark in _MARKS:
            if mark in text:
                self._note(mark, text, lines)
        pointed = text.replace(",", ".")
        spelled = cells if pointed == text else pointed[1:-1].split("\0")
        if len(spelled) == len(cells):
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, spelled), float, len(cells))
        return np.array([_number(column, *cell) for cell in zip(cells, lines, strict=True)])

    def check(self) -> None:
        """Refuse a number in which the mark may separate thousands. Call after the last cell."""
        for mark, (line, cell) in self._doubtful.items():
            if (self._proven or self._usual) != {mark}:
                raise fault(
                    line,
                    f"the {_MARKS[mark]} in {cell!r} may separate thousands or decimals: "
                    "leave it out, or write a fourth decimal",
                )

    def _note(self, mark: str, text: str, lines: Sequence[int]) -> None:
        grouped = rf"\s*[-+−(]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}\)?\s*(?=\0)"
        decimal = rf"\0(?!{grouped})[^\0{mark}]*[{mark}][^\0.,]*\0"
        if mark not in self._proven and re.search(decimal, text):
            self._proven.add(mark)
        # The first search is only a shortcut: it is several times quicker, and seldom succeeds.
        suspect = mark not in self._doubtful and re.search(rf"[{mark}][0-9]{{3}}[\s\0)]", text)
        if suspect and (found := re.search(rf"\0({grouped})", text)):
            row = min(text.count("\0", 0, found.start()), len(lines) - 1)
            self._doubtful[mark] = lines[row], found[1].strip()


class Labels:
    """Numbers the distinct labels of states, or of actions, in order of appearance."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self._spellings: dict[str, int] = {}

    def read(self, column: str, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        """The code of each cell."""
        for cell in dict.fromkeys(cells):
            if cell not in self._spellings:
                label = cell.strip()
                if not label or "\ufffd" in label:
                    cause = f"{label!r:.60} is not UTF-8: save the file as CSV UTF-8"
                    raise fault(
                        lines[cells.index(cell)], f"{column} {cause if label else 'is empty'}"
                    )
                self._spellings[cell] = self.codes.setdefault(label, len(self.codes))
        return np.fromiter(map(self._spellings.__getitem__, cells), np.int32, len(cells))


def read_flags(column: str, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
    """The booleans in `cells`. An empty cell is false."""
    meanings = {cell: _FLAGS.get(cell.strip().lower()) for cell in dict.fromkeys(cells)}
    for cell, meaning in meanings.items():
        if meaning is None:
            raise fault(
                lines[cells.index(cell)], f"{column} must be true or false, not {cell!r:.60}"
            )
    return np.fromiter(map(meanings.__getitem__, cells), bool, len(cells))


def arrange(labels: Sequence[str]) -> tuple[list[str], tuple[str, ...] | None]:
    """`labels` in the MDP's order, and their names. Integers are sorted, and 0 to n−1 need none."""
    labels = list(labels)
    numbers = {label: int(found[1]) for label in labels if (found := _INTEGER.fullmatch(label))}
    if len(numbers) == len(labels):
        labels.sort(key=numbers.__getitem__)
        if sorted(numbers.values()) == list(range(len(labels))):
            return labels, None
    return labels, tuple(label[1:] if _ESCAPED.match(label) else label for label in labels)


def first_spellings(labels: Sequence[str]) -> dict[str, str]:
    """For each label, the first that differs from it only in case, spacing or a trailing .0."""
    keys = [" ".join(unicodedata.normalize("NFKC", label).casefold().split()) for label in labels]
    keys = [found[1] if (found := _INTEGER.fullmatch(key)) else key for key in keys]
    first = dict(zip(keys[::-1], labels[::-1], strict=True))
    return {label: first[key] for label, key in zip(labels, keys, strict=True)}


def escape(names: Sequence[str]) -> list[str]:
    """Cells that `arrange` turns back into `names`, and that a spreadsheet shows as text."""
    for name in names:
        if not name or name != name.strip() or "\ufffd" in name:
            raise InputError(f"CSV cannot keep the name {name!r:.60}: use JSON or .npz")
    if all(map(_INTEGER.fullmatch, names)):
        return list(names) if arrange(names)[1] == tuple(names) else [f"'{x}" for x in names]
    return [f"'{name}" if name[0] in "'=+-@" else name for name in names]


def _number(column: str, cell: str, line: int) -> float:
    text = " ".join(cell.split()).replace("−", "-")
    text = re.sub(r"^\((\d.*)\)$", r"-\1", text)
    if grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    numerator, slash, denominator = text.partition("/")
    try:
        if text.endswith("%"):
            return float(text[:-1].strip() + "e-2")
        return float(numerator) / float(denominator) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        cause = f"must be a plain number, not {cell.strip()!r:.60}" if text else "is empty"
        raise fault(line, f"{column} {cause}") from None
