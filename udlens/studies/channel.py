"""The channel, which shows how many nats of a layer a language model uses."""

from udlens._util.measure import Measure, count
from udlens.studies.entry import Entry, Option, of_contrasts

CHANNEL = Entry(
    task="channel",
    title="Nats used",
    description="Each layer of {models} was sent through a noisy channel, and the model ran on "
    "from there. This shows how much information the model itself needs for a behaviour.",
    reads="contrasts",
    study="udlens.channel.study:Channels",
    settings="udlens.channel.settings:ChannelSettings",
    command=of_contrasts(
        "channel",
        "find how many nats of each layer a language model uses",
        Option("model.rates", "R", "in nats a piece (default: ten from 0.25 to 512)", several=True),
        max_pairs=200,
    ),
    measures={
        "pairs": count("Pairs measured", "They had no part in fitting the channel."),
        "accuracy": Measure("Unedited accuracy", goal="maximize"),
        "used": Measure("Nats used"),
        "read": Measure("Nats read"),
        "variance": Measure("Nats with no task"),
    },
    headlines="used|read",
    section="udlens.report.circuits:circuits_section",
)
