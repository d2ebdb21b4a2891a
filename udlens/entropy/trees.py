"""A word-blind model of whole labelled trees, which builds each one action by action.

A step sees only what earlier steps have built, and how many words are left. Unlike a model of
single arcs, it learns that arcs seldom cross and that a word has one subject.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from udlens.entropy.classifier import ActionClassifier, Fitting, sample
from udlens.entropy.steps import BUCKETS, StandIns, Step, Steps, bucket
from udlens.entropy.transitions import LEFT, RIGHT, SHIFT, Configuration, derivation, is_tree
from udlens.treebank.sentence import DEPREL, Sentence
from udlens.treebank.vocabulary import UNSEEN, label_ids

_SIBLINGS = 6  # the distinct labels on one side of a word that a step sees
_DEPTH = 3  # the stack's items that it sees


@dataclass(slots=True)
class _Subtree:
    """Lists have the left side first. Labels stand in the order in which they were attached."""

    size: int = 1
    children: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))
    edges: list[int | None] = field(default_factory=lambda: [None, None])  # outermost words' labels

    def attach(self, child: "_Subtree", label: int, side: int) -> None:
        self.size += child.size
        self.children[side].append(label)
        self.edges[side] = label if child.edges[side] is None else child.edges[side]


class _Describer:
    """Numbers the outcomes and the features, for one set of relations."""

    def __init__(self, counts: np.ndarray) -> None:
        self.labels, self.stand_ins = len(counts), StandIns(counts)
        self.group_sizes = [1, 1, self.labels, self.labels]  # by action
        self._side_width = 4 * self.labels + 4
        self._item_width = BUCKETS + 2 * self._side_width
        # The top items of the stack, its bottom one, and a swapped one at the buffer's front.
        self._state_start = (_DEPTH + 2) * self._item_width
        self._state_widths = [BUCKETS, BUCKETS, 36, 16, 4, 3]
        self.features = self._state_start + sum(self._state_widths)

    def steps(
        self, trees: Sequence[tuple[list[int], list[int]]], rng: np.random.Generator | None = None
    ) -> Steps:
        walks = (self._walk(heads, labels, rng) for heads, labels in trees)
        return Steps.of(walks, self.features, len(self.group_sizes))

    def _walk(
        self, heads: list[int], labels: list[int], rng: np.random.Generator | None
    ) -> Iterator[Step]:
        shown = self.stand_ins.fill(labels, rng)
        state, subtrees = Configuration(len(heads)), [_Subtree() for _ in heads]
        described = [self._item(_Subtree())] * len(heads)
        history, reached = (SHIFT, SHIFT), 0
        for action in derivation(heads):
            legal = state.legal()
            features = self._state(state, described, history, reached) if legal[LEFT] else None
            chosen = range(action, action + 1)
            if arc := state.apply(action):
                head, dependent = arc
                side = int(action == RIGHT)
                subtrees[head].attach(subtrees[dependent], shown[dependent], side)
                described[head] = self._item(subtrees[head])
                chosen = range(2 + side * self.labels, 2 + (side + 1) * self.labels)
                if (label := labels[dependent]) >= 0:
                    chosen = chosen[label : label + 1]
            history, reached = (history[1], action), max(reached, state.stack[-1] + 1)
            if features is not None:  # otherwise only a shift was legal
                yield Step(features, legal, chosen)

    def _item(self, subtree: _Subtree) -> list[int]:
        features = [bucket(subtree.size)]
        for side, (children, edge) in enumerate(zip(subtree.children, subtree.edges, strict=True)):
            if edge is not None:
                start = BUCKETS + side * self._side_width
                distinct = list(dict.fromkeys(reversed(children)))[:_SIBLINGS]
                kinds = (children[-1:], children[-2:-1], [edge], distinct)
                for kind, labels in enumerate(kinds):
                    features += [start + kind * self.labels + label for label in labels]
                features.append(start + 4 * self.labels + min(len(children), 4) - 1)
        return features

    def _state(
        self,
        state: Configuration,
        described: list[list[int]],
        history: tuple[int, int],
        reached: int,
    ) -> list[int]:
        stack, buffer = state.stack, state.buffer
        swapped = len(buffer) - (len(described) - reached)
        slots = dict(enumerate(reversed(stack[-_DEPTH:])))
        if len(stack) > _DEPTH:
            slots[_DEPTH] = stack[0]
        if swapped:
            slots[_DEPTH + 1] = buffer[-1]
        features = [
            slot * self._item_width + feature
            for slot, word in slots.items()
            for feature in described[word]
        ]
        crossed = 0  # or how deep the first pair of words lies that is out of order
        if stack[-2] > stack[-1]:
            crossed = 1
        elif len(stack) > 2 and stack[-3] > stack[-2]:
            crossed = 2
        values = (
            bucket(len(buffer)),
            bucket(len(stack)),
            6 * min(len(buffer), 5) + min(len(stack) - 2, 5),
            4 * history[0] + history[1],
            min(swapped, 3),
            crossed,
        )
        start = self._state_start
        for value, width in zip(values, self._state_widths, strict=True):
            features.append(start + value)
            start += width
        return features


class TreeModel:
    """A distribution over the labelled single-root trees of each length. See `tree_model`."""

    def __init__(self, train: Sequence[Sentence], relations: Sequence[str]) -> None:
        self.relations = list(relations)
        trees = [self._tree(sentence) for sentence in train if is_tree(sentence.heads)]
        trees = [trees[i] for i in sample([len(heads) for heads, _ in trees])]
        known = np.array([label for _, labels in trees for label in labels if label >= 0], int)
        self._describer = _Describer(np.bincount(known, minlength=max(1, len(relations))))
        words, sizes = sum(len(heads) for heads, _ in trees), self._describer.group_sizes
        self.fitting = Fitting("trees", trees, words, sizes, self._describer.steps)

    @cached_property
    def classifier(self) -> ActionClassifier:
        return self.fitting.classifier()

    def loss(self, sentences: Sequence[Sentence]) -> np.ndarray:
        """[sentence]: -log p of its tree, in nats. NaN where the heads are not a whole tree."""
        whole = [i for i, sentence in enumerate(sentences) if is_tree(sentence.heads)]
        steps = self.steps([sentences[i] for i in whole])
        losses = np.full(len(sentences), np.nan)
        losses[whole] = self.classifier.loss(steps, len(whole))
        return losses

    def steps(self, sentences: Sequence[Sentence], rng: np.random.Generator | None = None) -> Steps:
        """The choices that build these whole trees. Give `rng` to train on them."""
        return self._describer.steps([self._tree(sentence) for sentence in sentences], rng)

    def _tree(self, sentence: Sentence) -> tuple[list[int], list[int]]:
        heads, labels = sentence.heads, label_ids(self.relations, sentence.column(DEPREL))
        labels[heads.index(0)] = UNSEEN
        return heads, labels


def tree_model(train: Sequence[Sentence], relations: Sequence[str]) -> TreeModel:
    """The model of H(Y) for the whole trees of `train`, fitted at its first use or else cached.

    As in the parser, the root's label and labels outside `relations` cost nothing.
    """
    return TreeModel(train, relations)
