"""Saved identifications: a NumPy archive of plain arrays, with a JSON header."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..formats.atomic import replacing
from ..formats.versions import check_version
from .batch import NO_SAMPLES
from .setting import Samples
from .sums import Sums

FORMAT, VERSION = "klbts_jax.identification", 2
_UNREADABLE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error


class Saved(NamedTuple):
    """A file's content. docs/identify.md describes each field."""

    header: dict[str, Any]
    available: np.ndarray  # [S,A]
    terminal: np.ndarray  # [S]
    outstanding: np.ndarray  # [S,A]
    sums: Sums
    held: Samples

    @property
    def samples(self) -> int:
        return int(self.sums.counts.sum()) + len(self.held.pairs)

    def digest(self) -> str:
        """A name for its samples."""
        return self.sums.digest(*self.held)


def file_path(path: Any) -> Path:
    """`path` with its links followed."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not a {type(path).__name__}")
    return Path(path).expanduser().resolve()


def write(path: Path, saved: Saved) -> None:
    """Replace `path` once the new file is complete. The caller holds its lock."""
    header = json.dumps({"format": FORMAT, "version": VERSION} | saved.header)
    arrays = {name: getattr(saved, name) for name in ("available", "terminal", "outstanding")}
    arrays |= saved.sums._asdict() | {f"held_{k}": v for k, v in saved.held._asdict().items()}
    with replacing(path, f".{path.name}.draft") as draft, draft.open("wb") as file:
        np.savez_compressed(file, header=np.array(header), **arrays)


def read(path: Path) -> Saved:
    """A file of any version so far."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError("its format is another")
            first = check_version(header["version"], VERSION) == 1
            masks = archive["available"], archive["terminal"]
            if first:
                return _from_version_1(header, *masks, archive["sums"])
            sums = Sums._make(archive[name] for name in Sums._fields)
            held = Samples._make(archive[f"held_{name}"] for name in Samples._fields)
            return _checked(Saved(header, *masks, archive["outstanding"], sums, held))
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is not a readable saved identification ({error!s:.100})"
        ) from None


def _checked(saved: Saved) -> Saved:
    shape = saved.available.shape
    if saved.outstanding.shape != shape or saved.sums.squared_rewards.shape != shape:
        raise ValueError("its arrays have different shapes")
    if saved.header["saves"][-1] != saved.digest():
        raise ValueError("its samples have been altered")
    return saved


def _from_version_1(
    header: dict[str, Any], available: np.ndarray, terminal: np.ndarray, table: np.ndarray
) -> Saved:
    """It kept no record of variation but the sums themselves."""
    sums = Sums.from_table(table.reshape(3, *available.shape, len(available) + 1))
    visits = sums.by_pair(sums.counts).clip(1)
    variances = sums.squared_rewards.ravel() / visits - (sums.by_pair(sums.rewards) / visits) ** 2
    varied = np.stack([variances > 1e-10, sums.by_pair(np.ones(len(sums.pairs))) > 1])
    saved = Saved(header, available, terminal, np.zeros(available.shape, int), sums, NO_SAMPLES)
    header |= {
        "deterministic": None,
        "changed": int(varied.any(0).argmax()) if varied.any() else None,
        "shown": [varied.any(1).tolist()] * 2,
        "spoilt": None,
        "saves": [saved.digest()],
    }
    return saved
