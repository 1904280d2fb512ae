"""`klbts plot`: figures from a sweep's file."""

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import click

from .instance import force_option
from .output import show
from .startup import configure_jax

_KINDS = "stopping-times", "comparison", "distribution", "error-probability", "tracking"
_MOST_PANELS, _COLUMNS = 6, 3


@click.command()
@click.argument("file", metavar="FILE.nc")
@click.option("--out", required=True, metavar="FIGURE", help="A .png, .pdf or .svg file.")
@click.option(
    "--kind",
    type=click.Choice(_KINDS),
    help="By default error-probability for fixed budgets, comparison for one δ or more than six "
    "instances, and otherwise stopping-times.",
)
@click.option("--instance", multiple=True, help="Draw only these instances, by their labels.")
@click.option("--algorithm", multiple=True, help="Draw only these algorithms.")
@click.option("--delta", type=float, help="For a figure at one δ. By default the smallest.")
@force_option
def plot(
    file: str,
    out: str,
    kind: str | None,
    instance: tuple[str, ...],
    algorithm: tuple[str, ...],
    delta: float | None,
    overwrite: bool,
) -> None:
    """Draw the results of `klbts sweep`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    from .. import plots
    from ..formats.atomic import check_replaceable, check_writable, output_path, replacing
    from ..plots.series import SIZE, choose
    from ..sweeps.dataset import open_sweep
    from ..sweeps.export import on_grid
    from ..sweeps.labels import expand

    check_writable(target := output_path(out, ".png", ".pdf", ".svg"))
    check_replaceable(target, "a figure from Matplotlib", _is_figure, overwrite)
    results = on_grid(open_sweep(file))
    stored = json.loads(results.attrs["settings"])["algorithms"]
    # A selection that was saved again no longer says which settings go with which label.
    whole = len(stored) == results.sizes["algorithm"]
    settings = dict(zip(results.algorithm.values, stored, strict=True)) if whole else {}
    instances = [label for name in instance for label in expand(name)]
    for name, labels in ("instance", instances), ("algorithm", algorithm):
        for label in set(labels) - set(results[name].values):
            choose(results, None, **{name: label})
        results = results.sel({name: list(dict.fromkeys(labels))} if labels else {})
    if kind is None and "budget" in results.dims:
        kind = "error-probability"
    elif kind is None:
        many = results.sizes["instance"] > _MOST_PANELS
        kind = "comparison" if many or delta or results.delta.size == 1 else "stopping-times"
    if delta is not None and kind in ("stopping-times", "error-probability"):
        raise click.UsageError(f"--delta does not apply to {kind}")

    panels = [results] if kind == "comparison" else _split([results], "instance")
    panels = _split(panels, "algorithm") if kind == "tracking" else panels
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    rows = -(-len(panels) // columns)
    figure = Figure((columns * SIZE[0], rows * SIZE[1]), layout="constrained")
    for place, panel in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, place)
        if kind == "tracking":
            plots.tracking(_retraced(panel, delta, settings), ax=ax)
            ax.set_title(f"{panel.instance.item()}\n{ax.get_title()}", fontsize="medium")
        else:
            draw = getattr(plots, kind.replace("-", "_"))
            draw(panel, ax=ax, **{} if delta is None else {"delta": delta})
    # Publishers refuse the Type 3 fonts that a PDF has by default.
    with replacing(target) as draft, rc_context({"pdf.fonttype": 42}):
        figure.savefig(draft, format=out.rpartition(".")[2].lower(), dpi=200)
    click.echo(f"Wrote {show(out)}")


def _is_figure(path: Path) -> bool:
    # Matplotlib puts its address in the metadata of all three formats.
    return b"matplotlib.org" in path.read_bytes()


def _split(panels: list[Any], name: str) -> list[Any]:
    """A panel for each label of the dimension `name`."""
    if (count := sum(panel.sizes[name] for panel in panels)) > _MOST_PANELS:
        raise click.UsageError(
            f"that makes {count:,} panels: choose at most {_MOST_PANELS} with --{name}"
        )
    return [panel.isel({name: [i]}) for panel in panels for i in range(panel.sizes[name])]


def _retraced(results: Any, delta: float | None, by_label: dict[str, Any]) -> Any:
    """Run 0 once more, with the trace that a sweep does not keep."""
    from ..algorithms.component import Objective
    from ..algorithms.names import NAMES
    from ..errors import InputError
    from ..plots.series import choose
    from ..simulation.simulate import simulate
    from ..sweeps.dataset import sweep_instances
    from ..sweeps.fingerprint import algorithm_settings
    from ..sweeps.labels import labelled_algorithms

    configure_jax()
    settings, fixed = json.loads(results.attrs["settings"]), "budget" in results.dims
    at: Any = {"budget": results.budget.max().item()} if fixed else {"delta": delta}
    cell = choose(results, instance=None, algorithm=None, **at)
    (mdp,), label = sweep_instances(cell).values(), cell.algorithm.item()
    names = sorted(NAMES, key=lambda name: name != label)
    for name, *goal in itertools.product(names, ("worst", "start"), (False, True)):
        with contextlib.suppress(InputError):
            (algorithm,) = labelled_algorithms(
                name, cell.epsilon.item(), fixed, Objective._make(goal)
            ).values()
            found = algorithm_settings(algorithm)
            if found == by_label.get(label) or (name == label and found in settings["algorithms"]):
                break
    else:
        raise click.UsageError(f"{label} was made in Python: use klbts_jax.plots.tracking")
    limits = {"max_samples": at.get("budget", settings["max_samples"])}
    limits["max_rounds"] = settings["max_rounds"]
    traced = simulate(mdp, cell.delta.item(), 1, settings["seed"], algorithm, trace=True, **limits)
    return traced.assign_coords(algorithm=label)
