"""`klbts convert`: write an instance to a file."""

from typing import Any

import click

from .instance import force_option, instance_options, read_instance
from .output import show
from .startup import configure_jax


@click.command()
@click.argument("instance")
@click.option("--out", required=True, metavar="FILE", help="A .json, .npz or .csv file.")
@force_option
@instance_options
def convert(instance: str, out: str, overwrite: bool, **reading: Any) -> None:
    """Check INSTANCE and write it to a file."""
    from ..formats.loading import save

    configure_jax()
    mdp = read_instance(instance, **reading)
    save(mdp, out, overwrite=overwrite)
    click.echo(f"Wrote {mdp} to {show(out)}")
