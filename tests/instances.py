"""Shared by the tests of models, files and readers."""

import numpy as np

import klbts_jax as kb

from . import reference


def optimal_values(mdp):
    """V* by the NumPy reference, which compiles nothing."""
    rewards = np.where(mdp.available, mdp.rewards, -np.inf)
    return reference.solve(mdp.transitions, rewards, float(mdp.discount))[1]


def assert_same(left, right):
    """The two MDPs agree to the last bit, outcomes of probability 0 aside."""
    assert (left.names, left.reward_model) == (right.names, right.reward_model)
    for field in ("transitions", "rewards", "discount", "reward_range", "available", "terminal"):
        np.testing.assert_array_equal(getattr(left, field), getattr(right, field), field)
    for ours, theirs in zip(left.outcomes or (), right.outcomes or (), strict=True):
        np.testing.assert_array_equal(
            ours[left.outcomes.probabilities > 0], theirs[right.outcomes.probabilities > 0]
        )


def awkward_mdp(seed, reward_model="outcomes", **names):
    """Four states and three actions, with sparse rows, missing actions and a terminal state."""
    rng = np.random.default_rng(seed)
    transitions, _ = reference.random_arrays(seed, 4, 3, sparse=True)
    terminal = np.arange(4) == rng.integers(4)
    available = (rng.random((4, 3)) < 0.6) | (np.arange(3) == rng.integers(3, size=(4, 1)))
    rewards = rng.normal(size=(4, 3, 4)) * ~terminal[:, None, None]
    masks = {"available": available, "terminal": terminal}
    return kb.MDP(transitions, rewards, 0.9, reward_model=reward_model, **masks, **names)
