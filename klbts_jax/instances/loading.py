"""From a name or a path to an MDP."""

import json
from pathlib import Path

from ..mdp.model import MDP


def load(instance: str | Path) -> MDP:
    """Read a JSON file with `transitions`, `rewards` and `discount`."""
    return MDP(**json.loads(Path(instance).read_bytes()))
