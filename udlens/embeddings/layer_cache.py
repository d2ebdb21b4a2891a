"""Every layer's vectors on disk, from one pass, with a word's layers next to each other."""

import shutil
from itertools import accumulate
from typing import BinaryIO, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad
from tqdm import tqdm

from udlens._util.batching import length_batches
from udlens._util.errors import UdlensError
from udlens.embeddings.cache import CachedVectors
from udlens.embeddings.source import EmbeddingSource, as_stored, short_hash
from udlens.embeddings.spacing import SpacedWords

Stream = Literal["residual", "feed_forward"]

_WORDS_AT_ONCE = 2000


class CachedLayers(CachedVectors):
    """`tokens` is [word, layer, unit] for `source.layers`, with zeros after a narrower layer."""

    stream: Stream = "residual"

    @property
    def widths(self) -> list[int]:
        return self.notes["widths"]

    def key(self, source: EmbeddingSource) -> str:
        return short_hash([source.key(), self.stream])

    def read(self, source: EmbeddingSource, sentences: list[SpacedWords]) -> list[Tensor]:
        return source.band_vectors(sentences, [[layer] for layer in source.layers])

    def write_tokens(
        self, stream: BinaryIO, source: EmbeddingSource, text: list[SpacedWords], progress: tqdm
    ) -> dict[str, list[int]]:
        # Few words at a time keep memory flat, and sentences of like length keep padding small.
        lengths = [len(words) for words in text]
        starts = [0, *accumulate(lengths)]
        for number, ids in enumerate(length_batches(lengths, _WORDS_AT_ONCE)):
            layers = self.read(source, [text[i] for i in ids])
            widths = [layer.shape[1] for layer in layers]
            padded = [pad(as_stored(x), (0, max(widths) - x.shape[1])) for x in layers]
            rows = torch.stack(padded, dim=1).cpu()
            if rows.isnan().any():
                raise UdlensError(f"{source.location} gives NaN for some words; check its weights")
            if number == 0:
                _check_room(stream.name, starts[-1], rows[0].nbytes)
            for i, part in zip(ids, rows.split([lengths[i] for i in ids]), strict=True):
                stream.seek(starts[i] * rows[0].nbytes)
                stream.write(part.numpy().tobytes())
            progress.update(len(rows))
        return {"tokens": [starts[-1], *rows.shape[1:]], "widths": widths}


class CachedFeedForward(CachedLayers):
    stream = "feed_forward"

    def read(self, source: EmbeddingSource, sentences: list[SpacedWords]) -> list[Tensor]:
        return source.feed_forward_vectors(sentences)


def _check_room(file: str, words: int, word_bytes: int) -> None:
    free = shutil.disk_usage(file).free
    if words * word_bytes > free:
        raise UdlensError(
            f"these layers of {words} words need {words * word_bytes / 1e9:.1f} GB of cache, and "
            f"{free / 1e9:.1f} GB is free; lower max_words, choose fewer layers, "
            "or set UDLENS_CACHE to another folder"
        )
