"""The tables and figures of a finished lens."""

import logging

from lightning import Callback, LightningModule, Trainer

from callbacks.analysis import Analysis
from callbacks.modules import module_of
from callbacks.outputs import Outputs
from callbacks.reporter import Reporter
from datamodules.lens import LensDataModule
from lightning_modules.lens import LensModule
from udlens._util.devices import evaluating_on
from udlens._util.grouping import grouped
from udlens.figures.lens import layers_figure, top_units_figure
from udlens.probing.ablation import ablation_rows
from udlens.probing.examples import LensExamples
from udlens.probing.tables import layer_rows, split_tables, table_name
from udlens.probing.units import UnitSettings, count_rows, unit_rows
from udlens.results.measures import PREFIXES

log = logging.getLogger(__name__)

_UPLOADED_UNITS = 200


def _report_split(module: LensModule, split: str, reporter: Outputs) -> None:
    network, data, counts = module.network, module.data, module.counts(split)
    tables = split_tables(network, counts, data.sentences(split))
    if len(data.parts) > 1:
        tables["layers_by_treebank"] = [
            {"treebank": name, **row}
            for name, span in data.spans(split).items()
            for row in layer_rows(network, counts.of(span))
        ]
    for name, rows in tables.items():
        reporter.table(table_name(name, split), rows)
    reporter.figure(table_name("layers", split), layers_figure(tables["layers"]))
    for target, own in grouped(tables["layers"], lambda row: row["target"]).items():
        for column in (name for name in ("score", "beyond_word") if name in own[0]):
            name, title = table_name(f"{column}_by_layer", split), f"{target}: {column} by layer"
            reporter.chart(f"{name}/{target}", own, "layer", column, f"{title}, on {split}")
    by_target = grouped(tables["unseen_labels"], lambda row: row["target"])
    for target in network.labels:
        unseen = by_target.get(target, [])
        figures = {"labels": len(unseen), "words": sum(int(row["words"]) for row in unseen)}
        reporter.summarise(
            {f"{PREFIXES[split]}/unseen_{k}/{target}": n for k, n in figures.items()}
        )
        if unseen:
            message = "%s on %s: labels that train lacked: %d. Their words count as wrong: %d."
            log.info(message, target, split, *figures.values())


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
        occurrences: A word type's value is the mean of this many of its occurrences.
        max_types: The most word types to draw.
        bins: Of equal size, for each unit.
        permutations: The fewest shuffles of the labels behind a unit's p-value.
    """

    module_type = LensModule

    def __init__(
        self,
        units: bool = True,
        occurrences: int = UnitSettings.occurrences,
        max_types: int = UnitSettings.max_types,
        bins: int = UnitSettings.bins,
        permutations: int = UnitSettings.permutations,
    ) -> None:
        self.units = units
        self.settings = UnitSettings(occurrences, max_types, bins, permutations)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _report_evaluation(trainer, pl_module, "test")
        super().on_test_end(trainer, pl_module)

    def analyse(self, module: LensModule, data: LensDataModule, reporter: Outputs) -> None:
        if not data.treebank.dev:
            return
        _report_split(module, "dev", reporter)
        if self.units:
            ranking = module.data.examples("train" if data.treebank.train else "dev")
            self._units(module, ranking, reporter)

    def _units(self, module: LensModule, ranking: LensExamples, reporter: Outputs) -> None:
        network, layers = module.network, module.network.sizes.layers
        by_target = [unit_rows(ranking, layers, target, self.settings) for target in network.labels]
        if not (units := [unit for own in by_target for unit in own]):
            return
        counts = count_rows(ranking, layers, units, self.settings)
        for target, own in grouped(counts, lambda row: row["target"]).items():
            for column in (name for name in own[0] if name.startswith("significant")):
                key = f"lens/{column.replace('significant', 'significant_units')}/{target}"
                reporter.summarise({key: sum(int(row[column]) for row in own)})
        top = [unit for own in by_target for unit in own[:_UPLOADED_UNITS]]
        reporter.table("units", units, upload=False)
        reporter.table("unit_counts", counts)
        reporter.table("top_units", top)
        reporter.figure("top_units", top_units_figure(top))
        reporter.table("unit_ablation", ablation_rows(network, module.data.examples("dev"), units))
