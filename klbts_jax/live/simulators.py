"""The three kinds of simulator, each driven a batch at a time."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from ..errors import InputError
from .independence import SharedDrawWatch
from .job import Identifier
from .setting import SampleError

# Samples one batch for a job, and tells it.
Driver = Callable[[Identifier], None]


def batched(simulator: Callable[..., Any], max_batch: int, seed: int) -> Driver:
    """`simulator(states, actions)` on NumPy arrays."""
    watch = SharedDrawWatch()

    def drive(job: Identifier) -> None:
        states, actions = job.ask(max_batch)
        # Copies, because a simulator may well step its arguments in place.
        outcomes = _outcome(simulator(states.copy(), actions.copy()))
        job.tell(states, actions, *outcomes)
        watch.check(job.setting, states, actions, *outcomes)

    return drive


def one_by_one(simulator: Callable[..., Any], max_batch: int, seed: int) -> Driver:
    """`simulator(state, action)` on Python integers."""
    size = 1

    def drive(job: Identifier) -> None:
        nonlocal size
        states, actions = job.ask(size)
        start, outcomes = time.monotonic(), []
        try:
            for state, action in zip(states.tolist(), actions.tolist(), strict=True):
                outcomes.append(_numbers(_outcome(simulator(state, action))))
        finally:
            columns = (
                states[: len(outcomes)],
                actions[: len(outcomes)],
                *np.reshape(outcomes, (-1, 2)).T,
            )
            try:
                job.tell(*columns)
            except SampleError as error:
                job.tell(*(column[: error.position] for column in columns))
                raise
        # About a second a batch keeps progress and checkpoints fresh. Rounds do not depend on it.
        size = min(2 * size, max_batch) if time.monotonic() - start < 1 else max(size // 2, 1)

    return drive


def keyed(simulator: Callable[..., Any], max_batch: int, seed: int) -> Driver:
    """`simulator(key, state, action)` in JAX. A job's sample i has a key of its own."""

    @jax.jit
    def sample(high: Array, low: Array, states: Array, actions: Array) -> Any:
        def one(high: Array, low: Array, state: Array, action: Array) -> Any:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), high), low)
            return _outcome(simulator(key, state, action))

        return jax.vmap(one)(high, low, states, actions)

    def drive(job: Identifier) -> None:
        states, actions = job.ask(max_batch)
        # Few lengths, so few compilations.
        length = min(max_batch, 16 ** max(-(-(len(states) - 1).bit_length() // 4), 2))
        words = (word.astype("uint32") for word in divmod(job.samples + np.arange(length), 2**32))
        padded = (np.pad(x, (0, length - len(x)), mode="edge") for x in (states, actions))
        outcomes = jax.device_get(sample(*words, *padded))
        job.tell(states, actions, *(column[: len(states)] for column in outcomes))

    return drive


KINDS = {"batch": batched, "single": one_by_one, "jax": keyed}


def _outcome(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise InputError("it must return a pair: the reward, and then the next state")
    return returned[0], returned[1]


def _numbers(outcome: tuple[Any, Any]) -> tuple[float, float]:
    try:
        return float(outcome[0]), float(outcome[1])
    except (TypeError, ValueError):
        raise InputError(
            f"the reward and the next state must be one number each: {outcome!r:.80}"
        ) from None
