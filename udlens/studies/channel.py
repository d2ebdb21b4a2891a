"""The channel, which shows how many nats of a layer a language model uses."""

from udlens._util.measure import Measure, count, share
from udlens.studies.entry import Entry, Idle, Option, Plot, of_contrasts


def _median(name: str, needed: str) -> Measure:
    return Measure(name, "nats a piece", f"The median, over the layers, of the rate {needed}.")


CHANNEL = Entry(
    task="channel",
    title="Nats used",
    description="Each layer of {models} was sent through a noisy channel, and the model ran on "
    "from there. This shows how much information the model itself needs for a behaviour.",
    reads="contrasts",
    study="udlens.channel.study:Channels",
    settings="udlens.channel.settings:ChannelSettings",
    idle=[
        Idle(
            "probe_words",
            "--model.targets is empty",
            lambda model: model["targets"] == [],
            switch="model.targets",
        )
    ],
    command=of_contrasts(
        "channel",
        "find how many nats of each layer a language model uses",
        Option(
            "model.rates",
            "R",
            "in nats a piece (default: doubling from 0.125 to 512)",
            several=True,
        ),
        max_pairs=200,
        phenomena="such as nsubj_Number or whole_prediction (default: all but that and Order)",
    ),
    measures={
        "pairs": count("Pairs measured", "They had no part in fitting the channel."),
        "accuracy": share(
            "Accuracy with no channel", "Pairs in which the right form is preferred."
        ),
        "used": _median("Nats used", "that the model needs, through the behaviour's channel"),
        "read": _median("Nats read", "that a linear probe needs, through the probe's channel"),
        "variance": _median(
            "Nats with no task", "that the model needs if the channel keeps variance"
        ),
    },
    # A summary has no nats that were never reached, so their mean over seeds would be too low.
    headlines="accuracy",
    figures={
        name: Plot(f"udlens.figures.{draw}", [table], shows_words=False, optional=["pairs"])
        for name, draw, table in (
            ("nats", "nats:nats_figure", "nats"),
            ("curves", "channel:curves_figure", "channel"),
            ("through", "channel:through_figure", "through"),
            ("crossed", "channel:crossed_figure", "crossed"),
        )
    },
    section="udlens.report.channel:channel_section",
    lines=[
        ("nats_lines", "layer", "log10_nats", "curve"),
        ("curve_lines", "log10_rate", "accuracy", "curve"),
        ("curve_lines", "log10_rate", "kl", "curve"),
    ],
    line_tables={
        "nats_lines": ("nats", "udlens.figures.nats:nats_lines"),
        "curve_lines": ("channel", "udlens.figures.channel:curve_lines"),
    },
    shown_tables=["nats", "channel", "through", "crossed"],
)
