"""How a linear probe predicts a head's target. Many probes are read at once, on a `probe` axis.

For every word there are some choices, and a probe's output corrects the baseline of each. A label
is one choice. The tree is two: the head, by a low-rank bilinear score and a preference for side and
distance; and the relation, linear in the word and its head.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from udlens._util.batching import power_of_two
from udlens.heads.baselines import distance_baseline, label_baseline
from udlens.networks.biaffine import DISTANCE_BUCKETS, distance_buckets
from udlens.networks.decoding import decode_later
from udlens.networks.layout import Layout
from udlens.treebank.sentence import DEPREL, UNKNOWN_HEAD, Sentence
from udlens.treebank.vocabulary import ABSENT, UNANNOTATED, Vocabulary, base_relation

if TYPE_CHECKING:
    from udlens.heads.base import Head

_BARRED = -1e9
#: Heads that are further away than this count as one covariate on either side.
_NEAR = 4
#: With fewer options than a CPU's vector holds, a softmax is far faster across the words.
_LANES = 16


@dataclass
class Correction:
    """One choice for each word, as all probes see it."""

    baseline: Tensor  # [word, option] or [option]
    correction: Tensor  # [probe, word, option]
    gold: Tensor  # [word]; below 0 where there is nothing to learn

    def logits(self, logit_scale: float = 1.0) -> Tensor:
        return self.baseline.add(self.correction, alpha=logit_scale)

    def loss(self, logit_scale: float = 1.0) -> Tensor:
        """[probe, word]: -log p of the gold option, with the correction scaled."""
        logits, gold = (
            self.logits(logit_scale),
            self.gold.clamp(min=-1).expand(len(self.correction), -1),
        )
        if logits.shape[2] < _LANES:
            logits = logits.mT
        else:
            logits, gold = logits.flatten(0, 1), gold.flatten()
        losses = cross_entropy(logits, gold, ignore_index=-1, reduction="none")
        return losses.view(len(self.correction), -1)


class Baseline(NamedTuple):
    """The logits of a probe with no input."""

    frequencies: Tensor  # [label]
    distances: Tensor  # [bucket]


class Answer(NamedTuple):
    """A target's gold for a batch. An id is below 0 where it is unknown or unseen."""

    heads: Tensor  # [word]
    labels: Tensor  # [word]
    layout: Layout


class Readout:
    """For a target that is one label a word."""

    choices: ClassVar[int] = 1

    def __init__(self, head: "Head") -> None:
        self.head = head

    def learn(self, train: Sequence[Sentence]) -> list[str]:
        return self.head.learn(train, Vocabulary.of(train))

    def values(self, sentences: Sequence[Sentence]) -> list[str]:
        """The labels of the words that have one, whether the probes know them or not."""
        return []

    def gold(self, sentences: Sequence[Sentence]) -> tuple[np.ndarray, np.ndarray]:
        """Each word's head, as far as this target gives it, and its label."""
        labels = self.head.gold(sentences)[:, 0]
        return np.full_like(labels, UNKNOWN_HEAD), labels

    def extra_outputs(self, rank: int) -> list[Tensor]:
        """What a probe gives beyond a logit for each label, as the size of its first weights."""
        return []

    def covariates(self, gold: Answer) -> Tensor:
        """[word, covariate]: what a direction should covary with, to be worth reading.

        Those are the word's label and its neighbours'.
        """
        label, offset = _indicators(gold.labels, len(self.head.labels)), gold.layout.offset[:, None]
        before, after = label.roll(1, 0) * (offset > 0), (label * (offset > 0)).roll(-1, 0)
        return torch.cat([label, before, after], dim=1)

    def partners(self, gold: Answer) -> Tensor | None:
        """For a target that pairs words, the place of each word's partner, or -1."""
        return None

    def directions(self, most: int) -> int:
        """How many whitened directions can covary with this target."""
        return min(most, 3 * len(self.head.labels))

    def fit_baseline(
        self, baseline: Baseline, heads: np.ndarray, labels: np.ndarray, lengths: list[int]
    ) -> None:
        baseline.frequencies.copy_(label_baseline(labels, len(self.head.labels)))

    def read(self, outputs: Sequence[Tensor], baseline: Baseline, gold: Answer) -> list[Correction]:
        """This target's choices, from its logits and then its `extra_outputs`."""
        (logits,) = outputs
        return [Correction(baseline.frequencies, logits, gold.labels)]

    def right(self, choices: Sequence[Correction], gold: Answer) -> Callable[[], Tensor]:
        """What gives [probe, word]: whether the likeliest answer is right, by the first score.

        Call it once the device has other work, since it may wait for the host to decode.
        """
        right = choices[0].logits().argmax(2) == gold.labels
        return lambda: right

    def counted(self, gold: Answer) -> tuple[Tensor, Tensor]:
        """[word]: whether it counts in the score, and whether it has a loss."""
        return gold.labels != UNANNOTATED, gold.labels >= 0


class TreeReadout(Readout):
    """Its labels are the relations without their subtypes, the root's first."""

    choices = 2

    def learn(self, train: Sequence[Sentence]) -> list[str]:
        return Vocabulary.of(train).base_relations

    def values(self, sentences: Sequence[Sentence]) -> list[str]:
        relations = (relation for sentence in sentences for relation in sentence.column(DEPREL))
        return [base_relation(relation) for relation in relations if relation != ABSENT]

    def gold(self, sentences: Sequence[Sentence]) -> tuple[np.ndarray, np.ndarray]:
        heads, _, base_relations = self.head.gold(sentences).T
        return heads, base_relations

    def extra_outputs(self, rank: int) -> list[Tensor]:
        """A head's key, a dependent's query, its reach, and a head's part in the relation."""
        keys = torch.ones(rank)  # a product of two zeros would never move
        return [keys, *map(torch.zeros, (rank, DISTANCE_BUCKETS, len(self.head.labels)))]

    def covariates(self, gold: Answer) -> Tensor:
        """Also its head's relation, its dependents', and where its head is."""
        label, attached = _indicators(gold.labels, len(self.head.labels)), gold.heads[:, None] > 0
        rows = gold.layout.rows_of(gold.heads)
        below = torch.zeros_like(label).index_add(0, rows, label * attached).clamp(max=label.max())
        distance = (gold.heads - 1 - gold.layout.offset).clamp(-_NEAR, _NEAR) + _NEAR
        place = _indicators(distance, 2 * _NEAR + 1) * attached
        return torch.cat([super().covariates(gold), label[rows] * attached, below, place], dim=1)

    def partners(self, gold: Answer) -> Tensor:
        return gold.layout.rows_of(gold.heads).masked_fill(gold.heads <= 0, -1)

    def directions(self, most: int) -> int:
        return most

    def fit_baseline(
        self, baseline: Baseline, heads: np.ndarray, labels: np.ndarray, lengths: list[int]
    ) -> None:
        super().fit_baseline(baseline, heads, labels[heads > 0], lengths)
        baseline.distances.copy_(distance_baseline(heads, lengths))

    def read(self, outputs: Sequence[Tensor], baseline: Baseline, gold: Answer) -> list[Correction]:
        as_dependent, keys, queries, reach, as_head = outputs
        logits = as_dependent + as_head.index_select(1, gold.layout.rows_of(gold.heads))
        below_root = gold._replace(labels=gold.labels.masked_fill(gold.heads <= 0, -1))
        heads = self._heads(keys, queries, reach, baseline.distances, gold)
        return [heads, *super().read([logits], baseline, below_root)]

    def _heads(
        self, keys: Tensor, queries: Tensor, reach: Tensor, distances: Tensor, gold: Answer
    ) -> Correction:
        """The options are positions. The root has no key, and is scored by reach alone."""
        layout, width = gold.layout, len(gold.layout.running) + 1
        place, position = layout.offset + 1, torch.arange(width, device=keys.device)
        products = layout.pad(queries, 1) @ layout.pad(keys, 1).transpose(2, 3)
        bilinear = products.flatten(1, 2).index_select(1, layout.owner * width + place)
        buckets = _buckets(power_of_two(2 * width), keys.device)[place, :width]
        preferred = reach.gather(2, buckets.expand(len(reach), -1, -1))
        barred = (position > layout.sizes[layout.owner, None]) | (position == place[:, None])
        baseline = distances[buckets].masked_fill(barred, _BARRED)
        correction = preferred.add(bilinear, alpha=keys.shape[2] ** -0.5)
        return Correction(baseline, correction, gold.heads)

    def right(self, choices: Sequence[Correction], gold: Answer) -> Callable[[], Tensor]:
        """A word is right only under its gold head, so its relation is needed only there."""
        (arc, relation), layout, count = choices, gold.layout, len(choices[0].correction)
        arcs = layout.pad(arc.logits().log_softmax(2), 1).flatten(0, 1).transpose(1, 2)
        heads = decode_later(arcs, layout.lengths * count)
        labelled = relation.logits().argmax(2).masked_fill(gold.heads == 0, 0) == gold.labels
        return lambda: labelled & (heads().view(count, -1) == gold.heads)

    def counted(self, gold: Answer) -> tuple[Tensor, Tensor]:
        return (gold.heads >= 0) & (gold.labels != UNANNOTATED), gold.heads >= 0


@cache
def _buckets(width: int, device: torch.device) -> Tensor:
    """[dependent position, head position], kept since it takes a fifth of a step's operations."""
    return distance_buckets(width, device).t()


def _indicators(ids: Tensor, count: int) -> Tensor:
    """[word, id], with a mean square of 1 over the ids. An id below 0 has none."""
    return one_hot(ids.clamp(min=-1) + 1, count + 1)[:, 1:] * count**0.5
