"""The allocation that minimises U when samples have costs or must come from one trajectory."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy.sparse import csgraph

from ...errors import InputError, as_floats
from ...mdp.checks import refuse
from ...mdp.model import MDP, single
from ...mdp.problem import sampled_pairs
from ..explicit.extrema import Extrema
from ..explicit.hardness import Hardness, floored_hardness
from .descent import minimise

_DEFAULT = optax.lbfgs(memory_size=30)


class BestAllocation(NamedTuple):
    """The best allocation that the optimiser visited."""

    allocation: np.ndarray  # [S,A] ω
    bound: float  # U(φ,ω), in samples
    cost: float  # U(φ,ω) Σ ω costs, which is what was minimised
    history: np.ndarray  # the least cost after each step


class _Problem(NamedTuple):
    terms: Hardness
    costs: Array  # [S,A]
    sampled: Array  # [S,A] bool
    flows: Array | None  # [S,A,S] where the trajectory goes next


def optimize_allocation(
    mdp: MDP,
    *,
    costs: Any = None,
    navigation: bool = False,
    restart: Any = None,
    optimizer: Any = None,
    steps: int = 200,
) -> BestAllocation:
    """Minimise U(φ,ω) Σ ω costs over ω, in float64. With no options the answer is ω̄.

    Args:
        costs: [S,A] positive price of one sample of each pair.
        navigation: allow only what one trajectory can reach, Σ_a ω_sa = Σ p(s|s′,a′) ω_s′a′.
        restart: [S] weights of the state in which that trajectory goes on after a terminal one.
        optimizer: any optax optimiser. The default is L-BFGS.
        steps: in each of six stages, over which the smoothing of U shrinks.

    >>> bandit = MDP([[[1.0], [1.0]]], [[0.0, 1.0]], discount=0.0)
    >>> optimize_allocation(bandit, costs=[[1, 9]]).allocation.round(2).tolist()
    [[0.75, 0.25]]
    """
    plain = single(mdp)
    sampled = np.asarray(sampled_pairs(mdp.available, mdp.terminal))
    prices = np.ones(sampled.shape) if costs is None else as_floats("costs", costs)
    if prices.shape != sampled.shape:
        raise InputError(f"costs must have shape {sampled.shape}, not {prices.shape}")
    faults = sampled & ~((prices > 0) & np.isfinite(prices))
    refuse(faults, mdp.names, "a cost must be positive and finite, not {}", prices)
    if restart is not None and not navigation:
        raise InputError("restart applies only with navigation=True")
    with jax.enable_x64():
        terms = floored_hardness(jax.tree.map(np.float64, plain))
        if terms.tied or not terms.suboptimal.any():
            cause = "optimal actions tie" if terms.tied else "no state has a choice of action"
            raise InputError(f"{cause}, so U is the same for every allocation")
        flows = _flows(mdp, sampled, restart) if navigation else None
        problem: Any = _Problem._make([terms, np.where(sampled, prices, 0), sampled, flows])
        optimizer = _DEFAULT if optimizer is None else optimizer
        logits, history = minimise(_log_cost, np.zeros(sampled.shape), problem, optimizer, steps)
        allocation, bound = jax.device_get(_evaluate(logits, problem))
        cost = bound * (allocation * problem.costs).sum()
        return BestAllocation(allocation, float(bound), float(cost), np.exp(np.asarray(history)))


def _flows(mdp: MDP, sampled: np.ndarray, restart: Any) -> np.ndarray:
    """The transitions with restarts, checked to let one trajectory visit every state for ever."""
    flows, terminal = np.array(mdp.transitions, np.float64), np.asarray(mdp.terminal)
    if restart is None and terminal.any():
        raise InputError("a trajectory ends in a terminal state: give the `restart` weights")
    if restart is not None:
        start = as_floats("restart", restart)
        valid = start.shape == terminal.shape and np.isfinite(start).all() and start.min() >= 0
        if not valid or not start[~terminal].any():
            raise InputError(f"restart must be {len(terminal)} weights, on states that go on")
        start = start * ~terminal / start[~terminal].sum()
        flows = flows * ~terminal + flows[..., terminal].sum(2, keepdims=True) * start
    links, live = (flows * sampled[..., None]).any(1), np.flatnonzero(~terminal)
    _, parts = csgraph.connected_components(links, connection="strong")
    if len(apart := live[parts[live] != parts[live[0]]]):
        ends = " and ".join(mdp.names.describe([state]) for state in (live[0], apart[0]))
        raise InputError(f"no trajectory can go back and forth between {ends}")
    return flows


def _allocation(logits: Array, problem: _Problem) -> Array:
    if problem.flows is None:
        return jax.nn.softmax(logits, axis=None, where=problem.sampled)
    # The reachable allocations are the stationary distributions of the policies.
    policy = jax.nn.softmax(logits, axis=1, where=problem.sampled)
    chain = (policy[..., None] * problem.flows).sum(1)
    visits = jnp.linalg.solve(jnp.eye(len(chain)) - chain.T + 1, jnp.ones(len(chain)))
    return visits[:, None] * policy


@jax.jit
def _evaluate(logits: Array, problem: _Problem) -> tuple[Array, Array]:
    allocation = _allocation(logits, problem)
    return allocation, problem.terms.bound(allocation)


def _log_cost(logits: Array, problem: _Problem, extrema: Extrema) -> Array:
    allocation = _allocation(logits, problem)
    return jnp.log(problem.terms.bound(allocation, extrema) * (allocation * problem.costs).sum())
