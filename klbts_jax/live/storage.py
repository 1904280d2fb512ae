"""Saved identifications: a NumPy archive of plain arrays, with a JSON header."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..formats.atomic import replacing

FORMAT, VERSION = "klbts_jax.identification", 1


def write(path: str | os.PathLike[str], header: dict[str, Any], **arrays: Any) -> None:
    """Replace `path` once the new file is complete."""
    text = json.dumps({"format": FORMAT, "version": VERSION} | header)
    with replacing(Path(path).expanduser().resolve()) as partial, partial.open("wb") as file:
        np.savez_compressed(file, header=np.array(text), **arrays)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The header's fields and the arrays."""
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].item())
            if header["format"] != FORMAT:
                raise ValueError("its format is another")
            arrays = {name: archive[name] for name in archive.files if name != "header"}
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is not a readable saved identification ({error!s:.100})"
        ) from None
    if header.get("version") != VERSION:
        raise InputError(f"{path} has format version {header.get('version')}: upgrade klbts_jax")
    return header | arrays
