import sys

import gymnasium
import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest
from quantecon.markov import DiscreteDP, random_discrete_dp
from scipy import io, sparse

import klbts_jax as kb

from ..instances import assert_same, optimal_values


def assert_solves_like(mdp, values, policy, compared=slice(None)):
    """Our values are theirs, and their actions are optimal for us."""
    solution = kb.solve(mdp)
    gaps = np.asarray(solution.gaps)[range(len(policy)), policy]
    ours = np.asarray(solution.values)[: len(values)]
    np.testing.assert_allclose(ours[compared], np.asarray(values)[compared], atol=1e-9)
    np.testing.assert_allclose(gaps[compared], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "options", "states", "start_value"),
    [
        ("FrozenLake-v1", {}, 16, 0.068891),
        ("FrozenLake-v1", {"map_name": "8x8"}, 64, 0.0064111),
        ("FrozenLake-v1", {"map_name": "8x8", "is_slippery": False}, 64, 0.9**13),
        ("CliffWalking-v1", {}, 48, -7.4581),
        ("Taxi-v4", {}, 501, -1.26332),
    ],
)
def test_gymnasium_agrees_with_quantecon(x64, name, options, states, start_value):
    text = ",".join(f"{key}={value}".lower() for key, value in options.items())
    mdp = kb.load(f"gym:{name}:{text}" if text else f"gym:{name}")
    environment = gymnasium.make(name, **options).unwrapped
    count = len(environment.P)
    Q = np.zeros((count + 1, mdp.num_actions, count + 1))
    R, Q[count, :, count] = np.zeros(Q.shape[:2]), 1
    for state, action in np.ndindex(count, mdp.num_actions):
        for probability, target, reward, terminated in environment.P[state][action]:
            Q[state, action, count if terminated else target] += probability
            R[state, action] += probability * reward
    theirs = DiscreteDP(R, Q, 0.9).solve("policy_iteration", max_iter=30)
    assert mdp.num_states == states
    assert_solves_like(mdp, theirs.v[:count], theirs.sigma[:count], ~mdp.terminal[:count])
    values = np.asarray(kb.solve(mdp).values)[:count]
    assert environment.initial_state_distrib @ values == pytest.approx(start_value, rel=1e-5)


def test_gymnasium_terminal_states():
    assert np.flatnonzero(kb.load("gym:FrozenLake-v1").terminal).tolist() == [5, 7, 11, 12, 15]
    cliff = kb.load("gym:CliffWalking-v1:discount=0.5")
    assert (np.flatnonzero(cliff.terminal).tolist(), cliff.discount) == ([47], 0.5)
    assert cliff.reward_range.tolist() == [-100, 0]
    assert kb.load("gym:FrozenLake-v1:desc=SF/HG").terminal.tolist() == [0, 0, 1, 1]


def test_a_repeated_next_state_adds_up():
    outcomes = [(0.5, 0, 0, False), (0.25, 0, 1, False), (0.25, 1, 0, False)]
    mdp = kb.from_gymnasium({0: {0: outcomes}, 1: {0: [(1, 1, 0, False)]}}, 0.9)
    assert (mdp.transitions[0, 0].tolist(), mdp.rewards[0, 0]) == ([0.75, 0.25], 0.25)
    assert not mdp.terminal.any()


def test_an_episode_that_ends_at_its_start_does_not_go_on():
    mdp = kb.from_gymnasium([[[(1, 1, 0, False)]], [[(1, 0, 5, True)]]], 0.9)
    np.testing.assert_allclose(optimal_values(mdp), [4.5, 5, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("FrozenLak-v1", "Did you mean"),
        ("CartPole-v1", "CartPoleEnv has no transition table"),
        ("FrozenLake-v1:slippery=false", "unexpected keyword argument 'slippery'"),
        ("FrozenLake-v1:is_slippery=no", "is_slippery must be true or false"),
        ("FrozenLake-v1:map_name=5x5", "5x5"),
        ("Taxi-v4:fickle_passenger=true", "leaves out the fickle passenger"),
    ],
)
def test_bad_environments(spec, message):
    with pytest.raises(kb.InputError, match=message):
        kb.load(f"gym:{spec}")


@pytest.mark.parametrize("table", [{0: 1}, {0: {0: [(1, 0, 0)]}}, {0: {0: [(1, -1, 0, 0)]}}])
def test_bad_tables(table):
    with pytest.raises(kb.InputError, match=r"P\[state\]\[action\] must be"):
        kb.from_gymnasium(table, 0.9)


def test_a_table_may_mask_with_none_and_end_at_minus_one():
    table = [[[(1, 1, 1, False)], None], [[(0.5, -1, 2, True), (0.5, None, 6, True)], []]]
    mdp = kb.from_gymnasium(table, 0.5)
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.available[:2].tolist() == [[True], [True]]
    np.testing.assert_allclose(optimal_values(mdp), [3, 4, 0])


def test_gymnasium_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(kb.InputError, match=r"klbts-jax\[gym\]"):
        kb.load("gym:Taxi-v4")


@pytest.mark.parametrize("example", ["forest", "rand", "state rewards"])
def test_pymdptoolbox_examples(x64, example):
    np.random.seed(0)
    # As many states as actions, so that only the stated layout tells the axes apart.
    P, R = mdptoolbox.example.forest() if example == "forest" else mdptoolbox.example.rand(3, 3)
    if example == "state rewards":
        P, R = P[:2], np.array([0.3, -1, 2])
    theirs = mdptoolbox.mdp.PolicyIteration(P, R, 0.9)
    theirs.run()
    mdp = kb.from_toolbox(P, R, 0.9)
    assert_solves_like(mdp, theirs.V, list(theirs.policy))
    matrices = [sparse.csr_matrix(x) for x in R] if R.ndim == 3 else R
    assert_same(mdp, kb.from_toolbox(tuple(map(sparse.csr_array, P)), matrices, 0.9))


STAY_SWAP = np.array([np.eye(2), np.eye(2)[::-1]])


def test_one_reward_vector_for_each_action():
    solver = mdptoolbox.mdp.PolicyIteration(STAY_SWAP, np.array([[1, 0], [4, 2]]), 0.75)
    for rewards in (([1, 4], [0, 2]), solver.R, [[1, 0], [4, 2]], np.array([[1, 0], [4, 2]])):
        mdp = kb.from_toolbox(solver.P, rewards, 0.75)
        np.testing.assert_allclose(optimal_values(mdp), [12, 16])
    with pytest.raises(kb.InputError, match="by state or by action"):
        kb.from_toolbox(solver.P, list(solver.R), 0.75)
    solver = mdptoolbox.mdp.PolicyIteration(*mdptoolbox.example.forest(), 0.9)
    for rewards in (solver.R, list(solver.R)):
        assert_same(kb.from_toolbox(solver.P, rewards, 0.9), kb.load("forest"))


@pytest.mark.parametrize("states", [2, 3])
def test_arrays_with_the_action_last(states):
    np.random.seed(1)
    P, R = mdptoolbox.example.rand(states, 2)
    last = P.transpose(1, 2, 0), R.transpose(1, 2, 0), 0.9
    assert_same(kb.from_toolbox(*last, layout="action-last"), kb.from_toolbox(P, R, 0.9))
    if states == 2:
        with pytest.raises(kb.InputError, match="pass layout='action-last'"):
            kb.from_toolbox(*last)
    else:
        assert_same(kb.from_toolbox(*last), kb.from_toolbox(P, R, 0.9))


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize("form", ["arrays", "cells", "sparse cells"])
@pytest.mark.parametrize("by_outcome", [False, True])
def test_matlab_files(tmp_path, states, form, by_outcome):
    def stored(matrices):
        if form == "arrays":
            return matrices.transpose(1, 2, 0)
        cells = np.empty((1, 2), object)
        cells[0, 0], cells[0, 1] = map(np.array if form == "cells" else sparse.csc_array, matrices)
        return cells

    np.random.seed(1)
    P, R = mdptoolbox.example.rand(states, 2)
    R = R if by_outcome else R[:, :, 0].T
    variables = {"P": stored(P), "R": stored(R) if by_outcome else R, "discount": 0.9, "V": [1]}
    io.savemat(tmp_path / "mdp.mat", variables)
    assert_same(kb.load(tmp_path / "mdp.mat"), kb.from_toolbox(P, R, 0.9))


def test_matlab_habits_and_faults(tmp_path):
    path, names = tmp_path / "mdp.mat", np.array(["live", "over"], object)
    chain = {"P": [[0.5, 0.5], [0, 1]], "R": [[3], [0]], "terminal": [False, True]}
    io.savemat(path, chain | {"gamma": 0.5, "state_names": names})
    mdp = kb.load(path)
    assert (mdp.names.states, mdp.terminal.tolist()) == (("live", "over"), [False, True])
    np.testing.assert_allclose(optimal_values(mdp), [4, 0])
    io.savemat(path, {"T": [[1]], "R": [[0]]})
    with pytest.raises(kb.InputError, match=r"P or R is missing; the variables are \['T', 'R'\]"):
        kb.load(path, discount=0.5)
    path.write_bytes(b"MATLAB" * 50)
    with pytest.raises(kb.InputError, match="not a readable MATLAB file"):
        kb.load(path)


def test_the_forest_family_is_the_toolbox_example():
    theirs = mdptoolbox.example.forest(S=7, r1=5, r2=3, p=0.2, is_sparse=True)
    assert_same(kb.from_toolbox(*theirs, 0.9), kb.load("forest:states=7,r1=5,r2=3,fire=0.2"))


def test_quantecon_forms(x64):
    R, Q = [[5, 10], [-1, -np.inf]], [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]]
    problem = DiscreteDP(R, Q, 0.95)
    theirs, mdp = problem.solve("policy_iteration"), kb.from_quantecon(problem)
    assert_solves_like(mdp, theirs.v, theirs.sigma)
    for matrix in (np.array, sparse.lil_matrix):
        pairs = [-1, 10, 5], matrix([[0, 1], [0, 1], [0.5, 0.5]]), 0.95, [1, 0, 0], [0, 1, 0]
        assert_same(mdp, kb.from_quantecon(*pairs))
        assert_same(mdp, kb.from_quantecon(DiscreteDP(*pairs)))


def test_quantecon_random_sparse_problem(x64):
    problem = random_discrete_dp(3, 2, beta=0.9, k=2, sparse=True, sa_pair=True, random_state=0)
    theirs = problem.solve("policy_iteration")
    assert_solves_like(kb.from_quantecon(problem), theirs.v, theirs.sigma)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (([0, 0], [1, 1]), "state 0, action 1: this pair is listed 2 times"),
        (([0, 2], [0, 0]), "indices from 0, with 2 states"),
        (([0, 0], [0, 1]), "state 1: no action is available"),
        ((None, None), "one entry for each of Q's 2 rows"),
    ],
)
def test_bad_pairs(indices, message):
    with pytest.raises(kb.InputError, match=message):
        kb.from_quantecon([0, 1], np.eye(2), 0.9, *indices)
