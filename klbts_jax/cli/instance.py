"""The options with which every subcommand reads an instance."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..mdp.model import MDP


def instance_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `read_instance` takes. Commands collect them as `**reading`."""
    return click.option("--discount", type=float, help="Set or replace the discount γ.")(command)


def read_instance(instance: str, **reading: Any) -> "MDP":
    """Load `instance` with the options that were given."""
    from ..instances.loading import load

    return load(instance, **{key: value for key, value in reading.items() if value is not None})
