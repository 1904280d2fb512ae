"""Stopping times: against δ, across instances, and as distributions."""

import os
import re
import textwrap
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..simulation.summary import summarize
from .canvas import axes
from .series import SIZE, by_algorithm, choose, finish, key, left_out

_CAPPED: dict[str, Any] = {"marker": "^", "markerfacecolor": "none", "linestyle": "none"}
_MOST_LABELS, _MOST_STEPS = 8, 2000


def stopping_times(
    results: xr.Dataset,
    instance: str | None = None,
    ax: Axes | None = None,
    *,
    bounds: bool = True,
    log: bool | None = None,
) -> Axes:
    """Mean τ against ln(1/δ) for each algorithm, in a band from the 5% to the 95% quantile.

    Where any run did not stop there is no mean. A hollow triangle then marks the mean of the
    samples taken, which mean τ exceeds. `bounds` adds 4 U ln(1/δ) and T* ln(1/(2.4 δ)).
    `log` sets the scale of τ, which by default is logarithmic if the data span a factor of 50.
    """
    results = choose(results, "delta", instance=instance).sortby("delta", ascending=False)
    ax, x = axes(ax, SIZE), -np.log(results.delta.values)
    lines = []
    for runs, look in by_algorithm(results):
        line, low, high = _draw_means(ax, x, runs, look)
        ax.fill_between(x, low, high, color=look["color"], alpha=0.2, linewidth=0)
        # A cell with no neighbour has no band.
        ax.vlines(x, low, high, color=look["color"], alpha=0.3, linewidth=0.8)
        lines.append(line)
    lines += _capped_key(ax, results)
    if bounds:
        fine = np.linspace(x[0], x[-1], 200 if len(x) > 1 else 1)
        lines += _draw_bounds(ax, fine, fine, results, marker="_" if len(x) == 1 else "")
    ax.set_xlabel("ln(1/δ), natural logarithm")
    _scale(ax, "y", "stopping time τ", log)
    note = f"Mean and 5% to 95% band of {results.sizes['run']:,} runs a point"
    return finish(ax, lines, str(results.instance.item()), note)


def comparison(results: xr.Dataset, delta: float | None = None, ax: Axes | None = None) -> Axes:
    """Each algorithm's mean τ on each instance, at `delta` or else the smallest δ.

    Instances go in order of U. Runs that did not stop are marked as in `stopping_times`.
    """
    results = choose(results, "delta", delta=delta)
    results = results.sortby("upper_bound") if np.ndim(results.get("upper_bound", 0)) else results
    ax, x = axes(ax, SIZE), np.arange(1, results.sizes["instance"] + 1)
    few, count = len(x) <= _MOST_LABELS, results.sizes["algorithm"]
    lines = []
    for place, (runs, look) in enumerate(by_algorithm(results)):
        beside = x + few * 0.5 * (place - (count - 1) / 2) / count
        look |= {"linestyle": "none", "markersize": 5 if few else 2.5}
        line, low, high = _draw_means(ax, beside, runs, look)
        ax.vlines(beside, low, high, color=look["color"], linewidth=1 if few else 0.5)
        lines.append(line)
    lines += _capped_key(ax, results)
    dashes = {"linestyle": "none", "marker": "_"} if few else {}
    lines += _draw_bounds(ax, x, -np.log(results.delta.item()), results, **dashes)
    if few:
        labels = [str(label) for label in results.instance.values]
        # The folder, or the family and parameters, that all labels share is written once.
        start = os.path.commonprefix([text[:-1] for text in labels])  # noqa: RUF071
        shared = re.sub(r"[^:,/]*$", "", start)
        width = max(60 // len(x), 8)
        wrapped = [_wrapped(text[len(shared) :], width) for text in labels]
        ax.set_xticks(x, wrapped, parse_math=False, fontsize="small")
        ax.set_xlabel(textwrap.fill(shared.rstrip(":,"), 60), parse_math=False, fontsize="small")
        ax.set_xlim(0.5, len(x) + 0.5)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("instances, in order of U")
    _scale(ax, "y", "stopping time τ")
    note = f"Mean and 5% to 95% range of {results.sizes['run']:,} runs a point"
    return finish(ax, lines, f"δ = {results.delta.item():g}", note)


def distribution(
    results: xr.Dataset,
    instance: str | None = None,
    delta: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of the runs that had stopped by each number of samples, at one δ.

    A curve ends below 1 by the share that did not stop. By default δ is the smallest.
    """
    results = choose(results, "delta", instance=instance, delta=delta)
    ax, lines = axes(ax, SIZE), []
    for runs, look in by_algorithm(results):
        times = np.sort(runs.samples.values[runs.stopped.values])
        ranks = np.linspace(1, len(times), min(len(times), _MOST_STEPS)).round().astype(int)
        ranks = np.r_[0, ranks] if len(ranks) else ranks
        x, y = times[np.maximum(ranks - 1, 0)], ranks / runs.sizes["run"]
        look |= {"label": look["label"] + left_out(~runs.stopped), "markevery": [-1] * (len(x) > 0)}
        lines += ax.step(x, y, where="post", **look)
    ax.set(ylim=(0, 1.03), ylabel="share of the runs with τ ≤ t")
    _scale(ax, "x", "samples t")
    title = f"{results.instance.item()}, δ = {results.delta.item():g}"
    return finish(ax, lines, title, f"{results.sizes['run']:,} runs each")


def _wrapped(label: str, width: int) -> str:
    """A long label in lines, broken between its parameters where it has some."""
    parts = re.split(r"(?<=[:,])", label) if len(label) > width else [label]
    return "\n".join(textwrap.fill(part, width) for part in parts)


def _draw_means(ax: Axes, x: Any, runs: xr.Dataset, look: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Draw the means of the cells in which every run stopped, and give their outer quantiles."""
    whole = runs.stopped.all("run")
    summary = summarize(runs)[["mean_samples", "quantiles"]].where(whole)
    label = look["label"] + left_out(~runs.stopped)
    (line,) = ax.plot(x, summary.mean_samples, **look | {"label": label})
    taken = runs.samples.mean("run")
    ax.plot(x, taken.where(~whole & (taken > 0)), color=look["color"], **_CAPPED)
    return line, summary.quantiles[0], summary.quantiles[-1]


def _capped_key(ax: Axes, results: xr.Dataset) -> list[Any]:
    marked = (~results.stopped.all("run") & results.samples.any("run")).any()
    return [key(ax, "not every run stopped: mean τ is higher", **_CAPPED)] if marked else []


def _draw_bounds(
    ax: Axes, x: Any, log_confidence: Any, results: xr.Dataset, **look: Any
) -> list[Any]:
    if "upper_bound" not in results:
        return []
    # An algorithm with ε > 0 has an easier task, and may go below the lower bound.
    exact = " for ε = 0" if results.epsilon.any() else ""
    upper = 4 * results.upper_bound.values * log_confidence
    lower = results.characteristic_time.values * (log_confidence - np.log(2.4))
    lines = []
    for values, label, style in (
        (upper, "4 U ln(1/δ), asymptotic", {"linestyle": "--", "color": "0.65"}),
        (lower, f"T* ln(1/(2.4 δ)), lower bound{exact}", {"linestyle": ":", "color": "black"}),
    ):
        if (shown := np.isfinite(values) & (values > 0)).any():
            merged: Any = style | look
            lines += ax.plot(
                x, np.where(shown, values, np.nan), label=label, lw=1.2, markersize=22, **merged
            )
    return lines


def _scale(ax: Axes, axis: str, label: str, log: bool | None = None) -> None:
    """Label the axis of samples, and set its scale."""
    low, high = getattr(ax.dataLim, f"interval{axis}")
    logarithmic = 0 < 50 * low < high if log is None else log and high > 0
    ax.set(**{f"{axis}label": label + " (log₁₀ scale)" * int(logarithmic)})
    if logarithmic:
        ax.set(**{f"{axis}scale": "log"})
    elif high > 0:
        ax.ticklabel_format(axis=axis, scilimits=(-3, 4), useMathText=True, useOffset=False)  # type: ignore[arg-type]
        if axis == "y":
            ax.set_ylim(0, 1.05 * high)
    else:
        ax.set(**{f"{axis}ticks": []})
