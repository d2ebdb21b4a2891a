"""Results are neither lost by a resume nor taken for another run's."""

import shutil

import pytest
from helpers import QUICK_TAGGER, refusal, udlens

from udlens import load_runs
from udlens.storage.runs import RunFolder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "finished"
    udlens("fit", *QUICK_TAGGER, "--run_dir", run)
    return run


def test_a_resume_that_fails_before_its_first_step_changes_nothing(finished, tmp_path, capsys):
    run = shutil.copytree(finished, tmp_path / "run")
    failing = ["--trainer.max_epochs=3", "--trainer.callbacks=spies.FailFirstStep"]
    assert "memory" in refusal(capsys, "fit", "--ckpt_path", run, *failing)
    for name in ("summary.json", "run.json", "config.yaml", "metrics.csv", "best.ckpt"):
        assert (run / name).read_bytes() == (finished / name).read_bytes()


def test_forks_and_copies_of_a_run_have_weights_of_their_own(finished, tmp_path, capsys):
    further = ["fit", "--trainer.max_epochs=4", "--ckpt_path"]
    udlens(*further, finished, "--run_dir", tmp_path / "fork")
    for name in ("one", "other"):
        udlens(*further, shutil.copytree(finished, tmp_path / name))
    fork, one, other = (RunFolder(tmp_path / name).info for name in ("fork", "one", "other"))
    assert fork["id"] != one["id"] == other["id"] == RunFolder(finished).info["id"]
    assert fork["forked_from"].startswith(one["id"])
    assert len({fork["weights"], one["weights"], other["weights"]}) == 3
    assert "already holds" in refusal(
        capsys, *further, tmp_path / "one", "--run_dir", tmp_path / "other"
    )
    udlens("test", "--ckpt_path", tmp_path / "one", "--run_dir", tmp_path / "scored")
    assert RunFolder(tmp_path / "scored").info["weights"] == one["weights"]
    assert len(load_runs(tmp_path)) == 3


def test_runs_under_one_exported_id_stay_apart(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_RUN_ID", "exported")
    first, second = tmp_path / "1", tmp_path / "2"
    for run in (first, second):
        udlens("fit", *QUICK_TAGGER, "--run_dir", run, f"--seed_everything={run.name}")
    assert RunFolder(first).info["weights"] != RunFolder(second).info["weights"]
    for command in ("fit", "test"):
        assert "already holds" in refusal(
            capsys, command, "--ckpt_path", first, "--run_dir", second
        )
    assert len(load_runs(tmp_path)) == 2
