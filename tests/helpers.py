import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from forks import Fork

from udlens_cli.main import main

INPUTS = Path(__file__).parent / "inputs"
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
SMALL_TAGGER = [
    "--config=tagger",
    "--model.character_size=16",
    "--pdi.permutations=200",
    "--pdi.min_count=3",
]
#: For tests in which it need not learn much.
TINY_TAGGER = [
    *SMALL_TAGGER,
    *(f"--model.{part}_units=16" for part in ("forward", "backward", "word")),
]
QUICK_TAGGER = [
    "--config=tagger",
    "--model.character_size=16",
    *TINY_TAGGER[-3:],
    "--pdi.enabled=false",
    "--data.treebank=generated:isolating:sentences=60",
    "--trainer.max_epochs=2",
]
SMALL_PARSER = [
    "--model.lstm_units=32",
    "--model.lstm_layers=1",
    "--model.arc_size=32",
    "--model.label_size=16",
    "--model.learning_rate=0.01",
]
#: After SMALL_PARSER, for a model with no tree, which refuses sizes for one.
NO_TREE = ["--model.lstm_layers=2", "--model.arc_size=200", "--model.label_size=64"]
SMALL_TAGS = ["--model.bottleneck.size=16", "--model.bottleneck.hidden_size=32"]
#: What the `gpu` tests hold against the CPU: cuda, or sim for the package `second_device`.
DEVICE = os.environ.get("UDLENS_TEST_ACCELERATOR", "cuda")
ON_DEVICE = [
    f"--trainer.accelerator={DEVICE}",
    "--trainer.callbacks+=spies.RequireDevice",
    f"--trainer.callbacks.device={DEVICE}",
]
COMMAND = [sys.executable, "-m", "udlens_cli"]


def shared(name):
    """Data that belongs to others, and so is not in the repository."""
    root = os.environ.get("UDLENS_TEST_DATA")
    if not root or not (Path(root) / name).exists():
        pytest.skip(f"set UDLENS_TEST_DATA to a folder that holds {name}")
    return Path(root) / name


def program(*names):
    """The path of the first of these that is installed. Only outside CI may all be missing."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return path


def udlens(*arguments):
    assert main([str(a) for a in arguments]) == 0


def process(*arguments, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, timeout=400, **options
    )
    assert result.returncode == 0, result.stderr.decode()
    return result


def refusal(capsys, *arguments):
    """The one message of a command that must be refused."""
    capsys.readouterr()
    assert main([str(a) for a in arguments]) == 2
    errors = [
        line for line in capsys.readouterr().err.splitlines() if line.startswith("udlens: error")
    ]
    assert len(errors) == 1
    return errors[0]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def write_conllu(path, sentences):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(s.to_conllu() for s in sentences).encode())
    return path


def assert_single_root_tree(heads):
    assert heads.count(0) == 1
    for word in range(1, len(heads) + 1):
        for _ in heads:
            word = word and heads[word - 1]
        assert word == 0


def wandb_records(run):
    """What the real client stored, read back by W&B's own inspector."""
    (file,) = run.glob("wandb/offline-run-*/*.wandb")
    output = Fork("leet", "inspect", "--json", file, module="wandb").succeeds()
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]
