from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import klbts_jax as kb

from .. import reference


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


def slow_mixing(p, leak):
    """Two halves that mix fast inside, and reach each other with a chance of about `leak`."""
    half = np.arange(len(p)) < len(p) // 2
    p = p * np.where(half[:, None, None] == half, 1, leak)
    return p / p.sum(-1, keepdims=True)


@pytest.mark.parametrize("unit", [1.0, 1e-200])
@pytest.mark.parametrize("kind", ["dense", "sparse", "split"])
def test_large_models_match_the_reference(x64, kind, unit):
    p, r = reference.random_arrays(0, 40, 3, sparse=kind == "sparse")
    p = slow_mixing(p, 1e-9) if kind == "split" else p
    policy, values, gaps = reference.solve(p, r, 0.95)
    solution = kb.solve(kb.MDP(p, r * unit, 0.95))
    np.testing.assert_array_equal(solution.policy, policy)
    np.testing.assert_allclose(solution.values / unit, values, rtol=1e-13)
    np.testing.assert_allclose(solution.gaps / unit, gaps, atol=1e-11)


def test_a_batch_of_large_models_has_each_ones_gradient(x64):
    arrays = [reference.random_arrays(seed, 40, 3, sparse=seed > 0) for seed in range(2)]
    batch = kb.stack(kb.MDP(p, r, 0.9) for p, r in arrays)
    slopes = jax.grad(lambda batch: jax.vmap(kb.solve)(batch).values[:, 0].sum())(batch).rewards
    for (p, r), slope in zip(arrays, slopes, strict=True):
        policy = reference.solve(p, r, 0.9)[0]
        occupancy = np.linalg.inv(np.eye(40) - 0.9 * p[np.arange(40), policy])[0]
        np.testing.assert_allclose(slope, np.eye(3)[policy] * occupancy[:, None], atol=1e-12)


def test_rows_that_a_transformation_left_unnormalised_count_as_their_proportions(x64):
    mdp = kb.MDP(*reference.random_arrays(0, 40, 3), 0.95)
    scaled = jax.tree.map(lambda x: x * np.array([[[1], [2], [3]]]) if x.ndim == 3 else x, mdp)
    np.testing.assert_allclose(kb.solve(scaled).values, kb.solve(mdp).values, rtol=1e-13)


def test_float32_gaps_stay_accurate_near_a_discount_of_one():
    p, r = reference.random_arrays(1, 4, 3)
    gaps = reference.solve(p, r, 0.9999)[2]
    np.testing.assert_allclose(jax.jit(kb.solve)(kb.MDP(p, r, 0.9999)).gaps, gaps, atol=1e-6)


@pytest.mark.parametrize("nudge", [0.0, 1e-16, 1e-8])
def test_ties_and_near_ties_end_and_are_reported(nudge):
    p, _ = reference.random_arrays(2, 4, 3)
    solution = jax.jit(kb.solve)(kb.MDP(p, 0.5 + nudge * np.arange(12).reshape(4, 3) / 12, 0.9))
    np.testing.assert_allclose(solution.values, 5, rtol=1e-5)
    assert solution.ties.sum() == 8


def test_a_huge_penalty_on_one_action_does_not_blur_the_others():
    p, r = reference.random_arrays(3, 4, 3)
    r[:, 2] = -1e9
    solution = jax.jit(kb.solve)(kb.MDP(p, r, 0.9))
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


def mapped(function, mdp):
    """The result under `jit` and `vmap`, where the working precision is all there is."""
    return jax.tree.map(lambda x: x[0], jax.jit(jax.vmap(function))(kb.stack([mdp])))


@pytest.mark.parametrize("bits", [64, 32])
def test_a_tie_between_chains_that_never_meet(bits):
    solve = jax.jit(kb.solve)
    for seed in range(20):
        rows, paid = (x[:, 0] for x in reference.random_arrays(seed, 4, 1))
        order = np.random.default_rng(seed).permutation(4)
        p, r = np.zeros((9, 2, 9)), np.full((9, 2), -np.inf)
        p[1:5, 0, 1:5], p[5:, 0, 5:] = rows, rows[np.ix_(order, order)]
        p[0, 0, 1 + order[0]] = p[0, 1, 5] = 1
        r[0], r[1:5, 0], r[5:, 0] = 0, paid, paid[order]
        with jax.enable_x64(bits == 64):
            assert solve(kb.MDP(p, r, 0.999)).ties.sum() == 1


@pytest.mark.parametrize(("bits", "penalty"), [(64, -1e12), (32, -1000), (32, -1e9)])
def test_a_costly_state_does_not_blur_those_that_avoid_it(bits, penalty):
    p = np.zeros((3, 2, 3))
    p[0, 0, 0] = p[0, 1, 1] = p[1, :, 0] = p[2, :, 2] = 1
    mdp = kb.MDP(p, [[0.5, 0], [1.9, -np.inf], [penalty, -np.inf]], 0.999)
    with jax.enable_x64(bits == 64):
        solution = mapped(kb.solve, mdp)
    assert (solution.policy[0], solution.ties.any()) == (1, False)
    assert float(solution.values[0]) == pytest.approx(0.999 * 1.9 / (1 - 0.999**2), rel=1e-4)


def exact_gaps(p, r, discount, policy):
    """The gaps to `policy`, in rational arithmetic."""
    p, r = (np.vectorize(Fraction, otypes=[object])(x) for x in (p, r))
    states = np.arange(len(r))
    system = np.eye(len(r), dtype=int) - Fraction(discount) * p[states, policy]
    table = np.column_stack([system, r[states, policy]])
    for k in states:
        row = table[k] / table[k, k]
        table = table - table[:, k, None] * row
        table[k] = row
    values = table[:, -1]
    return (values[:, None] - r - Fraction(discount) * p.dot(values)).astype(float)


def test_ties_and_policies_are_exact_on_models_full_of_ties(x64):
    rng = np.random.default_rng(0)
    for case in range(200):
        targets = np.where(
            rng.random((2, 6, 1)) < 0.3, np.arange(6)[:, None], rng.integers(6, size=(2, 6, 3))
        )
        p, r = np.eye(6)[targets[: 1 + case % 2]].mean(0), rng.choice([0, 0.3, 0.7, 0.7], (6, 3))
        if case % 5 == 0:
            p[-1], r[-1] = np.eye(6)[-1], -1e9
        discount = (0.9, 0.99, 0.999)[case % 3]
        solution = jax.device_get(kb.solve(kb.MDP(p, r, discount)))
        gaps = exact_gaps(p, r, discount, solution.policy)
        assert gaps.min() >= -1e-12
        np.testing.assert_array_equal(solution.gaps == 0, abs(gaps) < 1e-12)


def test_the_slope_in_the_discount_is_right_beside_a_tie(x64):
    p, r = reference.random_arrays(5, 4, 1)
    mdp = kb.MDP(np.tile(p, (1, 2, 1)), np.tile(r, 2), 0.9)
    slopes = jax.jacfwd(lambda discount: kb.solve(mdp.replace(discount=discount)).values)(0.9)
    inverse = np.linalg.inv(np.eye(4) - 0.9 * p[:, 0])
    np.testing.assert_allclose(slopes, inverse @ p[:, 0] @ inverse @ r[:, 0], rtol=1e-10)


def test_concrete_models_keep_their_digits_in_32_bit_mode():
    p, r = reference.random_arrays(6, 4, 3)
    patient = kb.solve(kb.MDP(p, r, 1 - 1e-8)).values
    np.testing.assert_allclose(patient, reference.brute_force_values(p, r, 1 - 1e-8), rtol=1e-6)
    plain = kb.MDP(p, r, 0.9)
    shifted = kb.MDP(p, r + 1e6, 0.9, reward_range=(1e6, 1e6 + 1))
    solution = kb.solve(shifted)
    assert solution.gaps.dtype == "float32"
    np.testing.assert_allclose(solution.gaps, reference.solve(p, r, 0.9)[2], atol=1e-6)
    np.testing.assert_allclose(kb.upper_bound(shifted), kb.upper_bound(plain), rtol=1e-5)
    np.testing.assert_array_equal(jax.jit(lambda: kb.solve(shifted).gaps)(), solution.gaps)
