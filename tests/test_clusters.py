"""SLURM's and torchrun's environments, and machines that are shared, read-only or full."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from forks import Fork, two_tasks
from helpers import QUICK_TAGGER, SMALL_PARSER, refusal, summary, wandb_records

import udlens
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.runs import RunFolder
from udlens_cli.main import run
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request

TORCHRUN = "TORCHELASTIC_RUN_ID=x WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 RANK=5 LOCAL_RANK=1 GROUP_RANK=1"
TASK = "SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0"
SRUN = "SLURM_NTASKS=8 SLURM_NNODES=2 SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_NODEID=1"


@pytest.fixture
def launched(monkeypatch):
    def by(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    for package in ("lightning.pytorch", "lightning.fabric"):  # a Trainer changes it for good
        monkeypatch.setattr(f"{package}.utilities.rank_zero.rank_zero_only.rank", 0)
    return by


def built(*options):
    return UdlensCLI(Request.parse("fit", [*QUICK_TAGGER, *options]))


@pytest.mark.parametrize(
    "variables, options, rank, processes",
    [
        (f"{TORCHRUN} {TASK} SLURM_NTASKS=2", ["--trainer.devices=4", "--config=multi-node"], 5, 8),
        (TORCHRUN, [], 5, 8),
        (f"{TASK} SLURM_NTASKS=1", ["--trainer.devices=4"], 0, 4),
        (f"{TASK} SLURM_NTASKS=16 ENVIRONMENT=BATCH", ["--trainer.devices=4"], 0, 4),
        (f"{SRUN} SLURM_NTASKS_PER_NODE=4", ["--trainer.devices=4"], 5, 8),
        (SRUN, [], 0, 1),
    ],
)
def test_each_process_knows_its_rank(variables, options, rank, processes, launched):
    launched(variables)
    trainer = built(*options).trainer
    assert (trainer.global_rank, trainer.world_size) == (rank, processes)


@pytest.mark.parametrize(
    "variables, option, cause",
    [
        (SRUN, "--trainer.devices=4", "with no --ntasks-per-node"),
        (f"{SRUN} SLURM_NTASKS_PER_NODE=4", "--trainer.devices=2", "4 on each machine"),
        (f"{TASK} SLURM_NTASKS=1", "--config=multi-node", "this one process"),
        (TORCHRUN, "--trainer.devices=2", "torchrun started 8 processes"),
    ],
)
def test_a_job_that_does_not_fit_the_trainer_is_refused(variables, option, cause, launched, capsys):
    launched(variables)
    assert cause in refusal(capsys, "fit", *QUICK_TAGGER, option)


def test_two_srun_tasks_make_one_run_and_wait_out_a_long_analysis(tmp_path):
    slow = {"class_path": "spies.SlowAnalysis", "init_args": {"file": str(tmp_path / "done")}}
    fit = ["fit", *QUICK_TAGGER, "--trainer.devices=2", f"--trainer.callbacks={json.dumps(slow)}"]
    outputs = two_tasks(*fit, "--run_dir", tmp_path / "run")
    assert ["Results are in" in output for output in outputs] == [True, False]
    assert (tmp_path / "done").exists()


def test_a_later_srun_task_that_runs_alone_writes_its_own_results(tmp_path):
    task = dict(variable.split("=") for variable in SRUN.split())
    Fork("fit", *QUICK_TAGGER, "--run_dir", tmp_path / "run", **task).succeeds()
    assert "test/upos" in summary(tmp_path / "run") and (tmp_path / "run/metrics.csv").exists()


@pytest.mark.parametrize(
    "options, batch, rate",
    [
        (["--trainer.max_epochs=2000"], 600, 0.036),
        (["--trainer.max_epochs=2"], 150, 0.018),  # too few steps to spare any
        (["--trainer.max_epochs=2000", "--model.learning_rate=0.018"], 600, 0.018),
        (["--trainer.max_epochs=2000", "--data.batch_words=200"], 200, 0.018),
    ],
)
def test_the_multi_gpu_fragment_scales_what_is_left_unset(options, batch, rate):
    cli = built("--config=multi-gpu", "--trainer.accelerator=cpu", "--trainer.devices=4", *options)
    kept = cli.reporter.config
    assert cli.datamodule.batch_words == kept["data"]["batch_words"] == batch
    assert cli.model.learning_rate == kept["model"]["learning_rate"] == pytest.approx(rate)


@pytest.fixture
def no_home(tmp_path):
    """Variables that put every cache below a file, where not even root can write."""
    (tmp_path / "file").touch()
    unset = [name for name in os.environ if name.startswith(("XDG_", "NUMBA_"))]
    unset += ["UDLENS_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "NETRC"]
    return dict.fromkeys(unset) | {"HOME": str(tmp_path / "file/home")}


def test_a_run_needs_no_home_folder(no_home, tagger, tmp_path):
    fit = ["fit", *QUICK_TAGGER[-2:], *SMALL_PARSER, "--wandb.mode=offline"]
    Fork(*fit, "--config=gold-pos", "--run_dir", tmp_path / "parser", **no_home).succeeds()
    pdi = ["--pdi.enabled=true", "--pdi.min_count=1", "--pdi.permutations=200"]
    options = [*QUICK_TAGGER, *pdi, "--wandb.mode=offline", "--run_dir", tmp_path / "run"]
    Fork("fit", *options, **no_home).succeeds()
    assert any(record["type"] == "artifact" for record in wandb_records(tmp_path / "run"))
    vectors = ["--config=vib-continuous", f"--data.embeddings={tagger}"]
    status, output = Fork(*fit, *vectors, "--run_dir", tmp_path / "refused", **no_home).result()
    assert status == 2 and "set UDLENS_CACHE" in output and not (tmp_path / "refused").exists()


def test_predict_needs_neither_a_writable_install_nor_a_home(no_home, tagger, tmp_path):
    for package in ("udlens", "udlens_cli"):
        source = Path(udlens.__file__).parents[1] / package
        shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in list(tmp_path.rglob("__init__.py")):
        file.with_name("__pycache__").touch()
    result = subprocess.run(
        [sys.executable, "-m", "udlens_cli", "predict", tagger],
        input="otters sleep\n",
        cwd=tmp_path,
        env={name: value for name, value in (os.environ | no_home).items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "2\tsleep\t" in result.stdout, result.stderr


def test_a_full_disk_names_the_checkpoint_and_leaves_no_part_of_it(tmp_path):
    folder = tmp_path / "run"
    Fork("fit", *QUICK_TAGGER, "--run_dir", folder).succeeds()
    kept, files = (folder / "last.ckpt").read_bytes(), set(folder.iterdir())
    resume = ["fit", "--ckpt_path", folder, "--trainer.max_epochs=3"]
    status, output = Fork(*resume, file_size=len(kept) - 10_000).result()
    assert status == 2 and f"error: {folder / 'last.ckpt'}: File too large; free some" in output
    assert set(folder.iterdir()) <= files and (folder / "last.ckpt").read_bytes() == kept
    assert read_checkpoint(folder).task == "tagger" and not RunFolder(folder).info["finished"]


@pytest.mark.parametrize("given, used", [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_threads_sleep_while_they_wait_unless_told_otherwise(given, used, monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": given} if given else {})
    monkeypatch.setattr("udlens_cli.main.main", lambda _: os.environ["OMP_WAIT_POLICY"])
    with pytest.raises(SystemExit, match=used):
        run()


def test_the_wait_policy_is_set_before_torch_loads_openmp():
    script = "import sys, udlens_cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
