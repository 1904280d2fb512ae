"""Labels as tables spell them, matched to the user's own."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

from ..formats.cells import as_label, folded
from .labels import Space, hashable


class Matcher:
    """The index of a label, or else of the only one whose text or `names` it reads like."""

    def __init__(self, space: Space, names: Sequence[str] | None = None) -> None:
        self._space, self._names = space, names or space.names or ()

    def __call__(self, label: Any) -> int | None:
        for found in map(self._space.find, (label, as_label(label))):
            if found is not None:
                return found
        alike = self._alike.get(_key(hashable(label)), [])
        return alike[0] if len(alike) == 1 else None

    @functools.cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike = collections.defaultdict(list)
        for index, name in enumerate(self._names):
            for key in {_key(name), _key(self._space.labels[index])}:
                alike[key].append(index)
        return alike


def spelt_alike(labels: Sequence[Any]) -> tuple[str, str] | None:
    """The first two texts that differ only in case or spacing."""
    first: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and first.setdefault(_key(label), label) != label:
            return first[_key(label)], label
    return None


def _key(label: Any) -> str:
    return folded(str(label)).replace(", ", ",")
