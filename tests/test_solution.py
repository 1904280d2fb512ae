import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import klbts_jax as kb

from . import reference


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(1, 3), (3, 1), (4, 3)]),
    discount=st.sampled_from([0.0, 0.5, 0.9, 0.999]),
    sparse=st.booleans(),
)
def test_values_are_the_best_of_all_policies(seed, shape, discount, sparse):
    p, r = reference.random_arrays(seed, *shape, sparse)
    with jax.enable_x64():
        solution = jax.device_get(kb.solve(kb.MDP(p, r, discount)))
    values = reference.brute_force_values(p, r, discount)
    np.testing.assert_allclose(solution.values, values, rtol=1e-10)
    np.testing.assert_allclose(solution.q_values, r + discount * p @ values, rtol=1e-10)


def test_a_model_solved_by_lapack_matches_the_reference(x64):
    p, r = reference.random_arrays(0, 40, 3, sparse=True)
    policy, _, gaps = reference.solve(p, r, 0.95)
    solution = kb.solve(kb.MDP(p, r, 0.95))
    np.testing.assert_array_equal(solution.policy, policy)
    np.testing.assert_allclose(solution.gaps, gaps, atol=1e-11)


def test_float32_gaps_stay_accurate_near_a_discount_of_one():
    p, r = reference.random_arrays(1, 4, 3)
    gaps = reference.solve(p, r, 0.9999)[2]
    np.testing.assert_allclose(kb.solve(kb.MDP(p, r, 0.9999)).gaps, gaps, atol=1e-6)


@pytest.mark.parametrize("nudge", [0.0, 1e-16, 1e-8])
def test_ties_and_near_ties_end_and_are_reported(nudge):
    p, _ = reference.random_arrays(2, 4, 3)
    solution = kb.solve(kb.MDP(p, 0.5 + nudge * np.arange(12).reshape(4, 3) / 12, 0.9))
    np.testing.assert_allclose(solution.values, 5, rtol=1e-5)
    assert solution.ties.sum() == 8


def test_a_huge_penalty_on_one_action_does_not_blur_the_others():
    p, r = reference.random_arrays(3, 4, 3)
    r[:, 2] = -1e9
    solution = kb.solve(kb.MDP(p, r, 0.9))
    np.testing.assert_array_equal(solution.policy, reference.solve(p[:, :2], r[:, :2], 0.9)[0])
    assert not solution.ties.any()


def test_the_gradient_of_a_value_is_the_discounted_occupancy(x64):
    p, r = reference.random_arrays(4, 4, 3)
    policy = reference.solve(p, r, 0.8)[0]
    gradient = jax.grad(lambda mdp: kb.solve(mdp).values[0])(kb.MDP(p, r, 0.8))
    occupancy = np.linalg.inv(np.eye(4) - 0.8 * p[np.arange(4), policy])[0]
    np.testing.assert_allclose(gradient.rewards, np.eye(3)[policy] * occupancy[:, None], atol=1e-12)


def test_a_batch_gives_each_models_own_solution(x64):
    arrays = [reference.random_arrays(seed, 4, 3) for seed in range(5)]
    batch = kb.stack(kb.MDP(p, r, 0.9) for p, r in arrays)
    expected = [reference.solve(p, r, 0.9)[1] for p, r in arrays]
    np.testing.assert_allclose(jax.vmap(kb.solve)(batch).values, expected, rtol=1e-12)
    with pytest.raises(kb.InputError, match="vmap"):
        kb.solve(batch)
