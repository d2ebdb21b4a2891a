"""Fitting models of H(Y) in other processes, which only fill the cache.

Whoever needs a model reads it from there as always: it waits on the entry's lock, and fits the
model itself if no process has. So no figure depends on these processes, or on when they end.

Each is a new interpreter. A thread would hold the GIL against the one that feeds a GPU, and a fork
cannot use autograd once its parent has used it on one.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from udlens._util.files import is_writable
from udlens.entropy.classifier import Fitting

#: Fitting on fewer words takes about as long as a process takes to start.
WORDS_WORTH_A_PROCESS = 20_000
_MOST_PROCESSES = 4
_SECONDS_BETWEEN_LOOKS = 0.2

_started: dict[Path, subprocess.Popen[bytes]] = {}


def fit_beside(fittings: Iterable[Fitting], cores: int) -> None:
    """Begin those that the cache lacks, on at most so many cores, if that is worth it."""
    by_file = {fitting.file: fitting for fitting in fittings}
    due = [f for file, f in by_file.items() if not (file.exists() or under_way([file]))]
    due.sort(key=lambda fitting: -fitting.words)
    worth = sum(fitting.words for fitting in due) // WORDS_WORTH_A_PROCESS
    count = min(cores, worth, len(due), _MOST_PROCESSES)
    if count > 0 and is_writable(due[0].file.parent.parent):
        with suppress(OSError):  # such as a limit on processes
            for first in range(count):
                _start(due[first::count])


def under_way(files: Iterable[Path]) -> bool:
    """Whether a process is still to fill any of these files."""
    running = (file for file in files if file in _started and _started[file].poll() is None)
    return not all(file.exists() for file in running)


def _start(fittings: Sequence[Fitting]) -> None:
    settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    flushes_denormals = sys.float_info.min / 2 == 0  # which may move a weight's last bit
    with tempfile.TemporaryFile(dir=fittings[0].file.parent.parent) as orders:
        pickle.dump((os.getpid(), flushes_denormals, fittings), orders)
        orders.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=orders,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # the parent meets any fault again, when it fits for itself
            env=os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""},
        )
    atexit.register(process.kill)
    _started.update({fitting.file: process for fitting in fittings})


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


def _work() -> None:
    parent, flushes_denormals, fittings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    torch.set_flush_denormal(flushes_denormals)
    for fitting in fittings:
        fitting.classifier()


if __name__ == "__main__":
    _work()
