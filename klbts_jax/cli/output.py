"""Tables and JSON on standard output."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")


def show(value: Any) -> str:
    """A number to five significant digits, and anything else as printable text."""
    if isinstance(value, int) or (isinstance(value, float) and 1e4 <= abs(value) < 1e10):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.5g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def print_table(title: str, rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    """Print a table. Its cells are text, never markup, and are never cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    cells = [[show(cell) for cell in row] for row in rows]
    titles = [show(name) for name in header] or [""] * max(map(len, cells), default=0)
    table = Table(
        *(Column(name, overflow="fold") for name in titles),
        box=box.SIMPLE_HEAD if header else None,
        show_header=bool(header),
        show_edge=False,
    )
    for row in cells:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    console.print(show(title), style="bold")
    console.print(table)
    console.print()


def print_json(report: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    click.echo(json.dumps(_plain(report), allow_nan=False))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
