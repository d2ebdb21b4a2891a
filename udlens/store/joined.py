"""The cached vectors of several treebanks, read as if they were one's."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from udlens.store.rows import Matrix
from udlens.store.vectors import StoredVectors


class JoinedRows(Matrix):
    """Matrices, read as if one stood below the other."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.starts[-1]), *self.parts[0].shape[1:]

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        owners = np.searchsorted(self.starts, index, side="right") - 1
        found = [
            part.rows(index[owners == i] - self.starts[i], column)
            for i, part in enumerate(self.parts)
        ]
        return torch.cat(found)[np.argsort(np.argsort(owners, kind="stable"))]

    def blocks(self) -> Iterator[Tensor]:
        return chain.from_iterable(part.blocks() for part in self.parts)


class JoinedVectors:
    """Each treebank keeps a cache entry of its own, which its other runs share."""

    def __init__(self, parts: Sequence[StoredVectors]) -> None:
        self.tokens = JoinedRows([part.tokens for part in parts])
        self.types = JoinedRows([part.types for part in parts])
        self.type_ids = np.concatenate(
            [part.type_ids + start for part, start in zip(parts, self.types.starts, strict=False)]
        )


Vectors = StoredVectors | JoinedVectors
