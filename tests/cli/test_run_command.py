import json
import math

import jax
import pytest

import klbts_jax as kb
from klbts_jax import cli

from ..models import EASY, TIED


@pytest.fixture
def klbts(tmp_path, monkeypatch, capsys):
    """Runs `klbts run` in a folder that holds easy.json and tied.json."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.run, "configure_jax", lambda: None)
    kb.save(EASY, "easy.json")
    kb.save(TIED, "tied.json")

    def call(line):
        with jax.enable_x64():
            cli.main(["run", "--runs", "128", *line.split()])
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in line else output

    return call


def test_the_report_agrees_with_simulate(klbts):
    report = klbts("easy.json --delta 0.01 --seed 3 --json")
    results = kb.simulate(EASY, 0.01, 128, 3)
    assert (report["stopped"], report["errors"], report["not_stopped"]) == (128, 0, [])
    assert report["mean_samples"] == results.samples.mean()
    assert report["quantiles"]["50%"] == results.samples.median()
    assert report["error_interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 128)])
    assert report["asymptotic_bound"] == pytest.approx(
        4 * float(kb.upper_bound(EASY)) * math.log(100), 1e-5
    )
    text = klbts("easy.json")
    assert all(part in text for part in ("128 of 128 runs", "asymptotic", "KLB-TS", "δ → 0"))


def test_a_tie_points_to_epsilon_which_ends_it(klbts):
    assert "--epsilon" in klbts("tied.json")
    assert klbts("tied.json --json")["mean_samples"] is None
    assert klbts("tied.json --algorithm residual --epsilon 1 --json")["stopped"] == 128


def test_runs_cut_by_a_budget_are_counted_apart(klbts):
    report = klbts("easy.json --max-samples 1e2 --json")
    assert [(e["status"], e["runs"]) for e in report["not_stopped"]] == [("budget", 128)]
    assert "mean τ" not in klbts("easy.json --max-samples 1e2")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("easy.json --delta 1", "delta"),
        ("easy.json --delta nan", "delta"),
        ("easy.json --delta x", "delta"),
        ("easy.json --discount 1", "discount"),
        ("easy.json --runs 0", "runs"),
        ("easy.json --runs 4000000000", "runs"),
        ("easy.json --epsilon 0.1", "residual"),
        ("easy.json --algorithm residual --epsilon -1", "epsilon"),
        ("easy.json --algorithm best", "algorithm"),
        ("missing.json", "missing.json"),
        ("", "INSTANCE"),
    ],
)
def test_bad_input_gets_one_line(klbts, capsys, line, cause):
    with pytest.raises(SystemExit, match="2"):
        klbts(line)
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
