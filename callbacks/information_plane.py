"""A run's path through the information plane, and where its finished model stands in it."""

import logging
from collections.abc import Mapping
from typing import Any

from lightning import LightningModule, Trainer

from callbacks.analysis import ParserAnalysis
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from lightning_modules.backlog import Owed
from udlens._util.errors import require_at_least
from udlens._util.tables import Row
from udlens.bottleneck import evaluation
from udlens.figures.information import FINAL, TRAINING, information_plane
from udlens.results.measures import chart_title

log = logging.getLogger(__name__)

_AXES = ("i_xt", "i_context", "h_y", "h_y_slack", "i_yt", "i_yt_low", "i_yt_high")


def plane_point(module: ParserModule, results: Mapping[str, float] = {}) -> dict[str, float]:
    """The information figures and headline scores of `results`, or of the latest validation."""
    score, results = module.heads[0].score, results or module.results
    keys = (*_AXES, score, f"{score}_sampled")
    return {key: results[f"val/{key}"] for key in keys if f"val/{key}" in results}


class InformationPlane(ParserAnalysis):
    """Chart I(Y;T) and the score against I(X;T) and the contextual term, at each validation.

    Args:
        train_words: Also measure the finished model on about this many words of train, for
            curves of train beside held-out ones.
        tighten: Try the tighter estimate of I(Y;T) at any rate, and log both. By default it is
            tried only where it is likely to be the higher.
    """

    def __init__(self, train_words: int = 0, tighten: bool = False) -> None:
        require_at_least(0, train_words=train_words)
        self.train_words, self.tighten = train_words, tighten
        self.rows: list[dict[str, float]] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        module_of(pl_module, ParserModule).tighten |= self.tighten

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            self.rows = []

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, ParserModule)
        if module.validating_in_training:
            self._add_row(module, trainer.current_epoch)
        super().on_validation_end(trainer, pl_module)

    def on_results_completed(self, module: ParserModule, owed: Owed) -> None:
        self._add_row(module, owed["epoch"])

    def _add_row(self, module: ParserModule, epoch: int) -> None:
        if {"i_xt", "i_yt"} <= (point := plane_point(module)).keys():
            self.rows.append({"epoch": epoch + 1} | point)

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        if (self.tighten or self.train_words) and not data.treebank.train:
            log.warning(
                "--plane.tighten and --plane.train_words are skipped: %s has no train.",
                data.treebank.name,
            )
        elif self.tighten and not module.finished.can_tighten:
            log.warning("--plane.tighten is skipped: it needs a target that udlens has built in.")
        if self.train_words and data.treebank.train:
            columns = module.finished.measure("train", module.tightens, self.train_words)
            results = evaluation.summarise(module.heads, columns)
            results["words"] = round(columns["words"].sum().item())
            reporter.summarise({f"train/{key}": value for key, value in results.items()})
        if self.rows:  # there are none for a deterministic bottleneck, or with no training
            final = module.results
            if module.trainer.state.fn != "validate":
                reporter.summarise(final := module.finished_results())
            self._draw(module.heads[0].score, plane_point(module, final), reporter)

    def _draw(self, score: str, final: dict[str, float], reporter: Outputs) -> None:
        rows: list[Row] = [{"stage": TRAINING, **row} for row in self.rows]
        rows.append({"stage": FINAL, **final})
        reporter.table("information_plane", rows)
        reporter.figure("information_plane", information_plane(rows, score))
        limits = f". At most I(X;T), and at most H(Y) = {self.rows[-1]['h_y']:.2f}"
        for name, y, note in (("i_yt", "i_yt", limits), (score, f"{score}_sampled", "")):
            for x in (rate for rate in ("i_xt", "i_context") if rate in final):
                title = f"During training: {chart_title(f'val/{x}', f'val/{y}')}{note}"
                reporter.chart(f"{name}_vs_{x}", self.rows, x, y, title)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = list(state_dict["rows"])
