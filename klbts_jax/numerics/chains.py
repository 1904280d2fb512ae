"""The matrix γP of one policy as successor lists, and cheap approximate inverses of I − γP."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .fusion import once

_LONGEST_UNROLLED = 16
_WIDEST_STEP = 8  # a successor this near in the numbering counts as a move along a line
_MOST_LEFT_OUT = 0.02  # the mean probability that an approximate inverse may ignore
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(table: Array, index: Array) -> Array:
    """`table[index]` for indices that are known to lie in it."""
    return table.at[index].get(**_IN_BOUNDS)


def fold(join: Any, table: Array) -> Array:
    """Reduce the last axis by the ufunc `join`. XLA's own loop over a short one is far slower."""
    if table.shape[-1] > _LONGEST_UNROLLED:
        return join.reduce(table, axis=-1)
    return functools.reduce(join, jnp.unstack(table, axis=-1))


class Chain(NamedTuple):
    """The system x = b + γPx − γ x[reference].

    Its solution is relative + gain, with gain = x[reference]. The last term takes the eigenvalue γ
    out of γP, so a sweep gains as much as the chain mixes, and x stays small as γ nears 1.
    Weights whose rows leak, as into terminal states, go without that term: give `discount` as 0.
    """

    weights: Array  # [S,K] γ p
    successors: Array  # [S,K] int32
    discount: Array
    reference: Array  # a state

    def norm(self, vector: Array) -> Array:
        """A norm in which P does not expand."""
        return abs(vector).max()

    def ahead(self, vector: Array) -> Array:
        """γPx."""
        return self._step(self.weights, self.successors, vector)

    def move(self, vector: Array) -> Array:
        """γPx − γ x[reference]."""
        return self.ahead(vector) - self._shift(vector)

    def sweeps(self, right: Array, vector: Array, pairs: int) -> Array:
        """x ← b + `move`(x), twice `pairs` times. Two sweeps in one step need no copy."""

        def twice(_: Array, vector: Array) -> Array:
            return right + self.move(once(right + self.move(vector)))

        return lax.fori_loop(0, pairs, twice, vector)

    def shape(self) -> Array:
        """1 if the chain nearly keeps to a line, 2 if it is nearly deterministic, and else 0."""
        offsets, moving = self._offsets(), self._moving()
        far = fold(jnp.add, jnp.where(abs(offsets) > _WIDEST_STEP, self.weights, 0)).mean()
        unlikely = (fold(jnp.add, moving) - fold(jnp.maximum, moving)).mean()
        line = (far < _MOST_LEFT_OUT) & (far <= unlikely)
        return jnp.where(line, 1, jnp.where(unlikely < _MOST_LEFT_OUT, 2, 0))

    def approximate(self, shape: Array, right: Array) -> Array:
        """An approximate solution, linear in `right`, for a chain of this `shape`."""
        methods = (
            lambda right: self.sweeps(right, right, 2),
            functools.partial(self._shifted, self._along_line),
            functools.partial(self._shifted, self._along_paths),
        )
        return lax.switch(shape, methods, right)

    def _along_line(self, right: Array) -> Array:
        """Solve I − γP with each short move replaced by unit steps of the same drift."""
        offsets = self._offsets()
        near = jnp.where(abs(offsets) <= _WIDEST_STEP, self.weights, 0)
        down, up = (fold(jnp.add, near * jnp.maximum(side * offsets, 0)) for side in (-1, 1))
        diagonal = 1 - fold(jnp.add, near) + down + up
        below, above = self._sides(-down, -up)
        return lax.linalg.tridiagonal_solve(below, diagonal, above, right[:, None])[:, 0]

    def _along_paths(self, right: Array) -> Array:
        """Solve I − γP with only self-loops and likeliest moves, by doubling the steps taken."""
        moving = self._moving()
        leaving = 1 - fold(jnp.add, self.weights - moving)
        likeliest = jnp.take_along_axis(self.successors, moving.argmax(1)[:, None], 1)[:, 0]

        def double(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            total, weight, end, count = carry
            total += self._step(weight[:, None], end[:, None], total)
            return total, weight * take(weight, end), take(end, end), count + 1

        def far_from_done(carry: tuple[Array, ...]) -> Array:
            return (carry[1].max() > jnp.finfo(right.dtype).eps) & (carry[3] < 64)

        before, after = self._scales(leaving)
        weight = fold(jnp.maximum, moving) / leaving
        start: tuple[Array, ...] = right / before, weight, likeliest, jnp.int32(0)
        return lax.while_loop(far_from_done, double, start)[0] / after

    def _offsets(self) -> Array:
        return self.successors - jnp.arange(len(self.weights), dtype="int32")[:, None]

    def _moving(self) -> Array:
        return jnp.where(self._offsets() == 0, 0, self.weights)

    # `Transposed` replaces the rest.

    def _step(self, weights: Array, successors: Array, vector: Array) -> Array:
        return fold(jnp.add, weights * take(vector, successors))

    def _shift(self, vector: Array) -> Array:
        return self.discount * vector[self.reference]

    def _shifted(self, inverse: Callable[[Array], Array], right: Array) -> Array:
        values = inverse(right)
        return values - self._shift(values)

    def _sides(self, below: Array, above: Array) -> tuple[Array, Array]:
        return below, above

    def _scales(self, leaving: Array) -> tuple[Any, Any]:
        return leaving, 1


class Transposed(Chain):
    """The transpose of a `Chain`'s system, which reverse derivatives solve."""

    def norm(self, vector: Array) -> Array:
        return abs(vector).sum()

    def _step(self, weights: Array, successors: Array, vector: Array) -> Array:
        return jnp.zeros_like(vector).at[successors].add(weights * vector[:, None], **_IN_BOUNDS)

    def _shift(self, vector: Array) -> Array:
        return jnp.where(jnp.arange(len(vector)) == self.reference, self.discount * vector.sum(), 0)

    def _shifted(self, inverse: Callable[[Array], Array], right: Array) -> Array:
        return inverse(right - self._shift(right))

    def _sides(self, below: Array, above: Array) -> tuple[Array, Array]:
        return jnp.roll(above, 1), jnp.roll(below, -1)

    def _scales(self, leaving: Array) -> tuple[Any, Any]:
        return 1, leaving
