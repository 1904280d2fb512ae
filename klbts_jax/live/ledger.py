"""Running sums of samples, in memory that does not grow with their number."""

import numpy as np

from ..mdp.rows import Rows
from ..mdp.statistics import Statistics
from .setting import Samples


class Ledger:
    """Counts, rewards and squared rewards by pair and next state, with each pair's totals last.

    They share one array, so that an interrupt leaves a batch either wholly in or wholly out.
    """

    def __init__(self, sums: np.ndarray) -> None:
        self.sums = sums  # [3,S,A,S+1]

    @classmethod
    def empty(cls, states: int, actions: int) -> "Ledger":
        return cls(np.zeros((3, states, actions, states + 1)))

    @property
    def visits(self) -> np.ndarray:
        """[S,A] counts."""
        return self.sums[0, ..., -1]

    def add(self, samples: Samples) -> None:
        """The cost follows the samples and the stretch of pairs that they touch."""
        if not len(samples.pairs):
            return
        first, end, width = samples.pairs.min(), samples.pairs.max() + 1, self.sums.shape[-1]
        cells = (samples.pairs - first) * width + samples.next_states
        weights = None, samples.rewards, samples.rewards**2
        new = np.stack([np.bincount(cells, w, (end - first) * width) for w in weights])
        new = new.reshape(3, -1, width)
        new[..., -1] = new.sum(-1)
        self.sums.reshape(3, -1, width)[:, first:end] += new

    def statistics(self) -> Statistics:
        """The sums as an algorithm takes them."""
        (counts, rewards, _), totals = self.sums[..., :-1], self.sums[..., -1]
        return Statistics(totals[0], Rows(counts), totals[1], rewards, totals[2])
