"""Models that several test files share. They have one shape, so they share compilations too."""

import numpy as np

import klbts_jax as kb

EASY = kb.MDP(
    [[[0.6, 0.4], [0.1, 0.9]], [[0.7, 0.3], [0.2, 0.8]]], [[0.85, 0.3], [0.95, 0.2]], discount=0.5
)
HARD = EASY.replace(rewards=[[0.6, 0.5], [0.4, 0.7]], discount=0.8)
TIED = kb.MDP(np.full((2, 2, 2), 0.5), np.full((2, 2), 0.5), discount=0.9)


def mean_samples(results):
    assert results.stopped.all()
    return results.samples.mean("run").values
