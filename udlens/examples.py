"""Annotated sentences as arrays, prepared once and then selected by batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens.embeddings.cache import CachedVectors
from udlens.networks.layout import Layout, Movable
from udlens.networks.parser import ParserInput
from udlens.networks.tagger import Speller, TaggerInput
from udlens.treebank.scoring import universal_features
from udlens.treebank.sentence import DEPREL, FEATS, UPOS, Sentence
from udlens.treebank.vocabulary import Vocabulary, base_relation, label_ids


@dataclass(kw_only=True)
class Batch(Movable):
    sentence_ids: list[int]
    #: This process's factor on its summed loss. 0 marks a filler, which counts for nothing.
    weight: float = 1.0


@dataclass
class TaggerBatch(Batch):
    inputs: TaggerInput
    tags: Tensor  # [word, tag set]
    #: [word]: whether the model has every universal feature that the gold cell has.
    expressible: Tensor
    unseen: Tensor  # [word]: whether the form is missing from train


@dataclass
class ParserBatch(Batch):
    inputs: ParserInput
    heads: Tensor  # [word]
    relations: Tensor
    base_relations: Tensor  # with subtypes dropped, as LAS compares them


B = TypeVar("B", bound=Batch)


class Examples(Generic[B]):
    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.sentences = sentences
        self.lengths = [len(sentence) for sentence in sentences]
        self._sizes = np.array(self.lengths)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def batch(self, sentence_ids: list[int]) -> B:
        raise NotImplementedError

    def column(self, column: int) -> list[str]:
        return [value for sentence in self.sentences for value in sentence.column(column)]

    def _words(self, sentence_ids: list[int]) -> tuple[Layout, np.ndarray]:
        layout = Layout.of(self._sizes[sentence_ids])
        return layout, self._starts[sentence_ids][layout.owner.numpy()] + layout.offset.numpy()


class TaggerExamples(Examples[TaggerBatch]):
    def __init__(self, sentences: Sequence[Sentence], vocabulary: Vocabulary) -> None:
        super().__init__(sentences)
        forms: dict[str, int] = {}
        self._form_ids = np.array(
            [forms.setdefault(f, len(forms)) for s in sentences for f in s.forms]
        )
        self._speller = Speller(vocabulary, list(forms))
        self._unseen = np.array(label_ids(vocabulary.words, forms))[self._form_ids] < 0
        cells: dict[str, int] = {}
        cell_ids = np.array([cells.setdefault(cell, len(cells)) for cell in self.column(FEATS)])
        features = [vocabulary.feature_ids(cell) for cell in cells]
        upos = label_ids(vocabulary.upos, self.column(UPOS))
        self.tags = np.column_stack([upos, np.array(features, dtype=np.int64)[cell_ids]])
        self._expressible = np.array(
            [
                universal_features(cell) == universal_features(vocabulary.feature_cell(ids))
                for cell, ids in zip(cells, features, strict=True)
            ]
        )[cell_ids]

    def batch(self, sentence_ids: list[int]) -> TaggerBatch:
        layout, words = self._words(sentence_ids)
        forms, form_ids = np.unique(self._form_ids[words], return_inverse=True)
        inputs = TaggerInput(self._speller.select(forms), torch.from_numpy(form_ids), layout)
        gold = (
            torch.from_numpy(values[words])
            for values in (self.tags, self._expressible, self._unseen)
        )
        return TaggerBatch(inputs, *gold, sentence_ids=sentence_ids)


class ParserExamples(Examples[ParserBatch]):
    """With no `vectors`, a batch carries UPOS ids in their place."""

    def __init__(
        self, sentences: Sequence[Sentence], vocabulary: Vocabulary, vectors: CachedVectors | None
    ) -> None:
        super().__init__(sentences)
        self.vectors = vectors
        self._upos = np.array(label_ids(vocabulary.upos, self.column(UPOS)))
        relations = self.column(DEPREL)
        self._gold = np.array(
            [
                [head for sentence in sentences for head in sentence.heads],
                label_ids(vocabulary.relations, relations),
                label_ids(vocabulary.base_relations, map(base_relation, relations)),
            ]
        )

    def batch(self, sentence_ids: list[int]) -> ParserBatch:
        layout, words = self._words(sentence_ids)
        text = [self.sentences[i].forms for i in sentence_ids]
        if self.vectors is None:
            inputs = ParserInput(text, layout, torch.from_numpy(self._upos[words]))
        else:
            forms, form_ids = np.unique(self.vectors.type_ids[words], return_inverse=True)
            tokens, types = self.vectors.tokens.rows(words), self.vectors.types.rows(forms)
            inputs = ParserInput(text, layout, tokens, types, torch.from_numpy(form_ids))
        heads, relations, bases = torch.from_numpy(np.ascontiguousarray(self._gold[:, words]))
        return ParserBatch(inputs, heads, relations, bases, sentence_ids=sentence_ids)
