"""JSON and `.npz` files, which both hold the arguments of `MDP` by name."""

import difflib
import json
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.checks import MAX_ENTRIES
from ..mdp.model import MDP
from .toolboxes import from_toolbox
from .versions import check_version

FORMAT_VERSION = 2
MAX_JSON_BYTES = 500_000_000
_JSON_BLOCK = 100_000
LAYOUTS = ("state-first", "action-first", "action-last")

FIELDS = (
    *("transitions", "probabilities", "next_states", "rewards", "discount", "available"),
    *("terminal", "reward_range", "reward_model", "state_names", "action_names"),
    *("horizon", "layout", "format_version", "start"),
)
# What other tools call the optional fields. Ignoring one would change the MDP.
_OTHER_WORDS = {
    "terminal": ("terminated", "done", "dones", "isdone", "end", "absorbing", "final"),
    "available": ("mask", "actionmask", "validactions", "legalactions", "feasible"),
    "discount": ("gamma", "beta"),
    "start_weight": ("start",),
}
# What NumPy and zipfile raise on a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, ValueError, EOFError)


def plain(name: str) -> str:
    """A key or a column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def refuse_lookalikes(unknown: Iterable[str], absent: Collection[str]) -> None:
    """Refuse a name that may have been meant as one of the `absent` fields."""
    for name in unknown:
        for field in absent:
            close = difflib.get_close_matches(plain(name), [plain(field)], cutoff=0.8)
            if close or plain(field) in plain(name) or plain(name) in _OTHER_WORDS.get(field, ()):
                raise InputError(f"{name!r:.60} is not known: did you mean {field!r}?")


def read_json(path: Path, **options: Any) -> MDP:
    """The MDP in a JSON file. `options` replace the file's fields."""
    return from_fields(_json_fields(path), options)


def holds_mdp(path: Path) -> bool:
    """Whether a JSON or `.npz` file has the keys of an MDP, whatever their values."""
    keys: Iterable[str]
    try:
        with zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
    except _DAMAGE:
        keys = _json_fields(path)
    found = set(map(plain, keys))
    return "rewards" in found and not found.isdisjoint(("transitions", "probabilities"))


def _json_fields(path: Path) -> dict[str, Any]:
    _check_json_size(path.stat().st_size)
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_unique)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON in UTF-8 ({error})") from None
    if not isinstance(content, dict):
        raise InputError("the JSON must be an object with transitions, rewards and discount")
    return content


def read_npz(path: Path, **options: Any) -> MDP:
    """The MDP in a NumPy archive. `options` replace the file's fields."""
    known = set(map(plain, FIELDS))
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_directory(archive)
                members = {name.removesuffix(".npy"): name for name in archive.namelist()}
                content = {
                    key: _read_member(archive, name) if plain(key) in known else ()
                    for key, name in members.items()
                }
        except InputError:
            raise
        except (*_DAMAGE, OSError, RuntimeError) as error:
            raise InputError(f"not a readable .npz archive ({error!s:.100})") from None
    return from_fields(content, options)


def write_json(mdp: MDP, path: Path) -> None:
    """Write strict JSON, one field a line."""
    with path.open("wb") as file:
        for place, (key, value) in enumerate(_stored(mdp).items()):
            file.write(f'{"," if place else "{"}\n"{key}": '.encode())
            for piece in _json_pieces(value):
                file.write(piece.encode())
                _check_json_size(file.tell() + 3)
        file.write(b"\n}\n")


def _json_pieces(value: Any) -> Iterator[str]:
    """A large array goes a block of states at a time, since Python's lists are far larger."""
    if getattr(value, "size", 0) <= _JSON_BLOCK:
        yield json.dumps(value, default=lambda x: x.tolist())
        return
    step = max(_JSON_BLOCK // value[0].size, 1)
    for start in range(0, len(value), step):
        yield (", " if start else "[") + json.dumps(value[start : start + step].tolist())[1:-1]
    yield "]"


def write_npz(mdp: MDP, path: Path) -> None:
    """Write a compressed NumPy archive."""
    with path.open("wb") as file:
        np.savez_compressed(file, **_stored(mdp))


def _stored(mdp: MDP) -> dict[str, Any]:
    fields = {key: value for key, value in mdp.arguments().items() if value is not None}
    return {"format_version": FORMAT_VERSION} | fields


def from_fields(content: dict[str, Any], options: dict[str, Any]) -> MDP:
    """The MDP whose arguments a file holds by name. `options` replace them."""
    known = {plain(field): field for field in FIELDS}
    named = ((known.get(plain(key), key), value) for key, value in content.items())
    given = _unique((key, value) for key, value in named if value is not None)
    check_version(given.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    fields = {key: value for key, value in given.items() if key in FIELDS} | options
    for key in ("reward_model", "layout"):
        if isinstance(fields.get(key), str):
            fields[key] = fields[key].strip().lower()
    listed = "next_states" in fields
    tables = ["probabilities", "next_states"] if listed else ["transitions"]
    required = [*tables, "rewards", "discount"]
    absent = [field for field in (*required, *FIELDS[5:-1]) if field not in fields]
    refuse_lookalikes(sorted(given.keys() - fields.keys()), absent)
    if absent and absent[0] in required:
        raise InputError(f"{absent[0]!r} is missing; the keys are {list(content)!s:.200}")
    if extra := fields.keys() & set(FIELDS[:3]) - set(tables):
        raise InputError(f"{min(extra)!r} does not go with {tables[-1]!r}: give one of them")
    fields.pop("format_version", None)
    layout, layouts = fields.pop("layout", LAYOUTS[0]), LAYOUTS[:1] if listed else LAYOUTS
    if not isinstance(layout, str) or layout not in layouts:
        raise InputError(f"layout must be {' or '.join(map(repr, layouts))}, not {layout!r:.60}")
    if listed:
        return MDP.from_outcomes(**fields)
    return MDP(**fields) if layout == LAYOUTS[0] else from_toolbox(layout=layout, **fields)


def _unique(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for key, value in items:
        if key in content:
            raise InputError(f"the key {key!r:.60} appears twice")
        content[key] = value
    return content


def _check_json_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise InputError(f"{size:,} bytes is past JSON's limit of {MAX_JSON_BYTES:,}: use .npz")


def _check_directory(archive: zipfile.ZipFile) -> None:
    """No checksum covers the list of arrays, where damage could rename or hide an optional one."""
    for entry in archive.infolist():
        # Opening compares the name with its second copy.
        archive.open(entry).close()
        if b"PK\1\2" in entry.extra + entry.comment:
            raise zipfile.BadZipFile("one entry of its directory covers the next")


def _read_member(archive: zipfile.ZipFile, name: str) -> Any:
    npy = np.lib.format
    with archive.open(name) as member:
        # A few compressed bytes can stand for a huge array, so the header is checked first.
        first = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            member
        )
        if dtype.hasobject:
            raise InputError(f"{name} holds pickled objects, which are never read: save numbers")
        if math.prod(shape) * max(dtype.itemsize, 8) > 8 * MAX_ENTRIES:
            raise InputError(f"{name} has shape {shape}; the limit is {MAX_ENTRIES:,} entries")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
        # The checksum is compared on reaching the end.
        if member.read(1):
            raise zipfile.BadZipFile(f"{name} is longer than its shape")
    return array.astype(str).tolist() if dtype.kind in "SU" else array
