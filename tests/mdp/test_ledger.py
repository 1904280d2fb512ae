import collections

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.mdp.ledger import Ledger, Samples


@pytest.mark.parametrize(
    ("states", "reach", "slots"), [(5, 5, 5), (1100, 3, 4), (1100, 13, 16), (1100, 1100, 1100)]
)
def test_sums_match_a_dictionary_however_the_samples_come(states, reach, slots):
    rng, ledger = np.random.default_rng(0), Ledger(states, 2)
    sums, squares = collections.defaultdict(lambda: np.zeros(2)), np.zeros(2 * states)
    for size in 1, 0, 7, 30, 300, 2, 8000, 5:
        pairs = rng.choice([0, 1, 3, 2 * states - 1][: rng.integers(2, 5)], size)
        samples = Samples(
            pairs, rng.random(size), (pairs - rng.integers(reach, size=size)) % states
        )
        ledger.add(samples)
        for pair, reward, next_state in zip(*samples, strict=True):
            sums[pair, next_state] += 1, reward
            squares[pair] += reward**2
    expected = np.array([(*cell, *sums[cell]) for cell in sorted(sums)]).T
    counts = np.zeros((2 * states, states))
    counts[*expected[:2].astype(int)] = expected[2]
    for found in ledger, Ledger.of(ledger.cells()):
        statistics = found.statistics()
        np.testing.assert_allclose(found.cells()[:4], expected)
        assert statistics.counts.weights.shape == (states, 2, slots)
        np.testing.assert_array_equal(statistics.arrivals.reshape(counts.shape), counts)
        np.testing.assert_array_equal(statistics.visits.ravel(), counts.sum(1))
        np.testing.assert_allclose(statistics.rewards, statistics.arrival_rewards.sum(2))
        np.testing.assert_allclose(statistics.squared_rewards.ravel(), squares)


def test_a_row_past_the_limit_is_refused_and_nothing_is_lost():
    ledger = Ledger(20_000, 2)
    ledger.add(Samples(np.array([3]), np.array([0.5]), np.array([7])))
    with pytest.raises(kb.InputError, match="limit"):
        ledger.add(Samples(np.zeros(2000, int), np.zeros(2000), np.arange(2000)))
    assert np.ravel(ledger.cells()[:4]).tolist() == [3, 7, 1, 0.5]
