"""Models whose episodes end, and their values in plain NumPy."""

import itertools

import numpy as np

import klbts_jax as kb


def arrays(seed, states=6, actions=3, ends=(1, 4)):
    """Transitions, rewards in [−2,1] and the terminal mask. Every pair may end at once."""
    rng = np.random.default_rng(seed)
    terminal = np.isin(np.arange(states), ends)
    p = rng.dirichlet(np.full(states, 0.7), (states, actions))
    return p, rng.uniform(-2, 1, (states, actions)) * ~terminal[:, None], terminal


def model(seed=0, discount=1, **more):
    p, r, terminal = arrays(seed)
    return kb.MDP(p, r, discount, terminal=terminal, reward_range=(-2, 1), **more)


def ruin(states):
    """A walk between two ends, as lists. Action 1 drifts up, at a price. The top pays 1."""
    s, a, k = np.ogrid[:states, :2, :2]
    after = np.broadcast_to(s + 2 * k - 1, (states, 2, 2)).clip(0, states - 1)
    p = np.broadcast_to(0.5 + 0.02 * a * (2 * k - 1), after.shape)
    terminal = np.isin(np.arange(states), (0, states - 1))
    paid = (1.0 * (after == states - 1) - 1e-4 * a) * ~terminal[:, None, None]
    return kb.MDP.from_outcomes(p, after, paid, 1, terminal=terminal)


def q_values(mdp, values):
    q = mdp.rewards + mdp.discount * mdp.transitions @ values
    return np.where(mdp.available, q, -np.inf)


def values(mdp, policy):
    """Of `policy` [S], or at step 0 of `policy` [H,S]."""
    states, v = np.arange(mdp.num_states), np.zeros(mdp.num_states)
    if mdp.horizon:
        for step in np.asarray(policy)[::-1]:
            v = q_values(mdp, v)[states, step]
        return v
    moves = mdp.transitions[states, policy] * ~mdp.terminal[:, None]
    return np.linalg.solve(np.eye(len(v)) - mdp.discount * moves, mdp.rewards[states, policy])


def optimal_q(mdp):
    """Q* [S,A] by trying every policy, or [H,S,A] by backward induction."""
    if not mdp.horizon:
        policies = itertools.product(*map(np.flatnonzero, mdp.available))
        return q_values(mdp, np.max([values(mdp, np.array(x)) for x in policies], 0))
    steps = [q_values(mdp, np.zeros(mdp.num_states))]
    while len(steps) < mdp.horizon:
        steps.append(q_values(mdp, steps[-1].max(1)))
    return np.array(steps[::-1])
