"""What the user knows of an MDP before any sample."""

import dataclasses
from typing import Any

import numpy as np

from ..errors import InputError


@dataclasses.dataclass(frozen=True)
class Known:
    """Declarations about a simulator. A certificate is as true as they are.

    Args:
        deterministic: True if each pair always gives the same reward and next state. One sample
            of each then solves the MDP exactly. False if outcomes can vary, however seldom.
            Left as None, nothing is certified until an outcome has been seen to vary.
    """

    deterministic: bool | None = None

    def __post_init__(self) -> None:
        if self.deterministic is None:
            return
        if not isinstance(self.deterministic, bool | np.bool_):
            raise InputError(
                f"deterministic must be True, False or None, not {self.deterministic!r:.60}"
            )
        vars(self)["deterministic"] = bool(self.deterministic)


def as_known(known: Any) -> Known:
    """Checked declarations. None declares nothing."""
    if not isinstance(known, Known | None):
        raise InputError(f"known must be a klbts_jax.Known(...), not {known!r:.60}")
    return known or Known()
