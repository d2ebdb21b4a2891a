"""Every recipe and analysis on one GPU and on two, in mixed precision, and resumed."""

import json
import os
import signal

import pandas as pd
import pytest
import torch
from filelock import FileLock
from forks import Fork, two_tasks
from helpers import DEVICE, INPUTS, NO_TREE, ON_DEVICE, refusal, summary, udlens
from shortcuts import BRIEF
from test_docs import python_in

from callbacks.sections import SECTIONS
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.record import RECORD
from udlens.storage.runs import RunFolder, read_yaml
from udlens_cli import recipes

pytestmark = pytest.mark.gpu

ON_CPU = ["--trainer.accelerator=cpu", "--trainer.precision=32-true", "--trainer.callbacks=[]"]
ALIKE = {"rel": 1e-3, "abs": 5e-3 if DEVICE == "cuda" else 1e-3}
#: The studies, which train nothing, have a file of their own.
OF_PAIRS = ("causal", "channel", "circuit", "judge")
RECIPES = [n for n in recipes.names(recipes.RECIPES) if n not in OF_PAIRS]
TWO_LANGUAGES = "[generated:isolating:sentences=60, generated:suffixing-fusional:sentences=60]"
#: For some recipes, options that turn on what else can be analysed of them.
ANALYSES = {
    "tagger": ["--config=ablation"],
    "vib-discrete": [
        *(f"--config={name}" for name in ("probes", "maps", "transfer", "languages")),
        "--maps.methods=[tsne]",
        "--maps.points=50",
        "--transfer.epochs=1",
        "--transfer.targets=[tree, upos]",
        "--plane.tighten=true",
        "--plane.train_words=300",
        f"--data.treebank={TWO_LANGUAGES}",
    ],
}
#: Recipes that draw nothing else in training.
DROPOUTS = {
    "tagger": ["dropout", "output_dropout", "character_dropout"],
    "iden": ["dropout", "input_dropout"],
    "lens": ["dropout"],
}
OTHER_WAYS = {
    "merging": ["anneal", "--anneal.merge_threshold=1"],
    "target rate": ["vib-continuous", "--config=small-tags", "--model.target_rate=2"],
    "averaging": ["finetune", "--config=weight-averaging", "--trainer.num_sanity_val_steps=1"],
    "head loss": ["vib-discrete", "--model.loss=head", "--trainer.accumulate_grad_batches=2"],
    "labels": [
        "vib-continuous",
        "--model.targets=[feats, feats:Case]",
        "--model.samples=2",
        *NO_TREE,
    ],
    "unknown heads": ["iden", f"--data.treebank={INPUTS / 'treebanks/half-annotated'}"],
    "feed-forward units": ["lens", "--data.stream=feed_forward", "--data.control=true"],
    "one direction": ["tagger", "--config=units/128-0"],
}


def quick_ones(names, *quick):
    return [n if n in quick else pytest.param(n, marks=pytest.mark.thorough) for n in names]


def spy(name, **options):
    arguments = {key: str(value) for key, value in options.items()}
    return "--trainer.callbacks+=" + json.dumps(
        {"class_path": f"spies.{name}", "init_args": arguments}
    )


def numbers(run):
    return {key: value for key, value in summary(run).items() if isinstance(value, float)}


def assert_the_cpu_finds_the_same(run, tmp_path):
    """From the run's weights, with its analyses."""
    again = ["validate", "--ckpt_path", run, "--config", run / "config.yaml", *ON_CPU]
    udlens(*again, "--trainer.devices=1", "--trainer.strategy=auto", "--run_dir", tmp_path / "cpu")
    found = numbers(tmp_path / "cpu")
    assert found and found == pytest.approx({key: numbers(run)[key] for key in found}, **ALIKE)
    assert {p.name for p in (tmp_path / "cpu").glob("*/*")} <= {p.name for p in run.glob("*/*")}


def last_loss(run):
    return pd.read_csv(run / "metrics.csv")["train/loss"].dropna().iloc[-1]


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_trains_and_is_scored_as_on_the_cpu(recipe, trained, tmp_path):
    assert_the_cpu_finds_the_same(trained(recipe), tmp_path)


@pytest.mark.parametrize("count", quick_ones([1, 2], 1))
@pytest.mark.parametrize("recipe", DROPOUTS)
def test_with_nothing_drawn_it_takes_the_cpus_steps(recipe, count, small, tmp_path, request):
    fit = [*small(recipe), *(f"--model.{rate}=0" for rate in DROPOUTS[recipe])]
    there, here = tmp_path / "device", tmp_path / "cpu"
    if count == 1:
        udlens(*fit, *ON_DEVICE, "--run_dir", there)
    else:
        on_two = request.getfixturevalue("on_two")
        Fork(*fit, *on_two, "--trainer.precision=32-true", "--run_dir", there).succeeds()
    udlens(*fit, *ON_CPU, "--run_dir", here)
    rounding = 0.02 if DEVICE == "cuda" else 1e-3  # cuDNN trains in TF32
    assert last_loss(there) == pytest.approx(last_loss(here), rel=rounding)


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_learns_as_on_the_cpu(recipe, small, trained, tmp_path):
    udlens(*small(recipe), *ON_CPU, "--run_dir", tmp_path)
    # The two devices draw different dropout masks.
    assert last_loss(trained(recipe)) == pytest.approx(last_loss(tmp_path), rel=0.1)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_seed_gives_the_same_starting_weights(recipe, small, tmp_path, capsys):
    starts = []
    for name, options in (("device", ON_DEVICE), ("cpu", ON_CPU)):
        stop = spy("FailFirstStep")
        refusal(capsys, *small(recipe), *options, stop, "--run_dir", tmp_path / name)
        weights = read_checkpoint(tmp_path / name / "last.ckpt").weights
        # Fitted on the device, with its dropout and its rounding.
        tuned = ("_gain", ".word_share", "linear.word", ".directions")
        kept = (key for key in weights if torch.is_tensor(weights[key]) and not key.endswith(tuned))
        starts.append({key: weights[key] for key in kept})
    if DEVICE == "cuda" and recipe == "pca":  # whose covariance cuBLAS sums in an order of its own
        components = (start.pop("bottleneck.components") for start in starts)
        torch.testing.assert_close(*components, atol=1e-3, rtol=0)
    torch.testing.assert_close(*starts, atol=0, rtol=0)


@pytest.mark.figures
@pytest.mark.parametrize("recipe", ANALYSES)
def test_each_analysis_finds_what_it_finds_on_the_cpu(recipe, small, tmp_path):
    udlens(*small(recipe), *ANALYSES[recipe], *ON_DEVICE, "--run_dir", tmp_path / "run")
    assert_the_cpu_finds_the_same(tmp_path / "run", tmp_path)


def test_no_analysis_is_left_out_of_these():
    fragments = [o.removeprefix("--config=") for options in ANALYSES.values() for o in options]
    used = [*RECIPES, *set(fragments) & set(recipes.names(recipes.FRAGMENTS))]
    sections = {section for name in used for section in read_yaml(recipes.find_config(name))}
    assert {section for by_task in SECTIONS.values() for section in by_task} <= sections


@pytest.mark.parametrize("way", quick_ones(OTHER_WAYS, "merging"))
def test_other_ways_to_train(way, small, tmp_path):
    recipe, *options = OTHER_WAYS[way]
    udlens(*small(recipe), *ON_DEVICE, *options, "--run_dir", tmp_path / "run")
    assert_the_cpu_finds_the_same(tmp_path / "run", tmp_path)


@pytest.mark.thorough
def test_the_extensions_in_the_docs(small, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(python_in("architecture.md"))
    monkeypatch.syspath_prepend(tmp_path)
    source, parts = "--data.embeddings=mine.Hashed=500", ["--model.head=mine.Side"]
    parts += ["--model.bottleneck=mine.Linear", "--trainer.callbacks+=mine.TagLength"]
    for recipe, options in (("iden", parts), ("lens", ["--data.control=true"])):
        run = tmp_path / recipe / "run"
        udlens(*small(recipe), *ON_DEVICE, source, *options, "--run_dir", run)
        assert_the_cpu_finds_the_same(run, run.parent)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("recipe", quick_ones(RECIPES, "tagger", "vib-continuous", "lens"))
def test_mixed_precision(recipe, precision, small, trained, tmp_path):
    mixed = tmp_path / "mixed"
    udlens(*small(recipe), *ON_DEVICE, f"--trainer.precision={precision}", "--run_dir", mixed)
    assert_the_cpu_finds_the_same(mixed, tmp_path)
    assert last_loss(mixed) != last_loss(trained(recipe))
    # In float16, the first few of these few steps are skipped, until the loss's scale fits.
    lag = 0.25 if precision == "16-mixed" else 0.1
    assert last_loss(mixed) == pytest.approx(last_loss(trained(recipe)), rel=lag)


@pytest.mark.parametrize(
    "recipe",
    quick_ones(["tagger", "vib-continuous", "vib-curve", "anneal", "finetune", "lens"], "tagger"),
)
def test_a_killed_run_resumes_on_either_device(recipe, small, trained, tmp_path):
    broken, moved = tmp_path / "broken", tmp_path / "moved"
    fit = [*small(recipe), *ON_DEVICE, spy("Signal"), "--run_dir", broken]
    status, output = Fork(*fit, SPY_SIGNAL=f"1:{signal.SIGKILL:d}").result()
    assert status == -signal.SIGKILL, output
    udlens("fit", "--ckpt_path", broken, *ON_CPU, "--run_dir", moved)
    udlens("fit", "--ckpt_path", broken)
    assert RunFolder(broken).info["finished"] and RunFolder(moved).info["finished"]
    assert last_loss(moved) == pytest.approx(last_loss(trained(recipe)), rel=0.1)
    # A real GPU adds in no fixed order, so there the two drift apart a little.
    drift = 0.05 if DEVICE == "cuda" else 0
    assert last_loss(broken) == pytest.approx(last_loss(trained(recipe)), rel=drift, abs=0)


@pytest.mark.parametrize("recipe", quick_ones(RECIPES, "vib-curve"))
def test_two_devices_stay_in_step(recipe, small, on_two, tmp_path):
    run, weights = tmp_path / "run", spy("SaveWeights", folder=tmp_path)
    fit = [*small(recipe), *ANALYSES.get(recipe, []), *on_two, weights, "--run_dir", run]
    if os.environ.get(BRIEF):  # which would not reach a process that Lightning starts
        two_tasks(*fit)
    else:
        Fork(*fit).succeeds()
    first, second = (torch.load(tmp_path / f"rank{n}.pt", map_location="cpu") for n in (0, 1))
    for key, value in first.items():
        assert torch.equal(value, second[key]) if torch.is_tensor(value) else value == second[key]
    assert_the_cpu_finds_the_same(run, tmp_path)


@pytest.mark.thorough
def test_two_devices_stop_resume_and_score(small, on_two, tmp_path):
    run = tmp_path / "run"
    fit = [*small("vib-continuous"), *on_two, spy("Signal"), "--run_dir", run]
    status, output = Fork(*fit, SPY_SIGNAL=f"1:{signal.SIGTERM:d}").result()
    assert status == 128 + signal.SIGTERM and "Traceback" not in output, output
    Fork("fit", "--ckpt_path", run).succeeds()
    assert len(pd.read_csv(run / "metrics.csv")) == 2
    Fork("test", "--ckpt_path", run, *on_two, "--run_dir", tmp_path / "test").succeeds()
    again = numbers(tmp_path / "test")
    assert again and again == pytest.approx({key: numbers(run)[key] for key in again}, rel=1e-4)


@pytest.mark.thorough
def test_no_process_is_left_waiting_when_the_first_fails(small, on_two, tmp_path):
    failure = spy("FailOnFirstRank", folder=tmp_path)
    status, output = Fork(
        *small("tagger"), *on_two, failure, "--run_dir", tmp_path / "run"
    ).result()
    assert status == 2 and "No space left" in output and "Traceback" not in output
    assert (tmp_path / "rank1.held").exists()
    FileLock(tmp_path / "rank1.lock").acquire(timeout=10)


def test_a_released_run_in_float16_goes_on(small, tmp_path):
    udlens(*small("tagger"), *ON_DEVICE, "--trainer.precision=16-mixed", "--run_dir", tmp_path)
    saved = torch.load(tmp_path / "last.ckpt", map_location="cpu")
    saved[RECORD]["format_version"] = 3
    for group in saved["optimizer_states"][0]["param_groups"]:
        group["fused"] = False
    torch.save(saved, tmp_path / "last.ckpt")
    udlens("fit", "--ckpt_path", tmp_path, "--trainer.max_epochs=3")
    assert pd.read_csv(tmp_path / "metrics.csv").epoch.max() == 3
