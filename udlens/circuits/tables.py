"""From what was found at one level of one experiment to the rows of its nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from udlens._util.tables import Row
from udlens.circuits.contrasts import ROLES
from udlens.circuits.exact import Cell
from udlens.circuits.levels import Level
from udlens.usage.effects import shortened


def order_of(scores: np.ndarray) -> np.ndarray:
    """The nodes by absolute score, since one that works against the margin is part of the story."""
    return np.argsort(-np.abs(scores[0].sum(0)), kind="stable")


@dataclass
class Ranking:
    names: Row
    level: Level
    #: [estimate, role, node].
    scores: np.ndarray
    effects: dict[Cell, Row]
    #: Of the circuit.
    size: int
    masked: bool

    @cached_property
    def order(self) -> np.ndarray:
        return order_of(self.scores)

    @property
    def live(self) -> np.ndarray:
        return self.level.live(self.order, self.scores)

    @property
    def circuit(self) -> np.ndarray:
        return self.order[: self.size]

    def rows(self, nodes: Sequence[int] | np.ndarray | None = None) -> Iterator[Row]:
        """The best first, each for all positions and then for each role."""
        nodes = self.live if nodes is None else np.array(nodes, int)
        roles = range(len(ROLES) - (not self.masked) if self.level.by_role else 0)
        scores = np.concatenate([self.scores.sum(1, keepdims=True), self.scores], 1)[:, :, nodes]
        labels = zip(*(own[nodes].tolist() for own in self.level.labels.values()), strict=True)
        ranks = (np.argsort(self.order)[nodes] + 1).tolist()
        for node, label, rank, own in zip(nodes.tolist(), labels, ranks, scores.T, strict=True):
            named = self.names | dict(zip(self.level.labels, label, strict=True))
            standing = {"rank": rank, "in_circuit": int(rank <= self.size)}
            for role, (score, plain) in zip((None, *roles), own.tolist(), strict=False):
                where = {"role": "all" if role is None else ROLES[role]} if roles else {}
                figures = {"score": shortened(score), "score_plain": shortened(plain)}
                yield named | where | figures | standing | self.effects.get((node, role), {})

    def leading(self) -> list[int]:
        """Those that are in the circuit, or were measured."""
        known = {*self.circuit.tolist(), *(node for node, _ in self.effects)}
        return [node for node in self.order.tolist() if node in known]

    def top(self, kind: str, count: int) -> np.ndarray:
        """The best of that kind, and among them any errors."""
        best = self.live[self.level.labels["kind"][self.live] == kind][:count]
        return self.live[np.isin(self.live, [*best, *self.level.errors])]

    def top_rows(self, nodes: np.ndarray) -> list[Row]:
        """One for each, with the role that has most of its score."""
        rows = [row for row in self.rows(nodes) if row["role"] == "all"]
        roles = np.abs(self.scores[0][:, nodes]).argmax(0)
        return [
            {key: cell for key, cell in row.items() if key != "kind" or self.level.errors}
            | {"role": ROLES[role]}
            for row, role in zip(rows, roles, strict=True)
        ]
