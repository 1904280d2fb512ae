"""From a name or a path to an MDP, and back to a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..mdp.checks import is_traced
from ..mdp.model import MDP, single
from .archives import holds_mdp, read_json, read_npz, write_json, write_npz
from .atomic import check_replaceable, output_path, replacing
from .gym import load_gym
from .specs import FAMILIES, build_family, parse_parameters
from .tables import holds_table, read_csv, write_csv

_READERS: dict[str, Callable[..., MDP]] = {".json": read_json, ".npz": read_npz}
_READERS |= dict.fromkeys((".csv", ".tsv", ".txt"), read_csv)
_WRITERS = {".json": write_json, ".npz": write_npz, ".csv": write_csv}


def load(
    instance: str | os.PathLike[str],
    *,
    discount: Any = None,
    reward_range: Any = None,
    reward_model: str | None = None,
    layout: str | None = None,
) -> MDP:
    """A built-in family, a Gymnasium environment or a file, as an MDP.

    Args:
        instance: such as `riverswim`, `random:states=5,actions=10,seed=1`,
            `gym:FrozenLake-v1:map_name=8x8`, or the path of a JSON, `.npz` or CSV file.
        discount, reward_range, reward_model: as for `MDP`. They replace the instance's own.
        layout: "action-first" for a JSON or `.npz` file whose transitions are [A,S,S].

    >>> load("garnet:states=20,actions=3,branching=2,seed=1")
    MDP(states=20, actions=3, rewards='bernoulli')
    """
    if not isinstance(instance, str | os.PathLike):
        raise InputError(f"an instance is a name or a path, not a {type(instance).__name__}")
    given = {"discount": discount, "reward_range": reward_range, "reward_model": reward_model}
    options = {
        key: value for key, value in (given | {"layout": layout}).items() if value is not None
    }
    name, _, rest = instance.partition(":") if isinstance(instance, str) else ("", "", "")
    name, path = name.strip().lower().replace("_", "-"), Path(instance)
    read = None if name == "gym" or name in FAMILIES else _READERS.get(path.suffix.lower())
    if layout is not None and read not in (read_json, read_npz):
        raise InputError("layout applies only to JSON and .npz files")
    if name == "gym":
        return load_gym(rest, **options)
    if name in FAMILIES:
        mdp = build_family(name, parse_parameters(rest))
        return mdp.replace(**options) if options else mdp
    if read is None:
        raise InputError(
            f"{str(instance)!r:.200} is not a family ({', '.join(FAMILIES)}), "
            f"gym:NAME, or a file that ends in {', '.join(_READERS)}"
        )
    try:
        return read(path.expanduser(), **options)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def save(mdp: MDP, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `mdp` to a `.json`, `.npz` or `.csv` file, from which `load` gives it back exactly.

    An existing MDP file is replaced once the new one is complete. Any other file is replaced only
    with `overwrite=True`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(load("forest"), f"{folder}/forest.csv")
    ...     load(f"{folder}/forest.csv")
    MDP(states=3, actions=2, rewards='bernoulli')
    """
    if is_traced(single(mdp)):
        raise InputError("an MDP cannot be saved under jit, vmap or grad")
    target = output_path(path, *_WRITERS)
    suffix = Path(path).suffix.lower()
    check_replaceable(target, "an MDP", holds_table if suffix == ".csv" else holds_mdp, overwrite)
    # What comes out of a JAX transformation is unchecked, and may be in float32.
    mdp = mdp.replace()
    with replacing(target) as draft:
        _WRITERS[suffix](mdp, draft)
