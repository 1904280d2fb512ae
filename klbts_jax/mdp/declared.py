"""A `Known`, checked against a problem and held in the form that the certificate reads.

Axes: K outcomes of a pair, and G laws.
"""

from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from . import checks
from .checks import Names, refuse
from .endings import endless_pairs
from .known import Known
from .problem import Problem, rescaled, reward_width
from .rows import Rows

# Of the laws' outcomes against all pairs and steps, which the certificate of shared laws goes over.
MOST_SHARED = 2**26


class Sharing(NamedTuple):
    """Which pairs have one law, and what their samples say of it."""

    laws: Any  # [S,A] from 0 to G − 1
    numbers: Any  # [G] the user's
    sources: Any  # [S,A] bool: for each law, the pair at which it is sampled
    telling: Any  # [S,A] bool: a reward and a next state show which outcome came
    merged: Any  # [G,K] the first outcome that is the same as this one at every pair of the law

    @property
    def distinct(self) -> Any:
        """[G,K] mask of the outcomes that stand for others."""
        return self.merged == np.arange(self.merged.shape[1])[None]


class Declared(NamedTuple):
    """With `sharing` there are next states and rewards, and with both they have one shape."""

    sure: Any  # [S,A] bool: the pair has one outcome
    given: Any  # [S,A] bool: and the tables say which, so it needs no sample
    next_states: Any  # [S,A,K] int32, or None
    rewards: Any  # [S,A,K] or [S,A,1], in [0,1], or None
    sharing: Sharing | None


def declare(problem: Problem, known: Known, names: Names, drawn: bool = False) -> Problem:
    """`problem` with the declarations `known`. If outcomes are `drawn`, every law is shared."""
    if not drawn and all(part is False for part in known.parts().values()):
        return problem._replace(known=None)
    used = np.asarray(problem.sampled)
    next_states, rewards = _tables(problem, known, names)
    laws = None if known.laws is None else law_numbers(known, used, names)
    sure = used & np.asarray(_fitted("deterministic", known.deterministic, used.shape), bool)
    given, sharing = np.zeros_like(used), None
    if next_states is not None and rewards is not None:
        rewards = np.broadcast_to(rewards, next_states.shape)
        given = used & (np.ptp(next_states, axis=2) == 0) & (np.ptp(rewards, axis=2) == 0)
        if laws is not None and used.any():
            sharing = _sharing(problem, laws, next_states, rewards, sure | given, drawn)
    if drawn and sharing is None:
        raise InputError("outcomes need known=kb.Known(next_states=..., rewards=..., laws=...)")
    return problem._replace(known=Declared(sure | given, given, next_states, rewards, sharing))


def reward_tolerance(reward_range: Any) -> float:
    """How far rounding may move a reward that is said to be sure, in widths of the range."""
    return min(1e-6 * abs(reward_range).max() / reward_width(reward_range), 1e-4)


def range_of_rewards(known: Known, used: np.ndarray) -> tuple[float, float]:
    """(0, 1) if that holds the declared rewards of the pairs `used`, or else their own range."""
    if known.rewards is None:
        return 0.0, 1.0
    paid = _fitted("rewards", known.rewards, used.shape)[used]
    paid = paid[np.isfinite(paid)]
    return (0.0, 1.0) if ((paid >= 0) & (paid <= 1)).all() else (paid.min(), paid.max())


def law_numbers(known: Known, used: np.ndarray, names: Names) -> np.ndarray:
    """[S,A] the user's number for the law of each pair, and 0 for one that is not `used`."""
    try:
        laws = np.where(used, np.broadcast_to(known.laws, used.shape), 0)
    except ValueError:
        raise InputError(f"laws must broadcast to {used.shape}, not {known.laws.shape}") from None
    whole = (laws == np.floor(laws)) & (laws >= 0) & (laws < 2**31)
    refuse(~whole, names, "Known.laws has {}, which is no whole number from 0 to 2³¹ − 1", laws)
    return laws.astype("int32")


def _fitted(name: str, table: Any, shape: tuple[int, ...]) -> Any:
    if np.ndim(table) and table.shape[:2] != shape:
        raise InputError(
            f"Known.{name} has shape {table.shape}, for {shape[0]} states and {shape[1]} actions"
        )
    return table


def _tables(problem: Problem, known: Known, names: Names) -> tuple[Any, Any]:
    """The next states and the rewards. A pair that is not sampled stays, and pays the least."""
    used, next_states, rewards = np.asarray(problem.sampled)[..., None], known.next_states, None
    states, actions = shape = used.shape[:2]
    if known.rewards is not None:
        paid = _fitted("rewards", known.rewards, shape).reshape(*shape, -1)
        rewards, slack = (
            rescaled(paid, problem.reward_range),
            reward_tolerance(problem.reward_range),
        )
        outside = used & ~((rewards >= -slack) & (rewards <= 1 + slack))
        refuse(outside, names, "Known.rewards has {}, which is not within reward_range", paid)
        rewards = np.where(used, rewards.clip(0, 1), 0)
        if next_states is None and (known.rewards.ndim == 3 or known.laws is not None):
            if known.rewards.shape[2:] not in ((), (states,)):
                raise InputError("Known.rewards of shape [S,A,K] needs next_states beside it")
            checks.check_size(states, actions)
            next_states = np.broadcast_to(np.arange(states), (*shape, states))
    if next_states is None:
        return None, rewards

    checks.check_size(*_fitted("next_states", next_states, shape).shape)
    valid = (next_states >= 0) & (next_states < states) & (next_states == np.floor(next_states))
    cause = f"Known.next_states has {{}}, which is not one of 0 to {states - 1}"
    refuse(used & ~valid, names, cause, next_states)
    next_states = np.where(used, next_states, np.arange(states)[:, None, None]).astype("int32")
    if problem.episodic:
        endless = endless_pairs(Rows(np.ones(next_states.shape), next_states), used[..., 0])
        refuse(endless, names, "by Known.next_states, some policy never ends from here")
    return next_states, rewards


def _sharing(
    problem: Problem, numbers: Any, next_states: Any, rewards: Any, sure: Any, drawn: bool
) -> Sharing | None:
    """None where pairs are better learnt one by one, which the declarations alone decide."""
    used, width = np.asarray(problem.sampled), next_states.shape[2]
    numbers, laws = np.unique(numbers[used], return_inverse=True)
    first, clear = _alike(next_states[used], rewards[used], reward_tolerance(problem.reward_range))
    kinds = (first == np.arange(width)).sum(1)
    # Each law's source tells the most outcomes apart. It may yet confuse some that others do not.
    ranked = np.lexsort((~clear, -kinds, laws))
    sources = ranked[np.unique(laws[ranked], return_index=True)[1]]
    confuses = (np.take_along_axis(first, first[sources][laws], 1) != first).any(1)
    finest = np.bincount(laws, confuses) == 0
    merged = np.where(finest[:, None], first[sources], np.arange(width))
    telling = finest[laws] & clear & (kinds == kinds[sources][laws])

    size = merged.size * used.size * (problem.horizon or 1)
    if drawn and size > MOST_SHARED:
        raise InputError(
            f"{len(sources):,} laws of {width:,} outcomes need {size:,} entries; the limit is "
            f"{MOST_SHARED:,} (laws × outcomes × states × actions × steps)"
        )
    pays = (kinds[sources] - 1).sum() < (used & ~sure).sum()
    if not (drawn or (pays and telling[sources].all() and size <= MOST_SHARED)):
        return None

    def spread(column: np.ndarray) -> np.ndarray:
        table = np.zeros(used.shape, column.dtype)
        table[used] = column
        return table

    chosen = np.isin(np.arange(len(laws)), sources)
    by_pair = spread(laws.astype("int32"))
    return Sharing(by_pair, numbers, spread(chosen), spread(telling), merged.astype("int32"))


def _alike(next_states: Any, rewards: Any, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """For N pairs: the first outcome [N,K] equal to each, and whether [N] rounding blurs none."""
    order = np.lexsort((rewards, next_states))
    moves, steps = (np.diff(np.take_along_axis(x, order, 1)) for x in (next_states, rewards))
    new = np.pad((moves != 0) | (steps != 0), ((0, 0), (1, 0)))
    starts = np.maximum.accumulate(new * np.arange(order.shape[1]), axis=1)
    first = np.empty_like(order)
    np.put_along_axis(first, order, np.take_along_axis(order, starts, 1), 1)
    return first, ~((moves == 0) & (steps > 0) & (steps <= 2 * tolerance)).any(1)
