"""The word-blind models, also shown the tags: a second upper bound on H(Y|T).

A head that scores arcs or labels one by one is a poor model of a whole sentence's. When tags carry
little, it costs more than the word-blind model does with no tags at all, and I(Y;T) reads zero.
These models start from the word-blind ones, so whatever they gain comes from the tags.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, hstack

from udlens.entropy.labels import LabelModel
from udlens.entropy.steps import Steps
from udlens.entropy.transitions import LEFT, Configuration, derivation, is_tree
from udlens.entropy.trees import TreeModel
from udlens.treebank.sentence import Sentence

_IN_VIEW = 3  # words on the stack, and as many in the buffer
_AROUND = (-1, 0, 1)  # the words that are in view of a label


class TaggedTreeModel:
    """p(tree | tags). A sentence's tags are a matrix, [word, feature], narrow or sparse."""

    def __init__(
        self, blind: TreeModel, train: Sequence[Sentence], tags: Sequence[np.ndarray]
    ) -> None:
        self._blind, self._width = blind, tags[0].shape[1]
        steps, _ = self._steps(train, tags, np.random.default_rng(0))
        self._classifier = blind.classifier.widened(steps)

    def loss(self, sentences: Sequence[Sentence], tags: Sequence[np.ndarray]) -> np.ndarray:
        """[sentence]: -log p of its tree, in nats. NaN where the heads are not a whole tree."""
        steps, whole = self._steps(sentences, tags)
        losses = np.full(len(sentences), np.nan)
        losses[whole] = self._classifier.loss(steps, len(whole))
        return losses

    def _steps(
        self,
        sentences: Sequence[Sentence],
        tags: Sequence[np.ndarray],
        rng: np.random.Generator | None = None,
    ) -> tuple[Steps, list[int]]:
        """The steps of the whole trees, and which sentences those are."""
        whole = [i for i, sentence in enumerate(sentences) if is_tree(sentence.heads)]
        steps = self._blind.steps([sentences[i] for i in whole], rng)
        views = [view for i in whole for view in _words_in_view(sentences[i].heads)]
        words = np.array(views, dtype=int).reshape(-1, 2 * _IN_VIEW)
        return _with_tags(steps, [tags[i] for i in whole], words, self._width), whole


class TaggedLabelModel:
    """p(labels | tags), with tags as for trees. `ids` gives each sentence's labels."""

    def __init__(
        self,
        blind: LabelModel,
        ids: Callable[[Sequence[Sentence]], list[list[int]]],
        train: Sequence[Sentence],
        tags: Sequence[np.ndarray],
    ) -> None:
        self._blind, self._ids, self._width = blind, ids, tags[0].shape[1]
        steps = self._steps(ids(train), tags, np.random.default_rng(0))
        self._classifier = blind.classifier.widened(steps)

    def loss(self, sentences: Sequence[Sentence], tags: Sequence[np.ndarray]) -> np.ndarray:
        """[sentence]: -log p of its known labels, in nats."""
        sequences = self._ids(sentences)
        losses = self._classifier.loss(self._steps(sequences, tags), len(sequences))
        return losses + self._blind.among_rare(sequences)

    def _steps(
        self,
        sequences: list[list[int]],
        tags: Sequence[np.ndarray],
        rng: np.random.Generator | None = None,
    ) -> Steps:
        known = [word for labels in sequences for word, label in enumerate(labels) if label >= 0]
        words = np.array(known, dtype=int)[:, None] + _AROUND
        return _with_tags(self._blind.steps(sequences, rng), tags, words, self._width)


def _with_tags(steps: Steps, tags: Sequence[np.ndarray], words: np.ndarray, width: int) -> Steps:
    """Show each step the tags of `words` [step, view]. A place outside the sentence has none."""
    table = csr_array(np.concatenate([*tags, np.zeros((1, width))], dtype=np.float32))
    starts = np.cumsum([0, *map(len, tags)])
    rows = words + starts[steps.owner, None]
    inside = (words >= 0) & (rows < starts[steps.owner + 1, None])
    seen = [table[place] for place in np.where(inside, rows, starts[-1]).T]
    return replace(steps, features=hstack([steps.features, *seen], format="csr"))


def _words_in_view(heads: Sequence[int]) -> Iterator[list[int]]:
    """At each step that has a choice, the next words on the stack and in the buffer, or -1."""
    state = Configuration(len(heads))
    for action in derivation(heads):
        if state.legal()[LEFT]:
            yield [
                words[-place] if place <= len(words) else -1
                for words in (state.stack, state.buffer)
                for place in range(1, _IN_VIEW + 1)
            ]
        state.apply(action)
