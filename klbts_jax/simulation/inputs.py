"""Everything that a run needs, checked and ready for the loop."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..algorithms.protocol import Algorithm, Problem, as_algorithm
from ..algorithms.status import Status
from ..errors import InputError, as_count, as_delta
from ..mdp.checks import is_traced
from ..mdp.dynamics import reward_rounding
from ..mdp.model import MDP, single
from ..mdp.solution import solve
from ..mdp.statistics import count_dtype, count_limit
from .simulator import Simulator, simulator

# Only sample-by-sample tracking comes near this.
MAX_ROUNDS = 10_000_000


class Job(NamedTuple):
    """One run's inputs. The loop takes them with a trailing axis of length R or 1."""

    source: Simulator
    problem: Problem
    algorithm: Algorithm
    budget: Array  # [] counts
    max_rounds: Array  # []
    status: Array  # [] RUNNING, or why the run cannot start


def prepare(mdp: MDP, delta: Any, algorithm: Algorithm, max_samples: Any, max_rounds: Any) -> Job:
    """Concrete arguments that are not valid raise an error. Traced ones give Status.INVALID."""
    unnamed, algorithm = single(mdp), as_algorithm(algorithm).for_instance(mdp)
    for name, value in ("delta", delta), ("max_samples", max_samples):
        if is_traced(value) and jnp.ndim(value):
            raise InputError(f"{name} must be one number: map over several with jax.vmap")
    # A concrete δ has its logarithm taken in float64, so that 1e-300 works in 32-bit mode too.
    log_confidence = -jnp.log(delta) if is_traced(delta) else -np.log(as_delta(delta))
    if is_traced(max_samples):
        budget = jnp.floor(max_samples).astype(count_dtype()).clip(max=count_limit())
    else:
        wanted = count_limit() if max_samples is None else as_count("max_samples", max_samples, 0)
        budget = count_dtype().type(min(wanted, count_limit()))
    rounds = np.int32(min(as_count("max_rounds", max_rounds), 2**31 - 1))
    # With a budget, a tied model is still sampled: its policy and loss bound are of use.
    hopeless = solve(unnamed).ties if max_samples is None else np.zeros(unnamed.rewards.shape, bool)
    source = _simulator(unnamed, algorithm.joint_rewards)
    return Job(source, *_settings(unnamed, log_confidence, algorithm, budget, rounds, hopeless))


_simulator = partial(jax.jit, static_argnums=1)(simulator)


@jax.jit
def _settings(
    mdp: MDP, log_confidence: Array, algorithm: Algorithm, budget: Array, rounds: Array, ties: Array
) -> tuple[Problem, Algorithm, Array, Array, Array]:
    low, high = mdp.reward_range
    slack = 4 * jnp.finfo(mdp.rewards.dtype).eps * jnp.maximum(abs(low), abs(high))
    in_range = (low - slack <= mdp.rewards) & (mdp.rewards <= high + slack)
    valid = jnp.stack(
        [
            (log_confidence > 0) & jnp.isfinite(log_confidence),
            (mdp.discount >= 0) & (mdp.discount < 1),
            (mdp.transitions >= 0).all() & (abs(mdp.transitions.sum(-1) - 1) < 1e-3).all(),
            (in_range | ~mdp.available).all()
            & jnp.isfinite(high - low)
            & mdp.available.any(1).all(),
            (budget >= 0) & (algorithm.tolerance >= 0),
        ]
    ).all()
    tied = ties.any() & jnp.logical_not(algorithm.stops_on_ties)
    blurred = reward_rounding(mdp.reward_range) > 0.01
    endings = [Status.INVALID, Status.PRECISION, Status.TIED]
    status = jnp.select([~valid, blurred, tied], endings, Status.RUNNING)
    anytime = budget < count_limit()
    problem = Problem(
        mdp.discount,
        mdp.available,
        mdp.terminal,
        mdp.reward_range,
        log_confidence.astype(float),
        anytime,
    )
    # One strong dtype for each setting, so that 0, 0.0 and an array share a compilation.
    algorithm = jax.tree.map(lambda leaf: leaf.astype(float), algorithm)
    return problem, algorithm, budget.clip(0), rounds, status.astype("int8")
