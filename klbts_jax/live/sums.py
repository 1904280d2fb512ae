"""A job's samples as sums, for each pair and next state that has been seen."""

import hashlib
from typing import NamedTuple

import numpy as np

from .ledger import Ledger


class Sums(NamedTuple):
    """C cells in order. Pairs are state · A + action, and rewards are rescaled to [0,1]."""

    pairs: np.ndarray  # [C]
    next_states: np.ndarray  # [C]
    counts: np.ndarray  # [C]
    rewards: np.ndarray  # [C]
    squared_rewards: np.ndarray  # [S,A]

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Sums":
        """From counts, rewards and their squares [3,S,A,S+1], by next state and then in all."""
        counts, rewards = table[:2].reshape(2, -1, table.shape[-1])[..., :-1]
        pairs, next_states = cells = counts.nonzero()
        return cls(pairs, next_states, counts[cells], rewards[cells], table[2, ..., -1].copy())

    def ledger(self) -> Ledger:
        ledger = Ledger.empty(*self.squared_rewards.shape)
        table = ledger.sums.reshape(3, self.squared_rewards.size, -1)
        table[:2, self.pairs, self.next_states] = self.counts, self.rewards
        table[..., -1] = *table[:2].sum(-1), self.squared_rewards.ravel()
        return ledger

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        """The totals [S·A] of `values` [C]."""
        return np.bincount(self.pairs, values, self.squared_rewards.size)

    def digest(self, *more: np.ndarray) -> str:
        """A name for these very samples, and `more`."""
        digest = hashlib.blake2b(digest_size=8)
        for array in *self, *more:
            digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()
