"""What the lens looks at: some layers of a source, and perhaps the same with random weights."""

import logging
from collections.abc import Sequence
from itertools import chain

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.borrowing import with_edits
from udlens.embeddings.source import EmbeddingSource
from udlens.runtime.sites import Stream, choose_layers
from udlens.storage.record import LensRecord, SourceRecord
from udlens.store.filling import fill_together
from udlens.store.vectors import StoredVectors, Text
from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)


class LayerReader:
    """With `layers` unset, all that the source has."""

    def __init__(
        self,
        source: EmbeddingSource,
        layers: Sequence[int] | None = None,
        stream: Stream = "residual",
        control: bool = False,
    ) -> None:
        if source.bands:
            raise UdlensError("the lens reads single layers; open the source with no bands")
        self.layers = choose_layers(stream, layers, source.depth, source.location, Stream)
        if source.supervised:
            log.warning(
                "%s was trained on UPOS and FEATS, so probes partly measure that.", source.location
            )
        self.source, self.stream, self.control = source, stream, control
        trained = with_edits(source, self.layers)
        self._models = [trained, trained.randomised()] if control else [trained]

    def stores(self, sentences: Sequence[Sentence]) -> list[StoredVectors]:
        """The trained model's vectors and then the control's, which have yet to be filled."""
        text = Text(sentences)
        return [StoredVectors(model, text, self.stream) for model in self._models]

    def cache(
        self, splits: Sequence[Sequence[Sentence]], device: torch.device | str = "cpu"
    ) -> list[list[StoredVectors]]:
        """Those of each split, filled, with a word on its coverage. Each model loads once."""
        stored = [self.stores(split) for split in splits]
        fill_together([task for own in chain(*stored) for task in own.tasks()], device, free=True)
        for trained, *_ in stored:
            trained.report()
        return stored

    def describe(self) -> SourceRecord:
        """The source's own description, with this class's other arguments under `lens`."""
        options = LensRecord(layers=self.layers, stream=self.stream, control=self.control)
        return self.source.describe() | {"lens": options}
