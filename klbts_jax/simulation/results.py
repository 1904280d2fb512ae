"""What is reported of a run, simulated or live. Datasets and files take their form from here."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from .round import Round
from .status import Status

# A variable's dimensions in one run, and its type in datasets and files. Only a simulation knows
# the true `loss`, and so whether the policy is `correct`.
SCHEMA: dict[str, tuple[tuple[str, ...], str]] = {
    "samples": ((), "<i8"),
    "stopped": ((), "?"),
    "status": ((), "i1"),
    "correct": ((), "?"),
    "loss": ((), "<f8"),
    "loss_bound": ((), "<f8"),
    "rounds": ((), "<i4"),
    "policy": (("state",), "<i4"),
    "visits": (("state", "action"), "<i8"),
    "contenders": (("state", "action"), "?"),
}
# Those that are always kept, with their dimensions.
VARIABLES = {name: dims for name, (dims, _) in SCHEMA.items() if "action" not in dims}


def dimensions(name: str, horizon: int | None) -> tuple[str, ...]:
    """Those of the variable `name` in one run. With a horizon, the policy is by step."""
    return ("step",) * bool(horizon and name in ("policy", "contenders")) + SCHEMA[name][0]


class Trace(NamedTuple):
    """A run's first T rounds. Rounds that it did not take hold zeros."""

    visits: Array  # [T,S,A] counts after the round
    allocation: Array  # [T,S,A] the proportions then tracked
    statistic: Array  # [T] the stopping statistic


class Run(NamedTuple):
    """How a run stands or ended."""

    policy: Any  # [S], or [H,S] with a horizon
    samples: Any  # [] τ if the run stopped, and otherwise what it used
    visits: Any  # [S,A]
    stopped: Any  # [] whether it met its stopping rule
    status: Any  # [] a `Status`
    rounds: Any  # []
    loss_bound: (
        Any  # [] on the policy's loss in any state or from the start, with probability 1 − δ
    )
    contenders: Any  # [...,S,A] actions that may still be better than the policy's
    trace: Trace | None = None

    @property
    def settled(self) -> Any:
        """[...,S] mask of the states whose action is known to be optimal."""
        return ~self.contenders.any(-1)


def report(last: Round, visits: Any) -> Run:
    """The result after the round `last`, with the counts `visits` [S,A]."""
    return Run(
        policy=last.decision.policy,
        samples=visits.sum((0, 1)).astype(int),
        visits=visits.astype(int),
        stopped=last.status == Status.STOPPED,
        status=last.status,
        rounds=last.number,
        loss_bound=last.decision.loss_bound,
        contenders=last.decision.contenders,
    )


def status_attributes() -> dict[str, Any]:
    """The names of the status codes, by the CF convention for flags."""
    meanings = " ".join(status.name.lower() for status in Status)
    return {"flag_values": np.array(list(Status), "int8"), "flag_meanings": meanings}
