"""A run's path through the information plane."""

from typing import Any

from callbacks.analysis import Analysis
from callbacks.reporter import Reporter
from udlens.figures.information import information_plane

_AXES = ("i_xt", "i_context", "i_yt", "las")


class InformationPlane(Analysis):
    """Chart I(Y;T) and LAS against I(X;T) and the contextual term, at each validation."""

    def __init__(self) -> None:
        super().__init__()

    def analyse(self, module: Any, data: Any, reporter: Reporter) -> None:
        rows = [
            {"epoch": row["epoch"]} | {axis: row[f"val/{axis}"] for axis in _AXES}
            for row in reporter.history
            if "val/i_xt" in row
        ]
        if not rows:  # a deterministic bottleneck, or no training
            return
        reporter.table("information_plane", rows)
        reporter.figure("information_plane", information_plane(rows))
        for y, y_name in (("i_yt", "I(Y;T)"), ("las", "LAS")):
            for x, x_name in (("i_xt", "I(X;T)"), ("i_context", "the contextual term")):
                reporter.chart(f"{y}_vs_{x}", rows, x, y, f"{y_name} against {x_name}")
