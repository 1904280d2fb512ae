"""What the figures of results share: the choice of cells, a style by algorithm, and the legend."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from ..errors import InputError
from ..sweeps.export import on_grid

SIZE = 5.2, 4.4
# The palette of Okabe and Ito, which colour-blind readers can tell apart.
COLOURS = "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"
_MARKERS = "osDvPX*hp"
# These keep their name and style from one figure to the next.
_PUBLISHED = {"klbts": "KLB-TS", "residual": "ResidualTS", "bespoke": "BESPOKE"}


def choose(results: xr.Dataset, needs: str | None = None, **choices: Any) -> xr.Dataset:
    """Select one label of each dimension named. A choice of None takes the only one there is."""
    results = on_grid(results)
    if needs and needs not in results.dims:
        kind = "a sweep with fixed budgets" if needs == "budget" else "stopping times, not budgets"
        raise InputError(f"this figure needs {kind}")
    for name, choice in choices.items():
        labels = results[name].values.tolist()
        if choice is None and name == "delta":
            choice = min(labels)
        if choice is None and len(labels) == 1:
            choice = labels[0]
        if choice not in labels:
            start = f"choose one {name}" if choice is None else f"there is no {name} {choice!r}"
            listing = ", ".join(map(repr, labels[:6])) + ", ..." * (len(labels) > 6)
            raise InputError(f"{start}: the results have {listing}")
        results = results.isel({name: labels.index(choice)})
    return results


def algorithm_name(results: xr.Dataset) -> str:
    """One algorithm's name for a figure, with its ε if it has one."""
    label = str(results.algorithm.item())
    epsilon = np.max(np.asarray(results.get("epsilon", 0)))
    shown = epsilon > 0 and "epsilon" not in label
    return _PUBLISHED.get(label, label) + (f", ε = {epsilon:g}" if shown else "")


def by_algorithm(results: xr.Dataset) -> Iterator[tuple[xr.Dataset, dict[str, Any]]]:
    """Each algorithm's results, with the colour, marker and label of its line."""
    published, free = list(_PUBLISHED.values()), itertools.count(len(_PUBLISHED))
    for index, label in enumerate(results.algorithm.values.tolist()):
        name = _PUBLISHED.get(label, label)
        slot = published.index(name) if name in published else next(free)
        runs = results.isel(algorithm=index)
        look = {"color": COLOURS[slot % len(COLOURS)], "marker": _MARKERS[slot % len(_MARKERS)]}
        yield runs, look | {"label": algorithm_name(runs), "markersize": 4}


def left_out(mask: xr.DataArray, verb: str = "stop") -> str:
    """The addition to a label that counts the runs in `mask`."""
    count = int(mask.sum())
    return f" ({count:,} of {mask.size:,} runs did not {verb})" if count else ""


def key(ax: Axes, label: str, **look: Any) -> Any:
    """A line that appears only in the legend."""
    return ax.plot([], [], color="0.3", label=label, **look)[0]


def finish(ax: Axes, lines: list[Any], title: str, note: str = "") -> Axes:
    """Add the title, and a legend below the axes, where it covers nothing."""
    ax.set_title(textwrap.fill(title, 56, max_lines=3), fontsize="medium", parse_math=False)
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_xscale() == "log" and (ends := ax.get_xlim())[1] < 100 * ends[0]:
        # Matplotlib would label the minor ticks of a short axis, and they would overlap.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    labels = [line.get_label() for line in lines]
    tick_lines = max((text.get_text().count("\n") for text in ax.get_xticklabels()), default=0)
    legend = ax.legend(
        lines,
        ["-"] * len(lines),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.5 + 1.2 * tick_lines,
        ncols=min(max(78 // (max(map(len, labels)) + 8), 1), 4),
        title=note or None,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )
    # Given directly, a label would be read as mathematics, or hidden if it starts with "_".
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=textwrap.fill(label, 72), parse_math=False)
    return ax
