"""Ask and tell, for simulators that run elsewhere."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..algorithms.component import Objective
from ..algorithms.composing import Compose, RuleBased
from ..algorithms.names import named_algorithm
from ..algorithms.protocol import Algorithm
from ..algorithms.residual import ResidualStopping, ResidualTS, as_epsilon
from ..errors import InputError, as_count
from ..formats.atomic import locked
from ..mdp.known import Known, as_known
from ..mdp.ledger import Samples
from ..simulation.status import Status
from . import checkpoint, storage
from .batch import Batch
from .declarations import check_unchanged
from .engine import Engine, first_of
from .labels import Space, from_spellings
from .rounds import as_live_algorithm
from .setting import Setting, as_setting

DEFAULT_BATCH = 65_536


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
        states, actions: lists of any hashable values, to use in place of indices throughout.
        start, horizon: as for `MDP`. With a start, the default algorithm takes the loss there.
        algorithm: `ResidualTS(epsilon)` by default, or any `Algorithm` but an oracle, or a name.
        reward_range: (lowest, highest) reward that the simulator can ever pay. By default (0, 1),
            or else the range of the `known` rewards.
        available, terminal, state_names, action_names: as for `MDP`.
        known: a `Known`. Its tables and layout stand in for the shape, the labels and the masks.
        max_samples: a budget, which counts every sample told. It, ε and `known` can be set later.
        seed: for the keys that the algorithm gets.

    >>> rng = np.random.default_rng(0)
    >>> job = Identifier(num_states=1, num_actions=2, discount=0.5, delta=0.1)
    >>> while not job.done:
    ...     states, actions = job.ask()
    ...     rewards = rng.random(len(states)) < 0.2 + 0.6 * actions
    ...     job.tell(states, actions, rewards, next_states=states)
    >>> job.result().policy.tolist()
    [1]
    """

    # Assigning `delta`, say, must fail and not be ignored.
    __slots__ = "_batch", "_engine", "_saves", "_width"

    def __init__(
        self,
        num_states: int | None = None,
        num_actions: int | None = None,
        discount: float | None = None,
        delta: float | None = None,
        epsilon: float = 0.0,
        *,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
        start: Any = None,
        horizon: int | None = None,
        algorithm: Algorithm | str | None = None,
        reward_range: Any = None,
        available: Any = None,
        terminal: Any = None,
        known: Known | None = None,
        max_samples: int | None = None,
        state_names: Iterable[Any] | None = None,
        action_names: Iterable[Any] | None = None,
        seed: int = 0,
    ) -> None:
        known = as_known(known)
        layout = {
            "states": states,
            "actions": actions,
            "available": available,
            "terminal": terminal,
        }
        states, actions, available, terminal = (
            known.layout.get(k) if x is None else x for k, x in layout.items()
        )
        rows, columns = known.shape
        spaces = (
            Space("state", rows if num_states is None else num_states, states),
            Space("action", columns if num_actions is None else num_actions, actions),
        )
        given = reward_range, available, terminal, (state_names, action_names)
        setting = as_setting(spaces, discount, delta, *given, start, horizon, known)
        algorithm = as_live_algorithm(algorithm, as_epsilon(epsilon), setting.problem)
        self._engine = Engine(setting, algorithm, as_seed(seed))
        self._batch = Batch(setting.problem.available.size)
        self._width = 1  # the `max_batch` of the last `ask`
        self._saves: list[str] = []
        self.known, self.max_samples = known, max_samples

    @property
    def setting(self) -> Setting:
        """What is known of the MDP, and δ."""
        return self._engine.setting

    @property
    def algorithm(self) -> Algorithm:
        return self._engine.algorithm

    @property
    def epsilon(self) -> float:
        """The loss to certify. Lower it to go on after stopping."""
        return float(self.algorithm.tolerance)

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        algorithm: Any = self.algorithm
        if type(algorithm) is ResidualTS:
            algorithm = dataclasses.replace(algorithm, epsilon=value)  # type: ignore[type-var]
        elif isinstance(algorithm, RuleBased) and type(algorithm.parts()[1]) is ResidualStopping:
            sampling, stopping, tracking = algorithm.parts()
            stopping = dataclasses.replace(stopping, epsilon=value)  # type: ignore
            algorithm = Compose(sampling, stopping, tracking)
        else:
            raise InputError("only with ResidualTS's stopping rule can epsilon be changed")
        self._engine.change(algorithm=algorithm)

    @property
    def max_samples(self) -> int | None:
        """The budget. Raise it to go on after it is spent."""
        return self._engine.budget

    @max_samples.setter
    def max_samples(self, value: int | None) -> None:
        self._engine.change(budget=None if value is None else as_count("max_samples", value, 0))

    @property
    def known(self) -> Known:
        """The declarations. New ones are checked against the samples so far."""
        return self._engine.known

    @known.setter
    def known(self, value: Known) -> None:
        self._engine.declare(as_known(value))

    @property
    def samples(self) -> int:
        """How many samples have been told, with those that wait for the rest of their batch."""
        return self._engine.samples + self._batch.held

    @property
    def outstanding(self) -> tuple[np.ndarray, np.ndarray]:
        """The states and actions that have been asked for, and neither told nor abandoned."""
        return self.setting.labelled(self._batch.outstanding)

    @property
    def done(self) -> bool:
        """Whether there is nothing left to ask: see `result().stopped` for why."""
        return self._engine.status() != Status.RUNNING

    @property
    def remaining(self) -> float:
        """A forecast of the samples left before stopping, if they repeat the frequencies so far.

        It is infinite until every pair has a sample, and rough until the gaps are seen.
        """
        return max(self._engine.remaining() - self._batch.held, 0.0)

    def ask(self, max_batch: int = DEFAULT_BATCH) -> tuple[np.ndarray, np.ndarray]:
        """The states and actions to sample next, at most `max_batch`, and none once `done`.

        Asking again before telling gives the same batch, so split one batch between workers.
        Once part of it is told, tell the rest or `abandon` it before asking again.
        """
        size = as_count("max_batch", max_batch)
        self._refuse_if_partly_told()
        outstanding = self._batch.outstanding
        # What was handed out may be running, so a batch can grow but never shrink.
        if not outstanding.any() or outstanding.sum() == self._width < size:
            np.maximum(outstanding, self._engine.request(size, size), out=outstanding)
            self._width = size
        return self.setting.labelled(first_of(size * (not self.done), outstanding))

    def tell(
        self, states: Any, actions: Any, rewards: Any, next_states: Any, *, asked: bool = True
    ) -> None:
        """Add samples in any order and in any pieces. A piece with a bad one is refused whole.

        Those of the batch count once it is complete. Samples from elsewhere count at once: while
        a batch is outstanding pass `asked=False`, so that they do not take its samples' places.
        """
        here, taken = self.setting.spaces
        if np.isscalar(rewards) or getattr(rewards, "shape", None) == ():
            columns = here.index(states), taken.index(actions), rewards, here.index(next_states)
        else:
            columns = (
                here.indices(states),
                taken.indices(actions),
                rewards,
                here.indices(next_states),
            )
        samples = self._engine.check(*columns)
        if not (asked and self._batch.offer(samples)):
            self._count(samples)
        elif not self._batch.outstanding.any():
            self._close_batch()
        else:
            self._engine.screen(samples)

    def tell_outcomes(self, outcomes: Any, law: int | None = None) -> None:
        """Add observations of a shared law, as indices. With several laws, say which `law`."""
        if not self._engine.declarations.drawn:
            self._engine.declare(self.known, drawn=True)
        samples, indices = self._engine.declarations.samples_of(outcomes, law)
        self._engine.add(samples, len(indices), outcomes=indices)

    def abandon(self) -> None:
        """Give up the outstanding samples, and count the rest of their batch.

        The guarantee holds if they went missing for reasons that are blind to their outcomes.
        """
        if self._batch.held:
            self._engine.change()
        self._close_batch()

    def result(self) -> Identification:
        """The policy and its certificate, from all samples but those of an incomplete batch."""
        run, setting = self._engine.report(), self.setting
        states, actions = setting.labels
        return Identification(
            policy=np.array(run.policy),
            samples=int(run.samples),
            stopped=run.stopped,
            status=run.status,
            loss_bound=float(run.loss_bound),
            settled=run.settled,
            contenders=np.array(run.contenders),
            visits=run.visits,
            actions=dict(
                zip(states, np.fromiter(actions, object)[run.policy.T].tolist(), strict=True)
            ),
            job=self,
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the job. A process killed meanwhile leaves the last save whole.

        Without `overwrite`, this replaces only a save whose samples the job holds.
        """
        with locked(target := storage.file_path(path)):
            self._write(target, overwrite)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        algorithm: Algorithm | None = None,
        *,
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
    ) -> Self:
        """A saved job. One that used anything but ResidualTS or KLBTS needs its `algorithm`.

        It needs its `states` or `actions` unless they are numbers, text, or tuples of those.
        """
        saved = storage.read(source := storage.file_path(path))
        header, used = saved.header, saved.header.get("algorithm")
        try:
            if algorithm is None and used not in ("klbts", "residual"):
                raise InputError(f"pass the algorithm that it used ({used}) as `algorithm`")
            objective = Objective(**header.get("objective", {}))
            names = "reward_range", "max_samples", "state_names", "action_names"
            job = cls(
                *(*saved.available.shape, header["discount"], header["delta"], header["epsilon"]),
                states=from_spellings("state", header) if states is None else states,
                actions=from_spellings("action", header) if actions is None else actions,
                start=header.get("start"),
                horizon=header.get("horizon"),
                algorithm=algorithm or named_algorithm(str(used), header["epsilon"], objective),
                available=saved.available,
                terminal=saved.terminal,
                known=saved.record.known,
                seed=header.get("seed", 0),
                **{name: header[name] for name in names},
            )
            checkpoint.check_same_job(source, saved, job._saved())
            job._take(saved)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be resumed: {error}") from None
        return job

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Catch up with this job's save at `path`. Only its ε, budget and `known` may differ.

        A table of `known` may be added or left out, and changed once a sample contradicts it.
        """
        theirs, ours = storage.read(source := storage.file_path(path)), self._saved()
        if theirs.samples:
            if theirs.available.shape == self.setting.shape and not theirs.header.get("refuted"):
                when = f"{path} was saved: choose a new file, or load it and set job.known"
                check_unchanged(self.setting, theirs.record.known, self.known, when, dropped=False)
            checkpoint.check_same_job(source, theirs, ours)
            if checkpoint.holds(theirs, ours):
                self._take(theirs)
            elif not checkpoint.holds(ours, theirs):
                raise InputError(f"{path} and this job each hold samples that the other lacks")

    def _saved(self) -> storage.Saved:
        return checkpoint.as_saved(self._engine, self._batch, self._saves)

    def _write(self, target: Path, overwrite: bool) -> None:
        saved = self._saved()
        if not overwrite:
            checkpoint.check_nothing_is_lost(target, saved)
        self._saves = saved.header["saves"]
        storage.write(target, saved)

    def _take(self, saved: storage.Saved) -> None:
        self._batch = checkpoint.take_samples(self._engine, saved)
        self._saves = saved.header["saves"]

    def _refuse_if_partly_told(self) -> None:
        if self._batch.held:
            raise InputError(
                f"{self._batch.outstanding.sum():,} samples of the last batch are outstanding: "
                "tell them, or call job.abandon() if they are lost"
            )

    def _close_batch(self) -> None:
        samples, self._batch = self._batch.samples(), Batch(len(self._batch.outstanding))
        self._count(samples)

    def _count(self, samples: Samples) -> None:
        self._engine.add(samples, max(self._width, len(samples.pairs)))


def as_seed(seed: Any) -> int:
    """A seed that fills at most the 63 bits of a key."""
    if (value := as_count("seed", seed, 0)) >= 2**63:
        raise InputError(f"seed must be below 2**63, not {seed}")
    return value
