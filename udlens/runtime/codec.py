"""A code for the vectors at a site, which can be read there or put in their place."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

from udlens.runtime.hooks import Edit, Reducer


class Codec(Protocol):
    def encode(self, vectors: Tensor) -> Tensor:
        """[..., feature] from [..., unit], in float32."""

    def decode(self, code: Tensor) -> Tensor:
        """The way back."""


def encoding(codec: Codec, reduce: Reducer) -> Reducer:
    """Read a site's code. `reduce` goes first, and so can leave the padding out."""
    return lambda activations: codec.encode(reduce(activations).float())


def splicing(codec: Codec) -> Edit:
    """The model goes on with what the code keeps of each vector, and no more."""
    return lambda vectors: codec.decode(codec.encode(vectors))


def steering(codec: Codec, change: Callable[[Tensor], Tensor]) -> Edit:
    """Change the code, and keep the codec's error. With no change, the model runs as it would."""

    def edit(vectors: Tensor) -> Tensor:
        code = codec.encode(vectors)
        return vectors + (codec.decode(change(code)) - codec.decode(code))

    return edit
