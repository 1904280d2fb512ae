"""From a name or a path to an MDP, and back to a file."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..mdp.model import MDP, single
from ..numerics.precision import is_traced
from . import sheets, storm
from .archives import holds_mdp, read_json, read_npz, write_json, write_npz
from .atomic import check_replaceable, output_path, replacing
from .gym import load_gym
from .matlab import read_mat
from .specs import FAMILIES, build_family, parse_parameters
from .tables import from_table, holds_table, write_csv

_READERS: dict[str, Callable[..., MDP]] = {".json": read_json, ".npz": read_npz, ".mat": read_mat}
_READERS |= dict.fromkeys(sheets.SUFFIXES, from_table)
_STORM = re.compile(
    f"(.*(?:{'|'.join(map(re.escape, storm.SUFFIXES))}))(?::(.*=.*))?", re.IGNORECASE
)
_WRITERS = {".json": write_json, ".npz": write_npz, ".csv": write_csv}


def load(
    instance: Any,
    *,
    discount: Any = None,
    start: Any = None,
    horizon: int | None = None,
    reward_range: Any = None,
    reward_model: str | None = None,
    layout: str | None = None,
) -> MDP:
    """A built-in family, a Gymnasium environment, a file or a DataFrame, as an MDP.

    Args:
        instance: such as `riverswim`, `random:states=5,actions=10,seed=1`,
            `gym:FrozenLake-v1:map_name=8x8`, the path of a file, or a pandas DataFrame with one
            outcome a row. A PRISM or JANI file takes parameters: `coin.nm:K=2,rewards=steps`.
        discount, start, horizon, reward_range, reward_model: as for `MDP`. They replace the
            instance's own.
        layout: "action-first" or "action-last" for a JSON or `.npz` file whose transitions are
            [A,S,S] or [S,S,A].

    >>> load("garnet:states=20,actions=3,branching=2,seed=1")
    MDP(states=20, actions=3, rewards='bernoulli')
    """
    given = {"discount": discount, "reward_range": reward_range, "reward_model": reward_model}
    given |= {"start": start, "horizon": horizon}
    options = {key: value for key, value in given.items() if value is not None}
    if isinstance(instance, str | os.PathLike):
        read, prefix = _reader(instance)
    elif hasattr(instance, "columns") and hasattr(instance, "iloc"):
        read, prefix = partial(from_table, instance), ""
    else:
        kind = type(instance).__name__
        raise InputError(f"an instance is a name, a path or a pandas DataFrame, not a {kind}")
    if layout is not None:
        if read.func not in (read_json, read_npz, read_mat):
            raise InputError("layout applies only to JSON, .npz and .mat files")
        options["layout"] = layout
    try:
        return read(**options)
    except (InputError, OSError) as error:
        if not prefix:
            raise
        raise InputError(f"{prefix}: {getattr(error, 'strerror', None) or error}") from None


def _reader(instance: str | os.PathLike[str]) -> tuple[partial[MDP], str]:
    """What makes the MDP from its options, and the file's name if it has one."""
    name, _, rest = instance.partition(":") if isinstance(instance, str) else ("", "", "")
    name, path = name.strip().lower().replace("_", "-"), Path(instance)
    if name == "gym":
        return partial(load_gym, rest), ""
    if name in FAMILIES:
        return partial(_family, name, parse_parameters(rest)), ""
    if read := _READERS.get(path.suffix.lower()):
        return partial(read, path.expanduser()), str(path)
    if found := _STORM.fullmatch(os.fspath(instance)):
        parameters = parse_parameters(found[2] or "")
        return partial(storm.read_storm, Path(found[1]).expanduser(), parameters), found[1]
    raise InputError(
        f"{str(instance)!r:.200} is not a family ({', '.join(FAMILIES)}), "
        f"gym:NAME, or a file that ends in {', '.join([*_READERS, *storm.SUFFIXES])}"
    )


def _family(name: str, parameters: dict[str, Any], **options: Any) -> MDP:
    # A family is built with no horizon, and so cannot take a discount of 1.
    if "horizon" in options and "discount" in parameters:
        options = {"discount": parameters.pop("discount")} | options
    mdp = build_family(name, parameters)
    return mdp.replace(**options) if options else mdp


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
