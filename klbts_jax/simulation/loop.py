"""The one loop that runs every algorithm, on R runs in lockstep."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..algorithms.protocol import Decision
from ..algorithms.status import Status, status_after, within_budget
from ..mdp.dynamics import reward_width
from ..numerics.binomial import binomial
from ..numerics.bits import Key, threefry
from .inputs import Job
from .simulator import Binomial, Tally, draw, no_draws


class Trace(NamedTuple):
    """A run's first T rounds. Rounds that it did not take hold zeros."""

    visits: Array  # [T,S,A] counts after the round
    allocation: Array  # [T,S,A] the proportions then tracked
    statistic: Array  # [T] the stopping statistic


class Run(NamedTuple):
    """How a run ended."""

    policy: Array  # [S]
    samples: Array  # [] τ if the run stopped, and otherwise what it used
    visits: Array  # [S,A]
    stopped: Array  # [] whether it met its stopping rule
    status: Array  # [] a `Status`
    rounds: Array  # []
    loss_bound: Array  # [] on the policy's loss in any state, with probability 1 − δ
    contenders: Array  # [S,A] actions that may still be better than the policy's
    trace: Trace | None

    @property
    def settled(self) -> Array:
        """[S] mask of the states whose action is known to be optimal."""
        return ~self.contenders.any(-1)


class _Carry(NamedTuple):
    tally: Tally
    state: Any
    decision: Decision
    status: Array
    rounds: Array
    trace: Trace | None


def run_together(key: Key, job: Job, trace: int = 0, split: Binomial = binomial) -> Run:
    """One run for each of the keys [R]. Every array of the result has a trailing axis R."""
    runs = len(key[0])
    widened = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], runs)), job[1:])
    problem, algorithm, budget, max_rounds, status = widened

    def one_round(carry: _Carry) -> _Carry:
        running = carry.status == Status.RUNNING
        request = jnp.where(running[None, None] & problem.sampled, carry.decision.request, 0)
        request = within_budget(request, budget - carry.tally.visits.sum((0, 1)))
        tally, statistics = draw(
            threefry(key, carry.rounds, 0),
            job.source,
            request,
            carry.tally,
            algorithm.joint_rewards,
            split,
        )
        state, decision = algorithm.step(problem, carry.state, statistics)
        status = status_after(decision, statistics.samples, budget)
        capped = (status == Status.RUNNING) & (carry.rounds + 1 >= max_rounds)
        status = jnp.where(capped, jnp.int8(Status.ROUNDS), status)

        def if_running(new: Array, old: Array) -> Array:
            return jnp.where(
                jnp.expand_dims(running, range(old.ndim - 1)), new.astype(old.dtype), old
            )

        def record(log: Array, new: Array) -> Array:
            return log.at[carry.rounds.max()].set(
                if_running(new, jnp.zeros_like(log[0])), mode="drop"
            )

        row = Trace(statistics.visits, decision.allocation, decision.statistic)
        log = jax.tree.map(record, carry.trace, row) if trace else None
        changing = state, decision, status, carry.rounds + 1
        state, decision, status, rounds = jax.tree.map(if_running, changing, carry[1:5])
        return _Carry(tally, state, decision, status, rounds, log)

    state, request = algorithm.init(problem)
    tally = no_draws(job.source, request.shape)
    decision = Decision(
        policy=problem.first_policy,
        stop=jnp.zeros(runs, bool),
        request=request.astype(float),
        statistic=jnp.full(runs, jnp.inf),
        allocation=jnp.zeros(request.shape),
        loss_bound=jnp.where(
            (status == Status.INVALID) | (status == Status.PRECISION),
            jnp.inf,
            reward_width(problem.reward_range) / (1 - problem.discount),
        ),
        contenders=problem.available & (jnp.cumsum(problem.available, 1) > 1),
    )
    row = Trace(tally.visits, decision.allocation, decision.statistic)
    log = jax.tree.map(lambda x: jnp.zeros((trace, *x.shape), x.dtype), row) if trace else None
    start = _Carry(tally, state, decision, status, jnp.zeros(runs, "int32"), log)
    end = lax.while_loop(lambda carry: (carry.status == Status.RUNNING).any(), one_round, start)
    return Run(
        policy=end.decision.policy,
        samples=end.tally.visits.sum((0, 1)).astype(int),
        visits=end.tally.visits.astype(int),
        stopped=end.status == Status.STOPPED,
        status=end.status,
        rounds=end.rounds,
        loss_bound=end.decision.loss_bound,
        contenders=end.decision.contenders,
        trace=end.trace._replace(visits=end.trace.visits.astype(int)) if end.trace else None,
    )


def widest_chunk(job: Job) -> int:
    """How many runs to take in lockstep: what fits a CPU's cache, or fills an accelerator."""
    states, actions = job.problem.available.shape[:2]
    on_cpu = jax.default_backend() == "cpu"
    pairs, cells = (2**14, 2**20) if on_cpu else (2**22, 2**26)
    most = min(pairs // (states * actions), cells // (states * actions * states))
    # A last axis that is longer than 1 and shorter than a vector is the worst of both.
    return 1 << (most.bit_length() - 1) if most >= 8 else 1
