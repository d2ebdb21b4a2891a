"""A treebank's sentences as trees of words, each with its features."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, starmap
from sys import intern

from udlens._util.tables import grouped
from udlens.pairs.exceptions import DEBRIS, ODD_SPELLING
from udlens.text.spacing import SpacedWords, is_unspaced, written
from udlens.treebank import DEPREL, FEATS, LEMMA, MISC, UPOS, Sentence
from udlens.treebank.sentence import multiword_tokens
from udlens.treebank.vocabulary import base_relation, split_features

FEATURES = ("Number", "Person", "Gender", "Case")
NOUNS = ("NOUN", "PROPN")
_IRREGULAR = ("Typo", "Foreign", "Style", "Abbr")

Features = Mapping[str, str]


@dataclass(frozen=True, eq=False, slots=True)
class Word:
    #: Both count from 0. A word with no head has one below 0.
    place: int
    head: int
    form: str
    lemma: str
    upos: str
    relation: str
    #: Its relation with no subtype.
    base: str
    #: The cell of FEATS, and what it says.
    analysis: str
    features: Features
    #: Whether it is misspelt, foreign, abbreviated or of a marked style.
    irregular: bool
    #: Whether it is written together with the word before it, and with the word after it.
    joined: tuple[bool, bool]

    @property
    def bound(self) -> bool:
        return any(self.joined)

    @property
    def is_personal(self) -> bool:
        """Whether it is a personal pronoun. Some treebanks have no PronType."""
        kind = self.features.get("PronType", "Prs")
        return self.upos == "PRON" and "Person" in self.features and overlap(kind, "Prs")

    @property
    def is_article(self) -> bool:
        return self.may_be("PronType", "Art") or (
            self.upos == "DET" and "Definite" in self.features
        )

    def may_be(self, feature: str, value: str) -> bool:
        """Whether it is annotated with that value, perhaps among others."""
        return overlap(self.features.get(feature, ""), value)


@lru_cache(1 << 16)
def features_of(analysis: str) -> Features:
    entries = (entry.partition("=") for entry in split_features(analysis))
    return {name: value for name, _, value in entries if value != "None"}


@lru_cache(1 << 12)
def overlap(first: str, second: str) -> bool:
    """Whether two values can be the same. A value may list several, as `Masc,Neut` does."""
    return first == second or not set(first.split(",")).isdisjoint(second.split(","))


def compatible(features: Features, wanted: Features) -> bool:
    return all(overlap(features[name], wanted[name]) for name in features.keys() & wanted.keys())


class Tree:
    def __init__(self, sentence: Sentence, split: str) -> None:
        self.sentence, self.split = sentence, split
        self.words, self._spaced = [*_words(sentence)], SpacedWords.of(sentence)
        self._below = grouped(self.words, lambda word: word.head)

    def head(self, word: Word) -> Word | None:
        return self.at(word.head)

    def at(self, place: int) -> Word | None:
        return self.words[place] if 0 <= place < len(self.words) else None

    def dependents(self, word: Word, *relations: str) -> list[Word]:
        """With no relation named, all of them."""
        below = self._below.get(word.place, [])
        return [w for w in below if w.base in relations] if relations else below

    def subtree(self, word: Word) -> list[Word]:
        found = [word]
        for member in found:
            found += self.dependents(member)
        return sorted(found, key=lambda member: member.place)

    def ancestors(self, word: Word) -> Iterator[Word]:
        while head := self.head(word):
            yield (word := head)

    def between(self, first: Word, second: Word) -> list[Word]:
        start, end = sorted((first.place, second.place))
        return self.words[start + 1 : end]

    def spelled(self, changes: Mapping[int, Word]) -> SpacedWords:
        """Its words with their spacing, and with others at some places."""
        words = copy.copy(self._spaced)
        for place, word in changes.items():
            words[place] = word.form
        return words

    @property
    def name(self) -> str:
        return self.sentence.sent_id or f"{self.split}, line {self.sentence.first_line}"

    def flaw(self) -> str:
        """Why the sentence is no good one as it stands, if it is not."""
        if any("Typo" in w.features or w.base in ("goeswith", "reparandum") for w in self.words):
            return "a typo or a false start in the sentence"
        text = written(self._spaced)[0]
        if DEBRIS.search(text) or any(text.count(a) != text.count(b) for a, b in ("()", "[]")):
            return "debris in the sentence"
        return "two sentences run together" if any(starmap(_begins, pairwise(self.words))) else ""


def _begins(before: Word, word: Word) -> bool:
    """Whether it has a capital that only the start of a sentence explains."""
    capital = word.form.istitle() and word.lemma.islower() and word.upos != "PROPN"
    small = word.upos in ("ADP", "SCONJ", "CCONJ") and before.form.islower()
    return capital and (small or before.form in (":", ")"))


def _words(sentence: Sentence) -> Iterator[Word]:
    columns = (map(intern, sentence.column(column)) for column in (LEMMA, UPOS, DEPREL, FEATS))
    rows = zip(sentence.heads, sentence.forms, _joins(sentence), *columns, strict=True)
    for place, (head, form, joined, lemma, upos, relation, cell) in enumerate(rows):
        base, features = base_relation(relation), features_of(cell)
        odd = bool(ODD_SPELLING.search(form) or features.keys() & _IRREGULAR)
        yield Word(place, head - 1, form, lemma, upos, relation, base, cell, features, odd, joined)


def _joins(sentence: Sentence) -> list[tuple[bool, bool]]:
    """Punctuation joins nothing, and nor does the lack of a space in a script that has none."""
    forms, tags, misc = sentence.forms, sentence.column(UPOS), sentence.column(MISC)
    joins = {i for first, last, *_ in multiword_tokens(sentence) for i in range(first, last)}
    joins |= {
        i
        for i in range(len(sentence) - 1)
        if "SpaceAfter=No" in misc[i]
        and not {"PUNCT", "SYM"} & {tags[i], tags[i + 1]}
        and not any(map(is_unspaced, forms[i][-1] + forms[i + 1][0]))
    }
    return [(i - 1 in joins, i in joins) for i in range(len(sentence))]
