"""Samples of a known MDP, a whole request at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..mdp.model import MDP
from ..mdp.statistics import Statistics
from ..mdp.tables import rescaled, unit_tables
from .binomial import binomial
from .bits import Key

Binomial = Callable[[Key, Array, Array, Array], Array]


class Simulator(NamedTuple):
    """Each pair's outcomes, rarest first, as a chain of binomials over P = S·A pairs.

    In that order a share never passes ½ until the last, which is 1, so no small probability is
    formed by subtraction. Outcomes that no pair can have come first and are skipped.
    """

    shares: Array  # [K,P,...] an outcome's probability, given that no earlier one came
    next_states: Array  # [K,P,...]
    first: Array  # [...] the first outcome that some pair can have
    # [K,P,...] each outcome's reward in [0,1]. None where rewards are drawn apart from next
    # states: the last row of `shares` then holds the Bernoulli means.
    rewards: Array | None


def simulator(mdp: MDP, joint_rewards: bool) -> Simulator:
    """The table for one MDP."""
    model = unit_tables(mdp)
    rows, means = model.transitions, model.rewards[..., None].clip(0, 1)
    targets = jnp.broadcast_to(jnp.arange(mdp.num_states, dtype="int32"), rows.shape)
    paid: Array | None = None
    if mdp.outcomes is not None:
        rows, targets, paid = mdp.outcomes
        paid = rescaled(paid, mdp.reward_range).clip(0, 1)
    elif mdp.reward_model == "exact":
        paid = jnp.broadcast_to(means, rows.shape)
    elif joint_rewards:
        paid = jnp.concatenate([jnp.ones_like(rows), jnp.zeros_like(rows)], -1)
        rows, targets = (
            jnp.concatenate([rows * means, rows * (1 - means)], -1),
            jnp.tile(targets, 2),
        )

    order = jnp.argsort(rows, -1)

    def arranged(table: Array) -> Array:
        return jnp.take_along_axis(table, order, -1).reshape(-1, table.shape[-1]).T

    rows = arranged(rows)
    shares = (
        (rows / lax.cumsum(rows, reverse=True)).at[-1].set(means.ravel() if paid is None else 1)
    )
    first = (rows > 0).any(1).argmax().astype("int32")
    return Simulator(shares, arranged(targets), first, None if paid is None else arranged(paid))


def draw(
    key: Key, source: Simulator, request: Array, statistics: Statistics, split: Binomial = binomial
) -> Statistics:
    """Add `request` [S,A,R] samples to `statistics`, with one multinomial draw for each pair."""
    states, _, runs = request.shape
    asked, last = request.reshape(-1, runs), len(source.shares) - 1
    pair, run = (
        jnp.arange(len(asked), dtype="int32")[:, None],
        jnp.arange(runs, dtype="int32")[None],
    )

    def one_outcome(k: Array, carry: tuple[Array, Statistics]) -> tuple[Array, Statistics]:
        left, sums = carry

        def add(table: Array, amounts: Array) -> Array:
            flat = table.reshape(len(asked), states, runs).at[pair, source.next_states[k], run]
            return flat.add(amounts, mode="promise_in_bounds", wrap_negative_indices=False).reshape(
                table.shape
            )

        if source.rewards is None:
            drawn = split(key, k, jnp.where(k == last, asked, left), source.shares[k])
            count, paid = (
                jnp.where(k == last, left, drawn),
                jnp.where(k == last, drawn, 0).astype(float),
            )
        else:
            count = split(key, k, left, source.shares[k])
            paid = count.astype(float) * source.rewards[k]
        sums = sums._replace(
            arrivals=add(sums.arrivals, count), rewards=sums.rewards + paid.reshape(request.shape)
        )
        if sums.arrival_rewards is not None and source.rewards is not None:
            squares = (paid * source.rewards[k]).reshape(request.shape)
            sums = sums._replace(
                arrival_rewards=add(sums.arrival_rewards, paid),
                squared_rewards=squares + sums.squared_rewards,
            )
        return left - count, sums

    start = asked, statistics._replace(visits=statistics.visits + request)
    return lax.fori_loop(source.first.min(), jnp.int32(last + 1), one_outcome, start)[1]
