"""Policy evaluation on successor lists: sweeps while they gain fast, and otherwise BiCGSTAB."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .chains import Chain, Transposed, fold
from .fusion import once

_BLOCK, _MOST_SWEEPS = 8, 32


class Effort(NamedTuple):
    """The work of a solve, counted in sweeps, and what it has learnt about BiCGSTAB."""

    spent: Array
    wait: Array  # slow sweeps to go before BiCGSTAB is tried again
    budget: Array  # for one try

    @classmethod
    def none(cls) -> "Effort":
        return cls(jnp.int32(0), jnp.int32(_MOST_SWEEPS), jnp.int32(128))

    def allows(self, states: int) -> Array:
        """Whether the work is still under its cap."""
        return self.spent < min(max(2**37 // states, 2**18), 2**23)


def correct(chain: Chain, residual: Array, share: Array, effort: Effort) -> tuple[Array, Effort]:
    """Solve `chain` for `residual` until a `share` of it is left, or for a bounded time.

    BiCGSTAB's result is taken only if its true residual is small. Each time that it does no
    better than sweeps, they get twice its budget, so a solve never costs much more than by sweeps.
    """
    scale = chain.norm(residual)
    right = residual / scale  # keeps inner products from overflowing

    def block(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        vector, error, _, count = carry
        before = once(right + chain.move(chain.sweeps(right, vector, _BLOCK // 2 - 1)))
        after = right + chain.move(before)
        return after, chain.norm(after - before), error, count + _BLOCK

    def gaining(carry: tuple[Array, ...]) -> Array:
        _, error, previous, count = carry
        patient = (effort.wait > 0) & (count < _MOST_SWEEPS)
        return (error > share) & (patient | (4 * error < previous))

    start: tuple[Array, ...] = right, jnp.ones_like(scale), scale + jnp.inf, jnp.int32(0)
    vector, error, _, count = lax.while_loop(gaining, block, start)
    slow = error > share
    effort = effort._replace(spent=effort.spent + count + 16, wait=effort.wait - slow * count)
    vector, effort = lax.cond(
        slow & (effort.wait <= 0),
        lambda: _accelerate(chain, right, vector, error, share, effort),
        lambda: (vector, effort),
    )
    return vector * scale, effort


def _accelerate(
    chain: Chain, right: Array, start: Array, error: Array, goal: Array, effort: Effort
) -> tuple[Array, Effort]:
    """Preconditioned BiCGSTAB (van der Vorst, 1992) from `start`, whose residual is `error`."""
    shape, dot = chain.shape(), partial(jnp.vdot, precision="highest")
    cost = jnp.where(shape == 0, 14, 32).astype("int32")
    contraction = fold(jnp.add, chain.weights).max()

    def apply(vector: Array) -> Array:
        return vector - chain.move(vector)

    def ratio(above: Array, below: Array) -> Array:
        return jnp.where(below == 0, 0, above / below)

    def by_sweeps(spent: Array) -> Array:
        """The residual that sweeps would be sure to reach in twice the time."""
        return error * contraction ** (2 * spent)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        x, r, p, rho, _, spent = carry
        y = chain.approximate(shape, p)
        v = apply(y)
        alpha = ratio(rho, dot(shadow, v))
        s = r - alpha * v
        z = chain.approximate(shape, s)
        t = apply(z)
        omega = ratio(dot(t, s), dot(t, t))
        r = s - omega * t
        next_rho = dot(shadow, r)
        p = r + ratio(next_rho * alpha, rho * omega) * (p - omega * v)
        return x + alpha * y + omega * z, r, p, next_rho, chain.norm(r), spent + cost

    def promising(carry: tuple[Array, ...]) -> Array:
        *_, left, spent = carry
        in_time = (spent < effort.budget) & ((shape > 0) | (by_sweeps(spent) > goal))
        return (left > goal) & (left < 1e6) & in_time

    # Where the approximate inverse is exact, this first step is the last.
    first = start + chain.approximate(shape, right - apply(start))
    shadow = right - apply(first)
    carry: tuple[Array, ...] = first, shadow, shadow, dot(shadow, shadow)
    found, *_, spent = lax.while_loop(promising, step, (*carry, chain.norm(shadow), cost // 2))
    left = chain.norm(right - apply(found))
    better = left <= jnp.maximum(2 * goal, error / 10)
    faster = better & ((shape > 0) | (left <= by_sweeps(spent)))
    wait = jnp.where(faster, 0, 2 * effort.budget)
    effort = Effort(effort.spent + spent, wait, jnp.maximum(wait, effort.budget))
    return jnp.where(better, found, start), effort


class Progress(NamedTuple):
    """How near an iteration is to rounding, which it may not reach in every last digit."""

    excess: Array  # the residual, in units of its tolerance
    slack: Array  # the excess that is accepted: 1, and one more for each stall just above it

    def after(self, excess: Array) -> "Progress":
        return Progress(excess, self.slack + ((excess < 64) & (excess >= self.excess)))

    @property
    def done(self) -> Array:
        return self.excess <= self.slack

    @property
    def unfinished(self) -> Array:
        """Neither done nor NaN."""
        return self.excess > self.slack

    def share(self, wanted: Array) -> Array:
        """The share of the residual that a correction may leave: `wanted`, if that is sensible."""
        least = jnp.maximum(1 / 8 / self.excess, jnp.finfo(self.excess.dtype).eps ** 0.6)
        return jnp.maximum(wanted, least).astype(self.excess.dtype)


@jax.custom_batching.sequential_vmap
def _solve(chain: Chain, right: Array) -> Array:
    precision = jnp.finfo(right.dtype)

    def refine(
        carry: tuple[Array, Array, Progress, Effort],
    ) -> tuple[Array, Array, Progress, Effort]:
        vector, residual, progress, effort = carry
        share = progress.share(precision.eps**0.25)
        change, effort = correct(chain, residual, share, effort)
        vector += change
        residual = right + chain.move(vector) - vector
        tolerance = 4 * precision.eps * (chain.norm(right) + chain.norm(vector))
        return vector, residual, progress.after(chain.norm(residual) / tolerance), effort

    excess = (chain.norm(right) != 0).astype(right.dtype) / precision.eps
    start = jnp.zeros_like(right), right, Progress(excess, jnp.int32(1)), Effort.none()
    vector, _, progress, _ = lax.while_loop(
        lambda carry: carry[2].unfinished & carry[3].allows(len(right)), refine, start
    )
    return jnp.where(progress.done, vector, jnp.nan)


def evaluate(chain: Chain, rewards: Array) -> tuple[Array, Array]:
    """relative [S] and gain of `rewards` [S], or NaN past the cap. Differentiable implicitly."""
    held = lax.stop_gradient(chain)
    solution = lax.custom_linear_solve(
        lambda vector: vector - chain.move(vector),
        rewards,
        solve=lambda _, right: _solve(held, right),
        transpose_solve=lambda _, right: _solve(Transposed(*held), right),
    )
    gain = solution[chain.reference]
    return solution - gain, gain


def memory(chain: Chain) -> Array:
    """An estimate of the steps over which errors add up in relative values. At most 1/(1−γ).

    It sums the span of γᵗPᵗz for a random z, if that dies out geometrically. Between closed
    classes about 1/√S of it would remain.
    """
    states, horizon = len(chain.weights), 1 / (1 - chain.discount)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        vector, span, total, count = carry
        vector = chain.move(once(chain.move(vector)))
        return vector, jnp.ptp(vector), total + 2 * span, count + 2

    def fading(carry: tuple[Array, ...]) -> Array:
        _, span, _, count = carry
        return (span * states * horizon > 1) & (span < 0.9 ** (count - 8))

    probe = jax.random.uniform(jax.random.key(0), (states,), horizon.dtype)
    start: tuple[Array, ...] = probe, jnp.ones_like(horizon), 0 * horizon, jnp.int32(0)
    _, span, total, _ = lax.while_loop(fading, step, start)
    return jnp.minimum(horizon, total + span * states * horizon)
