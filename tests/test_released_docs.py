"""The Python in the docs of each release still runs, on runs that a release stored."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import INPUTS, SMALL_PARSER, summary
from released import record

import udlens

FOLDERS = sorted((f.parent for f in Path(record.__file__).parent.glob("*/docs.json")), reverse=True)
DOCS = [json.loads((folder / "docs.json").read_text("utf-8")) for folder in FOLDERS]


def released(page, part="blocks"):
    """In the latest release's order. What several releases have comes once."""
    return list(dict.fromkeys(text for docs in DOCS if page in docs for text in docs[page][part]))


def run(page, replaced=(), **names):
    for block in released(page):
        for old, new in replaced:
            block = block.replace(old, new)
        exec(block, names)
    return names


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, stored in (("tagger", "tagger"), ("parser", "annealed"), ("curve", "curve")):
        shutil.copytree(FOLDERS[0] / stored, Path("runs", name))


def test_no_page_is_left_out_of_these():
    tried = {"python.md", "architecture.md", "curve.md", "encoders.md", "lens.md", "report.md"}
    others = {page for docs in DOCS for page in docs} - tried
    assert not any("udlens" in block for page in others for block in released(page))


@pytest.mark.brief
def test_the_api_page():
    shutil.copy(INPUTS / "clean.conllu", "input.conllu")
    names = run("python.md", [("forward_units=64", "forward_units=8")])
    assert len(names["coarse"]) == 2 and Path("pdi.png").exists()
    assert names["module"].results["test/las"] > 0 and names["module"].hparams.beta == 0.03
    assert "café" in Path("parsed.conllu").read_text(encoding="utf-8")


def test_the_extensions(train, tmp_path, monkeypatch):
    (tmp_path / "released_mine.py").write_text("\n".join(released("architecture.md")))
    monkeypatch.syspath_prepend(tmp_path)
    uses = [use.replace("mine.", "released_mine.") for use in released("architecture.md", "uses")]
    folder = train("mine", *" ".join(uses).split(), *SMALL_PARSER, epochs=1)
    results, model = summary(folder), udlens.load(folder)
    assert len(uses) == 4 and results["mine/tag_length"] > 0
    assert model.tags(["a", "b"]).vectors.shape == (2, 16)
    assert results["val/side"] > 0.6 and 0 < results["val/h_y"] < 0.7
    assert {"Side", "SideProb"} == set(model.annotate(["a"], confidences=True)[0]["misc"])


def test_the_curve_page():
    rates = [("rate=3", "rate=2"), ("rate=5", "rate=1.8")]  # which the tiny curve has
    names = run("curve.md", rates, udlens=udlens, words=["ka", "mu"])
    assert len(names["coarse"].annotate(["ka"])) == 1


def test_the_encoders_page():
    assert run("encoders.md")["vectors"].shape == (3, 256)


def test_the_lens_page():
    small = [("FacebookAI/xlm-roberta-base", "runs/tagger"), ("Hungarian-Szeged", record.LANGUAGE)]
    assert len(run("lens.md", small)["best"]) == 3 and Path("layers.png").exists()


def test_the_report_page():
    assert len(run("report.md")["runs"]) == 3
