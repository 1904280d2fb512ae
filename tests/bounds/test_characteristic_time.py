import jax
import mpmath
import numpy as np
import pytest

import klbts_jax as kb

from .. import reference
from ..reference_time import divergences, exact_advantage, scipy_time

# T*(φ), T(φ, uniform) and T(φ, ω̄) are at least these, by an independent implementation.
PAPER_TIMES = {
    "small": (15.03, 25.26, 22.03),
    "medium": (442.5, 2451, 1066),
    "river": (140.0, 404.6, 2757),
}


def bandit(means, **options):
    return kb.MDP(np.ones((1, len(means), 1)), [means], 0.5, **options)


def random_mdp(seed, sparse=False, discount=0.8, **options):
    return kb.MDP(*reference.random_arrays(seed, 3, 2, sparse), discount, **options)


def random_outcomes(seed, discount=0.8):
    p, _ = reference.random_arrays(seed, 3, 2, sparse=True)
    rewards = np.random.default_rng(seed).uniform(-2, 3, p.shape)
    return kb.MDP(p, rewards, discount, reward_range=(-3, 4))


def check_proof(mdp, time, allocation=None):
    """The alternatives beat π* in exact arithmetic, and their divergences give `lower`."""
    alternatives = time.alternatives
    with jax.enable_x64():
        policy = np.asarray(kb.solve(mdp).policy)
        found = np.array([kb.kl_divergence(mdp, other) for other in alternatives])
        assert all(kb.is_alternative(mdp, other) for other in alternatives)
    for other, pair in zip(alternatives, alternatives.pairs, strict=True):
        assert exact_advantage(other, policy, pair) > 0
        assert (other.reward_model, other.names) == (mdp.reward_model, mdp.names)
        for field in ("available", "terminal", "reward_range", "discount"):
            np.testing.assert_array_equal(getattr(other, field), getattr(mdp, field))
    np.testing.assert_allclose(alternatives.divergences, found, rtol=1e-6, atol=1e-14)
    assert alternatives.weights.min() >= 0
    assert alternatives.weights.sum() == pytest.approx(1)
    load = np.einsum("n,nsa->sa", alternatives.weights, found)
    cost = load.max() if allocation is None else (allocation * load).sum() / allocation.sum()
    assert time.lower == pytest.approx(1 / cost, rel=1e-6)
    assert time.lower <= time.upper


@pytest.mark.parametrize("name", PAPER_TIMES)
def test_the_papers_models(paper, name):
    mdp = paper[name]
    with jax.enable_x64():
        allocations = None, np.ones_like(mdp.rewards), np.asarray(kb.optimal_allocation(mdp))
        bounds = [float(kb.upper_bound(mdp, allocation)) for allocation in allocations]
    for allocation, expected, bound in zip(allocations, PAPER_TIMES[name], bounds, strict=True):
        time = kb.characteristic_time(mdp, allocation)
        assert time.lower == pytest.approx(expected, rel=2e-3)
        assert (time.converged, time.reason) == (True, None)
        assert time.lower <= time.estimate <= 1.001 * time.lower
        assert time.upper < bound / 2
        check_proof(mdp, time, allocation)


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([0.5, 0.45, 0.43, 0.4], 989.79),
        ([0.3, 0.21, 0.2, 0.19, 0.18], 326.64),
        ([0, 1], 1 / np.log(2)),
    ],
)
def test_bandits_are_solved_exactly(means, expected):
    time = kb.characteristic_time(bandit(means))
    assert time.lower == time.upper == pytest.approx(expected, rel=2e-5)
    check_proof(bandit(means), time)
    fixed = kb.characteristic_time(bandit(means), time.allocation)
    assert fixed.lower == fixed.upper == pytest.approx(time.lower, rel=1e-9)


def test_a_gap_near_rounding_keeps_a_true_bracket():
    exact = kb.characteristic_time(bandit([1e-6, 0])).lower * 1e9
    time = kb.characteristic_time(bandit([1e-15, 0]))
    assert 0 < time.lower <= exact <= time.upper
    assert not time.converged


def test_the_bandits_allocation_and_sample_bound():
    mdp = bandit([0.5, 0.45, 0.43, 0.4])
    time = kb.characteristic_time(mdp)
    np.testing.assert_allclose(time.allocation, [[0.4165, 0.3903, 0.1362, 0.0570]], atol=1e-4)
    assert kb.lower_bound(mdp, 0.01) == pytest.approx(989.79 * np.log(1 / 0.024), rel=1e-5)
    assert time.samples(0.9) == 0


def test_a_bandit_with_listed_rewards_pays_their_real_divergence():
    chances = np.array([[[0.5, 0.5], [0.55, 0.45], [0.57, 0.43], [0.6, 0.4]]])
    listed = kb.MDP.from_outcomes(chances, 0 * chances, 0 * chances + [0, 1], 0.5)
    assert kb.characteristic_time(listed).lower == pytest.approx(989.79, rel=1e-5)
    # Sure rewards of 1/4 and 3/4 meet at 1/2, each by giving a third of its mass to an end.
    sure = kb.MDP(np.ones((1, 2, 1)), [[[0.25], [0.75]]], 0.5)
    time = kb.characteristic_time(sure)
    assert time.lower == time.upper == pytest.approx(1 / np.log(1.5))
    check_proof(sure, time)


def test_without_discounting_each_state_is_a_bandit():
    mdp = random_mdp(0, discount=0.0)
    expected = sum(kb.characteristic_time(bandit(means)).lower for means in mdp.rewards)
    time = kb.characteristic_time(mdp)
    assert expected / 1.001 <= time.lower <= expected <= time.upper


def test_the_alternatives_are_not_convex():
    def example(r1, p1, r2):
        return kb.MDP(
            [[[p1, 1 - p1], [1, 0]], [[0, 1]] * 2], [[r1, r2], [0, 0]], 0.9, terminal=[0, 1]
        )

    ends = np.array([[0.95, 0.8, 0.33], [0.25, 0.2, 0.03]])
    middle = example(*ends.mean(0))
    assert kb.solve(middle).policy[0] == 1
    assert all(kb.is_alternative(middle, example(*end)) for end in ends)
    assert not kb.is_alternative(middle, middle)


@pytest.mark.parametrize("states", [2, 3])
def test_random_models_obey_theorem_1_and_match_scipy(states):
    rng = np.random.default_rng(states)
    arrays = [reference.random_arrays(seed, states, 2, seed % 2) for seed in range(100)]
    discounts, allocations = rng.uniform(0.1, 0.97, 100), rng.dirichlet([1] * 2 * states, 100)
    allocations = allocations.reshape(100, states, 2)
    batch = kb.stack(kb.MDP(*pair, g) for pair, g in zip(arrays, discounts, strict=True))
    times = kb.characteristic_time(batch, allocations)
    assert times.converged.all()
    for i, (p, r) in enumerate(arrays):
        bound = reference.upper_bound(p, r, discounts[i], allocations[i])
        assert 0 < times.lower[i] <= times.upper[i] <= bound * (1 + 1e-9)
        closest = times.alternatives[i][0]
        cost = allocations[i] * divergences(p, r, closest.transitions, closest.rewards)
        assert times.lower[i] == pytest.approx(1 / cost.sum(), rel=1e-6)
        if i < 12:
            expected = scipy_time(p, r, discounts[i], allocations[i])
            assert times.lower[i] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("model", ["bernoulli", "exact", "outcomes"])
def test_masks_terminal_states_and_units(model):
    p, r = reference.random_arrays(5, 3, 2)
    r = np.where([[1], [1], [0]], 30 * r - 20, 0)
    options = {
        "available": [[1, 1], [0, 1], [1, 1]],
        "terminal": [0, 0, 1],
        "state_names": ["a", "b", "c"],
    }
    if model == "outcomes":
        r = r[..., None] * [1, 0.5, 0.2]
    else:
        options["reward_model"] = model
    mdp = kb.MDP(p, r, 0.9, reward_range=(-20, 10), **options)
    time = kb.characteristic_time(mdp)
    check_proof(mdp, time)
    assert time.converged
    assert time.allocation[1, 0] == time.allocation[2].sum() == 0
    scaled = kb.MDP(p, r / 7, 0.9, reward_range=(-20 / 7, 10 / 7), **options)
    assert kb.characteristic_time(scaled).lower == pytest.approx(time.lower, rel=2e-3)


def test_exact_rewards_are_easier_and_stay_fixed():
    noisy, exact = random_mdp(1), random_mdp(1, reward_model="exact")
    time = kb.characteristic_time(exact)
    assert 0 < time.upper < kb.characteristic_time(noisy).lower
    np.testing.assert_array_equal(time.alternatives[0].rewards, exact.rewards)


def test_deterministic_models_need_unseen_next_states():
    mdp = kb.MDP(np.eye(3)[[[0, 1], [0, 2], [1, 2]]], [[0, 0], [0, 0], [0, 1]], 0.9)
    time = kb.characteristic_time(mdp)
    check_proof(mdp, time)
    assert time.converged
    assert (time.alternatives[0].transitions[mdp.transitions == 0] > 0).any()


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-7])
def test_the_bracket_closes_as_the_gap_shrinks(gap):
    p, r = reference.random_arrays(2, 3, 2)
    policy, _, gaps = reference.solve(p, r, 0.8)
    r[0, 1 - policy[0]] += gaps[0].max() - gap
    time = kb.characteristic_time(kb.MDP(p, r, 0.8))
    assert time.converged
    assert time.lower <= time.upper <= time.lower * (1.01 + 3 * gap**0.5)


@pytest.mark.parametrize(
    ("mdp", "bracket", "reason"),
    [
        (bandit([0.5, 0.5], action_names=["ab", "cd"]), (np.inf, np.inf), "action 'cd' ties"),
        (bandit([1, 1]), (np.inf, np.inf), "ties"),
        (bandit([0.5]), (0, 0), "no state has a choice"),
        (bandit([3, 3]), (0, 0), "decide the policy"),
        (bandit([0.2, 0.7], reward_model="exact"), (0, 0), "decide the policy"),
        (random_mdp(0, discount=0.0, reward_model="exact"), (0, 0), "decide the policy"),
        (kb.MDP(np.ones((1, 2, 1)), [[0, 0]], 0.5, terminal=[1]), (0, 0), "no state has a choice"),
    ],
)
def test_degenerate_models_say_why(mdp, bracket, reason):
    time = kb.characteristic_time(mdp)
    assert (time.lower, time.upper) == bracket
    assert reason in time.reason
    assert np.isfinite(time.allocation).all()
    assert not list(time.alternatives)
    with pytest.raises(kb.InputError, match="no gradient"):
        time.gradient()


def test_exact_rewards_that_nothing_can_overturn():
    p, _ = reference.random_arrays(0, 3, 2)
    mdp = kb.MDP(p, [[1, 0], [0.9, 0], [0.8, 0]], 0.3, reward_model="exact")
    for allocation in None, np.ones((3, 2)):
        time = kb.characteristic_time(mdp, allocation)
        assert time.lower == 0 <= time.upper < np.inf
        assert "found no MDP" in time.reason


def test_zero_weights():
    time = kb.characteristic_time(random_mdp(0), [[1, 1], [0, 0], [1, 1]])
    assert time.lower == time.upper == np.inf
    assert "never samples state 1" in time.reason
    assert not time.alternatives.divergences[0, [0, 2]].any()
    assert kb.characteristic_time(bandit([0.2, 0.7]), [[0, 1]]).lower == np.inf
    # Nothing leads to the last state, and it has no choice, so it needs no samples.
    p = np.eye(3)[[[0, 1], [0, 1], [2, 2]]]
    mdp = kb.MDP(p, [[0.2, 0.5], [0.1, 0.6], [0.5, -np.inf]], 0.5)
    allocation = np.array([[1.0, 1], [1, 1], [0, 0]])
    time = kb.characteristic_time(mdp, allocation)
    check_proof(mdp, time, allocation)
    assert time.upper < np.inf


def test_a_capped_search_says_so():
    time = kb.characteristic_time(random_mdp(3), max_rounds=1)
    assert not time.converged
    assert "not settled" in time.reason
    check_proof(random_mdp(3), time)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"allocation": [[1, -1]] * 3}, "state 0, action 1.*negative"),
        ({"allocation": [1, 1]}, "shape"),
        ({"tolerance": 0}, "tolerance"),
        ({"max_rounds": 0}, "max_rounds"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(kb.InputError, match=message):
        kb.characteristic_time(random_mdp(0), **arguments)


def test_large_and_traced_models_are_refused():
    with pytest.raises(kb.InputError, match="limits are"):
        kb.characteristic_time(kb.MDP(*reference.random_arrays(0, 100, 4), 0.9))
    with pytest.raises(kb.InputError, match="traced"):
        jax.jit(kb.characteristic_time)(random_mdp(0))


def test_a_new_model_of_the_same_shape_compiles_nothing(caplog):
    kb.characteristic_time(random_mdp(0))
    with jax.log_compiles():
        other = random_mdp(
            7, True, 0.3, terminal=None, available=[[1, 0], [1, 1], [1, 1]], action_names=["x", "y"]
        )
        kb.characteristic_time(other)
    assert not caplog.records


@pytest.mark.parametrize("model", ["bernoulli", "exact", "outcomes"])
@pytest.mark.parametrize("fixed", [True, False])
def test_the_gradient_matches_finite_differences(model, fixed):
    rng = np.random.default_rng(0)
    p, r = reference.random_arrays(1, 3, 2)
    noise = rng.uniform(-0.2, 0.2, p.shape)
    steps = rng.normal(size=(3, 2)) / 6, rng.normal(size=(3, 2)), p * rng.normal(size=p.shape), 1.0
    weights = rng.dirichlet([5] * 6).reshape(3, 2)

    def time(i=0, size=0.0):
        w, means, rows, discount = (
            x + size * step * (i == j)
            for j, (x, step) in enumerate(zip((weights, 2 * r, p, 0.8), steps, strict=True))
        )
        options = {"reward_model": model} if model != "outcomes" else {}
        means = means if options else means[..., None] + noise
        mdp = kb.MDP(
            rows / rows.sum(2, keepdims=True), means, discount, reward_range=(-1, 3), **options
        )
        return kb.characteristic_time(mdp, w if fixed else None, tolerance=1e-5)

    gradient = time().gradient()
    for i in range(not fixed, 4):
        expected = (time(i, 2e-3).lower - time(i, -2e-3).lower) / 4e-3
        assert np.sum(gradient[i] * steps[i]) == pytest.approx(expected, rel=0.02)


def test_divergences_compare_real_outcomes(x64):
    first, second = random_mdp(0, sparse=True), random_mdp(1)
    expected = divergences(first.transitions, first.rewards, second.transitions, second.rewards)
    np.testing.assert_allclose(kb.kl_divergence(first, second), expected, rtol=1e-12)
    # The same process as a list of outcomes, in another order and with each entry split in two.
    p, r = second.transitions, second.rewards[..., None]
    chances = np.tile(np.concatenate([p * r, p * (1 - r)], 2), 2) / 2
    states, paid = 0 * chances + np.tile([0, 1, 2], 4), 0 * chances + np.tile([1, 1, 1, 0, 0, 0], 2)
    listed = kb.MDP.from_outcomes(chances, states, paid, 0.8)
    np.testing.assert_allclose(kb.kl_divergence(first, listed), expected, rtol=1e-12)
    exact = second.replace(reward_model="exact")
    assert np.isinf(kb.kl_divergence(first.replace(reward_model="exact"), exact)).all()
    assert not kb.kl_divergence(exact, exact).any()
    with pytest.raises(kb.InputError, match="same states and actions"):
        kb.kl_divergence(first, bandit([0.1, 0.2]))


def two_arm_time(means, weights):
    """T(φ,ω) of two Bernoulli arms, whose closest alternative is at their weighted mean."""
    with mpmath.workdps(60):
        means, weights = ([mpmath.mpf(x) for x in row] for row in (means, weights))
        middle = mpmath.fdot(means, weights) / sum(weights)
        divergences = [
            sum(p * mpmath.log(p / q) for p, q in ((mean, middle), (1 - mean, 1 - middle)) if p)
            for mean in means
        ]
        return float(sum(weights) / mpmath.fdot(weights, divergences))


@pytest.mark.parametrize(
    ("means", "weights"), [([1e-6, 0], [1e-9, 1]), ([1, 0.5], [1, 1e-16]), ([1e-10, 0], [1e-4, 1])]
)
def test_the_bracket_holds_where_arms_meet_within_rounding_of_an_end(means, weights):
    time = kb.characteristic_time(kb.MDP([[[1.0], [1.0]]], [means], 0), [weights])
    assert 0 < time.lower <= two_arm_time(means, weights) <= time.upper


def test_the_search_is_tight_at_an_end_of_the_range_with_skewed_weights():
    mdp = kb.MDP(np.full((2, 2, 2), 0.5), [[1, 0], [0.5, 0]], 0, available=[[1, 1], [1, 0]])
    time = kb.characteristic_time(mdp, [[1, 1e-8], [0, 0]])
    assert time.lower == pytest.approx(two_arm_time([1, 0], [1, 1e-8]), rel=1e-3)


def test_a_long_horizon_does_not_make_a_bandit_free():
    time = kb.characteristic_time(kb.MDP([[[1.0], [1.0]]], [[0.6, 0.4]], 1 - 1e-14))
    assert time.lower == pytest.approx(two_arm_time([0.6, 0.4], [1, 1]))
