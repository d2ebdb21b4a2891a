"""Figures of the information plane: what tags tell of a target, against what they keep of a word.

They take rows of results, whose keys `udlens.figures.plane` describes. `score` is the first
target's headline key, such as `las`, `upos` or `feats:Case`.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from udlens._util.tables import Rows
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.plane import column_of, dashes_of, plane_chart
from udlens.figures.plotting import plot
from udlens.figures.style import GREY, ORANGE, PALETTE
from udlens.results.measures import measure

#: The values of `stage` in `tables/information_plane.csv`.
TRAINING, FINAL = "during training", "final"
#: The columns of `tables/annealing.csv`, and the keys that they are logged under.
_ANNEALING = {"beta": "anneal/beta", "k": "anneal/k", "upos_retained": "probe/upos_retained"}


def _panels(rows: Rows, score: str) -> list[tuple[str, str]]:
    """I(Y;T) and the score, against I(X;T) and against the contextual term if the rows have it."""
    rates = ["i_xt", "i_context"] if any("i_context" in row for row in rows) else ["i_xt"]
    return [(x, y) for y in ("i_yt", score) for x in rates]


def _plot(curves: list[tuple[Style, Rows]], panels: list[tuple[str, str]]) -> Figure:
    charts = [plane_chart(curves, x, y) for x, y in panels]
    explained = [*(style for style, _ in curves if style.name), *dashes_of(charts)]
    columns = len(panels) // 2
    return plot(charts, columns, (4.4 if columns > 1 else 6.6, 3.2), explained=explained)


def information_plane(rows: Rows, score: str = "las") -> Figure:
    """Follow one run through training, from the rows of its `tables/information_plane.csv`.

    Each validation is a point, coloured by its epoch. A star marks the run's final figures.
    """
    final = [row for row in rows if row.get("stage") == FINAL]
    rows = [row for row in rows if row.get("stage") != FINAL]
    panels = _panels(rows, score)
    figure = _plot([(Style("", GREY), rows)], panels)
    axes, epochs = figure.axes, [row["epoch"] for row in rows]
    for axis, (x, y) in zip(axes, panels, strict=True):
        keys = x, column_of(rows, y)
        xs, ys = np.array([[row.get(key) for row in rows] for key in keys], dtype=float)
        dots = axis.scatter(xs, ys, c=epochs, vmin=0, s=22, zorder=3)
        for row in final:
            place = [row.get(key, np.nan) for key in keys]
            axis.plot(*place, "*", color=ORANGE, markersize=12, zorder=4, label=FINAL)
    if final:
        axes[-1].legend(handles=axes[-1].lines[-1:])
    ticks = MaxNLocator(integer=True, min_n_ticks=1)
    figure.colorbar(dots, ax=axes, label=f"Epoch, {TRAINING}", shrink=0.6, ticks=ticks)
    return figure


def trade_off(curves: Mapping[str, Rows], score: str = "las") -> Figure:
    """Compare what compression costs, from named curves such as a run's `tables/curve.csv`.

    Each row is a point. Rows of one `beta` that differ in `seed` make one, with a 95% interval.
    """
    styles = map(Style, curves, cycle(PALETTE))
    everything = [row for rows in curves.values() for row in rows]
    return _plot(list(zip(styles, curves.values(), strict=True)), _panels(everything, score))


def annealing_charts(history: Rows) -> list[Chart]:
    """The number of tags as beta falls, and the UPOS that they keep, from logged rows."""
    beta, tags, kept = _ANNEALING.values()
    rounds = [row for row in history if beta in row and tags in row]
    axes = {
        beta: Axis(measure("val/beta"), "log"),
        tags: Axis.counting("Tags"),
        kept: Axis(measure(kept)),
    }
    charts = []
    for title, x, y in (("Tags as β falls", beta, tags), ("UPOS kept", tags, kept)):
        path = [
            Point(row[x], row[y], f"epoch {row['epoch']:.0f}" if "epoch" in row else "")
            for row in rounds
            if y in row
        ]
        charts.append(Chart(title, axes[x], axes[y], [Series(path)]))
    return charts


def annealing_curves(rows: Rows, score: str = "las") -> Figure:
    """Show how annealing grew its tags, from the rounds in a run's `tables/annealing.csv`."""
    history = [{key: row[name] for name, key in _ANNEALING.items() if name in row} for row in rows]
    tags, kept = (replace(chart, title="") for chart in annealing_charts(history))
    planes = [plane_chart([(Style(), rows)], "i_xt", y) for y in ("i_yt", score)]
    figure = plot([tags, *planes, kept], 2, explained=dashes_of(planes))
    figure.axes[0].invert_xaxis()
    return figure
