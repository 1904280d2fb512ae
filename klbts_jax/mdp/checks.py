"""What makes an MDP valid. Values are checked wherever they are concrete, shapes always."""

import contextlib
import numbers
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ..errors import InputError, as_count, as_floats, as_number
from ..numerics.precision import is_traced

# Of one table [S,A,S] or [S,A,K]: 400 MB in float64.
MAX_ENTRIES = 50_000_000
# An MDP stores its next states as floats, and float32 holds whole numbers up to here.
MAX_STATES = 2**24
# Admits three probabilities typed as 0.33, and no more than that.
ROW_TOLERANCE = 0.0101
REWARD_MODELS = ("bernoulli", "exact", "outcomes")


class EntryError(InputError):
    """A fault at `index`: a state, a pair, or one of a pair's outcomes. Readers add its line."""

    index: tuple[int, ...]


class Names(NamedTuple):
    """The user's labels. Without them, states and actions go by their indices."""

    states: tuple[str, ...] | None = None
    actions: tuple[str, ...] | None = None

    def describe(self, index: Sequence[Any]) -> str:
        """The state, or the state and action, at the start of `index`."""
        return ", ".join(
            f"{kind} {i if names is None else repr(names[i])}"
            for kind, names, i in zip(("state", "action"), self, index, strict=False)
        )


def as_array(name: str, value: Any) -> Any:
    """Floats: a JAX array for traced values, and NumPy's float64 otherwise."""
    if isinstance(value, list | tuple):
        # Looking for tracers first would walk every number of a long nested list in Python.
        try:
            return as_floats(name, value)
        except InputError:
            if not is_traced(value):
                raise
    return jnp.asarray(value, float) if is_traced(value) else as_floats(name, value)


def as_table(name: str, value: Any) -> Any:
    """`as_array` for [S,A] or [S,A,K], which may be `value` itself. A pair's None reads as NaN."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return value
    with contextlib.suppress(TypeError, ValueError, StopIteration):
        if isinstance(value, list | tuple) and any(x is None for row in value for x in row):
            blank = np.full(
                np.shape(next(x for row in value for x in row if x is not None)), np.nan
            )
            value = [[blank if x is None else x for x in row] for row in value]
    return as_array(name, value)


def as_mask(name: str, value: Any, shape: tuple[int, ...], default: bool) -> Any:
    """Booleans of the given shape."""
    if value is None:
        return np.full(shape, default)
    with contextlib.suppress(InputError):
        mask = as_array(name, value)
        if mask.shape == shape and (is_traced(mask) or np.isin(mask, (0, 1)).all()):
            return mask > 0
    raise InputError(f"{name} must be a true or false mask of shape {shape}")


def as_names(kind: str, names: Iterable[Any] | None, count: int) -> tuple[str, ...] | None:
    """`count` distinct labels."""
    if names is None:
        return None
    names = names.tolist() if hasattr(names, "tolist") else names
    listed = isinstance(names, Iterable) and not isinstance(names, str | bytes | Set)
    labels = tuple(map(str, names)) if listed else ()
    if not len(labels) == len(set(labels)) == count:
        raise InputError(f"{kind}_names must be a list of {count} distinct names")
    return labels


def check_size(states: int, actions: int, outcomes: int | None = None) -> None:
    """Refuse, before any array is made, lists of so many `outcomes` or else dense rows."""
    if states < 1 or actions < 1:
        raise InputError("an MDP needs at least one state and one action")
    entries = int(states) * int(actions) * int(states if outcomes is None else max(outcomes, 1))
    depth = "next states, when held densely" if outcomes is None else f"{outcomes:,} outcomes"
    if entries > MAX_ENTRIES:
        raise InputError(
            f"{states:,} states and {actions:,} actions need a table of {entries:,} entries; "
            f"the limit is {MAX_ENTRIES:,} (states × actions × {depth})"
        )
    if states > MAX_STATES:
        raise InputError(f"there are {states:,} states; the limit is {MAX_STATES:,}")


def check_transition_shape(shape: tuple[int, ...]) -> None:
    """Refuse anything but [S,A,S], and recognise the layouts that people bring instead."""
    if len(shape) == 3 and shape[0] == shape[2]:
        return check_size(*shape[:2])
    hint = ""
    if len(shape) == 3 and shape[1] == shape[2]:
        hint = (
            "; this looks like (A,S,S), as pymdptoolbox uses: call klbts_jax.from_toolbox, "
            "or give a file the layout 'action-first'"
        )
    if len(shape) == 4:
        hint = "; for a batch, use klbts_jax.stack or jax.vmap"
    raise InputError(f"transitions must have shape (S,A,S), not {shape}{hint}")


def refuse(faults: Any, names: Names, cause: str, values: Any = None) -> None:
    """Raise for the first true entry of `faults` [S,...]. `{}` in `cause` shows its value."""
    if is_traced(faults, values) or not np.any(faults):
        return
    index = np.unravel_index(np.argmax(faults), np.shape(faults))
    shown = "" if values is None else f"{values[index]:.10g}"
    error = EntryError(f"{names.describe(index)}: {cause.format(shown)}")
    error.index = tuple(map(int, index))
    raise error


def check_probabilities(rows: Any, used: Any, names: Names) -> None:
    """Each `used` [S,A] row of `rows` [S,A,K] is a distribution, up to typing."""
    if is_traced(rows, used):
        return
    refuse(used[..., None] & ~np.isfinite(rows), names, "a probability is {}", rows)
    refuse(used[..., None] & (rows < 0), names, "a probability is negative ({})", rows)
    with np.errstate(over="ignore"):
        totals = rows.sum(-1, where=used[..., None])
    empty = "probabilities sum to 0; mark the action as unavailable or the state as terminal"
    refuse(used & (totals == 0), names, empty)
    errors = np.where(used, abs(totals - 1), 0)
    faults = errors > 1e-7
    faults[faults] = errors[faults] >= _typing_error(rows[faults].clip(max=1))
    refuse(faults, names, "probabilities sum to {}, not 1", totals)


def _typing_error(rows: np.ndarray) -> np.ndarray:
    """How far [N] rounding to the digits that `rows` [N,K] show can have moved their sums.

    A row is taken to be rounded to one number of decimals, or of three to six significant digits.
    """

    def last_unit(scale: Any, digits: range) -> np.ndarray:
        unit = scale * 10.0 ** -digits[-1] + 0 * rows
        for count in reversed(digits):
            steps = rows / (scale * 10.0**-count)
            shown = (abs(steps - steps.round()) <= 1e-7 * steps).all(1, keepdims=True)
            unit = np.where(shown, scale * 10.0**-count, unit)
        return unit

    leading = 10 ** np.ceil(np.log10(rows.clip(1e-300)))
    units = np.maximum(last_unit(1, range(1, 13)), last_unit(leading, range(3, 7)))
    # Every entry would have to lie exactly halfway to explain the whole of this.
    return np.minimum(0.999 * units.sum(1, where=rows > 0) / 2, ROW_TOLERANCE)


def check_discount(discount: Any) -> None:
    """γ is one number in [0,1]."""
    if discount.ndim:
        raise InputError(f"discount must be one number, not an array of shape {discount.shape}")
    if not is_traced(discount) and not 0 <= discount <= 1:
        raise InputError(f"discount must be at least 0 and at most 1, not {discount}")


def as_horizon(horizon: Any, shape: tuple[int, ...]) -> int | None:
    """None, or a number of steps whose tables of `shape` [S,A] fit the limit on size."""
    if horizon is None:
        return None
    if is_traced(horizon) or isinstance(horizon, bool):
        raise InputError("horizon must be a plain whole number: it sets the policy's shape")
    steps = as_count("horizon", horizon)
    if steps * shape[0] * shape[1] > MAX_ENTRIES:
        raise InputError(
            f"a horizon of {horizon} is too long: steps × states × actions may be {MAX_ENTRIES:,}"
        )
    return steps


def as_start(start: Any, names: Names, states: int) -> Any:
    """None, or weights [S] that sum to 1, from a state, weights [S], or a mapping to weights."""
    if start is None:
        return None
    if not isinstance(start, Mapping) and is_traced(start):
        start = jnp.asarray(start)
        weights = start if start.ndim else jnp.arange(states) == start
    else:
        index = {name: i for i, name in enumerate(names.states or ())}
        start = start.item() if getattr(start, "shape", None) == () else start
        if not np.iterable(start) or isinstance(start, str) or (index and str(start) in index):
            start = {start if isinstance(start, numbers.Real) else str(start): 1}
        weights = start
        if isinstance(start, Mapping):
            weights = np.zeros(states)
            places = np.array([_start_state(state, index, states) for state in start], int)
            np.add.at(weights, places, [as_number("a weight of start", x) for x in start.values()])
    weights = as_array("start", weights)
    if weights.shape != (states,):
        raise InputError(
            f"start must be a state, or {states} weights, not of shape {weights.shape}"
        )
    refuse(~((weights >= 0) & (weights < np.inf)), names, "its weight in start is {}", weights)
    total = weights.sum()
    if is_traced(weights):
        return weights / total
    if not 0 < total < np.inf:
        raise InputError(f"the weights of start sum to {total:g}")
    # Weights that are right to rounding keep their bits, so that saving and loading is exact.
    return weights if abs(total - 1) < 1e-14 else weights / total


def _start_state(state: Any, index: dict[str, int], states: int) -> int:
    """The state that has this name in `index`, or this number."""
    text = str(state).removesuffix(".0") if isinstance(state, float) else str(state)
    number = int(text) if text.isdecimal() and len(text) < 19 and int(text) < states else None
    found = index.get(text, number)
    if found is None:
        raise InputError(f"start must be a state's name or its index, not {state!r:.60}")
    if number not in (None, found) and not isinstance(state, str):
        raise InputError(
            f"start={text} could be the state at that index, or the one of that name: "
            f"give the name as text, '{text}'"
        )
    return found


def as_reward_model(value: Any, has_outcomes: bool) -> str:
    """The name of a reward model. By default, outcomes pay their own rewards."""
    if value is None:
        return "outcomes" if has_outcomes else "bernoulli"
    if not isinstance(value, str) or value not in REWARD_MODELS:
        raise InputError(f"reward_model must be one of {REWARD_MODELS}, not {value!r:.60}")
    if value == "outcomes" and not has_outcomes:
        raise InputError("reward_model 'outcomes' needs a reward for each outcome, not means")
    return value


def as_reward_range(value: Any) -> Any:
    """A pair (lowest, highest)."""
    ends = as_array("reward_range", value)
    if ends.shape != (2,) or not (
        is_traced(ends) or (np.isfinite(ends).all() and ends[0] <= ends[1])
    ):
        raise InputError("reward_range must be two finite numbers, the lowest first")
    return ends
