"""An algorithm's rounds on one job's samples, called from Python."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from ..algorithms.composing import Compose, RuleBased
from ..algorithms.names import named_algorithm
from ..algorithms.protocol import Algorithm, Decision, as_algorithm
from ..algorithms.residual import ResidualTS
from ..errors import InputError
from ..simulation.forecast import carry_on, stopping_time
from ..simulation.round import as_task, opening
from ..simulation.status import Status
from .ledger import Ledger
from .setting import Setting

_MOST_FORECAST_ROUNDS = 100
_opening = jax.jit(opening)


class Round(NamedTuple):
    """What an algorithm made of a ledger."""

    state: Any
    decision: Decision  # in NumPy
    status: Status
    target: np.ndarray  # [S,A] the counts at which the round ends


def decide(
    algorithm: Algorithm, setting: Setting, state: Any, ledger: Ledger, budget: int | None
) -> Round:
    """One step from `state`, or from the start if that is None."""
    first, (last, _) = _steps(algorithm, setting, state, ledger, budget, 1)
    decision, status, wanted = jax.device_get((last.decision, last.status, first.decision.request))
    # The first request stands until it is met, whatever samples were held or lost.
    owed = (wanted - ledger.visits).clip(0) * (status == Status.RUNNING)
    fits = budget is None or ledger.visits.sum() + owed.sum() <= budget
    request = owed if owed.any() and fits else decision.request
    return Round(last, decision, Status(status), ledger.visits + request)


def forecast(algorithm: Algorithm, setting: Setting, state: Any, ledger: Ledger) -> float:
    """The total on stopping, if later samples repeat the frequencies seen so far."""
    if (setting.sampled & (ledger.visits == 0)).any():
        return math.inf
    if isinstance(algorithm, RuleBased) and algorithm.parts()[2] != "rounds":
        algorithm, state = Compose(*algorithm.parts()[:2]), None
    return stopping_time(*_steps(algorithm, setting, state, ledger, None, _MOST_FORECAST_ROUNDS)[1])


def _steps(
    algorithm: Algorithm, setting: Setting, state: Any, ledger: Ledger, budget: Any, rounds: int
) -> tuple[Any, Any]:
    with jax.enable_x64():
        task = as_task(setting.problem(), algorithm, budget)
        task = task._replace(problem=task.problem._replace(anytime=np.True_))
        first, seen = _opening(task), ledger.statistics()
        return first, carry_on(task, state or first, seen, seen.visits, rounds)


def as_live_algorithm(algorithm: Any, epsilon: float, shape: tuple[int, ...]) -> RuleBased:
    """The algorithm, or one's name, checked against ε and the shape [S,A]."""
    if algorithm is None:
        return ResidualTS(epsilon)
    named = isinstance(algorithm, str)
    algorithm = named_algorithm(algorithm, epsilon) if named else as_algorithm(algorithm)
    if not isinstance(algorithm, RuleBased):
        raise InputError(f"algorithm must be ResidualTS(), KLBTS() or a Compose, not {algorithm!r}")
    if epsilon not in (0, algorithm.tolerance):
        raise InputError(
            f"epsilon is {epsilon:g}, but the algorithm's is {algorithm.tolerance:g}: only "
            "ResidualTS's stopping rule takes one, and then both must agree"
        )
    if any(np.shape(leaf) not in ((), shape) for leaf in jax.tree.leaves(algorithm)):
        raise InputError(f"the algorithm's allocation must have shape {shape}")
    return algorithm
