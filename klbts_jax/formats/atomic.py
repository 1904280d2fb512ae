"""Outputs that appear whole or not at all, and take the place only of their own kind."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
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


def check_replaceable(
    target: Path, kind: str, is_kind: Callable[[Path], object], overwrite: bool = False
) -> None:
    """Refuse to replace anything but an empty file or `kind`, such as "an MDP", unless told to.

    A file is of another kind if `is_kind` returns a false value or raises `InputError`.
    """
    with _reported(target):
        if overwrite or not (target.is_file() and target.stat().st_size):
            return
        with contextlib.suppress(InputError):
            if is_kind(target):
                return
    raise InputError(
        f"{target} exists and is not {kind}: choose another name, "
        "or replace it with --force (overwrite=True in Python)"
    )


@contextlib.contextmanager
def locked(target: Path) -> Iterator[None]:
    """Hold `target` until the block or the process ends. A second holder is refused at once."""
    import filelock

    check_writable(target)
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), timeout=0)
    with _reported(target):
        try:
            held = lock.acquire()
        except filelock.Timeout:
            raise InputError(f"{target} is in use by another job that is still running") from None
    with held:
        yield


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
