import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import klbts_jax as kb
from klbts_jax.cli import main
from klbts_jax.formats.atomic import locked

from ..instances import assert_same

FOREST = kb.load("forest")
CHECKPOINT = Path(__file__).parents[1] / "data" / "identification-v1.npz"
OTHERS = {
    "job.npz": CHECKPOINT.read_bytes(),
    "results.csv": b"instance,algorithm,delta,run,samples,format_version\na,b,0.1,0,5,1\n",
    "log.csv": b"state,action,reward,next_state\n0,0,1,0\n",
    "report.json": b'{"states": 3, "rewards": [1]}',
    "list.json": b"[1]",
    "text.npz": b"notes",
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_file_of_another_kind_is_replaced_only_when_told(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(OTHERS[name])
    with pytest.raises(kb.InputError, match=r"exists and is not an MDP.*overwrite=True"):
        kb.save(FOREST, path)
    assert path.read_bytes() == OTHERS[name]
    kb.save(FOREST, path, overwrite=True)
    assert_same(kb.load(path), FOREST)


def test_typed_mdps_and_empty_files_are_replaced(tmp_path):
    (tmp_path / "a.csv").write_text("State;Action;Next state;Probability;Reward\na;b;a;1;0\n")
    (tmp_path / "b.json").write_text('{"transitions": [[[1]]], "rewards": [[0]]}')
    np.savez(tmp_path / "c.npz", transitions=[[[1]]], rewards=[[0]])
    (tmp_path / "d.npz").touch()
    for path in list(tmp_path.iterdir()):
        kb.save(FOREST, path)
        assert_same(kb.load(path), FOREST)


def test_convert_keeps_a_checkpoint_unless_forced(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("klbts_jax.cli.convert.configure_jax", lambda: None)
    path = shutil.copy(CHECKPOINT, str(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        main(["convert", "forest", "--out", path])
    assert "--force" in capsys.readouterr().err
    assert Path(path).read_bytes() == CHECKPOINT.read_bytes()
    main(["convert", "forest", "--out", path, "--force"])
    assert_same(kb.load(path), FOREST)


def test_a_lock_refuses_a_second_process_and_ends_with_its_holder(tmp_path):
    script = (
        "import pathlib, sys; from klbts_jax.formats.atomic import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", script, tmp_path / "job.npz"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with pytest.raises(kb.InputError, match="in use by another"), locked(tmp_path / "job.npz"):
            pass
        holder.kill()
    for _ in range(2):
        with locked(tmp_path / "job.npz"):
            pass
