"""The forms that a treebank attests for each lemma, and what a form shows of its features.

No question takes longer in a larger treebank: a lemma has only so many analyses and forms.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from udlens.pairs.words import FEATURES, Features, Word, compatible, features_of, overlap

#: Treebanks leave these out where a form does not show them. Any other must be the same.
_AGREEING = frozenset((*FEATURES, "Animacy", "NounClass", "Polite"))
#: These belong to the lemma, and are not always repeated on each of its forms.
_LEXICAL = frozenset(("PronType", "NumType", "NumForm", "NameType", "Poss", "ExtPos"))
_MOST_ANALYSES, _MOST_FORMS = 200, 4
#: What has under this share of a form's or an analysis's uses may be a slip of the annotation.
SLIP = 0.03
#: A case this rare, like the dative in Modern Greek, lives on only in set phrases.
_ARCHAIC = 0.003
_LONGEST_ENDING = 4
#: An ending tells nothing until this many words have it.
_WORDS_WITH_AN_ENDING = 5
_NO_LEMMA = re.compile(r"[\W_]*|<.*>|@.*@|unk|unknown|none|null|nan", re.IGNORECASE)


class Form(NamedTuple):
    """One spelling of a lemma, under one analysis."""

    text: str
    analysis: str
    uses: int
    #: Whether it is mostly written apart from its neighbours, and this is a usual reading of it.
    usable: bool

    @property
    def features(self) -> Features:
        return features_of(self.analysis)


class Lexicon:
    def __init__(self, words: Sequence[Word]) -> None:
        lemmas = {word.lemma for word in words}
        #: By lemma, part of speech and analysis, the uses of each form.
        spellings = defaultdict[tuple[str, str, str], Counter[str]](Counter)
        apart = Counter[tuple[str, str]]()
        #: By lemma and form, the uses of each analysis.
        analyses = defaultdict[tuple[str, str], Counter[str]](Counter)
        self._classes = defaultdict[str, Counter[str]](Counter)
        self._capitals = defaultdict[str, Counter[str]](Counter)
        for word in _without_slips([word for word in words if not word.irregular]):
            analyses[self._key(word.lemma, word.form)][word.analysis] += 1
            self._classes[word.form.casefold()][word.upos] += 1
            if word.form[0].isupper() and word.form[1:] == word.lemma[1:]:
                self._capitals[word.lemma[0]][word.form[0]] += 1
            # Capitals throughout hide how a word is written elsewhere, as with Greek's accents.
            if not (_is_shouted(word.form) or word.joined[0]):
                form = self.cased_like(word.lemma[0], word.form)
                spellings[word.lemma, word.upos, word.analysis][form] += 1
                apart[word.lemma, form] += -1 if word.bound else 1
        self._analyses = {
            key: [(features_of(cell), uses) for cell, uses in own.most_common(_MOST_ANALYSES)]
            for key, own in analyses.items()
        }
        totals = {key: own.total() for key, own in analyses.items()}
        cases = Counter(word.features["Case"] for word in words if "Case" in word.features)
        archaic = {case for case, uses in cases.items() if uses < _ARCHAIC * cases.total()}
        heaps = {key[0] for key, own in spellings.items() if _is_heap(key[0], own)}
        self._placeholders = heaps | {*filter(_NO_LEMMA.fullmatch, lemmas)}
        self._forms = defaultdict[tuple[str, str], list[Form]](list)
        self._endings = defaultdict[tuple[str, str], Counter[str]](Counter)
        for (lemma, upos, analysis), own in sorted(spellings.items(), key=lambda s: -s[1].total()):
            if len(known := self._forms[lemma, upos]) < _MOST_ANALYSES:
                # A rare spelling beside a common one is likely a typo that nobody marked.
                best = [(f, n) for f, n in own.most_common(_MOST_FORMS) if n >= SLIP * own.total()]
                for text, uses in best:
                    usual = uses >= SLIP * totals.get(self._key(lemma, text), 0)
                    usual &= features_of(analysis).get("Case") not in archaic
                    known.append(Form(text, analysis, uses, usual and apart[lemma, text] > 0))
            shown = _only(features_of(analysis), _AGREEING | {"VerbForm"})
            for ending in (ending for text in own for ending in _endings(text)):
                self._endings[upos, ending][shown] += 1
        self._others = dict[tuple[object, ...], list[Form]]()
        self._alike = cache(self._find_alike)
        self._ending_share = cache(self._count_ending)

    @staticmethod
    def _key(lemma: str, form: str) -> tuple[str, str]:
        """Turkish İ keeps its dot as a mark of its own when it is folded."""
        return lemma, form.casefold().replace("i\u0307", "i")

    def has_lemma(self, word: Word) -> bool:
        return word.lemma not in self._placeholders

    def forms(self, word: Word) -> list[Form]:
        """Those of its lemma and part of speech."""
        return self._forms.get((word.lemma, word.upos), []) if self.has_lemma(word) else []

    def inflects(self, word: Word) -> bool:
        return len({form.text for form in self.forms(word)}) > 1

    def alike(self, word: Word, layer: str = "") -> list[Form]:
        """The forms, commonest first, that differ from the word only in features of agreement.

        `layer` is that of those features, such as `[abs]`.
        """
        return self._alike(word.lemma, word.upos, word.analysis, layer) if self.forms(word) else []

    def _find_alike(self, lemma: str, upos: str, analysis: str, layer: str) -> list[Form]:
        loose = _LEXICAL | {name + layer for name in _AGREEING}
        wanted = _without(features_of(analysis), loose)
        found = (f for f in self._forms[lemma, upos] if _without(f.features, loose) == wanted)
        return sorted(found, key=lambda form: -form.uses)

    def other_forms(self, word: Word, feature: str, wanted: Features) -> list[Form]:
        """The forms that differ from `wanted` in `feature` alone, with the word's capitals."""
        key = word.form, word.lemma, word.upos, word.analysis, feature, frozenset(wanted.items())
        if key not in self._others:
            right, rest = wanted[feature], _without(wanted, {feature})
            self._others[key] = [
                self.in_place_of(word, form)
                for form in self.alike(word, "".join(feature.partition("[")[1:]))
                if form.usable
                and not overlap(form.features.get(feature, right), right)
                and compatible(form.features, rest)
            ]
        return self._others[key]

    def analyses(self, word: Word, form: str) -> list[tuple[Features, int]]:
        """Each that this form of the word's lemma has, with its uses."""
        return self._analyses.get(self._key(word.lemma, form), [])

    def attests(self, word: Word, form: str, feature: str, wanted: Features) -> bool:
        """Whether this form of the word's lemma ever has `wanted`'s value and fits its others."""
        return any(
            feature in features
            and features.get("VerbForm") == word.features.get("VerbForm")
            and compatible(features, wanted)
            for features, _ in self.analyses(word, form)
        )

    def is_slip(self, word: Word) -> bool:
        known = (features for features, _ in self.analyses(word, word.form))
        return not word.irregular and word.features not in known

    def uses(self, word: Word) -> int:
        """Of its form with its lemma."""
        return sum(uses for _, uses in self.analyses(word, word.form))

    def share_as(self, form: str, *classes: str) -> float:
        """The share of a form's uses in which it has one of these parts of speech."""
        own = self._classes.get(form.casefold(), Counter())
        return sum(own[upos] for upos in classes) / max(1, own.total())

    def ending_allows(
        self, word: Word, feature: str, wanted: Features, unknown: float = 1
    ) -> float:
        """Of the words that end like this one and fit `wanted` otherwise, the share with its value.

        It is the largest among the endings of each length, or `unknown` if too few end alike.
        """
        key = _only(wanted, _AGREEING | {"VerbForm"})
        (_, words), *found = (
            self._ending_share(word.upos, e, feature, key) for e in _endings(word.form)
        )
        # Among few words, it is enough that the ending is a usual one.
        least = min(_WORDS_WITH_AN_ENDING, max(2, words / 3))
        return max((n / total for n, total in found if total >= least), default=unknown)

    def _count_ending(self, upos: str, ending: str, feature: str, key: str) -> tuple[int, int]:
        wanted = features_of(key)
        rest = _without(wanted, {feature})
        own = [(features_of(cell), n) for cell, n in self._endings.get((upos, ending), {}).items()]
        fitting = [(f[feature], n) for f, n in own if feature in f and compatible(f, rest)]
        matching = sum(n for value, n in fitting if overlap(value, wanted[feature]))
        return matching, sum(n for _, n in fitting)

    def in_place_of(self, word: Word, form: Form) -> Form:
        """With the word's capitals, unless it has its own, as English "I" has."""
        keeps = form.text == word.lemma and form.text[0].isupper() and not _is_shouted(word.form)
        return form if keeps else form._replace(text=self.cased_like(word.form, form.text))

    def cased_like(self, model: str, form: str) -> str:
        if _is_shouted(model):
            return form.upper()
        # The model's own letter where it can serve, since Turkish has two capitals for i.
        if model[0].lower().startswith(form[0].lower()) or form[0].lower().startswith(model[0]):
            return model[0] + form[1:]
        if not model[0].isupper():
            return form[0].lower() + form[1:]
        capitals = self._capitals.get(form[0]) or Counter([form[0].title()])
        return capitals.most_common(1)[0][0] + form[1:]


def _without_slips(words: Sequence[Word]) -> Iterator[Word]:
    """A slip gives a form an analysis that it hardly ever has, and that belongs to another form."""
    forms = Counter((word.lemma, word.form.casefold()) for word in words)
    cells = Counter((word.lemma, word.analysis) for word in words)
    both = Counter((word.lemma, word.form.casefold(), word.analysis) for word in words)
    for word in words:
        form = word.form.casefold()
        rarer = min(forms[word.lemma, form], cells[word.lemma, word.analysis])
        if both[word.lemma, form, word.analysis] >= SLIP * rarer:
            yield word


def _is_shouted(form: str) -> bool:
    return len(form) > 1 and form.isupper()


def _is_heap(lemma: str, forms: Counter[str]) -> bool:
    """Whether one analysis has many forms that are not like the lemma, with none the usual one."""
    letters = {*pairwise(lemma.casefold())}
    strangers = sum(letters.isdisjoint(pairwise(form.casefold())) for form in forms)
    return strangers > _MOST_FORMS and max(forms.values()) < forms.total() / 2


def _endings(form: str) -> list[str]:
    """The empty one first."""
    return [form[len(form) - n :].casefold() for n in range(min(len(form), _LONGEST_ENDING) + 1)]


def _without(features: Features, names: Iterable[str]) -> Features:
    return {name: value for name, value in features.items() if name not in names}


def _only(features: Features, names: frozenset[str]) -> str:
    """As a cell of FEATS."""
    return "|".join(f"{name}={features[name]}" for name in sorted(features.keys() & names)) or "_"
