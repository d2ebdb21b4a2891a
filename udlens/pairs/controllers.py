"""Whether a sentence shows its controller's value. French "tapis" is singular or plural alike."""

from udlens.pairs.exceptions import EITHER_GENDER
from udlens.pairs.lexicon import Lexicon
from udlens.pairs.links import Link
from udlens.pairs.words import NOUNS, Word, overlap

#: An ending rules a value out if fewer than this share of the words that end so have it.
_RULED_OUT = 0.15
#: A word that is this common would have been seen with any value that it often has.
_COMMON = 5
_SEXES = {"Masc", "Fem"}


def is_settled(lexicon: Lexicon, link: Link, feature: str, value: str) -> bool:
    """Whether something other than the target shows that the controller lacks a value."""
    word = link.controller
    if feature not in word.features or (feature == "Person" and word.upos in NOUNS):
        return True
    if overlap(word.features[feature], value):
        return False
    by_sex = feature == "Gender" and {value, word.features[feature]} == _SEXES
    if by_sex and word.upos in NOUNS and word.may_be("Animacy", "Anim,Hum"):
        return False  # even beside a masculine adjective, as in Russian
    if any(_shows(lexicon, other, feature, value) for other in _witnesses(link)):
        return True
    if lexicon.attests(word, word.form, feature, {**link.given, feature: value}):
        return False
    if feature == "Gender":
        return _has_one_gender(lexicon, word, value, by_sex)
    if word.upos == "PROPN" and feature == "Number":
        # A name needs no ending to be plural, but it needs a determiner.
        return link.relation == "nsubj" or _contrasts(lexicon, word, feature, value)
    clause = link.tree.head(word)
    if word.upos == "PRON" and not word.is_personal and clause and clause.base == "acl":
        return _contrasts(lexicon, word, feature, value)  # a relative one may not inflect
    if word.upos == "PRON" and lexicon.uses(word) >= _COMMON:
        return True
    return word.is_personal or _shows(lexicon, word, feature, value)


def _has_one_gender(lexicon: Lexicon, word: Word, value: str, by_sex: bool) -> bool:
    """A noun has its gender whatever its form, unless it is a name or may be for a person."""
    common = lexicon.uses(word) >= _COMMON
    if word.upos == "PROPN":
        return common and lexicon.inflects(word)
    if not by_sex or word.upos != "NOUN" or "Animacy" in word.features:
        return True
    wanted = {**word.features, "Gender": value}
    looks_it = lexicon.ending_allows(word, "Gender", wanted, unknown=0) >= 1 / 2
    return not word.lemma.endswith(EITHER_GENDER) and (common or not looks_it)


def _witnesses(link: Link) -> list[Word]:
    """The other words that agree with the controller, and stand too near it to be another's."""
    tree, noun = link.tree, link.controller
    return [
        word
        for word in tree.dependents(noun, "det", "amod")
        if word is not link.target
        and not word.irregular
        and not any(other.upos in NOUNS for other in tree.between(noun, word))
    ]


def _shows(lexicon: Lexicon, word: Word, feature: str, value: str) -> bool:
    """Whether its form rules a value out: its lemma has another for that, or by its ending."""
    wanted, last = {**word.features, feature: value}, word.form[-1]
    if feature not in word.features or lexicon.attests(word, word.form, feature, wanted):
        return False
    if _contrasts(lexicon, word, feature, value):
        return True
    if last.isupper() or last.isdigit():  # an acronym or a number takes no ending
        return False
    return lexicon.ending_allows(word, feature, wanted) < _RULED_OUT


def _contrasts(lexicon: Lexicon, word: Word, feature: str, value: str) -> bool:
    forms = lexicon.other_forms(word, feature, word.features)
    return any(overlap(form.features[feature], value) for form in forms)
