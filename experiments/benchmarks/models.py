"""Practitioners' models, as tables of outcomes [S,A,K]."""

import functools
from typing import Any

import numpy as np
from scipy import stats

import klbts_jax as kb


def _model(law: Any, after: Any, paid: Any, available: Any = True, **settings: Any) -> kb.MDP:
    """The reward range is that of the outcomes which can happen."""
    law, after, paid = np.broadcast_arrays(law, after, paid)
    available = np.broadcast_to(available, law.shape[:2])
    possible = paid[(law > 0) & available[..., None]]
    ends = float(possible.min()), float(possible.max())
    outcomes = law, after, paid.clip(*ends)
    return kb.MDP.from_outcomes(*outcomes, available=available, reward_range=ends, **settings)


def inventory(shelf: int = 20, demand: float = 5, **settings: Any) -> kb.MDP:
    """Order up to the shelf's room at 10 plus 4 each, sell at 10, and pay ½ for each one left."""
    units = np.arange(shelf + 1)
    stock, order, wanted = units[:, None, None], units[None, :, None], units[None, None]
    law = np.diff(stats.poisson.cdf(units[:-1], demand), prepend=0, append=1)
    offered = (stock + order).clip(max=shelf)
    left = (offered - wanted).clip(0)
    paid = 10 * (offered - left) - np.where(order > 0, 10 + 4 * order, 0) - left / 2
    return _model(law, left, paid, (stock + order <= shelf)[..., 0], **settings)


def engines(ages: int = 90, price: float = 10, **settings: Any) -> kb.MDP:
    """Keep an engine at 0.05 for each unit of its age, or replace it. It ages by 0, 1 or 2."""
    age = np.outer(np.arange(ages), [1, 0])[..., None]
    paid = -0.05 * age - np.array([0, price])[:, None]
    return _model([0.35, 0.64, 0.01], (age + np.arange(3)).clip(max=ages - 1), paid, **settings)


def routing(room: int = 20, **settings: Any) -> kb.MDP:
    """Send each arrival to one of two queues. Waiting costs, and a customer turned away costs 5."""
    queues = np.indices((room + 1, room + 1)).reshape(2, -1, 1, 1)
    # By queue, action and event: an arrival, or a service in the first or the second queue.
    moves = np.array([[[1, -1, 0], [0, -1, 0]], [[0, 0, -1], [1, 0, -1]]])[:, None]
    after = np.ravel_multi_index(tuple(queues + moves), (room + 1, room + 1), mode="clip")
    paid = -queues.sum(0) / room - 5 * (queues + moves > room).any(0)
    return _model([0.45, 0.35, 0.2], after, paid, **settings)


def coins(discount: float) -> kb.MDP:
    """Two steps, each of which pays a fair coin whatever the action."""
    after = np.array([1, 2, 2])[:, None, None] + np.zeros((2, 2), int)
    paid = np.array([1, 1, 0])[:, None, None] * np.arange(2.0)
    return _model(0.5, after, paid, discount=discount, terminal=np.arange(3) == 2)


def blackjack() -> kb.MDP:
    """Sutton and Barto's game from the deal, with an endless deck. Action 0 sticks, and 1 hits."""
    deck = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}

    def drawn(hand: tuple[int, bool], card: int) -> tuple[int, bool]:
        """A hand is its total, and whether an ace in it counts as 11."""
        low = hand[0] - 10 * hand[1] + card
        return (low + 10, True) if low <= 11 and (hand[1] or card == 1) else (low, False)

    @functools.cache
    def against(total: int, dealer: tuple[int, bool]) -> np.ndarray:
        """The chances to lose, draw and win by sticking."""
        if dealer[0] < 17:
            return np.sum([p * against(total, drawn(dealer, card)) for card, p in deck.items()], 0)
        return np.eye(3)[2 if dealer[0] > 21 else 1 + np.sign(total - dealer[0])]

    hands = [(total, False) for total in range(4, 22)] + [(total, True) for total in range(12, 22)]
    states = {state: i for i, state in enumerate((hand, shown) for hand in hands for shown in deck)}
    end, empty = len(states), (0, False)
    law, paid = np.zeros((2, end + 1, 2, 10))
    after, deal = np.full(law.shape, end), np.zeros(end + 1)
    law[end, :, 0] = 1
    for (hand, shown), i in states.items():
        law[i, 0, :3], paid[i, 0, :3] = against(hand[0], drawn(empty, shown)), (-1, 0, 1)
        after[i, 1] = [states.get((drawn(hand, card), shown), end) for card in deck]
        law[i, 1], paid[i, 1] = list(deck.values()), -1.0 * (after[i, 1] == end)
        pairs = [(a, b) for a in deck for b in deck if drawn(drawn(empty, a), b) == hand]
        deal[i] = deck[shown] * sum(deck[a] * deck[b] for a, b in pairs)
    return _model(law, after, paid, discount=1, terminal=np.arange(end + 1) == end, start=deal)
