"""Annotated sentences as arrays, prepared once and then selected by batch."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens._util.tables import numbered
from udlens.heads import Gold, Head, TreeHead
from udlens.networks.layout import Layout, Movable
from udlens.networks.tagger import Speller, TaggerInput
from udlens.store.joined import Vectors
from udlens.text.spacing import SpacedWords
from udlens.treebank.scoring import universal_features
from udlens.treebank.sentence import FEATS, UPOS, Sentence
from udlens.treebank.vocabulary import Vocabulary, label_ids


class Inputs(Protocol):
    layout: Layout


@dataclass
class Batch(Movable):
    inputs: Inputs
    _: KW_ONLY
    sentence_ids: list[int]
    #: This process's factor on its summed loss. 0 marks a filler, which counts for nothing.
    weight: float = 1.0
    sentences: Sequence[Sentence] = ()


@dataclass
class TaggerBatch(Batch):
    inputs: TaggerInput
    tags: Tensor  # [word, tag set]
    #: [word]: whether the model has every universal feature that the gold cell has.
    expressible: Tensor
    unseen: Tensor  # [word]: whether the form is missing from train


@dataclass
class ParserInput(Movable):
    sentences: Sequence[Sequence[str]]
    layout: Layout
    #: Vectors [word, feature], or UPOS ids [word] for a bottleneck that reads those.
    words: Tensor
    types: Tensor | None = None  # [form, feature]
    form_ids: Tensor | None = None  # [word]


@dataclass
class ParserBatch(Batch):
    inputs: ParserInput
    gold: Gold


B = TypeVar("B", bound=Batch)


class Examples(Generic[B]):
    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.sentences = sentences
        self.lengths = [len(sentence) for sentence in sentences]
        self._sizes = np.array(self.lengths)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def batch(self, sentence_ids: list[int]) -> B:
        raise NotImplementedError

    @property
    def on_device(self) -> bool:
        """Whether a batch's vectors are gathered on a GPU, which no forked process can do."""
        return False

    def sample(self, max_words: int | None = None) -> Iterator[B]:
        """Batches of a fixed random sample of sentences with about `max_words` words, or of all."""
        chosen = self.sampled_ids(max_words)
        return map(self.batch, length_batches(self.lengths, EVALUATION_WORDS, chosen))

    def sampled_ids(self, max_words: int | None) -> list[int]:
        """The sentences of that sample, the shortest first."""
        order = np.random.default_rng(0).permutation(len(self.lengths))
        before = np.cumsum(self._sizes[order]) - self._sizes[order]
        return sorted(order[before < (max_words or np.inf)].tolist(), key=self.lengths.__getitem__)

    def column(self, column: int) -> list[str]:
        return [value for sentence in self.sentences for value in sentence.column(column)]

    def _words(self, sentence_ids: list[int]) -> tuple[Layout, np.ndarray]:
        layout = Layout.of(self._sizes[sentence_ids])
        return layout, self._starts[sentence_ids][layout.owner.numpy()] + layout.offset.numpy()


class TaggerExamples(Examples[TaggerBatch]):
    def __init__(self, sentences: Sequence[Sentence], vocabulary: Vocabulary) -> None:
        super().__init__(sentences)
        forms, form_ids = numbered(form for sentence in sentences for form in sentence.forms)
        self._form_ids, self._speller = np.array(form_ids), Speller(vocabulary, forms)
        self._unseen = np.array(label_ids(vocabulary.words, forms))[form_ids] < 0
        cells, cell_ids = numbered(self.column(FEATS))
        features = [vocabulary.feature_ids(cell) for cell in cells]
        upos = label_ids(vocabulary.upos, self.column(UPOS))
        self.tags = np.column_stack([upos, np.array(features, dtype=np.int64)[cell_ids]])
        written = (universal_features(vocabulary.feature_cell(ids)) for ids in features)
        same = [universal_features(cell) == ours for cell, ours in zip(cells, written, strict=True)]
        self._expressible = np.array(same)[cell_ids]

    def batch(self, sentence_ids: list[int]) -> TaggerBatch:
        layout, words = self._words(sentence_ids)
        forms, form_ids = np.unique(self._form_ids[words], return_inverse=True)
        inputs = TaggerInput(self._speller.select(forms), torch.from_numpy(form_ids), layout)
        gold = (torch.from_numpy(a[words]) for a in (self.tags, self._expressible, self._unseen))
        sentences = [self.sentences[i] for i in sentence_ids]
        return TaggerBatch(inputs, *gold, sentence_ids=sentence_ids, sentences=sentences)


class ParserExamples(Examples[ParserBatch]):
    """With no `vectors`, a batch carries UPOS ids in their place. With no `heads`, trees."""

    def __init__(
        self,
        sentences: Sequence[Sentence],
        vocabulary: Vocabulary,
        vectors: Vectors | None,
        heads: Sequence[Head] = (),
    ) -> None:
        super().__init__(sentences)
        self.vectors, self._text = vectors, [SpacedWords.of(sentence) for sentence in sentences]
        self._upos = np.array(label_ids(vocabulary.upos, self.column(UPOS)))
        heads = heads or [TreeHead.of(vocabulary)]
        self._answers = [head.gold(sentences).astype(np.int64) for head in heads]

    @property
    def on_device(self) -> bool:
        return self.vectors is not None and self.vectors.tokens.device.type != "cpu"

    def batch(self, sentence_ids: list[int]) -> ParserBatch:
        layout, words = self._words(sentence_ids)
        sentences = [self.sentences[i] for i in sentence_ids]
        text = [self._text[i] for i in sentence_ids]
        if self.vectors is None:
            inputs = ParserInput(text, layout, torch.from_numpy(self._upos[words]))
        else:
            forms, form_ids = np.unique(self.vectors.type_ids[words], return_inverse=True)
            tokens, types = self.vectors.tokens.rows(words), self.vectors.types.rows(forms)
            inputs = ParserInput(text, layout, tokens, types, torch.from_numpy(form_ids))
        answers = [answer[words] for answer in self._answers]
        gold = Gold(
            torch.from_numpy(np.hstack(answers)),
            [answer.shape[1] for answer in answers],
            [bool((answer[:, 0] < 0).any()) for answer in answers],
        )
        return ParserBatch(inputs, gold, sentence_ids=sentence_ids, sentences=sentences)
