"""Where the local search starts, and how its lanes are filled.

Weights are [SA] throughout. An infinite one keeps its pair as it is.
"""

import jax
import numpy as np

from .alternatives import Pool, pool_of
from .laws import Laws
from .search import Lanes, descend

# Each exploration tries this many states as the lure and as the trap.
_TARGETS = 8
# Random starts for each rival, from the large MDP's few to the small one's many.
_RANDOM_STARTS = 8, 48


def _lanes(laws: Laws, rivals: np.ndarray, weights: np.ndarray) -> Lanes:
    """One lane for each of `rivals` [L], with `weights` [SA]."""
    pairs, mdp, each = laws.changed(rivals), laws.mdp, np.ones(len(rivals))
    tables = laws.probabilities, laws.payments, np.where(laws.sampled, weights, np.inf)
    rows = [np.moveaxis(table[pairs], 0, -1) for table in tables]
    numbers = laws.gaps[rivals], each * mdp.discount, each * laws.magnitude
    return Lanes._make([*rows, rivals // mdp.num_actions, *numbers])


def _search(laws: Laws, weights: np.ndarray, rivals: np.ndarray, starts: np.ndarray) -> Pool:
    """The alternatives reached from `starts` [N,J,M], in chunks whose size only the shape sets."""
    width = int(np.clip(2**15 // starts[0].size, 8, min(64, 8 * len(weights))))
    # A free row would leave the multiplier undefined, so it gets a negligible price.
    weights = np.maximum(weights, max(1e-9 * weights[weights > 0].min(), 1e-40))
    chunks = [np.arange(i, i + width) % len(rivals) for i in range(0, len(rivals), width)]
    ends = [
        descend(laws.layout, _lanes(laws, rivals[i], weights), np.moveaxis(starts[i], 0, -1))
        for i in chunks
    ]
    rows, valid = (
        np.concatenate(x, -1)[..., : len(rivals)] for x in zip(*jax.device_get(ends), strict=True)
    )
    return pool_of(laws, rivals[valid], np.moveaxis(rows, -1, 0)[valid])


def _starts(
    laws: Laws,
    weights: np.ndarray,
    rivals: np.ndarray,
    targets: np.ndarray,
    kinds: np.ndarray,
    budget: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Rows [N,J,M] with mass moved to some atoms, seen or not, at a cost of about `budget` [N].

    Kind 0 makes the state `targets` a lure, which stays put and pays well, and sends the rival
    there. Kind 1 makes it a trap, and sends π* there. Kind 2 moves it and others at random.
    """
    layout, pairs = laws.layout, laws.changed(rivals)
    slots, kind, target = np.arange(layout.states + 1), kinds[:, None], targets[:, None]
    entry = np.where(kind == 0, layout.states, rivals[:, None] // laws.mdp.num_actions)
    some = rng.random(pairs.shape) < rng.random(kind.shape)
    moved = np.where(kind == 2, some, slots == entry) | (slots == target)
    stray = (kind == 2) & (rng.random(pairs.shape) < 0.5)
    target = np.where(stray, rng.integers(layout.states, size=pairs.shape), target)
    high = np.where(kind == 2, rng.integers(2, size=pairs.shape), kind == 0)
    atoms = np.arange(laws.payments.shape[1])
    extreme = atoms == (target * layout.payments + high * (layout.payments > 1))[..., None]
    if layout.coin:
        extreme |= atoms == (layout.states + high)[..., None]
    spent = budget[:, None] * rng.uniform(0.3, 1, pairs.shape) / np.maximum(weights[pairs], 1e-200)
    share = -np.expm1(-np.sqrt(spent.clip(max=16)))
    share = (share * moved * laws.sampled[pairs] * (weights[pairs] < np.inf))[..., None]
    return (1 - share) * laws.probabilities[pairs] + share * extreme


def explore(laws: Laws, weights: np.ndarray, pool: Pool | None, rng: np.random.Generator) -> Pool:
    """Each rival's closest alternative among those reached from fresh starts."""
    rivals, states = laws.rivals, laws.layout.states
    found = _search(laws, weights, rivals, laws.probabilities[laws.changed(rivals)])
    prices = np.where(weights < np.inf, weights, 0)
    known = found if pool is None else found.join(pool)
    budgets = np.ones(len(weights))
    np.minimum.at(budgets, known.pairs[:, -1], known.costs(prices))
    count = min(states, _TARGETS)
    random = int(np.clip(2**16 // laws.search_size, *_RANDOM_STARTS))
    kinds = np.repeat([0, 1, 2], [count, count, random])
    block = max(1, 2**21 * len(rivals) // (len(kinds) * laws.search_size))
    for some in np.split(rivals, range(block, len(rivals), block)):
        # States whose optimal pair is sampled little are the cheapest to turn into either.
        noise = rng.exponential(size=(len(some), states))
        order = np.argsort(noise * (prices[laws.optimal] + 1e-200), axis=1)
        targets = order[:, np.arange(len(kinds)) % count].ravel()
        each = np.repeat(some, len(kinds))
        starts = _starts(
            laws, weights, each, targets, np.tile(kinds, len(some)), budgets[each], rng
        )
        found = found.join(_search(laws, weights, each, starts))
        found = found.take(found.closest(prices))
    return found


def refine(laws: Laws, weights: np.ndarray, pool: Pool) -> Pool:
    """The alternatives reached from those of `pool`."""
    return _search(laws, weights, pool.pairs[:, -1], pool.rows) if len(pool.rows) else pool
