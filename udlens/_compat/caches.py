"""The two released caches of word vectors, as views of the activation store."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from tqdm import tqdm

from udlens._util.batching import chunks
from udlens.embeddings.coverage import MANY_UNKNOWN as MANY_UNKNOWN
from udlens.embeddings.rows import _LARGEST, Matrix
from udlens.embeddings.sites import Stream
from udlens.embeddings.source import EmbeddingSource, read_layers, short_hash
from udlens.embeddings.spacing import SpacedWords
from udlens.embeddings.store import StoredVectors
from udlens.treebank.sentence import Sentence


class VectorFile(Matrix):
    """A plain matrix of float16."""

    def __init__(self, path: Path, shape: Sequence[int]) -> None:
        self.path, self.shape = path, tuple(shape)

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        mapped = np.memmap(self.path, np.float16, "r", shape=self.shape)
        return torch.from_numpy(np.asarray(mapped[index, column]))


class CachedVectors(StoredVectors):
    def __init__(
        self,
        source: EmbeddingSource,
        sentences: Sequence[Sentence],
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(source, sentences, getattr(self, "stream", None))
        self.fill(device)
        shapes = {"tokens": [*self.tokens.shape], "types": [*self.types.shape]}
        self.notes = shapes | {"widths": self.widths} | self.types.record["coverage"]

    def key(self, source: EmbeddingSource) -> str:
        return source.key()

    def write_tokens(
        self, stream: BinaryIO, source: EmbeddingSource, text: list[SpacedWords], progress: tqdm
    ) -> dict[str, list[int]]:
        """Write a float16 row for each word, and return the matrix's shape as `tokens`."""
        for chunk in chunks(text):
            parts = self.read(source, chunk) if self._stream else [source.token_vectors(chunk)]
            widths = [part.shape[1] for part in parts]
            rows = torch.stack([pad(part, (0, max(widths) - part.shape[1])) for part in parts], 1)
            stream.write(rows.clamp(-_LARGEST, _LARGEST).half().cpu().numpy().tobytes())
            progress.update(len(rows))
        shape = rows.shape[1:] if self._stream else widths
        return {"tokens": [sum(map(len, text)), *shape], "widths": widths}

    def read(self, source: EmbeddingSource, sentences: list[SpacedWords]) -> list[Tensor]:
        return read_layers(source, sentences, self._stream or "residual")

    def _source_key(self, source: EmbeddingSource) -> str:
        """A user's subclass may read and name its vectors in its own way."""
        return source.key() if type(self).__module__ == __name__ else self.key(source)


class CachedLayers(CachedVectors):
    stream: Stream = "residual"

    def key(self, source: EmbeddingSource) -> str:
        return short_hash([source.key(), self.stream])

    def _read_sites(self, text: list[SpacedWords]) -> list[Tensor]:
        return self.read(self.source, text)


class CachedFeedForward(CachedLayers):
    stream = "feed_forward"
