"""`klbts families`: the instances that need no file."""

from typing import Any

import click

from .output import json_option, print_json, print_table


@click.command()
@json_option
def families(as_json: bool) -> None:
    """List the built-in instances, with their parameters' defaults."""
    from ..formats.gym import DEFAULT_DISCOUNT
    from ..formats.specs import FAMILIES, family_defaults

    listing: dict[str, Any] = {
        name: {"parameters": family_defaults(name), "summary": (build.__doc__ or "").split("\n")[0]}
        for name, build in FAMILIES.items()
    }
    listing["gym:NAME"] = {
        "parameters": {"discount": DEFAULT_DISCOUNT},
        "summary": "A Gymnasium environment with a table P. Other parameters go to gymnasium.make.",
    }
    if as_json:
        return print_json(listing)
    rows = [
        (name, ", ".join(map(_written, entry["parameters"].items())), entry["summary"])
        for name, entry in listing.items()
    ]
    print_table("Families", rows, ("name", "parameters", "definition"))
    click.echo("Write an instance as NAME or NAME:parameter=value,... as in random:states=8,seed=1")


def _written(parameter: tuple[str, Any]) -> str:
    name, value = parameter
    return f"{name}={'/'.join(map(str, value)) if isinstance(value, tuple) else value}"
