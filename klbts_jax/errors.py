"""The error for bad input, and checks of scalar arguments."""

import numbers
from typing import Any

import numpy as np


class InputError(ValueError):
    """Something the user gave cannot be used. The message is one line that names the cause."""


def as_floats(name: str, value: Any) -> np.ndarray:
    """A float64 copy of `value`."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or all(isinstance(x, numbers.Real) for x in array.flat):
            return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must hold only numbers, in rows of equal length")


def as_number(name: str, value: Any) -> float:
    """`value` as one float."""
    array = np.asarray(value, dtype=object)
    if array.ndim or not isinstance(array.item(), numbers.Real):
        raise InputError(f"{name} must be one number, not {value!r:.60}".replace("\n", ""))
    return float(as_floats(name, value))


def as_count(name: str, value: Any, least: int = 1) -> int:
    """`value` as an integer of at least `least`. A float such as 1e6 is accepted."""
    number = as_number(name, value)
    if not number.is_integer() or number < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value}")
    return int(value)


def as_delta(value: Any) -> float:
    """`value` as a risk δ."""
    delta = as_number("delta", value)
    if not 0 < delta < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, not {delta}")
    return delta
