"""A shelf of three, whose only unknown is the demand. Sales hide a demand beyond the stock."""

import numpy as np

import klbts_jax as kb

DEMAND = np.array([0.2, 0.4, 0.3, 0.1])
GOAL = {"discount": 0.8, "delta": 0.05}


def step(stock, order, demand):
    sold = min(stock + order, demand)
    left = stock + order - sold
    return 5 * sold - 2 * order - (order > 0) - 0.25 * left, left


KNOWN = kb.Known.from_step(step, 0, lambda stock: range(4 - stock), range(4))
AVAILABLE = KNOWN.layout["available"]


def true_model(law=DEMAND, discount=GOAL["discount"], **more):
    chances = np.broadcast_to(law, KNOWN.rewards.shape)
    tables = chances, KNOWN.next_states, KNOWN.rewards
    return kb.MDP.from_outcomes(*tables, discount, available=AVAILABLE, **more)


def draw(seed=0):
    rng = np.random.default_rng(seed)
    return lambda laws: rng.choice(4, len(laws), p=DEMAND)


def simulator(seed=0):
    demands = draw(seed)

    def sample(states, actions):
        index = states, actions, demands(states)
        return KNOWN.rewards[index], KNOWN.next_states[index]

    return sample
