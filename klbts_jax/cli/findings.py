"""The figures that `klbts analyze` reports, in the user's names and units."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from ..algorithms.klbts import KLBTS
from ..algorithms.residual import ResidualTS
from ..bounds.characteristic.laws import MAX_ATOMS
from ..bounds.explicit.hardness import floored_hardness, minimax_rate_of, unfloored
from ..errors import InputError, as_delta
from ..mdp.model import MDP
from ..mdp.solution import solve
from ..simulation.forecast import forecast

# Up to about this many numbers, T* takes a few seconds, most of them to compile.
_QUICK_SEARCH = 12_000
# And up to this S³A, so do the forecasts.
_QUICK_FORECAST = 20_000_000


def analysis(mdp: MDP, delta: float, with_time: bool | None) -> dict[str, Any]:
    """The report. `with_time` says whether to bracket T*, and None leaves that to the size."""
    delta, states, actions = as_delta(delta), mdp.state_labels, mdp.action_labels
    solution, terms, allocation, bound, rate = jax.device_get(_explicit(mdp.unnamed()))
    ranked = not terms.tied and terms.suboptimal.any()
    time, skipped = _time(mdp, int(terms.suboptimal.sum()) * ranked, with_time)

    columns = {"gap": solution.gaps, "t1": terms.t1, "t2": terms.t2, "allocation": allocation}
    if time is not None and 0 < time.lower < np.inf:
        columns["best_allocation"] = time.allocation
    pairs = np.argwhere(terms.suboptimal & ranked)
    pairs = pairs[np.argsort(-(terms.t1 + terms.t2)[*pairs.T], kind="stable")]
    ranking = {
        "state": [states[s] for s in pairs[:, 0]],
        "action": [actions[a] for a in pairs[:, 1]],
    }
    ranking |= {name: column[*pairs.T].tolist() for name, column in columns.items()}
    bracket = "lower", "upper", "estimate", "converged", "allocation", "reason"
    return {
        "states": states,
        "actions": actions,
        "terminal": mdp.terminal,
        "discount": float(mdp.discount),
        "reward_range": mdp.reward_range.tolist(),
        "reward_model": mdp.reward_model,
        "policy": [actions[action] for action in solution.policy.tolist()],
        "values": solution.values.tolist(),
        "gaps": solution.gaps.tolist(),
        "min_gap": float(solution.gaps.min(where=terms.suboptimal, initial=np.inf)),
        "ties": [{"state": states[s], "action": actions[a]} for s, a in np.argwhere(solution.ties)],
        "t1": terms.t1,
        "t2": terms.t2,
        "t3": float(terms.t3),
        "t4": float(terms.t4),
        "allocation": None if terms.tied else allocation,
        "optimal_pair_allocation": float(allocation[terms.optimal][0]) if ranked else None,
        "bottlenecks": [
            dict(zip(ranking, row, strict=True)) for row in zip(*ranking.values(), strict=True)
        ],
        "upper_bound": float(bound),
        "minimax_rate": float(rate),
        "delta": delta,
        "characteristic_time": time and {field: getattr(time, field) for field in bracket},
        "characteristic_time_skipped": skipped,
        "lower_bound": time and float(time.samples(delta)),
    }


def forecasts(
    mdp: MDP, delta: float, epsilon: float, tied: bool, wanted: bool | None
) -> dict[str, float] | None:
    """The samples that each algorithm will need, or None if that was not to be computed."""
    algorithms = {"klbts": KLBTS(), "residual": ResidualTS(epsilon)}
    if tied:
        algorithms = {name: value for name, value in algorithms.items() if value.stops_on_ties}
    slow = algorithms and mdp.num_states**3 * mdp.num_actions > _QUICK_FORECAST
    if wanted is False or (wanted is None and slow):
        return None
    with ThreadPoolExecutor() as pool:
        found = pool.map(partial(forecast, mdp, delta), algorithms.values())
    return dict.fromkeys(("klbts", "residual"), np.inf) | dict(zip(algorithms, found, strict=True))


@jax.jit
def _explicit(mdp: MDP) -> Any:
    terms = floored_hardness(mdp)
    rate = minimax_rate_of(mdp, terms)
    return solve(mdp), unfloored(terms), terms.allocation(), terms.bound(), rate


def _time(mdp: MDP, searched: int, wanted: bool | None) -> tuple[Any, str | None]:
    """T*, or why it was left out. `searched` counts the pairs that its search would cover."""
    size = max(searched, 1) * mdp.num_states**2 * (1 if mdp.outcomes is None else 3)
    if wanted is False:
        return None, "--no-characteristic-time was given"
    # Past the limit on its table, T* gives that reason at once.
    if wanted is None and size > _QUICK_SEARCH and mdp.rewards.size * mdp.num_states <= MAX_ATOMS:
        return None, "it takes a while here, so ask for it with --characteristic-time"
    from ..bounds.characteristic.bracket import characteristic_time

    try:
        return characteristic_time(mdp), None
    except InputError as error:
        if wanted:
            raise
        return None, str(error)
