"""A local sweep's processes: what they start from, and what is left when the sweep is killed."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time

import pytest
import yaml
from helpers import COMMAND, QUICK_TAGGER, SMALL_PARSER, TINY_TAGGER, refusal, udlens, write_conllu
from spies import describe_process

from udlens.storage.runs import RunFolder
from udlens.treebank.generated import Language
from udlens_cli.sweeps import workers


@pytest.fixture
def small(tmp_path):
    for split, count in (("train", 60), ("dev", 10)):
        write_conllu(tmp_path / f"data/toy-ud-{split}.conllu", Language().sample(split, count))
    return tmp_path / "data"


@pytest.fixture
def sweep(small, tmp_path):
    content = {
        "method": "grid",
        "metric": {"name": "val/upos", "goal": "maximize"},
        "command": ["udlens", "fit", *TINY_TAGGER, "--pdi.enabled=false", "${args}"],
        "parameters": {"seed_everything": {"values": [1, 2, 3]}},
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
    options = [f"--run_dir={tmp_path / 'sweep'}", f"--data.treebank={small}"]
    return ["sweep", str(tmp_path / "sweep.yaml"), "--local", *options, "--trainer.max_epochs=1"]


def test_a_worker_has_the_imports_and_its_own_environment(tmp_path):
    environment = {"OMP_NUM_THREADS": "3", "CUDA_VISIBLE_DEVICES": "5"}
    workers.start(describe_process, environment=environment, output=tmp_path / "log").join()
    assert json.loads((tmp_path / "log").read_text()) == {
        "preloaded": True,
        "cuda": False,
        "threads": 3,
        "gpus": "5",
        "start_method": multiprocessing.get_all_start_methods()[0],
    }


def test_a_trial_has_the_figures_of_the_same_command_run_alone(sweep, small, tmp_path):
    udlens(*sweep, "--count=2")
    options = [f"--data.treebank={small}", "--trainer.max_epochs=1", "--seed_everything=2"]
    udlens("fit", *TINY_TAGGER, "--pdi.enabled=false", *options, "--run_dir", tmp_path / "alone")
    first, second = (RunFolder(tmp_path / f"sweep/trial-00{n}") for n in (1, 2))
    assert first.summary != second.summary == RunFolder(tmp_path / "alone").summary
    assert first.info["id"] != second.info["id"]


def test_trials_on_changed_data_are_never_ranked_together(sweep, small, tmp_path, capsys):
    udlens(*sweep, "--count=1")
    dev, kept = small / "toy-ud-dev.conllu", tmp_path / "kept"
    shutil.copy(dev, kept)
    write_conllu(dev, Language().sample("dev", 11))
    assert "val data of" in refusal(capsys, *sweep)
    assert not (tmp_path / "sweep/trial-002").exists()
    shutil.copy(kept, dev)
    udlens(*sweep, "--count=2")


def test_data_that_changes_during_a_sweep_stops_it(sweep, small, tmp_path, capsys, monkeypatch):
    start, sizes = workers.start, iter([11, 12])

    def change_and_start(*arguments, **options):
        write_conllu(small / "toy-ud-dev.conllu", Language().sample("dev", next(sizes)))
        return start(*arguments, **options)

    monkeypatch.setattr(workers, "start", change_and_start)
    assert "cannot be ranked together" in refusal(capsys, *sweep)
    assert not (tmp_path / "sweep/ranking.csv").exists()


def test_trials_on_a_changed_encoder_are_never_ranked_together(small, tmp_path, capsys):
    encoder = tmp_path / "tagger"
    udlens("fit", *QUICK_TAGGER, "--run_dir", encoder)
    options = [f"--data.treebank={small}", f"--data.embeddings={encoder}", *SMALL_PARSER]
    command = ["sweep", "beta", "--local", f"--run_dir={tmp_path / 'sweep'}", "--count=1", *options]
    command += ["--trainer.max_epochs=1", "--probes.enabled=false", "--maps.enabled=false"]
    udlens(*command)
    shutil.rmtree(encoder)
    udlens("fit", *QUICK_TAGGER, "--run_dir", encoder, "--seed_everything=2")
    assert f"the model {encoder} has changed" in refusal(capsys, *command)


def test_a_killed_sweep_stops_its_trial_and_the_next_call_resumes_it(sweep, tmp_path, capsys):
    command = [*sweep, "--count=1", "--trainer.callbacks=spies.Stall"]
    stalled, trial = tmp_path / "stalled", tmp_path / "sweep/trial-001"
    environment = {"SPY_STALL": str(stalled), "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([*COMMAND, *command], env=os.environ | environment) as killed:
        while not stalled.exists():
            assert killed.poll() is None
            time.sleep(0.1)
        killed.kill()
    assert not RunFolder(trial).info["finished"]
    udlens(*command)  # while the first trial may still be stopping
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["trial-001", "finished"]
    log = (tmp_path / "sweep/trial-001.log").read_text()
    assert log.index("Stopped.") < log.index("\nudlens fit --ckpt_path")
