"""`klbts analyze`: an instance's solution and bounds."""

from typing import Any

import click

from .instance import instance_options, read_instance
from .output import json_option, print_json, print_table, show
from .run import epsilon_option
from .startup import configure_jax


@click.command()
@click.argument("instance")
@click.option("--delta", type=float, default=0.1, help="The risk δ of a wrong policy.")
@click.option(
    "--characteristic-time/--no-characteristic-time",
    "with_time",
    default=None,
    help="Bracket T*(φ). By default, only where that takes seconds.",
)
@click.option(
    "--forecast/--no-forecast",
    default=None,
    help="Forecast each algorithm's samples. By default, only where that takes seconds.",
)
@epsilon_option
@click.option(
    "--rows", type=click.IntRange(0), default=20, help="The most rows in a table; 0 for all."
)
@instance_options
@json_option
def analyze(
    instance: str,
    delta: float,
    with_time: bool | None,
    forecast: bool | None,
    epsilon: float,
    rows: int,
    as_json: bool,
    **reading: Any,
) -> None:
    """Solve INSTANCE and bound the samples that it needs.

    Values and gaps are in the instance's own reward units. The bounds are numbers of samples per
    unit of log(1/δ).
    """
    from ..simulation.prospects import penalty
    from .findings import analysis, forecasts

    configure_jax()
    mdp = read_instance(instance, **reading)
    report = {"instance": instance, "epsilon": epsilon} | analysis(mdp, delta, with_time)
    report["forecast"] = forecasts(mdp, delta, epsilon, bool(report["ties"]), forecast)
    report["penalty"] = penalty(mdp, epsilon)
    if as_json:
        return print_json(report)
    _print_model(report)
    _print_policy(report, rows)
    _print_pairs(report, rows)
    _print_bounds(report)


def _print_model(report: dict[str, Any]) -> None:
    lines = [
        ("states", len(report["states"])),
        ("actions", len(report["actions"])),
        ("discount γ", repr(report["discount"])),
        ("reward range", " to ".join(map(show, report["reward_range"]))),
        ("reward model", report["reward_model"]),
    ]
    print_table(report["instance"], lines)


def _print_policy(report: dict[str, Any], limit: int) -> None:
    lines: list[tuple[Any, ...]] = []
    for s, state in enumerate(report["states"]):
        action, value, gaps = report["policy"][s], report["values"][s], report["gaps"][s]
        others = [
            (gap, name)
            for gap, name in zip(gaps, report["actions"], strict=True)
            if name != action and gap < float("inf")
        ]
        gap, rival = min(others, key=lambda other: other[0], default=("", ""))
        action = "(terminal)" if report["terminal"][s] else action
        lines.append((state, action, value, rival, "0 (tie)" if gap == 0 else gap))
    _print_some("Optimal policy", lines, ("state", "action", "value", "next best", "gap"), limit)


def _print_pairs(report: dict[str, Any], limit: int) -> None:
    if report["ties"]:
        lines = [(tie["state"], tie["action"]) for tie in report["ties"]]
        _print_some("Actions that tie with the policy's", lines, ("state", "action"), limit)
    elif pairs := report["bottlenecks"]:
        names = {"state": "state", "action": "action", "gap": "gap", "t1": "T1", "t2": "T2"}
        names |= {"allocation": "ω̄", "best_allocation": "ω*"}
        keys = [key for key in names if key in pairs[0]]
        header = [names[key] for key in keys]
        lines = [tuple(pair[key] for key in keys) for pair in pairs]
        _print_some("Bottlenecks: the suboptimal pairs, by T1 + T2", lines, header, limit)


def _print_some(title: str, lines: list[Any], header: Any, limit: int) -> None:
    if 0 < limit < len(lines):
        title, lines = f"{title} ({limit} of {len(lines):,}; --rows 0 shows all)", lines[:limit]
    print_table(title, lines, header)


def _print_bounds(report: dict[str, Any]) -> None:
    lines = [("smallest gap Δ_min", report["min_gap"])]
    if report["optimal_pair_allocation"] is not None:
        lines += [("T3", report["t3"]), ("T4", report["t4"])]
        lines += [("ω̄ of each optimal pair", report["optimal_pair_allocation"])]
    lines += [("U(φ)", report["upper_bound"]), ("minimax rate", report["minimax_rate"])]
    if (time := report["characteristic_time"]) is None:
        lines += [("T*(φ)", f"not computed: {report['characteristic_time_skipped']}")]
    else:
        ends = dict.fromkeys(show(time[end]) for end in ("lower", "upper"))
        lines += [("T*(φ), proved", " to ".join(ends))]
        if 0 < time["lower"] < time["upper"]:
            lines += [("T*(φ), estimated", time["estimate"])]
        lines += [("because", time["reason"])] if time["reason"] else []
        lines += [(f"least possible mean τ at δ = {report['delta']:g}", report["lower_bound"])]
    print_table("Bounds", lines)
    if (samples := report["forecast"]) is None:
        lines = [("not computed", "ask for it with --forecast")]
    else:
        accuracy = f" at ε = {report['epsilon']:g}" if report["epsilon"] else ""
        lines = [("KLB-TS", samples["klbts"]), (f"ResidualTS{accuracy}", samples["residual"])]
    print_table(f"Forecast of the samples at δ = {report['delta']:g}", lines)
    if report["penalty"]:
        click.echo(f"The {show(report['penalty'])}")
    if report["ties"]:
        click.echo(
            "Optimal actions tie, so exact identification cannot stop. Accept a nearly optimal "
            "policy: klbts run INSTANCE --algorithm residual --epsilon E"
        )
