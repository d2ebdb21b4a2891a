"""A sentence as SVG: gold arcs above its words, and predicted arcs below."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from udlens._util.direction import is_right_to_left
from udlens.figures.vector import SVG, printable
from udlens.figures.vega import FONTS

_STEP, _LINE, _MARGIN, _CHARACTER = 19, 16, 62, 7.2
Look = Literal["plain", "wrong", "marked", "faint"]
_WRONG, _FAINT = "#c0392b", "#666666"
_COLOURS = {"plain": "#444444", "wrong": _WRONG, "marked": "#0072b2", "faint": "#b0b0b0"}
_MAX_CHARACTERS = 24


@dataclass(frozen=True)
class Arc:
    """To a word from its head, which counts from 1. The root's head is 0."""

    head: int
    relation: str
    look: Look = "plain"


@dataclass(frozen=True)
class TextLine:
    """One line of text under the words, such as their tags."""

    name: str
    values: Sequence[str]
    wrong: Sequence[bool] = ()


def sentence_svg(
    forms: Sequence[str],
    below_words: Sequence[TextLine],
    gold: Sequence[Arc],
    predicted: Sequence[Arc],
    attention: bool = False,
) -> str:
    """Either tree may be empty. An arc whose head is below 0 is unknown, and is not drawn.

    With `attention`, each word's predicted arc points to the word that it attends to.
    """
    lines = [TextLine("", forms), *below_words]
    texts = [[_cut(value) for value in line.values] for line in lines]
    labels = [[arc.relation for arc in tree] for tree in (gold, predicted) if tree]
    widths = [
        16 + _CHARACTER * max(map(_width, cells)) for cells in zip(*texts, *labels, strict=True)
    ]
    edges = list(accumulate(widths, initial=_MARGIN))
    centres = [edge + width / 2 for edge, width in zip(edges, widths, strict=False)]
    if is_right_to_left("".join(forms)):
        centres = [_MARGIN + edges[-1] - centre for centre in centres]
    above, below = _levels(gold), _levels(predicted)
    top = _STEP * max(above, default=0) + 12
    bottom = top + _LINE * len(lines) + 6
    width, height = round(edges[-1] + 8), bottom + _STEP * max(below, default=0) + 14
    svg = Element("svg", xmlns=SVG, width=str(width), height=str(height))
    svg.set("viewBox", f"0 0 {width} {height}")
    svg.set("font-family", FONTS)
    for number, (line, cells) in enumerate(zip(lines, texts, strict=True)):
        y = top + _LINE * (number + 1) - 1
        _text(svg, 4, y, line.name, 10, _FAINT, "start")
        for word, (x, cell) in enumerate(zip(centres, cells, strict=True)):
            colour = _WRONG if line.wrong and line.wrong[word] else _FAINT if number else "#000000"
            _text(svg, x, y, cell, 11 if number else 13, colour)
    for name, tree, levels, base, sign in (
        ("gold", gold, above, top, -1),
        ("attention" if attention else "predicted", predicted, below, bottom, 1),
    ):
        if tree:
            _text(svg, 4, base + 12 * sign + 3, name, 10, _FAINT, "start")
            _draw_tree(svg, tree, levels, centres, base, sign, attention and sign > 0)
    return tostring(svg, "unicode")


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"


def _width(text: str) -> float:
    """In Latin letters, roughly. Other scripts run wider."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1 if ord(c) < 0x900 else 1.5 for c in text
    )


def _levels(tree: Sequence[Arc]) -> list[int]:
    """Each arc stands one step clear of the shorter arcs that it overlaps, and the root of all."""
    spans = {word: sorted((word, arc.head - 1)) for word, arc in enumerate(tree) if arc.head > 0}
    levels = [0] * len(tree)
    for word in sorted(spans, key=lambda word: spans[word][1] - spans[word][0]):
        left, right = spans[word]
        under = [levels[other] for other, (a, b) in spans.items() if a < right and left < b]
        levels[word] = 1 + max(under, default=0)
    highest = 1 + max(levels, default=0)
    return [highest if arc.head == 0 else level for arc, level in zip(tree, levels, strict=True)]


def _draw_tree(
    svg: Element,
    tree: Sequence[Arc],
    levels: list[int],
    centres: list[float],
    base: int,
    sign: int,
    to_heads: bool,
) -> None:
    labels = []
    for arc, level, x in zip(tree, levels, centres, strict=True):
        if arc.head < 0:
            continue
        colour, y = _COLOURS[arc.look], base + sign * _STEP * level
        start, path = x, f"M{x:.0f} {y}V{base}"
        if arc.head:
            head = centres[arc.head - 1]
            start = head + (1 if x > head else -1) * max(3, 14 - 3 * level)
            path = f"M{start:.0f} {base}V{y}H{x:.0f}V{base}"
        line = SubElement(svg, "path", d=path, fill="none", stroke=colour)
        if arc.look == "wrong":
            line.set("stroke-dasharray", "4 2")
        elif arc.look == "marked":
            line.set("stroke-width", "2")
        tip = start if to_heads else x
        SubElement(svg, "path", d=f"M{tip:.0f} {base}l-3 {6 * sign}h6z", fill=colour)
        labels.append(((start + x) / 2, y - 3 if sign < 0 else y + 10, arc.relation, colour))
    for x, y, relation, colour in labels:
        _text(svg, x, y, _cut(relation), 10, colour)


def _text(
    svg: Element, x: float, y: float, text: str, size: int, colour: str, anchor: str = "middle"
) -> None:
    place = {"x": f"{x:.0f}", "y": f"{y:.0f}", "font-size": str(size), "text-anchor": anchor}
    SubElement(svg, "text", place, fill=colour).text = printable(text)
