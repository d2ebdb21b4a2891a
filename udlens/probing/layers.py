"""Linear probes on all layers at once: two matrix products give every probe's every output.

With L layers, the `probe` axis has 2L + 1 entries: each layer alone, each layer together with the
word's type vector, and last the type vector alone. No two probes share a weight that is trained.

A joint probe is a correction to a probe on the type vector, which was fitted before and is frozen.
The last probe is such a correction too, with the type vector in the place of a layer: whatever a
second round of training gains must not pass for context.

A vector's *features* are its scaled units, and then each target's whitened directions. A probe's
gains say which of them it reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from udlens._util.errors import require_at_least, require_fraction
from udlens.networks.dropout import dropout, dropout_mask
from udlens.networks.layout import Movable
from udlens.store.vectors import StoredVectors

_ROWS_AT_ONCE = 1000
_DIRECTIONS = 192


@dataclass(frozen=True)
class ProbeSettings:
    """How the probes are built.

    Args:
        rank: Of the bilinear score between a word and its head.
        dropout: On the probes' inputs.
        tuning_words: The most words of train on which each probe's regularisation is chosen. 0 is
            faster: it whitens no layer, and puts wide ones at a disadvantage.
    """

    rank: int = 32
    dropout: float = 0.2
    tuning_words: int = 10_000

    def __post_init__(self) -> None:
        require_at_least(1, rank=self.rank)
        require_at_least(0, tuning_words=self.tuning_words)
        require_fraction(dropout=self.dropout)


@dataclass(frozen=True)
class LensSizes:
    layers: list[int]
    widths: list[int]
    types: int
    #: The most whitened directions for one target.
    directions: int = _DIRECTIONS

    @classmethod
    def of(cls, layers: list[int], cache: StoredVectors) -> "LensSizes":
        return cls(list(layers), cache.widths, cache.types.shape[1])


@dataclass
class Vectors(Movable):
    tokens: Tensor  # [word, layer, unit]
    types: Tensor  # [form, feature]
    form_ids: Tensor  # [word]


class _Scaler(nn.Module):
    """Each unit to mean 0 and equal variance, and each vector to a length of about 1.

    One learning rate then suits every layer of every model. `counts` is how many whitened
    directions each target would have of a vector that is wide enough.
    """

    mean: Tensor
    scale: Tensor
    directions: Tensor  # [..., unit, direction]

    def __init__(self, shape: Sequence[int], counts: Sequence[int]) -> None:
        super().__init__()
        self.units, self.counts = shape[-1], [min(count, shape[-1]) for count in counts]
        self.size = self.units + sum(self.counts)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("directions", torch.zeros(*shape, sum(self.counts)), any(counts))

    def fit(self, cache: StoredVectors, of_types: bool) -> None:
        words = torch.arange(len(cache.type_ids))
        total, squares = torch.zeros(2, *self.mean.shape, dtype=torch.float64)
        origin = None
        for part in words.split(_ROWS_AT_ONCE):
            ids = part.numpy()
            rows = cache.types.rows(cache.type_ids[ids]) if of_types else cache.tokens.rows(ids)
            rows = rows.cpu()
            # Measured from a real value, the variance of a large, steady unit does not cancel.
            origin = rows[0].float() if origin is None else origin
            offsets = rows - origin
            total += offsets.sum(0)
            squares += offsets.square_().sum(0)
        assert origin is not None
        variance = squares / len(words) - (total / len(words)) ** 2
        # A unit that is all but dead in train must not swamp the others when it fires in dev.
        floor = 1e-3 * variance.masked_fill(variance <= 0, torch.nan).nanmedian(-1, True).values
        live = variance > 0
        scale = (variance.maximum(floor) * live.sum(-1, keepdim=True)).rsqrt()
        self.mean.copy_(origin + total / len(words))
        self.scale.copy_(scale.where(live, 0))

    def forward(self, vectors: Tensor, layer: int | slice = slice(None)) -> Tensor:
        return vectors.to(self.mean.dtype, copy=True).sub_(self.mean[layer]).mul_(self.scale[layer])

    def features(self, vectors: Tensor, span: slice = slice(None)) -> Tensor:
        """[vector, ..., feature]. `span` takes the units, the directions, or both."""
        units, (start, stop, _) = self(vectors), span.indices(self.size)
        if stop == self.units:
            return units
        whitened = torch.einsum("v...u,...ud->v...d", units, self.directions).to(units)
        return whitened if start else torch.cat([units, whitened], dim=-1)

    def span_of(self, read: Tensor) -> slice:
        """The least that `features` must give, for those that are marked in `read`."""
        units, directions = read[: self.units].any(), read[self.units :].any()
        return slice(self.units * int(directions and not units), None if directions else self.units)


class LayerProbes(nn.Module):
    """`spread` [output] is the size of each output's first random weights.

    `owners` [target, output] marks each target's outputs. A probe reads each feature through a
    gain, which is its regularisation: the lower, the less the weights can do in the steps that they
    get. With `tuned` off, all gains stay 1, and each joint probe trains a word probe of its own.
    """

    #: [layer, feature, target], twice, and then [feature, target].
    alone_gain: Tensor
    joint_gain: Tensor
    again_gain: Tensor
    #: [joint probe, target]: how much of the word probe's output each one starts from.
    word_share: Tensor
    word: Tensor
    owners: Tensor
    _even, _span = False, slice(None)

    def __init__(
        self,
        sizes: LensSizes,
        spread: Tensor,
        rate: float,
        owners: Tensor,
        tuned: bool,
        directions: Sequence[int],
    ) -> None:
        super().__init__()
        self.rate, count = rate, len(sizes.layers)
        self.tokens = _Scaler((count, max(sizes.widths)), directions)
        self.types = _Scaler((sizes.types,), directions)
        width = self.tokens.size
        # All probes start alike, so that chance adds little to the differences between them.
        on_layer = torch.randn(width, len(spread)) * spread
        on_type = torch.randn(self.types.size, len(spread)) * spread
        self.alone = nn.Parameter(on_layer.repeat(count, 1, 1))
        self.joint = nn.Parameter(on_layer.repeat(count, 1, 1))
        if tuned:
            self.register_buffer("word", torch.zeros(1, *on_type.shape))
        else:
            self.word = nn.Parameter(on_type.repeat(count + 1, 1, 1))
        self.word_again = nn.Parameter(on_type.clone())
        self.bias = nn.Parameter(torch.zeros(2 * count + 1, 1, len(spread)))
        self.register_buffer("owners", owners, persistent=False)
        for name, shape in {
            "alone_gain": (count, width),
            "joint_gain": (count, width),
            "again_gain": (self.types.size,),
            "word_share": (count + 1,),
        }.items():
            self.register_buffer(name, torch.ones(*shape, len(owners)), persistent=tuned)

    def calibrate(self, train: StoredVectors) -> None:
        self.tokens.fit(train, of_types=False)
        self.types.fit(train, of_types=True)

    def on_layers(self) -> Tensor:
        """[layer, unit, output]: the weights of each layer's own probe on its scaled units."""
        weights, units = self.alone * (self.alone_gain @ self.owners), self.tokens.units
        return weights[:, :units] + self.tokens.directions @ weights[:, units:]

    def train(self, mode: bool = True) -> Self:
        """Gains stay as they are in training, so this is where it finds what it can skip."""
        gains = torch.cat([self.alone_gain, self.joint_gain])
        self._span = self.tokens.span_of(gains.sum((0, 2)) > 0) if mode else slice(None)
        self._even = mode and bool((gains[:, self._span] == gains[:, self._span][:, :1]).all())
        return super().train(mode)

    def _read(self, layers: Tensor, weights: Tensor, gain: Tensor) -> Tensor:
        """A gain that is the same for all features goes on the outputs, which are far fewer."""
        weights, gain = weights[:, self._span], gain[:, self._span]
        if self._even:
            return layers.bmm(weights) * (gain[:, :1] @ self.owners)
        return layers.bmm(weights * (gain @ self.owners))

    def forward(self, vectors: Vectors) -> Tensor:
        """[probe, word, output]."""
        tokens = self.tokens.features(vectors.tokens, self._span)
        types = self.types.features(vectors.types)
        again = types.index_select(0, vectors.form_ids)
        if self.training and self.rate:
            again *= dropout_mask(again.shape, self.rate, again)
            tokens *= dropout_mask((len(tokens), 1, tokens.shape[2]), self.rate, tokens)
            types *= dropout_mask(types.shape, self.rate, types)
        layers = tokens.transpose(0, 1)
        by_form = types.expand(len(self.word), -1, -1).bmm(self.word)
        word = by_form.index_select(1, vectors.form_ids) * (self.word_share @ self.owners)[:, None]
        beside, by_itself = word.split([len(layers), 1])
        outputs = [
            self._read(layers, self.alone, self.alone_gain),
            self._read(layers, self.joint, self.joint_gain).add_(beside),
            by_itself + again @ (self.word_again * (self.again_gain @ self.owners)),
        ]
        return torch.cat(outputs).float().add_(self.bias)


class WordProbes(nn.Module):
    """Probes on the type vector alone, one for each of `gains` [probe, feature, target]."""

    def __init__(self, spread: Tensor, gains: Tensor, like: LayerProbes) -> None:
        super().__init__()
        self.types, self.rate, self.gains = like.types, like.rate, gains @ like.owners
        first = (torch.randn(gains.shape[1], len(spread)) * spread).to(gains.device)
        self.weights = nn.Parameter(first.repeat(len(gains), 1, 1))
        self.bias = nn.Parameter(gains.new_zeros(len(gains), 1, len(spread)))

    def on_types(self) -> Tensor:
        """[probe, feature, output]."""
        return self.weights * self.gains

    def forward(self, vectors: Vectors) -> Tensor:
        types = self.types.features(vectors.types).index_select(0, vectors.form_ids)
        types = dropout(types, self.rate, self.training)
        return self.bias.baddbmm(types.expand(len(self.bias), -1, -1), self.on_types())
