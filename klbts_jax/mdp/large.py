"""Modified policy iteration, for lists that are too large for an S×S array."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..numerics.chains import fold
from ..numerics.iterative import Effort, Progress, correct, evaluate, memory
from .dynamics import Dynamics, one_hot
from .evaluation import Evaluation, evaluation_of, gaps_of
from .rows import pick

_FORCING = 0.03


class _Search(NamedTuple):
    relative: Array  # [S]
    gain: Array
    reference: Array  # the state whose relative value is 0
    policy: Array  # [S] greedy, once the search is over
    iteration: Array
    progress: Progress
    effort: Effort


@jax.custom_batching.sequential_vmap
def improved(model: Dynamics, start: Array) -> Evaluation:
    """The optimal policy, from the policy `start` [S], whose actions stay where they are tied.

    Its `rounding` covers the residual of the Bellman equation, even if the work hit its cap.
    """
    floor = _magnitudes(model).max()
    relative, gain, *_ = _search(model, floor, start)
    gaps = jnp.where(model.available, gaps_of(model, relative, gain), jnp.inf)
    near = _nearly_best(-gaps, floor)
    policy = jnp.where(pick(near, start), start, _next_in_turn(near, 0))
    best = evaluation_of(model, policy, relative, gain)
    return best._replace(rounding=best.rounding + jnp.maximum(-gaps.min(), 0))


@jax.custom_batching.sequential_vmap
def optimum(model: Dynamics) -> Evaluation:
    """The optimal policy, with each gap set to 0 within its own error. NaN past the cap."""
    magnitudes = _magnitudes(model)
    floor = jnp.where(model.rewards == 0, magnitudes.max(), magnitudes).min()
    relative, gain, _, greedy, _, progress, _ = _search(model, floor)
    gain = jnp.where(progress.done, gain, jnp.nan)
    relative = jnp.where(progress.done, relative, jnp.nan)
    gaps = gaps_of(model, relative, gain)
    # Each equation errs by its residual and by rounding, and errors add up as the chain remembers.
    noise = _tolerance(relative[:, None], gain, model.expected(abs(relative)), floor)
    errors = 2 * (progress.excess + 1 / 4) * noise
    doubt = model.available & (gaps > errors) & (gaps <= model.effective_horizon * errors)
    steps = lax.cond(
        doubt.any(),
        lambda: memory(model.rows.of(greedy).chain(model.discount, 0)),
        lambda: jnp.ones_like(gain),
    )
    policy = _next_in_turn(model.available & (gaps <= errors) | one_hot(greedy, len(gaps.T)), 0)
    gaps = jnp.where(abs(gaps) <= steps * errors, 0, gaps)
    return Evaluation(policy, relative, gain, gaps, 0 * gain)


def changes(model: Dynamics, best: Evaluation, change: Dynamics) -> tuple[Array, Array, Array]:
    """How relative values, gain and gaps follow a `change` of the model, with the policy held."""
    direct = jax.jvp(lambda x: gaps_of(x, best.relative, best.gain), (model,), (change,))[1]
    chain = model.rows.of(best.policy).chain(model.discount, abs(best.relative).argmin())
    relative, gain = evaluate(chain, -pick(direct, best.policy))
    unpaid = model._replace(rewards=jnp.zeros_like(model.rewards))
    return relative, gain, direct + gaps_of(unpaid, relative, gain)


def _search(model: Dynamics, floor: Array, start: Array | None = None) -> _Search:
    """Correct the values along the greedy policy until every state's residual is rounding."""
    states, actions = model.rewards.shape

    def step(search: _Search) -> _Search:
        relative, gain, _, _, iteration, progress, effort = search
        allowed = model.available
        if start is not None:
            allowed &= one_hot(start, actions) | (iteration > 0)
        scores = model.rewards + model.discount * model.expected(relative)
        scores = jnp.where(allowed, scores, -jnp.inf)
        # Tied actions take turns, so values spread in every direction where none has come yet.
        policy = _next_in_turn(_nearly_best(scores, floor), iteration)
        chain = model.rows.of(policy).chain(model.discount, _nearest_zero(model, search))
        residual = fold(jnp.maximum, scores) - relative - gain
        excess = abs(residual) / _tolerance(relative, gain, chain.ahead(abs(relative)), floor)
        progress = progress.after(excess.max())

        def corrected() -> tuple[Array, Array, Effort]:
            # The rounding in a huge value must not hide what is left of an ordinary one's error.
            right = jnp.where(excess > jnp.minimum(progress.excess / 4, 1 / 4), residual, 0)
            # Accuracy is wasted while the policy changes. In the long run, evaluation is exact.
            changed = (policy != search.policy).mean(dtype=gain.dtype)
            share = progress.share(jnp.minimum(_FORCING / (1 + iteration / 64), 4 * changed))
            change, spent = correct(chain, right, share, effort)
            shift, level = relative[chain.reference], change[chain.reference]
            moved = (relative - shift) + (change - level)
            return moved, gain + level + (1 - model.discount) * shift, spent

        going = progress.unfinished & effort.allows(states)
        relative, gain, effort = lax.cond(going, corrected, lambda: (relative, gain, effort))
        return _Search(relative, gain, chain.reference, policy, iteration + 1, progress, effort)

    def unfinished(search: _Search) -> Array:
        going = search.progress.unfinished & search.effort.allows(states)
        return going | (search.iteration < (1 if start is None else 2))

    zero = jnp.zeros((), model.rewards.dtype)
    first = (
        jnp.zeros(states, zero.dtype),
        zero,
        jnp.int32(0),
        jnp.full(states, -1, "int32"),
        jnp.int32(0),
    )
    progress = Progress(zero + jnp.inf, jnp.int32(1))
    return lax.while_loop(unfinished, step, _Search(*first, progress, Effort.none()))


def _nearest_zero(model: Dynamics, search: _Search) -> Array:
    """A state to measure from. From a huge value, the ordinary ones would lose their digits."""
    sizes = abs(search.relative + search.gain * model.effective_horizon)
    near = sizes[search.reference] <= 4 * sizes.min()
    return lax.cond(near, lambda: search.reference, lambda: sizes.argmin().astype("int32"))


def _magnitudes(model: Dynamics) -> Array:
    """|r| [S,A], raised to where its rounding does not underflow."""
    precision = jnp.finfo(model.rewards.dtype)
    return jnp.maximum(abs(model.rewards), precision.tiny / precision.eps**2)


def _tolerance(relative: Array, gain: Array, ahead: Array, floor: Array) -> Array:
    """Four roundings of the terms in a Bellman equation, which count as at least `floor`."""
    unit = 4 * jnp.finfo(gain.dtype).eps
    return unit * abs(relative) + unit * ahead + (2 * unit * abs(gain) + unit * floor)


def _nearly_best(scores: Array, floor: Array) -> Array:
    top = fold(jnp.maximum, scores)[:, None]
    return scores >= top - jnp.finfo(top.dtype).eps * (abs(top) + floor)


def _next_in_turn(mask: Array, turn: Any) -> Array:
    """[S] the first action in `mask` [S,A], counting round from the action `turn`."""
    actions = mask.shape[1]
    ranks = (jnp.arange(actions, dtype="int32") - turn) % actions
    return (fold(jnp.minimum, jnp.where(mask, ranks[None], actions - 1)) + turn) % actions
