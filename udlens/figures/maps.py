"""Maps of tags, coloured by gold UPOS."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.figure import Figure

from udlens._util.tables import grouped
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plotting import Key, add_legend, draw
from udlens.figures.style import canvas, upos_colour
from udlens.results.measures import Measure

METHOD_NAMES = {"tsne": "t-SNE", "umap": "UMAP"}
_NAMED_TAGS = 24


def map_title(method: str, level: str) -> str:
    return f"{METHOD_NAMES.get(method, method)} of {level} tags"


def map_chart(title: str, dots: Iterable[tuple[float, float, str]]) -> Chart:
    """Each dot is a word's place and its UPOS."""
    series = [
        Series([Point(x, y) for x, y, _ in own], Style(upos, upos_colour(upos)), "cloud")
        for upos, own in sorted(grouped(dots, lambda dot: dot[2]).items())
    ]
    place = Axis(Measure(""), hidden=True)
    return Chart(title, place, place, series)


def tag_map(places: np.ndarray, upos: Sequence[str], method: str, level: str) -> Figure:
    """Show whether tags cluster by part of speech, from their projection [word, 2].

    `method` (`tsne` or `umap`) and `level` (`token` or `type`) go into the title.
    """
    return side_by_side([(map_title(method, level), places, upos)], (5.4, 5.4))


def side_by_side(
    panels: Sequence[tuple[str, np.ndarray, Sequence[str]]], size: tuple[float, float] = (3.9, 3.9)
) -> Figure:
    """Compare several maps. Each panel is a title, places [word, 2] and the words' UPOS."""
    figure, axes = canvas(1, len(panels), size)
    key: Key = {}
    for axis, (title, places, upos) in zip(axes, panels, strict=True):
        key |= draw(axis, map_chart(title, zip(places[:, 0], places[:, 1], upos, strict=True)))
    add_legend(figure, {tag: key[tag] for tag in sorted(key)[:_NAMED_TAGS]})
    return figure
