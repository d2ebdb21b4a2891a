"""The run folder as a Lightning logger: `metrics.csv` during training, `summary.json` after."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from udlens.stats.limits import rests_on_entropy
from udlens.storage.runs import RunFolder, write_table


def counted_from_one(metrics: Mapping[str, float], step: int | None) -> dict[str, float]:
    """A row that says how many epochs and steps were done, where Lightning gives their indices."""
    row = {"epoch": round(metrics["epoch"]) + 1} if "epoch" in metrics else {}
    row |= {} if step is None else {"step": step + 1}
    return row | {key: value for key, value in metrics.items() if key not in row}


def _in_order(row: Mapping[str, float]) -> dict[str, float]:
    """The figures of H(Y) stand last, so that the columns do not depend on when those came."""
    return {key: row[key] for key in sorted(row, key=lambda k: k if rests_on_entropy(k) else "")}


def finite(values: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in values.items() if not isinstance(v, float) or math.isfinite(v)}


class RunLogger(Logger):
    """Values that are logged at one step of one epoch share a row."""

    def __init__(self, run_dir: str | Path, version: str = "") -> None:
        super().__init__()
        self.folder, self._version = RunFolder(Path(run_dir)), version
        self.history: list[dict[str, float]] = []
        #: Set for `validate` and `test`, whose figures are no part of a learning curve.
        self.final = False

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return self._version

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    @property
    def log_dir(self) -> str:
        return self.save_dir

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """`config.yaml` has them, with all other options."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.final:
            self.summarise({key: value for key, value in metrics.items() if key != "epoch"})
            return
        row = counted_from_one(metrics, step)
        if (place := self._place_of(row)) is None:
            self.history.append(_in_order(row))
        else:
            self.history[place] = _in_order(self.history[place] | row)
        if "epoch" in row:  # others, such as a learning rate at every step, wait for the next
            write_table(self.folder.path / "metrics.csv", self.history)

    def _place_of(self, row: Mapping[str, float]) -> int | None:
        """The latest row if it has this epoch and step, or an earlier one that lacks H(Y)."""
        late, count = set(filter(rests_on_entropy, row)), len(self.history)
        for place in reversed(range(0 if late else max(0, count - 1), count)):
            old = self.history[place]
            if all(old.get(key) == row.get(key) for key in ("epoch", "step")):
                return place if place == count - 1 or late - old.keys() else None
        return None

    @rank_zero_only
    def summarise(self, values: Mapping[str, Any]) -> None:
        self.folder.update("summary", finite(values))
