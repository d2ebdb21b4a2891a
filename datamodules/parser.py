"""Data for a bottleneck model: each head's gold answers, and word vectors from the cache."""

from collections.abc import Sequence
from typing import Any

from datamodules.embedded import EmbeddedDataModule
from udlens._util.errors import UdlensError
from udlens.data.examples import ParserExamples
from udlens.embeddings.source import EmbeddingSource, Layer, same_source
from udlens.heads import TreeHead
from udlens.storage.record import SourceRecord
from udlens.store.joined import JoinedVectors, Vectors
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence
from udlens.treebank.gold import check_tags
from udlens.treebank.sentence import fingerprint


class ParserDataModule(EmbeddedDataModule):
    """A treebank with its word vectors.

    Args:
        embeddings: A Hugging Face encoder (name or folder), an ELMo folder, or a tagger's run or
            checkpoint. Unset: a trained model's own, or else XLM-R base.
        layer: A layer, or a list to average. Unset: 5 to 9 of a 12-layer transformer, and 1 of
            ELMo or a tagger.
        bands: Lists of layers, in place of layer. A word gets each list's mean, side by side.
    """

    def __init__(
        self,
        treebank: str | list[str],
        embeddings: str | None = None,
        layer: Layer = None,
        *,
        bands: list[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(treebank, **kwargs)
        self._ask_for(embeddings)
        self.layer, self.bands = layer, bands
        self._own_source: EmbeddingSource | None = None
        self._restored: EmbeddingSource | None = None
        self._reported: set[str] = set()

    @property
    def with_vectors(self) -> bool:
        """False for a model that reads gold UPOS, so that no encoder is touched."""
        return self.needs.vectors

    @property
    def source(self) -> EmbeddingSource:
        """The one that the model was trained on, or else the one that the options name."""
        if (saved := self.needs.source) is None:
            if self._own_source is None:
                self._own_source = self._named_source(self.layer, self.bands)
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
        if sorted(set(asked)) != saved["layers"]:
            raise UdlensError(
                f"this model reads layers {saved['layers']}; its weights fit no others"
            )
        bands = self.bands and [sorted({*band}) for band in self.bands]
        self._refuse_change("bands", bands, source.bands)
        return source

    def check_annotation(self, sentences: Sequence[Sentence]) -> None:
        for head in self.needs.heads or [TreeHead()]:
            head.check(sentences)
        if not self.with_vectors:
            check_tags(sentences)

    @property
    def _read_by(self) -> EmbeddingSource | None:
        return self.source if self.with_vectors else None

    def _new_stores(self, split: str) -> list[StoredVectors]:
        return [StoredVectors(self.source, text) for text in self._by_treebank(split)]

    def _by_treebank(self, split: str) -> list[Sequence[Sentence]]:
        sentences = self.sentences(split)
        return [sentences[span] for span in self.spans(split).values()]

    def vectors(self, split: str) -> Vectors:
        self._fill_due()
        return self._joined(self._stores(split), self._by_treebank(split))

    def _joined(self, stores: list[StoredVectors], texts: list[Sequence[Sentence]]) -> Vectors:
        for stored, sentences in zip(self._filled(stores), texts, strict=True):
            if (text := self.source.key() + fingerprint(sentences)) not in self._reported:
                self._reported.add(text)  # train is asked for more than once
                with self.heard:
                    stored.report()
        return stores[0] if len(stores) == 1 else JoinedVectors(stores)

    def make_examples(self, sentences: Sequence[Sentence]) -> ParserExamples:
        vectors = None
        if self.with_vectors and (split := self._split_of(sentences)):
            vectors = self.vectors(split)
        elif self.with_vectors:
            vectors = self._joined([StoredVectors(self.source, sentences)], [sentences])
        return ParserExamples(sentences, self.vocabulary, vectors, self.needs.heads)
