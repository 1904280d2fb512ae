"""The examples in the README, the manual and the notebooks all run."""

import re
from pathlib import Path

import jax
import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import klbts_jax as kb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/notebooks/*.ipynb")), ids=lambda path: path.stem
)
@pytest.mark.long
def test_notebooks(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=280).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
