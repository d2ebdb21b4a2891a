"""Runs that earlier releases stored predict the same bytes, resume, and appear in a report."""

import csv
import shutil
from pathlib import Path

import pytest
import torch
from helpers import summary, udlens

from lightning_modules import ParserModule, TaggerModule
from udlens import load
from udlens.storage.runs import RunFolder

STORED = Path(__file__).parent / "released" / "format-1"
NAMES = ["tagger", "continuous", "discrete", "annealed"]


@pytest.mark.parametrize("name", NAMES)
def test_predictions_are_the_same_bytes(name, tmp_path):
    streams = ["--input", STORED / "input.conllu", "--output", tmp_path / "out.conllu"]
    udlens("predict", STORED / name, "--confidences", *streams)
    assert (tmp_path / "out.conllu").read_bytes() == (STORED / f"{name}.conllu").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_a_stopped_run_resumes_to_where_the_unbroken_one_ended(name, tmp_path):
    run = shutil.copytree(STORED / f"stopped-{name}", tmp_path / "run")
    udlens("fit", "--ckpt_path", run / "last.ckpt")

    def losses(folder):
        with (folder / "metrics.csv").open() as file:
            return [float(row["train/loss"]) for row in csv.DictReader(file)]

    assert RunFolder(run).info["finished"]
    assert losses(run)[:3] == pytest.approx(losses(STORED / name)[:3], rel=1e-3)
    if name != "annealed":  # whose rounds end by the objective, which is now calibrated
        key = "val/upos" if name == "tagger" else "val/las"
        assert losses(run) == pytest.approx(losses(STORED / name), rel=1e-2)
        assert summary(run)[key] == pytest.approx(summary(STORED / name)[key], abs=0.03)


@pytest.mark.parametrize("start", ["--ckpt_path", "--init_from"])
def test_a_run_goes_on_under_the_recipe_that_made_it(start, tmp_path):
    stopped = shutil.copytree(STORED / "stopped-continuous", tmp_path / "stopped")
    options = ["--config=vib-continuous", "--inspection.enabled=false"]
    steps = ["--trainer.max_steps=1"] if start == "--init_from" else []
    udlens("fit", start, stopped / "last.ckpt", *options, *steps, "--run_dir", tmp_path / "run")
    assert load(tmp_path / "run").network.bottleneck.gates is None


@pytest.mark.parametrize("name", NAMES)
def test_lightning_loads_them(name):
    kind = TaggerModule if name == "tagger" else ParserModule
    module = kind.load_from_checkpoint(STORED / name / "best.ckpt")
    for ours, theirs in zip(
        module.parameters(), load(STORED / name).network.parameters(), strict=True
    ):
        assert torch.equal(ours, theirs)
    assert name != "annealed" or module.beta == summary(STORED / name)["anneal/beta"]


@pytest.mark.parametrize("name", NAMES[1:])
def test_validate_keeps_the_scores_and_corrects_the_information(name, tmp_path):
    udlens("validate", "--ckpt_path", STORED / name, "--run_dir", tmp_path)
    old, new = summary(STORED / name), summary(tmp_path)
    for key in ("val/las", "val/uas", "val/las_sampled"):
        assert new[key] == old[key]
    assert new["val/h_y"] < 0.6 * old["val/h_y"] and new["val/i_xt"] <= old["val/i_xt"] + 1e-6
    assert 0 <= new["val/i_yt_low"] <= new["val/i_yt"] <= min(new["val/h_y"], new["val/i_xt"])


def test_a_report_has_them_all(tmp_path):
    udlens("report", STORED, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(page.count(name) > page.count(f"stopped-{name}") > 0 for name in NAMES)
