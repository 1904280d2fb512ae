import csv
import re

import numpy as np
import pandas as pd
import pytest

import klbts_jax as kb
from klbts_jax.formats import sheets

from ..instances import assert_same, optimal_values

HEADER = "state,action,next_state,probability,reward"
CLEAN = f"""{HEADER},terminal
rodé,run,rodé,0.75,1.125,false
rodé,run,worn,0.25,-0.5,false
worn,run,worn,1,0.5,false
worn,sell,sold,1,8,true
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", discount=0.9, **options):
        (tmp_path / "mdp.csv").write_bytes(text.encode(encoding))
        return kb.load(tmp_path / "mdp.csv", discount=discount, **options)

    return read


def each_row(change):
    return "".join(",".join(change(line.split(","))) + "\n" for line in CLEAN.splitlines())


def test_the_clean_file(read):
    mdp = read(CLEAN)
    assert mdp.names == (("rodé", "worn", "sold"), ("run", "sell"))
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.available[:2].tolist() == [[True, False], [True, True]]
    assert mdp.reward_range.tolist() == [-0.5, 8]
    np.testing.assert_allclose(optimal_values(mdp), [(0.71875 + 0.225 * 8) / 0.325, 8, 0])
    assert_same(read(CLEAN, reward_model="exact"), mdp.replace(reward_model="exact"))


VARIANTS = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "quoted decimal commas": each_row(lambda row: [f'"{x}"'.replace(".", ",") for x in row]),
    "padding": each_row(lambda row: [f' "{row[0]}" ', *(f" {x}\xa0" for x in row[1:])]),
    "column order": each_row(reversed),
    "other columns": each_row(lambda row: ["", *row, "note"]).replace(
        "true,note", 'true,"a note,\nin two lines"'
    ),
    "header case": CLEAN.replace(HEADER, "STATE,Action,Next State,Prob.,Reward"),
    "flags": CLEAN.replace("false", "").replace("true", "YES"),
    "label case": CLEAN.replace("worn,run,worn", "worn,RUN,Worn"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": 'sep=;\nA "machine, by state and action\n\n' + SEMICOLONS,
    "trailing commas": CLEAN.replace("false\n", "false,,\n"),
    "other numbers": CLEAN.replace("0.75", "75%").replace("0.25", "1/4").replace("-", "−"),
    "terminal self-loop": CLEAN + "sold,run,sold,1,0,true\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_mdp(read, variant, monkeypatch):
    clean = read(CLEAN)
    monkeypatch.setattr(sheets, "_CHUNK_ROWS", 3)
    assert_same(read(VARIANTS[variant]), clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.25", "0.35"), "line 2: state 'rodé', action 'run': .* sum to 1.1"),
        (CLEAN.replace("0.25", "-0.25"), "line 3: .* negative"),
        ("Title\n\n" + CLEAN.replace("-0.5", "NaN"), "line 5: .* a reward is nan"),
        (CLEAN.replace("-0.5", "n/a"), "line 3: reward must be a plain number, not 'n/a'"),
        (CLEAN.replace("-0.5", ""), "line 3: reward is empty"),
        (CLEAN.replace("sell", " "), "line 5: action is empty"),
        (CLEAN.replace("true", "maybe"), "line 5: terminal must be true or false"),
        (CLEAN.replace("run,worn,0", "run,wron,0"), "line 3: state 'wron': it has no rows"),
        (CLEAN.replace("0.25", "0,25"), "line 3: the header has 6 cells, but this row has 7"),
        (CLEAN.replace("8,true", "1"), "line 5: the header has 6 cells, but this row has 5"),
        (CLEAN.replace("worn,run", '"worn,run'), "line 4: a quote is left open"),
        (CLEAN.replace("1,0.5,false", '1,0.5,"false'), "line 4: a quote is left open"),
        (CLEAN.replace("worn,sell", "Worn,sell"), "line 5: 'Worn' and 'worn' may be one state"),
        (CLEAN.replace("1.125", '"1,125"'), "line 2: the comma in '1,125' may separate thousands"),
        (SEMICOLONS.replace("8", "8.000"), "line 5: the point in '8.000' may separate thousands"),
        (HEADER.replace(",", ";") + "\na;b;a;1;1,500", "line 2: .* write a fourth decimal"),
        (CLEAN.replace("terminal", "termnal"), "line 1: .* did you mean 'terminal'"),
        (CLEAN.replace("terminal", "Available"), "line 1: there is no column 'available'"),
        (CLEAN.replace("terminal", "Reward"), "line 1: there are two columns for reward"),
        ("Title\n" + CLEAN.replace("reward", "cost"), "line 2: the header has no column reward"),
        (HEADER, "line 1: no rows follow"),
        ("", "this is not a table with the columns state, action"),
        (f"{HEADER},discount\na,b,a,1,0,0.5\na,c,a,1,0,0.6", "line 3: discount is 0.6 here"),
        (f"{HEADER},format_version\na,b,a,1,0,99", "its format version is 99"),
    ],
    ids=lambda text: text if len(text) < 70 else "",
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(kb.InputError, match=f"mdp.csv: {message}"):
        read(text)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,250.5", 1250.5),
        ("-1.250,5", -1250.5),
        ("1\xa0250,5", 1250.5),
        ("1'250", 1250),
        ("1.250.000", 1_250_000),
        ("(2,5)", -2.5),
        ("0,250", 0.25),
        ("1,5E-3", 0.0015),
    ],
)
def test_numbers_as_spreadsheets_show_them(read, cell, value):
    assert read(f"{HEADER.replace(',', ';')}\na;b;a;1;{cell}").rewards.item() == value


@pytest.mark.parametrize("cell", ["2,000", "(2,000)", "1,25,0", "1 25", "10²"])
def test_thousands_are_not_taken_for_decimals(read, cell):
    with pytest.raises(kb.InputError, match="line 3: "):
        read(f"{HEADER.replace(',', ';')}\na;b;a;1;1,250,000\na;c;a;1;{cell}")


@pytest.mark.parametrize(
    "cell", ["1,500%", "1,500 %", "(1,500%)", "1/1,000", "1,000/3", "(1,500 )"]
)
def test_thousands_in_percentages_and_fractions_are_not_taken_for_decimals(read, cell):
    with pytest.raises(kb.InputError, match=r"line 3: the comma in .* may separate thousands"):
        read(f'{HEADER}\na,b,a,1,2\na,c,a,1,"{cell}"')


def test_percentages_and_fractions_that_are_clear(read):
    text = f"{HEADER.replace(',', ';')}\na;b;a;33,333%;1 500%\na;b;a;66,667 %;30 000/2 000"
    assert read(text).rewards.item() == 15


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["rodé", "Größe", "€", "Ã", "“ø”", "a–b"])
def test_encodings_keep_names_and_numbers(read, encoding, name):
    mark = "\ufeff" * (encoding == "utf-16-be")
    mdp = read(f"{mark}{HEADER}\r\n{name},a,{name},1,1\xa0250\r\n".replace(",", "\t"), encoding)
    assert (mdp.names.states, mdp.rewards.item()) == ((name,), 1250)


def test_other_encodings_are_not_guessed(read):
    with pytest.raises(kb.InputError, match="not text in UTF-8, UTF-16 or Windows-1252"):
        read(CLEAN.replace("rodé", "あ、"), encoding="shift_jis")
    with pytest.raises(kb.InputError, match="it is damaged"):
        read("ï»¿" + CLEAN, encoding="cp1252")


@pytest.mark.parametrize("title", ["finished", "stop", "game_over", "Fertig?"])
@pytest.mark.parametrize(
    ("no", "yes"), [("false", "true"), ("0", "1"), ("", "Y"), ("FAUX", "VRAI")]
)
def test_a_true_or_false_column_is_not_ignored(read, title, no, yes):
    rows = f"\na,go,a,0.5,1,{no}\na,go,a,0.5,3,{yes}\n"
    with pytest.raises(kb.InputError, match=f"line 1: the column '{re.escape(title)}' is true or"):
        read(f"{HEADER},{title}{rows}")
    np.testing.assert_allclose(optimal_values(read(f"{HEADER},terminal{rows}")), [2 / 0.55, 0])


def test_columns_that_cannot_end_an_episode_are_ignored(read):
    plain = read(f"{HEADER}\na,x,a,1,1\na,y,a,1,0")
    assert_same(read(f",{HEADER},count,seen\n0,a,x,a,1,1,1,no\n1,a,y,a,1,0,2,no"), plain)
    assert_same(read(f"{HEADER},done,checked\na,x,a,1,1,0,yes\na,y,a,1,0,0,no"), plain)


def test_craam_tables(read):
    header = "idstatefrom,idaction,idstateto,probability,reward"
    mdp = read(f"{header}\n0,0,0,1,1\n0,1,1,1,0\n1,0,1,1,3\n", discount=0.5)
    np.testing.assert_allclose(optimal_values(mdp), [3, 6])
    mdp = read(f"{header}\n0,0,0,1,1\n0,2,3,1,5\n1,0,0,1,0\n", discount=0.5)
    assert (mdp.names, mdp.terminal.tolist()) == ((None, None), [False, False, True, True])
    assert mdp.available[0].tolist() == [True, False, True]
    np.testing.assert_allclose(optimal_values(mdp), [5, 2.5, 0, 0])


def test_an_ending_outcome_may_lead_to_minus_one(read):
    mdp = read(f"{HEADER},done\n0,0,1,1,1,0\n1,0,-1,1,4,1\n", discount=0.5)
    assert (mdp.names.states, mdp.terminal.tolist()) == (None, [False, False, True])
    np.testing.assert_allclose(optimal_values(mdp), [3, 4, 0])
    with pytest.raises(kb.InputError, match="line 3: state '-1': it has no rows"):
        read(f"{HEADER}\n0,0,1,1,1\n1,0,-1,1,4\n")
    assert read(f"{HEADER},done\n-1,0,0,1,1,0\n0,0,-1,1,4,0\n").names.states == ("-1", "0")


def test_a_saved_table_can_be_edited(read, tmp_path):
    kb.save(kb.load("forest"), tmp_path / "saved.csv")
    text, forest = (tmp_path / "saved.csv").read_text(), kb.load("forest")
    header, *rows = text.splitlines()
    assert_same(read("\n".join([header, *rows[::-1]]).replace("true", "TRUE")), forest)
    assert read(text.replace(",2.0,", ",2.5,")).rewards[2, 1] == 2.5
    assert read(text + "2,2,1,1,3,FALSE\n").rewards[2].tolist() == [4, 2, 3]
    assert not read("\n".join([header, *rows[:2], *rows[3:]])).available[0, 1]
    with pytest.raises(kb.InputError, match="cut short"):
        read("\n".join([header, *rows[:-1]]))
    frame = pd.read_csv(tmp_path / "saved.csv")
    assert_same(kb.load(frame), forest)
    assert_same(read(frame.to_csv()), forest)


def test_the_discount_comes_from_a_column_or_an_option(read):
    assert read(f"{HEADER},discount\na,b,a,1,0,0.5\na,c,a,1,0,", discount=None).discount == 0.5
    with pytest.raises(kb.InputError, match="--discount"):
        read(CLEAN, discount=None)


def test_a_shortfall_passes_only_if_the_digits_explain_it(read):
    def row(*probabilities):
        return read(HEADER + "".join(f"\na,b,a,{p},{i}" for i, p in enumerate(probabilities)))

    for thirds in (["0.33"] * 3, ["33%"] * 3, ["0.333"] * 3, ["0.3333333333"] * 3):
        assert row(*thirds).rewards.item() == pytest.approx(1)
    for short in (["0.99"], ["99%"], ["0.999"], ["0.5", "0.49"], ["0.333", "0.333", "0.331"]):
        with pytest.raises(kb.InputError, match=r"line 2: .* sum to 0\.99"):
            row(*short)


def test_integer_labels_are_sorted(read):
    mdp = read(f"{HEADER}\n1,10,0,1,0.25\n0,9,1.0,1,0.5\n")
    assert mdp.names == (None, ("9", "10"))
    assert mdp.rewards.tolist() == [[0.5, 0], [0, 0.25]]
    assert_same(read(f"{HEADER}\n1.0,10,0.0,1,0.25\n0.0,9,1.0,1,0.5\n"), mdp)


def test_labels_that_differ_in_case_can_be_distinct(read):
    assert read(f"{HEADER}\nAA,x,aa,1,0\naa,x,AA,1,1\n").names.states == ("AA", "aa")


def test_a_terminal_outcome_into_a_live_state_ends_the_episode(read):
    mdp = read(f"{HEADER},done\nend,go,end,0.5,1,0\nend,go,end,0.5,3,1\n")
    assert mdp.names.states == ("end", "end*")
    np.testing.assert_allclose(optimal_values(mdp), [2 / 0.55, 0], atol=1e-12)


def test_a_large_table_is_refused_before_its_end(read):
    rows = "".join(f"{state},{state},{state},1,0\n" for state in range(30_000))
    with pytest.raises(kb.InputError, match=r"20,000 states .* limit is 50,000,000"):
        read(f"{HEADER}\n{rows}a damaged row")


def test_written_names_are_not_formulas(tmp_path):
    names = ["=1+1", "@x", "-y"]
    kb.save(kb.load("forest").replace(state_names=names), tmp_path / "mdp.csv")
    with (tmp_path / "mdp.csv").open(newline="") as file:
        assert {row["state"] for row in csv.DictReader(file)} == {f"'{name}" for name in names}
    with pytest.raises(kb.InputError, match=re.escape("cannot keep the name 'a ': use JSON")):
        kb.save(kb.load("forest").replace(state_names=["a ", "b", "c"]), tmp_path / "mdp.csv")
