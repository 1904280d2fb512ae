"""Parts of a true model, as the declarations that a user could have made."""

from typing import Any

import numpy as np

from ..errors import InputError
from ..mdp.known import Known
from ..mdp.model import MDP
from ..numerics.precision import is_traced


def reveal(mdp: MDP, parts: tuple[str, ...]) -> tuple[MDP, Known]:
    """The model to sample, and its `parts`. A law is over outcomes, so it reveals those too.

    A reward that is revealed and is not that of an outcome is paid at its mean.
    """
    if is_traced(mdp):
        raise InputError("reveal needs a concrete MDP, not one that is traced")
    wanted = {*parts, *(("next_states", "rewards") if "laws" in parts else ())}
    by_outcome = mdp.outcomes is not None and "next_states" in wanted
    if "rewards" in wanted and not by_outcome:
        mdp = mdp.replace(reward_model="exact")
    listed: Any = mdp.outcomes or (*mdp.rows[:2], mdp.rewards[..., None])
    chances, targets, paid = np.broadcast_arrays(
        listed[0], np.arange(mdp.num_states) if listed[1] is None else listed[1], listed[2]
    )
    # An outcome that cannot come repeats the likeliest.
    slots = np.where(chances > 0, np.arange(chances.shape[2]), chances.argmax(2)[..., None])
    targets, paid = (np.take_along_axis(table, slots, 2) for table in (targets, paid))

    sure = (np.ptp(targets, axis=2) == 0) & (np.ptp(paid, axis=2) == 0)
    if mdp.reward_model == "bernoulli":
        sure &= np.isin(mdp.rewards, mdp.reward_range)
    tables = {"deterministic": sure, "next_states": targets}
    tables["rewards"] = paid if by_outcome else mdp.rewards
    if "laws" in wanted:
        laws = np.unique(chances.reshape(sure.size, -1), axis=0, return_inverse=True)[1]
        tables["laws"] = laws.reshape(sure.shape)
    return mdp, Known(**{name: tables[name] for name in wanted})
