import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy import io

import klbts_jax as kb

from .. import episodic

TABLE = pd.DataFrame(
    [("a", "go", "b", 1, 1, False), ("a", "quit", "b", 1, 2, True), ("b", "go", "a", 1, 4, True)],
    columns=["state", "action", "next_state", "probability", "reward", "terminal"],
)


@pytest.mark.parametrize("suffix", ["json", "npz", "csv"])
@pytest.mark.parametrize("horizon", [None, 12])
def test_files_keep_the_start_and_the_horizon(tmp_path, suffix, horizon):
    mdp = episodic.model(horizon=horizon, start=[1, 1, 0, 0, 0, 5], state_names=list("uvwxyz"))
    kb.save(mdp, path := tmp_path / f"a.{suffix}")
    back = kb.load(path)
    assert (back.discount, back.horizon, back.start.tolist()) == (1, horizon, mdp.start.tolist())
    np.testing.assert_array_equal(back.transitions, mdp.transitions)
    changed = kb.load(path, start="w", horizon=2)
    assert (changed.horizon, changed.start.tolist()) == (2, [0, 0, 1, 0, 0, 0])


def test_a_table_gives_them_on_any_rows(tmp_path):
    table = TABLE.assign(start_weight=[None, "25%", 0.75], horizon=[None, 2, 2], discount=1)
    table.to_excel(tmp_path / "a.xlsx")
    for mdp in kb.load(table), kb.load(tmp_path / "a.xlsx"):
        assert (mdp.horizon, mdp.start.tolist()) == (2, [0.25, 0.75, 0])
        assert kb.solve(mdp).values.tolist() == [[5, 4, 0], [2, 4, 0]]
    assert kb.load(TABLE, discount=1, start=[1, 3]).start.tolist() == [0.25, 0.75, 0]
    assert kb.load(TABLE.assign(start_weight=None), discount=1).start is None


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"start_weight": [1, 2, 0]}, "row 0: another row of this state has another start_weight"),
        ({"start_weight": [1, 1, -1]}, "row 2: state 'b': its weight in start is -1"),
        ({"start": ["a", "", ""]}, "did you mean 'start_weight'"),
        ({"horizn": 3}, "did you mean 'horizon'"),
        ({"terminal": False}, "needs terminal states or a horizon"),
        ({"terminal": [False, True, False]}, "row 0: state 'a', action 'go': some policy never"),
    ],
)
def test_a_table_with_a_bad_start_or_no_end_is_refused(columns, cause):
    with pytest.raises(kb.InputError, match=cause):
        kb.load(TABLE.assign(**columns), discount=1)


def test_json_may_name_the_start_and_matlab_may_not_count_it(tmp_path):
    fields = {"transitions": [[[0, 1]], [[1, 0]]], "rewards": [[0], [1]], "discount": 1}
    more = {"horizon": 3, "start": {"y": 1}, "state_names": ["x", "y"]}
    (tmp_path / "a.json").write_text(json.dumps(fields | more))
    assert kb.load(tmp_path / "a.json").start.tolist() == [0, 1]
    io.savemat(tmp_path / "a.mat", {"P": np.eye(2), "R": [[0], [1]], "start": 1.0})
    with pytest.raises(kb.InputError, match="MATLAB counts"):
        kb.load(tmp_path / "a.mat", discount=0.5)


def test_families_take_them():
    for mdp in kb.load("forest:discount=1", horizon=4), kb.load("forest", discount=1, horizon=4):
        assert (mdp.discount, mdp.horizon) == (1, 4)


def test_gymnasium_keeps_its_start():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    own = gymnasium.make(taxi).unwrapped.initial_state_distrib
    np.testing.assert_allclose(kb.load(f"gym:{taxi}").start, [*own, 0], rtol=1e-14)
    assert kb.load("gym:FrozenLake-v1", start=4).start.argmax() == 4
    # Gymnasium's source gives 0.74 as the best chance of the goal within its 100 steps.
    lake = kb.load("gym:FrozenLake-v1", discount=1, horizon=100)
    assert lake.start @ kb.solve(lake).values[0] == pytest.approx(0.74, abs=0.005)
    with pytest.raises(kb.InputError, match="some policy never ends"):
        kb.load("gym:FrozenLake-v1", discount=1)
