"""Where the name of a chart's level has room."""

import numpy as np

from udlens.figures.chart import Chart


def clearest_corner(chart: Chart, level: float) -> tuple[str, int]:
    """The end of a level, and its side (1 is above), at which the fewest lines cross its name."""
    span = np.ptp(chart.y.limits or [level, *(point.y for point in chart.points)])
    places = sorted({point.x for point in chart.points})
    paths = [
        np.transpose(sorted((p.x, (p.y, *(p.y_interval or (p.y, p.y)))[end]) for p in own.points))
        for own in chart.series
        for end in range(3)
    ]

    def crossings(corner: tuple[str, int]) -> int:
        shares = np.linspace(0, 0.25, 12) + (0.75 if corner[0] == "right" else 0)
        xs = np.interp(shares * (len(places) - 1), range(len(places)), places)
        ys = np.array([np.interp(xs, across, up, np.nan, np.nan) for across, up in paths])
        return int((abs(corner[1] * (ys - level) - 0.04 * span) < 0.035 * span).sum())

    corners = [("right", 1), ("left", 1), ("right", -1), ("left", -1)]
    return min(corners[: 1 if chart.ceiling is not None else None], key=crossings)
