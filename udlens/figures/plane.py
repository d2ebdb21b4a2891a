"""One panel of the information plane, which shows what theory allows beside what was measured.

A row has `i_xt`, `i_context`, `i_yt` with `i_yt_low` and `i_yt_high`, `h_y`, and a score on sampled
tags such as `las_sampled`. The same keys after `train_` give a second curve. An `i_yt` with no
interval is from a format-1 run, and too high: it never joins a curve of others.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from udlens.figures.style import AXIS_NAMES, GREY, axis_names, compression_axis, legend, score_name
from udlens.stats.intervals import mean_interval

Row = Mapping[str, float]
Rows = Sequence[Row]

TRAIN = "train_"
_SHADE = "#e6e6e6"
_STYLES: dict[str, dict[str, Any]] = {
    "held out": {"marker": "o"},
    "train (fitted on, so no bound)": {"marker": "o", "linestyle": "--", "markerfacecolor": "w"},
    "format 1: I(Y;T) is too high": {"marker": "x", "linestyle": ":"},
}
_HELD_OUT, _ON_TRAIN, _OLD = _STYLES
_ENTROPY: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": "-."}


class Panel:
    """`y` against the rate `x`. `rows` are all that will be drawn, and `y` is `i_yt` or a score."""

    def __init__(self, axis: Axes, x: str, y: str, rows: Rows) -> None:
        self.axis, self.x, self.y, self._rows = axis, x, y, rows
        self.key: dict[str, Artist] = {}  # what the legend has to explain
        if y == "i_yt":
            self._y_name = AXIS_NAMES[y]
        elif _having(rows, f"{y}_sampled"):
            self.y, self._y_name = f"{y}_sampled", f"{score_name(y)}\non sampled tags"
        else:
            self._y_name = f"{score_name(y)} on the mean or likeliest\ntag (the rate pays for less)"

    def coordinates(self, rows: Rows) -> tuple[list[float], list[float]]:
        return [_value(row, self.x) for row in rows], [_value(row, self.y) for row in rows]

    def curve(self, rows: Rows, colour: str, **style: Any) -> None:
        """Rows of one `beta` that differ in `seed` make one point, with a 95% interval."""
        old = [self.y == "i_yt" and not _having([row], "i_yt_low") for row in rows]
        parts: dict[str, Sequence[Mapping[str, float]]] = {
            _HELD_OUT: [row for row, is_old in zip(rows, old, strict=True) if not is_old],
            _ON_TRAIN: [_on_train(row) for row in rows],
            _OLD: [row for row, is_old in zip(rows, old, strict=True) if is_old],
        }
        for name, part in parts.items():
            if part := _having(part, self.x, self.y):
                look = {"markersize": 4} | _STYLES[name] | (style if name == _HELD_OUT else {})
                self._draw(_points(part), color=colour, **look)
                self.key[name] = Line2D([], [], color=GREY, markersize=4, **_STYLES[name])

    def finish(self) -> None:
        """Name the axes and, for I(Y;T), shade all that lies above H(Y) or above I(X;T)."""
        axis = self.axis
        axis_names(axis, AXIS_NAMES[self.x], self._y_name)
        compression_axis(axis, [row[self.x] for row in _having(self._rows, self.x)])
        rates = [_value(row, key) for row in self._rows for key in (self.x, TRAIN + self.x)]
        axis.set_xlim(0, right := 1.1 * np.nanmax([*rates, 1e-3]))
        if self.y != "i_yt":
            return
        entropies = {round(row["h_y"], 6) for row in _having(self._rows, "h_y", "i_yt_low")}
        lowest = min((row["i_yt"] for row in _having(self._rows, "i_yt")), default=0)
        top = max(axis.get_ylim()[1], 1.12 * max(entropies, default=0))
        axis.set_ylim(min(0, lowest), top)
        for entropy in entropies:
            axis.axhline(entropy, **_ENTROPY)
            self.key["H(Y) (upper bound)"] = Line2D([], [], **_ENTROPY)
        ceiling = max(entropies, default=top)
        xs = np.append(np.linspace(0, ceiling, 100), max(right, ceiling))
        allowed = np.minimum(xs, ceiling) if self.x == "i_xt" else np.full_like(xs, ceiling)
        axis.fill_between(xs, allowed, top, color=_SHADE, linewidth=0, zorder=0)
        self.key["impossible: above H(Y) or I(X;T)"] = Patch(color=_SHADE)

    def _draw(self, points: list[Rows], **look: Any) -> None:
        xs, ys = (np.array([self._spread(p, key) for p in points]).T for key in (self.x, self.y))
        self.axis.plot(xs[0], ys[0], **look)
        if xs[1:].any() or ys[1:].any():
            bars = {"fmt": "none", "ecolor": look["color"], "elinewidth": 0.8}
            self.axis.errorbar(xs[0], ys[0], ys[1:], xs[1:], **bars)
            over = "seeds" if any(len(point) > 1 for point in points) else "sentences"
            self.key[f"95% interval over {over}"] = Line2D(
                [], [], color=GREY, marker="|", markersize=9, linestyle="none"
            )

    @staticmethod
    def _spread(seeds: Rows, key: str) -> tuple[float, float, float]:
        """The mean, and how far its interval reaches below and above it."""
        mean, half = mean_interval([row[key] for row in seeds])
        if half is not None:
            return mean, half, half
        if _having(seeds, f"{key}_low", f"{key}_high"):
            low, high = seeds[0][f"{key}_low"], seeds[0][f"{key}_high"]
            return mean, max(0, mean - low), max(0, high - mean)
        return mean, 0, 0


def add_key(figure: Figure, panels: Sequence[Panel], colours: Mapping[str, str] = {}) -> None:
    """One legend below the figure: the curves by name, then the marks that the panels used."""
    marks = {name: mark for panel in panels for name, mark in panel.key.items()}
    if _ON_TRAIN not in marks:
        marks.pop(_HELD_OUT, None)
    lines = [Line2D([], [], color=colour, linewidth=2) for colour in colours.values()]
    columns = 3 if max(map(len, colours), default=0) <= 40 and figure.get_figwidth() > 8 else 2
    handles, names = [*lines, *marks.values()], [*colours, *marks]
    legend(figure, handles, names, loc="outside lower center", ncols=columns)


def _value(row: Row, key: str) -> float:
    """NaN for a gap, which a table may hold as None."""
    return np.nan if row.get(key) is None else row[key]


def _having(rows: Rows, *keys: str) -> Rows:
    return [row for row in rows if all(np.isfinite(_value(row, key)) for key in keys)]


def _on_train(row: Row) -> Row:
    train = {key.removeprefix(TRAIN): value for key, value in row.items() if key.startswith(TRAIN)}
    return {key: _value(row, key) for key in ("beta", "seed")} | train


def _points(rows: Rows) -> list[Rows]:
    """The rows of each point. If a seed repeats at one beta, something else tells rows apart."""
    seeded = {(row["beta"], row["seed"]) for row in _having(rows, "beta", "seed")}
    if len(seeded) < len(rows):
        return [[row] for row in rows]
    by_beta: dict[float, list[Row]] = defaultdict(list)
    for row in rows:
        by_beta[row["beta"]].append(row)
    return [*by_beta.values()]
