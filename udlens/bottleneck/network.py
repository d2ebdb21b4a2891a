"""Standardised word vectors, a bottleneck, and a head for each target."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens._util.precision import full_precision
from udlens._util.transfers import to_device
from udlens.bottleneck.base import Bottleneck, Code, InputSizes
from udlens.bottleneck.mixture import select_rows
from udlens.bottleneck.sequences import TagSequences
from udlens.bottleneck.shared_words import shared, told_apart, with_types
from udlens.bottleneck.variational import VariationalBottleneck
from udlens.data.examples import ParserInput
from udlens.embeddings.source import EmbeddingSource
from udlens.heads import Head
from udlens.networks.biaffine import ParserSettings
from udlens.networks.dropout import dropout
from udlens.networks.features import Features, FeatureSettings
from udlens.networks.layout import Layout
from udlens.store.joined import Vectors
from udlens.store.rows import Matrix
from udlens.treebank.vocabulary import Vocabulary


class Standardiser(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, vectors: Matrix) -> None:
        sums = torch.zeros(2, len(self.mean), dtype=torch.float64, device=vectors.device)
        for block in vectors.blocks():
            wide = block.double()
            sums += torch.stack([wide.sum(0), wide.square_().sum(0)])
        mean, square = sums.to(self.mean.device) / vectors.shape[0]
        self.mean.copy_(mean)
        self.scale.copy_((square - mean * mean).clamp(min=1e-8).rsqrt())

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors.float() - self.mean) * self.scale

    def covariance(self, vectors: Matrix) -> Tensor:
        """Of the standardised vectors. It is summed on their device, and given on this module's."""
        width, there = len(self.mean), copy.deepcopy(self).to(vectors.device)
        total = torch.zeros(width, width, dtype=torch.float64, device=vectors.device)
        with full_precision(vectors.device):
            for block in map(there, vectors.blocks()):
                total += block.t() @ block
        return total.to(self.mean.device) / vectors.shape[0]


class ParserNetwork(nn.Module):
    """`heads` must have their labels."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        sizes: InputSizes,
        bottleneck: Bottleneck,
        settings: ParserSettings,
        heads: Sequence[Head],
        features: FeatureSettings | None = None,
    ) -> None:
        super().__init__()
        self.vocabulary, self.sizes, self.settings = vocabulary, sizes, settings
        #: Whether the source's type vectors are free of context, as `i_context` needs.
        self.has_types = True
        self.tokens, self.types = Standardiser(sizes.tokens), Standardiser(sizes.types)
        self.bottleneck = bottleneck
        self.heads = cast(Sequence[Head], nn.ModuleList(heads))
        self.features = Features(vocabulary, sizes.tokens, features or FeatureSettings())
        fixed = self.features.settings == FeatureSettings(own_forms=self.own_forms)
        if not fixed and (bottleneck.needs_calibration or not bottleneck.reads_vectors):
            raise UdlensError(
                f"{type(bottleneck).__name__} reads nothing that is learned; "
                "leave out --model.mix_bands and --model.character_units"
            )
        tag_size = bottleneck.build(replace(sizes, tokens=self.features.size))
        for head in self.heads:
            head.build(tag_size, settings)
        self.tuned_source: EmbeddingSource | None = None
        #: Fitted on dev, one for each factor of a head: see `udlens.heads.calibration`.
        self.temperatures: dict[str, list[float]] = {}
        self.sequences = TagSequences()

    def calibrate(self, vectors: Vectors) -> None:
        """Fit the standardisers, and a bottleneck that asks for it, to the training vectors."""
        self.tokens.fit(vectors.tokens)
        self.types.fit(vectors.types)
        if self.bottleneck.needs_calibration:
            self.bottleneck.calibrate(self.tokens.covariance(vectors.tokens))

    def attach_encoder(self, source: EmbeddingSource) -> None:
        """Train `source` too. Only its trainable weights join this module and its checkpoints."""
        self.tuned_source = source
        self.encoder_weights = nn.ParameterList(source.trainable_parameters())

    @property
    def device(self) -> torch.device:
        return self.tokens.mean.device

    @property
    def variational(self) -> VariationalBottleneck | None:
        """The bottleneck, if its tags are random and so have a rate."""
        return self.bottleneck if isinstance(self.bottleneck, VariationalBottleneck) else None

    def vectors(self, batch: ParserInput) -> Tensor:
        """[word, feature]: what the bottleneck reads."""
        vectors = batch.words
        if self.tuned_source is not None:
            # Weights that were moved in inference mode could never be trained again.
            with torch.inference_mode(False):
                self.tuned_source.network.to(self.device).train(self.training)
            vectors = self.tuned_source.token_vectors(batch.sentences)
        vectors = self._told_apart(vectors, batch) if self.own_forms else self.tokens(vectors)
        vectors = self.features(vectors, batch.sentences)
        return dropout(vectors, self.settings.input_dropout, self.training)

    @property
    def own_forms(self) -> bool:
        """Whether words that share a vector get their type vectors too. It takes no weights."""
        return self.features.settings.own_forms

    @own_forms.setter
    def own_forms(self, own_forms: bool) -> None:
        self.features.settings = replace(self.features.settings, own_forms=own_forms)

    def _told_apart(self, vectors: Tensor, batch: ParserInput) -> Tensor:
        if self.tuned_source is not None:
            batch = with_types(batch, self.tuned_source)
        assert batch.types is not None
        assert batch.form_ids is not None
        alike = shared(vectors, batch.form_ids, batch.layout.offset[1:] > 0)
        return told_apart(self.tokens(vectors), self.types(batch.types)[batch.form_ids], alike)

    def encode(self, batch: ParserInput) -> Code:
        reads_vectors = self.bottleneck.reads_vectors
        return self.bottleneck.encode(self.vectors(batch) if reads_vectors else batch.words)

    def encode_types(self, batch: ParserInput) -> Code:
        """s(t|type) for each word, computed once for each distinct form."""
        assert self.variational is not None
        assert batch.types is not None
        assert batch.form_ids is not None
        types = dropout(self.types(batch.types), self.settings.input_dropout, self.training)
        return select_rows(self.variational.encode_types(types), batch.form_ids)

    def sample(self, code: Code, batch: ParserInput, seed: int = 0) -> Tensor:
        """Drawn tags, the same for a sentence in any batch and on any device. Evaluation uses 0."""
        if (bottleneck := self.variational) is None:
            return self.bottleneck.likeliest(code)
        if seed:
            noise = bottleneck.sentence_noise(batch.sentences, seed)
            return bottleneck.sample(code, to_device(noise, self.device))
        return bottleneck.sample(code, self.fix_noise(code, batch))

    def fix_noise(self, code: Code, batch: ParserInput) -> Tensor:
        """Give `code` the noise behind `sample`, which a KL that is estimated reads too."""
        assert self.variational is not None
        if code.noise is None:
            code.noise = to_device(self.variational.sentence_noise(batch.sentences), self.device)
        return code.noise

    def bounds(self, code: Code, batch: ParserInput) -> dict[str, Tensor]:
        """Each word's `i_xt` and its kin as evaluation reads them, if the tags have a rate."""
        if (bottleneck := self.variational) is None:
            return {}
        self.fix_noise(code, batch)
        rate, context = bottleneck.bounds(code, self.encode_types(batch))
        bounds = {"i_xt": rate, "i_context": context} if self.has_types else {"i_xt": rate}
        if prior := self.sequences.prior:
            bounds["i_xt_sequence"] = prior.rates(bottleneck, code, batch.layout)
        return bounds

    def outputs(self, tags: Tensor, layout: Layout, decoded: bool = False) -> list[Any]:
        """What each head makes of the tags. If they are to be `decoded`, that is begun."""
        embedded = self.bottleneck.embed(tags)
        outputs = [head(embedded, layout) for head in self.heads]
        if decoded:
            for head, output in zip(self.heads, outputs, strict=True):
                head.begin_decoding(output, layout)
        return outputs
