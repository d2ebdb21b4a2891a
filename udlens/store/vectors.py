"""A text's word vectors, for the parser and the lens alike.

The cache has one file for each source, site and text, so runs share whichever layers they have in
common. Vectors that could not be made again, such as those of a model in memory, stay out of it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import CHUNK_WORDS, Shrinking, chunks, length_batches
from udlens._util.files import activations_dir
from udlens.embeddings.coverage import coverage, report_coverage
from udlens.embeddings.source import EmbeddingSource, read_layers, short_hash
from udlens.runtime.identity import hash_pieces
from udlens.runtime.sites import Stream
from udlens.store.disk import RowFile
from udlens.store.filling import Part, fill_together
from udlens.store.rows import Matrix, PackedRows, StackedRows, TensorRows
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import Sentence

T = TypeVar("T")

#: Few words at a time keep memory flat. Entries are named by this too, as it decides their parts.
PART_WORDS = 2000


class StoredVectors:
    """A text's vectors. They can be read once `fill` has returned.

    `tokens` has a row for each word. With no `stream` that is the source's own vector, and with one
    it is [layer, unit] for each of the source's layers. `types` has a row for each distinct form,
    which `type_ids` finds.
    """

    def __init__(
        self, source: EmbeddingSource, sentences: Sequence[Sentence], stream: Stream | None = None
    ) -> None:
        self.source, self._stream, self._name = source, stream, sentences[0].source
        self._text = [SpacedWords.of(sentence) for sentence in sentences]
        forms: dict[str, int] = {}
        self.type_ids = np.array([forms.setdefault(f, len(forms)) for s in self._text for f in s])
        self._forms, self._memory = list(forms), Shrinking(source.location)
        self._folder: Path | None = None
        self._types: list[PackedRows] = [TensorRows(len(forms))]
        self._layers: list[PackedRows] = [TensorRows(len(self.type_ids)) for _ in self._sites()]
        if source.reproducible:
            self._use_cache()

    def _use_cache(self) -> None:
        source = self.source
        text = short_hash([(s, s.spaces[:-1], s.contractions, s.language) for s in self._text])
        # A tokenizer can change while its files do not, so the pieces themselves name an entry too.
        pieces = hash_pieces(cut for part in chunks(self._text) for cut in source.alignments(part))

        def folder(*name: object) -> Path:
            return activations_dir() / short_hash([*name, text, pieces, PART_WORDS])

        self._folder = folder("types", source.key())
        self._types = [RowFile(self._folder, len(self._forms))]
        # A control's weights may depend on which layers were loaded.
        control = None if source.random_seed is None else source.layers
        names = ((self._stream or "residual", s.key(), s.layers, control) for s in self._sites())
        self._layers = [RowFile(folder(*name), len(self.type_ids)) for name in names]

    def _sites(self) -> list[EmbeddingSource]:
        """What gives each matrix of token vectors. A parser of one layer shares the lens's."""
        source = self.source
        return [source.with_layers([i]) for i in source.layers] if self._stream else [source]

    @property
    def tokens(self) -> Matrix:
        return StackedRows(self._layers) if self._stream else self._layers[0]

    @property
    def types(self) -> PackedRows:
        return self._types[0]

    @property
    def widths(self) -> list[int]:
        return [layer.shape[1] for layer in self._layers]

    def parts(self) -> list[Part]:
        """Sentences of like length share a part, which keeps padding small."""
        found = []

        def lock(name: str) -> Path | None:
            return self._folder / f"{name}.lock" if self._folder else None

        for number, start in enumerate(range(0, len(self._forms), CHUNK_WORDS)):
            index = np.arange(start, min(start + CHUNK_WORDS, len(self._forms)))
            read = partial(self._read_types, index)
            found.append(Part(self._types, number, index, read, lock(str(number)), self.source))
        lengths = [len(words) for words in self._text]
        ends = np.cumsum(lengths)
        for number, ids in enumerate(map(sorted, length_batches(lengths, PART_WORDS))):
            index = np.concatenate([np.arange(ends[i] - lengths[i], ends[i]) for i in ids])
            read = partial(self._read_tokens, [self._text[i] for i in ids])
            held = lock(f"{self._stream or 'mean'}/{number}")
            found.append(Part(self._layers, number, index, read, held, self.source))
        return found

    def _read_types(self, index: np.ndarray) -> tuple[list[Tensor], dict[str, object]]:
        forms = [self._forms[i] for i in index]
        vectors = self._fitting(
            lambda own: [self.source.type_vectors(own)], forms, [1] * len(forms)
        )
        return vectors, {} if index[0] else {"coverage": coverage(self.source, self._text)}

    def _read_tokens(self, text: list[SpacedWords]) -> tuple[list[Tensor], dict[str, object]]:
        return self._fitting(self._read_sites, text, [len(words) for words in text]), {}

    def _fitting(
        self, read: Callable[[list[T]], list[Tensor]], items: list[T], words: list[int]
    ) -> list[Tensor]:
        """`read(items)`, in as many batches as the device's memory asks for."""
        places = range(len(items))
        batches = self._memory.map(lambda ids: read([items[i] for i in ids]), places, words)
        by_layer = zip(*(matrices for _, matrices in batches), strict=True)
        return [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in by_layer]

    def _read_sites(self, text: list[SpacedWords]) -> list[Tensor]:
        if self._stream is None:
            return [self.source.token_vectors(text)]
        return read_layers(self.source, text, self._stream)

    def fill(self, device: torch.device | str = "cpu") -> "StoredVectors":
        """Compute whatever is missing, and report."""
        fill_together(self.parts(), device)
        self.report()
        return self

    def report(self) -> None:
        """Say how well the source covers the text."""
        report_coverage(self.types.record["coverage"], self._name, self.source.location)
