import sys

import numpy as np
import pytest

import klbts_jax as kb

from ..instances import optimal_values

stormpy = pytest.importorskip("stormpy")

MACHINE = """mdp
const int PRICE;
module machine
  s : [0..2] init 0;
  [run] s=0 -> 0.75:(s'=0) + 0.25:(s'=1);
  [run] s=1 -> (s'=1);
  [sell] s=1 -> (s'=2);
endmodule
rewards "profit"
  s=0 : 4;
  [run] true : 2;
  [sell] true : PRICE;
endrewards
rewards "time"
  s<2 : 1;
endrewards
"""
# With γ = 0.5, selling for 10 beats running for 2 / (1 − γ).
VALUES = [(6 + 0.125 * 10) / 0.625, 10, 0]


@pytest.fixture
def machine(tmp_path):
    (tmp_path / "machine.nm").write_text(MACHINE)
    return tmp_path / "machine.nm"


def test_prism(machine):
    mdp = kb.load(f"{machine}:PRICE=10,rewards=profit", discount=0.5)
    assert mdp.names == (("s=0", "s=1", "s=2"), ("run", "sell"))
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.start.tolist() == [1, 0, 0]
    np.testing.assert_allclose(optimal_values(mdp), VALUES)
    mdp = kb.load(f"{machine}:PRICE=10,rewards=time,minimize=true", discount=0.5)
    np.testing.assert_allclose(optimal_values(mdp), [-1.8, -1, 0])


def test_jani_and_drn(machine):
    program = stormpy.instantiate_constants(stormpy.parse_prism_program(machine), "PRICE=10")[0]
    stormpy.io.export_to_drn(stormpy.build_model(program), str(machine.with_suffix(".drn")))
    jani = program.to_jani([])[0]
    stormpy.io.export_jani_to_file(str(machine.with_suffix(".jani")), jani, [])
    for suffix in (".drn", ".jani"):
        mdp = kb.load(f"{machine.with_suffix(suffix)}:rewards=profit", discount=0.5)
        np.testing.assert_allclose(optimal_values(mdp), VALUES)


def test_explicit_files(tmp_path):
    (tmp_path / "m.tra").write_text("mdp\n0 0 0 0.75\n0 0 1 0.25\n1 0 1 1\n1 1 2 1\n2 0 2 1\n")
    (tmp_path / "m.lab").write_text("#DECLARATION\ninit\n#END\n0 init\n")
    with pytest.raises(kb.InputError, match="it has no rewards"):
        kb.load(tmp_path / "m.tra", discount=0.5)
    (tmp_path / "m.state.rew").write_text("0 4\n")
    (tmp_path / "m.trans.rew").write_text("0 0 1 8\n1 0 1 2\n1 1 2 10\n")
    mdp = kb.load(tmp_path / "m.tra", discount=0.5)
    assert mdp.reward_range.tolist() == [0, 12]
    np.testing.assert_allclose(optimal_values(mdp), VALUES)


def test_choices_with_one_label_or_none_stay_apart(machine):
    more = "[sell] s=1 -> (s'=0);\n[] s=1 -> (s'=2);\nendmodule"
    machine.write_text(MACHINE.replace("endmodule", more))
    mdp = kb.load(f"{machine}:PRICE=10,rewards=profit", discount=0.5)
    assert sorted(mdp.names.actions) == ["#1", "run", "sell", "sell#2"]
    np.testing.assert_allclose(optimal_values(mdp), [7.25 / 0.5625, 10 + 3.625 / 0.5625, 0])


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        (MACHINE, "rewards=time", r"leaves constants open: write machine.nm:PRICE=\.\.\."),
        (MACHINE, "PRICE=1", r"choose its rewards from \['profit', 'time'\]"),
        (MACHINE, "PRICE=1,PRIZE=2", "PRIZE"),
        (MACHINE.replace("->", "=>"), "PRICE=1", "Storm cannot read it"),
        (MACHINE.replace("(s'=2)", "(s'=s+2)"), "PRICE=1,rewards=time", "out of its range"),
        (MACHINE.replace("0.25", "0.15"), "PRICE=1,rewards=time", "sum to"),
        (MACHINE.replace("mdp", "pomdp observables s endobservables"), "PRICE=1", "is a POMDP"),
    ],
    ids=lambda text: text if len(text) < 70 else "",
)
def test_faults_are_one_line(machine, capfd, text, parameters, message):
    machine.write_text(text)
    with pytest.raises(kb.InputError, match=message) as caught:
        kb.load(f"{machine}:{parameters}", discount=0.5)
    assert len(str(caught.value).splitlines()) == 1
    assert capfd.readouterr() == ("", "")


def test_exploring_stops_at_the_limit(machine, monkeypatch):
    machine.write_text("mdp module m s : [0..2000000000]; [] true -> (s'=s+1); endmodule")
    monkeypatch.setattr("klbts_jax.formats.storm.MAX_STATES", 100)
    with pytest.raises(kb.InputError, match="limit of 100"):
        kb.load(machine, discount=0.5)


def test_probabilities_need_only_sum_to_one_up_to_rounding(machine):
    thirteenths = " + ".join(f"1/13:(s'={s})" for s in range(13))
    module = f"module m s : [0..12]; [] true -> {thirteenths}; endmodule"
    machine.write_text(f"mdp {module} rewards s=0 : 13; endrewards")
    np.testing.assert_allclose(optimal_values(kb.load(machine, discount=0.5)), [14] + [1] * 12)


def test_stormpy_is_optional(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "stormpy", None)
    with pytest.raises(kb.InputError, match=r"klbts-jax\[storm\]"):
        kb.load(machine)
