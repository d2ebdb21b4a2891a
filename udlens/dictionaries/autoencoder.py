"""The arithmetic of a dictionary that was read from files.

Each architecture is one affine map, after which either the features over a threshold stay on, or
the largest few. Whatever else a format does to its weights is folded into them once.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear

from udlens.dictionaries.dictionary import Entries


@dataclass(frozen=True, eq=False, repr=False)
class Autoencoder:
    #: Both are [feature, unit].
    encoder: Tensor
    decoder: Tensor
    encoder_bias: Tensor
    decoder_bias: Tensor
    #: [feature], none below 0.
    threshold: Tensor
    #: If this is set, that many stay on in each of `groups` equal runs of features.
    k: int | None = None
    groups: int = 1
    #: Whether the decoder's bias is taken from the input.
    shifts: bool = True
    #: What is done to each vector by itself, and undone after decoding, by its name in SAELens.
    norm: str = "none"

    def encode(self, vectors: Tensor) -> Tensor:
        if self.norm == "layer_norm":
            spread, mean = torch.std_mean(vectors, -1, keepdim=True)
            vectors = (vectors - mean) / (spread + 1e-5)
        elif self.norm == "constant_norm_rescale":
            vectors = vectors / _root_mean_square(vectors)
        if self.shifts:
            vectors = vectors - self.decoder_bias
        features = linear(vectors, self.encoder, self.encoder_bias)
        if self.k is None:
            return features.masked_fill_(features <= self.threshold, 0)
        grouped = features.unflatten(-1, (self.groups, -1))
        largest, places = grouped.topk(self.k, sorted=False)
        return grouped.zero_().scatter_(-1, places, largest.relu()).flatten(-2)

    def decode(self, features: Tensor | Entries, vectors: Tensor) -> Tensor:
        if isinstance(features, Entries):
            pieces, places, values, _ = features
            starts = torch.searchsorted(pieces, torch.arange(len(vectors), device=pieces.device))
            sums = embedding_bag(
                places, self.decoder, starts, mode="sum", per_sample_weights=values
            )
            decoded = sums + self.decoder_bias
        else:
            decoded = linear(features, self.decoder.T, self.decoder_bias)
        if self.norm == "layer_norm":
            spread, mean = torch.std_mean(vectors, -1, keepdim=True)
            return decoded * spread + mean
        if self.norm == "constant_norm_rescale":
            return decoded * _root_mean_square(vectors)
        return decoded

    @torch.inference_mode(False)  # whose tensors no gradient could pass
    def to(self, device: torch.device) -> Self:
        # Not through pinned memory, which torch would keep as a second copy of the weights.
        moved: dict = {name: v.to(device) for name, v in vars(self).items() if torch.is_tensor(v)}
        return replace(self, **moved)


def _root_mean_square(vectors: Tensor) -> Tensor:
    """It is 1 for a vector of zeros, which so stays as it is."""
    size = vectors.norm(dim=-1, keepdim=True) / vectors.shape[-1] ** 0.5
    return size.masked_fill(size == 0, 1)
