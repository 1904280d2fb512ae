"""What `reveal` takes from a true model."""

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.simulation.reveal import reveal

from .. import shop


def test_a_law_reveals_the_tables_without_the_outcomes_that_cannot_come():
    _, known = reveal(shop.true_model([0.2, 0.5, 0.3, 0]), ("deterministic", "laws"))
    used = shop.AVAILABLE
    assert len(set(known.laws[used])) == 1
    for name in "next_states", "rewards":
        assert (getattr(known, name) == getattr(shop.KNOWN, name)[..., [0, 1, 2, 1]])[used].all()
    assert np.argwhere(known.deterministic & used).tolist() == [[0, 0]]


def test_a_mean_reward_that_is_revealed_is_paid_exactly():
    mdp = kb.MDP([[[1.0], [1.0]]], [[0.2, 1]], 0.5)
    assert reveal(mdp, ("deterministic",))[1].deterministic.tolist() == [[False, True]]
    paying, known = reveal(mdp, ("deterministic", "rewards"))
    assert (paying.reward_model, known.rewards.tolist()) == ("exact", [[0.2, 1]])
    assert known.deterministic.all()
    with pytest.raises(kb.InputError, match="reveal must list some of"):
        kb.ResidualTS(reveal="everything")


@pytest.mark.long
def test_a_sweep_on_a_budget_keeps_what_is_revealed():
    mdp, algorithms = shop.true_model(), {"laws": kb.ResidualTS(reveal="laws")}
    found = kb.sweep({"shop": mdp}, algorithms=algorithms, budgets=[300], runs=1)
    assert (found.samples.item(), found.loss.item() < 0.5) == (300, True)
