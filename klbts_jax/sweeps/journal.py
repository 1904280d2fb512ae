"""An unfinished sweep's work, in an SQLite file. Transactions make it safe to kill at any time."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError
from .dataset import writer

PROGRESS_VERSION = 1
_APPLICATION = int.from_bytes(b"KLBT")


def progress_path(target: Path) -> Path:
    """Where the work for the file `target` is kept."""
    return target.with_name(f"{target.name}.progress")


class Progress:
    """The saved pieces of one sweep. While it is open, no other command can use the file."""

    def __init__(self, target: Path) -> None:
        self.path = progress_path(target)
        with self._reported():
            self._database = sqlite3.connect(self.path, timeout=1, isolation_level=None)

    def lock(self) -> None:
        """Take the file until `close`, or until the process ends in any way."""
        with self._reported():
            # In the other order, two commands that start at once could each block the other.
            self._database.execute("BEGIN EXCLUSIVE")
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")

    def claim(self, identity: str) -> list[str]:
        """Start the file for this sweep, or check that it belongs to it. Gives all its writers."""
        execute = self._database.execute
        with self._reported():
            if not execute("SELECT 1 FROM sqlite_master").fetchall():
                execute(f"PRAGMA application_id = {_APPLICATION}")
                execute(f"PRAGMA user_version = {PROGRESS_VERSION}")
                execute("CREATE TABLE sweep (identity TEXT, written_by TEXT)")
                execute("CREATE TABLE pieces (kind TEXT, piece BLOB)")
            if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise self._refusal("is not a sweep's saved progress: move it away")
            if (version := execute("PRAGMA user_version").fetchone()[0]) != PROGRESS_VERSION:
                raise self._refusal(f"has format version {version}: upgrade klbts-jax")
            owners = execute("SELECT identity, written_by FROM sweep ORDER BY rowid").fetchall()
            if owners and owners[0][0] != identity:
                if execute("SELECT 1 FROM pieces WHERE kind = 'runs' LIMIT 1").fetchall():
                    raise self._refusal(
                        "holds a different, unfinished sweep: choose another output file, "
                        "or delete it"
                    )
                execute("DELETE FROM pieces")
                execute("DELETE FROM sweep")
                owners = []
            if (owner := (identity, writer())) not in owners:
                execute("INSERT INTO sweep VALUES (?, ?)", owner)
                owners.append(owner)
            execute("COMMIT")
        return [name for _, name in owners]

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        """What is saved, in order, each piece with its kind."""
        with self._reported():
            yield from self._database.execute("SELECT kind, piece FROM pieces ORDER BY rowid")

    def save(self, kind: str, piece: bytes) -> None:
        """Add a piece, and wait until it is on the disk."""
        with self._reported():
            self._database.execute("INSERT INTO pieces VALUES (?, ?)", (kind, piece))

    def close(self) -> None:
        self._database.close()

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path} {cause}")

    @contextlib.contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise self._refusal("is in use by another sweep that is still running") from None
            raise self._refusal(
                f"cannot be written ({error}): what it holds is kept, and the same command resumes"
            ) from None
        except sqlite3.DatabaseError as error:
            raise self._refusal(f"cannot be read ({error}): move it away to start anew") from None
