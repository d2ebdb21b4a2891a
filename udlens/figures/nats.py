"""Read against used: by layer, the nats that bring a behaviour back.

Such a figure is infinite if no rate that was tried reaches it, and NaN if there is nothing to bring
back. Neither is ever drawn as a value, or left out of an average over seeds.
"""

import math
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows
from udlens.figures.channel import (
    ACROSS,
    COLUMNS,
    RATE,
    STYLES,
    NoisyReading,
    by_behaviour,
    caption_of,
    counted,
    described,
    rate_axis,
)
from udlens.figures.chart import INTERVAL_OVER, Axis, Chart, Point, Series
from udlens.figures.usage import plot_wrapped
from udlens.results.measures import LAYER
from udlens.stats.intervals import Interval

#: The headline's columns, and what the channel of each was fitted to.
HEADLINE = {COLUMNS[kind]: kind for kind in ("behaviour", "probe", "variance")}
#: How far apart the lines stand at a layer, so that none hides another's bar.
_SHIFT = 0.12


class Needed(NoisyReading):
    """The median of its seeds, with an interval that covers each one's."""

    def values(self, key: str) -> list[float]:
        cells = (row.get(key) for row in self.rows)
        return [cell if isinstance(cell, int | float) else math.nan for cell in cells]

    def mean(self, key: str) -> float | None:
        return None if math.isnan(median := float(np.median(self.values(key)))) else median

    def interval(self, key: str) -> Interval | None:
        lows, highs = self.values(f"{key}_low"), self.values(f"{key}_high")
        return None if np.isnan([*lows, *highs]).any() else (min(lows), max(highs))

    def number(self, nats: float) -> str:
        if math.isinf(nats):
            return f"> {self.mean('highest_rate'):g}"
        return f"{nats:,.0f}" if nats >= 10 else f"{nats:.2g}"

    def text(self, key: str) -> str:
        if (nats := self.mean(key)) is None:
            return ""
        ends = self.interval(key)
        if ends is None or math.isinf(ends[0]):
            return self.number(nats)
        return f"{self.number(nats)} [{', '.join(map(self.number, ends))}]"


def _lines(layers: list[Needed], key: str, shift: float, top: float) -> list[Series]:
    """A line never joins the layers on either side of one that has no value."""

    def point(own: Needed) -> Point:
        nats, ends = own.mean(key) or 0, own.interval(key)
        height = own.values("highest_rate")[0] if math.isinf(nats) else nats
        bar = (min(ends[0], height), min(ends[1], top)) if ends and ends[0] < top else None
        said = f"{own.text(key)} {RATE.unit}"
        place = own.values("layer")[0] + shift
        return Point(place, height, own.described, own.names, y_interval=bar, said=said)

    def reached(own: Needed) -> bool | None:
        return None if (nats := own.mean(key)) is None else math.isfinite(nats)

    style, spread = STYLES[HEADLINE[key]], INTERVAL_OVER + layers[0].over(key)
    lines = [
        Series([*map(point, own)], style, "line" if finite else "arrows", spread=spread)
        for finite, own in groupby(layers, reached)
        if finite is not None
    ]
    return sorted(lines, key=lambda line: line.mark)  # a legend shows the last of a name


def nats_chart(name: str, rows: Rows) -> Chart:
    layers, highest = Needed.along("layer", rows), rows[0]["highest_rate"]
    found = [nats for key in HEADLINE for nats in NoisyReading.of(rows).values(key)]
    y = rate_axis(
        Measure(f"Rate for {100 * rows[0]['kept']:g}% back", RATE.unit), [*found, 2 * highest]
    )
    top = y.limits[1] if y.limits else highest
    series = [
        line
        for n, key in enumerate(HEADLINE)
        for line in _lines(layers, key, (n - 1) * _SHIFT, top)
    ]
    x = Axis(
        LAYER, limits=(layers[0].values("layer")[0] - 0.5, layers[-1].values("layer")[0] + 0.5)
    )
    if not series:
        return Chart(f"{name}: too little is lost at rate 0 to tell", x, y, [])
    return Chart(f"{name} ({counted(rows)})", x, y, series, {"the highest rate tried": highest})


def headline_of(rows: Rows) -> str:
    """What the nats are of, in a sentence."""
    every = NoisyReading.of(rows)
    kept = " or ".join(dict.fromkeys(f"{100 * share:g}%" for share in every.values("kept")))
    meanings = {
        "pairs": f"{kept} of the accuracy on minimal pairs that is lost at rate 0 is back",
        "sentences": f"{kept} of the whole prediction's KL at rate 0 is gone",
    }
    meant = ", or ".join(text for key, text in meanings.items() if every.values(key))
    return f"The rate at which {meant}."


def about_nats(rows: Rows) -> str:
    channels = described(kind for key, kind in HEADLINE.items() if any(key in row for row in rows))
    cells = [row.get(key + end) for row in rows for key in HEADLINE for end in ("", "_high")]
    marks = {
        "A triangle says that the highest rate is not enough.": math.inf in cells[::2],
        "A bar that passes the highest rate has no end.": math.inf in cells[1::2],
        "A line has a gap where too little is lost at rate 0 to tell.": not all(
            own.text("used") for own in Needed.along("layer", rows)
        ),
    }
    return " ".join([headline_of(rows), channels, *(text for text in marks if marks[text])])


def nats_figure(rows: Rows, pairs: Rows = ()) -> Figure:
    """Show by layer the nats that are used beside those that are read, from `tables/nats.csv`."""
    charts = [nats_chart(name, own) for name, own in by_behaviour(rows).items()]
    caption = caption_of("Read against used", rows, pairs, about_nats(rows))
    columns = min(len(charts), 2 if len(charts) < 5 else ACROSS)
    size = (4.6, 3.3) if columns > 1 else (6.0, 3.9)
    return plot_wrapped(charts, columns, size=size, bands=False, caption=caption)


def nats_lines(rows: Rows) -> list[Row]:
    """The same lines for W&B, whose panels have linear axes and one name a line."""
    return [
        {"curve": f"{name}: {key}", "layer": row["layer"]}
        | {"log10_nats": math.log10(row[key]) if 0 < row[key] < math.inf else None}
        for name, own in by_behaviour(rows).items()
        for key in HEADLINE
        for row in own
        if key in row
    ]
