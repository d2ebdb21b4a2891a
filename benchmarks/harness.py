"""Running udlens and its peers as whole processes, and timing them."""

import json
import os
import re
import subprocess
import sys
import time
import venv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from udlens.embeddings.source import short_hash
from udlens.treebank.discovery import find_splits

HERE = Path(__file__).parent
ENGLISH, HUNGARIAN = "English-EWT", "Hungarian-Szeged"
UDLENS = [sys.executable, "-m", "udlens_cli"]


@dataclass
class Usage:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: str


def run(*command: object, path: Sequence[Path] = (HERE.parent,)) -> Usage:
    """A process's wall time and peak resident memory. Memory is read as Linux reports it.

    `path` is where it imports from, and so decides which checkout of udlens runs.
    """
    started = time.perf_counter()
    environment = os.environ | {
        "WANDB_MODE": "disabled",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONSAFEPATH": "1",
    }
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Usage(time.perf_counter() - started, cpu_seconds, usage.ru_maxrss / 2**20, output)


def clocks(usage: Usage) -> list[dict[str, float]]:
    """What `EpochClock` printed of each epoch."""
    return [json.loads(found) for found in re.findall(r"CLOCK (.*)", usage.output)]


def peer(script: str, *arguments: object, packages: Sequence[str] = ()) -> Usage:
    """Run a peer in an environment of its own, which is made on first use.

    That has `packages`, or else what `peers/requirements.txt` lists.
    """
    home = HERE / (f".peers-{short_hash(packages)[:8]}" if packages else ".peers")
    if not (home / "ready").exists():
        venv.create(home, with_pip=True, clear=True)
        wanted = packages or ["-r", str(HERE / "peers/requirements.txt")]
        subprocess.run([home / "bin/pip", "install", "-q", *wanted], check=True)
        (home / "ready").touch()
    return run(home / "bin/python", HERE / "peers" / script, *arguments)


@dataclass
class Bench:
    treebanks: Path
    scratch: Path

    def train_file(self, name: str) -> Path:
        return find_splits(self.treebanks / f"UD_{name}")["train"][0]

    def copies(self, name: str, count: int) -> Path:
        path = self.scratch / f"{name}-{count}-train.conllu"
        path.write_bytes(self.train_file(name).read_bytes() * count)
        return path

    def fit(
        self, folder: str, recipe: str, treebank: str | Path, *options: str
    ) -> tuple[Usage, dict[str, Any]]:
        """One epoch, unless the options say otherwise, with what `EpochClock` saw of it."""
        data = treebank if isinstance(treebank, Path) else self.treebanks / f"UD_{treebank}"
        usage = run(
            *UDLENS,
            "fit",
            f"--config={recipe}",
            f"--data.treebank={data}",
            f"--run_dir={self.scratch / folder}",
            "--trainer.max_epochs=1",
            "--trainer.callbacks=benchmarks.clock.EpochClock",
            *options,
        )
        return usage, clocks(usage)[-1]

    def model(self, recipe: str, treebank: str, *options: str) -> Path:
        """A briefly trained model, shared by the benchmarks of one call."""
        folder = f"{recipe}-{treebank}"
        if not (self.scratch / folder).exists():
            self.fit(folder, recipe, treebank, *options)
        return self.scratch / folder
