"""The transition model, also shown the tags: a second upper bound on H(Y|T).

A parser that scores arcs one by one is a poor model of trees. When tags carry little, it costs
more than the word-blind model does with no tags at all, and I(Y;T) reads zero. This model starts
from the word-blind one, so whatever it gains comes from the tags.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, hstack

from udlens.entropy.steps import Steps
from udlens.entropy.transitions import LEFT, Configuration, derivation, is_tree
from udlens.entropy.trees import TreeModel
from udlens.treebank.sentence import Sentence

_IN_VIEW = 3  # words on the stack, and as many in the buffer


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
        nothing = np.zeros((1, self._width))
        table = csr_array(np.concatenate([*(tags[i] for i in whole), nothing], dtype=np.float32))
        views = [view for i in whole for view in _words_in_view(sentences[i].heads)]
        words = np.array(views, dtype=int).reshape(-1, 2 * _IN_VIEW)
        starts = np.cumsum([0, *(len(sentences[i]) for i in whole)])
        rows = np.where(words < 0, starts[-1], words + starts[steps.owner, None])
        seen = [table[place] for place in rows.T]
        return replace(steps, features=hstack([steps.features, *seen], format="csr")), whole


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
