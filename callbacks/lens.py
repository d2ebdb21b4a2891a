"""The tables and figures of a finished lens."""

from callbacks.analysis import Analysis
from callbacks.outputs import Outputs
from datamodules.lens import LensDataModule
from lightning_modules.lens import LensModule
from udlens.figures.lens import layers_figure, top_units_figure
from udlens.lens.ablation import ablation_rows
from udlens.lens.examples import LensExamples
from udlens.lens.scores import layer_rows
from udlens.lens.units import UnitSettings, unit_rows
from udlens.stats.significance import ALPHA

_UPLOADED_UNITS = 200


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

    def analyse(self, module: LensModule, data: LensDataModule, reporter: Outputs) -> None:
        counts = module.dev_counts()
        rows = layer_rows(module.network, counts, counts.best_logit_scale())
        reporter.table("layers", rows)
        reporter.figure("layers", layers_figure(rows))
        for target in module.network.labels:
            own = [row for row in rows if row["target"] == target]
            for column in ("score", "beyond_word"):
                title = f"{target}: {column} by layer"
                reporter.chart(f"{column}_by_layer/{target}", own, "layer", column, title)
        if self.units:
            ranking = module.data.examples("train" if data.treebank.train else "dev")
            self._units(module, ranking, reporter)

    def _units(self, module: LensModule, ranking: LensExamples, reporter: Outputs) -> None:
        network, units, top = module.network, [], []
        for target in network.labels:
            if own := unit_rows(ranking, network.sizes.layers, target, self.settings):
                units += own
                top += own[:_UPLOADED_UNITS]
                found = sum(float(row["q_value"]) <= ALPHA for row in own)
                reporter.summarise({f"lens/significant_units/{target}": found})
        if units:
            reporter.table("units", units, upload=False)
            reporter.table("top_units", top)
            reporter.figure("top_units", top_units_figure(top))
            dev = module.data.examples("dev")
            reporter.table("unit_ablation", ablation_rows(network, dev, units))
