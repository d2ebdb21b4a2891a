"""Word vectors from a trained tagger: layer 0 is its character vector, then its word LSTM."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens.embeddings.source import Bands, EmbeddingSource, Layer, band_means
from udlens.networks.tagger import Speller, TaggerInput
from udlens.runtime.spec import Pooling
from udlens.storage.checkpoint import Checkpoint, read_checkpoint
from udlens.storage.record import SourceRecord
from udlens.text.spacing import Words
from udlens.treebank.vocabulary import UNKNOWN_CHARACTER

_KEPT = ("task", "vocabulary", "settings")


class TaggerSource(EmbeddingSource):
    """The tagger is small, so a parser's checkpoint carries it whole."""

    supervised = True

    def __init__(
        self,
        location: str,
        layer: Layer = None,
        pooling: Pooling = "mean",
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.checkpoint = checkpoint or read_checkpoint(location)
        super().__init__(location if checkpoint else str(Path(location).resolve()), layer, pooling)

    def check_layers(self, layer: int | list[int]) -> list[int]:
        layers, settings = super().check_layers(layer), self.checkpoint.record["settings"]
        widths = {
            2 * settings["word_units"]
            if i
            else settings["forward_units"] + settings["backward_units"]
            for i in layers
        }
        if len(widths) > 1:
            raise UdlensError(
                f"layers {layers} of {self.location} differ in width and cannot be averaged; "
                "choose one"
            )
        return layers

    def identify(self) -> tuple[str, int]:
        if self.checkpoint.task != "tagger":
            raise UdlensError(
                f"{self.location} is a {self.checkpoint.task}; "
                "only a tagger can serve as embeddings"
            )
        digest = hashlib.sha256(
            json.dumps(self.checkpoint.record["vocabulary"]["characters"]).encode()
        )
        for name, weights in self.checkpoint.weights.items():
            digest.update(name.encode() + weights.numpy(force=True).tobytes())
        return digest.hexdigest(), self.checkpoint.record["settings"]["word_layers"]

    def load(self) -> nn.Module:
        network = self.checkpoint.tagger()
        network.heads.requires_grad_(False)
        network.words.directions[2 * self.layers[-1] :].requires_grad_(False)
        return network

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return band_means(self._states(sentences), [self.layers])[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return band_means(self._states(sentences), bands)

    def _states(self, sentences: Sequence[Words]) -> list[Tensor]:
        words = TaggerInput.of(self.network.vocabulary, sentences)
        return self.network(words.to(self.device)).layers

    def find_unknown(self, words: Words) -> list[bool]:
        return [UNKNOWN_CHARACTER in self.network.vocabulary.spell(word) for word in words]

    def type_vectors(self, words: Words) -> Tensor:
        return self.network.characters(
            Speller(self.network.vocabulary, words).select().to(self.device)
        )

    def describe(self) -> SourceRecord:
        record = {key: value for key, value in self.checkpoint.record.items() if key in _KEPT}
        return super().describe() | {
            "tagger": {"record": record, "weights": self.checkpoint.weights}
        }

    @classmethod
    def restore(cls, saved: SourceRecord, location: str | None) -> EmbeddingSource:
        if location:
            return super().restore(saved, location)
        inner = Checkpoint(Path(saved["location"]), **saved["tagger"])
        return cls(saved["location"], saved["layers"], checkpoint=inner)
