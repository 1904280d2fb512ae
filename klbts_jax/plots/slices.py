"""A plane through an MDP, with its alternatives and the KL ball that they leave free."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..bounds.characteristic.bracket import characteristic_time
from ..bounds.characteristic.divergence import kl_terms
from ..bounds.characteristic.laws import Laws
from ..errors import InputError
from ..mdp.model import MDP, single
from .canvas import axes

_POINTS = 181
_ALTERNATIVE, _BALL, _OUTSIDE = "#f0a58f", "#9cc7e8", "#e4e4e4"


def alternatives(mdp: MDP, allocation: Any = None, ax: Axes | None = None) -> Axes:
    """The alternatives on the plane through φ and two of the closest, at ω* or `allocation`.

    The ball Σ ω KL(φ,ψ) ≤ 1/T is the largest that holds no alternative. Where only one pair is
    suboptimal, the axes are the changes to that pair and to π*'s pairs in its closest alternative.
    """
    single(mdp)
    time = characteristic_time(mdp, allocation)
    if not 0 < time.lower < np.inf:
        raise InputError(f"there is nothing to draw: {time.reason}")
    found, weights = time.alternatives, time.allocation.ravel()
    laws, costs = found.laws, (found.divergences * time.allocation).sum((1, 2))
    rivals = found.pairs @ [mdp.num_actions, 1]
    # The pair that needs the most samples, against the next: their alternatives differ most.
    order = np.lexsort((-weights[rivals], costs > 1.01 * costs.min()))
    first, others = order[0], order[rivals[order] != rivals[order[0]]]
    step = found.probabilities(first) - laws.probabilities
    if len(others):
        steps = step, found.probabilities(others[0]) - laws.probabilities
        titles = [f"towards favouring {laws.describe(rivals[i])}" for i in (first, others[0])]
        marks = [1, 0], [0, 1]
    else:
        own = (np.arange(len(step)) == rivals[first])[:, None]
        steps, marks = (step * own, step * ~own), ([1], [1])
        titles = [f"change to {laws.describe(rivals[first])}", "change to the optimal pairs"]

    grid = np.linspace(-2, 2.5, _POINTS)
    lines = [_line(laws, weights, laws.probabilities + y * steps[1], steps[0], grid) for y in grid]
    advantage, cost = np.swapaxes(lines, 0, 1)
    ax, radius = axes(ax, (6.4, 6.2)), costs.min()
    outside = np.isnan(advantage)
    ax.contourf(grid, grid, 1.0 * outside, [0.01, 2], colors=[_OUTSIDE])
    ax.contourf(grid, grid, advantage, [0, np.inf], colors=[_ALTERNATIVE])
    ax.contourf(grid, grid, cost.clip(max=9 * radius), [-radius, radius], colors=[_BALL])
    ax.contour(grid, grid, advantage, [0], colors=["#b2361a"], linewidths=1)
    x, y = (grid[~outside.all(axis)] for axis in (0, 1))
    ax.set(xlim=(min(x[0], -0.2), max(x[-1], 1.2)), ylim=(min(y[0], -0.2), max(y[-1], 1.2)))
    ax.plot(*marks, "o", color="#b2361a")
    ax.plot(0, 0, "o", color="black")
    ax.annotate("φ", (0, 0), (5, 5), textcoords="offset points")
    ax.set_xlabel(titles[0], parse_math=False)
    ax.set_ylabel(titles[1], parse_math=False)
    handles: list[Any] = [
        Patch(color=_ALTERNATIVE, label="π* is not optimal"),
        Patch(color=_BALL, label=f"Σ ω KL ≤ 1/{1 / radius:,.4g}"),
        Line2D([], [], marker="o", linestyle="", color="#b2361a", label="closest alternatives"),
        *[Patch(color=_OUTSIDE, label="not an MDP")] * bool(outside.any()),
    ]
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _line(
    laws: Laws, weights: np.ndarray, start: np.ndarray, step: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """The best rival's advantage and Σ ω KL [2,G] along a line of laws; NaN off the simplex."""
    layout, discount = laws.layout, laws.mdp.discount
    rows = start[..., None] + step[..., None] * grid
    valid = (rows > -1e-12).all((0, 1))
    rows = np.where(valid, rows.clip(min=0), laws.probabilities[..., None])
    moves, rewards = layout.transitions(rows), np.einsum("pmg,pm->pg", rows, laws.payments)
    system = np.eye(layout.states) - discount * np.moveaxis(moves[laws.optimal], -1, 0)
    values = np.linalg.solve(system, rewards[laws.optimal].T[..., None])[..., 0].T
    q_values = rewards + discount * (moves * values).sum(1)
    advantage = (q_values[laws.rivals] - values[laws.rivals // laws.mdp.num_actions]).max(0)
    counted = (weights > 0) & ((start != laws.probabilities) | (step != 0)).any(1)
    terms = kl_terms(laws.probabilities[counted, :, None], rows[counted], np)
    return np.where(valid, [advantage, weights[counted] @ terms.sum(1)], np.nan)
