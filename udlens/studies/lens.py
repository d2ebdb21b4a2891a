"""Linear probes on every layer, and the PDI of every unit."""

from udlens.studies.entry import (
    DICTIONARY_DIR,
    LAYERS,
    TREEBANK,
    Command,
    Entry,
    Idle,
    Option,
    Plot,
)

_BY_LAYER = "udlens.figures.lens:layers_figure"

LENS = Entry(
    task="lens",
    title="Lens",
    description="Each layer of {models} was probed for {targets}, to see what can be read from it.",
    reads="samples",
    study=None,
    idle=[
        Idle(
            "occurrences max_types bins permutations",
            "units are not ranked",
            lambda lens: not lens["units"],
            switch="lens.units",
        )
    ],
    command=Command(
        "probe",
        "find what can be read from each layer and unit of a model",
        "a transformer by name or folder, or any other encoder",
        [TREEBANK],
        [
            Option(
                "model.targets",
                "NAME",
                "such as xpos or feats:Case (default: tree upos)",
                several=True,
            ),
            LAYERS,
            Option("data.stream", "STREAM", "residual (the default), feed_forward or attention"),
            DICTIONARY_DIR,
            Option("data.control", None, "also probe the model with random weights"),
            Option("data.max_words", "N", "the most words of train to read (default: 50000)"),
        ],
    ),
    headlines="$",  # none, since its scores on dev and test stand for it
    figures={
        "layers": Plot(_BY_LAYER, ["layers"], shows_words=False),
        "test_layers": Plot(_BY_LAYER, ["test_layers"], shows_words=False),
        "top_units": Plot("udlens.figures.lens:top_units_figure", ["top_units"]),
    },
    long_tables={"units": None},
    section="udlens.report.layers:layers_section",
    lines=[("layers", "layer", y, "target") for y in ("score", "information", "beyond_word")],
)
