"""A treebank's words with their features, and the forms that it attests for each lemma."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from udlens.treebank import DEPREL, FEATS, LEMMA, MISC, UPOS, Sentence
from udlens.treebank.sentence import multiword_tokens
from udlens.treebank.vocabulary import split_features

FEATURES = ("Number", "Person", "Gender", "Case")
NOUNS = ("NOUN", "PROPN")
_INFLECTIONS = ("VerbForm", "Tense", "Aspect", "Mood", "Voice", "Evident", "Polarity", "Degree")
_IRREGULAR = ("Typo", "Foreign", "Style", "Abbr")

Features = Mapping[str, str]
_Entries = frozenset[tuple[str, str]]


@dataclass(frozen=True)
class Word:
    #: Both count from 0. A word with no head has one below 0.
    place: int
    head: int
    form: str
    lemma: str
    upos: str
    relation: str
    features: Features
    #: Whether it is misspelt, foreign, abbreviated, of a marked style, or taken back.
    irregular: bool
    #: Whether it is in a multiword token, or is written together with another word.
    bound: bool


def words_of(sentence: Sentence) -> list[Word]:
    tags, misc, relations = map(sentence.column, (UPOS, MISC, DEPREL))
    bound = {i for first, last, *_ in multiword_tokens(sentence) for i in range(first, last + 1)}
    for i in range(len(sentence) - 1):
        if "SpaceAfter=No" in misc[i] and not {"PUNCT", "SYM"} & {tags[i], tags[i + 1]}:
            bound |= {i, i + 1}
    words = []
    columns = sentence.heads, sentence.forms, sentence.column(LEMMA), sentence.column(FEATS)
    for i, (head, form, lemma, cell) in enumerate(zip(*columns, strict=True)):
        features = dict(entry.partition("=")[::2] for entry in split_features(cell))
        marked = any(name in features for name in _IRREGULAR)
        irregular = marked or relations[i] == "reparandum"
        words.append(
            Word(i, head - 1, form, lemma, tags[i], relations[i], features, irregular, i in bound)
        )
    return words


def overlap(first: str, second: str) -> bool:
    """Whether two values can be the same. A value may list several, as `Masc,Neut` does."""
    return not set(first.split(",")).isdisjoint(second.split(","))


def _may_be(features: Features, wanted: Features) -> bool:
    return all(overlap(features[name], wanted[name]) for name in features.keys() & wanted.keys())


def _inflections(features: Features) -> Features:
    """A form that lacks one of these is another form, and not a vaguer one."""
    return {
        name: value
        for name, value in features.items()
        if (name in _INFLECTIONS or "[" in name) and value != "None"
    }


class _Reading(NamedTuple):
    """One form of a lemma, under one analysis."""

    form: str
    upos: str
    entries: _Entries


class Lexicon:
    def __init__(self, words: Iterable[Word]) -> None:
        self._readings: dict[str, Counter[_Reading]] = defaultdict(Counter)
        self._analyses: dict[tuple[str, str], set[_Entries]] = defaultdict(set)
        self._others = cache(self._find_others)
        for word in words:
            if word.lemma != "_" and not word.irregular:
                # Capitals throughout hide how a word is written elsewhere, as with Greek's accents.
                shouted = len(word.form) > 1 and word.form.isupper()
                entries = frozenset(word.features.items())
                self._analyses[word.lemma, word.form.casefold()].add(entries)
                if not (word.bound or shouted):
                    self._readings[word.lemma][_Reading(word.form, word.upos, entries)] += 1

    def other_forms(self, word: Word, feature: str, wanted: Features) -> list[tuple[str, str]]:
        """Forms and their values, commonest first, that differ from `wanted` in `feature` alone.

        Treebanks leave out what a form does not show, so its other features need only be a subset
        or a superset of the word's.
        """
        own = _Reading(word.form, word.upos, frozenset(word.features.items()))
        return self._others(word.lemma, own, feature, frozenset(wanted.items()))

    def _find_others(
        self, lemma: str, word: _Reading, feature: str, wanted: _Entries
    ) -> list[tuple[str, str]]:
        own, rest = dict(word.entries), dict(wanted)
        right = rest.pop(feature)
        own.pop(feature, None)
        found: Counter[tuple[str, str]] = Counter()
        for reading, count in self._readings[lemma].items():
            features = dict(reading.entries)
            value = features.pop(feature, right)
            if (
                reading.upos == word.upos
                and not overlap(value, right)
                and _inflections(features) == _inflections(own)
                and (own.items() <= features.items() or own.items() >= features.items())
                and _may_be(features, rest)
            ):
                found[_cased_like(word.form, reading.form), value] += count
        return [form for form, _ in found.most_common()]

    def attests(self, word: Word, form: str, feature: str, wanted: Features) -> bool:
        """Whether this form of the word's lemma ever has `wanted`'s value and fits its others."""
        return any(
            feature in features
            and features.get("VerbForm") == word.features.get("VerbForm")
            and _may_be(features, wanted)
            for features in map(dict, self._analyses[word.lemma, form.casefold()])
        )


def _cased_like(model: str, form: str) -> str:
    if len(model) > 1 and model.isupper():
        return form.upper()
    # The model's own letter where it can serve, since Turkish has two capitals for i.
    if model[0].lower().startswith(form[0].lower()):
        return model[0] + form[1:]
    return (form[0].title() if model[0].isupper() else form[0].lower()) + form[1:]
