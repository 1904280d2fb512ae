"""Sampling rules at work: their errors on a fixed budget, and their proportions over time."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..bounds.explicit.hardness import as_weights
from ..errors import InputError, as_count
from ..mdp.checks import Names
from ..simulation.status import Status
from ..sweeps import budget
from .canvas import axes
from .series import COLOURS, SIZE, algorithm_name, by_algorithm, choose, finish, key, left_out

_NO_ERROR: dict[str, Any] = {"marker": "v", "markerfacecolor": "none", "linestyle": "none"}


def error_probability(
    results: xr.Dataset, instance: str | None = None, ax: Axes | None = None
) -> Axes:
    """The share of wrong policies against the budget, in its exact 95% interval.

    Where no run was wrong, a hollow triangle marks the top of the interval. A budget that any
    run failed to spend is left out.
    """
    results = choose(results, "budget", instance=instance).sortby("budget")
    ax, x, lines, flawless = axes(ax, SIZE), results.budget.values, [], False
    for runs, look in by_algorithm(results):
        errors = budget.error_probability(runs)
        errors = errors.where(errors.unfinished == 0)
        seen, colour = errors.where(errors.errors > 0), look["color"]
        look["label"] += left_out((runs.status != Status.BUDGET) & ~runs.stopped, "finish")
        lines += ax.plot(x, seen.error_rate, **look)
        ax.fill_between(x, seen.error_low, seen.error_high, color=colour, alpha=0.2, linewidth=0)
        ax.plot(x, errors.error_high.where(errors.errors == 0), color=colour, **_NO_ERROR)
        flawless |= bool((errors.errors == 0).any())
    lines += [key(ax, "no error seen: at most this", **_NO_ERROR)] if flawless else []
    ax.set(xlim=(x[0] / 1.3, x[-1] * 1.3), ylim=(0.3 / results.sizes["run"], 1.2))
    ax.set(xscale="log", xlabel="samples (log₁₀ scale)")
    ax.set(yscale="log", ylabel="error probability (log₁₀ scale)")
    note = f"Share of {results.sizes['run']:,} runs a point, with its 95% interval"
    return finish(ax, lines, str(results.instance.item()), note)


def tracking(results: xr.Dataset, run: int = 0, target: Any = None, ax: Axes | None = None) -> Axes:
    """One run's share of samples N_sa(t) / t, for the eight pairs that it sampled most.

    Args:
        results: from `simulate(..., trace=True)`, at one δ.
        target: an allocation [S,A], such as ω̄, to draw dashed. By default the proportions that
            the algorithm was tracking at each time.
    """
    if "trace_visits" not in getattr(results, "data_vars", ()):
        raise InputError("this figure needs the results of simulate(..., trace=True)")
    if results.delta.size > 1 or as_count("run", run, 0) >= results.sizes.get("run", 0):
        raise InputError("select one delta, and a run that the results have")
    one = results.isel(run=run, delta=0, missing_dims="ignore")
    visits, aims = (one[f"trace_{name}"].values for name in ("visits", "allocation"))
    if target is not None:
        aims = np.broadcast_to(as_weights(target, visits.shape[1:], Names()), visits.shape)
    status, times = Status(one.status.item()), visits.sum((1, 2))
    if not times.any():
        raise InputError(f"this run took no samples: {status.reason}")
    visits, aims, times = visits[times > 0], aims[times > 0], times[times > 0]

    ax = axes(ax, SIZE)
    lines: list[Any] = []
    most = np.argsort(-visits[-1], axis=None, kind="stable")[: len(COLOURS)]
    pairs = zip(*np.unravel_index(most, aims.shape[1:]), strict=True)
    for (state, action), colour in zip(pairs, COLOURS, strict=False):
        if visits[-1, state, action]:
            label = f"({one.state.values[state]}, {one.action.values[action]})"
            # Optimal pairs get equal shares, so each line's marks show round the next one's.
            look: Any = {"color": colour, "label": label, "marker": "o", "markevery": 0.1}
            look |= {"markersize": 9 * 0.75 ** len(lines) + 1, "markerfacecolor": "none"}
            lines += ax.plot(times, visits[:, state, action] / times, **look)
            ax.plot(times, aims[:, state, action], color=colour, linestyle="--", linewidth=0.8)
    note = f"The {len(lines)} most sampled pairs (state, action)"
    lines.append(key(ax, "tracked" if target is None else "target", linestyle="--", linewidth=0.8))
    ax.set(xscale="log", xlabel="samples t (log₁₀ scale)", ylabel="share of the samples")
    ax.set_ylim(bottom=0)
    name = algorithm_name(choose(results, algorithm=None))
    ending = f"τ = {times[-1]:,}" if one.stopped else "did not stop"
    return finish(ax, lines, f"{name}, δ = {one.delta.item():g}: {ending}", note)
