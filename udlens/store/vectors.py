"""A text's word vectors, for the parser and the lens alike.

The cache has one file for each source, site and text, so runs share whichever layers they have in
common. Vectors that could not be made again, such as those of a model in memory, stay out of it.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import CHUNK_WORDS, Shrinking, chunks, length_batches
from udlens._util.files import activations_dir
from udlens._util.tables import numbered
from udlens.embeddings.coverage import coverage, report_coverage
from udlens.embeddings.source import EmbeddingSource, read_layers, short_hash
from udlens.runtime.sites import Stream
from udlens.store.filling import fill_together
from udlens.store.matrix import StoredRows
from udlens.store.passes import Task
from udlens.text.pieces import digest
from udlens.text.spacing import SpacedWords, remembering
from udlens.treebank.sentence import Sentence

T = TypeVar("T")

#: Few words at a time keep memory flat. Entries are named by this too, as it decides their parts.
PART_WORDS = 2000
#: Entries are named by how their files are laid out.
_LAYOUT = 2


class Text:
    """Sentences as the store reads them. The sources that share one cut it into pieces once."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.name = sentences[0].source
        self.words = [remembering(SpacedWords.of(sentence)) for sentence in sentences]
        self.forms, type_ids = numbered(form for words in self.words for form in words)
        self.type_ids = np.array(type_ids)
        lengths = [len(words) for words in self.words]
        #: Each part's sentences. They are of like length, which keeps padding small.
        self.parts = [sorted(ids) for ids in length_batches(lengths, PART_WORDS)]

    def rows_by_part(self) -> list[np.ndarray]:
        ends = np.cumsum([0, *map(len, self.words)])
        return [np.concatenate([np.arange(*ends[i : i + 2]) for i in ids]) for ids in self.parts]


class StoredVectors:
    """A text's vectors. They can be read once it has been filled, on the device of that fill.

    `tokens` has a row for each word. With no `stream` that is the source's own vector, and with one
    it is [layer, unit] for each of the source's layers. `types` has a row for each distinct form,
    which `type_ids` finds.
    """

    def __init__(
        self, source: EmbeddingSource, text: Sequence[Sentence] | Text, stream: Stream | None = None
    ) -> None:
        self._text = text = text if isinstance(text, Text) else Text(text)
        self.source, self._stream, self.type_ids = source, stream, text.type_ids
        self._memory, forms = Shrinking(source.location), np.arange(len(text.forms))
        self.types = StoredRows(np.split(forms, forms[CHUNK_WORDS::CHUNK_WORDS]), 1)
        layers = len(source.layers) if stream else 1
        self.tokens = StoredRows(text.rows_by_part(), layers, stacked=bool(stream))
        if source.reproducible:
            self._use_cache()

    def _use_cache(self) -> None:
        source, words = self.source, self._text.words
        text = short_hash([(s, s.spaces[:-1], s.contractions, s.language) for s in words])
        # A tokenizer can change while its files do not, so the pieces themselves name an entry too.
        pieces = digest(cut for part in chunks(words) for cut in source._pieces(part))

        def folder(*name: object) -> Path:
            return activations_dir() / short_hash([*name, text, pieces, PART_WORDS, _LAYOUT])

        types = folder("types", source.key())
        self.types.cache_in([types], locks=types / "types")
        # A control's weights may depend on which layers were loaded.
        control = None if source.random_seed is None else source.layers
        # A parser of one layer shares the lens's file.
        sites = [source.with_layers([i]) for i in source.layers] if self._stream else [source]
        names = ((self._stream or "residual", s.key(), s.layers, control) for s in sites)
        self.tokens.cache_in([folder(*name) for name in names], types / (self._stream or "mean"))

    @property
    def widths(self) -> list[int]:
        return self.tokens.widths

    def tasks(self) -> list[Task]:
        """What `fill_together` takes."""
        reads = {self.types: self._read_types, self.tokens: self._read_tokens}
        return [Task(matrix, self.source, read) for matrix, read in reads.items()]

    def _read_types(self, parts: list[int]) -> list[Tensor]:
        if 0 in parts:
            found = coverage(self.source, self._text.words)
            self.types.notes = self.types.notes | {"coverage": found}
        forms = [form for part in parts for form in self._text.forms[self.types.spans[part]]]
        return self._fitting(lambda own: [self.source.type_vectors(own)], forms, [1] * len(forms))

    def _read_tokens(self, parts: list[int]) -> list[Tensor]:
        text = [self._text.words[i] for part in parts for i in self._text.parts[part]]
        return self._fitting(self._read_sites, text, [len(words) for words in text])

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
        fill_together(self.tasks(), device)
        self.report()
        return self

    def report(self) -> None:
        """Say how well the source covers the text."""
        found: Any = self.types.notes["coverage"]
        report_coverage(found, self._text.name, self.source.location)
