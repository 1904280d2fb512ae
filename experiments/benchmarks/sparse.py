"""Large sparse models in 64 bits: `solve` against QuantEcon's fastest method, which must reach
the same Bellman residual or 32 units in the last place; memory; the gradient of U; and how a round
of KLB-TS grows with the states."""

import contextlib
import math
import signal
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse

import klbts_jax as kb

from .timing import SEED, first_and_warm, in_new_process, isolated, seconds

Lists = tuple[np.ndarray, np.ndarray, np.ndarray]  # probabilities, next states, rewards
# A method of QuantEcon's is cut off after so many times our own time, or 1 s if that is more.
PATIENCE = 3


def garnet(rng: np.random.Generator, states: int, branching: int = 5) -> Lists:
    targets = rng.integers(states, size=(states, 4, branching))
    return rng.dirichlet(np.ones(branching), (states, 4)), targets, rng.random((states, 4))


def _grid(states: int, edge: str) -> tuple[np.ndarray, np.ndarray]:
    """Four moves, each of which slips to either side with probability 0.1."""
    shape = (math.isqrt(states),) * 2
    x, y = np.unravel_index(np.arange(states), shape)
    steps = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    moves = np.stack([np.ravel_multi_index((x + i, y + j), shape, edge) for i, j in steps], 1)  # type: ignore[call-overload]
    targets = np.stack([np.roll(moves, turn, 1) for turn in (0, 1, -1)], 2)
    return np.tile([0.8, 0.1, 0.1], (states, 4, 1)), targets


def torus(rng: np.random.Generator, states: int) -> Lists:
    return *_grid(states, "wrap"), rng.random((states, 4))


def gridworld(rng: np.random.Generator, states: int, goal: Any = None) -> Lists:
    """One absorbing goal pays 1."""
    (rows, targets), rewards = _grid(states, "clip"), np.zeros((states, 4))
    goal = rng.integers(states) if goal is None else goal
    targets[goal], rewards[goal] = goal, 1
    return rows, targets, rewards


def corner_gridworld(rng: np.random.Generator, states: int) -> Lists:
    """The first action leads towards this goal, which suits solvers that break ties that way."""
    return gridworld(rng, states, states - 1)


def _line(states: int, actions: int) -> np.ndarray:
    return (np.arange(states)[:, None, None] + np.tile([-1, 0, 1], (actions, 1))).clip(
        0, states - 1
    )


def birth_death(rng: np.random.Generator, states: int) -> Lists:
    return rng.dirichlet(np.ones(3), (states, 4)), _line(states, 4), rng.random((states, 4))


def queue(rng: np.random.Generator, states: int) -> Lists:
    """Faster service costs more, and so does a longer queue."""
    service, arrival = np.sort(rng.uniform(0.2, 0.6, 4)), 0.35
    rows = np.stack([service, 1 - arrival - service, np.full(4, arrival)], 1)
    costs = 1000 * np.linspace(0, 1, states)[:, None] ** 2 + service**2
    return np.tile(rows, (states, 1, 1)), _line(states, 4), -costs


def riverswim(_: np.random.Generator, states: int) -> Lists:
    rows, rewards = np.tile([[1, 0, 0], [0.1, 0.6, 0.3]], (states, 1, 1)), np.zeros((states, 2))
    rows[-1, 1], rewards[0, 0], rewards[-1, 1] = (0.7, 0, 0.3), 0.05, 1
    return rows, _line(states, 2), rewards


MODELS: list[Callable[..., Lists]] = [
    garnet,
    torus,
    gridworld,
    corner_gridworld,
    birth_death,
    queue,
    riverswim,
]
CASES = [(model, 40_000, (0.95, 0.99, 0.999)) for model in MODELS] + [
    (garnet, 10**6, (0.95, 0.999)),
    (torus, 10**6, (0.95,)),
    (torus, 250_000, (0.999,)),
    (gridworld, 10**6, (0.95,)),
    (gridworld, 250_000, (0.999,)),
    (birth_death, 10**6, (0.999,)),
    (queue, 10**6, (0.95, 0.999)),
    (riverswim, 10**6, (0.99,)),
]


def _within(limit: float, call: Callable[[], Any]) -> float:
    """The seconds that `call` takes, or infinity if they pass `limit`."""

    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    with contextlib.suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, limit)
        taken = seconds(call)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return taken
    return math.inf


def _quantecon(lists: Lists, discount: float) -> Any:
    from quantecon.markov import DiscreteDP

    probabilities, targets, rewards = lists
    pairs = np.indices(rewards.shape).reshape(2, -1)
    entries = np.arange(rewards.size).repeat(targets.shape[2]), targets.ravel()
    rows = scipy.sparse.csr_matrix((probabilities.ravel(), entries), (rewards.size, len(rewards)))
    rows.eliminate_zeros()
    return DiscreteDP(rewards.ravel(), rows, discount, *pairs)


def compare(model: Callable[..., Lists], states: int, discounts: tuple[float, ...]) -> list[dict]:
    jax.config.update("jax_enable_x64", True)
    for method in ("mpi", "pi", "vi"):  # compiles QuantEcon's loops
        _quantecon(model(np.random.default_rng(0), 100), 0.5).solve(method)
    lists = model(np.random.default_rng(SEED), states)
    return [_compare(model, lists, discount) for discount in discounts]


def _compare(model: Callable[..., Lists], lists: Lists, discount: float) -> dict:
    mdp, peer = kb.MDP.from_outcomes(*lists, discount), _quantecon(lists, discount)
    repeats = 3 if mdp.num_states < 10**5 else 1
    values = np.array(kb.solve(mdp).values)
    ours = min(seconds(lambda: jax.block_until_ready(kb.solve(mdp))) for _ in range(repeats))
    residual = np.ptp(peer.bellman_operator(values) - values)
    # So near to rounding QuantEcon's test passes only by luck, which would flatter us.
    allowed = max(residual, 32 * np.spacing(abs(values).max()))
    options = {"epsilon": allowed * discount / (1 - discount), "max_iter": 10**9}
    fastest, theirs = "none in time", max(PATIENCE * ours, 1)
    # On a garnet the LU factors fill in, and a single one, which cannot be cut off, takes minutes.
    for method in ("mpi", "vi") if model is garnet else ("mpi", "pi", "vi"):
        for _ in range(repeats):
            taken = _within(max(theirs, 1), partial(peer.solve, method, **options))
            if taken < theirs:
                fastest, theirs = method, taken
            if taken > 1.5 * theirs:
                break
    return {
        "model": model.__name__.replace("_", "-"),
        "states": mdp.num_states,
        "discount": discount,
        "residual_over_largest_value": residual / abs(values).max(),
        "seconds": ours,
        "quantecon_fastest": fastest,
        "quantecon_seconds_at_least": theirs,
        "ratio_at_least": theirs / ours,
    }


def _garnet(states: int, branching: int, discount: float) -> kb.MDP:
    return kb.MDP.from_outcomes(*garnet(np.random.default_rng(SEED), states, branching), discount)


def _save(path: str) -> None:
    kb.save(_garnet(10**6, 5, 0.99), path)


def load_and_solve(path: str) -> dict:
    taken = seconds(lambda: jax.block_until_ready(kb.solve(kb.load(path))))
    return {"load_and_solve": "a garnet of 1,000,000×4×5", "seconds": taken}


def gradient(model: Callable[..., Lists], discount: float) -> dict:
    jax.config.update("jax_enable_x64", True)
    mdp = kb.MDP.from_outcomes(*model(np.random.default_rng(SEED), 317**2), discount)
    both = jax.jit(jax.value_and_grad(kb.upper_bound))
    solving, bound = (
        first_and_warm(lambda call=call: jax.block_until_ready(call(mdp)), 3)["seconds"]  # type: ignore[misc]
        for call in (kb.solve, both)
    )
    if not np.isfinite(both(mdp)[0]):
        raise RuntimeError("this model has a tie: choose another --seed")
    return {
        "model_of_100,489_states": model.__name__.replace("_", "-"),
        "discount": discount,
        "solve_seconds": solving,
        "bound_and_gradient_seconds": bound,
        "ratio": bound / solving,
    }


def round_seconds(states: int) -> float:
    """The mean time of a round after the second, in one run that spends 2^52 samples."""
    mdp = _garnet(states, 3, 0.9)

    def run(limit: int) -> int:
        results = kb.simulate(mdp, 0.1, 1, max_samples=2**52, max_rounds=limit, progress=False)
        return results.rounds.item()

    short, long = (first_and_warm(partial(run, limit), 3)["seconds"] for limit in (2, 100))
    return (long - short) / (run(100) - 2)


def measure() -> list[dict]:
    rows = [row for case in CASES for row in in_new_process(compare, *case)]
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(_save, f"{folder}/garnet.npz")
        rows.append(isolated(load_and_solve, f"{folder}/garnet.npz"))
    rows += [in_new_process(gradient, model, 0.99) for model in (garnet, torus, birth_death)]
    times = {states: in_new_process(round_seconds, states) for states in (1000, 10**4, 10**5)}
    return rows + [
        {"states": states, "round_seconds": taken, "over_a_tenth": taken / times[states // 10]}
        for states, taken in list(times.items())[1:]
    ]
