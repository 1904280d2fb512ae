"""What a sweep has so far: in memory, and in its files if it has a path."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import InputError
from ..formats.atomic import check_writable
from .dataset import assemble, open_sweep, write, writer
from .journal import Progress, progress_path
from .plan import Plan
from .records import Table


class Store:
    """The tables `runs`, by run, and `facts`, by instance."""

    def __init__(self, plan: Plan, target: Path | None) -> None:
        bounds = [(name, "<f8") for name in ("upper_bound", "characteristic_time", "minimax_rate")]
        fields: Any = [*bounds, ("epsilon", "<f8", plan.shape[1:2])]
        self.runs = Table(math.prod(plan.shape), plan.record)
        self.facts = Table(plan.shape[0], np.dtype(fields))
        self.tables = {"facts": self.facts, "runs": self.runs}
        self._plan, self._target = plan, target
        self._progress: Progress | None = None
        self._written_by = ""
        if target and not self._read_finished(target):
            check_writable(target)

    def resume(self, complete: bool) -> None:
        """Lock the progress and read it. A `complete` file is left alone: it may be read-only."""
        if not self._target or (complete and not progress_path(self._target).exists()):
            return
        self._progress = Progress(self._target)
        self._progress.lock()
        # Another command may have finished since the first look.
        if not self._written_by:
            self._read_finished(self._target)
        writers = self._progress.claim(self._plan.identity)
        self._written_by = self._written_by or "; ".join(writers)
        for kind, piece in self._progress.pieces():
            self.tables[kind].store(piece)

    def add(self, kind: str, piece: bytes) -> int:
        """Keep a piece of new work, and count its rows."""
        if self._progress:
            self._progress.save(kind, piece)
        return self.tables[kind].store(piece)

    def finish(self) -> xr.Dataset:
        """Write the file, and only then delete the progress."""
        results = assemble(self._plan, self.runs, self.facts, self._written_by or writer())
        if self._target and self._progress:
            try:
                write(results, self._target)
            except InputError as error:
                advice = f"the work is kept in {self._progress.path}, and the same command resumes"
                raise InputError(f"{error}; {advice}") from None
            self.close()
            self._progress.path.unlink(missing_ok=True)
        return results

    def close(self) -> None:
        if self._progress:
            self._progress.close()

    def _read_finished(self, target: Path) -> bool:
        """Take the results from `target`, if it exists. Refuses anything but this sweep's file."""
        if not (target.is_file() and target.stat().st_size):
            return False
        advice = "choose another output file, or delete it"
        try:
            stored = open_sweep(target)
        except InputError as error:
            raise InputError(f"will not overwrite {error}; {advice}") from None
        # A selection of the results that was saved again keeps the identity.
        whole = all(name in stored for table in self.tables.values() for name in table.columns)
        whole = whole and stored.samples.shape == self._plan.shape
        if not whole or stored.attrs.get("identity") != self._plan.identity:
            raise InputError(f"{target} holds a different sweep: {advice}")
        for table in self.tables.values():
            table.adopt(stored)
        self._written_by = stored.attrs["written_by"]
        return True
