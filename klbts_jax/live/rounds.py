"""An algorithm's rounds on one job's samples, called from Python."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..algorithms.names import named_algorithm
from ..algorithms.protocol import Decision, Problem, as_algorithm
from ..algorithms.residual import ResidualTS
from ..algorithms.rules import Compose, RuleBased
from ..algorithms.status import Status, status_after, within_budget
from ..errors import InputError
from ..mdp.statistics import Statistics, count_limit
from .ledger import Ledger
from .setting import Setting

_MOST_FORECAST_ROUNDS = 100


class Round(NamedTuple):
    """What an algorithm made of a ledger."""

    state: Any
    decision: Decision  # of one run, in NumPy
    status: Status
    target: np.ndarray  # [S,A] the counts at which the round ends


def decide(
    algorithm: RuleBased, setting: Setting, state: Any, ledger: Ledger, budget: int | None
) -> Round:
    """One step from `state`, or from the start if that is None."""
    with jax.enable_x64():
        limit = np.array([count_limit() if budget is None else min(budget, count_limit())], float)
        known = algorithm, setting.problem()
        start, first = _init(*known)
        state = start if state is None else state
        state, *outputs = _step(*known, state, first, ledger.statistics(), limit)
        decision, status, request = jax.device_get(outputs)
    return Round(state, decision, Status(status[0]), ledger.visits + request[..., 0])


def forecast(algorithm: RuleBased, setting: Setting, state: Any, ledger: Ledger) -> float:
    """The total on stopping, if later samples repeat the frequencies seen so far."""
    if (setting.sampled & (ledger.visits == 0)).any():
        return math.inf
    sampling, stopping, tracking = algorithm.parts()
    if tracking != "rounds":
        algorithm, state = Compose(sampling, stopping), None
    for _ in range(_MOST_FORECAST_ROUNDS):
        state, _, status, target = decide(algorithm, setting, state, ledger, None)
        if status != Status.RUNNING:
            break
        ledger = ledger.scaled_to(target)
    return float(ledger.visits.sum()) if status == Status.STOPPED else math.inf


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


def _for_one_run(algorithm: RuleBased) -> RuleBased:
    return jax.tree.map(lambda leaf: leaf[..., None], algorithm)


@jax.jit
def _init(algorithm: RuleBased, problem: Problem) -> tuple[Any, Array]:
    return _for_one_run(algorithm).init(problem)


@jax.jit
def _step(
    algorithm: RuleBased,
    problem: Problem,
    state: Any,
    first: Array,
    statistics: Statistics,
    budget: Array,
) -> tuple[Any, ...]:
    state, decision = _for_one_run(algorithm).step(problem, state, statistics)
    # The first request stands until it is met, whatever samples were held or lost.
    owed = jnp.maximum(first - statistics.visits, 0)
    decision = decision._replace(request=jnp.where(owed.any(), owed, decision.request))
    status = status_after(decision, statistics.samples, budget)
    return (
        state,
        decision,
        status,
        within_budget(decision.request, (budget - statistics.samples).clip(0)),
    )
