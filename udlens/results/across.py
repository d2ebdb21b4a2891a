"""Tables over many runs: a model's checkpoints, and probes of one language scored on another."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from udlens._util.grouping import grouped
from udlens.pairs.scores import Row
from udlens.results.run import SEED, Run


def model_of(run: Run) -> str:
    """The last part of the name or folder of the model that a run read."""
    return str(run.settings.get("data.embeddings") or "").rstrip("/").rpartition("/")[2]


def layer_table(run: Run, split: str = "val") -> list[Row]:
    """A lens's row for each target and layer, on `val` or `test`."""
    return run.table("layers" if split == "val" else "test_layers", ["layer", "score"], ["target"])


def _whole(row: Row) -> Row:
    """Counts as they were written."""
    counts = ("layer", "best", "units_read", "pairs")
    return {key: int(value) if key in counts else value for key, value in row.items()}


def series_among(runs: Sequence[Run]) -> dict[Path, dict[Run, int]]:
    """The finished runs of each folder that `udlens series` wrote, with their steps in order."""
    found: dict[Path, dict[Run, int]] = {}
    for run in (run for run in runs if run.finished):
        folder = run.folders[0].path.resolve().parent
        step = folder.name.removeprefix("step-")
        if step.isdecimal() and (folder.parent / "series.json").exists():
            found.setdefault(folder.parent, {})[run] = int(step)
    return {at: dict(sorted(own.items(), key=lambda pair: pair[1])) for at, own in found.items()}


def series_rows(lenses: Mapping[int, Run]) -> list[Row]:
    """Each step's table by layer, on test if all have it."""
    on_test = all(layer_table(run, "test") for run in lenses.values())
    return [
        {"step": step, "split": "test" if on_test else "dev"} | _whole(row)
        for step, run in lenses.items()
        for row in layer_table(run, "test" if on_test else "val")
    ]


def series_pair_rows(judged: Mapping[int, Run]) -> list[Row]:
    return [
        {"step": step} | _whole(row)
        for step, run in judged.items()
        for row in run.table("pair_layers", ["layer", "accuracy"], ["phenomenon"])
    ]


def matrices_among(runs: Sequence[Run]) -> dict[Path, list[Run]]:
    """The runs of each folder that `udlens matrix` wrote."""
    folders = grouped(runs, lambda run: run.folders[0].path.resolve().parent)
    return {folder: own for folder, own in folders.items() if (folder / "matrix.json").exists()}


def matrix_rows(runs: Sequence[Run]) -> list[Row]:
    """For each lens that was scored on a test, a row for each target at the layer that it chose."""
    names = {str(r.info["fingerprints"].get("train"))[:6]: r.treebank for r in runs if not r.origin}
    rows = []
    for run in runs:
        source = run.treebank
        if found := re.fullmatch(r"(?:UD_)?(.*) \((\w+)\)", run.origin.get("trained_on", "")):
            source = names.get(found[2], found[1])
        for row in (row for row in layer_table(run, "test") if row.get("best")):
            where = {"model": model_of(run), "trained_on": source, "tested_on": run.treebank}
            figures = {
                key: row[key] for key in ("target", "layer", "score", "score_low", "score_high")
            }
            counts = {
                key: run.summary.get(f"test/{key}/{row['target']}")
                for key in ("unseen_labels", "unseen_words")
            }
            about = {"words": run.summary.get("test/words"), "seed": run.settings.get(SEED)}
            rows.append(where | _whole(figures) | counts | about)
    return rows
