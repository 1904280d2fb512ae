"""Simulators that the tests of live jobs share."""

import jax
import numpy as np

import klbts_jax as kb

from .. import reference
from ..models import HARD

SHAPE = {"num_states": 2, "num_actions": 2, "discount": 0.8, "delta": 0.1}
BANDIT = {"num_states": 1, "num_actions": 2, "discount": 0.5, "delta": 0.01}
SURE, RANDOM = kb.Known(deterministic=True), kb.Known(deterministic=False)
BEST = reference.solve(HARD.transitions, HARD.rewards, 0.8)[0].tolist()


def numpy_simulator(seed=0, mdp=HARD):
    rng = np.random.default_rng(seed)

    def simulator(states, actions):
        coins = rng.random((*np.shape(states), 2))
        rewards = coins[..., 0] < mdp.rewards[states, actions]
        return 1.0 * rewards, 1 * (coins[..., 1] < mdp.transitions[states, actions, 1])

    return simulator


def jax_simulator(key, state, action):
    coins = jax.random.uniform(key, (2,))
    reward, move = (
        jax.numpy.asarray(x)[state, action] for x in (HARD.rewards, HARD.transitions[..., 1])
    )
    return 1.0 * (coins[0] < reward), 1 * (coins[1] < move)


def failing(fault, after):
    """Works for `after` calls, and then passes its answer through `fault`."""
    inner, served = numpy_simulator(), []

    def simulator(states, actions):
        if len(served) == after:
            return fault(*inner(states, actions))
        served.append(np.size(states))
        return inner(states, actions)

    return simulator, served


def throw(error):
    def fault(*_):
        raise error

    return fault


def serve(job, simulator, batches=np.inf, max_batch=65_536):
    """Ask and tell."""
    while batches and not job.done:
        asked = job.ask(max_batch)
        job.tell(*asked, *simulator(*asked))
        batches -= 1
    return job
