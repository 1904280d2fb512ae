import io

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import klbts_jax as kb

from .. import reference

P, R = reference.random_arrays(0, 3, 2)
# As mathtext, these names would fail to draw.
MDP = kb.MDP(P, R, 0.8, state_names=[r"$\bad$", "b", "c"], action_names=[r"$\a$", r"$\worse$"])


def draw(plot, *arguments):
    ax = Figure().subplots()
    assert plot(*arguments, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), format="png")
    return ax


def test_allocations_are_drawn_side_by_side():
    image = draw(kb.plots.allocations, MDP).images[0].get_array()
    np.testing.assert_allclose(image[:, :2], reference.best_allocation(P, R, 0.8))
    np.testing.assert_allclose(image[:, 3:], kb.characteristic_time(MDP).allocation)
    counts = np.arange(6).reshape(3, 2)
    image = draw(kb.plots.allocations, MDP, {r"$\visits$": counts}).images[0].get_array()
    np.testing.assert_allclose(image[1:], counts[1:] / 15)


def test_sensitivity_is_the_slope_of_log_u():
    def log_bound(r):
        return np.log(reference.upper_bound(P, r, 0.8, reference.best_allocation(P, r, 0.8)))

    slopes = [
        (log_bound(R + e) - log_bound(R - e)) / 2e-6 for e in 1e-6 * np.eye(6).reshape(6, 3, 2)
    ]
    image = draw(kb.plots.sensitivity, MDP).images[0].get_array()
    np.testing.assert_allclose(image[:, :2].ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize("available", [None, [[1, 1], [1, 0], [1, 0]]])
def test_the_ball_touches_the_alternatives_and_holds_none(available):
    with jax.enable_x64(False):
        ax = draw(kb.plots.alternatives, MDP.replace(available=available))
    ball, border = ax.collections[2].get_paths()[0], ax.collections[3].get_paths()[0].vertices
    assert ball.contains_point((0, 0))
    assert not ball.contains_points(1.01 * border).any()
    assert ball.contains_points(0.98 * border).any()


@pytest.mark.parametrize("name", ["allocations", "sensitivity", "alternatives"])
def test_a_tie_leaves_nothing_to_draw(name):
    with pytest.raises(kb.InputError, match="tie"):
        getattr(kb.plots, name)(MDP.replace(rewards=np.full((3, 2), 0.5)))


def test_a_large_sparse_model_moves_probability_between_its_own_next_states(x64):
    mdp = kb.load("garnet:states=6000,actions=2,branching=2,discount=0.5")
    image = draw(kb.plots.sensitivity, mdp).images[0].get_array()[:, 3:]
    pair, step = np.unravel_index(image.argmax(), image.shape), np.zeros((6000, 2, 2))
    step[pair] = 1e-9, -1e-9
    ends = [kb.upper_bound(mdp.replace(probabilities=mdp.rows.weights + x)) for x in (step, -step)]
    assert image[pair] == pytest.approx(abs(np.log(ends[0] / ends[1])) / 2e-9, rel=1e-3)
