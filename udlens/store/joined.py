"""The cached vectors of several treebanks, read as if they were one's."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from udlens.store.rows import Matrix
from udlens.store.vectors import StoredVectors


class JoinedRows:
    """Matrices on disk, read as if they were stacked."""

    def __init__(self, files: Sequence[Matrix]) -> None:
        self.files = files
        self.starts = np.cumsum([0, *(file.shape[0] for file in files)])
        self.shape = (int(self.starts[-1]), *files[0].shape[1:])

    def rows(self, index: np.ndarray) -> Tensor:
        owners = np.searchsorted(self.starts, index, side="right") - 1
        parts = [
            file.rows(index[owners == i] - self.starts[i]) for i, file in enumerate(self.files)
        ]
        return torch.cat(parts)[np.argsort(np.argsort(owners, kind="stable"))]

    def blocks(self) -> Iterator[Tensor]:
        return chain.from_iterable(file.blocks() for file in self.files)


class JoinedVectors:
    """Each treebank keeps a cache entry of its own, which its other runs share."""

    def __init__(self, parts: Sequence[StoredVectors]) -> None:
        self.tokens = JoinedRows([part.tokens for part in parts])
        self.types = JoinedRows([part.types for part in parts])
        self.type_ids = np.concatenate(
            [part.type_ids + start for part, start in zip(parts, self.types.starts, strict=False)]
        )


Vectors = StoredVectors | JoinedVectors
