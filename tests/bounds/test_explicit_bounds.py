import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import klbts_jax as kb

from .. import reference

# π*, then V*(0), Δ_min, T3, T4, U(φ) and U(φ, uniform), from an independent implementation.
PAPER_VALUES = {
    "small": ([0, 0], [1.720505, 0.4245535, 44.383861, 3.3584644, 192.39075, 240.68439]),
    "medium": ([5, 1, 1, 4, 3], [3.047932, 0.1227603, 1474.59, 57.650481, 15441.601, 83826.578]),
    "river": ([1] * 6, [2.045977, 0.1017989, 77197.667, 229283.44, 1983821.1, 3688300.2]),
}


@pytest.mark.parametrize("name", PAPER_VALUES)
def test_the_papers_models(x64, paper, name):
    mdp, (policy, expected) = paper[name], PAPER_VALUES[name]
    solution, terms = kb.solve(mdp), kb.hardness(mdp)
    bounds = kb.upper_bound(mdp), kb.upper_bound(mdp, np.ones_like(mdp.rewards))
    assert solution.policy.tolist() == policy
    found = [solution.values[0], terms.min_gap, terms.t3, terms.t4, *bounds]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@given(seed=st.integers(0, 10**6), discount=st.floats(0, 0.99), sparse=st.booleans())
def test_bounds_match_the_reference(seed, discount, sparse):
    p, r = reference.random_arrays(seed, 4, 3, sparse)
    mdp, weights = (
        kb.MDP(p, r, discount),
        np.random.default_rng(seed).dirichlet([1] * 12).reshape(4, 3),
    )
    with jax.enable_x64():
        found = [kb.upper_bound(mdp, weights), kb.upper_bound(mdp), kb.minimax_rate(mdp)]
        found, allocation = jax.device_get((found, kb.optimal_allocation(mdp)))
    best = reference.best_allocation(p, r, discount)
    min_gap = np.sort(reference.solve(p, r, discount)[2], axis=1)[:, 1].min()
    expected = [reference.upper_bound(p, r, discount, w) for w in (weights, best)]
    np.testing.assert_allclose(found, [*expected, 12 / min_gap**2 / (1 - discount) ** 3], rtol=1e-7)
    np.testing.assert_allclose(allocation, best, rtol=1e-7)


def test_a_tie_makes_the_bounds_infinite_and_keeps_the_allocation_finite():
    mdp = kb.MDP(np.ones((1, 3, 1)), [[0.5, 0.5, 0.1]], 0.9)
    terms = kb.hardness(mdp)
    assert kb.upper_bound(mdp) == kb.minimax_rate(mdp) == terms.t3 == np.inf
    assert terms.min_gap == 0
    np.testing.assert_allclose(terms.t1, [[0, np.inf, 12.5]], rtol=1e-5)
    assert kb.optimal_allocation(mdp).sum() == pytest.approx(1)


def test_no_choice_costs_nothing():
    mdp = kb.MDP(*reference.random_arrays(0, 3, 1), 0.9)
    assert kb.upper_bound(mdp) == kb.upper_bound(mdp, np.ones((3, 1))) == kb.minimax_rate(mdp) == 0
    np.testing.assert_allclose(kb.optimal_allocation(mdp), 1 / 3, rtol=1e-6)


def test_a_starved_pair_makes_the_bound_infinite():
    assert kb.upper_bound(kb.MDP(np.ones((1, 2, 1)), [[0.2, 0.7]], 0.5), [[0, 1]]) == np.inf


@pytest.mark.parametrize(
    ("allocation", "message"),
    [([[1, -1]], "action 1.*negative"), ([1, 1], "shape"), ([[0, 0]], "positive")],
)
def test_bad_allocations_are_refused(allocation, message):
    with pytest.raises(kb.InputError, match=message):
        kb.upper_bound(kb.MDP(np.ones((1, 2, 1)), [[0.2, 0.7]], 0.5), allocation)
