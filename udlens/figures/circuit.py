"""A circuit by layer and role, as wide as a paper's column. All lengths are in points."""

import math
from textwrap import wrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

from udlens._util.tables import Rows
from udlens.figures import circuit_layout as layout
from udlens.figures.circuit_layout import BOX_HEIGHT, BOX_WIDTH, INPUTS, Arrow, Box, Panel
from udlens.figures.faithfulness import with_clear_effect
from udlens.figures.style import literal
from udlens.figures.usage import by_phenomenon

_INSIDE = layout.PITCH * layout.SLOTS
_MARGIN, _WIDTH = 24, _INSIDE + 27
_LINE, _KEY_HEIGHT = 8, 24
_MOST_ACROSS = 4
_INK, _FAINT, _BAND = "#222222", "#555555", "#f2f2f2"
_DASHES = (0, (2.5, 1.2))


def circuit_figure(
    circuit_rows: Rows, top_edge_rows: Rows = (), faithfulness_rows: Rows = (), *, subject: str = ""
) -> Figure:
    """Show each circuit by layer and role, from the tables that the arguments name.

    A panel is 3.4 inches wide. Of a circuit that would not fit on a page, it shows the top nodes.

    Args:
        subject: What each title names first. Unset: the model.
    """
    edges, measured = by_phenomenon(top_edge_rows), by_phenomenon(faithfulness_rows)
    panels = {
        name: Panel(rows, edges.get(name, ())) for name, rows in by_phenomenon(circuit_rows).items()
    }
    subject = subject or circuit_rows[0].get("model", "")
    scores = [abs(box.score or 0) for panel in panels.values() for box in panel.boxes]
    largest = max(scores, default=0) or 1.0
    titles = [
        wrap(literal(f"{subject}: {name}" if subject else name, 176)[0], 44) for name in panels
    ]
    notes = [wrap(_note(panel, measured.get(name, ())), 72) for name, panel in panels.items()]
    above = 18 + 10 * max(map(len, titles))
    below = _KEY_HEIGHT + 4 + _LINE * max(map(len, notes))
    height = above + max(panel.height for panel in panels.values()) + below
    down = math.ceil(len(panels) / _MOST_ACROSS)
    across = math.ceil(len(panels) / down)
    figure = Figure((across * _WIDTH / 72, down * height / 72), dpi=300 if down == 1 else 150)
    grid = figure.add_gridspec(down, across, left=0, right=1, bottom=0, top=1, wspace=0, hspace=0)
    for number, panel in enumerate(panels.values()):
        axis, top = figure.add_subplot(grid[number]), panel.height + above
        axis.set(xlim=(-_MARGIN, _WIDTH - _MARGIN), ylim=(top - height, top))
        axis.axis("off")
        for line, text in enumerate(titles[number]):
            _write(axis, 0, top - 8 - 10 * line, text, 8, ha="left")
        _draw_frame(axis, panel)
        _draw_arrows(axis, panel)
        for box in panel.boxes:
            _draw_box(axis, box, largest)
        if panel.boxes:
            _draw_key(axis, largest)
        for line, text in enumerate(notes[number]):
            _write(axis, 3 - _MARGIN, -_KEY_HEIGHT - 4 - _LINE * line, text, 6, _FAINT, ha="left")
    return figure


def _verdict(measured: Rows) -> str:
    chosen = [row for row in measured if row["level"] == "nodes" and row["chosen"]]
    if not (clear := with_clear_effect(chosen)):
        return " It is not shown to be faithful on other pairs." if chosen else ""
    return (
        " On {pairs:,.0f} other pairs, the circuit alone keeps {faithfulness:z.0%} of the effect "
        "(95% interval {faithfulness_low:z.0%} to {faithfulness_high:z.0%}), and random sets "
        "{random:z.0%}."
    ).format_map(clear[0])


def _note(panel: Panel, measured: Rows) -> str:
    if not panel.size:
        return "No circuit was found, since patching all nodes has no clear effect."
    part = "All" if panel.shown == panel.size else f"Only the top {panel.shown} of the"
    nodes = f"{part} {panel.size} nodes" if panel.size > 1 else "The one node"
    note = (
        f"{nodes} of the circuit.{_verdict(measured)} A score estimates how far the margin for the "
        "right form falls when a node, at those words, gets its output from a sentence with the "
        "controller changed. A node stands wherever it has a fifth of its score. Layers (L) count "
        "from 1, heads (H) from 0."
    )
    if any(box.overrated for box in panel.boxes):
        note += " A dagger (†) marks a node whose exact effect is under half of its score."
    if panel.same_position:
        note += (
            f" In {panel.same_position:.0%} of pairs the prediction is made at the controller, "
            "which then counts as the prediction."
        )
    if panel.arrows:
        scores = [abs(arrow.score) for arrow in panel.arrows]
        note += (
            f" Arrows are top edges, over all words, from {min(scores):.2f} (thin) to "
            f"{max(scores):.2f} nats. Q, K and V are a head's query, key and value."
        )
    if any(arrow.score < 0 for arrow in panel.arrows):
        note += " Dashed ones are negative."
    return note


def _write(
    axis: Axes, x: float, y: float, text: str, size: float, colour: str = _INK, **options: Any
) -> None:
    shown, font = literal(text, None)
    font["fontfamily"].append("sans-serif")  # for a reader of the SVG who lacks the others
    place: dict[str, Any] = {"ha": "center", "va": "center_baseline"} | options
    axis.text(x, y, shown, fontsize=size, color=colour, zorder=4, **font, **place)


def _draw_frame(axis: Axes, panel: Panel) -> None:
    for number, (name, bottom, top, searched) in enumerate(panel.bands):
        if number % 2 == 0:
            band = Rectangle((0, bottom), _INSIDE, top - bottom, facecolor=_BAND, clip_on=False)
            axis.add_patch(band)
        _write(axis, -3, (bottom + top) / 2, name, 6.5 if len(name) < 6 else 5, ha="right")
        if not searched:
            _write(axis, 3, (bottom + top) / 2, "not searched", 5, _FAINT, ha="left")
    _write(axis, -3, panel.height + 6, "layer", 6.5, _FAINT, ha="right")
    for role, (left, right) in panel.columns.items():
        _write(axis, (left + right) / 2, panel.height + 6, role, 6.5)
        corners = [left, right, right, left, left], [0, 0, panel.height, panel.height, 0]
        axis.plot(*corners, color="#bbbbbb", linewidth=0.4, zorder=1, clip_on=False)


def _fill(axis: Axes, box: Box, size: tuple[float, float], largest: float) -> str:
    """Shade a box by its score, and give the ink that can be read on it."""
    score = box.score or 0
    depth = 0.85 * math.sqrt(abs(score) / largest)
    colour = colormaps["Oranges" if score < 0 else "Blues"](depth) if score else "white"
    look: dict[str, Any] = {"linestyle": _DASHES, "linewidth": 0.9} if score < 0 else {}
    look = {"facecolor": colour, "edgecolor": _INK, "linewidth": 0.4, "zorder": 3} | look
    corner = box.x - size[0] / 2, box.y - size[1] / 2
    axis.add_patch(Rectangle(corner, *size, clip_on=False, **look))
    return "white" if depth > 0.65 else "black"


def _signed(score: float, digits: str = ".2f") -> str:
    return f"{score:+{digits}}".replace("-", "−")


def _draw_box(axis: Axes, box: Box, largest: float) -> None:
    ink = _fill(axis, box, (BOX_WIDTH, BOX_HEIGHT), largest)
    size = min(6.5, 44 / len(box.name))
    _write(axis, box.x, box.y + (0 if box.score is None else 3), box.name, size, ink)
    if box.score is not None:
        dagger = "†" if box.overrated else ""
        _write(axis, box.x, box.y - 3.3, _signed(box.score) + dagger, 6, ink)


def _draw_key(axis: Axes, largest: float) -> None:
    power = 10 ** math.floor(math.log10(largest))
    top = power * max(step for step in (1, 2, 5) if step * power <= largest * 1.001)
    _write(axis, 0, -12, "score, in nats", 6.5, ha="left")
    for number, share in enumerate((-1, -0.1, 0.1, 0.5, 1)):
        box = Box("", "", 0, share * top, x=_INSIDE - 32 * (4.5 - number), y=-12)
        ink = _fill(axis, box, (29, 10), largest)
        _write(axis, box.x, box.y, _signed(share * top, ".2g"), 6, ink)


def _draw_arrows(axis: Axes, panel: Panel) -> None:
    strongest = max((abs(arrow.score) for arrow in panel.arrows), default=0) or 1.0
    for arrow in panel.arrows:
        _draw_arrow(axis, arrow, panel.route(arrow), 0.35 + 1.5 * abs(arrow.score) / strongest)
    for target, kind in dict.fromkeys((arrow.target, arrow.kind) for arrow in panel.arrows):
        if kind in INPUTS:
            letter, shift = INPUTS[kind]
            y = target.y - (BOX_HEIGHT + layout.LETTER_HEIGHT) / 2
            _write(axis, target.x + shift, y, letter, 6)


def _draw_arrow(axis: Axes, arrow: Arrow, curve: np.ndarray, width: float) -> None:
    """Of straight pieces alone, which the report's page can put into a PDF."""
    tip, length = curve[-1], 3 + width
    shaft = curve[np.linalg.norm(curve - tip, axis=1) >= length - 1]
    along = (tip - shaft[-1]) / np.linalg.norm(tip - shaft[-1])
    base, side = tip - length * along, 0.4 * length * along[::-1] * (1, -1)
    look: dict[str, Any] = {"color": "#444444", "zorder": 2, "clip_on": False}
    dashes = _DASHES if arrow.score < 0 else "-"
    axis.plot(*shaft.T, linewidth=width, linestyle=dashes, solid_capstyle="butt", **look)
    axis.add_patch(Polygon([tip, base + side, base - side], linewidth=0, **look))
