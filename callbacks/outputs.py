"""Scalars, tables and figures, sent to whatever loggers a Trainer has.

Tables and figures are also files in each logger's own folder, or in the Trainer's if none has one.
"""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from lightning import Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from callbacks.run_logger import RunLogger, finite
from callbacks.wandb_logger import send_chart, send_drawing, send_image, send_table, without_text
from udlens._util.files import atomic_write, write_json, write_text
from udlens._util.tables import Row
from udlens.storage.runs import write_table
from udlens.studies import STUDIES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

L = TypeVar("L", bound=Logger)
#: The figures that show words of the corpus. Every drawing is of a sentence.
_WITH_WORDS = {"activation", "hierarchy"} | {
    name for entry in STUDIES.values() for name, plot in entry.figures.items() if plot.shows_words
}


class Outputs:
    """Only the first process writes, so none of these methods is a collective."""

    #: Whether the user has asked that W&B get sentences and words too.
    uploads_text = False

    def __init__(self, trainer: Trainer | None) -> None:
        self.trainer = trainer

    def _loggers(self, kind: type[L]) -> list[L]:
        writing = self.trainer.loggers if self.trainer and self.trainer.is_global_zero else []
        return [logger for logger in writing if isinstance(logger, kind)]

    @property
    def _with_text(self) -> bool:
        callbacks = getattr(self.trainer, "callbacks", ())
        return any(isinstance(own, Outputs) and own.uploads_text for own in callbacks)

    @property
    def _folders(self) -> list[Path]:
        if not (self.trainer and self.trainer.is_global_zero):
            return []
        own = [logger.log_dir for logger in self.trainer.loggers if logger.log_dir]
        return [Path(folder) for folder in dict.fromkeys(own or [self.trainer.default_root_dir])]

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of the run folder's `metrics.csv`, if there is one."""
        return next((logger.history for logger in self._loggers(RunLogger)), [])

    def _monitor(self, values: Mapping[str, Any]) -> dict[str, float]:
        """Show the numbers among `values` to other callbacks, and give them back."""
        numbers = {key: value for key, value in values.items() if isinstance(value, int | float)}
        if self.trainer:
            self.trainer.callback_metrics.update(
                {key: torch.tensor(value, dtype=torch.float64) for key, value in numbers.items()}
            )
        return numbers

    @property
    def step(self) -> int:
        """The index of the latest step, as Lightning logs it at a validation."""
        return max(0, self.trainer.global_step - 1) if self.trainer else 0

    def scalars(self, values: Mapping[str, float]) -> None:
        """Add to the learning curves. Call it on every process if EarlyStopping is to read them."""
        numbers = self._monitor(values)
        epoch = self.trainer.current_epoch if self.trainer else 0
        for logger in self._loggers(Logger):
            logger.log_metrics({"epoch": epoch, **numbers}, self.step)

    def summarise(self, values: Mapping[str, Any]) -> None:
        """Figures of the finished model."""
        values = finite(values)
        numbers = self._monitor(values)
        for logger in self._loggers(Logger):
            if isinstance(logger, RunLogger):
                logger.summarise(values)
            elif isinstance(logger, WandbLogger):
                logger.experiment.summary.update(values)
            elif numbers:
                logger.log_metrics(numbers, self.step)

    def table(self, name: str, rows: Sequence[Row], upload: bool | Sequence[Row] = True) -> None:
        """`upload` says whether W&B gets it too, or which of its rows."""
        if not rows:
            return
        for folder in self._folders:
            write_table(folder / "tables" / f"{name}.csv", rows)
        self.upload(name, rows if upload is True else upload or ())

    def upload(self, name: str, rows: Sequence[Row]) -> None:
        """A table for W&B alone."""
        for logger in self._loggers(WandbLogger) if rows else ():
            send_table(logger, f"tables/{name}", rows if self._with_text else without_text(rows))

    def document(self, name: str, content: Any) -> None:
        """JSON under `tables/`, for what is not flat."""
        for folder in self._folders:
            write_json(folder / "tables" / f"{name}.json", content, indent=None)

    def figure(self, name: str, figure: "Figure") -> None:
        if not (paths := [folder / "figures" / f"{name}.png" for folder in self._folders]):
            return
        figure.savefig(image := io.BytesIO(), format="png")
        for path in paths:
            with atomic_write(path) as file:
                file.write(image.getvalue())
        upload = self._with_text or name not in _WITH_WORDS
        for logger in self._loggers(WandbLogger) if upload else ():
            send_image(logger, f"figures/{name}", paths[0])
        for board in self._loggers(TensorBoardLogger):
            board.experiment.add_figure(f"figures/{name}", figure, self.step, close=False)

    def drawing(self, name: str, svg: str) -> None:
        for folder in self._folders:
            write_text(folder / "figures" / f"{name}.svg", svg)
        for logger in self._loggers(WandbLogger) if self._with_text else ():
            send_drawing(logger, f"figures/{name}", svg)

    def chart(self, name: str, rows: Sequence[Row], x: str, y: str, title: str) -> None:
        """A W&B scatter chart, which overlays across runs."""
        for logger in self._loggers(WandbLogger) if rows else ():
            send_chart(logger, f"charts/{name}", rows, x, y, title)
