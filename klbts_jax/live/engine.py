"""What ask-and-tell and `identify` share: the samples that count, and the round that they give."""

import math
from typing import Any

import numpy as np

from ..algorithms.composing import RuleBased
from ..errors import InputError
from ..mdp.known import Known
from ..simulation.status import Status
from . import rounds
from .advice import SAY_WHICH, Adviser
from .deterministic import OneOfEach
from .independence import IndependenceTest
from .ledger import Ledger
from .setting import Samples, Setting
from .sums import Sums
from .variation import Variation

# No number of samples tells a deterministic simulator from one with a rare enough event. A job
# looks long enough to find an event that comes once in this many samples, or in this many calls.
_RAREST, _RAREST_IN_CALLS = 1e6, 2e4
_FIRST_LOOK = 8


class UnfitError(InputError):
    """The samples cannot be certified as the job stands."""


class Engine:
    """One algorithm's rounds, with certificates held back while the samples are in doubt."""

    def __init__(self, setting: Setting, algorithm: RuleBased) -> None:
        self.setting, self.algorithm = setting, algorithm
        self.known = Known()
        self.budget: int | None = None
        self.ledger = Ledger.empty(*setting.available.shape)
        self.variation = Variation(setting.available.size, setting.reward_range)
        self.independence = IndependenceTest(self.variation, setting.delta)
        self.spoilt: str | None = None  # why no sample can be used
        self.adviser = Adviser(setting)
        self._state: object = None
        self._round: rounds.Round | None = None
        self._forecast: float | None = None  # of the total, as of this round
        self._outdated = self._waiting = False
        self._waited_from: int | None = None

    @property
    def samples(self) -> int:
        return int(self.ledger.visits.sum())

    @property
    def fault(self) -> str | None:
        """What rules out any certificate, however many samples follow."""
        if self.spoilt or not self.known.deterministic or self.variation.changed is None:
            return self.spoilt
        return (
            f"{self.describe(self.variation.changed)} has given two outcomes, which contradicts "
            "Known(deterministic=True): go on with known=kb.Known(deterministic=False)"
        )

    @property
    def in_doubt(self) -> bool:
        """Whether a certificate would now rest on samples that may not be independent."""
        if self.fault:
            return True
        declared = self.known.deterministic is not None and self.variation.changed is None
        return not (declared or self.variation.fresh or self.setting.available.sum(1).max() < 2)

    def describe(self, pair: int) -> str:
        """A pair in the user's names."""
        return self.setting.names.describe(divmod(pair, self.setting.available.shape[1]))

    def add(self, samples: Samples, width: int, judge: bool = True) -> None:
        """Count a whole batch. The other arguments are those of `Variation.see`."""
        if len(samples.pairs):
            self.variation.see(samples, width, judge)
            self._outdated = True
            self.ledger.add(samples)
        if self.fault:
            raise UnfitError(self.fault)

    def spoil(self, reason: str) -> None:
        """Refuse every sample so far, now and whenever the job is resumed."""
        self.spoilt = reason
        self.reconsider()
        raise UnfitError(reason)

    def sums(self) -> Sums:
        """The samples that count."""
        return Sums.from_table(self.ledger.sums)

    def adopt(self, sums: Sums) -> None:
        """Replace the samples."""
        self.ledger = sums.ledger()
        self.variation.latest[:, sums.pairs] = sums.rewards / sums.counts, sums.next_states
        self.reconsider()

    def reconsider(self) -> None:
        """End the round, as when a setting has changed."""
        self._round = None

    def current(self, refresh: bool = False) -> rounds.Round:
        """This round. It lasts until it is served, or with `refresh` until any sample comes."""
        if self._round is None or (self._outdated and (refresh or self._is_over(self._round))):
            algorithm: Any = OneOfEach() if self.known.deterministic else self.algorithm
            state = None if self.known.deterministic else self._state
            found = rounds.decide(algorithm, self.setting, state, self.ledger, self.budget)
            # As in a simulated run, no step follows from the state that a run ended in.
            if found.status == Status.RUNNING and not self.known.deterministic:
                self._state = found.state
            self._waiting = self.in_doubt and found.status == Status.STOPPED
            self._waited_from = self._waited_from if self.in_doubt else None
            self._round = self._look_further(found) if self._waiting else found
            self._forecast, self._outdated = None, False
            self._advise(self._round)
        return self._round

    def request(self, size: int, width: int) -> np.ndarray:
        """The counts [S·A] to sample next: `size` at most, which go `width` to a call."""
        if self.fault:
            raise UnfitError(self.fault)
        current = self.current()
        running = current.status == Status.RUNNING
        patience = math.log(2 / self.setting.delta) * min(_RAREST, _RAREST_IN_CALLS * width)
        if running and self.budget is None and self._unvaried(patience):
            raise UnfitError(f"in {self.samples:,} samples, {SAY_WHICH}")
        return first_of(size, running * self._missing(current)).astype(np.intp)

    def spell_out(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The state and the action of each of the samples that `counts` [S·A] stand for."""
        pairs = np.flatnonzero(counts)
        states, actions = np.divmod(pairs, self.setting.available.shape[1])
        return states.repeat(counts[pairs]), actions.repeat(counts[pairs])

    def remaining(self) -> float:
        """A forecast of the samples left before stopping."""
        current = self.current()
        if current.status == Status.STOPPED:
            return 0.0
        if self.known.deterministic:
            return float((self.setting.sampled & (self.ledger.visits == 0)).sum())
        if self._forecast is None:
            self._forecast = rounds.forecast(self.algorithm, self.setting, self._state, self.ledger)
        return max(self._forecast - self.samples, float(self._missing(current).sum()))

    def _look_further(self, stopped: rounds.Round) -> rounds.Round:
        """In place of stopping, sample evenly, as much again as has been spent in waiting."""
        visits, sampled, samples = self.ledger.visits, self.setting.sampled, self.samples
        self._waited_from = self._waited_from or samples
        each = max((samples - self._waited_from) // sampled.sum(), _FIRST_LOOK)
        left = math.inf if self.budget is None else max(self.budget - samples, 0)
        target = visits + first_of(left, each * sampled).reshape(visits.shape)
        return stopped._replace(status=Status.RUNNING if left else Status.BUDGET, target=target)

    def _advise(self, current: rounds.Round) -> None:
        if current.status == Status.STOPPED or self.fault or self.known.deterministic:
            return
        waited = self.samples - (self._waited_from or self.samples)
        overdue = waited > 2 * _FIRST_LOOK * self.setting.sampled.sum()
        ended = current.status == Status.BUDGET and (self._waiting or self._unvaried(0))
        if self.in_doubt and (overdue or ended or self._unvaried(1e4)):
            self.adviser.in_doubt(bool(self.variation.shown.any()))
        if current.status == Status.RUNNING:
            self.adviser.look(self, np.asarray(current.decision.policy))

    def _unvaried(self, samples: float) -> bool:
        """Whether at least so many samples, with two of every pair, have shown no fresh draw."""
        if self.variation.shown.any() or not self.in_doubt or self.samples < samples:
            return False
        return bool((self.ledger.visits[self.setting.sampled] > 1).all())

    def _missing(self, current: rounds.Round) -> np.ndarray:
        return (current.target - self.ledger.visits).clip(0).ravel()

    def _is_over(self, current: rounds.Round) -> bool:
        if current.status != Status.RUNNING or (self._waiting and not self.in_doubt):
            return True
        # Samples that were not asked for also count, so the round never overruns the budget.
        missing = self._missing(current).sum()
        return not missing or self.samples + missing > current.target.sum()


def first_of(size: float, counts: np.ndarray) -> np.ndarray:
    """The first `size` samples of `counts`, as counts [S·A]."""
    ends = np.minimum(counts.cumsum(), size)
    ends[1:] -= ends[:-1]
    return ends
