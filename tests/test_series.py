"""Which checkpoints a series reads, and in what order."""

import pytest

from udlens import UdlensError
from udlens.results.across import Step
from udlens.runtime.hub import ModelFiles
from udlens_cli.steps import DistinctWeights, checkpoints


def saved(folder, *names, weights=None):
    for name in names:
        (folder / name).mkdir()
        (folder / name / "config.json").write_text("{}")
        (folder / name / "model.safetensors").write_text(weights or name)


def found(folder, *revisions):
    steps = checkpoints(str(folder), [*revisions])
    return [(*step, place.rpartition("/")[2]) for step, place in steps.items()]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("step0", 0),
        ("step1000-tokens4B", 1000),
        ("step_1_000", 1000),
        ("step_1_000_000", 1_000_000),
        ("step_500_2026-05-01", 500),
        ("step_20k", 20_000),
        ("step-1.5k", 1500),
        ("2026-05-01-step-500", 500),
        ("20260501-120000-checkpoint-500", 500),
        ("ckpt-2026-05-01-step-500", 500),
        ("checkpoint-3-step-500", 500),
        ("global_step500", 500),
        ("iter_0000500", 500),
        ("gpt2-500-steps", 500),
        ("500", 500),
        ("main=143000", 143_000),
    ],
)
def test_a_name_gives_its_step(name, step):
    assert checkpoints("a/b", [name]) == {Step(None, step): f"a/b@{name.partition('=')[0]}"}


@pytest.mark.parametrize(
    ("revisions", "cause"),
    [
        (["main"], "main=STEP"),
        (["2026-05-01", "2026-05-02"], "2026-05-01=STEP"),
        (["checkpoint-2026-05-01"], "=STEP"),
        (["gpt2-final"], "=STEP"),
        (["step-1.000"], "=STEP"),
        (["step-500", "epoch-2", "epoch-3"], "epoch-2=STEP"),
        (["step1", "x=1"], "both step 1"),
        (["stage1-step5", "main=9"], "main names no stage"),
        ([], "give"),
    ],
)
def test_no_step_is_guessed(revisions, cause):
    with pytest.raises(UdlensError, match=cause):
        checkpoints("a/b", revisions)


def test_stages_come_in_order_and_so_do_epochs_that_count_anew():
    names = ["stage2-ingredient3-step500-tokens3B", "stage1-step9000", "x=stage10-step500"]
    assert [*checkpoints("a/b", names)] == [(1, 9000), (2, 500), (10, 500)]
    assert [*checkpoints("a/b", ["epoch2-step5", "epoch1-step9"])] == [(1, 9), (2, 5)]
    assert [*checkpoints("a/b", ["epoch2-step9", "epoch1-step5"])] == [(None, 5), (None, 9)]


def test_no_folder_with_a_model_is_skipped_unless_it_is_a_copy_or_half_written(tmp_path):
    saved(tmp_path, "model_1000", "model_500", "tmp-checkpoint-1500")
    saved(tmp_path, "best", weights="model_500")
    numbered = [(None, 500, "model_500"), (None, 1000, "model_1000")]
    assert found(tmp_path) == numbered
    saved(tmp_path, "final")
    with pytest.raises(UdlensError, match="final=STEP"):
        found(tmp_path)
    assert found(tmp_path, "final=1200", "model_500=500") == [numbered[0], (None, 1200, "final")]
    with pytest.raises(UdlensError, match="has no folder finl"):
        found(tmp_path, "finl=1200")


def test_a_trainers_state_gives_the_step_that_a_name_lacks(tmp_path):
    saved(tmp_path, "epoch=0-step=500", "final")
    (tmp_path / "final/trainer_state.json").write_text('{"global_step": 730}')
    wanted = [(None, 500, "epoch=0-step=500"), (None, 730, "final")]
    assert found(tmp_path) == wanted
    assert found(tmp_path, *map(str, tmp_path.iterdir())) == wanted


def test_two_commits_with_the_same_weights_are_refused_once_both_are_fetched(tmp_path):
    distinct = DistinctWeights()
    commits = {
        Step(None, n): ModelFiles("a/b", f"commit{n}", f"commit{n}", tmp_path / str(n))
        for n in (1, 2)
    }
    for step, files in commits.items():
        distinct.check(step, files)
    saved(tmp_path, "1", "2", weights="the same")
    first, second = commits.items()
    distinct.check(*first)
    with pytest.raises(UdlensError, match="step 1 and step 2 have the same weights"):
        distinct.check(*second)
