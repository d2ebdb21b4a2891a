"""Which words rank a dictionary's features, and which are held out.

The unit of sampling is the lemma. Each enters the ranking once, as a random occurrence with that
occurrence's label. So a feature for one word, in all its forms, is no evidence for the word's
class, and shuffling labels among lemmas is a fair null.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from udlens._util.tables import numbered
from udlens.analysis.pdi import MIN_TYPES
from udlens.probing.units import ranked_labels
from udlens.treebank.sentence import LEMMA, Sentence
from udlens.treebank.vocabulary import ABSENT

#: One lemma in so many of each label is held out.
_HELD_OUT = 3
#: The most occurrences of a lemma that the controls read.
_OCCURRENCES = 4


@dataclass
class Lemmas:
    """The words that have a label of one target, in a random order."""

    names: list[str]
    #: [labelled word]: its place among all words, and its lemma and its label by number.
    words: np.ndarray
    lemmas: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, sentences: Sequence[Sentence], target: str, seed: int) -> "Lemmas":
        """A word with no lemma has that of its form elsewhere, or else stands for itself."""
        pairs = [
            (form.casefold(), lemma.casefold())
            for sentence in sentences
            for form, lemma in zip(sentence.forms, sentence.column(LEMMA), strict=True)
        ]
        known = dict(pair for pair in pairs if pair[1] != ABSENT)
        lemmas = [known.get(form, form) if own == ABSENT else own for form, own in pairs]
        values = ranked_labels(sentences, target)
        words = np.flatnonzero([value is not None for value in values])
        rng = np.random.default_rng(seed)
        words = rng.permutation(words)
        names, labels = np.unique([str(values[i]) for i in words], return_inverse=True)
        distinct, numbers = numbered(lemmas[i] for i in words)
        # Frequent lemmas come up first, and a lemma's number must tell nothing of it.
        return cls(names.tolist(), words, rng.permutation(len(distinct))[numbers], labels)

    @cached_property
    def drawn(self) -> np.ndarray:
        """[lemma]: its random occurrence, among the labelled words."""
        return np.unique(self.lemmas, return_index=True)[1]

    @cached_property
    def held_out(self) -> np.ndarray:
        """[lemma]. A label with only two lemmas keeps both."""
        return _turns(self.labels[self.drawn]) % _HELD_OUT == _HELD_OUT - 1

    @property
    def ranking(self) -> np.ndarray:
        """The labelled words that rank the features."""
        return self.drawn[~self.held_out]

    @cached_property
    def controlled(self) -> np.ndarray:
        """The labelled words that the controls read."""
        return np.flatnonzero(_turns(self.lemmas) < _OCCURRENCES)

    def weights(self, some: np.ndarray) -> np.ndarray:
        """For some labelled words, so that each lemma weighs 1."""
        return 1 / np.bincount(self.lemmas[some])[self.lemmas[some]]

    def lack(self) -> str:
        """What keeps them from ranking features, if anything does."""
        labels = len({*self.labels[self.ranking].tolist()})
        if len(self.ranking) >= MIN_TYPES and labels > 1:
            return ""
        return (
            f"that takes {MIN_TYPES} lemmas with 2 labels beside those that are held out, and "
            f"there are {len(self.ranking)} with {labels}"
        )


def _turns(groups: np.ndarray) -> np.ndarray:
    """For each item, how many earlier ones are of its group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return turns
