"""`klbts convert`: write an instance to a file."""

from typing import Any

import click

from .instance import instance_options, read_instance
from .output import show
from .startup import configure_jax


@click.command()
@click.argument("instance")
@click.option("--out", required=True, metavar="FILE", help="A .json, .npz or .csv file.")
@instance_options
def convert(instance: str, out: str, **reading: Any) -> None:
    """Check INSTANCE and write it to a file."""
    from ..formats.loading import save

    configure_jax()
    mdp = read_instance(instance, **reading)
    save(mdp, out)
    click.echo(f"Wrote {mdp} to {show(out)}")
