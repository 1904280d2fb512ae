"""The examples in the README, the manual and the notebooks all run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import klbts_jax as kb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("experiments/notebooks/*.ipynb"))


def install_cell(path):
    return next(cell.source for cell in nbformat.read(path, 4).cells if "%pip" in cell.source)


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_every_public_name_is_listed():
    listed = re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert not set(kb.__all__) - set(listed)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.long
def test_notebooks(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=280).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_notebooks_share_one_install_cell():
    assert len({install_cell(path) for path in NOTEBOOKS}) == 1


@pytest.mark.long
def test_the_install_cell_works_in_a_clean_environment(tmp_path):
    """The clone is at the cell's default path, where its folder has the package's name."""
    shutil.copytree(ROOT / "klbts_jax", tmp_path / "klbts_jax" / "klbts_jax")
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path / "klbts_jax")
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    clean |= {"PIP_COMPILE": "false", "IPYTHONDIR": str(tmp_path / "ipython")}

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python = tmp_path / "env" / "bin" / "python"
    call(sys.executable, "-m", "venv", "env")
    call(python, "-m", "pip", "install", "--quiet", "ipython")
    use = "import klbts_jax as kb; print(kb.solve(kb.load('forest')).policy, kb.__file__)"
    cells = [install_cell(NOTEBOOKS[0]), use]
    notebook = f"""
import sys, IPython
sys.path.insert(0, "")
shell = IPython.InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell).raise_error()
"""
    assert re.search(r"\[0 0 0\] .*site-packages", call(python, "-c", notebook))
    assert "restart the kernel" not in call(python, "-c", notebook)
