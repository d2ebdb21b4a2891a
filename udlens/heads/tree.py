"""The labelled dependency tree as a target."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.heads.base import Head
from udlens.heads.factors import Arcs, Choice, Factor
from udlens.heads.readouts import TreeReadout
from udlens.networks.biaffine import BiaffineParser, ParserSettings, Scores
from udlens.networks.decoding import decode, decode_later
from udlens.networks.layout import Layout
from udlens.treebank.gold import check_trees, warn_of_other_roots
from udlens.treebank.sentence import DEPREL, HEAD, Sentence
from udlens.treebank.targets import TREE
from udlens.treebank.vocabulary import (
    ABSENT,
    UNANNOTATED,
    UNSEEN,
    Vocabulary,
    base_relation,
    label_ids,
)

if TYPE_CHECKING:
    from udlens.entropy.classifier import Fitting


class TreeHead(Head[Scores]):
    """A BiLSTM with biaffine arcs and labels.

    `labels` are the root's, which follows from the head, and then the relations. An answer's
    columns are the head, the relation, and the relation without its subtype, as LAS compares it.

    Args:
        normalise: In training, over single-root trees or over each word's heads. Evaluation
            always uses trees.
    """

    name = TREE
    scores = ("las", "uas")
    columns: tuple[int, ...] = (HEAD, DEPREL)
    confidence_keys: tuple[str, ...] = ("HeadProb", "DeprelProb")

    def __init__(self, normalise: Literal["tree", "head"] = "tree") -> None:
        super().__init__()
        self.normalise = normalise

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "TreeHead":
        head = cls()
        head.labels = head.learn((), vocabulary)
        return head

    def check(self, sentences: Sequence[Sentence]) -> None:
        check_trees(sentences)

    def learn(self, train: Sequence[Sentence], vocabulary: Vocabulary) -> list[str]:
        return [vocabulary.root, *vocabulary.relations]

    def build(self, input_size: int, settings: ParserSettings) -> None:
        self.parser = BiaffineParser(input_size, len(self.labels) - 1, settings)

    def _base_ids(self, relations: Sequence[str]) -> list[int]:
        bases = list(dict.fromkeys(map(base_relation, self.labels)))
        return label_ids(bases, map(base_relation, relations))

    def gold(self, sentences: Sequence[Sentence]) -> np.ndarray:
        warn_of_other_roots(sentences, self.labels[0])
        heads = [head for sentence in sentences for head in sentence.heads]
        relations = [label for sentence in sentences for label in sentence.column(DEPREL)]
        ids = label_ids(self.labels[1:], relations)
        gaps = [relation == ABSENT for relation in relations]
        return np.column_stack([heads, ids, np.where(gaps, UNANNOTATED, self._base_ids(relations))])

    def forward(self, tags: Tensor, layout: Layout) -> Scores:
        return self.parser(tags, layout)

    def loss(self, output: Scores, gold: Tensor, layout: Layout, partial: bool) -> Tensor:
        over_trees = self.normalise == "tree"
        return self.parser.loss(output, gold[:, 0], gold[:, 1], layout, over_trees, partial)

    def factors(self, output: Scores, answer: Tensor, layout: Layout) -> list[Factor]:
        heads = answer[:, 0]
        relations = answer[:, 1].masked_fill(heads <= 0, UNSEEN)
        labels = Choice(self.parser.labels(output, heads, layout), relations, layout)
        return [Arcs(output.arcs, heads, layout), labels]

    def begin_decoding(self, output: Scores, layout: Layout) -> None:
        output.best_heads = decode_later(output.arcs, layout.lengths)

    def decode(self, output: Scores, layout: Layout) -> Tensor:
        heads = output.best_heads() if output.best_heads else decode(output.arcs, layout.lengths)
        relations = self.parser.labels(output, heads, layout).argmax(1)
        base_ids = to_device(np.array(self._base_ids(self.labels)), heads.device)
        bases = base_ids[(relations + 1) * (heads > 0)]
        return torch.stack([heads, relations.masked_fill(heads == 0, UNSEEN), bases], dim=1)

    def right(self, predicted: Tensor, gold: Tensor) -> dict[str, Tensor]:
        attached = (predicted[:, 0] == gold[:, 0]) & self.counted(gold)
        return {"las": attached & (predicted[:, 2] == gold[:, 2]), "uas": attached}

    def counted(self, gold: Tensor) -> Tensor:
        return (gold[:, 0] >= 0) & (gold[:, 2] != UNANNOTATED)

    def lens_readout(self) -> TreeReadout:
        return TreeReadout(self)

    def write(self, sentence: Sentence, answer: Sequence[Sequence[int]]) -> Sentence:
        heads = [str(head) for head, _, _ in answer]
        relations = [self.labels[relation + 1 if head else 0] for head, relation, _ in answer]
        return sentence.with_columns({HEAD: heads, DEPREL: relations})

    def entropy(self, train: Sequence[Sentence], held_out: Sequence[Sentence]) -> np.ndarray:
        from udlens.entropy import tree_model

        return tree_model(train, self.labels[1:]).loss(held_out)

    def blind_fitting(self, train: Sequence[Sentence]) -> "Fitting":
        from udlens.entropy import tree_model

        return tree_model(train, self.labels[1:]).fitting
