"""A study that is stopped goes on from its finished jobs, to the tables of an unbroken run."""

import os
import shutil
import signal
from pathlib import Path

import agreeing
import pytest
import torch
import yaml
from forks import Fork, two_tasks
from helpers import refusal, summary, udlens, write_conllu
from lightning import Callback

from udlens import UdlensError, load
from udlens.storage.runs import RunFolder
from udlens_cli.batches import Batch
from udlens_cli.main import main

WATCHED = f"--trainer.callbacks={__name__}.Jobs"


class Jobs(Callback):
    """Notes in the file SPY_JOBS each job that is run. SPY_SIGNAL is `job:signal`.

    The job SPY_FAILING fails as one that has too little memory does.
    """

    def on_validation_batch_start(self, trainer, module, job, *_):
        stop, _, number = os.environ.get("SPY_SIGNAL", "").partition(":")
        if stop == str(job):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.kill(os.getpid(), int(number))
        if os.environ.get("SPY_FAILING") == str(job):
            raise UdlensError("the device has too little memory")
        if job >= 0 and job not in module.found and "SPY_JOBS" in os.environ:
            with Path(os.environ["SPY_JOBS"]).open("a") as file:
                print(job, file=file)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studied")
    for part in agreeing.planted():
        part.save_pretrained(folder / "model")
    write_conllu(folder / "x.conllu", agreeing.treebank().train)
    udlens("pairs", folder / "x.conllu", "--output", folder / "pairs.jsonl")
    return folder


def command(study, files):
    model, treebank = files / "model", ["--treebank", files / "x.conllu"]
    edits = ["--max_pairs=20", "--model.das_steps=3", "--model.ranking_words=2000"]
    search = ["--max_pairs=12", "--model.steps=1", "--model.exact=2", "--model.random_sets=2"]
    return {
        "causal": ["intervene", model, *treebank, *edits, WATCHED],
        "circuit": ["circuit", model, *treebank, *search, WATCHED],
        "judge": ["judge", model, "--pairs", files / "pairs.jsonl", "--layers=all", WATCHED],
        "attention": ["probe", model, *treebank, "--data.stream=attention", WATCHED],
    }[study]


@pytest.fixture(scope="module")
def unbroken(files):
    def run_of(study):
        if not (files / study).exists():
            udlens(*command(study, files), "--run_dir", files / study)
        return files / study

    return run_of


@pytest.fixture
def done(tmp_path, monkeypatch):
    """The jobs that were run since it was last called."""
    monkeypatch.setenv("SPY_JOBS", str(file := tmp_path / "jobs"))

    def taken():
        found = sorted(map(int, file.read_text().split()))
        file.unlink()
        return found

    return taken


def stop(arguments, folder, job):
    """As Ctrl-C does, when that job begins."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPY_SIGNAL", f"{job}:{signal.SIGINT:d}")
        try:
            assert main([*map(str, arguments), f"--run_dir={folder}"]) == 128 + signal.SIGINT
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # which Lightning ignores


def assert_same(resumed, whole):
    first, second = (
        {f.name: f.read_text() for f in run.glob("tables/*")} for run in (resumed, whole)
    )
    assert first == second
    assert len(first) >= 2
    assert summary(resumed) == summary(whole)
    assert RunFolder(resumed).finished
    assert not [*resumed.glob("last*")]


@pytest.mark.parametrize("number, left", [(signal.SIGKILL, 2), (signal.SIGTERM, 3)])
def test_a_killed_study_goes_on(number, left, files, unbroken, done, tmp_path):
    run = tmp_path / "broken run"
    started = [*command("causal", files), "--run_dir", run]
    started += ["--wandb.mode=offline"] if number == signal.SIGTERM else []
    status, output = Fork(*started, SPY_SIGNAL=f"2:{number:d}").result()
    assert status == (-number if number == signal.SIGKILL else 128 + number), output
    assert number == signal.SIGKILL or f"--ckpt_path '{run}/last.ckpt'" in output
    for file in (run / "last.ckpt", *run.glob("last.jobs/*")):
        torch.load(file, weights_only=True)
    name, _ = RunFolder(run).info["id"], done()
    udlens("fit", "--ckpt_path", run if number == signal.SIGKILL else run / "last.ckpt")
    assert done() == [*range(left, 6)]
    assert_same(run, unbroken("causal"))
    assert RunFolder(run).info["id"] == name
    sent = [path.name for path in run.glob("wandb/offline-run-*/*.wandb")]
    assert {*sent} == ({f"run-{name}.wandb"} if number == signal.SIGTERM else set())


@pytest.mark.parametrize("study", ["judge", "attention", "circuit"])
def test_the_same_command_goes_on_each_time(study, files, unbroken, done, tmp_path, monkeypatch):
    monkeypatch.setattr("udlens.usage.judging._PIECES_IN_A_JOB", [500])
    monkeypatch.setattr("udlens.probing.attention.WORDS_AT_ONCE", 300)
    whole, jobs, run = unbroken(study), done(), tmp_path / "run"
    for job in (1, 3):
        stop(command(study, files), run, job)
    udlens(*command(study, files), "--run_dir", run)
    assert done() == jobs
    assert_same(run, whole)


def test_two_processes_go_on_from_one_and_one_from_two(files, unbroken, done, tmp_path):
    run, causal = tmp_path / "run", command("causal", files)
    stop(causal, run, 1)
    two = [*causal, "--run_dir", run, "--trainer.devices=2", "--trainer.accelerator=cpu"]
    # They are stopped once all jobs are done, and before any table is written.
    (run / "tables").touch()
    with pytest.raises(AssertionError, match="tables"):
        two_tasks(*two)
    assert done() == [*range(6)]
    (run / "tables").unlink()
    damaged = sorted(run.glob("last.jobs/*"))[0]
    damaged.write_bytes(damaged.read_bytes()[:-30])
    udlens("fit", "--ckpt_path", run)
    assert len(done()) == 1
    assert_same(run, unbroken("causal"))


def test_another_folder_makes_a_fork(files, unbroken, done, tmp_path):
    run, fork = tmp_path / "run", tmp_path / "fork"
    stop(command("causal", files), run, 5)
    udlens("fit", "--ckpt_path", run, "--run_dir", fork)
    assert done() == [*range(6)]
    assert_same(fork, unbroken("causal"))
    assert RunFolder(fork).info["forked_from"].startswith(RunFolder(run).info["id"])
    assert len([*run.glob("last.jobs/*")]) == 5


def test_what_has_changed_is_refused_and_nothing_is_lost(files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("udlens.usage.judging._PIECES_IN_A_JOB", [500])
    own, run = tmp_path / "own", tmp_path / "run"
    shutil.copytree(files / "model", own / "model")
    lines = (files / "pairs.jsonl").read_text()
    (own / "pairs.jsonl").write_text(lines)
    stop(judge := command("judge", own), run, 1)
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    again, resume = [*judge, "--run_dir", run], ["fit", "--ckpt_path", run]
    for arguments, cause in (
        ([*resume, "--data.max_pairs=5"], "--data.max_pairs is None"),
        ([*resume, "--seed_everything=2"], "--seed_everything is 1"),
        ([*resume, "--data.encoder_precision=bf16"], "its precision has changed"),
        ([word for word in again if word != "--layers=all"], "--data.layers is all"),
        ([*command("causal", files), "--run_dir", run], "already holds a run"),
        (["fit", "--init_from", run / "last.ckpt"], "holds no model"),
    ):
        assert cause in refusal(capsys, *arguments)
    with pytest.raises(UdlensError, match="holds no model"):
        load(run / "last.ckpt")
    (own / "pairs.jsonl").write_text(lines.partition("\n")[2])
    assert "the data has changed" in refusal(capsys, *again)
    (own / "pairs.jsonl").write_text(lines)
    model, _ = agreeing.planted()
    model.lm_head.weight.data *= 2
    model.save_pretrained(own / "model")
    assert "the model or its precision has changed" in refusal(capsys, *resume)
    assert {file: file.read_bytes() for file in before} == before
    udlens(*resume, f"--data.embeddings={files / 'model'}")  # where it has moved to
    assert "has finished" in refusal(capsys, *resume)


def test_a_batch_of_runs_keeps_the_jobs_of_a_stopped_study(files, done, tmp_path, monkeypatch):
    def call(arguments, **_):
        return main(arguments[arguments.index("udlens_cli") + 1 :])

    def run(made_from, failing=""):
        monkeypatch.setenv("SPY_FAILING", failing)
        with Batch.at(tmp_path / "batch", "series", {}) as batch:
            batch.run("step/causal", [*causal, "--methods=means", "--model.silenced=[]"], made_from)

    monkeypatch.setattr("subprocess.call", call)
    causal = [word for word in map(str, command("causal", files)) if "--model." not in word]
    for made_from, failing, jobs in (("a", "2", [0, 1]), ("a", "3", [2]), ("b", "1", [0])):
        with pytest.raises(UdlensError, match="What is done is kept"):
            run(made_from, failing)
        assert done() == jobs
    run("b")
    assert done() == [*range(1, 6)]


def test_a_sweep_goes_on_from_the_jobs_of_a_killed_trial(files, done, tmp_path, monkeypatch):
    fixed = [f"--data.embeddings={files / 'model'}", f"--data.treebank={files / 'x.conllu'}"]
    fixed += ["--model.methods=[means]", "--model.silenced=[]", WATCHED]
    sweep = {
        "method": "grid",
        "metric": {"name": "causal/effect/nsubj_Number", "goal": "maximize"},
        "parameters": {"model.max_pairs": {"values": [20]}},
        "command": ["udlens", "fit", "--config=causal", *fixed, "${args}"],
    }
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    arguments = ["sweep", str(file), "--local", f"--run_dir={tmp_path / 'sweep'}"]
    with monkeypatch.context() as patch:
        patch.setenv("SPY_SIGNAL", f"4:{signal.SIGKILL:d}")
        main(arguments)
    assert done() == [0, 1, 2, 3]
    udlens(*arguments)
    assert done() == [4, 5]
    assert RunFolder(tmp_path / "sweep/trial-001").finished
