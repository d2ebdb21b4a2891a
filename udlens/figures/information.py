"""Figures of the information plane and of the probes."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from udlens.figures.style import (
    AXIS_NAMES,
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    canvas,
    compression_axis,
    legend,
)

Rows = Sequence[Mapping[str, float]]
_PLANES = [(x, y) for y in ("i_yt", "las") for x in ("i_xt", "i_context")]
PROBE_NAMES = {
    "upos_retained": "share of H(UPOS) kept",
    "transitivity": "transitivity accuracy",
    "tense": "tense accuracy",
    "number": "number accuracy",
    "stem_error": "stem error",
}


def information_plane(rows: Rows) -> Figure:
    """One run, with a point for each validation."""
    figure, axes = canvas(2, 2, (3.8, 2.8))
    for axis, (x, y) in zip(axes, _PLANES, strict=True):
        xs, ys = [row[x] for row in rows], [row[y] for row in rows]
        axis.plot(xs, ys, color=GREY, linewidth=0.6, zorder=0)
        points = axis.scatter(xs, ys, c=[row["epoch"] for row in rows], s=22)
        axis.set(xlabel=AXIS_NAMES[x], ylabel=AXIS_NAMES[y])
    figure.colorbar(points, ax=axes, label="epoch", shrink=0.6, ticks=MaxNLocator(integer=True))
    return figure


def trade_off(curves: Mapping[str, Rows]) -> Figure:
    """Curves over beta, with a point for each run."""
    figure, axes = canvas(2, 2, (4.4, 3.1))
    for axis, (x, y) in zip(axes, _PLANES, strict=True):
        for number, rows in enumerate(curves.values()):
            axis.plot(
                [r[x] for r in rows],
                [r[y] for r in rows],
                marker="o",
                markersize=4,
                color=PALETTE[number % len(PALETTE)],
            )
        compression_axis(axis, [row[x] for rows in curves.values() for row in rows])
        axis.set(xlabel=AXIS_NAMES[x], ylabel=AXIS_NAMES[y])
    legend(
        figure,
        list(axes[0].lines),
        list(curves),
        loc="outside lower center",
        ncols=min(2, len(curves)),
    )
    return figure


def _readings(
    figures: Mapping[str, float], name: str
) -> tuple[float | None, float | None, float | None]:
    """A probe on sampled tags, on the mean or likeliest tag, and its baseline."""
    if f"{name}_sampled" in figures:
        return figures[f"{name}_sampled"], figures[name], None
    return figures.get(name), figures.get(f"{name}_mean"), figures.get(f"{name}_baseline")


_READINGS = ("sampled tags", "mean or likeliest tag", "majority class")


def probe_bars(figures: Mapping[str, float]) -> Figure:
    figure, (axis,) = canvas(size=(6.5, 3.4))
    names = [name for name in PROBE_NAMES if name in figures]
    values = np.array([_readings(figures, name) for name in names], dtype=float)
    for i, (label, colour) in enumerate(zip(_READINGS, (BLUE, ORANGE, GREY), strict=True)):
        axis.barh(
            np.arange(len(names)) + 0.27 * (i - 1), values[:, i], 0.25, color=colour, label=label
        )
    axis.set_yticks(range(len(names)), [PROBE_NAMES[name] for name in names])
    axis.set(xlim=(0, 1))
    axis.invert_yaxis()
    figure.legend(frameon=False, fontsize=9, ncols=3, loc="outside lower center")
    return figure


def probes_against_compression(curves: Mapping[str, Rows]) -> Figure:
    names = [
        name for name in PROBE_NAMES if any(name in row for rows in curves.values() for row in rows)
    ]
    figure, axes = canvas(2, 3, (3.5, 2.9))
    keys = {}
    for axis, name in zip(axes, names, strict=False):
        for number, (label, rows) in enumerate(curves.items()):
            rows = [row for row in rows if name in row]
            values = np.array([_readings(row, name) for row in rows], dtype=float).reshape(-1, 3)
            for i, style in enumerate(("o-", "--", ":")):
                (line,) = axis.plot(
                    [r["i_xt"] for r in rows],
                    values[:, i],
                    style,
                    markersize=4,
                    color=PALETTE[number % len(PALETTE)] if i < 2 else GREY,
                )
                keys[f"{label}: {_READINGS[i]}" if i < 2 else _READINGS[i]] = line
        compression_axis(axis, [row["i_xt"] for rows in curves.values() for row in rows])
        axis.set(xlabel=AXIS_NAMES["i_xt"], ylabel=PROBE_NAMES[name])
    for axis in axes[len(names) :]:
        axis.axis("off")
    legend(figure, list(keys.values()), list(keys), loc="outside lower center", ncols=2)
    return figure


def annealing_curves(rows: Rows) -> Figure:
    """One point for each round."""
    figure, axes = canvas(2, 2, (3.8, 2.8))
    names = AXIS_NAMES | {
        "beta": "beta (falling)",
        "k": "clusters",
        "upos_retained": PROBE_NAMES["upos_retained"],
    }
    for axis, (x, y) in zip(
        axes,
        (("beta", "k"), ("i_xt", "i_yt"), ("i_xt", "las"), ("k", "upos_retained")),
        strict=True,
    ):
        axis.plot(
            [row[x] for row in rows],
            [row.get(y, np.nan) for row in rows],
            marker="o",
            markersize=4,
            color=BLUE,
        )
        axis.set(xlabel=names[x], ylabel=names[y])
    axes[0].set_xscale("log")
    axes[0].invert_xaxis()
    return figure


def learning_curves(curves: Mapping[str, Rows], keys: Sequence[str]) -> Figure:
    """Each run's history. Past a dozen runs the lines go unnamed."""
    figure, axes = canvas(1, len(keys), (3.6, 3.0 + 0.1 * len(curves) * (len(curves) <= 12)))
    for axis, key in zip(axes, keys, strict=True):
        for number, rows in enumerate(curves.values()):
            rows = [row for row in rows if key in row]
            style = "-" if number < len(PALETTE) or len(curves) > 12 else "--"
            axis.plot(
                [r["epoch"] for r in rows],
                [r[key] for r in rows],
                style,
                marker=".",
                markersize=3,
                linewidth=1,
                color=PALETTE[number % len(PALETTE)],
            )
        axis.set(xlabel="epoch", ylabel=key)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(curves) <= 12:
        legend(figure, list(axes[0].lines), list(curves), loc="outside lower center", ncols=2)
    return figure
