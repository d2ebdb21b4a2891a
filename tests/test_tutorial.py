"""The tutorial notebook runs in a real kernel, from a model's name to a paper's figure."""

from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import TINY_BERT
from nbclient import NotebookClient


@pytest.fixture
def notebook():
    return nbformat.read(Path(__file__).parents[1] / "docs/tutorial.ipynb", as_version=4)


def test_it_is_stored_without_outputs(notebook):
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_it_ends_in_a_figure_and_its_table(notebook, treebank, tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that the kernel is this Python's
        monkeypatch.setenv(variable, str(tmp_path / variable))
    small = {"MODEL": TINY_BERT, "TREEBANK": str(treebank), "MAX_WORDS": 1500}
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    for name, value in small.items():
        assert f"{name} = " in parameters.source
        parameters.source += f"\n{name} = {value!r}"

    NotebookClient(notebook, timeout=300, shutdown_kernel="immediate").execute(cwd=tmp_path)

    outputs = {cell.id: cell.get("outputs") for cell in notebook.cells}
    for drawing in ("plot", "figure"):
        assert sum("image/png" in output.get("data", {}) for output in outputs[drawing]) == 1
    pdf = (tmp_path / "layers.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    tree = pd.read_csv(tmp_path / "layers.csv").query("target == 'tree'")
    assert list(tree.layer) == [0, 1, 2]
    assert ((tree.score_low < tree.score) & (tree.score < tree.score_high)).all()
    assert f"{100 * tree.score.max():.2f}" in (tmp_path / "layers.tex").read_text()
