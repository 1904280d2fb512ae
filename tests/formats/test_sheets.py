import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import klbts_jax as kb
from klbts_jax.formats import sheets
from klbts_jax.formats.columns import Schema, read_table

from ..instances import assert_same, optimal_values

TEXT = """state,action,next_state,probability,reward,terminal
rodé,run,rodé,0.75,1.125,false
rodé,run,007,0.25,-0.5,false
007,run,007,1,0.5,false
007,sell,NA,1,8,true
"""
FRAME = pd.read_csv(io.StringIO(TEXT), keep_default_na=False)
VALUES = [(0.71875 + 0.225 * 8) / 0.325, 8, 0]


def assert_is_the_machine(source):
    mdp = kb.load(source, discount=0.9)
    assert mdp.names == (("rodé", "007", "NA"), ("run", "sell"))
    np.testing.assert_allclose(optimal_values(mdp), VALUES)


def test_frames_and_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_CHUNK_ROWS", 3)
    for frame in (
        FRAME,
        FRAME.set_index(["state", "action"]),
        FRAME.convert_dtypes(),
        FRAME.astype({"state": "category", "reward": "float32", "terminal": int}),
        FRAME.assign(terminal=[None, None, None, True], notes=[[1], [2], [], None]),
        FRAME.assign(probability=["75%", "1/4", "1", "1"]).set_axis([5, 5, 2, 9]),
    ):
        assert_is_the_machine(frame)
        frame.to_parquet(tmp_path / "mdp.parquet")
        assert_is_the_machine(tmp_path / "mdp.parquet")


def test_numbers_as_labels_are_the_same_in_any_type():
    columns = {"state": [1, 0], "action": 0, "next_state": [0.0, 1.0], "probability": 1}
    mdp = kb.load(pd.DataFrame(columns | {"reward": [3, 0]}), discount=0.5)
    assert mdp.names == (None, None)
    np.testing.assert_allclose(optimal_values(mdp), [2, 4])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(reward=[1, 2, np.nan, 4]), "^row 2: reward is empty"),
        (FRAME.assign(action=["a", None, "a", "b"]), "^row 1: action is empty"),
        (FRAME.assign(probability=[0.5, 0.25, 1, 1]), "^row 0: state 'rodé'.* sum to 0.75"),
        (FRAME.rename(columns={"terminal": "over"}), "^the column 'over' is true or false"),
        (FRAME.drop(columns="reward"), "^the header has no column reward"),
        (FRAME[:0], "^no rows follow"),
    ],
)
def test_faults_of_frames(frame, message):
    with pytest.raises(kb.InputError, match=message):
        kb.load(frame, discount=0.9)


def test_workbooks(tmp_path):
    path, book = tmp_path / "mdp.xlsx", openpyxl.Workbook()
    book.active.append(["Notes come first"])
    book.create_sheet("empty")
    sheet = book.create_sheet("model")
    for row in (["A title"], [], FRAME.columns, *FRAME.values[:2], [" "], *FRAME.values[2:]):
        sheet.append([None, *row])
    # A decimal comma in a cell of text casts no doubt on the number 1.125.
    sheet["E5"] = "0,25"
    book.save(path)
    assert_is_the_machine(path)
    sheet["G8"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(kb.InputError, match="line 8: terminal must be true or false"):
        kb.load(path, discount=0.9)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(kb.InputError, match=r"\['model', 'model Copy'\] each hold a table"):
        kb.load(path, discount=0.9)


def test_a_saved_table_survives_a_workbook(tmp_path):
    kb.save(kb.load("forest"), tmp_path / "mdp.csv")
    pd.read_csv(tmp_path / "mdp.csv").to_excel(tmp_path / "mdp.xlsx")
    assert_same(kb.load(tmp_path / "mdp.xlsx"), kb.load("forest"))


@pytest.mark.parametrize("name", ["mdp.xlsx", "mdp.parquet"])
def test_damaged_files(tmp_path, name):
    (tmp_path / name).write_text(TEXT)
    with pytest.raises(kb.InputError, match=f"{name}: not a readable"):
        kb.load(tmp_path / name)


def test_a_table_with_other_columns():
    log = FRAME.drop(columns="probability")
    table = read_table(log, Schema(("state", "action", "reward", "next_state")))
    assert (table.states, table.actions) == (["rodé", "007", "NA"], ["run", "sell"])
    assert {name: column.tolist() for name, column in table.columns.items()} == {
        "state": [0, 0, 1, 1],
        "action": [0, 0, 0, 1],
        "reward": [1.125, -0.5, 0.5, 8],
        "next_state": [0, 1, 1, 2],
        "terminal": [False, False, False, True],
    }
