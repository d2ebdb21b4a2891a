"""Maps of tags, coloured by gold UPOS."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from udlens.figures.style import canvas, legend, title, upos_colour

METHOD_NAMES = {"tsne": "t-SNE", "umap": "UMAP"}


def tag_map(places: np.ndarray, upos: Sequence[str], method: str, level: str) -> Figure:
    return side_by_side([(f"{METHOD_NAMES[method]} of {level} tags", places, upos)], (6.0, 4.8))


def side_by_side(
    panels: Sequence[tuple[str, np.ndarray, Sequence[str]]], size: tuple[float, float] = (3.9, 3.9)
) -> Figure:
    """Each panel is a title, points [word, 2] and the words' UPOS."""
    figure, axes = canvas(1, len(panels), size)
    for axis, (name, places, upos) in zip(axes, panels, strict=True):
        axis.scatter(*places.T, c=[upos_colour(tag) for tag in upos], s=5, linewidths=0)
        axis.set(xticks=[], yticks=[])
        axis.spines[:].set(visible=True, color="#cccccc")
        title(axis, name)
    tags = sorted({tag for _, _, upos in panels for tag in upos})[:24]
    keys = [Line2D([], [], marker="o", linestyle="", color=upos_colour(tag)) for tag in tags]
    legend(figure, keys, tags, loc="outside right center")
    return figure
