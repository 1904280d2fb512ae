"""From a name or a path to an MDP."""

import json
from pathlib import Path
from typing import Any

from ..mdp.model import MDP
from .specs import FAMILIES, build_family, parse_parameters


def load(
    instance: str | Path,
    *,
    discount: Any = None,
    reward_range: Any = None,
    reward_model: str | None = None,
) -> MDP:
    """A family such as `random:states=5,seed=1`, or a JSON file."""
    given = {"discount": discount, "reward_range": reward_range, "reward_model": reward_model}
    options = {key: value for key, value in given.items() if value is not None}
    name, _, parameters = str(instance).partition(":")
    if isinstance(instance, str) and name in FAMILIES:
        return build_family(name, parse_parameters(parameters)).replace(**options)
    return MDP(**json.loads(Path(instance).read_bytes()) | options)
