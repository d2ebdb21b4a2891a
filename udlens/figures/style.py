"""The look that all figures share, and how users' text gets onto them as text."""

import re
import unicodedata
from functools import cache
from itertools import accumulate
from typing import Any

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

BLUE, ORANGE, GREEN, PINK, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00"
SKY, BLACK, BROWN, PURPLE, SILVER = "#56b4e9", "#000000", "#8c6d31", "#7b4fa3", "#999999"
PALETTE = (BLUE, ORANGE, GREEN, PINK, RED, SKY, BLACK, BROWN, PURPLE, SILVER)
GREY = "#777777"
_BASE_FONT = "DejaVu Sans"
_UPOS_COLOURS = {
    "NOUN": "#1f77b4", "PROPN": "#17becf", "PRON": "#aec7e8", "VERB": "#d62728", "AUX": "#ff9896",
    "ADJ": "#2ca02c", "ADV": "#98df8a", "DET": "#9467bd", "ADP": "#ff7f0e", "PART": "#ffbb78",
    "CCONJ": "#8c564b", "CONJ": "#8c564b", "SCONJ": "#c49c94", "NUM": "#e377c2", "PUNCT": "#7f7f7f",
    "INTJ": "#bcbd22", "SYM": "#dbdb8d",
}  # fmt: skip


def upos_colour(tag: str) -> str:
    """The same on every figure."""
    return _UPOS_COLOURS.get(tag, BLACK)


def canvas(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.2, 3.2)
) -> tuple[Figure, list[Axes]]:
    """A figure and its axes in reading order, each of `size` inches."""
    figure = Figure((size[0] * columns, size[1] * rows), dpi=110, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


@cache
def _fonts() -> list[tuple[str, FT2Font]]:
    """Upright faces, the plain sans ones first."""
    entries = [e for e in font_manager.fontManager.ttflist if e.style == "normal"]
    entries.sort(
        key=lambda e: (e.name != _BASE_FONT, "Sans" not in e.name, e.weight != 400, len(e.name))
    )
    faces: dict[str, FT2Font] = {}
    for entry in entries:
        try:
            if entry.name not in faces and not re.search("Emoji|Last Resort", entry.name):
                faces[entry.name] = FT2Font(entry.fname)
        except (OSError, RuntimeError):  # removed since matplotlib listed it
            continue
    return list(faces.items())


@cache
def _family_for(character: str) -> str | None:
    if not character.isprintable():
        return None
    return next((name for name, face in _fonts() if face.get_char_index(ord(character))), None)


def _short_name(character: str) -> str:
    name = unicodedata.name(character, "")
    return (
        name.rpartition("LETTER ")[2].rpartition("SIGN ")[2].rpartition("CHARACTER ")[2].lower()
        or f"U+{ord(character):04X}"
    )


def literal(text: str, limit: int | None = 80) -> tuple[str, dict[str, Any]]:
    """Text and the properties that draw it as it is, in whatever installed fonts cover it.

    A character that no font has is spelled by its Unicode name, so nothing is ever an empty box.
    `limit` counts what is shown, which such names make several times as long.
    """
    families = [_family_for(character) for character in text]
    parts = [c if _family_for(c) else f"‹{_short_name(c)}›" for c in text]
    if limit is not None and sum(map(len, parts)) > limit:
        fitting = sum(length < limit for length in accumulate(map(len, parts)))
        parts, families = [*parts[:fitting], "…"], families[:fitting]
    # A script's own font goes first, so that its marks are shaped together with their base.
    own = [family for family in dict.fromkeys(families) if family and family != _BASE_FONT]
    return "".join(parts), {"fontfamily": [*own, _BASE_FONT], "parse_math": False}


def visible(character: str) -> str:
    """One character standing alone: a mark on a dotted circle, a space as an open box."""
    if unicodedata.category(character).startswith("M") and _family_for(character):
        return "◌" + character
    return "␣" if character.isspace() else character


def axis_names(axis: Axes, x: str, y: str) -> None:
    """Names of one or more lines, which may hold users' text."""
    for setter, name in ((axis.set_xlabel, x), (axis.set_ylabel, y)):
        shown = "\n".join(literal(line)[0] for line in name.split("\n"))
        setter(shown, **literal(name)[1])


def legend(owner: Figure | Axes, handles: list[Artist], labels: list[str], **options: Any) -> None:
    """A legend whose labels may be users' text."""
    drawn = owner.legend(handles, ["label"] * len(labels), frameon=False, fontsize=8, **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        shown, properties = literal(label)
        text.set(text=shown, **properties)
