"""The options with which every subcommand reads an instance, and replaces an output."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..mdp.model import MDP

force_option = click.option(
    "--force", "overwrite", is_flag=True, help="Replace the output file, whatever it holds."
)
_OPTIONS = (
    click.option("--discount", type=float, help="Set or replace the discount γ, which may be 1."),
    click.option("--horizon", type=int, help="The number of steps, with a policy for each."),
    click.option("--start", metavar="STATE", help="The first state, by its name or index."),
    click.option(
        "--reward-range",
        type=(float, float),
        metavar="LOW HIGH",
        help="The lowest and highest reward that a sample can pay.",
    ),
    click.option(
        "--reward-model",
        type=click.Choice(["bernoulli", "exact", "outcomes"], case_sensitive=False),
        help="A sample pays an end of the range, the mean, or its outcome's own reward.",
    ),
    click.option(
        "--layout",
        type=click.Choice(["state-first", "action-first", "action-last"], case_sensitive=False),
        help="Whether a JSON or .npz file's transitions are (S,A,S), (A,S,S) or (S,S,A).",
    ),
)


def instance_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `read_instance` takes. Commands collect them as `**reading`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def read_instance(instance: str, **reading: Any) -> "MDP":
    """Load `instance` with the options that were given."""
    from ..formats.loading import load

    return load(instance, **reading)
