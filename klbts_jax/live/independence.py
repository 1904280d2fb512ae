"""Catches the commonest break of independence: one random number for a whole batch."""

from typing import Any

import numpy as np

from ..errors import InputError
from .setting import Setting

# Independent draws fill two stretches this long with different values at a chance under 1e-14.
_LONG = 24


class SharedDraws(InputError):
    """A simulator's samples are not independent, so none of them can be used."""


class SharedDrawWatch:
    """Looks for a pair with one value throughout a batch, and another throughout a later one."""

    def __init__(self) -> None:
        self._first: dict[tuple[int, int], float] = {}  # by kind of outcome and pair

    def check(self, setting: Setting, states: Any, actions: Any, *outcomes: Any) -> None:
        """Take the rewards and next states of a valid batch, whose pairs come in order."""
        pairs = states * setting.available.shape[1] + actions
        starts = np.flatnonzero(np.r_[True, pairs[1:] != pairs[:-1]])
        long = np.diff(starts, append=len(pairs)) >= _LONG
        # A sure reward may be rounded differently in batches of different sizes.
        tolerances = 1e-4 * np.ptp(setting.reward_range), 0
        for kind, column in enumerate(map(np.atleast_1d, outcomes)):
            level = np.minimum.reduceat(column, starts) == np.maximum.reduceat(column, starts)
            at = starts[long & level]
            for pair, value in zip(pairs[at].tolist(), column[at].tolist(), strict=True):
                if abs(self._first.setdefault((kind, pair), value) - value) > tolerances[kind]:
                    where = setting.names.describe(divmod(pair, setting.available.shape[1]))
                    raise SharedDraws(
                        f"the simulator's samples are not independent: {where} gave one outcome "
                        "throughout a batch, and another throughout a later one. Draw a random "
                        "number for each sample, as in rng.poisson(mean, len(states))"
                    )
