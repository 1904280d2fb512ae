"""Whether a simulator has shown that it draws afresh for each sample.

Outcomes that come from one random number for a whole call never differ within a call. Outcomes
that come from a generator seeded in every call never differ between identical calls. So a job
that certifies only after it has seen both kinds of difference never certifies either fault.
"""

from typing import Any

import numpy as np

from ..mdp.ledger import Cells, Samples


class Variation:
    """The differences seen so far. An outcome has two parts: the reward, and the next state."""

    def __init__(self, pairs: int, reward_range: np.ndarray) -> None:
        # A sure reward may be rounded differently in calls of different sizes.
        rounding = min(1e-6 * abs(reward_range).max() / (np.ptp(reward_range) or 1), 1e-4)
        self.tolerance = np.array([[rounding], [0]])
        self.latest = np.full((2, pairs), np.nan)  # each pair's outcome
        self.changed: int | None = None  # a pair that has given two outcomes
        self.shown = np.zeros((2, 2), bool)  # within a call and between calls, for each part

    @property
    def fresh(self) -> bool:
        """Whether some part varies, and each part that does so varies in both ways."""
        return bool(self.shown.any() and (self.shown[0] == self.shown[1]).all())

    def see(self, samples: Samples, width: int, judge: bool) -> None:
        """Take a batch, which was drawn at most `width` samples at a time.

        With `judge`, nobody has compared its calls, and a difference within the batch stands
        for both kinds. Samples that are drawn one at a time can share nothing.
        """
        if self.changed is not None and self.fresh:
            return
        outcomes = np.stack([samples.rewards, samples.next_states])
        earlier = self._differ(outcomes, samples.pairs)
        self.latest[:, samples.pairs] = outcomes
        within = self._differ(outcomes, samples.pairs)
        differs = earlier | within
        if self.changed is None and differs.any():
            self.changed = int(samples.pairs[differs.any(0).argmax()])
        if judge:
            self.shown[:] |= (differs if width == 1 else within).any(1)

    def recall(self, cells: Cells, changed: int | None, shown: Any) -> None:
        """Go on from a saved job."""
        self.latest[:, cells.pairs] = cells.rewards / cells.counts, cells.next_states
        self.changed, self.shown[:] = changed, shown

    def _differ(self, outcomes: np.ndarray, pairs: np.ndarray) -> Any:
        return abs(outcomes - self.latest.take(pairs, 1)) > self.tolerance
