"""Says once, with the way out, why a job looks unable to end. It never changes the job."""

import logging
import math
from typing import TYPE_CHECKING

import numpy as np

from ..algorithms.composing import RuleBased
from ..mdp.problem import rescaled
from .setting import Setting
from .sums import Sums

if TYPE_CHECKING:
    from .engine import Engine

SAY_WHICH = (
    "no pair's outcome has varied from one sample to the next, so nothing can be certified. If "
    "the simulator is deterministic, pass known=kb.Known(deterministic=True), and if its "
    "events are rare, deterministic=False. Otherwise it reseeds, ignores its key, or draws one "
    "random number for a whole batch: mend that, and start a new job"
)
_HOURS = 1e7  # rounds, at about half a millisecond each
_PENALTY = 1e5  # times the other rewards
_TIE_VISITS = 2000

_log = logging.getLogger("klbts_jax")


class Adviser:
    """Looks at a running job each time its samples have grown by half."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._said: set[str] = set()
        self._due = 1.0
        self._looked_slow = False

    def in_doubt(self, varied: bool) -> None:
        """Explain why a certificate is held back."""
        partly = (
            "an outcome has varied only within calls or only between them, as with one random "
            "number for a batch or a seed set in each call. Nothing is certified until it does both"
        )
        self._say("doubt", partly if varied else f"so far {SAY_WHICH}")

    def look(self, job: "Engine", policy: np.ndarray) -> None:
        """Check a job whose round has just begun, with its recommendation [S]."""
        if job.samples < self._due or not job.ledger.visits[self._setting.sampled].all():
            return
        self._due = 1.5 * job.samples
        if "penalty" in self._said or self._say("penalty", _penalty(job)):
            return
        if "slow" not in self._said and job.samples >= 300 and _is_slow(job):
            # Early estimates can tie by chance, so one look is not enough.
            self._say("slow", _SLOW if self._looked_slow else None)
            self._looked_slow = True
        else:
            self._looked_slow = False
        if "tie" not in self._said and job.budget is None and not job.in_doubt:
            self._say("tie", None if job.algorithm.stops_on_ties else _tie(job, policy))

    def _say(self, topic: str, message: str | None) -> bool:
        if message and topic not in self._said:
            self._said.add(topic)
            _log.warning(message)
        return bool(message)


_SLOW = (
    f"this job looks to need over {_HOURS:,.0f} samples, and tracking them one at a time would "
    "take hours or more: use tracking='rounds', as algorithm='klbts' does"
)


def _is_slow(job: "Engine") -> bool:
    singly = isinstance(job.algorithm, RuleBased) and job.algorithm.parts()[2] != "rounds"
    return singly and (job.budget or math.inf) > _HOURS and job.remaining() > _HOURS


def _penalty(job: "Engine") -> str | None:
    """A reward so low that it stands for a forbidden action, while other choices are open."""
    setting, (low, high) = job.setting, job.setting.reward_range
    if -low <= _PENALTY * max(high, job.algorithm.tolerance, 0):
        return None
    sums = job.sums()
    means = sums.by_pair(sums.rewards).reshape(setting.sampled.shape) / job.ledger.visits.clip(1)
    sizes = abs(low + (high - low) * means)
    ordinary = setting.sampled & (sizes <= -low / _PENALTY)
    huge = setting.sampled & (sizes >= -low / math.sqrt(_PENALTY))
    # Where the other rewards are all 0, or lost in rounding, they are taken to be about 1.
    unseen = sizes.max(where=ordinary, initial=0) <= -1e-12 * low and max(high, 0) == 0
    if (unseen and -low <= _PENALTY) or ((ordinary | huge) != setting.sampled).any():
        return None
    if not huge.any() or ordinary.sum(1).max() < 2:
        return None
    pair = int((sizes * huge).argmax())
    return (
        f"{job.describe(pair)} pays about {-sizes.flat[pair]:.3g}, which dwarfs the other rewards "
        "and multiplies the samples needed. If it stands for a forbidden action, leave that out "
        "with available=, narrow reward_range, and start a new job"
    )


def _tie(job: "Engine", policy: np.ndarray) -> str | None:
    """Two well-sampled best actions whose gap is still within its standard error, or a few."""
    setting, visits, states = job.setting, job.ledger.visits, np.arange(len(policy))
    least = np.minimum(visits, visits[states, policy, None])
    least[states, policy] = 0
    if least.max() < _TIE_VISITS:
        return None
    q_values, variances = _q_values(setting, job.sums(), policy)
    errors = np.sqrt(variances + variances[states, policy, None]) + 1e-9
    gaps = (q_values[states, policy, None] - q_values) / errors
    # A real gap grows as √n standard errors, and a tie stays within 3.
    close = (least >= _TIE_VISITS) & (gaps <= (least / _TIE_VISITS).clip(max=9) ** 0.5)
    if not close.any():
        return None
    pair = int((least * close).argmax())
    return (
        f"{job.describe(pair)} may tie with the best action there: their values are still too "
        f"close to tell apart after {least.flat[pair]:,.0f} samples each. With a tie, a job stops "
        "only if epsilon is above 0"
    )


def _q_values(setting: Setting, sums: Sums, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The policy's empirical Q [S,A], and the variance that each has from its own samples."""
    from scipy.sparse import csr_array, eye_array, linalg

    shape, visits = setting.available.shape, sums.by_pair(sums.counts).clip(1)
    cells = sums.pairs, sums.next_states
    rows = csr_array((sums.counts / visits[sums.pairs], cells), (len(visits), shape[0]))
    rewards = sums.by_pair(sums.rewards) / visits
    chosen = np.arange(shape[0]) * shape[1] + policy
    ending = rescaled(0.0, setting.reward_range) / (1 - setting.discount)
    paid = np.where(setting.terminal, ending, rewards[chosen])
    system = eye_array(shape[0]) - setting.discount * rows[chosen]
    later = setting.discount * linalg.lgmres(system, paid, rtol=1e-12, maxiter=30)[0]
    means = rows @ later
    spread = later[sums.next_states] - means[sums.pairs]
    squares = sums.by_pair(spread * (2 * sums.rewards + sums.counts * spread))
    variances = ((sums.squared_rewards.ravel() + squares) / visits - rewards**2).clip(0)
    return (rewards + means).reshape(shape), (variances / visits).reshape(shape)
