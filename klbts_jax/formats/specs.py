"""Instances written as text: `name:parameter=value,...`."""

import contextlib
import inspect
from typing import Any

import jax
import numpy as np

from ..errors import InputError, as_count
from ..mdp import families
from ..mdp.model import MDP

FAMILIES = {name.replace("_", "-"): getattr(families, name) for name in families.__all__}
_WORDS = {"true": True, "false": False, "none": None}


def parse_parameters(text: str) -> dict[str, Any]:
    """Split `a=1,b=x` into values. Slashes, or commas with no new name, make a list.

    >>> parse_parameters("means=0.5,0.4,desc=SF/FG,is_slippery=false")
    {'means': [0.5, 0.4], 'desc': ['SF', 'FG'], 'is_slippery': False}
    """
    lists: dict[str, list[Any]] = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, values = map(str.strip, part.rpartition("="))
        if name in lists:
            raise InputError(f"the parameter {name!r} is given twice")
        if not values or not (name if equals else lists):
            raise InputError(f"parameters are written name=value, not {part!r}")
        current = lists.setdefault(name or next(reversed(lists)), [])
        current.extend(map(_value, values.strip("[]()").split("/")))
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


def family_defaults(name: str) -> dict[str, Any]:
    """The parameters of a family and their defaults. A seed stands for the key."""
    parameters = inspect.signature(FAMILIES[name]).parameters
    defaults = {key: parameter.default for key, parameter in parameters.items() if key != "key"}
    return defaults | ({"seed": 0} if "key" in parameters else {})


def build_family(name: str, parameters: dict[str, Any]) -> MDP:
    """The member of the family `name` with the given parameters."""
    defaults = family_defaults(name)
    for unknown in parameters:
        if unknown not in defaults:
            raise InputError(f"{name} has no parameter {unknown!r}; it has {', '.join(defaults)}")
    parameters = defaults | parameters
    if "seed" in parameters:
        parameters["key"] = _key(parameters.pop("seed"))
    return FAMILIES[name](**parameters)


def _value(text: str) -> Any:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return _WORDS.get(text.strip().lower(), text.strip())


def _key(seed: Any) -> jax.Array:
    # `jax.random.key` gives the same key, but drops a seed's high bits in 32-bit mode.
    seed = as_count("seed", seed, least=0)
    if seed >= 2**64:
        raise InputError(f"seed must be below 2**64, not {seed}")
    words: Any = np.array(divmod(seed, 2**32), np.uint32)
    return jax.random.wrap_key_data(words, impl="threefry2x32")
