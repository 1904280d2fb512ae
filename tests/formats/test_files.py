import contextlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.cli import main
from klbts_jax.formats import archives as fields
from klbts_jax.formats import loading

from ..instances import assert_same, awkward_mdp, optimal_values

SUFFIXES = [".json", ".npz", ".csv"]
FOREST = kb.load("forest")
PLAIN = {"transitions": FOREST.transitions.tolist(), "rewards": FOREST.rewards.tolist()}
PLAIN["discount"] = 0.9


def load_json(folder, content, **options):
    (folder / "mdp.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return kb.load(folder / "mdp.json", **options)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("reward_model", ["bernoulli", "exact", "outcomes"])
@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (None, None),
        (["été", 'a, "b"', "two\nlines", "NA"], ["=1+1", "'quoted", "-x"]),
        (["AA", "Aa", "aa", "end"], ["+1", "-1", "0"]),
        (["1", "2", "3", "10"], ["2", "1", "0"]),
    ],
)
def test_round_trips_are_exact(tmp_path, suffix, reward_model, states, actions):
    for seed in range(5):
        mdp = awkward_mdp(seed, reward_model, state_names=states, action_names=actions)
        kb.save(mdp, tmp_path / f"mdp{suffix}")
        assert_same(kb.load(tmp_path / f"mdp{suffix}"), mdp)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("spec", ["gym:FrozenLake-v1", "gym:CliffWalking-v1", "random:states=40"])
def test_instances_round_trip(tmp_path, suffix, spec):
    kb.save(kb.load(spec), tmp_path / f"mdp{suffix}")
    assert_same(kb.load(str(tmp_path / f"mdp{suffix}")), kb.load(spec))


def test_plain_files_need_no_version(tmp_path):
    assert_same(load_json(tmp_path, PLAIN | {"description": "trees", "terminal": None}), FOREST)
    assert load_json(tmp_path, PLAIN | {"reward_model": "Exact"}).reward_model == "exact"
    assert_same(load_json(tmp_path, {key.title(): value for key, value in PLAIN.items()}), FOREST)
    (tmp_path / "mdp.json").write_text(json.dumps(PLAIN), encoding="utf-8-sig")
    assert_same(kb.load(tmp_path / "mdp.json"), FOREST)
    np.savez(tmp_path / "mdp.npz", **PLAIN, notes=np.array([{}]))
    assert_same(kb.load(tmp_path / "mdp.npz"), FOREST)


def test_none_stands_for_the_row_of_a_masked_action(tmp_path):
    rows, rewards = [[[1, 0], [0, 1]], [[0, 1], None]], [[[1, 0], [0, 0]], [[0, 3], None]]
    content = {"discount": 0.5, "available": [[True, True], [True, False]]}
    mdp = load_json(tmp_path, content | {"transitions": rows, "rewards": rewards})
    np.testing.assert_allclose(optimal_values(mdp), [3, 6])
    P, R = ([list(x) for x in zip(*table, strict=True)] for table in (rows, rewards))
    assert_same(kb.from_toolbox(P, R, **content), mdp)
    by_pair = kb.from_quantecon([[1, 0], [3, -np.inf]], rows, 0.5)
    np.testing.assert_allclose(optimal_values(by_pair), [3, 6])


def test_options_replace_fields(tmp_path):
    assert_same(load_json(tmp_path, PLAIN | {"discount": 1}, discount=0.9), FOREST)
    swapped = PLAIN | {"transitions": FOREST.transitions.swapaxes(0, 1).tolist()}
    assert_same(load_json(tmp_path, swapped, layout="action-first"), FOREST)
    assert_same(load_json(tmp_path, swapped | {"layout": "action-first"}), FOREST)
    with pytest.raises(kb.InputError, match=r"looks like \(A,S,S\).*'action-first'"):
        load_json(tmp_path, swapped)
    with pytest.raises(kb.InputError, match="layout applies only to"):
        kb.load("forest", layout="action-first")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN | {"format_version": 99}, "format version is 99.*upgrade"),
        (PLAIN | {"avaliable": []}, "did you mean 'available'"),
        (PLAIN | {"terminal_states": [2]}, "did you mean 'terminal'"),
        (PLAIN | {"action_mask": []}, "did you mean 'available'"),
        (PLAIN | {"discount": None, "gamma": 0.9}, "did you mean 'discount'"),
        (PLAIN | {"discount": None}, "'discount' is missing"),
        (PLAIN | {"probabilities": []}, "does not go with 'transitions'"),
        (PLAIN | {"Discount": 0.5}, "'discount' appears twice"),
        ('{"discount": 0.5, "discount": 0.9}', "'discount' appears twice"),
        ('{\n"discount": 0.5,\n"rewards": [1, ', "line 3, column 16: not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ([], "must be an object"),
    ],
)
def test_bad_json(tmp_path, content, message):
    with pytest.raises(kb.InputError, match=f"mdp.json: .*{message}"):
        load_json(tmp_path, content)


@pytest.mark.parametrize("value", ["text", {"a": 1}, [[1], [1, 2]], [None], -(10**400)], ids=type)
@pytest.mark.parametrize("reward_model", ["bernoulli", "outcomes"])
def test_a_field_of_the_wrong_type_is_refused(tmp_path, reward_model, value):
    kb.save(awkward_mdp(0, reward_model), tmp_path / "mdp.json")
    content = json.loads((tmp_path / "mdp.json").read_text())
    for key in [*content, "layout", "state_names"]:
        with pytest.raises(kb.InputError, match=key):
            load_json(tmp_path, content | {key: value})


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damage_gives_one_line_or_an_mdp(tmp_path, suffix):
    path, rng = tmp_path / f"mdp{suffix}", np.random.default_rng(0)
    kb.save(awkward_mdp(0, state_names=list("abcd")), path)
    content, messages = path.read_bytes(), []
    for at in rng.integers(len(content), size=150):
        byte = bytes([rng.choice(list(b'\0\n",;-e9[{\xff'))])
        for damaged in (content[:at], content[:at] + byte + content[at + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_allclose(kb.load(path).transitions.sum(-1), 1)
            except kb.InputError as error:
                messages.append(str(error))
    assert len(messages) > 150
    assert all(len(text.splitlines()) == 1 and text.startswith(str(path)) for text in messages)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_version_open(suffix, version):
    mdp = kb.load(Path(__file__).parents[1] / "data" / f"mdp-v{version}{suffix}")
    assert mdp.names == (("rodé", "worn", "sold"), ("run", "sell"))
    assert mdp.available[:2].tolist() == [[True, False], [True, True]]
    assert (mdp.reward_model, mdp.reward_range.tolist()) == ("outcomes", [0, 30])
    assert mdp.terminal.tolist() == [False, False, True]
    np.testing.assert_allclose(optimal_values(mdp), [(9.75 + 0.225 * 30) / 0.325, 30, 0])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("spec", ["bandit", "gym:FrozenLake-v1:desc=SG"])
def test_no_cut_or_hole_gives_another_mdp(tmp_path, suffix, spec):
    path, mdp = tmp_path / f"mdp{suffix}", kb.load(spec)
    kb.save(mdp, path)
    content = path.read_bytes()
    # Only the last line end, and the last letters of a CSV file's mark, hold nothing.
    for cut in range(len(content) - {".json": 1, ".npz": 0, ".csv": 5}[suffix]):
        path.write_bytes(content[:cut])
        with pytest.raises(kb.InputError):
            kb.load(path)
    for at in range(0, len(content), 7):
        path.write_bytes(content[:at] + bytes(16) + content[at + 16 :])
        with contextlib.suppress(kb.InputError):
            assert_same(kb.load(path), mdp)


def test_no_damaged_byte_of_an_archive_gives_another_mdp(tmp_path):
    path, mdp = tmp_path / "mdp.npz", awkward_mdp(0, "exact", state_names=list("abcd"))
    kb.save(mdp, path)
    content = path.read_bytes()
    for at in range(content.index(b"PK\1\2"), len(content)):
        # 62 is the length of a whole entry of the directory.
        for byte in (content[at] ^ 1, 62, 255):
            path.write_bytes(content[:at] + bytes([byte]) + content[at + 1 :])
            with contextlib.suppress(kb.InputError):
                assert_same(kb.load(path), mdp)


def test_pickles_are_not_read(tmp_path):
    np.savez(tmp_path / "mdp.npz", **PLAIN, state_names=np.array(list("abc"), dtype=object))
    with pytest.raises(kb.InputError, match=r"state_names\.npy holds pickled objects"):
        kb.load(tmp_path / "mdp.npz")


def test_size_limits_come_before_reading(tmp_path, monkeypatch):
    header = {"descr": "|b1", "fortran_order": False, "shape": (20_000, 1, 20_000)}
    with zipfile.ZipFile(tmp_path / "mdp.npz", "w") as npz, npz.open("rewards.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(kb.InputError, match="limit is 50,000,000"):
        kb.load(tmp_path / "mdp.npz")
    monkeypatch.setattr(fields, "MAX_JSON_BYTES", 10)
    with pytest.raises(kb.InputError, match="limit of 10"):
        load_json(tmp_path, PLAIN)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(mdp, path):
        path.write_text("{")
        raise OSError(28, "No space left on device")

    kb.save(FOREST, tmp_path / "mdp.json")
    monkeypatch.setitem(loading._WRITERS, ".json", fill_the_disk)
    with pytest.raises(kb.InputError, match="No space left"):
        kb.save(kb.load("riverswim"), tmp_path / "mdp.json")
    assert_same(kb.load(tmp_path / "mdp.json"), FOREST)
    assert len(list(tmp_path.iterdir())) == 1


def test_convert(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("klbts_jax.cli.convert.configure_jax", lambda: None)
    out = str(tmp_path / "mdp.csv")
    options = "--discount 0.5 --reward-range -1 5 --reward-model exact"
    main(["convert", "forest", "--out", out, *options.split()])
    expected = FOREST.replace(discount=0.5, reward_range=(-1, 5), reward_model="exact")
    assert_same(kb.load(out), expected)
    for instance, cause in (("forest", "must end in .json"), (out + ".npz", "No such file")):
        with pytest.raises(SystemExit, match="2"):
            main(["convert", instance, "--out", str(tmp_path / "mdp.xlsx")])
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
