"""What each declaration is worth, at δ = 0.05, with every answer checked against the true model."""

import klbts_jax as kb
from klbts_jax.simulation.reveal import reveal

from . import logs, models
from .timing import SEED, in_new_process

RUNS, TABLES = 10, ("next_states", "rewards")
# The model, γ and ε.
JOBS = {
    "inventory": (models.inventory, 0.95, 4.18),
    "engines": (models.engines, 0.99, 0.72),
    "routing": (models.routing, 0.95, 0.1),
}


def simulated(job: str, parts: tuple[str, ...]) -> dict:
    model, discount, epsilon = JOBS[job]
    algorithm = kb.ResidualTS(epsilon, reveal=parts)
    found = kb.simulate(
        model(discount=discount), 0.05, RUNS, SEED, algorithm, progress=False, chunk_size=1
    )
    row = {"job": job, "known": ", ".join(parts) or "nothing", "runs": RUNS}
    right = int((found.stopped & found.correct).sum())
    return row | {"mean_samples": float(found.samples.mean()), "stopped_and_right": right}


def logged(parts: tuple[str, ...]) -> dict:
    known = reveal(models.engines(discount=0.99), parts)[1]
    found = kb.certify(logs.engine_log(10**6), logs.AGES, 2, known=known, **logs.GOAL)
    low, high = found.value_bounds.tolist()
    row = {"engine_log_with": ", ".join(parts), "loss_bound": found.loss_bound}
    return row | {"least_value": low, "most": high}


def rows() -> list[dict]:
    cases = [(job, ("laws",)) for job in JOBS]
    declared = (), ("next_states",), ("rewards",), TABLES
    cases += [(job, parts) for job in ("engines", "inventory") for parts in declared]
    return [simulated(*case) for case in cases] + [logged(TABLES), logged(("laws",))]


def measure() -> list[dict]:
    return in_new_process(rows)
