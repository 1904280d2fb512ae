"""ResidualTS on practitioners' jobs: mean samples, with each answer checked on the exact model."""

import time
from collections.abc import Callable
from functools import partial

import klbts_jax as kb

from .models import blackjack, coins, engines, inventory, routing
from .timing import SEED, isolated

# The model, ε, δ, where the loss is taken, and the most samples that the job should take.
JOBS: dict[str, tuple[Callable[[], kb.MDP], float, float, str, float]] = {
    "inventory": (partial(inventory, discount=0.95), 4.18, 0.05, "worst", 7e6),
    "engines": (partial(engines, discount=0.99), 0.72, 0.05, "worst", 6e5),
    "routing": (partial(routing, discount=0.95, start=0), 0.1, 0.05, "start", 8e7),
    "12 steps": (partial(inventory, discount=1, horizon=12, start=0), 2.6, 0.05, "start", 1e7),
    "blackjack": (blackjack, 0.02, 0.05, "start", 5e6),
    "FrozenLake": (partial(kb.load, "gym:FrozenLake-v1", discount=0.9), 0.01, 0.1, "worst", 9e5),
    "CliffWalking": (partial(kb.load, "gym:CliffWalking-v1", discount=0.9), 0.1, 0.1, "start", 4e6),
} | {
    f"coins at {discount}": (partial(coins, discount), 0.05, 0.05, "worst", 150_000)
    for discount in (0.9, 0.999, 1)
}


def job(name: str, runs: int = 10) -> dict:
    model, epsilon, delta, loss, limit = JOBS[name]
    results = kb.simulate(model(), delta, runs, SEED, kb.ResidualTS(epsilon, loss), progress=False)
    return {
        "job": name,
        "epsilon": epsilon,
        "loss": loss,
        "mean_samples": float(results.samples.mean()),
        "limit": limit,
        "certified": int((results.stopped & results.correct).sum()),
        "runs": runs,
    }


def large(room: int = 100) -> dict:
    mdp, algorithm = routing(room, discount=0.95, start=0), kb.ResidualTS(0.1, "start")
    kb.simulate(mdp, 0.05, 1, SEED, algorithm, max_rounds=1, progress=False)
    start = time.perf_counter()
    result = kb.simulate(mdp, 0.05, 1, SEED, algorithm, progress=False).squeeze()
    return {
        "states": mdp.num_states,
        "samples": int(result.samples),
        "certified": bool(result.stopped & result.correct),
        "rounds": int(result.rounds),
        "seconds_a_round": (time.perf_counter() - start) / int(result.rounds),
    }


def measure() -> list[dict]:
    return [*map(job, JOBS), isolated(large)]
