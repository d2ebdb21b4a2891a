"""Where a circuit's nodes and edges stand, with layers upwards and roles across.

A node has a box in each role that holds a real share of its score. Boxes take the slots of a grid,
so that none overlaps another, and layers with no box shrink to a strip. Lengths are in points.
"""

import math
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row, Rows, grouped
from udlens.results.run import is_number

BOX_WIDTH, BOX_HEIGHT, PITCH, SLOTS = 31.0, 14.0, 36.0, 6
#: The letter of each of a head's inputs, and how far it stands from the middle of the box.
INPUTS = {"query": ("Q", -10.0), "key": ("K", 0.0), "value": ("V", 10.0)}
LETTER_HEIGHT = 7.0
_ROLES = ("controller", "between", "prediction", "elsewhere")
#: Of a node's score for one of its roles, and of the largest box's for an edge.
_REAL_SHARE, _REAL_EDGE = 0.2, 0.01
_GAP, _ARROW_ROOM, _STRIP = 2.5, 7.0, 9.0
_MOST_NODES, _MOST_EDGES, _MOST_HEIGHT = 40, 15, 489.0
_BENDS = (0, 15, -15, 30, -30, 50, -50, 75, -75, 105, -105)


@dataclass(eq=False)
class Box:
    """A node in one role. The embedding and the logits have no score."""

    name: str
    role: str
    layer: int
    score: float | None = None
    is_head: bool = False
    #: Whether the node's exact effect is under half of what was estimated.
    overrated: bool = False
    #: Its middle.
    x: float = 0.0
    y: float = 0.0


class Arrow(NamedTuple):
    source: Box
    target: Box
    #: Which input of the target it feeds.
    kind: str
    score: float


class Band(NamedTuple):
    """One layer, or a stretch of layers that have no box."""

    name: str
    bottom: float
    top: float
    searched: bool


def name_of(row: Row, prefix: str = "") -> str:
    """Never a bare 6.10, which would be read with layers that count from 0."""
    kind, layer, index = (row.get(prefix + key, 0) for key in ("kind", "layer", "index"))
    if kind in ("embedding", "logits"):
        return kind
    if kind == "error":
        return f"L{layer:.0f} error"
    return f"MLP {layer:.0f}" if kind == "mlp" else f"L{layer:.0f} {kind[0].upper()}{index:.0f}"


def numbers_in(cell: object) -> list[int]:
    """Of a cell such as `0 1 2`. One number alone may have been read as a float."""
    return [int(float(number)) for number in str(cell).split()]


def _readers(edge: Row) -> list[str]:
    """The nodes that an edge feeds. Several heads may share a key or a value."""
    if edge["to_kind"] not in INPUTS:
        return [name_of(edge, "to_")]
    heads = numbers_in(edge["to_heads"])
    return [name_of({"kind": "head", "layer": edge["to_layer"], "index": head}) for head in heads]


class Panel:
    """One experiment's circuit, or as many of its top nodes as fit on a page."""

    def __init__(self, rows: Rows, edges: Rows) -> None:
        self.depth, self.same_position = int(rows[0]["depth"]), rows[0].get("same_position", 0)
        self.searched = numbers_in(rows[0].get("searched", "")) or range(1, self.depth + 1)
        chosen = sorted((row for row in rows if row["in_circuit"]), key=lambda row: row["rank"])
        nodes = [_boxes(name, own) for name, own in grouped(chosen, name_of).items()]
        self.size = len(nodes)
        for shown in range(min(self.size, _MOST_NODES), -1, -1):
            self.shown, self.boxes = shown, [box for node in nodes[:shown] for box in node]
            self._join(edges)
            self._place()
            if self.height <= _MOST_HEIGHT:
                break

    def _join(self, edges: Rows) -> None:
        """The top of the circuit of edges, between these boxes, the embedding and the logits."""
        ends = [Box("embedding", role, 0) for role in ("controller", "prediction")]
        ends.append(Box("logits", "prediction", self.depth + 1))
        named = grouped([*self.boxes, *ends], lambda box: box.name)
        known = [e | {"score": e["exact"]} if is_number(e.get("exact")) else e for e in edges]
        least = _REAL_EDGE * max((abs(box.score or 0) for box in self.boxes), default=math.inf)
        real = [e for e in known if e.get("in_circuit") and abs(e.get("score", 0)) > least]
        ranked = sorted(real, key=lambda edge: -abs(edge["score"]))
        drawn = [arrows for edge in ranked if (arrows := _arrows(edge, named))][:_MOST_EDGES]
        self.arrows = [arrow for arrows in drawn for arrow in arrows]
        self.boxes += [end for end in ends if any(end in arrow[:2] for arrow in self.arrows)]

    def _place(self) -> None:
        """Each layer has lines of heads, and above those a line for its feed-forward block."""
        tiers = grouped(self.boxes, lambda box: (box.layer, not box.is_head))
        cells = {tier: grouped(own, lambda box: box.role) for tier, own in tiers.items()}
        widths = _widths([*cells.values()])
        edges = PITCH * np.cumsum([0, *widths.values()])
        #: The left and the right side of each role.
        self.columns = dict(zip(widths, zip(edges, edges[1:], strict=False), strict=True))
        self.bands: list[Band] = []
        self.height, filled = 0.0, {box.layer for box in self.boxes}
        layers = sorted({*range(1, self.depth + 1), *filled})
        stretches = groupby(layers, lambda n: (n if n in filled else None, n in self.searched))
        for (_, searched), (first, *others) in stretches:
            bottom = self.height
            for tier in ((first, False), (first, True)):
                self._stack(cells.get(tier, {}), widths)
            if not first or first not in filled:  # the embedding's arrows need room to leave it
                self.height += _STRIP
            name = f"{first}–{others[-1]}" if others else str(first)
            if 0 < first <= self.depth:
                self.bands.append(Band(name, bottom, self.height, searched))

    def _stack(self, cells: dict[str, list[Box]], widths: dict[str, int]) -> None:
        for number in reversed(range(_lines(cells, widths))):  # the strongest on top
            line = {
                role: own[number * widths[role] :][: widths[role]] for role, own in cells.items()
            }
            fed = [a.kind in INPUTS for a in self.arrows if a.target in line.get(a.target.role, ())]
            self.height += (_ARROW_ROOM if fed else 0) + (LETTER_HEIGHT if any(fed) else 0)
            for role, own in line.items():
                for place, box in enumerate(own):
                    box.x = sum(self.columns[role]) / 2 + PITCH * (place - (len(own) - 1) / 2)
                    box.y = self.height + (BOX_HEIGHT + _GAP) / 2
            self.height += BOX_HEIGHT + _GAP

    def route(self, arrow: Arrow) -> np.ndarray:
        """The points of the gentlest curve that keeps clearest of the boxes."""
        source, target = arrow.source, arrow.target
        bends = np.array([*product(_BENDS, repeat=2)])
        # It leaves and enters on the side to which it bends, so that arrows do not pile up.
        leaving, entering = (13 * np.tanh(bends / 40)).T
        bottom, top = source.y + BOX_HEIGHT / 2, target.y - BOX_HEIGHT / 2
        if arrow.kind in INPUTS:
            entering, top = np.full(len(bends), INPUTS[arrow.kind][1]), top - LETTER_HEIGHT
        rise = min(16.0, (top - bottom) / 2)
        xs = np.c_[source.x + np.c_[leaving, bends[:, 0]], target.x + np.c_[bends[:, 1], entering]]
        guides = np.dstack(np.broadcast_arrays(xs, [bottom, bottom + rise, top - rise, top]))
        t = np.linspace(0, 1, 81)[:, None]
        weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        curves = weights @ guides  # bend, point, coordinate
        fed = {own.target for own in self.arrows if own.kind in INPUTS}
        others = [box for box in self.boxes if box not in (source, target)]
        middles = [(box.x, box.y) for box in others]
        middles += [(box.x, box.y - LETTER_HEIGHT) for box in others if box in fed]
        apart = abs(curves[:, :, None] - np.reshape(middles, (-1, 2)))
        hidden = (apart < (BOX_WIDTH / 2 + 2, BOX_HEIGHT / 2 + 2)).all(-1).any(-1)
        outside = abs(curves[..., 0] - PITCH * SLOTS / 2) > PITCH * SLOTS / 2
        steps = np.linalg.norm(np.gradient(curves, axis=1), axis=-1)
        cost = (steps * (hidden + 5 * outside)).sum(1) + np.linalg.norm(bends, axis=1) / 10
        return curves[cost.argmin()]


def _boxes(name: str, rows: Rows) -> list[Box]:
    """The largest first."""
    parts = [row for row in rows if row["role"] in _ROLES and is_number(row["score"])]
    parts.sort(key=lambda row: -abs(row["score"]))
    least = _REAL_SHARE * sum(abs(row["score"]) for row in parts)
    wholes = [(row.get("exact"), row["score"]) for row in rows if row["role"] == "all"]
    overrated = any(is_number(exact) and 2 * exact * score < score**2 for exact, score in wholes)
    return [
        Box(name, row["role"], int(row["layer"]), row["score"], row["kind"] == "head", overrated)
        for row in parts
        if row is parts[0] or abs(row["score"]) >= least > 0
    ]


def _arrows(edge: Row, named: dict[str, list[Box]]) -> list[Arrow]:
    """An edge has no role, so it joins the largest boxes that it can.

    Only a key or a value comes from another position, and so from before the prediction if it can.
    """
    sources, moves = named.get(name_of(edge, "from_"), []), edge["to_kind"] in ("key", "value")
    before = [box for box in sources if moves and box.role != "prediction"]
    arrows = []
    for reader in _readers(edge):
        ways = [
            Arrow(source, target, edge["to_kind"], edge["score"])
            for target in named.get(reader, ())
            for source in before or [box for box in sources if box.role == target.role]
        ]
        arrows += ways[:1]
    return arrows


def _lines(cells: dict[str, list[Box]], widths: dict[str, int]) -> int:
    return max((math.ceil(len(own) / widths[role]) for role, own in cells.items()), default=0)


def _widths(tiers: list[dict[str, list[Box]]]) -> dict[str, int]:
    """Each role's slots, shared out so as to take the fewest lines, and then most evenly."""
    roles = _ROLES if any(_ROLES[-1] in cells for cells in tiers) else _ROLES[:-1]
    ways = (own for own in product(range(1, SLOTS), repeat=len(roles)) if sum(own) == SLOTS)
    return min(
        (dict(zip(roles, own, strict=True)) for own in ways),
        key=lambda widths: (sum(_lines(cells, widths) for cells in tiers), max(widths.values())),
    )
