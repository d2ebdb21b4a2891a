"""A sparse dictionary: a frozen code for the vectors at one site of a model."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from udlens._util.devices import at_once
from udlens.runtime.sites import Site


class Entries(NamedTuple):
    """Some cells of [piece, feature], in order of piece. All others are 0."""

    pieces: Tensor
    features: Tensor
    values: Tensor
    shape: tuple[int, int]

    def dense(self) -> Tensor:
        return self.values.new_zeros(self.shape).index_put(
            (self.pieces, self.features), self.values
        )


class Codec(Protocol):
    """The arithmetic of a dictionary, in float32, on the device of its input."""

    def encode(self, vectors: Tensor) -> Tensor:
        """[piece, feature] from [piece, unit]."""

    def decode(self, features: Tensor | Entries, vectors: Tensor) -> Tensor:
        """The way back, with a gradient. `vectors` give any norm or mean that encoding took off."""

    def to(self, device: torch.device) -> Self:
        """One that is ready for that device. A user's own object is never moved."""


@dataclass(frozen=True)
class Dictionary:
    """A sparse dictionary, as `load_dictionary` gives it."""

    name: str
    codec: Codec
    #: Where the model's vectors are read. Unset: its files do not say.
    site: Site | None
    #: Of those vectors, if it is known.
    width: int | None = None
    #: A hash of its weights and architecture, if it came from files.
    version: str = ""
    #: Whether each vector is less its own mean before it is encoded.
    centre: bool = False
    #: What each vector is then multiplied by.
    scale: float = 1.0
    #: The model that its config names, if any.
    trained_on: str = ""

    def __str__(self) -> str:
        return f"{self.name} (made for {self.trained_on})" if self.trained_on else self.name

    def _mean(self, vectors: Tensor) -> Tensor | float:
        return vectors.mean(-1, keepdim=True) if self.centre else 0.0

    def encode(self, vectors: Tensor) -> Tensor:
        """[piece, feature], from the model's own vectors [piece, unit]."""
        return self.codec.encode((vectors - self._mean(vectors)) * self.scale)

    def decode(self, features: Tensor | Entries, vectors: Tensor) -> Tensor:
        """What the features say of `vectors`, which give only the mean or norm that was removed."""
        mean = self._mean(vectors)
        return self.codec.decode(features, (vectors - mean) * self.scale) / self.scale + mean

    def to(self, device: torch.device) -> Self:
        return replace(self, codec=self.codec.to(device))


def slices(vectors: Tensor, features: int) -> tuple[Tensor, ...]:
    """Parts of [piece, ...] that are so short that their features may be dense."""
    return vectors.split(at_once(8 * features, vectors.device))
