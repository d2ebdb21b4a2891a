"""Data for a bottleneck model: each head's gold answers, and word vectors from the cache."""

from collections.abc import Sequence
from typing import Any

import torch

from datamodules.embedded import EmbeddedDataModule
from udlens._util.errors import UdlensError
from udlens.data.examples import ParserExamples
from udlens.embeddings.cache import CachedVectors
from udlens.embeddings.joined import JoinedVectors, Vectors
from udlens.embeddings.lookup import open_source
from udlens.embeddings.source import EmbeddingSource, Layer, Pooling, Precision, same_source
from udlens.heads import TreeHead
from udlens.storage.record import SourceRecord
from udlens.treebank import Sentence
from udlens.treebank.gold import check_tags


class ParserDataModule(EmbeddedDataModule):
    """A treebank with its word vectors.

    Args:
        embeddings: A Hugging Face encoder (name or folder), an ELMo folder, or a tagger's run or
            checkpoint. Unset: a trained model's own, or else XLM-R base.
        layer: A layer, or a list to average. Unset: 5 to 9 of a 12-layer transformer, and 1 of
            ELMo or a tagger.
        pooling: How a word's pieces become one vector.
        bands: Lists of layers, in place of layer. A word gets each list's mean, side by side.
        encoder_precision: bf16 runs a transformer faster, on hardware that has it.
        as_written: Give a transformer no space after a word with SpaceAfter=No.
    """

    def __init__(
        self,
        treebank: str | list[str],
        embeddings: str | None = None,
        layer: Layer = None,
        pooling: Pooling = "mean",
        bands: list[list[int]] | None = None,
        encoder_precision: Precision = "32",
        as_written: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(treebank, **kwargs)
        self._ask_for(embeddings)
        self.layer, self.pooling = layer, pooling
        self.bands, self.encoder_precision, self.as_written = bands, encoder_precision, as_written
        self._own_source: EmbeddingSource | None = None
        self._restored: EmbeddingSource | None = None
        self._fill_all = False

    @property
    def with_vectors(self) -> bool:
        """False for a model that reads gold UPOS, so that no encoder is touched."""
        return self.needs.vectors

    @property
    def source(self) -> EmbeddingSource:
        """The one that the model was trained on, or else the one that the options name."""
        if (saved := self.needs.source) is None:
            if self._own_source is None:
                self._own_source = open_source(
                    self.embeddings,
                    self.layer,
                    self.pooling,
                    bands=self.bands,
                    precision=self.encoder_precision,
                    as_written=self.as_written,
                )
            return self._own_source
        for source in (self._own_source, self._restored):
            if source and same_source(source.describe(), saved):
                return source
        self._restored = self._restore(saved)
        return self._restored

    @source.setter
    def source(self, source: EmbeddingSource) -> None:
        self._own_source = source

    def _restore(self, saved: SourceRecord) -> EmbeddingSource:
        source = self._saved_source(saved)
        asked = [self.layer] if isinstance(self.layer, int) else self.layer or saved["layers"]
        if sorted(set(asked)) != saved["layers"] or self.pooling not in ("mean", saved["pooling"]):
            raise UdlensError(
                f"this model reads layers {saved['layers']} with {saved['pooling']} pooling; "
                "its weights fit no others"
            )
        self._refuse_changes(
            ("bands", self.bands and [sorted({*band}) for band in self.bands], None, source.bands),
            ("encoder_precision", self.encoder_precision, "32", source.precision),
            ("as_written", self.as_written, False, source.as_written),
        )
        return source

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        for head in self.needs.heads or [TreeHead()]:
            head.check(sentences)
        if not self.with_vectors:
            check_tags(sentences)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Not yet: the module and the callbacks should refuse a run before the encoder's long pass.
        self._fill_all = stage == "fit"

    def prepare_vectors(self) -> None:
        """Fill the cache for every split while the encoder is loaded, and then free it."""
        self._fill_all = False
        if self.with_vectors:
            for split in ("train", "dev", "test"):
                if getattr(self.treebank, split):
                    self.vectors(split)
            self.source.unload()

    def vectors(self, split: str) -> Vectors:
        """One process of each machine fills the cache, while the others wait on its lock."""
        if self._fill_all:
            self.prepare_vectors()
        sentences = self.sentences(split)
        parts = [self._cached(sentences[span]) for span in self.spans(split).values()]
        return parts[0] if len(parts) == 1 else JoinedVectors(parts)

    def _cached(self, sentences: Sequence[Sentence]) -> CachedVectors:
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        return CachedVectors(self.source, sentences, device)

    def make_examples(self, sentences: Sequence[Sentence]) -> ParserExamples:
        vectors = None
        if self.with_vectors:
            splits = (s for s in ("train", "dev", "test") if getattr(self.treebank, s) is sentences)
            split = next(splits, None)
            vectors = self.vectors(split) if split else self._cached(sentences)
        return ParserExamples(sentences, self.vocabulary, vectors, self.needs.heads)
