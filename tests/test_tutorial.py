"""The tutorial notebook runs in a real kernel, from a model's name to a circuit."""

from pathlib import Path

import agreeing
import nbformat
import pandas as pd
import pytest
from helpers import write_conllu
from nbclient import NotebookClient


@pytest.fixture
def notebook():
    return nbformat.read(Path(__file__).parents[1] / "docs/tutorial.ipynb", as_version=4)


def test_it_is_stored_without_outputs(notebook):
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_it_ends_in_the_planted_circuit(notebook, tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that the kernel is this Python's
        monkeypatch.setenv(variable, str(tmp_path / variable))
    for part in agreeing.planted_circuit():
        part.save_pretrained(tmp_path / "model")
    sentences = agreeing.treebank(300).train
    for number, split in enumerate(("train", "dev", "test")):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", sentences[number::3])
    small = {"MODEL": "model", "TREEBANK": "bank"}
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", []))
    for name, value in small.items():
        assert f"{name} = " in parameters.source
        parameters.source += f"\n{name} = {value!r}"

    NotebookClient(notebook, timeout=300, shutdown_kernel="immediate").execute(cwd=tmp_path)

    outputs = {cell.id: cell.get("outputs") for cell in notebook.cells}
    for drawing in ("figure", "judge", "circuit"):
        assert sum("image/png" in output.get("data", {}) for output in outputs[drawing]) == 1
    for name in ("layers.pdf", "circuit.pdf"):
        pdf = (tmp_path / name).read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    tree = pd.read_csv(tmp_path / "layers.csv")
    assert list(tree.layer) == [0, 1, 2, 3] and tree.best.sum() == 1
    assert ((tree.score_low < tree.score) & (tree.score <= tree.score_high)).all()
    assert f"{tree.score.max():.3f}" in (tmp_path / "layers.tex").read_text()
    assert any("right in 100.0% of 200" in output.get("text", "") for output in outputs["judge"])
    top_head = outputs["heads"][0].data["text/plain"].splitlines()[1].split()
    assert top_head[1:4] == ["2", "2", "prediction"]
