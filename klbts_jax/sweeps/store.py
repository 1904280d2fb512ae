"""What a sweep has so far: in memory, and in its files if it has a path."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import InputError
from ..formats.atomic import check_writable
from .dataset import assemble, open_sweep, write, writer
from .fingerprint import without_code
from .journal import Progress, progress_path
from .old_progress import check_pieces
from .plan import Plan, Signature
from .records import Table

_ELSEWHERE = "choose another output file, or delete it"


class Store:
    """The tables `runs`, by run, and `facts`, by instance."""

    def __init__(self, plan: Plan, target: Path | None, same_rules: bool) -> None:
        bounds = [(name, "<f8") for name in ("upper_bound", "characteristic_time", "minimax_rate")]
        fields: Any = [*bounds, ("epsilon", "<f8", plan.shape[1:2])]
        self.runs = Table(math.prod(plan.shape), plan.record)
        self.facts = Table(plan.shape[0], np.dtype(fields))
        self.tables = {"facts": self.facts, "runs": self.runs}
        self._plan, self._target, self._same_rules = plan, target, same_rules
        self._progress: Progress | None = None
        self._written_by = ""
        if target and not self._read_finished(target):
            check_writable(target)

    def resume(self, complete: bool) -> None:
        """Lock the progress and read it. A `complete` file is left alone: it may be read-only."""
        begun = self._target and progress_path(self._target).exists()
        if not begun and not self.runs.filled.any():
            self._plan.refuse_hopeless()
        if not self._target or (complete and not begun):
            return
        self._progress = progress = Progress(self._target)
        stored = progress.lock()
        # Another command may have finished since the first look.
        if not self._written_by:
            self._read_finished(self._target)
        keep = stored is not None
        try:
            if stored:
                self._check(progress.path, stored, "a different, unfinished sweep")
            if stored and stored.version == 1:
                check_pieces(self._plan, self.tables, progress, stored)
        except InputError:
            if any(kind != "facts" for kind, _ in progress.pieces()):
                raise
            keep = False
        for kind, piece in progress.pieces() if keep else ():
            self.tables[kind].store(piece)
        # Work that was begun may go on, however poor its prospects.
        if begun and not self.runs.filled.any():
            self._plan.refuse_hopeless()
        progress.claim(self._plan.identity, self._plan.settings, keep)
        self._written_by = self._written_by or "; ".join(progress.writers)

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
        try:
            stored = open_sweep(target)
        except InputError as error:
            raise InputError(f"will not overwrite {error}; {_ELSEWHERE}") from None
        # A selection of the results that was saved again keeps the identity.
        whole = all(name in stored for table in self.tables.values() for name in table.columns)
        if not whole or stored.samples.shape != self._plan.shape:
            raise InputError(f"{target} holds a different sweep: {_ELSEWHERE}")
        signature = (
            stored.attrs.get(name, "") for name in ("format_version", "identity", "settings")
        )
        self._check(target, Signature(*signature), "a different sweep")
        for table in self.tables.values():
            table.adopt(stored)
        self._written_by = stored.attrs["written_by"]
        return True

    def _check(self, path: Path, stored: Signature, other: str) -> None:
        """Refuse any sweep but this one. The user's word settles whether their code is the same."""
        plan = self._plan
        if stored.settings is None:
            if plan.has_instances_of(stored):
                return
            possible = without_code(plan.settings) != plan.settings
            doubt = "was made by an older release, which recorded too little to recognise it"
            same = "your rules, δs, seed, runs and limits are as they were"
        else:
            possible = plan.has_instances_of(stored)
            if possible and stored.settings == plan.settings:
                return
            possible = possible and without_code(stored.settings) == without_code(plan.settings)
            doubt = "was made with other code for your rules, or by an older release"
            same = "your rules compute what they did"
        if not possible:
            raise InputError(f"{path} holds {other}: {_ELSEWHERE}")
        if not self._same_rules:
            raise InputError(
                f"{path} {doubt}: if {same}, pass same_rules=True, and otherwise {_ELSEWHERE}"
            )
