"""T* and T(φ,ω) with one state, where the problem is convex (Garivier and Kaufmann, COLT 2016).

The closest alternative for a rival lowers the best arm's mean and raises the rival's until they
meet. K(x) is the least KL at which an arm's mean becomes x, and η(x) = |K′(x)|.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from .alternatives import Found, pool_of
from .divergence import kl_terms
from .laws import Laws

# The alternatives, with their margins, must prove the time to within this share.
_ACCURACY = 1e-6


def solve_bandit(laws: Laws, weights: np.ndarray | None) -> Found | None:
    """The exact time, for `weights` [A] or at its best. None where rounding would spoil it."""
    given = weights is not None
    pairs, factor = laws.changed(laws.rivals), laws.layout.factors[-1]
    p, payments = laws.probabilities[pairs][..., factor], laws.payments[pairs][..., factor]
    margin = 32 * np.finfo(float).eps * laws.magnitude
    top, bottom = (p * payments).sum(2).clip(2 * margin, 1 - 2 * margin).T

    def meet(
        above: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The meeting points [N] and their K [N,2], where `above` of K and η changes."""
        points = _bisect(lambda x: above(*_project(p, payments, x[:, None])[1:]), bottom, top)
        return points, _project(p, payments, points[:, None])[1]

    def equalise(level: float) -> tuple[np.ndarray, np.ndarray]:
        """Where each rival, at its smallest count, costs `level` per sample of the best arm."""
        return meet(lambda k, eta: (k[:, 0] - level) * eta[:, 1] + eta[:, 0] * k[:, 1] < 0)

    def imbalance(level: float) -> float:
        k = equalise(level)[1]
        return 1 - 2 / (1 + (k[:, 0] / np.maximum(k[:, 1], 1e-200)).sum())

    if weights is None:
        most = _project(p, payments, bottom[:, None])[1][:, 0].min()
        # Within rounding of the bracket's ends, the signs are known but cannot be computed.
        level = most * optimize.brentq(
            lambda share: 2 * share - 1 if share in (0, 1) else imbalance(share * most),
            0,
            1,
            xtol=1e-15,
            disp=False,
        )
        points, k = equalise(level)
        weights = np.zeros(len(laws.sampled))
        weights[laws.optimal], weights[laws.rivals] = 1, (level - k[:, 0]) / k[:, 1]
        time, mixture = weights.sum() / level, 1 / k[:, 1] / (1 / k[:, 1]).sum()
        weights, order = weights / weights.sum(), np.argsort(-mixture, kind="stable")
    else:
        shares = weights[pairs]
        points, k = meet(lambda _, eta: np.diff(shares * eta)[:, 0] > 0)
        costs = (shares * k).sum(1) * shares.all(1)
        order = np.argsort(costs, kind="stable")
        time, mixture = (
            1 / costs.min() if costs.all() else np.inf,
            1.0 * (np.arange(len(k)) == order[0]),
        )
    rows = laws.probabilities[pairs]
    rows[..., factor] = _project(p, payments, points[:, None] + [-margin, margin])[0]
    pool = pool_of(laws, laws.rivals, rows)
    load = mixture @ pool.matrix(len(weights))
    if time < np.inf and not abs(time * (load @ weights if given else load.max()) - 1) < _ACCURACY:
        return None
    return Found(time, time, True, weights, pool.take(order), mixture[order])


def _project(
    p: np.ndarray, payments: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The laws [N,2,M] closest to `p` with the given `means`, and their K and η [N,2]."""
    means = np.broadcast_to(means, p.shape[:2])
    shortfall = means - (p * payments).sum(2)
    if p.shape[2] == 2:
        q, slope = np.stack([1 - means, means], 2), abs(shortfall) / (means * (1 - means))
    else:
        # q = p / (1 − η y), and the end of the range takes what is left.
        y = np.where(shortfall < 0, -1, 1)[..., None] * (payments - means[..., None])

        def tilted(slope: np.ndarray) -> np.ndarray:
            return p / np.maximum(1 - slope[..., None] * y, 1e-200)

        slope = _bisect(lambda slope: (tilted(slope) * y).sum(2) > 0, 0 * means, 1 / y.max(2))
        end = np.arange(p.shape[2]) == y.argmax(2)[..., None]
        q = np.where(end, 0, tilted(slope))
        q += end * np.maximum(1 - q.sum(2, keepdims=True), 0)
    return q, kl_terms(p, q, np).sum(2), slope


def _bisect(
    above: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    for _ in range(52):
        middle = (low + high) / 2
        past = above(middle)
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return (low + high) / 2
