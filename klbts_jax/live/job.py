"""Ask and tell, for simulators that run elsewhere."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ..algorithms.klbts import KLBTS
from ..algorithms.residual import ResidualStopping, ResidualTS, as_epsilon
from ..algorithms.rules import Compose, RuleBased
from ..algorithms.status import Status
from ..errors import InputError, as_count
from . import rounds, storage
from .ledger import Ledger
from .setting import Setting, as_setting

DEFAULT_BATCH = 65_536
_LABELS = "state_names", "action_names"


@dataclasses.dataclass(frozen=True)
class Identification:
    """A policy and its certificate. With probability 1 − δ, every one of a job's is true."""

    policy: np.ndarray  # [S]
    samples: int
    stopped: bool  # whether the policy is certified to within ε
    status: Status
    loss_bound: float  # on V*(s) − V^policy(s) in every state, in the user's units
    settled: np.ndarray  # [S] states whose action is known to be optimal
    contenders: np.ndarray = dataclasses.field(repr=False)  # [S,A] actions that may be better
    visits: np.ndarray = dataclasses.field(repr=False)  # [S,A]
    actions: dict[Any, Any] = dataclasses.field(repr=False)  # the policy in the user's names
    job: "Identifier" = dataclasses.field(repr=False)  # to go on from here


class Identifier:
    """An identification in progress: `ask` what to sample, and `tell` what came of it.

    Args:
        num_states, num_actions, discount: the shape of the MDP, and γ.
        delta, epsilon: the policy is within ε of optimal with probability 1 − δ.
        algorithm: `ResidualTS(epsilon)` by default, `KLBTS()`, a `Compose`, or a name.
        reward_range: (lowest, highest) reward that the simulator can ever pay.
        available, terminal, state_names, action_names: as for `MDP`.
        max_samples: a budget, which counts every sample told. It and ε can be changed later.

    >>> job = Identifier(num_states=1, num_actions=2, discount=0.5, delta=0.1)
    >>> while not job.done:
    ...     states, actions = job.ask()
    ...     job.tell(states, actions, rewards=0.2 + 0.6 * actions, next_states=states)
    >>> job.result().policy.tolist()
    [1]
    """

    # Assigning `delta`, say, must fail and not be ignored.
    __slots__ = (
        "_algorithm",
        "_all_asked",
        "_forecast",
        "_ledger",
        "_max_samples",
        "_outdated",
        "_round",
        "_setting",
        "_state",
    )

    def __init__(
        self,
        num_states: int,
        num_actions: int,
        discount: float,
        delta: float,
        epsilon: float = 0.0,
        *,
        algorithm: RuleBased | str | None = None,
        reward_range: Any = (0.0, 1.0),
        available: Any = None,
        terminal: Any = None,
        max_samples: int | None = None,
        state_names: Iterable[Any] | None = None,
        action_names: Iterable[Any] | None = None,
    ) -> None:
        known = reward_range, available, terminal, (state_names, action_names)
        self._setting = as_setting(num_states, num_actions, discount, delta, *known)
        shape = self.setting.available.shape
        self._algorithm = rounds.as_live_algorithm(algorithm, as_epsilon(epsilon), shape)
        self._ledger = Ledger.empty(*shape)
        self._state: Any = None
        self._round: rounds.Round | None = None
        self._forecast: float | None = None  # of the total, as of this round
        self._all_asked = self._outdated = False
        self.max_samples = max_samples

    @property
    def setting(self) -> Setting:
        """What is known of the MDP, and δ."""
        return self._setting

    @property
    def algorithm(self) -> RuleBased:
        return self._algorithm

    @property
    def epsilon(self) -> float:
        """The loss to certify. Lower it to go on after stopping."""
        return float(self.algorithm.tolerance)

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        sampling, stopping, tracking = self.algorithm.parts()
        if not isinstance(stopping, ResidualStopping):
            raise InputError("only ResidualTS's stopping rule takes an epsilon")
        composed = Compose(sampling, ResidualStopping(value), tracking)
        self._algorithm = ResidualTS(value) if type(self.algorithm) is ResidualTS else composed
        self._round = None

    @property
    def max_samples(self) -> int | None:
        """The budget. Raise it to go on after it is spent."""
        return self._max_samples

    @max_samples.setter
    def max_samples(self, value: int | None) -> None:
        self._max_samples = None if value is None else as_count("max_samples", value, 0)
        self._round = None

    @property
    def samples(self) -> int:
        """How many samples have been told."""
        return int(self._ledger.visits.sum())

    @property
    def done(self) -> bool:
        """Whether there is nothing left to ask: see `result().stopped` for why."""
        return self._current().status != Status.RUNNING

    @property
    def remaining(self) -> float:
        """A forecast of the samples left before stopping, if they repeat the frequencies so far.

        It is infinite until every pair has a sample, and rough until the gaps are seen.
        """
        if self._current().status == Status.STOPPED:
            return 0.0
        if self._forecast is None:
            self._forecast = rounds.forecast(
                self.algorithm, self.setting, self._state, self._ledger
            )
        return max(self._forecast - self.samples, float(self._missing().sum()))

    def ask(self, max_batch: int = DEFAULT_BATCH) -> tuple[np.ndarray, np.ndarray]:
        """The states and actions to sample next, at most `max_batch`, and none once `done`.

        Asking again before telling gives the same batch. Split one batch between workers.
        """
        size, running = as_count("max_batch", max_batch), not self.done
        ends = (running * self._missing()).cumsum()
        self._all_asked = bool(ends[-1] <= size)
        counts = np.diff(ends.clip(max=size), prepend=0).astype(np.intp)
        pairs = np.flatnonzero(counts)
        states, actions = np.divmod(pairs, self.setting.available.shape[1])
        return states.repeat(counts[pairs]), actions.repeat(counts[pairs])

    def tell(self, states: Any, actions: Any, rewards: Any, next_states: Any) -> None:
        """Add samples, asked for or not, in any order. A batch with a bad one is refused whole."""
        samples = self.setting.check(states, actions, rewards, next_states)
        self._outdated = self._outdated or len(samples.pairs) > 0
        self._ledger.add(samples)

    def result(self) -> Identification:
        """The policy and its certificate from every sample so far."""
        _, decision, status, _ = self._current(refresh=True)
        policy, contenders = np.array(decision.policy[:, 0]), np.array(decision.contenders[..., 0])
        states, actions = (
            names or range(n) for names, n in zip(self.setting.names, contenders.shape, strict=True)
        )
        return Identification(
            policy=policy,
            samples=self.samples,
            stopped=status == Status.STOPPED,
            status=status,
            loss_bound=float(decision.loss_bound[0]),
            settled=np.asarray(~contenders.any(1)),
            contenders=contenders,
            visits=self._ledger.visits.astype(np.int64),
            actions={state: actions[action] for state, action in zip(states, policy, strict=True)},
            job=self,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the job. A process killed meanwhile leaves the last save whole."""
        setting = self.setting
        header = {
            "algorithm": self._algorithm_name(),
            "epsilon": self.epsilon,
            "discount": setting.discount,
            "delta": setting.delta,
            "reward_range": setting.reward_range.tolist(),
            "max_samples": self.max_samples,
            "state_names": setting.names.states,
            "action_names": setting.names.actions,
        }
        masks = {"available": setting.available, "terminal": setting.terminal}
        storage.write(path, header, sums=self._ledger.sums, **masks)

    @classmethod
    def load(cls, path: str | os.PathLike[str], algorithm: RuleBased | None = None) -> Self:
        """A saved job. One that used anything but ResidualTS or KLBTS needs its `algorithm`."""
        saved = storage.read(path)
        try:
            if algorithm is None and saved["algorithm"] == "other":
                raise InputError("it used an algorithm of its own: pass that as `algorithm`")
            algorithm = algorithm or (KLBTS() if saved["algorithm"] == "klbts" else None)
            names = "reward_range", "available", "terminal", "max_samples", *_LABELS
            required = (
                *saved["available"].shape,
                saved["discount"],
                saved["delta"],
                saved["epsilon"],
            )
            job = cls(*required, algorithm=algorithm, **{name: saved[name] for name in names})
            job._ledger.sums[:] = saved["sums"].reshape(job._ledger.sums.shape)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be resumed: {error}") from None
        return job

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Catch up with this job's save at `path`. Only its ε and budget may differ."""
        saved = storage.read(path)
        if not saved["sums"].any():
            return
        ours = self.setting._asdict() | {"algorithm": self._algorithm_name()}
        ours |= zip(_LABELS, ours.pop("names"), strict=True)
        for name, value in ours.items():
            if not np.array_equal(saved.get(name, ()), value):
                raise InputError(f"{path} holds a job with another {name}: choose a new file")
        ledger = Ledger(saved["sums"].reshape(self._ledger.sums.shape))
        if (ledger.sums[0] >= self._ledger.sums[0]).all():
            self._ledger, self._round = ledger, None
        elif (ledger.sums[0] > self._ledger.sums[0]).any():
            raise InputError(f"{path} and this job each hold samples that the other lacks")

    def _algorithm_name(self) -> str:
        if self.algorithm == KLBTS():
            return "klbts"
        return "residual" if type(self.algorithm) is ResidualTS else "other"

    def _missing(self) -> np.ndarray:
        assert self._round is not None
        return (self._round.target - self._ledger.visits).clip(0).ravel()

    def _current(self, refresh: bool = False) -> rounds.Round:
        """This round's decision. A round ends when it is served, or its last batch is answered."""
        if self._round is None or (self._outdated and (refresh or self._is_over(self._round))):
            self._round = rounds.decide(
                self.algorithm, self.setting, self._state, self._ledger, self.max_samples
            )
            self._state, self._forecast = self._round.state, None
            self._all_asked = self._outdated = False
        return self._round

    def _is_over(self, current: rounds.Round) -> bool:
        # Samples that were not asked for also count, so the round never overruns the budget.
        missing = self._missing().sum()
        return self._all_asked or not missing or self.samples + missing > current.target.sum()
