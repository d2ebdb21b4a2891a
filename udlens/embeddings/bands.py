"""Several means of layers side by side, for a model that learns which of them to read."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens.embeddings.source import Bands, EmbeddingSource, short_hash
from udlens.storage.record import SourceRecord
from udlens.text.alignment import Alignment
from udlens.text.pieces import Pieces
from udlens.text.spacing import Words


class BandedSource(EmbeddingSource):
    """Any source, with token vectors [word, band * feature]. `layers` has those of all bands."""

    bands: Bands

    def __init__(self, source: EmbeddingSource, bands: Bands) -> None:
        if not bands:
            raise UdlensError("bands is empty; give lists of layers, such as [[3, 4], [7, 8]]")
        self.bands = [source.check_layers(band) for band in bands]
        self.inner = source.with_layers(chain(*self.bands))
        super().__init__(source.location, self.inner.layers, source.pooling)
        self.supervised, self.reproducible = source.supervised, source.reproducible
        self.has_types, self._largest_value = source.has_types, source._largest_value
        self.precision, self.as_written = source.precision, source.as_written

    def identify(self) -> tuple[str, int]:
        return self.inner.version, self.inner.depth

    def load(self) -> nn.Module:
        return self.inner.network

    @property
    def network(self) -> nn.Module:
        return self.load()

    @property
    def device(self) -> torch.device:
        return self.inner.device

    def move_to(self, device: torch.device | str) -> None:
        self.inner.move_to(device)

    def trainable_parameters(self) -> list[nn.Parameter]:
        return self.inner.trainable_parameters()

    def unload(self) -> None:
        super().unload()
        self.inner.unload()

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        vectors = self.inner.band_vectors(sentences, self.bands)
        if len({band.shape[1] for band in vectors}) > 1:
            raise UdlensError(
                f"the bands {self.bands} of {self.location} differ in width; choose equal ones"
            )
        return torch.cat(vectors, dim=1)

    def type_vectors(self, words: Words) -> Tensor:
        return self.inner.type_vectors(words)

    def find_unknown(self, words: Words) -> list[bool]:
        return self.inner.find_unknown(words)

    def alignments(self, sentences: Sequence[Words]) -> list[Alignment]:
        return self.inner.alignments(sentences)

    def _pieces(self, sentences: Sequence[Words]) -> list[Pieces]:
        return self.inner._pieces(sentences)

    def key(self) -> str:
        """One band is the plain mean of its layers, and shares that source's cache."""
        plain = self.inner.key()
        return plain if len(self.bands) == 1 else short_hash([plain, self.bands])

    def describe(self) -> SourceRecord:
        return self.inner.describe() | {"bands": self.bands}
