"""Progress of version 1, which has no checksums or settings, checked by what its rows show."""

import math

import jax
import numpy as np

from ..errors import InputError
from ..mdp.solution import solve
from ..simulation.status import Status
from .journal import Progress
from .plan import Plan, Signature
from .records import Table


def check_pieces(
    plan: Plan, tables: dict[str, Table], progress: Progress, stored: Signature
) -> None:
    """Refuse rows that `plan` could not have made."""
    refusal = InputError(
        f"{progress.path} holds a different sweep, or is damaged: choose another output file, "
        "or delete it"
    )
    pieces = {kind: [table.unpack(b"")] for kind, table in tables.items()}
    for kind, piece in progress.pieces():
        try:
            pieces[kind].append(tables[kind].unpack(piece))
        except (KeyError, TypeError, ValueError):
            raise refusal from None
    facts, runs = np.concatenate(pieces["facts"]), np.concatenate(pieces["runs"])
    instances, every = runs["index"] // math.prod(plan.shape[1:]), set(range(plan.shape[0]))
    # Every instance has its bounds saved before the first run.
    counted = set(facts["index"]) == every if len(runs) else set(facts["index"]) <= every
    agree = runs["stopped"] == (runs["status"] == Status.STOPPED)
    if not (counted and set(np.unique(instances)) <= every and agree.all()):
        raise refusal
    if not plan.has_instances_of(stored):
        optimal = runs["loss"] == 0
        for row in facts:
            if not _describe(plan, row, runs["policy"][optimal & (instances == row["index"])]):
                raise refusal


def _describe(plan: Plan, facts: np.ndarray, policies: np.ndarray) -> bool:
    """Whether a row of bounds, and padded policies [R,S] of loss 0, are those of its instance."""
    instance = int(facts["index"])
    expected = plan.facts(instance).items()
    with jax.enable_x64():
        gaps = np.asarray(solve(plan.mdps[instance]).gaps)
    actions, padding = np.split(policies, [len(gaps)], 1)
    return bool(
        all(np.allclose(facts[name], value, 1e-6, 0, equal_nan=True) for name, value in expected)
        and (padding == -1).all()
        and np.isin(actions, range(gaps.shape[1])).all()
        and np.allclose(np.take_along_axis(gaps.T, actions, 0), 0)
    )
