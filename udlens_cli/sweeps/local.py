"""Running a sweep's trials as processes on this machine."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from udlens.runs import write_table
from udlens_cli.sweeps.search import Search, Trial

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
    groups = [
        gpus[i : i + gpus_per_trial]
        for i in range(0, len(gpus) - gpus_per_trial + 1, gpus_per_trial)
    ]
    parallel = parallel or len(groups) or 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    shared = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, cores // parallel))
    }
    return [
        shared | ({"CUDA_VISIBLE_DEVICES": ",".join(groups[slot % len(groups)])} if groups else {})
        for slot in range(parallel)
    ]


def _log_file(search: Search, trial: Trial) -> Path:
    return search.folder / f"{trial.name}.log"


def _start(search: Search, trial: Trial, environment: dict[str, str]) -> subprocess.Popen:
    run = search.run(trial)
    if run.last.exists():
        arguments = ["fit", "--ckpt_path", str(run.last)]
    else:
        shutil.rmtree(run.path, ignore_errors=True)  # it failed before its first step
        arguments = [*search.sweep.arguments(trial.values), "--run_dir", str(run.path)]
    names = {
        "WANDB_RUN_GROUP": search.folder.resolve().name,
        "WANDB_PROJECT": search.sweep.content.get("project"),
        "WANDB_ENTITY": search.sweep.content.get("entity"),
    }
    inherited = {k: v for k, v in os.environ.items() if k not in ("WANDB_RUN_ID", "PL_GLOBAL_SEED")}
    # A safe path keeps a user's own callbacks.py from shadowing ours, as the `udlens` script does.
    environment = (
        {k: v for k, v in names.items() if v} | inherited | environment | {"PYTHONSAFEPATH": "1"}
    )
    with _log_file(search, trial).open("ab") as output:
        output.write(f"udlens {shlex.join(arguments)}\n".encode())
        output.flush()
        return subprocess.Popen(
            [sys.executable, "-m", "udlens_cli", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def run_trials(search: Search, slots: list[dict[str, str]]) -> None:
    assert search.count
    running: dict[int, tuple[Trial, subprocess.Popen]] = {}
    waiting = list(range(search.count))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or running:
            if waiting and len(running) < len(slots):
                trial = search.trial(waiting.pop(0))
                search.save()
                if search.finished(trial):
                    log.info("%s has finished before; skipped", trial.name)
                    continue
                slot = min(set(range(len(slots))) - set(running))
                log.info(
                    "%s (%d to go): %s",
                    trial.name,
                    len(waiting),
                    " ".join(f"{k}={v}" for k, v in trial.values.items()),
                )
                running[slot] = (trial, _start(search, trial, slots[slot]))
                continue
            time.sleep(0.1)
            for slot, (trial, process) in list(running.items()):
                if process.poll() is not None:
                    del running[slot]
                    if process.returncode:
                        last = (
                            _log_file(search, trial)
                            .read_text(errors="replace")
                            .strip()
                            .rpartition("\n")[2]
                        )
                        log.warning(
                            "%s failed; see %s: %s", trial.name, _log_file(search, trial), last
                        )
    finally:
        signal.signal(signal.SIGTERM, previous)
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.wait()


def print_ranking(search: Search) -> None:
    """Print the trials, best first, and keep the same table as `ranking.csv`."""
    sign = -1 if search.sweep.maximise else 1
    scored = sorted(
        ((t, search.score(t)) for t in search.trials),
        key=lambda pair: (pair[1] is None, sign * (pair[1] or 0)),
    )
    rows = [
        {"trial": trial.name, "status": "finished" if search.finished(trial) else "failed"}
        | ({search.sweep.metric: score} if search.sweep.metric else {})
        | trial.values
        for trial, score in scored
    ]
    write_table(search.folder / "ranking.csv", rows)
    cells = [
        list(rows[0]),
        *(
            [
                f"{v:.4g}" if isinstance(v, float) else "-" if v is None else str(v)
                for v in row.values()
            ]
            for row in rows
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
