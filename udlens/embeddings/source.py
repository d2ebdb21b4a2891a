"""The interface of everything that turns words into vectors."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from udlens.class_paths import class_path
from udlens.errors import UdlensError

Layer = int | list[int] | None
Pooling = Literal["mean", "first", "last"]
Words = Sequence[str]


class EmbeddingSource(ABC):
    """Contextual and context-free vectors for words.

    Making a source must be cheap: the network is loaded on first use, which a run that finds its
    vectors in the cache never reaches.
    """

    #: Whether the vectors were trained on UPOS and FEATS, which probes would then partly measure.
    supervised: ClassVar[bool] = False

    def __init__(self, location: str, layer: Layer = None, pooling: Pooling = "mean") -> None:
        self.location, self.pooling = location, pooling
        #: Identifies the weights wherever they lie: a hub revision or a hash.
        self.version, depth = self.identify()
        chosen = self.default_layers(depth) if layer is None else layer
        self.layers = sorted({chosen} if isinstance(chosen, int) else set(chosen))
        if not self.layers or self.layers[0] < 0 or self.layers[-1] > depth:
            raise UdlensError(
                f"{location} has no layer {layer}; choose --data.layer from 0 to {depth}"
            )
        self._network: nn.Module | None = None

    @abstractmethod
    def identify(self) -> tuple[str, int]:
        """The version of the weights, and the number of the top layer."""

    @abstractmethod
    def load(self) -> nn.Module:
        """Build the network. Parameters that fine-tuning must not touch have no gradient."""

    @abstractmethod
    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        """[word, feature] for all words in order: the mean over `self.layers`."""

    @abstractmethod
    def type_vectors(self, words: Words) -> Tensor:
        """[word, feature], with no context."""

    def default_layers(self, depth: int) -> list[int]:
        return [min(1, depth)]

    @property
    def network(self) -> Any:
        if self._network is None:
            # Loading must not draw from the run's random stream: a warm cache would skip the draw.
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                self._network = self.load().eval()
        return self._network

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def unload(self) -> None:
        self._network = None

    def key(self) -> str:
        """Equal for two sources exactly when they give the same vectors."""
        parts = [class_path(type(self)), self.version, self.layers, self.pooling]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def describe(self) -> dict[str, Any]:
        """What a checkpoint keeps to find this source again: tensors and primitives only."""
        return {
            "class_path": class_path(type(self)),
            "location": self.location,
            "version": self.version,
            "layers": self.layers,
            "pooling": self.pooling,
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], location: str | None) -> "EmbeddingSource":
        return cls(location or saved["location"], saved["layers"], saved["pooling"])


def as_stored(vectors: Tensor) -> Tensor:
    """Half precision, as in the cache. Prediction rounds too, and so sees what evaluation saw."""
    largest = torch.finfo(torch.float16).max
    return vectors.clamp(-largest, largest).half()


def hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
