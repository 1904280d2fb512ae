"""What the user knows of an MDP before any sample."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from ..errors import InputError, as_count, as_floats
from .steps import tabulate

PARTS = "deterministic", "next_states", "rewards", "laws"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Known:
    """Declarations about a simulator. A certificate is as true as they are.

    Entries for pairs that are terminal or unavailable are ignored.

    Args:
        deterministic: True if each pair always gives the same reward and next state, or a mask
            [S,A] of those that do. False if outcomes can vary, however seldom. Left as None,
            nothing is certified until an outcome has been seen to vary.
        next_states: [S,A,K] the index of the state that each outcome leads to. A pair with
            fewer outcomes repeats one. By default, outcome k is the state k.
        rewards: [S,A] what each pair always pays, or [S,A,K] what each outcome pays.
        laws: whole numbers that broadcast to [S,A]. Pairs with the same number have the same
            unknown probabilities for their K outcomes, so 0 is one law for all.
        layout: settings that a job takes unless it is given others, as `from_step` finds them.
    """

    deterministic: Any = None
    next_states: Any = None
    rewards: Any = None
    laws: Any = None
    layout: dict[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        for name, value in self.parts().items():
            vars(self)[name] = _as_part(name, value)
        tables = [x.shape for x in self.parts().values() if np.ndim(x) == 3]
        if len(set(tables)) > 1:
            raise InputError(f"next_states has shape {tables[0]}, but rewards has {tables[1]}")

    @classmethod
    def from_step(
        cls,
        step: Callable[[Any, Any, Any], tuple[float, Any]],
        start: Any,
        actions: Iterable[Any] | Callable[[Any], Iterable[Any]],
        noises: Iterable[Any],
        laws: int | Callable[[Any, Any], int] = 0,
        *,
        max_states: int = 100_000,
    ) -> Self:
        """The tables of every state that can be reached from `start`, sorted if they can be.

        Args:
            step: `step(state, action, noise)` gives `(reward, next_state)`, and draws nothing.
            start: a hashable state, or a list of them.
            actions: those of every state, or a function of the state. One with none is terminal.
            noises: every value that the noise can take. Outcome k is the k-th of them.
            laws: the number of the noise's law, or a function of the state and the action.
            max_states: more states than this are refused.

        >>> def step(stock, order, demand):
        ...     return 3 * min(stock + order, demand) - order, max(stock + order - demand, 0)
        >>> known = Known.from_step(step, 0, lambda stock: range(3 - stock), range(3))
        >>> known.layout["states"], known.next_states[0, 2].astype(int).tolist()
        ([0, 1, 2], [2, 1, 0])
        """
        found = tabulate(step, start, actions, noises, laws, as_count("max_states", max_states))
        return cls(**{name: found.pop(name) for name in PARTS[1:]}, layout=found)

    def parts(self) -> dict[str, Any]:
        """What is declared, by name."""
        return {name: vars(self)[name] for name in PARTS if vars(self)[name] is not None}

    @property
    def shape(self) -> tuple[Any, Any]:
        """[S,A], or two Nones if no table shows them."""
        tables = self.next_states, self.rewards, self.deterministic
        return next((x.shape[:2] for x in tables if np.ndim(x) > 1), (None, None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = {k: f"<{v.shape}>" if np.ndim(v) else v for k, v in self.parts().items()}
        return f"Known({', '.join(f'{name}={value}' for name, value in shown.items())})"

    def _key(self) -> tuple[Any, ...]:
        return tuple((k, np.shape(v), np.asarray(v).tobytes()) for k, v in self.parts().items())


def as_known(known: Any) -> Known:
    """Checked declarations. None declares nothing."""
    if not isinstance(known, Known | None):
        raise InputError(f"known must be a klbts_jax.Known(...), not {known!r:.60}")
    return known or Known()


def _as_part(name: str, value: Any) -> Any:
    """A copy that cannot change under a job."""
    if name == "deterministic" and isinstance(value, bool | np.bool_):
        return bool(value)
    with contextlib.suppress(InputError):
        table = as_floats(name, value)
        table, valid = {
            "deterministic": (table > 0, table.ndim == 2 and np.isin(table, (0, 1)).all()),
            "next_states": (table, table.ndim == 3),
            "rewards": (table, table.ndim in (2, 3)),
            "laws": (table, table.ndim <= 2),
        }[name]
        if valid and table.size:
            table.setflags(write=False)
            return table
    forms = "True, False or None, or a mask [S,A]", "[S,A,K]", "[S,A] or [S,A,K]", "up to [S,A]"
    form = ("" if name == "deterministic" else "numbers of shape ") + forms[PARTS.index(name)]
    raise InputError(f"{name} must be {form}, not {value!r:.60}".replace("\n", ""))
