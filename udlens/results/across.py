"""Tables over many runs: a model's checkpoints, and probes of one language scored on another."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from udlens._util.errors import UdlensError
from udlens._util.files import read_json
from udlens._util.tables import Row, grouped
from udlens.results.run import SEED, Run

#: The key of a hash of a step's model, data and options: in its `run.json`, and in `series.json`.
MADE_FROM = "made_from"
_STEP_FOLDER = re.compile(r"(?:stage-([0-9]+)-)?step-([0-9]+)")


class Step(NamedTuple):
    """A moment in training. Where there are stages, each may count its steps anew."""

    stage: int | None
    number: int

    @property
    def folder(self) -> str:
        return ("" if self.stage is None else f"stage-{self.stage}-") + f"step-{self.number}"

    def columns(self) -> Row:
        return ({} if self.stage is None else {"stage": self.stage}) | {"step": self.number}

    def __str__(self) -> str:
        return f"step {self.number:,}" + ("" if self.stage is None else f" of stage {self.stage}")


def _place_of(run: Run) -> str:
    return str(run.settings.get("data.embeddings") or "").rstrip("/")


def model_of(run: Run) -> str:
    """The last part of the name or folder of the model that a run read."""
    return _place_of(run).rpartition("/")[2]


def model_names(runs: Sequence[Run]) -> dict[Run, str]:
    """A name for each run's model, with as much of its path as tells it from the other models.

    A model is known by its content, where its run recorded that. So a copy has the name of the
    original, and the several models that one folder has held get the starts of their hashes.
    """
    models = grouped(runs, lambda run: run.info.get("revision") or _place_of(run))
    places = {model: _place_of(own[0]) for model, own in models.items()}
    names: dict[Run, str] = {}
    for model, place in places.items():
        parts, others = place.split("/"), {*places.values()} - {place}
        ends = ("/".join(parts[start:]) for start in reversed(range(len(parts))))
        name = next((e for e in ends if not any(f"/{o}".endswith(f"/{e}") for o in others)), place)
        revisions = [other for other, at in places.items() if at == place != other]
        shown = f"{name} ({model[:6]})" if model != place and len(revisions) > 1 else name
        names |= dict.fromkeys(models[model], shown)
    return names


def layer_table(run: Run, split: str = "val") -> list[Row]:
    """A lens's row for each target and layer, on `val` or `test`."""
    return run.table("layers" if split == "val" else "test_layers", ["layer", "score"], ["target"])


def _whole(row: Row) -> Row:
    """Counts as they were written."""
    counts = ("layer", "best", "units_read", "whitened", "pairs")
    return {key: int(value) if key in counts else value for key, value in row.items()}


def _is_listed(run: Run, record: Path) -> bool:
    """A record that lists no runs, as when it is damaged, leaves none out."""
    try:
        return run.info.get(MADE_FROM) in read_json(record)[MADE_FROM]
    except (UdlensError, LookupError, TypeError):
        return True


def series_among(runs: Sequence[Run]) -> dict[Path, dict[Run, Step]]:
    """The finished runs of each folder that `udlens series` wrote, with their steps in order.

    A run that the latest command left out, as when its checkpoint has gone, is no part of it.
    """
    found: dict[Path, dict[Run, Step]] = {}
    for run in (run for run in runs if run.finished):
        path = run.folders[0].path.resolve()
        named, record = _STEP_FOLDER.fullmatch(path.parent.name), path.parent.parent / "series.json"
        if named and record.exists() and _is_listed(run, record):
            step = Step(int(named[1]) if named[1] else None, int(named[2]))
            found.setdefault(record.parent, {})[run] = step
    return {at: dict(sorted(own.items(), key=lambda pair: pair[1])) for at, own in found.items()}


def series_rows(lenses: Mapping[Step, Run]) -> list[Row]:
    """Each step's table by layer, on test if all have it."""
    on_test = all(layer_table(run, "test") for run in lenses.values())
    return [
        step.columns() | {"split": "test" if on_test else "dev"} | _whole(row)
        for step, run in lenses.items()
        for row in layer_table(run, "test" if on_test else "val")
    ]


def series_pair_rows(judged: Mapping[Step, Run]) -> list[Row]:
    return [
        step.columns() | _whole(row)
        for step, run in judged.items()
        for row in run.table("pair_layers", ["layer", "accuracy"], ["phenomenon"])
    ]


def matrices_among(runs: Sequence[Run]) -> dict[Path, list[Run]]:
    """The runs of each folder that `udlens matrix` wrote."""
    folders = grouped(runs, lambda run: run.folders[0].path.resolve().parent)
    return {folder: own for folder, own in folders.items() if (folder / "matrix.json").exists()}


def best_rows(lens: Run) -> list[Row]:
    """On test, a row for each target at the layer that dev chose."""
    return [row for row in layer_table(lens, "test") if row.get("best")]


def cell_rows(lens: Run) -> list[Row]:
    """What a matrix says of one lens on one test."""
    rows = []
    for row in best_rows(lens):
        figures = {key: row[key] for key in ("target", "layer", "score", "score_low", "score_high")}
        counts = {
            key: lens.summary.get(f"test/{key}/{row['target']}")
            for key in ("unseen_labels", "unseen_words")
        }
        about = {"words": lens.summary.get("test/words"), "seed": lens.settings.get(SEED)}
        rows.append(_whole(figures) | counts | about)
    return rows
