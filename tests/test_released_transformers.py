"""Runs that earlier releases stored go on reading their transformer as they read it then."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import summary, udlens
from released import record

from udlens.results import read_results
from udlens.results.comparison import seed_groups

RUNS = record.TRANSFORMER_RUNS
STORED = {n: Path(record.__file__).parent / f"format-{n}-transformer" for n in RUNS}
CONFIDENCE = re.compile(r"(?<=Prob=)[0-9.]+")


def each_run(*left_out):
    runs = [STORED[n] / name for n in RUNS for name in RUNS[n] if name not in left_out]
    return pytest.mark.parametrize("stored", runs, ids=lambda run: f"{run.parent.name}/{run.name}")


def moved_treebank(run):
    return f"--data.treebank={run.with_name('treebank')}"


@each_run("lens")
def test_predictions_are_the_same(stored, tmp_path):
    streams = ["--input", stored.with_name("input.conllu"), "--output", tmp_path / "out.conllu"]
    moved = [f"--data.embeddings={stored.with_name('decoder')}"] if "decoder" in stored.name else []
    udlens("predict", stored, *moved, "--confidences", *streams)
    now, then = (
        file.read_text("utf-8") for file in (tmp_path / "out.conllu", stored.with_suffix(".conllu"))
    )
    assert CONFIDENCE.sub("", now) == CONFIDENCE.sub("", then)
    ours, theirs = ([*map(float, CONFIDENCE.findall(text))] for text in (now, then))
    assert ours == pytest.approx(theirs, abs=1e-3)


@each_run("decoder-words", "decoder-written")
def test_a_stopped_run_resumes_to_where_the_unbroken_one_ended(stored, tmp_path):
    run = shutil.copytree(stored.with_name(f"stopped-{stored.name}"), tmp_path / "run")
    udlens("fit", "--ckpt_path", run / "last.ckpt", moved_treebank(stored))
    ours, theirs = (pd.read_csv(f / "metrics.csv")["train/loss"].tolist() for f in (run, stored))
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("number", [2, 3])
def test_a_lens_scores_each_layer_as_it_did(number, tmp_path):
    stored = STORED[number] / "lens"
    options = ["--config", stored / "config.yaml", moved_treebank(stored), "--run_dir", tmp_path]
    udlens("validate", "--ckpt_path", stored, *options)
    ours, theirs = (pd.read_csv(run / "tables/layers.csv") for run in (tmp_path, stored))
    columns = [column for column in theirs if not column.endswith(("_low", "_high"))]
    pd.testing.assert_frame_equal(ours[columns], theirs[columns], atol=1e-4)
    assert summary(tmp_path)["val/upos"] == summary(stored)["val/upos"]


def test_a_report_has_them_all_and_pools_no_two_readings(tmp_path, monkeypatch):
    monkeypatch.setattr("udlens.report.page.PDF_BYTES", 0)  # the downloads take longest
    folders = [STORED[n] / name for n in RUNS for name in RUNS[n]]
    udlens("report", *folders, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"{folder.parent.name}/{folder.name}" in page for folder in folders)
    runs = read_results([STORED[2] / "words", STORED[3] / "words"]).runs
    assert [run.settings["reading"] for run in runs] == ["of an earlier release", "word by word"]
    assert len(seed_groups(runs)) == 2
