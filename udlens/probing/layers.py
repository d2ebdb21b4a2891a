"""Linear probes on all layers at once: a few matrix products give every probe's every output.

With L layers, the `probe` axis has 2L + 1 entries: each layer alone, each layer together with the
word's type vector, and last the type vector alone. No two probes share a weight that is trained.

A joint probe is a correction to a probe on the type vector, which was fitted before and is frozen.
The last probe is such a correction too, with the type vector in the place of a layer: whatever a
second round of training gains must not pass for context.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.errors import require_at_least, require_fraction
from udlens._util.products import product
from udlens._util.transfers import to_device
from udlens.networks.dropout import dropout, dropout_mask
from udlens.networks.layout import Movable
from udlens.probing.gains import Gained
from udlens.probing.scaling import Scaler
from udlens.store.vectors import StoredVectors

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


class Gains(NamedTuple):
    """The regularisation of all probes."""

    alone: Tensor  # [layer, feature, target]
    joint: Tensor
    again: Tensor  # [feature, target]
    #: [joint probe, target]: how much of the word probe's output each one starts from.
    word_share: Tensor


class LayerProbes(nn.Module):
    """`spread` [output] is the size of each output's first random weights.

    `owners` [target, output] marks each target's outputs. A probe reads each feature through a
    gain, which is its regularisation: the lower, the less the weights can do in the steps that they
    get. With `tuned` off, all gains stay 1, and each joint probe trains a word probe of its own.
    """

    alone_gain: Tensor
    joint_gain: Tensor
    again_gain: Tensor
    word_share: Tensor
    word: Tensor
    owners: Tensor
    #: The features for which there are weights, and those that training has to compute.
    _held = _span = slice(None)
    _trials = 1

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
        self.tokens = Scaler((count, max(sizes.widths)), directions)
        self.types = Scaler((sizes.types,), directions)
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
        self._gained: dict[str, Gained] = {}
        self.register_buffer("owners", owners, persistent=False)
        for name, shape in {
            "alone_gain": (count, width),
            "joint_gain": (count, width),
            "again_gain": (self.types.size,),
            "word_share": (count + 1,),
        }.items():
            self.register_buffer(name, torch.ones(*shape, len(owners)), persistent=tuned)

    def calibrate(self, train: StoredVectors) -> None:
        self.tokens.fit(train.tokens, np.arange(len(train.type_ids)))
        self.types.fit(train.types, train.type_ids)

    def side_by_side(self, word: Tensor, trials: Sequence[Gains]) -> Self:
        """A copy that has all its probes once for each trial, trial after trial on the probe axis.

        The trials share their inputs and one product with them, and so cost less than they would
        alone. There are no weights for features that none of them reads.
        """
        pilot = copy.deepcopy(self, {id(own): own for own in (self.tokens, self.types)})
        gains = Gains(*(torch.cat(own, dim=-1) for own in zip(*trials, strict=True)))
        pilot.regularise(gains)
        pilot._held, pilot._trials, pilot.word = pilot._features_read(), len(trials), word
        pilot.owners = torch.block_diag(*[self.owners] * len(trials))
        weights = {"alone": self.alone[:, pilot._held], "joint": self.joint[:, pilot._held]}
        for name, first in (weights | {"word_again": self.word_again, "bias": self.bias}).items():
            setattr(pilot, name, nn.Parameter(first.detach().tile(len(trials))))
        return pilot

    def regularise(self, gains: Gains) -> None:
        self.alone_gain, self.joint_gain, self.again_gain, self.word_share = gains

    def on_layer(self, place: int) -> Tensor:
        """[unit, output]: the weights of a layer's own probe on its scaled units."""
        weights = self.alone[place] * (self.alone_gain[place] @ self.owners)
        return self.tokens.on_units(weights, layer=place)

    def _features_read(self) -> slice:
        return self.tokens.span_of((self.alone_gain + self.joint_gain).sum((0, 2)) > 0)

    def train(self, mode: bool = True) -> Self:
        """Gains stay as they are in training, so this is where it finds what it can skip."""
        if mode:
            self._span, self._gained = self._features_read(), {}
        return super().train(mode)

    def _read(self, layers: Tensor, name: str) -> Tensor:
        """What the probes `alone` or `joint` give, [layer, word, output]."""
        weights, gain = getattr(self, name), getattr(self, f"{name}_gain")
        if not self.training:  # when there are far more words than outputs to whiten
            weights = weights * (gain[:, self._held] @ self.owners)
            return product(layers, self.tokens.on_units(weights, self._held))
        if name not in self._gained:
            self._gained[name] = Gained(gain[:, self._span], self.owners)
        weights = weights if self._span == self._held else weights[:, self._span]
        return self._gained[name](layers, weights)

    def forward(self, vectors: Vectors) -> Tensor:
        """[probe, word, output]."""
        span = self._span if self.training else slice(self.tokens.units)
        layers, types = (
            self.tokens.features(vectors.tokens, span),
            self.types.features(vectors.types),
        )
        again = types.index_select(0, vectors.form_ids)
        if self.training and self.rate:
            again *= dropout_mask(again.shape, self.rate, again)
            layers *= dropout_mask(layers.shape[1:], self.rate, layers)
            types *= dropout_mask(types.shape, self.rate, types)
        by_form = product(types.expand(len(self.word), -1, -1), self.word).tile(self._trials)
        word, share = by_form.index_select(1, vectors.form_ids), self.word_share @ self.owners
        bias, other_biases = self.bias.split([len(layers), len(layers) + 1])
        beside, by_itself = other_biases.addcmul(word, share[:, None]).split([len(layers), 1])
        outputs = [
            bias + self._read(layers, "alone"),
            beside + self._read(layers, "joint"),
            by_itself + product(again, self.word_again * (self.again_gain @ self.owners)),
        ]
        by_trial = [own.unflatten(2, (self._trials, -1)).movedim(2, 0) for own in outputs]
        return torch.cat(by_trial, dim=1).flatten(0, 1)


class WordProbes(nn.Module):
    """Probes on the type vector alone, one for each of `gains` [probe, feature, target]."""

    def __init__(self, spread: Tensor, gains: Tensor, like: LayerProbes) -> None:
        super().__init__()
        self.types, self.rate, self.gains = like.types, like.rate, gains @ like.owners
        self._gained = Gained(gains, like.owners)
        first = to_device(torch.randn(gains.shape[1], len(spread)) * spread, gains.device)
        self.weights = nn.Parameter(first.repeat(len(gains), 1, 1))
        self.bias = nn.Parameter(gains.new_zeros(len(gains), 1, len(spread)))

    def on_types(self) -> Tensor:
        """[probe, feature, output]."""
        return self.weights * self.gains

    def forward(self, vectors: Vectors) -> Tensor:
        types = self.types.features(vectors.types).index_select(0, vectors.form_ids)
        types = dropout(types, self.rate, self.training)
        return self.bias + self._gained(types.expand(len(self.bias), -1, -1), self.weights)
