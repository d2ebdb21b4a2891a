"""A word-blind model of one label a word, from left to right.

A step sees the labels before it, and how many words are left. Labels too rare to learn about share
one outcome, and are then told apart by their counts, which keeps thousands of labels cheap.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from udlens.entropy.classifier import ActionClassifier, Fitting, sample
from udlens.entropy.steps import BUCKETS, StandIns, Step, Steps, bucket

_MIN_COUNT = 3
_MAX_OUTCOMES = 600
_ORDER = 3  # the labels that a step sees by position
_WINDOW = 12  # and those before them, which it sees as a set


class LabelModel:
    """A distribution over the label sequences of each length. See `label_model`."""

    def __init__(self, label_sequences: Sequence[Sequence[int]]) -> None:
        chosen = sample([len(labels) for labels in label_sequences])
        train = [[max(int(label), -1) for label in label_sequences[i]] for i in chosen]
        known = np.array([label for labels in train for label in labels if label >= 0], int)
        counts = np.bincount(known, minlength=1)
        by_count = np.argsort(-counts, kind="stable")[:_MAX_OUTCOMES]
        common = by_count[counts[by_count] >= _MIN_COUNT]
        self._outcomes = {int(label): outcome for outcome, label in enumerate(common)}
        self._rare = len(common)  # the outcome of all others
        # The last share is for the ids past those of train.
        shares = np.append(counts + 0.5, 0.5)
        shares[common] = 0
        self._rare_shares = shares / shares.sum()
        self._stand_ins = StandIns(counts)
        self.fitting = Fitting("labels", train, sum(map(len, train)), [self._rare + 1], self.steps)

    @cached_property
    def classifier(self) -> ActionClassifier:
        return self.fitting.classifier()

    def loss(self, label_sequences: Sequence[Sequence[int]]) -> np.ndarray:
        """[sentence]: -log p of its known labels, in nats."""
        sequences = [[int(label) for label in labels] for labels in label_sequences]
        losses = self.classifier.loss(self.steps(sequences), len(sequences))
        return losses + self.among_rare(sequences)

    def among_rare(self, sequences: Sequence[Sequence[int]]) -> list[float]:
        """[sentence]: what it costs to tell its rare labels apart, which no step pays for."""
        return [
            sum(self._rare_loss(i) for i in labels if i >= 0 and i not in self._outcomes)
            for labels in sequences
        ]

    def _rare_loss(self, label: int) -> float:
        past = label - (len(self._rare_shares) - 1)
        if past < 0:
            return -np.log(self._rare_shares[label])
        return -np.log(self._rare_shares[-1] / ((past + 1) * (past + 2)))  # these sum to the share

    def steps(self, sequences: list[list[int]], rng: np.random.Generator | None = None) -> Steps:
        """One for each known label."""
        features = 2 * BUCKETS + (_ORDER + 1) * (self._rare + 1)
        return Steps.of((self._walk(labels, rng) for labels in sequences), features, groups=1)

    def _walk(self, labels: list[int], rng: np.random.Generator | None) -> Iterator[Step]:
        shown = [self._outcomes.get(i, self._rare) for i in self._stand_ins.fill(labels, rng)]
        starts = [2 * BUCKETS + kind * (self._rare + 1) for kind in range(_ORDER + 1)]
        for word, label in enumerate(labels):
            if label >= 0:
                before = shown[max(0, word - _WINDOW) : word][::-1]
                features = [bucket(word), BUCKETS + bucket(len(labels) - word - 1)]
                features += [start + i for start, i in zip(starts[:-1], before, strict=False)]
                features += [starts[-1] + i for i in dict.fromkeys(before)]
                yield Step(features, (True,), range(shown[word], shown[word] + 1))


def label_model(label_sequences: Sequence[Sequence[int]]) -> LabelModel:
    """The model of H(Y) for these sentences' label ids, fitted at its first use or else cached.

    An id below 0 is unknown and costs nothing. Any other id has some probability, even one that
    is not among these.
    """
    return LabelModel(label_sequences)
