"""Figures of a channel inside a model: what gets through it at each rate."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import shorten
from typing import Self

from matplotlib.figure import Figure

from udlens._util.errors import UdlensError
from udlens._util.measure import PERCENT, Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import Axis, Chart, Style
from udlens.figures.readings import Reading, dots_chart, series_of
from udlens.figures.style import BLACK, GREEN, GREY, ORANGE, PINK
from udlens.figures.usage import by_phenomenon, plot_wrapped
from udlens.results.run import is_number

RATE = Measure("Rate of the channel", "nats a piece")
ACCURACY = Measure("Accuracy", PERCENT, digits=1)
_KL = Measure(
    "KL from unedited", "nats", "How far the model's prediction is from that with no channel."
)
#: The key under which a report's rows have their `Run`, so that seeds make one point.
SEED_RUN = "seed_run"
#: By what a channel was fitted to.
STYLES = {
    "behaviour": Style("used: the model, through its channel"),
    "probe": Style("read: a probe, through its channel", ORANGE, dash=1),
    "variance": Style("control: a channel that keeps variance", GREY, dash=2),
    "arbitrary": Style("control: a channel for arbitrary words", PINK, dash=2),
}
#: What `tables/nats.csv` calls each.
COLUMNS = {kind: kind for kind in STYLES} | {"behaviour": "used", "probe": "read"}
_MEANINGS = {
    "behaviour": "One layer's vectors pass through a noisy channel, which was fitted to the "
    "behaviour on other sentences, and the model runs on from there. Both kinds of sentence are "
    "from all splits. The rate is the information that the channel lets through.",
    "probe": "The probe is linear, and reads the feature at the controlling word through a channel "
    "that was fitted to the probe.",
    "variance": "The channel that keeps variance only rebuilds the vectors, and knows no task.",
    "arbitrary": "The other control was fitted to the model's choice between two arbitrary words.",
}
THROUGH = (
    "Linear probes read a treebank's labels from what a noisy channel lets through of one layer. "
    "They are scored on held-out sentences. "
    f"One channel was fitted to the behaviour that is named. {_MEANINGS['variance']}"
)
CROSSED = (
    "The model's accuracy on one behaviour, when a layer's vectors pass through a noisy channel "
    "that was fitted to another. Each row names that other, with the rate in nats a piece. All "
    f"dots of a row are on the same pairs. {_MEANINGS['variance']}"
)
_CROSSING = {
    "accuracy": Style("through the other's channel", GREEN),
    "own_accuracy": Style("through its own channel"),
    "variance_accuracy": STYLES["variance"],
    "unedited_accuracy": Style("with no channel", BLACK, dash=1),
}
ACROSS, _MOST_ROWS = 3, 12


class NoisyReading(Reading):
    """Figures that were measured through a channel."""

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls("", [row[SEED_RUN] for row in rows if SEED_RUN in row], rows)

    @classmethod
    def along(cls, key: str, rows: Rows) -> list[Self]:
        return [cls.of(own) for _, own in sorted(grouped(rows, lambda row: row[key]).items())]

    def over(self, key: str) -> str:
        return super().over(key).replace("sentences", "sentences, with the channel's noise")


def by_behaviour(rows: Rows) -> dict[str, list[Row]]:
    """Joined tables of several models are kept apart, and never averaged as seeds are."""
    models = grouped(rows, lambda row: row["model"])
    return {
        f"{model}, {name}" if len(models) > 1 else name: own
        for model, members in models.items()
        for name, own in by_phenomenon(members).items()
    }


def at(rows: Rows, key: str, *values: object) -> list[Row]:
    return [row for row in rows if row[key] in values]


def spaced(rows: Rows, key: str, most: int) -> list[float]:
    """Evenly spaced values of a column: the middle one of each of so many parts."""
    values = sorted({row[key] for row in rows})
    parts = min(most, len(values))
    return [values[int((part + 0.5) * len(values) / parts)] for part in range(parts)]


def rate_axis(what: Measure, values: Sequence[float]) -> Axis:
    """Logarithmic from the power of ten under the least of the values, and linear down to 0."""
    least = min([1, *(value for value in values if value > 0)])
    return Axis(what, "rate", (0, 1.5 * max(values)), knee=10 ** math.floor(math.log10(least)))


def counted(rows: Rows) -> str:
    """What some figures were measured on. Seeds may differ in it."""
    for kind in ("words", "pairs", "sentences"):
        if sizes := sorted(NoisyReading.of(rows).values(kind)):
            return (
                f"{' to '.join(dict.fromkeys(f'{n:,.0f}' for n in (sizes[0], sizes[-1])))} {kind}"
            )
    return ""


def described(channels: Iterable[str]) -> str:
    present = {*channels}
    return " ".join(text for fitted_to, text in _MEANINGS.items() if fitted_to in present)


def measure_of(rows: Rows) -> tuple[str, Measure]:
    """The column by which one behaviour is measured."""
    return ("kl", _KL) if is_number(rows[0].get("kl")) else ("accuracy", ACCURACY)


def _against_rate(
    title: str, rows: Rows, key: str, y: Axis, styles: dict[str, Style], levels: dict[str, str]
) -> Chart:
    """`levels` gives the column of each, in the rows of the behaviour's own channel."""
    series = [
        series_of(NoisyReading.along("rate", at(rows, "fitted_to", kind)), "rate", key, style)
        for kind, style in styles.items()
    ]
    own = NoisyReading.of(fitted := at(rows, "fitted_to", "behaviour"))
    heights = {name: h for name, column in levels.items() if (h := own.mean(column)) is not None}
    x = rate_axis(RATE, [row["rate"] for row in rows])
    return Chart(f"{title} ({counted(fitted)})", x, y, series, heights)


def curve_charts(name: str, rows: Rows, layers: Sequence[float]) -> list[Chart]:
    """One behaviour's layers all have one scale, whichever of them are drawn."""
    key, what = measure_of(rows)
    ends = [v for end in ("", "_low", "_high") for v in NoisyReading.of(rows).values(key + end)]
    y = Axis(what, limits=(0, 1.05 * max(ends)) if key == "kl" else (min(ends) - 0.02, 1.02))
    levels = {"unedited model": "unedited_accuracy"}
    return [
        _against_rate(f"Layer {n:.0f}: {name}", at(rows, "layer", n), key, y, STYLES, levels)
        for n in layers
    ]


def through_charts(name: str, rows: Rows, layer: float) -> list[Chart]:
    y = Axis(replace(ACCURACY, name="The probe's accuracy"), limits=(0, 1.02))
    styles = STYLES | {"behaviour": Style("the behaviour's channel")}
    levels = {"with no channel": "unedited_accuracy", "the commonest label": "majority"}
    return [
        _against_rate(
            f"Layer {layer:.0f}: {target} through {name}", own, "accuracy", y, styles, levels
        )
        for target, own in grouped(at(rows, "layer", layer), lambda row: row["target"]).items()
    ]


def by_channel(rows: Rows) -> dict[str, NoisyReading]:
    """One behaviour's rows of `crossed` at one layer, by the other's channel and its rate."""
    return {
        f"{name}: rate {own.mean('rate'):g}": own
        for name, members in by_phenomenon(rows, "channel_").items()
        for own in NoisyReading.along("rate", members)
    }


def crossed_chart(name: str, rows: Rows, layer: float) -> Chart:
    others = by_channel(rows := at(rows, "layer", layer))
    readings = {
        style: {
            other: own if key == "accuracy" else replace(own, rows=[{"accuracy": own.mean(key)}])
            for other, own in others.items()
        }
        for key, style in _CROSSING.items()
    }
    title, x = f"Layer {layer:.0f}: {name} ({counted(rows)})", Axis(ACCURACY, limits=(0, 1.02))
    return dots_chart(title, x, "accuracy", readings)


def caption_of(title: str, rows: Rows, pairs: Rows, text: str, shown: Iterable[float] = ()) -> str:
    """It names the models and where their pairs are from, and says which layers are `shown`."""
    models, layers = dict.fromkeys(row["model"] for row in rows), {row["layer"] for row in rows}
    sources = (row.get(key) for row in pairs for key in ("treebank", "file"))
    data = ", ".join(dict.fromkeys(name for name in sources if isinstance(name, str)))
    if shown and {*shown} != layers:
        names = ", ".join(f"{layer:.0f}" for layer in sorted({*shown}))
        text += f" Layers shown, of the {len(layers)} that were measured: {names}."
    return f"{title}: {' and '.join(models)}{data and f' on {shorten(data, 120)}'}. {text}"


def _layers(rows: Rows, asked: Sequence[float] | None, most: int) -> Sequence[float]:
    measured = {row["layer"] for row in rows}
    if asked and not measured.issuperset(asked):
        known = ", ".join(f"{layer:.0f}" for layer in sorted(measured))
        raise UdlensError(f"layer {min({*asked} - measured)} was not measured; choose from {known}")
    return asked or spaced(rows, "layer", most)


def curves_figure(rows: Rows, pairs: Rows = (), layers: Sequence[int] | None = None) -> Figure:
    """Show how much of each behaviour is back at each rate, from `tables/channel.csv`.

    It draws the `layers`, or three that are evenly spaced. With the rows of `tables/pairs.csv`, it
    names its data.
    """
    charts, shown = [], list[float]()
    for name, own in by_behaviour(rows).items():
        shown += (chosen := _layers(own, layers, ACROSS))
        charts += curve_charts(name, own, chosen)
    text = described(row["fitted_to"] for row in rows)
    caption = caption_of("What is back at each rate", rows, pairs, text, shown)
    return _plot(charts, len(chosen) if 1 < len(chosen) < 5 else ACROSS, caption)


def through_figure(rows: Rows, pairs: Rows = (), layer: int | None = None) -> Figure:
    """Show what else probes read at a `layer`, or the middle one, from `tables/through.csv`."""
    shown = _layers(rows, None if layer is None else [layer], 1)
    each = [through_charts(name, own, *shown) for name, own in by_behaviour(rows).items()]
    caption = caption_of("What else gets through", rows, pairs, THROUGH, shown)
    return _plot([chart for own in each for chart in own], min(5, max(map(len, each))), caption)


def _plot(charts: list[Chart], columns: int, caption: str) -> Figure:
    columns = min(columns, len(charts))
    size = (3.1, 2.7) if columns > 1 else (5.4, 3.9)
    return plot_wrapped(charts, columns, size=size, caption=caption)


def crossed_figure(rows: Rows, pairs: Rows = (), layer: int | None = None) -> Figure:
    """Show each behaviour through the others' channels, from `tables/crossed.csv`.

    It draws a `layer`, or the middle one. With many channels, it shows fewer of the rates.
    """
    shown, others = (
        _layers(rows, None if layer is None else [layer], 1),
        by_phenomenon(rows, "channel_"),
    )
    caption = caption_of("Through another behaviour's channel", rows, pairs, CROSSED, shown)
    rows = at(rows, "rate", *spaced(rows, "rate", max(1, _MOST_ROWS // len(others))))
    charts = [crossed_chart(name, own, *shown) for name, own in by_behaviour(rows).items()]
    size = 5.6, 1.2 + 0.4 * max(len(chart.y.names) for chart in charts)
    return plot_wrapped(charts, min(2, len(charts)), size=size, bands=False, caption=caption)


def curve_lines(rows: Rows) -> list[Row]:
    """The middle layer's curves for W&B, whose panels have linear axes and one name a line."""
    return [
        {"curve": f"{name}, layer {row['layer']}: {row['fitted_to']}"}
        | {
            "log10_rate": math.log10(row["rate"]),
            "accuracy": row.get("accuracy"),
            "kl": row.get("kl"),
        }
        for name, own in by_behaviour(rows).items()
        for row in at(own, "layer", *spaced(own, "layer", 1))
        if row["rate"] > 0
    ]
