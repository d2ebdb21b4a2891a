"""Gold labels and every layer's vectors, prepared once and then selected by batch."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens.data.examples import Batch, Examples
from udlens.embeddings.layer_cache import CachedLayers
from udlens.networks.layout import Layout, Movable
from udlens.probes.layers import Vectors
from udlens.treebank.sentence import DEPREL, UNKNOWN_HEAD, Sentence
from udlens.treebank.targets import TREE, Target
from udlens.treebank.vocabulary import Vocabulary, base_relation, label_ids

log = logging.getLogger(__name__)

#: Each target's labels, in the order of the targets. The tree's are relations, the root's first.
Labels = dict[str, list[str]]

DEFAULT_TARGETS = (TREE, "upos")
MAX_WORDS, MAX_DEV_WORDS = 50_000, 20_000
MAX_LABELS = 5000


@dataclass
class LensInput(Movable):
    layout: Layout
    trained: Vectors
    control: Vectors | None


@dataclass
class LensBatch(Batch):
    inputs: LensInput
    heads: Tensor  # [word]; below 0 where unknown
    labels: Tensor  # [word, target]; below 0 where not annotated, or not seen in train


def read_target(sentences: Sequence[Sentence], target: str) -> list[str | None]:
    if target == TREE:
        return [base_relation(label) for s in sentences for label in s.column(DEPREL)]
    reader = Target.named(target)
    return [value for sentence in sentences for value in reader.read(sentence)]


def labels_of(train: Sequence[Sentence], targets: Sequence[str]) -> Labels:
    labels = {}
    for target in targets:
        if target == TREE:
            labels[target] = Vocabulary.of(train).base_relations
            continue
        labels[target] = sorted({v for v in read_target(train, target) if v is not None})
        if not 2 <= len(labels[target]) <= MAX_LABELS:
            raise UdlensError(
                f"a probe needs 2 to {MAX_LABELS} values of {target}, and the training words have "
                f"{len(labels[target])}; check the target's name, or choose another"
            )
    return labels


def capped(sentences: Sequence[Sentence], words: int | None) -> list[Sentence]:
    """Random sentences of at most `words` words in all: the same ones for any model and seed."""
    order = list(range(len(sentences)))
    random.Random(0).shuffle(order)
    totals = np.cumsum([len(sentences[i]) for i in order])
    if words == 0:
        return []
    if words is None or not sentences or totals[-1] <= words:
        return list(sentences)
    count = max(1, int((totals <= words).sum()))
    log.info("Reading %d of the %d words of %s", totals[count - 1], totals[-1], sentences[0].source)
    return [sentences[i] for i in sorted(order[:count])]


class LensExamples(Examples[LensBatch]):
    def __init__(
        self,
        sentences: Sequence[Sentence],
        labels: Labels,
        trained: CachedLayers,
        control: CachedLayers | None = None,
    ) -> None:
        super().__init__(sentences)
        self.trained, self.control = trained, control
        self.heads = np.full(sum(self.lengths), UNKNOWN_HEAD)
        if TREE in labels:
            self.heads[:] = [head for sentence in sentences for head in sentence.heads]
        self.labels = np.column_stack(
            [
                label_ids(names, (value or "" for value in read_target(sentences, target)))
                for target, names in labels.items()
            ]
        )

    def batch(self, sentence_ids: list[int]) -> LensBatch:
        layout, words = self._words(sentence_ids)
        control = _select(self.control, words) if self.control else None
        return LensBatch(
            LensInput(layout, _select(self.trained, words), control),
            torch.from_numpy(self.heads[words]),
            torch.from_numpy(self.labels[words]),
            sentence_ids=sentence_ids,
        )


def _select(cache: CachedLayers, words: np.ndarray) -> Vectors:
    forms, form_ids = np.unique(cache.type_ids[words], return_inverse=True)
    return Vectors(cache.tokens.rows(words), cache.types.rows(forms), torch.from_numpy(form_ids))
