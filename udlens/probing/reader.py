"""What the lens looks at: some layers of a source, and perhaps the same with random weights."""

import logging
from collections.abc import Sequence

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.borrowing import with_edits
from udlens.embeddings.source import EmbeddingSource
from udlens.runtime.sites import Stream, choose_layers
from udlens.storage.record import LensRecord, SourceRecord
from udlens.store.filling import ALONE, Workers, fill_together
from udlens.store.vectors import StoredVectors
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

    def fill(
        self,
        splits: Sequence[Sequence[Sentence]],
        device: torch.device | str = "cpu",
        workers: Workers = ALONE,
    ) -> list[list[StoredVectors]]:
        """For each split, the trained model's vectors and then the control's. Each loads once."""
        stored = [[StoredVectors(m, split, self.stream) for m in self._models] for split in splits]
        for i, model in enumerate(self._models):
            fill_together([part for own in stored for part in own[i].parts()], device, workers)
            model.unload()
        return stored

    def cache(
        self, splits: Sequence[Sequence[Sentence]], device: torch.device | str = "cpu"
    ) -> list[list[StoredVectors]]:
        """As `fill`, and say how well the model covers each split."""
        stored = self.fill(splits, device)
        for trained, *_ in stored:
            trained.report()
        return stored

    def describe(self) -> SourceRecord:
        """The source's own description, with this class's other arguments under `lens`."""
        options = LensRecord(layers=self.layers, stream=self.stream, control=self.control)
        return self.source.describe() | {"lens": options}
