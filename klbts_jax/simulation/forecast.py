"""How many samples an algorithm will need, without drawing any."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from ..algorithms.protocol import Algorithm
from ..algorithms.status import Status
from ..mdp.model import MDP
from .inputs import MAX_ROUNDS, Job, prepare
from .loop import Run, run_together
from .run import DEFAULT_ALGORITHM


def forecast(mdp: MDP, delta: float, algorithm: Algorithm = DEFAULT_ALGORITHM) -> float:
    """The stopping time of `algorithm` if every draw came out at its mean.

    This runs the real sampling and stopping rules, thresholds and all. It is infinite where the
    run would not stop: on ties, or past 2^53 samples.

    >>> round(forecast(MDP([[[1.0], [1.0]]], [[0.2, 0.8]], 0.5), delta=0.1), -2)
    1100.0
    """
    with jax.enable_x64():
        job = prepare(mdp, delta, algorithm, None, MAX_ROUNDS)
        if job.status != Status.RUNNING:
            return math.inf
        result = _without_noise(job)
        return float(result.samples[0]) if result.stopped[0] else math.inf


@jax.jit
def _without_noise(job: Job) -> Run:
    def mean(key: object, stream: Array, count: Array, probability: Array) -> Array:
        return count * probability

    word = jnp.zeros(1, "uint32")
    return run_together((word, word), jax.tree.map(lambda x: x[..., None], job), split=mean)
