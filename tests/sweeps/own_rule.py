"""The user's rule of the stored sweeps. Editing its code makes it another rule."""

import jax.numpy as jnp

import klbts_jax as kb

FLOOR = 1e-6


def rival_gaps(estimate):
    best = estimate.best
    return jnp.where(best.rivals(estimate.model), best.gaps.clip(FLOOR), jnp.inf)


class InverseGaps(kb.SamplingRule):
    power: float = 2.0

    def weights(self, estimate):
        gaps = rival_gaps(estimate)
        gaps = jnp.where(estimate.best.chosen, gaps.min((0, 1), keepdims=True), gaps)
        return gaps ** -self.power[None, None]
