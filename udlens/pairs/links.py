"""The words of a tree that might agree, and whether a treebank shows that they do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from udlens._util.tables import grouped
from udlens.pairs.words import FEATURES, NOUNS, Features, Word, overlap
from udlens.stats.significance import ALPHA
from udlens.treebank.vocabulary import base_relation

RELATIONS = ("nsubj", "det", "amod")
#: Agreement that is significantly rarer than this is optional, so that a wrong form may be right.
OBLIGATORY = 0.9
#: Annotated pairs agree at least this far along the way from chance to always (Cohen's kappa).
_ABOVE_CHANCE = 0.5


@dataclass(frozen=True)
class Link:
    """A controller, and the target that may take its features."""

    relation: str
    controller: Word
    target: Word
    #: Why the construction does not show what the target agrees with, if it does not.
    doubt: str = ""

    def shown(self, word: Word) -> Features:
        """The features of agreement. A noun subject with no Person is third person."""
        implied = self.relation == "nsubj" and self.controller.upos in NOUNS
        own = {name: word.features[name] for name in FEATURES if name in word.features}
        return {"Person": "3"} | own if implied and word is self.controller else own

    def values(self, feature: str) -> tuple[str, str] | None:
        """The controller's and the target's, if both have one."""
        given, taken = self.shown(self.controller), self.target.features
        return (given[feature], taken[feature]) if feature in given and feature in taken else None


def links_in(words: Sequence[Word]) -> Iterator[Link]:
    below = grouped(words, lambda word: word.head)

    def dependents(word: Word, *relations: str) -> list[Word]:
        return [w for w in below.get(word.place, ()) if base_relation(w.relation) in relations]

    for word in words:
        relation, head = base_relation(word.relation), words[max(0, word.head)]
        if word.head < 0 or relation not in RELATIONS:
            continue
        if relation != "nsubj":
            if head.upos in NOUNS:
                yield Link(relation, head, word, "conjoined" if dependents(head, "conj") else "")
        elif verbs := [*filter(_is_finite, [*dependents(head, "aux", "cop"), head])]:
            doubt = ""
            if dependents(word, "conj"):
                doubt = "conjoined"
            elif len(dependents(head, "expl", "nsubj", "csubj")) > 1:
                doubt = "expletive or second subject"
            yield Link(relation, word, verbs[0], doubt)


def _is_finite(word: Word) -> bool:
    """Some treebanks have no VerbForm."""
    inflected = any(name in word.features for name in ("Mood", *FEATURES))
    form = word.features.get("VerbForm", "Fin" if inflected else "")
    return word.upos in ("VERB", "AUX") and form == "Fin"


@dataclass(frozen=True)
class Evidence:
    """How often each controller's value meets each target's, for one relation and feature."""

    counts: Counter[tuple[str, str]]

    def _agreeing(self, value: str | None = None) -> tuple[int, int]:
        own = {key: n for key, n in self.counts.items() if value in (None, key[0])}
        return sum(n for key, n in own.items() if overlap(*key)), sum(own.values())

    @property
    def rate(self) -> float:
        agreeing, total = self._agreeing()
        return agreeing / total

    @property
    def chance(self) -> float:
        """The rate if controllers and targets were paired at random."""
        cells = self.counts.items()
        agreeing = sum(m * n for (a, _), m in cells for (_, b), n in cells if overlap(a, b))
        return agreeing / self.counts.total() ** 2

    def _is_optional(self, value: str | None = None) -> bool:
        """For all controllers, or for those with one value."""
        from scipy.stats import binom

        return binom.cdf(*self._agreeing(value), OBLIGATORY) < ALPHA

    @cached_property
    def optional_values(self) -> set[str]:
        """The controllers' values for which agreement is optional."""
        return set(filter(self._is_optional, {given for given, _ in self.counts}))

    @cached_property
    def objection(self) -> str:
        """Why this is no agreement, or nothing if it is."""
        from scipy.stats import binom

        (agreeing, total), chance = self._agreeing(), self.chance
        if self._is_optional():
            return f"under {OBLIGATORY:.0%} agree"
        lucky = binom.sf(agreeing - 1, total, chance) >= ALPHA
        if lucky or self.rate - chance < _ABOVE_CHANCE * (1 - chance):
            return "no better than chance"
        return ""
