"""Running a sweep's trials as processes on this machine."""

import logging
import os
import runpy
import shlex
import shutil
import signal
import sys
from itertools import cycle
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from filelock import FileLock

from udlens._util.cores import usable_cores
from udlens._util.stored_names import IMPORTS
from udlens.storage.runs import RunFolder
from udlens_cli.sweeps import workers
from udlens_cli.sweeps.checks import SameData
from udlens_cli.sweeps.search import Search, Trial
from udlens_cli.training.idle import TRIAL
from udlens_cli.training.request import Request

log = logging.getLogger(__name__)


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in listed.split(",") if gpu.strip() not in ("", "-1")]
    import torch

    return [str(gpu) for gpu in range(torch.cuda.device_count())]


def slot_environments(
    parallel: int | None, gpus: list[str], gpus_per_trial: int
) -> list[dict[str, str]]:
    """For each trial that runs at one time, its GPUs and its share of the cores."""
    starts = range(0, len(gpus) - gpus_per_trial + 1, gpus_per_trial)
    groups = [gpus[start : start + gpus_per_trial] for start in starts]
    parallel = parallel or len(groups) or 1
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // parallel))
    seen = cycle([{"CUDA_VISIBLE_DEVICES": ",".join(group)} for group in groups] or [{}])
    return [{"OMP_NUM_THREADS": threads} | next(seen) for _ in range(parallel)]


def _log_file(search: Search, trial: Trial) -> Path:
    return search.folder / f"{trial.name}.log"


def _start(search: Search, trial: Trial, slot: dict[str, str]) -> BaseProcess:
    environment = {"WANDB_RUN_GROUP": search.folder.resolve().name} | os.environ | slot
    for name in ("project", "entity"):
        if value := search.sweep.wandb_option(name):
            environment[f"WANDB_{name.upper()}"] = value
    for name in ("WANDB_RUN_ID", "WANDB_SERVICE", "PL_GLOBAL_SEED"):  # each trial has its own
        environment.pop(name, None)
    # For the further processes of a trial on several GPUs, which start afresh.
    environment["PYTHONSAFEPATH"] = "1"
    environment[TRIAL] = trial.name
    path, arguments = search.run(trial).path, search.arguments(trial)
    output = _log_file(search, trial)
    return workers.start(_fit, path, arguments, environment=environment, output=output)


def _fit(path: Path, arguments: list[str]) -> None:
    """A trial's process. It waits for one that a killed sweep has left, and that is stopping."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        run = RunFolder(path)
        if run.last.exists():
            named = Request.parse("fit", arguments[1:]).named  # by the sweep, and so by the user
            os.environ[IMPORTS] = ",".join([os.environ.get(IMPORTS, ""), *named])
            arguments = ["fit", "--ckpt_path", str(run.last)]
        else:
            shutil.rmtree(path, ignore_errors=True)  # it failed before its first step
            arguments = [*arguments, "--run_dir", str(path)]
        print(f"udlens {shlex.join(arguments)}", flush=True)
        run_command(arguments)


def run_command(arguments: list[str], package: str = "udlens_cli") -> None:
    """Become `python -m PACKAGE`, which Lightning repeats to start a run's further processes."""
    sys.argv = ["udlens", *arguments]
    sys.modules.pop(f"{package}.__main__", None)
    runpy.run_module(package, run_name="__main__", alter_sys=True)


def run_trials(search: Search, slots: list[dict[str, str]]) -> None:
    assert search.count
    same_data = SameData(search)
    same_data.check_earlier_trials()
    running: dict[int, tuple[Trial, BaseProcess]] = {}

    def wait_for_one() -> None:
        ended = wait([process.sentinel for _, process in running.values()])
        for slot, (trial, process) in list(running.items()):
            if process.sentinel in ended:
                process.join()
                del running[slot]
                if process.exitcode:
                    _report_failure(trial, process.exitcode, _log_file(search, trial))
                same_data.check(trial)

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for number in range(search.count):
            if len(running) == len(slots):
                wait_for_one()
            trial = search.trial(number)
            search.save()
            if search.finished(trial):
                log.info("%s has finished before; skipped", trial.name)
                continue
            values = " ".join(f"{name}={value}" for name, value in trial.values.items())
            log.info("%s (%d to go): %s", trial.name, search.count - number - 1, values)
            slot = min(set(range(len(slots))) - set(running))
            running[slot] = (trial, _start(search, trial, slots[slot]))
        while running:
            wait_for_one()
    finally:
        signal.signal(signal.SIGTERM, previous)
        workers.stop([process for _, process in running.values()])


def _report_failure(trial: Trial, status: int, output: Path) -> None:
    if status < 0:
        cause = f"it was killed by signal {-status}"
    else:
        cause = output.read_text(errors="replace").strip().rpartition("\n")[2]
    log.warning("%s failed; see %s: %s", trial.name, output, cause)
