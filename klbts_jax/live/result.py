"""What a job's samples say of one policy, as fields and as a short report."""

import dataclasses
import decimal
import functools
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from ..algorithms.component import Objective
from ..mdp.model import MDP
from ..simulation.status import Status
from .evidence import Evidence, first_step

if TYPE_CHECKING:
    import pandas as pd

    from .job import Identifier

_SHOWN = 6  # states, and pairs to collect
_TRIVIAL = " (no better than the reward range gives)"


@dataclasses.dataclass(frozen=True, repr=False)
class Identification:
    """A policy and its certificate, in the user's units. `print` gives a short report.

    With probability 1 − δ, all of its bounds are true. They are computed when first read. With a
    horizon, "..." is the steps [H].
    """

    policy: np.ndarray  # [...,S] indices
    samples: int
    stopped: bool  # whether the policy is certified to within ε
    status: Status
    loss_bound: float  # on V* − V^policy, from the start or in every state
    contenders: np.ndarray  # [...,S,A] actions that may be better
    visits: np.ndarray  # [S,A]
    job: "Identifier"  # to go on from here
    _evidence: Evidence
    _goal: tuple[float, Objective]
    notes: tuple[str, ...] = ()  # what was assumed, and why any bound is withheld
    _plans: bool = False  # whether the report says what to collect

    @property
    def settled(self) -> Any:
        """[...,S] mask of the states whose action is known to be optimal."""
        return ~self.contenders.any(-1)

    @functools.cached_property
    def actions(self) -> dict[Any, Any]:
        """The policy in the user's names. With a horizon, each state has a list by step."""
        states, actions = self._evidence.setting.labels
        return dict(zip(states, np.fromiter(actions, object)[self.policy.T].tolist(), strict=True))

    @property
    def value(self) -> Any:
        """The policy's value in the fitted model: a number with a start, and otherwise [S]."""
        return self._at_start(self._proof.values)

    @property
    def value_bounds(self) -> np.ndarray:
        """Lower and upper bounds on its true value: [2] with a start, and otherwise [2,S]."""
        return self._at_start(self._proof.value_bounds)

    @property
    def value_range(self) -> np.ndarray:
        """[2] the bounds that the reward range alone gives. No others are ever wider."""
        return self._proof.value_range.reshape(2, -1)[:, 0]

    @property
    def q_bounds(self) -> np.ndarray:
        """[2,...,S,A] lower and upper bounds on Q*, and −inf where an action is not available."""
        return self._proof.q_bounds

    @property
    def mdp(self) -> MDP:
        """The fitted model. A pair with no samples stays where it is, for the least reward."""
        return self._evidence.fitted[0]

    @functools.cached_property
    def to_collect(self) -> "pd.DataFrame":
        """A forecast of the further `samples` by `state` and `action` that would certify ε.

        With ε = 0 it aims at half the loss bound. The largest counts come first.
        """
        import pandas as pd

        setting, wanted = self._evidence.setting, np.zeros(self.visits.shape)
        # At γ = 1, no sample bounds what an unlisted state is worth.
        if not (self.stopped or (setting.other_states and setting.problem.episodic)):
            needs = self._evidence.needs(self.policy, self._aim, self._goal[1])
            needs = np.where(needs < 2**62, needs, 2 * self.visits + 1)
            wanted = (np.ceil(needs) - self.visits) * setting.problem.wanted
        pairs = np.argsort(-wanted, axis=None, kind="stable")[: (wanted > 0).sum()]
        states, actions = (
            [labels[i] for i in indices]
            for labels, indices in zip(setting.labels, divmod(pairs, setting.shape[1]), strict=True)
        )
        samples = wanted.ravel()[pairs].astype(np.int64)
        return pd.DataFrame({"state": states, "action": actions, "samples": samples})

    def __repr__(self) -> str:
        setting, (epsilon, objective) = self._evidence.setting, self._goal
        goal = f"within {epsilon:g}{' of the value' * objective.relative}" if epsilon else "optimal"
        where = "from the start" if objective.loss == "start" else "in every state"
        trivial = _TRIVIAL * int(self.loss_bound >= (1 - 1e-9) * setting.problem.largest_loss)
        live = ~setting.problem.terminal
        settled = np.atleast_2d(self.settled)[0, live].sum()
        shown = list(itertools.islice(itertools.compress(self.actions.items(), live), _SHOWN))
        first = bool(setting.problem.horizon)
        policy = ", ".join(f"{_text(s)} -> {_text(a[0] if first else a)}" for s, a in shown)
        lines = [
            f"{'Certified' if self.stopped else 'Not certified'} as {goal}, "
            f"from {self.samples:,} samples. With probability 1 - {setting.delta:g}:",
            f"  loss     at most {_outward(self.loss_bound, True)} {where}{trivial}",
            f"  value    {self._value_in_words()}",
            f"  settled  {settled:,} of {live.sum():,} states, whose action is optimal",
            f"Policy{' at step 0' * first}: {policy}{', ...' * int(live.sum() > _SHOWN)}",
        ]
        if self._plans and len(table := self.to_collect):
            rows = table[: _SHOWN // 2].itertuples(index=False)
            most = "; ".join(f"{n:,} of state {_text(s)}, action {_text(a)}" for s, a, n in rows)
            lines.append(
                f"For a loss of {self._aim:.4g}, collect about {sum(table.samples.tolist()):,} "
                f"more samples of {len(table):,} pairs. The most: {most}"
            )
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    @property
    def _proof(self) -> Any:
        return self._evidence.certificate(self.policy)

    @property
    def _aim(self) -> float:
        """The loss that `to_collect` is for."""
        problem, (aim, objective) = self._evidence.setting.problem, self._goal
        if objective.relative:
            sizes = abs(first_step(problem, self._proof.values, objective.loss == "start"))
            aim *= float(np.min(sizes, where=sizes > 0, initial=np.inf))
        if 0 < aim < np.inf:
            return aim
        return self.loss_bound / 2 if self.loss_bound < np.inf else np.ptp(problem.reward_range)

    def _at_start(self, values: np.ndarray) -> Any:
        found = first_step(self._evidence.setting.problem, values)
        return found if found.ndim else float(found)

    def _value_in_words(self) -> str:
        setting, value, (low, high) = self._evidence.setting, self.value, self.value_bounds
        where = "from the start"
        if setting.problem.start is None:
            state = int(setting.problem.terminal.argmin())
            value, low, high = value[state], low[state], high[state]
            where = f"in state {_text(setting.labels[0][state])}"
        trivial = np.isclose([low, high], self.value_range, rtol=1e-9, atol=0)
        ends = [_outward(x, up) + _TRIVIAL * int(trivial[up]) for up, x in enumerate((low, high))]
        if trivial.all():
            ends[0] = _outward(low, False)
        return f"between {ends[0]} and {ends[1]} {where}, estimated at {value:.6g}"


def _outward(bound: float, up: Any) -> str:
    """Six digits, rounded so that the bound stays true."""
    context = decimal.Context(6, decimal.ROUND_CEILING if up else decimal.ROUND_FLOOR)
    return f"{float(context.create_decimal(f'{bound:.13g}')) + 0:.6g}"


def _text(label: Any) -> str:
    """A label on one line, with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in f"{label!r:.40}")
