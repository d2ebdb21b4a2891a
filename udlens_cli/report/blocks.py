"""What a page is made of. The template escapes all of it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from udlens.analysis.significance import mean_interval


@dataclass
class Cell:
    text: str
    number: float | None = None  # to sort by
    strong: bool = False
    link: str | None = None
    hint: str | None = None


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""


@dataclass
class Image:
    title: str
    source: str
    note: str = ""

    @classmethod
    def of(cls, title: str, picture: Figure | bytes, note: str = "") -> "Image":
        if isinstance(picture, Figure):
            picture.savefig(buffer := io.BytesIO(), format="png")
            picture = buffer.getvalue()
        return cls(title, "data:image/png;base64," + base64.b64encode(picture).decode(), note)


@dataclass
class Section:
    title: str
    blocks: list[Table | Image] = field(default_factory=list)


def cell(value: Any) -> Cell:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return Cell("" if value is None else str(value))
    return Cell(f"{value:.4g}" if isinstance(value, float) else str(value), value)


def mean_cell(
    values: Sequence[float], scale: float = 1, digits: int = 2, interval: bool = True
) -> Cell:
    """The mean over seeds, with its 95% interval where there are several."""
    if not values:
        return Cell("")
    mean, half = mean_interval([scale * value for value in values])
    spread = f" ± {half:.{digits}f}" if interval and half is not None else ""
    return Cell(f"{mean:.{digits}f}{spread}", mean)
