"""A run's path through the information plane, and where its finished model stands in it."""

import logging
from typing import Any

from lightning import LightningModule, Trainer

from callbacks.analysis import Analysis, after_training_validation
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import require_at_least
from udlens.bottleneck import evaluation
from udlens.bottleneck.evaluation import measure_split
from udlens.bottleneck.transition_bound import TransitionBound
from udlens.figures.information import information_plane
from udlens.results.measures import chart_title

log = logging.getLogger(__name__)

_AXES = ("i_xt", "i_context", "h_y", "i_yt", "i_yt_low", "i_yt_high")


def plane_point(module: ParserModule) -> dict[str, float]:
    """The latest validation's information figures and headline scores."""
    score = module.heads[0].score
    keys = (*_AXES, score, f"{score}_sampled")
    return {key: module.results[f"val/{key}"] for key in keys if f"val/{key}" in module.results}


class InformationPlane(Analysis[ParserModule, ParserDataModule]):
    """Chart I(Y;T) and the score against I(X;T) and the contextual term, at each validation.

    Args:
        train_words: Also measure the finished model on about this many words of train, for
            curves of train beside held-out ones.
        tighten: Also read the finished model's sampled tags with the transition model of trees,
            and report its I(Y;T) if it is the higher on dev, as it is at low rates.
    """

    module_type = ParserModule

    def __init__(self, train_words: int = 0, tighten: bool = False) -> None:
        require_at_least(0, train_words=train_words)
        self.train_words, self.tighten = train_words, tighten
        self.rows: list[dict[str, float]] = []
        self._bound: TransitionBound | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            self.rows = []

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = module_of(pl_module, ParserModule)
        point = plane_point(module)
        if after_training_validation(trainer) and "i_xt" in point and "i_yt" in point:
            self.rows.append({"epoch": trainer.current_epoch + 1} | point)
        super().on_validation_end(trainer, pl_module)
        if trainer.state.fn != "fit":
            self._report_tightened(module, "val", "dev", module.by_sentence)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_test_end(trainer, pl_module)
        module = module_of(pl_module, ParserModule)
        self._report_tightened(module, "test", "test", module.by_sentence)

    def analyse(self, module: ParserModule, data: ParserDataModule, reporter: Outputs) -> None:
        self._bound = None
        if (self.tighten or self.train_words) and not data.treebank.train:
            log.warning(
                "--plane.tighten and --plane.train_words are skipped: %s has no train.",
                data.treebank.name,
            )
        else:
            if self.tighten:
                self._fit_bound(module, data)
            if self.train_words:
                self._report_train(module, data, reporter)
        if self.rows:  # there are none for a deterministic bottleneck, or with no training
            self._draw(module.heads[0].score, reporter)

    def _fit_bound(self, module: ParserModule, data: ParserDataModule) -> None:
        if not TransitionBound.suits(module.network):
            log.warning("--plane.tighten is skipped: it needs the tree among the targets.")
            return
        _, dev = measure_split(module.network, module.examples("dev"), data.parts, "dev")
        train = module.examples("train")
        self._bound = TransitionBound(
            module.network, data.parts, train, module.examples("dev"), dev
        )
        if module.trainer.state.fn == "fit":
            self._report_tightened(module, "val", "dev", dev)

    def _report_tightened(
        self, module: ParserModule, prefix: str, split: str, columns: evaluation.Columns
    ) -> None:
        if self._bound is None:
            return
        spans = module.data.spans(split) if len(module.data.parts) > 1 else {}
        results = self._bound.results(module.examples(split), columns, spans=spans)
        evaluation.warn_if_impossible(evaluation.summarise(module.heads, columns) | results)
        Reporter.of(module.trainer).summarise({f"{prefix}/{k}": v for k, v in results.items()})

    def _report_train(
        self, module: ParserModule, data: ParserDataModule, reporter: Outputs
    ) -> None:
        train = module.examples("train")
        sentences, columns = measure_split(
            module.network, train, data.parts, "train", self.train_words
        )
        results = evaluation.summarise(module.heads, columns)
        if self._bound:
            results |= self._bound.results(train, columns, self.train_words)
        results["words"] = sum(map(len, sentences))
        reporter.summarise({f"train/{key}": value for key, value in results.items()})

    def _draw(self, score: str, reporter: Outputs) -> None:
        reporter.table("information_plane", self.rows)
        reporter.figure("information_plane", information_plane(self.rows, score))
        limits = f". At most I(X;T), and at most H(Y) = {self.rows[-1]['h_y']:.2f}"
        for name, y, note in (("i_yt", "i_yt", limits), (score, f"{score}_sampled", "")):
            for x in ("i_xt", "i_context"):
                title = chart_title(f"val/{x}", f"val/{y}") + note
                reporter.chart(f"{name}_vs_{x}", self.rows, x, y, title)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = list(state_dict["rows"])
