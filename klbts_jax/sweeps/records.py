"""Columns that fill in any order, from pieces that can be saved or sent as bytes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_PIECE_BYTES = 2**20


class Table:
    """A column for each field of `record`. Pieces that are joined end to end are again a piece."""

    def __init__(self, size: int, record: np.dtype) -> None:
        self.columns = {name: np.zeros(size, record[name]) for name in record.names or ()}
        self.filled = np.zeros(size, bool)
        self._row = np.dtype([("index", "<i8"), *record.descr])

    def pack(self, index: Any, values: Mapping[str, Any]) -> bytes:
        """The piece that holds `values` for the rows at `index`."""
        rows = np.empty(len(index), self._row)
        rows["index"] = index
        for name in self.columns:
            rows[name] = values[name]
        return rows.tobytes()

    def unpack(self, piece: bytes) -> np.ndarray:
        """The rows of `piece`, each with its `index`."""
        return np.frombuffer(piece, self._row)

    def store(self, piece: bytes) -> int:
        """Fill the rows of `piece`, and count them."""
        rows = self.unpack(piece)
        for name, column in self.columns.items():
            column[rows["index"]] = rows[name]
        self.filled[rows["index"]] = True
        return len(rows)

    def adopt(self, variables: Any) -> None:
        """Take whole columns from the variables of a dataset, without a copy."""
        for name, column in self.columns.items():
            self.columns[name] = variables[name].values.reshape(column.shape)
        self.filled[:] = True

    def pieces(self) -> Iterator[bytes]:
        """The rows that are filled."""
        step = max(_PIECE_BYTES // self._row.itemsize, 1)
        for start in range(0, len(self.filled), step):
            if len(index := start + np.flatnonzero(self.filled[start : start + step])):
                yield self.pack(index, {name: x[index] for name, x in self.columns.items()})
