"""Whether compressed tags parse better than the vectors that they came from.

python -m benchmarks.claim FOLDER Hungarian-Szeged Tamil-TTB Vietnamese-VTB

Each method is tuned on the first treebank's dev, and then run with three seeds on all of them.
A study that is stopped goes on from its finished runs. Other options go to every run.
"""

import argparse
import math
import multiprocessing
import shutil
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

from pandas import DataFrame
from scipy.stats import false_discovery_control

from udlens.lens import compare
from udlens.storage.runs import RunFolder
from udlens.treebank import load_treebank
from udlens_cli.main import main as udlens

CLAIMED, BASELINES, SEEDS = "vib-continuous", ("iden", "pca", "mlp"), (1, 2, 3)
#: Each share of train, and its `--base_epochs`.
SHARES = {1.0: 12, 0.1: 24}
SHARED = (
    "--config=small-parser",
    "--trainer.check_val_every_n_epoch=1000",
    "--trainer.limit_val_batches=1",
    "--inspection.enabled=false",
    "--wandb.mode=disabled",
)
#: An option's values, as a ladder with no top: step 0 is the least that means anything.
LADDERS: dict[str, Callable[[int], float]] = {
    "input_dropout": lambda step: round(1 - 0.85**step, 2),
    "beta": lambda step: float(f"{10 ** (step / 2 - 6):.1g}") if step else 0.0,
}
FIRST_STEPS = {"input_dropout": 2, "beta": 5}

_DIFFERENCE = ("difference", "difference_low", "difference_high")

Settings = dict[str, float]
#: The seeds of each treebank and method.
Runs = dict[tuple[str, str], list[RunFolder]]


def fit(folder: Path, arguments: list[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.log", "w") as log, redirect_stdout(log), redirect_stderr(log):
        if udlens(["fit", *arguments, f"--run_dir={folder}"]):
            raise SystemExit(f"see {folder}.log")


@cache
def train_words(treebank: str) -> int:
    return sum(map(len, load_treebank(treebank).train))


@dataclass
class Study:
    """All runs on one share of train."""

    folder: Path
    treebanks: list[str]
    share: float
    options: list[str]
    processes: Executor

    def run(self, treebank: str, method: str, settings: Settings, seed: int) -> RunFolder:
        name = "-".join([method, *map(str, settings.values()), f"seed{seed}"])
        run = RunFolder(self.folder / str(self.share) / Path(treebank).name / name)
        if not run.info.get("finished"):
            arguments = [
                f"--config={method}",
                *SHARED,
                f"--base_epochs={SHARES[self.share]}",
                f"--data.treebank={treebank}",
                f"--data.max_words={math.ceil(self.share * train_words(treebank))}",
                f"--seed_everything={seed}",
                *(f"--model.{option}={value}" for option, value in settings.items()),
            ]
            self.processes.submit(fit, run.path, [*arguments, *self.options]).result()
        return RunFolder(run.path)

    def tune(self, method: str, option: str, fixed: Settings) -> Settings:
        """Widen the range until the best value on dev has a worse one on either side."""
        ladder, scores = LADDERS[option], dict[int, float]()
        best = FIRST_STEPS[option]
        while due := [s for s in (best, best - 1, best + 1) if s >= 0 and s not in scores]:
            for step in due:
                run = self.run(self.treebanks[0], method, fixed | {option: ladder(step)}, SEEDS[0])
                scores[step] = run.summary["val/las"]
            best = max(scores, key=scores.__getitem__)
        tried = ", ".join(f"{ladder(step):g}: {100 * scores[step]:.2f}" for step in sorted(scores))
        print(f"{self.share:g} of train, {method}, dev LAS by {option}: {tried}", flush=True)
        return fixed | {option: ladder(best)}

    def runs(self) -> Runs:
        chosen = {method: self.tune(method, "input_dropout", {}) for method in BASELINES}
        # With no noise and no KL it would be `mlp`, so it takes the dropout that suits that.
        chosen[CLAIMED] = self.tune(CLAIMED, "beta", chosen["mlp"])
        with ThreadPoolExecutor() as threads:
            started = {
                (t, method): [threads.submit(self.run, t, method, own, seed) for seed in SEEDS]
                for t in self.treebanks
                for method, own in chosen.items()
            }
        return {key: [run.result() for run in seeds] for key, seeds in started.items()}


def tabulate(found: dict[float, Runs], path: Path) -> None:
    """Test LAS of the claimed method minus each baseline's, over seeds and sentences."""
    rows = []
    for share, runs in found.items():
        for (treebank, method), seeds in runs.items():
            if method != CLAIMED:
                claimed = runs[treebank, CLAIMED]
                tested = compare([run.path for run in seeds], [run.path for run in claimed])
                las = tested[tested.measure == "las"].iloc[0]
                rows.append(
                    {"share": share, "treebank": Path(treebank).name, "baseline": method}
                    | {"i_xt": fmean(run.summary["test/i_xt"] for run in claimed)}
                    | {"claimed_las": 100 * fmean(run.summary["test/las"] for run in claimed)}
                    | {"baseline_las": 100 * fmean(run.summary["test/las"] for run in seeds)}
                    | {key: 100 * las[key] for key in _DIFFERENCE}
                    | {"p_value": las.p_value}
                )
    table = DataFrame(rows)
    table["q_value"] = false_discovery_control(table.p_value)
    table.to_csv(path, index=False)
    print(table.round(3).to_string(index=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("treebanks", nargs="+")
    parser.add_argument("--parallel", type=int, default=1, help="runs at one time")
    given, options = parser.parse_known_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(given.parallel, context) as processes, ThreadPoolExecutor() as threads:
        studies = [Study(given.folder, given.treebanks, s, options, processes) for s in SHARES]
        found = dict(zip(SHARES, threads.map(Study.runs, studies), strict=True))
    tabulate(found, given.folder / "claim.csv")


if __name__ == "__main__":
    main()
