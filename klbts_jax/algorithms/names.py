"""Algorithms by the names that the command line and sweeps use."""

from collections.abc import Callable

from ..errors import InputError
from .baselines import OracleSampling, UniformSampling
from .bespoke import Bespoke
from .composing import Compose
from .klbts import KLBTS, KLBSampling, KLBStopping
from .protocol import Algorithm
from .residual import ResidualSampling, ResidualStopping, ResidualTS
from .rules import SamplingRule, StoppingRule

# Each takes ε, and ignores it if it has no use for one.
_WHOLE: dict[str, Callable[[float], Algorithm]] = {
    "klbts": lambda _: KLBTS(),
    "residual": ResidualTS,
    "klbts-c": lambda _: KLBTS("C"),
    "klbts-d": lambda _: KLBTS("D"),
    "bespoke": lambda epsilon: Bespoke(epsilon or None),
}
_SAMPLING: dict[str, SamplingRule] = {
    "klbts": KLBSampling(),
    "residual": ResidualSampling(),
    "uniform": UniformSampling(),
    "oracle": OracleSampling("upper"),
    "oracle-star": OracleSampling("lower"),
}
_STOPPING: dict[str, Callable[[float], StoppingRule]] = {
    "klbts": lambda _: KLBStopping(),
    "residual": ResidualStopping,
}
NAMES = *_WHOLE, *(f"{sampling}+{stopping}" for sampling in _SAMPLING for stopping in _STOPPING)


def named_algorithm(name: str, epsilon: float = 0.0) -> Algorithm:
    """A whole algorithm, or `SAMPLING+STOPPING`. A sampling rule alone stops as KLB-TS does."""
    key = name.strip().lower()
    if key in _WHOLE:
        return _WHOLE[key](epsilon)
    sampling, _, stopping = key.partition("+")
    if sampling not in _SAMPLING or (stopping or "klbts") not in _STOPPING:
        raise InputError(
            f"unknown algorithm {name!r}: use {', '.join(_WHOLE)}, or SAMPLING+STOPPING with "
            f"SAMPLING one of {', '.join(_SAMPLING)} and STOPPING one of {', '.join(_STOPPING)}"
        )
    return Compose(_SAMPLING[sampling], _STOPPING[stopping or "klbts"](epsilon))
