"""What the lens looks at: some layers of a source, and perhaps the same with random weights."""

import logging
from collections.abc import Sequence

import torch

from udlens._util.errors import UdlensError
from udlens.embeddings.layer_cache import CachedFeedForward, CachedLayers, Stream
from udlens.embeddings.source import EmbeddingSource, same_source
from udlens.storage.record import LensRecord, SourceRecord
from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)


class Subject:
    """With `layers` unset, all that the source has."""

    def __init__(
        self,
        source: EmbeddingSource,
        layers: Sequence[int] | None = None,
        stream: Stream = "residual",
        control: bool = False,
    ) -> None:
        if stream not in ("residual", "feed_forward"):
            raise UdlensError(f"there is no stream {stream!r}; give residual or feed_forward")
        if source.bands:
            raise UdlensError("the lens reads single layers; open the source with no bands")
        if layers is None:
            layers = range(min(source.depth, stream == "feed_forward"), source.depth + 1)
        if not layers or not all(0 <= layer <= source.depth for layer in layers):
            raise UdlensError(
                f"layers is {list(layers)}; choose among those of {source.location}, "
                f"0 to {source.depth}"
            )
        if source.supervised:
            log.warning(
                "%s was trained on UPOS and FEATS, so probes partly measure that.", source.location
            )
        self.source, self.stream, self.control = source, stream, control
        self.layers = sorted(set(layers))
        trained = source.with_layers(layers)
        self._models = [trained, trained.randomised()] if control else [trained]

    def cache(
        self, splits: Sequence[Sequence[Sentence]], device: torch.device | str = "cpu"
    ) -> list[list[CachedLayers]]:
        """For each split, the trained model's vectors and then the control's."""
        kind = CachedFeedForward if self.stream == "feed_forward" else CachedLayers
        caches: list[list[CachedLayers]] = [[] for _ in splits]
        for model in self._models:
            for own, sentences in zip(caches, splits, strict=True):
                own.append(kind(model, sentences, device))
            model.unload()
        return caches

    def describe(self) -> SourceRecord:
        """The source's own description, with this class's other arguments under `lens`."""
        options: LensRecord = {
            "layers": self.layers,
            "stream": self.stream,
            "control": self.control,
        }
        return self.source.describe() | {"lens": options}

    def matches(self, saved: SourceRecord) -> bool:
        return same_source(self.describe(), saved)
