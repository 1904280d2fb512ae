"""Files that appear whole or not at all."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError


def output_path(path: str | os.PathLike[str], *suffixes: str) -> Path:
    """`path` with its links followed. Its name must end in one of `suffixes`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not a {type(path).__name__}")
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{path}: the file's name must end in {', '.join(suffixes)}")
    return Path(path).expanduser().resolve()


def check_writable(target: Path) -> None:
    """Refuse, before any work, a path that `replacing` would refuse after it."""
    with _reported(target), tempfile.TemporaryFile(dir=target.parent):
        if target.is_dir():
            raise InputError(f"cannot write {target}: it is a folder")


@contextlib.contextmanager
def replacing(target: Path, draft_name: str | None = None) -> Iterator[Path]:
    """A path to write, which takes the place of `target` once it is complete and on the disk.

    A caller that holds a lock can fix `draft_name`, so that kills leave no drafts to pile up.
    """
    draft = target.with_name(draft_name or f".klbts-{uuid.uuid4().hex}")
    with _reported(target):
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _reported(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None
