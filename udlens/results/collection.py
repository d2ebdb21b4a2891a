"""From folders on disk to runs. A damaged folder costs a notice, and never the other runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path

from udlens._util.errors import UdlensError, first_line
from udlens._util.tables import grouped
from udlens.results.comparison import natural_order
from udlens.results.run import Run, settings_of
from udlens.storage.migrations.information import old_splits, todays_entropies
from udlens.storage.migrations.runs import migrate_run
from udlens.storage.runs import FILES, WARNINGS, RunFolder

_REQUIRED = {"task": str, "method": str, "treebank": str, "fingerprints": dict}
_OPTIONAL = {
    "format_version": int,
    "origin": dict,
    "score": str,
    "targets": list,
    "weights": str,
    "training": dict,
    "layers": list,
    "versions": dict,
    "later_commands": list,
    FILES: dict,
    WARNINGS: list,
}
#: A later evaluation may give these anew and still score the same thing.
_MAY_CHANGE = (
    "data.treebank", "data.embeddings", "data.base_url", "data.release", "data.batch_words",
    "data.num_workers", "data.layer",
)  # fmt: skip


@dataclass
class Results:
    """The runs that `read_results` found, and what it had to leave out."""

    runs: list[Run]
    #: One sentence for each folder that was left out.
    skipped: list[str]

    @property
    def notices(self) -> list[str]:
        """What was left out so far: whole folders, and the files that runs failed to read."""
        return self.skipped + [
            f"{path} is left out: {cause}."
            for run in self.runs
            for path, cause in (dict.fromkeys(run.missing, "it is missing") | run.faults).items()
        ]


def read_results(folders: Iterable[str | Path], correct: bool = True) -> Results:
    """Read the runs under some folders, at any depth, to get at their tables and histories.

    With `correct`, an old I(Y;T) is corrected wherever its data is at hand.
    """
    roots = [Path(folder).expanduser() for folder in folders]
    found: dict[Path, RunFolder] = {}
    for root in roots:
        if not root.is_dir():
            raise UdlensError(f"there is no folder {root}")
        for file in sorted([*root.rglob("run.json"), *root.rglob("summary.json")]):
            found.setdefault(file.parent.resolve(), RunFolder(file.parent))
    whole, skipped = [], []
    for folder in found.values():
        try:
            if _is_run(folder):
                migrate_run(folder)
                whole.append(folder)
        except (UdlensError, OSError, RecursionError) as error:
            skipped.append(f"{folder.path} is skipped: {first_line(error)}.")
    if not whole:
        cure = skipped[0].removesuffix(".") if skipped else "give folders that udlens fit wrote"
        raise UdlensError(f"there is no run under {', '.join(map(str, roots))}; {cure}")
    runs = collect(whole)
    if correct:
        _correct(runs)
    return Results(runs, skipped)


def _is_run(folder: RunFolder) -> bool:
    """False for another tool's `run.json`, and an error for a damaged run of ours."""
    ours = any((folder.path / name).exists() for name in ("config.yaml", "best.ckpt"))
    try:
        info = folder.info
    except (AttributeError, TypeError):
        info = {}
    except UdlensError:
        if ours:
            raise
        return False
    if "format_version" not in info:
        if ours and (folder.path / "metrics.csv").exists():
            raise UdlensError("run.json is missing, or has no format_version")
        return False
    for key, kind in (_REQUIRED | _OPTIONAL).items():
        if not isinstance(info.get(key), kind) and (key in _REQUIRED or info.get(key) is not None):
            raise UdlensError(f"run.json has no valid {key}")
    if not isinstance(folder.summary, dict):
        raise UdlensError("summary.json holds no figures by name")
    for section in ("model", "data", "anneal", "pdi", "probes", "lens"):
        if not isinstance(folder.config.get(section, {}), dict):
            raise UdlensError(f"config.yaml has no valid {section} section")
    return True


def collect(folders: Sequence[RunFolder]) -> list[Run]:
    """Every training is a run. An evaluation joins the one run whose weights it scored.

    Ids are no proof of that: forks of a checkpoint share one, as do runs under one WANDB_RUN_ID.
    """
    root = Path(commonpath([folder.path.resolve().parent for folder in folders]))
    runs: list[Run] = []
    for folder in sorted(folders, key=lambda folder: bool(folder.info.get("evaluation"))):
        evaluation = folder.info.get("evaluation") and folder.info.get("weights")
        owners = [run for run in runs if _scores(folder, run)] if evaluation else []
        if len(owners) == 1:
            owners[0].folders.append(folder)
        else:
            runs.append(Run(folder.path.resolve().relative_to(root).as_posix(), [folder]))
    return sorted(runs, key=lambda run: natural_order(run.name))


def _scores(evaluation: RunFolder, run: Run) -> bool:
    """Whether an evaluation is of this run's weights, on the same words and at the same rate."""
    own = run.folders[0]
    if any(evaluation.info.get(k) != own.info.get(k) for k in ("weights", "fingerprints", "rate")):
        return False
    first, second = (settings_of(f.config) | f.summary for f in (own, evaluation))
    shared = [
        key
        for key in first.keys() & second.keys()
        if key.startswith(("model.", "data.", "val/words", "test/words")) and key not in _MAY_CHANGE
    ]
    return all(first[key] == second[key] for key in shared)


def _correct(runs: Sequence[Run]) -> None:
    """Weights from elsewhere bring their own labels, so today's H(Y) would not be theirs."""
    old = [run for run in runs if not run.origin and old_splits(run.stored)]
    for alike in grouped(old, lambda run: run.data).values():
        entropies = todays_entropies([run.folders[0] for run in alike])
        for run in alike:
            run.entropies = {s: entropies[s] for s in old_splits(run.stored) if s in entropies}
