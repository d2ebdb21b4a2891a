"""This checkout against another, in turns, so that a drifting machine hits both alike."""

import argparse
import ctypes
import os
import resource
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import yaml

from benchmarks.harness import HERE, UDLENS, clocks, run

#: Wall seconds and CPU seconds.
Cost = tuple[float, float]
_PR_SET_CHILD_SUBREAPER = 36


def _epoch(checkout: Path, scratch: Path, treebank: Path, *options: str) -> Cost:
    """The best of the epochs after the first, which warms up."""
    shutil.copy(HERE / "clock.py", scratch / "epoch_clock.py")  # the same clock for both
    usage = run(
        *UDLENS,
        "fit",
        *options,
        f"--data.treebank={treebank}",
        f"--run_dir={scratch / 'run'}",
        "--trainer.check_val_every_n_epoch=100",
        "--trainer.callbacks=epoch_clock.ClockAndLeave",
        path=[checkout, scratch],
    )
    later = clocks(usage)[1:]
    return min(c["seconds"] for c in later), min(c["cpu_seconds"] for c in later)


def tagger_training(checkout: Path, scratch: Path, treebank: Path) -> Cost:
    options = ("--config=tagger", "--pdi.enabled=false", "--trainer.max_epochs=4")
    return _epoch(checkout, scratch, treebank, *options)


def parser_epoch(checkout: Path, scratch: Path, treebank: Path) -> Cost:
    return _epoch(checkout, scratch, treebank, "--config=vib-continuous", "--trainer.max_epochs=3")


def sweep(checkout: Path, scratch: Path, _: Path) -> Cost:
    """12 one-epoch trials of the tagger on a generated language, two at a time."""
    content = {
        "method": "grid",
        "metric": {"name": "val/upos", "goal": "maximize"},
        "command": ["udlens", "fit", "--config=tagger", "${args}"],
        "parameters": {
            "model.learning_rate": {"values": [0.002, 0.004, 0.008]},
            "seed_everything": {"values": [1, 2, 3, 4]},
        },
    }
    (scratch / "sweep.yaml").write_text(yaml.safe_dump(content))
    before = _cpu_seconds_of_descendants()
    usage = run(
        *UDLENS,
        "sweep",
        scratch / "sweep.yaml",
        "--local",
        "--parallel=2",
        f"--run_dir={scratch / 'sweep'}",
        "--data.treebank=generated:isolating:sentences=300",
        "--trainer.max_epochs=1",
        path=[checkout],
    )
    if usage.output.count("finished") != 12:
        raise SystemExit(usage.output)
    return usage.seconds, _cpu_seconds_of_descendants() - before


def _cpu_seconds_of_descendants() -> float:
    """The server that forks the trials outlives the sweep, so this process adopts orphans."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fit(checkout: Path, scratch: Path, treebank: Path, *options: str) -> Cost:
    """A whole `udlens fit` from an empty cache. The same again, from its cache, is printed too."""
    os.environ["UDLENS_CACHE"], costs = str(scratch / "cache"), []
    for name in ("cold", "warm"):
        where = f"--data.treebank={treebank}", f"--run_dir={scratch / name}"
        usage = run(*UDLENS, "fit", *options, *where, path=[checkout])
        costs.append((usage.seconds, usage.cpu_seconds))
        print(f"  {name}: {usage.cpu_seconds:.1f} s of CPU, {usage.gigabytes:.2f} GB", flush=True)
    return costs[0]


BENCHMARKS: dict[str, Callable[..., Cost]] = {
    benchmark.__name__: benchmark for benchmark in (tagger_training, parser_epoch, sweep, fit)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.side_by_side", description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout of udlens")
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--treebank", type=Path, help="a treebank's folder")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each; the best counts")
    options, of_fit = parser.parse_known_args()
    if of_fit and options.name != "fit":
        parser.error(f"only fit takes further options, such as {of_fit[0]}")
    if not (options.other / "udlens_cli").is_dir():
        parser.error(f"{options.other} is not a checkout of udlens")
    if options.name != "sweep" and not options.treebank:
        parser.error(f"{options.name} needs --treebank")
    checkouts = {"this": HERE.parent, "other": options.other.resolve()}
    costs: dict[str, list[Cost]] = {name: [] for name in checkouts}
    for number in range(options.rounds):
        for name in sorted(checkouts, reverse=number % 2 == 0):
            with tempfile.TemporaryDirectory() as scratch:
                wall, cpu = BENCHMARKS[options.name](
                    checkouts[name], Path(scratch), options.treebank, *of_fit
                )
            costs[name].append((wall, cpu))
            print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU", flush=True)
    for column, kind in enumerate(("time", "CPU time")):
        this, other = (min(cost[column] for cost in costs[name]) for name in checkouts)
        print(f"{options.name}: {this / other:.2f} times the other's {kind}")


if __name__ == "__main__":
    main()
