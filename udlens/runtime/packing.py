"""Texts laid out as the rows of a batch, so that a decoder runs what they share only once.

A decoder's vector at a piece depends on the earlier pieces alone. Texts that begin alike can thus
share those pieces in a tree, if each piece is told its position and which others it may see.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass
class Tree:
    """The nodes of a tree of texts, each after its parent."""

    #: For each node, the first text that has it, and its position there.
    origins: list[tuple[int, int]] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    #: For each text, its nodes in order.
    paths: dict[int, list[int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.origins)

    def add(self, text: int, length: int, shared: Sequence[int] = ()) -> None:
        path = self.paths[text] = list(shared)
        for position in range(len(shared), length):
            self.parents.append(path[-1] if path else -1)
            path.append(len(self))
            self.origins.append((text, position))


def pack(texts: Sequence[Sequence[Hashable]], size: int) -> list[Tree]:
    """Rows of at most `size` nodes. A longer text has a row of its own, and so at 0 has each.

    Two texts share their nodes for as long as their items are equal. The items must be sortable.
    """
    rows: list[Tree] = []
    previous = -1
    for text in sorted(range(len(texts)), key=texts.__getitem__):  # type: ignore[arg-type]
        own, shared = texts[text], 0
        before = texts[previous] if rows else ()
        while shared < min(len(own), len(before)) and own[shared] == before[shared]:
            shared += 1
        # A row that is nearly full ends where there is little to share.
        room = size if shared > 1 else size * 3 // 4
        if not rows or len(rows[-1]) + len(own) - shared > room:
            rows.append(Tree())
            shared = 0
        rows[-1].add(text, len(own), rows[-1].paths[previous][:shared] if shared else ())
        previous = text
    return rows


def origins_of(rows: Sequence[Tree]) -> np.ndarray:
    """[row, node, 2]: each node's text and position. Padding repeats its row's first node."""
    width = max(map(len, rows))
    return np.array([row.origins + row.origins[:1] * (width - len(row)) for row in rows])


def mask_of(rows: Sequence[Tree]) -> Tensor:
    """[row, node], or if any row has several texts, [row, node, node it may see]."""
    width = max(map(len, rows))
    if all(len(row.paths) == 1 for row in rows):
        return (torch.arange(width) < torch.tensor([[len(row)] for row in rows])).long()
    sees = np.tile(np.eye(width, dtype=bool), (len(rows), 1, 1))
    for own, row in zip(sees, rows, strict=True):
        for node, parent in enumerate(row.parents):
            if parent >= 0:
                own[node] |= own[parent]
    return torch.from_numpy(sees)
