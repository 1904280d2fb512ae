import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.mdp.endings import endless_pairs
from klbts_jax.mdp.estimate import Estimate
from klbts_jax.mdp.problem import as_problem
from klbts_jax.mdp.statistics import Statistics

from .. import episodic

KINDS = [(1, None), (1, 5), (0.7, 5), (0, 5)]


@pytest.mark.parametrize(("discount", "horizon"), KINDS)
def test_solve_matches_the_reference(x64, discount, horizon):
    for seed in range(4):
        mdp = episodic.model(seed, discount, horizon=horizon)
        found, q = kb.solve(mdp), episodic.optimal_q(mdp)
        np.testing.assert_allclose(found.q_values, q, atol=1e-12)
        np.testing.assert_allclose(found.values, q.max(-1), atol=1e-12)
        np.testing.assert_array_equal(found.policy, q.argmax(-1))
        assert not found.ties.any()


@pytest.mark.parametrize("states", [9, 100, 400])
def test_long_episodes_are_solved_exactly_in_every_form(x64, states):
    mdp = episodic.ruin(states)
    found = jax.device_get(kb.solve(mdp))
    values = episodic.values(mdp, found.policy)
    np.testing.assert_allclose(found.values, values, atol=1e-11)
    np.testing.assert_allclose(episodic.q_values(mdp, values).max(1), values, atol=1e-11)
    short = mdp.replace(horizon=7)
    np.testing.assert_allclose(kb.solve(short).q_values, episodic.optimal_q(short), atol=1e-14)


@pytest.mark.parametrize("horizon", [None, 3])
def test_equal_ways_to_the_end_tie(horizon):
    p = np.eye(3)[[[1, 2], [2, 2], [2, 2]]]
    rewards = [[0.1, 0.3], [0.2, 0.0], [0, 0]]
    found = kb.solve(kb.MDP(p, rewards, 1, terminal=[0, 0, 1], horizon=horizon))
    assert found.ties.reshape(-1, 3, 2)[0].sum(1).tolist() == [1, 0, 0]


@pytest.mark.parametrize("horizon", [None, 4])
def test_gradients_match_differences(x64, horizon):
    p, r, terminal = episodic.arrays(1)
    moves = np.random.default_rng(0).normal(size=p.shape)

    def value(x):
        rows = p * (1 + x * moves)
        rows, paid = rows / rows.sum(-1, keepdims=True), r * (1 + x * moves[..., 0])
        return kb.solve(kb.MDP(rows, paid, 1 - x, terminal=terminal, horizon=horizon)).values.sum()

    difference = (4 * value(1e-6) - 3 * value(0.0) - value(2e-6)) / 2e-6
    assert jax.jit(jax.grad(value))(0.0) == pytest.approx(float(difference), rel=1e-6)


def test_a_batch_may_mix_a_discount_of_1_with_others():
    mdps = [episodic.model(0, discount) for discount in (0.5, 1)]
    expected = [episodic.optimal_q(mdp).max(1) for mdp in mdps]
    np.testing.assert_allclose(jax.vmap(kb.solve)(kb.stack(mdps)).values, expected, atol=1e-5)
    with pytest.raises(kb.InputError, match="one horizon"):
        kb.stack([mdps[0], mdps[0].replace(horizon=2)])


def test_a_traced_model_keeps_its_discount_of_1_or_gives_nan():
    mdp, solve = episodic.model(), jax.jit(kb.solve)
    changed = jax.jit(lambda x: x.replace(rewards=x.rewards / 2))(mdp)
    np.testing.assert_allclose(solve(changed).values, solve(mdp).values / 2, atol=1e-6)
    # Outside its trace, a model built from a traced discount counts as discounted.
    assert np.isnan(solve(jax.jit(lambda x: mdp.replace(discount=x))(1.0)).values).all()


def test_endless_pairs_are_those_that_some_policy_never_ends_from():
    rng, sampled = np.random.default_rng(0), np.tile((np.arange(5) > 0)[:, None], 2)
    traced, seen = jax.jit(endless_pairs), set()
    for _ in range(40):
        rows = kb.Rows(np.full((5, 2, 2), 0.5), rng.integers(0, 5, (5, 2, 2)).astype("int32"))
        p, never = rows.dense(), np.zeros(5, bool)
        p[0] = np.eye(5)[0]
        for policy in itertools.product(range(2), repeat=5):
            never |= np.linalg.matrix_power(p[np.arange(5), policy], 5)[:, 0] == 0
        expected = sampled & (p[..., ~never].sum(-1) == 0)
        for found in endless_pairs(rows, sampled), endless_pairs(kb.Rows(p), sampled):
            np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(traced(rows, sampled), expected)
        seen.add(never.sum())
    assert len(seen) > 3


def test_a_model_that_may_never_end_is_refused_or_gives_nan():
    def build(p, **more):
        names = {"state_names": ["in", "out"], "action_names": ["go", "wait"]}
        return kb.MDP(p, [[1, -1], [0, 0]], 1, terminal=[0, 1], **names, **more)

    p = np.eye(2)[[[1, 0], [1, 1]]]
    with pytest.raises(kb.InputError, match="state 'in', action 'wait': some policy never ends"):
        build(p)
    assert np.isnan(jax.jit(lambda p: kb.solve(build(p)).values[0])(p))
    assert kb.solve(build(p, available=[[1, 0], [1, 0]])).values.tolist() == [1, 0]
    assert kb.solve(build(p, horizon=2)).values.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("start", "weights"),
    [
        (2, [0, 0, 1]),
        ("b", [0, 1, 0]),
        (np.array(0), [1, 0, 0]),
        ((0, 1), [0, 0, 1]),
        ([1, 0, 3], [0.25, 0, 0.75]),
        ({"a": 1, 1: 1}, [0.5, 0.5, 0]),
    ],
)
def test_start_is_a_state_or_weights(start, weights):
    names = "a", "b", (0, 1)
    mdp = kb.MDP(np.eye(3)[:, None], np.zeros((3, 1)), 0.5, start=start, state_names=names)
    assert mdp.start.tolist() == mdp.replace(horizon=2).start.tolist() == weights
    assert mdp.replace(start=None).arguments()["start"] is None


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"start": 6}, "start must be a state's name or its index, not 6"),
        ({"start": -1}, "not -1"),
        ({"start": "x"}, "not 'x'"),
        ({"start": [1, 1]}, "a state, or 6 weights"),
        ({"start": [1, -1, 0, 0, 0, 1]}, "state 1: its weight in start is -1"),
        ({"start": np.zeros(6)}, "sum to 0"),
        ({"start": 1, "state_names": range(1, 7)}, "give the name as text"),
        ({"horizon": 0}, "horizon must be a whole number of at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": 1e9}, "too long"),
    ],
)
def test_a_bad_start_or_horizon_is_refused(more, cause):
    with pytest.raises(kb.InputError, match=cause):
        episodic.model(**more)


@pytest.mark.parametrize("horizon", [None, 2])
def test_what_needs_a_discount_says_so(horizon):
    mdp = episodic.model(discount=0.5 if horizon else 1, horizon=horizon)
    bounds = kb.upper_bound, kb.hardness, kb.optimal_allocation, kb.minimax_rate
    others = kb.characteristic_time, lambda x: kb.hardest_mdp(x, 0.1)
    oracle = kb.Compose(kb.OracleSampling(), kb.NeverStopping())
    runs = [lambda x, a=a: kb.simulate(x, 0.1, 1, 0, a) for a in (kb.KLBTS(), kb.Bespoke(), oracle)]
    for function in *bounds, *others, *runs, lambda x: kb.is_alternative(x, x):
        with pytest.raises(kb.InputError, match="needs a discount below 1 and no horizon"):
            function(mdp)


@jax.jit
def fitted(problem, statistics):
    return Estimate(problem, statistics, problem.first_policy).best


def statistics_of(mdp, visits):
    rewards = (mdp.rewards - mdp.reward_range[0]) / np.ptp(mdp.reward_range)
    return Statistics(visits, kb.Rows(visits[..., None] * mdp.transitions), visits * rewards)


@pytest.mark.parametrize(("discount", "horizon"), KINDS[:3])
def test_the_estimate_solves_the_fitted_model(discount, horizon):
    mdp = episodic.model(2, discount, horizon=horizon)
    known = mdp.discount, mdp.available, mdp.terminal, mdp.reward_range
    problem = as_problem(*known, 0.1, None, horizon)
    best, q = fitted(problem, statistics_of(mdp, 3.0 * problem.sampled)), episodic.optimal_q(mdp)
    np.testing.assert_array_equal(best.policy, q.argmax(-1))
    used = np.isfinite(q)
    np.testing.assert_allclose(3 * best.gaps[used], (q.max(-1)[..., None] - q)[used], atol=1e-5)


@pytest.mark.parametrize("count", [1, 1e9])
def test_the_estimate_survives_loops_and_pairs_with_no_samples(count):
    # Action 0 loops, for a reward in state 0 and for a price in state 1. State 2 has not tried it.
    p = np.eye(4)[[[0, 3], [1, 3], [3, 3], [3, 3]]]
    mdp = kb.MDP(p, [[1, 0], [-1, -1], [0, -1], [0, 0]], 0.5, terminal=[0, 0, 0, 1])
    problem = as_problem(np.float64(1), mdp.available, mdp.terminal, mdp.reward_range, 0.1)
    best = fitted(problem, statistics_of(mdp, count * np.array([[1.0, 1], [1, 1], [0, 1], [0, 0]])))
    assert best.policy[0] == 0
    assert jnp.isfinite(best.gaps).all()
    assert count > 1 or best.policy.tolist() == [0, 1, 1, 0]
