"""The tables and figures of a finished lens."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from callbacks.analysis import Analysis
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from callbacks.study import report_tables
from datamodules.lens import LensDataModule
from lightning_modules.lens import LensModule
from udlens._util.devices import evaluating_on
from udlens._util.tables import grouped
from udlens.probing import pipeline
from udlens.probing.pipeline import table_name
from udlens.probing.units import UnitSettings
from udlens.studies.lens import LENS


def _report_split(module: LensModule, split: str, reporter: Outputs) -> None:
    network, data = module.network, module.data
    treebanks = data.spans(split) if len(data.parts) > 1 else None
    counts, sentences = module.counts(split), data.sentences(split)
    tables = pipeline.split_tables(network, counts, split, sentences, treebanks)
    report_tables(LENS, tables, reporter)
    reporter.summarise(pipeline.split_summary(network, tables, split))
    by_target = grouped(tables[table_name("layers", split)], lambda row: row["target"])
    for target, rows in by_target.items():
        for column in (name for name in ("score", "beyond_word") if name in rows[0]):
            name, title = table_name(f"{column}_by_layer", split), f"{target}: {column} by layer"
            reporter.chart(f"{name}/{target}", rows, "layer", column, f"{title}, on {split}")


def _report_evaluation(trainer: Trainer, pl_module: LightningModule, split: str) -> None:
    if trainer.is_global_zero:
        with evaluating_on(pl_module.device):
            _report_split(module_of(pl_module, LensModule), split, Reporter.of(trainer))


class LayerTables(Callback):
    """After `validate` or `test`, that split's tables by layer and by relation."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            _report_evaluation(trainer, pl_module, "dev")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _report_evaluation(trainer, pl_module, "test")


class Lens(Analysis[LensModule, LensDataModule]):
    """Each layer's scores and information, and each unit's PDI for every label target.

    Args:
        units: Rank the units, and check the top ones by ablation.
        settings: The options of `udlens.lens.UnitSettings`.
    """

    module_type = LensModule

    def __init__(self, units: bool = True, **settings: Any) -> None:
        self.units, self.settings = units, UnitSettings(**settings)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _report_evaluation(trainer, pl_module, "test")
        super().on_test_end(trainer, pl_module)

    def analyse(self, module: LensModule, data: LensDataModule, reporter: Outputs) -> None:
        if not data.treebank.dev:
            return
        _report_split(module, "dev", reporter)
        if self.units:
            ranking = module.data.examples("train" if data.treebank.train else "dev")
            dev = module.data.examples("dev")
            tables = pipeline.unit_tables(module.network, ranking, dev, self.settings)
            reporter.summarise(pipeline.unit_summary(tables))
            report_tables(LENS, tables, reporter)
