"""Texts laid out as the rows of a batch, so that a decoder runs what they share only once.

A decoder's vector at a piece depends on the earlier pieces alone. Texts that begin alike can thus
share those pieces in a tree, if each piece is told its position and which others it may see.

A text *forks* where it stops being like any other, as it does at an edit. The nodes before that
need not run at all if their keys and values are known. They are then the row's *context*.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime.texts import Texts, ranges, starts_of

#: The nodes that run in a row. Attention's cost grows with that, and padding's falls.
_WIDTH = 128


@dataclass
class Batch:
    #: Its members, by number.
    members: np.ndarray
    #: [member, position]: the node that runs it, as a place in the flattened rows.
    slots: np.ndarray
    #: [row, node]: a member that has each node, its position there, and whether it is no padding.
    owners: np.ndarray
    places: np.ndarray
    filled: np.ndarray
    #: [row, node]: among all pieces of the texts, those that run, and those of the context.
    pieces: np.ndarray
    context: np.ndarray
    #: [2, row, node], with the context first: each node's number, and the highest under it.
    #: None if each row is one whole text.
    subtrees: np.ndarray | None

    def mask(self, device: torch.device) -> Tensor:
        """[row, node], or for trees [row, node, node that it may see], made on the device."""
        if self.subtrees is None:
            return to_device(self.filled.astype(np.int64), device)
        first, last = to_device(self.subtrees, device)[:, :, None]
        running = first.mT[:, self.context.shape[1] :]
        return (first <= running) & (running <= last)


class Layout:
    """Rows for some members, each of which is a run of one of the texts.

    Args:
        members: Their numbers. The other arrays are indexed by those.
        numbers: Each one's text.
        size: The most nodes in a row. At 0, each member has a row of its own.
        forks: From this position on, a member shares nothing. Unset: its end.
        variants: Members share nothing unless they are equal in this.
        has_context: Whether the nodes before the forks need not run.
    """

    def __init__(
        self,
        texts: Texts,
        members: np.ndarray,
        numbers: np.ndarray,
        size: int = 0,
        forks: np.ndarray | None = None,
        variants: np.ndarray | None = None,
        has_context: bool = False,
    ) -> None:
        self._texts, self.size = texts, size
        forks = texts.lengths[numbers] if forks is None else forks
        variants = np.zeros_like(numbers) if variants is None else variants
        if size:
            keys = forks[members], texts.ranks[numbers[members]], variants[members]
            members = members[np.lexsort(keys)]
        numbers, forks, variants = numbers[members], forks[members], variants[members]
        self._members, self._numbers, self._lengths = members, numbers, texts.lengths[numbers]
        #: How many nodes each has in common with the one before it, and how many do not run.
        self._shared, self._idle = np.zeros_like(members), np.zeros_like(members)
        self._rows = np.arange(len(members) + 1)
        if size:
            most = np.minimum(forks[:-1], forks[1:]) * (variants[:-1] == variants[1:])
            self._shared[1:] = texts.shared(numbers[:-1], numbers[1:], most)
            self._idle = forks if has_context else self._idle
            self._rows = self._cut()
            self._shared[self._rows[:-1]] = 0
        running = self._lengths - np.maximum(self._shared, self._idle)
        #: [row]: how many nodes run.
        self.widths: list[int] = np.diff(starts_of(running)[self._rows]).tolist()

    def _cut(self) -> np.ndarray:
        """Where rows start. They are nearly equal, and end where there is little to share."""
        repeated = np.append(np.maximum(self._shared - self._idle, 0), 0)
        nodes = starts_of(self._lengths - self._shared)
        running = starts_of(self._lengths - np.maximum(self._shared, self._idle))
        starts = [0]
        while (start := starts[-1]) < len(self._members):
            before = running[start] - repeated[start]
            left = running[-1] - before
            wanted = left / max(1, left // min(_WIDTH, self.size))
            fitting = nodes.searchsorted(nodes[start] - self._shared[start] + self.size, "right")
            ends = slice(start + 1, fitting)
            waste = np.abs(running[ends] - before - wanted) / 2 + repeated[ends]
            starts.append(fitting - 1 - waste[::-1].argmin())
        return np.array(starts)

    def batch(self, rows: Sequence[int] | np.ndarray) -> Batch:
        firsts = self._rows[np.asarray(rows)]
        row_of, taken = ranges(firsts, self._rows[np.asarray(rows) + 1] - firsts)
        shared, lengths = self._shared[taken], self._lengths[taken]
        # Each node comes after its parent, and those under it follow with no gap.
        owners, places = ranges(shared, lengths - shared)
        nodes, runs = np.arange(len(owners)), places >= self._idle[taken][owners]
        paths = np.zeros((len(taken), lengths.max()), np.int64)
        paths[owners, places] = nodes
        paths = np.maximum.accumulate(paths)
        running, context = (
            _by_row(nodes[own], row_of[owners[own]], len(rows)) for own in (runs, ~runs)
        )
        filled, slots = running >= 0, np.full(len(nodes), -1)
        slots[runs] = np.flatnonzero(filled)
        subtrees = None
        if len(taken) > len(rows) or context.size:
            ends, last = paths[np.arange(len(taken)), lengths - 1], nodes.copy()
            np.maximum.at(last, paths[ranges(0, lengths)], np.repeat(ends, lengths))
            both = np.hstack([context, running])
            padding = len(nodes) + np.arange(both.shape[1])  # which sees itself alone
            subtrees = np.where(both >= 0, [both, last[both]], padding)
        members = self._members[taken]
        pieces = self._texts.starts[self._numbers[taken]][owners] + places
        return Batch(
            members,
            slots[paths],
            members[owners[running]],
            places[running],
            filled,
            pieces[running],
            pieces[context],
            subtrees,
        )


def _by_row(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """[row, place], padded with -1. `rows` is sorted."""
    sizes = np.bincount(rows, minlength=count)
    table = np.full((count, sizes.max()), -1)
    table[ranges(0, sizes)] = values
    return table
