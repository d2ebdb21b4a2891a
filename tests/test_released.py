"""Runs that earlier releases stored predict the same bytes, resume, and appear in a report."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import summary, udlens
from released import record

from lightning_modules import LensModule, ParserModule, TaggerModule
from udlens import load
from udlens.results import read_results
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.runs import RunFolder

STORED = {number: Path(record.__file__).parent / f"format-{number}" for number in record.RUNS}
SCORES = {"tagger": "val/upos", "labels": "val/upos"}
#: Released intervals were too narrow on as few sentences as these runs have.
ENDS = ("_low", "_high")


def each_run(*left_out, formats=STORED):
    runs = [STORED[n] / name for n in formats for name in record.RUNS[n] if name not in left_out]
    return pytest.mark.parametrize("stored", runs, ids=lambda run: f"{run.parent.name}/{run.name}")


def assert_the_same_table(run, stored, name, **tolerance):
    ours, theirs = (pd.read_csv(folder / "tables" / f"{name}.csv") for folder in (run, stored))
    theirs = theirs[[column for column in theirs if not column.endswith(ENDS)]]
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, **tolerance)


@pytest.mark.parametrize(
    "number, name", [(n, name) for n in STORED for name in record.predictions(record.RUNS[n])]
)
def test_predictions_are_the_same_bytes(number, name, tmp_path):
    folder, (run, *options) = STORED[number], record.predictions(record.RUNS[number])[name]
    streams = ["--input", folder / "input.conllu", "--output", tmp_path / "out.conllu"]
    udlens("predict", folder / run, *options, "--confidences", *streams)
    assert (tmp_path / "out.conllu").read_bytes() == (folder / f"{name}.conllu").read_bytes()


@each_run()
def test_a_stopped_run_resumes_to_where_the_unbroken_one_ended(stored, tmp_path):
    run = shutil.copytree(stored.with_name(f"stopped-{stored.name}"), tmp_path / "run")
    udlens("fit", "--ckpt_path", run / "last.ckpt")

    def losses(folder):
        return pd.read_csv(folder / "metrics.csv")["train/loss"].tolist()

    assert RunFolder(run).info["finished"]
    assert losses(run)[:3] == pytest.approx(losses(stored)[:3], rel=1e-3)
    if stored.name == "annealed" and stored.parent != STORED[1]:
        # Until a split magnifies how each CPU rounds.
        assert losses(run)[:8] == pytest.approx(losses(stored)[:8], rel=1e-3)
    elif stored.name != "annealed":  # whose rounds end by the objective, since calibrated
        key = SCORES.get(stored.name, "val/las")
        assert losses(run) == pytest.approx(losses(stored), rel=1e-2)
        assert summary(run)[key] == pytest.approx(summary(stored)[key], abs=0.03)
    if stored.name in ("curve", "steered"):
        for key in ("val/beta", "val/i_xt"):
            assert summary(run)[key] == pytest.approx(summary(stored)[key], rel=1e-2)
    if stored.name == "lens":
        assert_the_same_table(run, stored, "layers", atol=0.03)


@pytest.mark.parametrize("start", ["--ckpt_path", "--init_from"])
def test_a_run_goes_on_under_the_recipe_that_made_it(start, tmp_path):
    stopped = shutil.copytree(STORED[1] / "stopped-continuous", tmp_path / "stopped")
    options = ["--config=vib-continuous", "--inspection.enabled=false"]
    steps = ["--trainer.max_steps=1"] if start == "--init_from" else []
    udlens("fit", start, stopped / "last.ckpt", *options, *steps, "--run_dir", tmp_path / "run")
    assert load(tmp_path / "run").network.bottleneck.gates is None


@each_run("lens")
def test_lightning_loads_them(stored):
    kind = TaggerModule if stored.name == "tagger" else ParserModule
    module = kind.load_from_checkpoint(stored / "best.ckpt")
    for ours, theirs in zip(module.parameters(), load(stored).network.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    assert stored.name != "annealed" or module.beta == summary(stored)["anneal/beta"]


@pytest.mark.parametrize("number", [2, 3])
def test_lightning_loads_the_lens(number):
    file = STORED[number] / "lens" / "best.ckpt"
    module = LensModule.load_from_checkpoint(file)
    weights = read_checkpoint(file).weights
    torch.testing.assert_close(module.network.state_dict(), weights, atol=0, rtol=0)


@each_run("tagger", formats=[1])
def test_validate_keeps_the_scores_and_corrects_the_information(stored, tmp_path):
    udlens("validate", "--ckpt_path", stored, "--run_dir", tmp_path)
    old, new = summary(stored), summary(tmp_path)
    for key in ("val/las", "val/uas", "val/las_sampled"):
        assert new[key] == old[key]
    assert new["val/h_y"] < 0.6 * old["val/h_y"] and new["val/i_xt"] <= old["val/i_xt"] + 1e-6
    assert 0 <= new["val/i_yt_low"] <= new["val/i_yt"] <= min(new["val/h_y"], new["val/i_xt"])


@each_run(formats=[2, 3])
def test_validate_gives_the_stored_figures(stored, tmp_path):
    analyses = ["--config", stored / "config.yaml"] * (stored.name in ("curve", "lens"))
    udlens("validate", "--ckpt_path", stored, *analyses, "--run_dir", tmp_path)
    old = {key: value for key, value in summary(stored).items() if key.startswith("val/")}
    old = {key: value for key, value in old.items() if not key.split("/")[1].endswith(ENDS)}
    # The head's own estimate of I(Y;T) stands, but a second reader of the tags may now better it.
    for key in [key for key in old if key.startswith(("val/i_yt", "val/h_y_given_t"))]:
        was, new = old.pop(key), summary(tmp_path)
        if key.split("/")[1] == "i_yt":
            of_head = key.replace("i_yt", "i_yt_parser")
            own, was = new.get(of_head, new[key]), summary(stored).get(of_head, was)
            assert new[key] >= own == pytest.approx(was, abs=1e-4)
    assert {key: summary(tmp_path)[key] for key in old} == pytest.approx(old, abs=1e-4)
    for name in {"curve": ["curve"], "lens": ["layers"]}.get(stored.name, []):
        assert_the_same_table(tmp_path, stored, name, atol=1e-4)


@pytest.mark.parametrize("number", STORED)
def test_a_report_has_them_all(number, tmp_path, monkeypatch):
    monkeypatch.setattr("udlens.report.page.PDF_BYTES", 0)  # the downloads take longest
    udlens("report", STORED[number], "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(page.count(name) > page.count(f"stopped-{name}") > 0 for name in record.RUNS[number])


def test_a_released_lens_is_no_seed_of_one_that_whitens(tmp_path):
    stored = STORED[3] / "lens"
    encoder = f"--data.embeddings={STORED[3] / 'tagger'}"
    options = ["--config", stored / "config.yaml", encoder, "--lens.units=false"]
    udlens("fit", *options, "--trainer.max_epochs=1", "--run_dir", tmp_path / "new")
    old, new = (read_results([folder]).runs[0] for folder in (stored, tmp_path / "new"))
    assert (old.settings["whitening"], new.settings["whitening"]) == (False, True)
