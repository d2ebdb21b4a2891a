"""The relation that a head attends along, from the word that it attends to most at each word.

Half of the sentences choose the relation, and the other half score it. A decoder uses an arc one
word early, where it predicts the arc's later end, so its heads are read from that word too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.probing.attention import DIRECTIONS, Arcs, best_offset
from udlens.stats.intervals import by_sentence
from udlens.stats.significance import ALPHA, paired_permutation_test
from udlens.treebank.sentence import Sentence

#: A relation's gain is taken as if so many more arcs had shown none, or a rare one would often win.
_DOUBT = 50
#: Any less may be beyond chance, and yet say little of what the head does.
_LEAST_GAIN = 0.1
#: The share of words from which a head must attend to one place, to be named after that place.
_MOSTLY = 0.75
#: These take the agreement of the word that they depend on.
_AUXILIARIES = ("aux", "cop")


class _Links(NamedTuple):
    """The arcs of one relation in one direction. Words count from 0 through the whole text."""

    sentences: np.ndarray
    sources: np.ndarray
    targets: np.ndarray

    @property
    def choosing(self) -> np.ndarray:
        return self.sentences % 2 == 0

    @property
    def in_both_halves(self) -> bool:
        return 0 < self.choosing.sum() < len(self.sentences)


def _links_in(sentence: Sentence, masked: bool) -> Iterator[tuple[str, str, int, int]]:
    """Each arc's relation, and for each direction, the word that attends and the one to find."""
    dependents, heads, relations = Arcs.of(sentence)
    arcs = [*zip(dependents.tolist(), heads.tolist(), relations, strict=True)]
    auxiliaries = [(word, head) for word, head, name in arcs if name.startswith(_AUXILIARIES)]
    for word, head, relation in arcs:
        yield relation, DIRECTIONS[0], word, head
        yield relation, DIRECTIONS[1], head, word
        if masked:
            continue
        verb = min([head, *(other for other, up in auxiliaries if up == head and other > word)])
        if verb - 1 > word:
            yield relation, "before_head_to_dependent", verb - 1, word
        if word - 1 > head:
            yield relation, "before_dependent_to_head", word - 1, head


class Relations:
    """A text's arcs, beside the rules that find some of them by position alone."""

    def __init__(self, sentences: Sequence[Sentence], masked: bool) -> None:
        lengths = np.array([*map(len, sentences)])
        starts = lengths.cumsum() - lengths
        self._firsts, self._words = starts.repeat(lengths), np.arange(lengths.sum())
        self._lasts = self._firsts + lengths.repeat(lengths) - 1
        found = defaultdict(list)
        for number, (sentence, start) in enumerate(zip(sentences, starts, strict=True)):
            for relation, direction, source, target in _links_in(sentence, masked):
                found[relation, direction].append((number, start + source, start + target))
        every = {name: _Links(*np.transpose(links)) for name, links in sorted(found.items())}
        self._links = {name: links for name, links in every.items() if links.in_both_halves}
        self._rivals = {name: self._by_position(links) for name, links in self._links.items()}

    def _by_position(self, links: _Links) -> np.ndarray:
        """[rule, arc]: the hits of the best fixed offset, the first word and the last word."""
        offset = best_offset(Counter((links.targets - links.sources)[links.choosing].tolist()))
        guesses = links.sources + offset, self._firsts[links.sources], self._lasts[links.sources]
        return np.stack(guesses) == links.targets

    def describe(self, attended: np.ndarray) -> Row:
        """`attended` has the place in its sentence that each word attends to, or -1."""
        attended = np.where(attended < 0, -1, attended + self._firsts)
        return self._relation(attended) or self._place(attended) or {"relation": "none"}

    def _relation(self, attended: np.ndarray) -> Row | None:
        def gain(name: tuple[str, str]) -> float:
            links = self._links[name]
            hits = attended[links.sources] == links.targets
            best = self._rivals[name][:, links.choosing].sum(1).max()
            return (hits[links.choosing].sum() - best) / (links.choosing.sum() + _DOUBT)

        name = max(self._links, key=gain, default=None)
        if name is None or gain(name) < _LEAST_GAIN:
            return None
        links, scoring = self._links[name], ~self._links[name].choosing
        hits = np.vstack([attended[links.sources] == links.targets, self._rivals[name]])[:, scoring]
        head, *rivals = by_sentence(links.sentences[scoring].tolist(), hits.T)[0].T
        for rival in rivals:
            if head.sum() <= rival.sum() or paired_permutation_test(head, rival) > ALPHA:
                return None
        accuracy, baseline = hits[:2].mean(1).tolist()
        figures = {"accuracy": accuracy, "baseline": baseline, "arcs": hits.shape[1]}
        return {"relation": name[0], "direction": name[1]} | figures

    def _place(self, attended: np.ndarray) -> Row | None:
        words, firsts, lasts = self._words, self._firsts, self._lasts
        # Each with the words that have such a place beside their own.
        places = {
            "previous word": (words - 1, words > firsts),
            "next word": (words + 1, words < lasts),
            "first word": (firsts, words > firsts),
            "last word": (lasts, words < lasts),
        }
        shares = {name: (attended == place)[has].mean() for name, (place, has) in places.items()}
        name = max(shares, key=shares.__getitem__)
        return (
            {"relation": name, "accuracy": float(shares[name])} if shares[name] >= _MOSTLY else None
        )
