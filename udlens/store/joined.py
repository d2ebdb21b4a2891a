"""The cached vectors of several treebanks, read as if they were one's."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from udlens.store.rows import Matrix, gathered
from udlens.store.vectors import StoredVectors


class JoinedRows(Matrix):
    """Matrices, read as if one stood below the other."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.parts[0].device

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.starts[-1]), *self.parts[0].shape[1:]

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        rows = gathered(index.ravel(), self.starts, lambda i, ids: self.parts[i].rows(ids, column))
        return rows.unflatten(0, index.shape)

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
