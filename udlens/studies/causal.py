"""Edits of a running language model, which show at which layers it uses a feature."""

from udlens._util.measure import Measure, count, share
from udlens.studies.entry import Entry, Idle, Option, Plot, of_contrasts

CAUSAL = Entry(
    task="causal",
    title="Read and used",
    description="While {models} ran, one word's vector was edited, such as to make a singular "
    "subject plural. This shows at which layers the model uses that feature for agreement.",
    reads="contrasts",
    study="udlens.usage.interventions:Interventions",
    settings="udlens.usage.interventions:EditSettings",
    idle=[
        Idle(
            "das_steps das_batch das_learning_rate",
            "das is not among --model.methods",
            lambda model: "das" not in model["methods"],
            switch="model.methods",
        ),
        Idle(
            "stream ranking_words",
            "--model.silenced is empty",
            lambda model: not model["silenced"],
            switch="model.silenced",
        ),
    ],
    command=of_contrasts(
        "intervene",
        "find the layers at which a language model uses a feature",
        Option("model.methods", "NAME", "of swap, means, probe, das and erase", several=True),
        max_pairs=200,
    ),
    measures={
        "pairs": count("Pairs edited", "Half of them have either value of the feature."),
        "accuracy": share(
            "Unedited accuracy", "Pairs in which the model prefers the right form at the target."
        ),
        "readable": share(
            "Readable",
            "A linear probe's accuracy for the feature at the controller, at its best layer.",
        ),
        "effect": Measure(
            "Largest effect",
            "nats",
            "The most that an edit at the controller lowers the margin, beyond what its control "
            "does.",
        ),
    },
    headlines="(?!pairs)",
    figures={
        "read_and_used": Plot(
            "udlens.figures.usage:interventions_figure", ["interventions"], shows_words=False
        ),
        "silencing": Plot(
            "udlens.figures.usage:silencing_figure", ["silencing"], shows_words=False
        ),
    },
    section="udlens.report.usage:usage_section",
    shown_tables=["interventions"],
)
