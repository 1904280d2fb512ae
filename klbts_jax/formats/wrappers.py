"""What the wrappers around a Gymnasium environment do to its table `P`."""

import dis
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError

# Gymnasium's classes whose `step` passes on each action, state, reward and ending as it is.
_HARMLESS = (
    *("Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
)
_ARITHMETIC = {
    *("abs", "min", "max", "round", "float", "int", "bool", "pow", "clip", "where", "inf"),
    *("float32", "float64", *(name for name in dir(math) if name[0] != "_")),
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
}


class Unwrapped(NamedTuple):
    """An environment, as far as a table shows it."""

    table: Any
    reward_maps: list[Callable[[float], Any]]  # innermost first
    starts: Any  # [S] the law of the first state, or () if it is not known


def unwrap(environment: Any) -> Unwrapped:
    """The outermost table, and the changes to its rewards. Any other change is refused."""
    maps: list[Callable[[float], Any]] = []
    layer, usual_start = environment, True
    while (inner := getattr(layer, "unwrapped", layer)) is not layer:
        own = inspect.getattr_static(layer, "P", None) is not None
        if own and layer.P is not getattr(inner, "P", None):
            return Unwrapped(layer.P, maps, ())
        if _author(layer.step) == "RewardWrapper":
            given = layer.func if _author(layer.reward) == "TransformReward" else layer.reward
            if _author(layer.reset) is None or not _is_formula(given):
                raise _refusal(layer, "may pay by more than arithmetic on the reward", "unwrapped")
            maps.insert(0, given)
        elif _author(layer.step) not in _HARMLESS:
            raise _refusal(layer, "can change rewards, actions or states", "unwrapped")
        usual_start, layer = usual_start and _author(layer.reset) is not None, layer.env
    if getattr(layer, "P", None) is None:
        raise InputError(f"{type(layer).__name__} has no transition table P")
    if getattr(layer, "fickle_passenger", False):
        raise InputError("Taxi's table P leaves out the fickle passenger, who is not Markov")
    if any(
        base.__module__.startswith(("gymnasium.envs", "gym.envs")) for base in type(layer).mro()
    ):
        if _author(layer.step) is None:
            raise _refusal(layer, "replaces the step of Gymnasium's environment", "unwrapped.P")
        usual_start = usual_start and _author(layer.reset) is not None
    return Unwrapped(
        layer.P, maps, getattr(layer, "initial_state_distrib", ()) if usual_start else ()
    )


def _author(method: Any) -> str | None:
    """The class that defines `method`, if it is one of Gymnasium's."""
    ours = str(getattr(method, "__module__", "")).partition(".")[0] in ("gymnasium", "gym")
    return method.__qualname__.partition(".")[0] if ours else None


def _is_formula(function: Any) -> bool:
    """Whether `function` can reach nothing but its argument, fixed numbers and arithmetic.

    No number of trial calls would show that it ignores the state, the past and chance.
    """
    if not hasattr(function, "__code__"):
        return isinstance(function, np.ufunc) or function in (abs, float, int, round)
    code, outside = function.__code__, inspect.getclosurevars(function)
    owned = getattr(function, "__self__", None)
    names = set(code.co_names) - outside.globals.keys()
    values = [
        *{**outside.nonlocals, **outside.globals, **(function.__kwdefaults__ or {})}.values(),
        *(function.__defaults__ or ()),
        *(getattr(owned, x, None if x in _ARITHMETIC else x) for x in names),
    ]
    writes = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "IMPORT_NAME", "MAKE_FUNCTION"}
    return writes.isdisjoint(step.opname for step in dis.get_instructions(code)) and all(
        isinstance(x, numbers.Real | None) or x is np or x is math for x in values
    )


def _refusal(layer: Any, cause: str, bare: str) -> InputError:
    return InputError(
        f"{type(layer).__name__} {cause}, which the table P does not show: "
        f"pass a table that does, or env.{bare} to leave that out"
    )
