"""The figure of the probes, each on sampled tags and on the mean or likeliest tag."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from udlens._util.measure import PERCENT
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plotting import plot
from udlens.figures.style import BLUE, GREY, ORANGE
from udlens.results.measures import PROBES, Measure

_READINGS = (
    Style("sampled tags", BLUE),
    Style("mean or likeliest tag", ORANGE),
    Style("majority class", GREY),
)
_STEP = 0.27


def reading_keys(key: str, discrete: bool) -> tuple[str, str]:
    """The keys of a probe on sampled tags, and on the mean or likeliest tag."""
    if discrete and key == "probe/upos_retained":  # counts keep the plain key for the likeliest tag
        return f"{key}_sampled", key
    return key, f"{key}_mean"


def probe_bars(figures: Mapping[str, float]) -> Figure:
    """Show what one model's tags still know, from the values in its `tables/probes.csv`."""
    values = {f"probe/{name}": value for name, value in figures.items()}
    probes = [key for key in PROBES if key in values]
    keys = [(*reading_keys(key, f"{key}_sampled" in values), f"{key}_baseline") for key in probes]
    series = []
    for number, style in enumerate(_READINGS):
        bars = [
            Point(values[own[number]], place + _STEP * (number - 1))
            for place, own in enumerate(keys)
            if own[number] in values
        ]
        series.append(Series(bars, style, "bars"))
    shares = Axis(Measure("Share kept, accuracy or error", PERCENT), limits=(0, 1))
    names = Axis.counting("", [PROBES[key].name for key in probes])
    return plot([Chart("", shares, names, series, bar_width=0.25)], size=(6.5, 4.2))
