"""The labels that sparse features stand for. `udlens probe --dictionary` starts it."""

from udlens._util.measure import Measure, count, share
from udlens.studies.entry import Entry, Plot

_FIGURES = "udlens.figures.dictionary"
_UNITS = {
    "features": "feature",
    "neurons": "neuron",
    "components": "principal component",
    "random": "random feature",
}

DICTIONARY = Entry(
    task="dictionary",
    title="Sparse features",
    description="The features of a sparse dictionary for {models} were tested for whether they "
    "stand for {targets}.",
    reads="words",
    study="udlens.features.study:FeatureStudy",
    settings="udlens.features.study:FeatureSettings",
    target="upos",
    measures={
        "variance_explained": share(
            "Variance explained", "How much a dictionary rebuilds, at the layer in brackets."
        ),
        "active": Measure("Active features", "", "The mean number that fire on a piece.", 1),
        "loss_recovered": share(
            "Loss recovered",
            "Where the model's loss lies with the dictionary spliced in: 0% at its loss with the "
            "mean vector there, and 100% at its own.",
        ),
        "significant": count(
            "Significant features", "Those whose PDI beats chance at a false discovery rate of 5%."
        ),
        **{
            f"f1_{basis}": share(
                f"F1 of one {unit}",
                f"Of a probe for one label on its best {unit}, on held-out lemmas. It is the mean "
                "over the labels, for the target and layer in brackets.",
            )
            for basis, unit in _UNITS.items()
        },
    },
    headlines="variance_explained|f1_",
    figures={
        "controls": Plot(
            f"{_FIGURES}:controls_figure", ["controls"], shows_words=False, optional=["dictionary"]
        ),
        "features": Plot(f"{_FIGURES}:features_figure", ["top_units"], optional=["dictionary"]),
    },
    long_tables={"units": None},
    section="udlens.report.dictionaries:dictionaries_section",
    lines=[("control_lines", "k", "f1", "curve")],
    line_tables={"control_lines": ("controls", f"{_FIGURES}:control_lines")},
    shown_tables=["dictionary", "controls", "unit_counts", "top_units"],
)
