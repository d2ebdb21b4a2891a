"""Several real processes, and processes that are stopped."""

import json
import os
import signal
import socket
import sys

import forks
import pytest
import torch
from forks import Fork, two_tasks
from helpers import INPUTS, SMALL_TAGS, TINY_TAGGER, summary, udlens

from udlens.storage.runs import RunFolder

#: The environment of a SLURM job that has one task on each machine.
ONE_TASK = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
TWO = ["--trainer.devices=2", "--trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def spies_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.delenv("WANDB_SERVICE", raising=False)  # or a killed run would live on in ours


@pytest.fixture
def recipes(on_tagger, annealing):
    return {
        "tagger": [*TINY_TAGGER, "--trainer.max_epochs=3", "--trainer.val_check_interval=0.5"],
        "parser": [
            "--config=vib-continuous",
            "--config=probes",
            "--probes.train_words=600",
            *on_tagger,
            *SMALL_TAGS,
            "--trainer.max_epochs=3",
        ],
        "anneal": [*annealing, "--anneal.beta_min=0.1", "--data.epoch_words=2000"],
    }


def figures(run):
    return {key: value for key, value in summary(run).items() if key.startswith(("val/", "test/"))}


@pytest.mark.parametrize(
    "name", ["tagger", *(pytest.param(n, marks=pytest.mark.brief) for n in ("parser", "anneal"))]
)
def test_two_processes_agree_with_each_other_and_with_one(
    name, recipes, treebank, tmp_path, monkeypatch
):
    """Dev is one batch, so one process has none of it; test is 251 sentences in two batches."""
    spy = json.dumps({"class_path": "spies.SaveWeights", "init_args": {"folder": str(tmp_path)}})
    monkeypatch.chdir(tmp_path)
    fit = ["fit", *recipes[name], *TWO, f"--data.treebank={treebank}", "--wandb.mode=offline"]
    if name == "tagger":  # Lightning starts the second process, which is slower than a fork
        Fork(*fit, "--trainer.callbacks", spy, **ONE_TASK).succeeds()
    else:
        two_tasks(*fit, "--trainer.callbacks", spy)
    (run,) = (tmp_path / "runs").iterdir()
    assert len(list(run.glob("wandb/offline-run-*"))) == 1
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    for key, value in first.items():
        assert torch.equal(value, second[key]) if torch.is_tensor(value) else value == second[key]
    for command in ("validate", "test"):
        udlens(command, "--ckpt_path", run, "--run_dir", tmp_path / "one")
    assert figures(run) == pytest.approx(figures(tmp_path / "one"), rel=1e-9)
    assert name != "anneal" or summary(run)["anneal/k"] > 1


def test_two_torchrun_nodes_in_a_slurm_job_train_on_fewer_sentences_than_processes(
    tmp_path, monkeypatch
):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        "--start-method=fork",
        "--run-path",
    ]
    fit = [
        forks.__file__,
        "fit",
        "--config=tagger",
        "--config=multi-node",
        "--trainer.max_epochs=2",
        f"--data.treebank={INPUTS / 'clean.conllu'}",
    ]
    nodes = []
    for rank in (0, 1):  # in folders of their own, as with no shared disk
        (tmp_path / str(rank)).mkdir()
        monkeypatch.chdir(tmp_path / str(rank))
        arguments, variables = [*torchrun, f"--node-rank={rank}", *fit], ONE_TASK | LOOPBACK
        nodes.append(Fork(*arguments, module="torch.distributed.run", **variables))
    results = [node.result() for node in nodes]
    assert [status for status, _ in results] == [0, 0], results
    (run,) = tmp_path.glob("*/runs/*")
    assert summary(run)["val/words"] in (3, 4)


@pytest.mark.parametrize(
    "name, epoch, stop",
    [
        ("tagger", 2, signal.SIGKILL),
        ("parser", 1, signal.SIGTERM),
        ("tagger", 0, signal.SIGINT),
        ("anneal", 2, signal.SIGKILL),
        ("anneal", 1, signal.SIGKILL),
    ],
)
@pytest.mark.brief
def test_a_stopped_run_resumes_to_the_figures_of_an_unbroken_one(
    name, epoch, stop, recipes, short_test, once, tmp_path
):
    fit = [
        "fit",
        *recipes[name],
        f"--data.treebank={short_test}",
        "--trainer.callbacks=spies.Signal",
    ]
    if stop == signal.SIGTERM:
        fit.append("--data.num_workers=1")  # whose prefetching starts before the epoch does
    broken = tmp_path / "broken run"
    stopped = Fork(
        *fit, "--run_dir", broken, "--wandb.mode=offline", SPY_SIGNAL=f"{epoch}:{stop:d}"
    )
    status, output = stopped.result()
    assert status == (-stop if stop == signal.SIGKILL else 128 + stop) and "Traceback" not in output
    assert stop == signal.SIGKILL or f"--ckpt_path '{broken}/last.ckpt'" in output
    assert not RunFolder(broken).info["finished"]
    whole = once(f"unbroken-{name}", lambda folder: udlens(*fit, "--run_dir", folder))
    udlens("fit", "--ckpt_path", broken / "last.ckpt")
    assert summary(broken) == summary(whole)
    assert name != "anneal" or summary(whole)["anneal/k"] > 1
    assert (broken / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()
    assert {path.name for path in broken.glob("wandb/offline-run-*/*.wandb")} == {
        f"run-{RunFolder(broken).info['id']}.wandb"
    }
    udlens("fit", "--ckpt_path", broken / "last.ckpt")  # a finished run trains no further
    assert summary(broken) == summary(whole)


@pytest.mark.parametrize("recipe", ["lens", "iden"])
@pytest.mark.brief
def test_two_processes_fill_the_same_store_as_one_and_half_each(recipe, tmp_path, monkeypatch):
    language = "generated:isolating:sentences=1500"
    fit = ["fit", f"--config={recipe}", f"--data.treebank={language}", "--trainer.max_steps=1"]
    fit += [f"--data.embeddings=spies.Tallied={tmp_path}", "--model.targets=[upos]"]
    fit += ["--lens.enabled=false"] if recipe == "lens" else ["--inspection.enabled=false"]
    stores = []
    for name, run in (("two", lambda *a: two_tasks(*a, *TWO)), ("one", udlens)):
        monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / name))
        run(*fit, "--trainer.val_check_interval=1", "--run_dir", tmp_path / f"run-{name}")
        stores.append({f.parent.name: f.read_bytes() for f in (tmp_path / name).rglob("rows")})
    words = {int(f.stem): len(f.read_bytes()) for f in tmp_path.glob("*.words")}
    alone = words.pop(os.getpid())
    assert stores[0] == stores[1] and len(stores[0]) == 6 and sum(words.values()) == alone
    assert len(words) == 2 and min(words.values()) > 0.4 * alone
