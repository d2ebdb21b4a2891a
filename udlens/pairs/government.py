"""Government: the case that an adposition asks for, and the verb form that an auxiliary asks for.

The governed word takes a value that the treebank all but never has with that governor. A governor
may allow several, as Russian "в" does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from udlens.pairs import changes
from udlens.pairs.changes import Change, Phenomenon, Rules, best_of, first_reason
from udlens.pairs.evidence import Evidence, likely_share
from udlens.pairs.exceptions import UNCHANGING
from udlens.pairs.lexicon import Form, Lexicon
from udlens.pairs.links import is_counted
from udlens.pairs.neighbours import Neighbours, as_form
from udlens.pairs.words import NOUNS, Tree, Word, compatible, overlap

CASE, VERB_FORM = ("case", "Case"), ("aux", "VerbForm")
#: A governor excludes a value if the chance of that one is under this, which takes 10 cases.
_EXCLUDED = 0.05
#: A value that it has this often is no slip of annotation.
_ALLOWED = 0.02
#: A form may have a value if this share of the words that end like it have.
_ENDING = 0.03
_TOO_FEW = "too few cases of this governor"


class _Governed(NamedTuple):
    phenomenon: Phenomenon
    governor: Word
    word: Word
    #: The governor's lemma, with the rest of an expression such as "in front of".
    name: tuple[str, ...]


def _governed_in(tree: Tree) -> Iterator[_Governed]:
    """Only where one governor stands alone, since a tree does not say which of two governs."""
    for word in tree.words:
        adpositions, verbs = tree.dependents(word, "case"), tree.dependents(word, "aux", "cop")
        if len(adpositions) == 1 and adpositions[0].upos == "ADP" and "Case" in word.features:
            parts = [*adpositions, *tree.dependents(adpositions[0], "fixed")]
            if word.upos in NOUNS or word.is_personal:
                yield _Governed(CASE, parts[0], word, tuple(part.lemma for part in parts))
        auxiliaries = [verb for verb in verbs if verb.base == "aux"]
        copulas = [verb for verb in verbs if verb.base == "cop"]
        verb = copulas[0] if copulas else word
        if len(auxiliaries) == 1 and verb.upos in ("VERB", "AUX") and "VerbForm" in verb.features:
            yield _Governed(VERB_FORM, auxiliaries[0], verb, (auxiliaries[0].lemma,))


class Government(Rules):
    def __init__(self, trees: Sequence[Tree], lexicon: Lexicon, neighbours: Neighbours) -> None:
        super().__init__(lexicon, neighbours)
        self._values = defaultdict[tuple[Phenomenon, tuple[str, ...]], Counter[str]](Counter)
        for phenomenon, _, word, name in (place for tree in trees for place in _governed_in(tree)):
            self._values[phenomenon, name][word.features[phenomenon[1]]] += 1
        found = {key: Counter[tuple[str, str]]() for key in (CASE, VERB_FORM)}
        for (phenomenon, _), values in self._values.items():
            usual = values.most_common(1)[0][0]
            found[phenomenon].update({(usual, value): n for value, n in values.items()})
        self.evidence = {key: Evidence(counts) for key, counts in found.items() if counts}

    def changes(self, tree: Tree, flaw: str) -> Iterator[tuple[Phenomenon, Change | str]]:
        for place in _governed_in(tree):
            reason = flaw or self._objection(tree, place)
            forms = [] if reason else self._other_forms(place)
            yield place.phenomenon, reason or best_of(self._with(tree, place, f) for f in forms)

    def _allowed(self, place: _Governed) -> str:
        """The governor's values, as one that lists several."""
        values = self._values[place.phenomenon, place.name]
        return ",".join(value for value, n in values.items() if n >= _ALLOWED * values.total())

    def _objection(self, tree: Tree, place: _Governed) -> str:
        (_, feature), governor, word, name = place
        cases = self._values[place.phenomenon, name].total()
        agreeing = [w for w in tree.dependents(word) if w.base not in ("nmod", "case", "nsubj")]
        agreeing += tree.between(governor, word)
        return first_reason({
            changes.NO_LEMMA: not all(map(self.lexicon.has_lemma, (word, governor))),
            _TOO_FEW: likely_share(0, cases) >= _EXCLUDED,
            "an unusual value for this governor": not word.may_be(feature, self._allowed(place)),
            changes.IRREGULAR: word.irregular or governor.irregular,
            changes.JOINED: word.bound or governor.bound,
            "other words agree with the noun": feature == "Case"
            and any("Case" in other.features or other.base == "conj" for other in agreeing),
            "counted": feature == "Case" and is_counted(tree, word),
        })  # fmt: skip

    def _other_forms(self, place: _Governed) -> list[Form]:
        word, allowed = place.word, self._allowed(place)
        if place.phenomenon == CASE:
            return self.lexicon.other_forms(word, "Case", {**word.features, "Case": allowed})
        # A finite form, or one with a case, would have to agree with the subject as well.
        kept = {n: v for n, v in word.features.items() if n in ("Aspect", "Voice", "Polarity")}
        return [
            self.lexicon.in_place_of(word, form)
            for form in self.lexicon.forms(word)
            if form.usable
            and "Case" not in form.features
            and not overlap(form.features.get("VerbForm", "Fin"), f"Fin,{allowed}")
            and compatible(form.features, kept)
        ]

    def _with(self, tree: Tree, place: _Governed, form: Form) -> Change | str:
        (_, feature), governor, word, name = place
        lexicon, allowed, value = self.lexicon, self._allowed(place), form.features[feature]
        new, values = as_form(word, form), self._values[place.phenomenon, name]
        analyses = [features for features, _ in lexicon.analyses(word, form.text)]
        reason = first_reason({
            _TOO_FEW: likely_share(values[value], values.total()) >= _EXCLUDED,
            changes.ALSO_FITS: form.text.casefold() in (word.form.casefold(), *UNCHANGING)
            or any(overlap(features.get(feature, ""), allowed) for features in analyses)
            or len({features.get("Number") for features in analyses} - {None}) > 1,
            "by its ending, the other form may fit": word.upos != "PRON"
            and lexicon.ending_allows(new, feature, {feature: allowed}) >= _ENDING,
            changes.ANOTHER_WORD: lexicon.share_as(form.text, *_others_than(word)) > 0,
            # Russian "о" is "об" before a vowel, though a treebank may give each its own lemma.
            "the next sound may ask for another form": feature == "Case"
            and governor.place + 1 == word.place
            and form.text[0] != word.form[0],
            # Russian "его" is "него" after any preposition.
            "the pronoun has several forms for one case": word.upos == "PRON"
            and any(map(self.neighbours.variants, (word, new))),
        })  # fmt: skip
        reason = reason or self.neighbours.clash(tree, {word.place: new})
        return reason or Change(governor, word, {word.place: new}, word.features[feature], value)


def _others_than(word: Word) -> tuple[str, ...]:
    """The parts of speech that the word's governor could stand with instead."""
    return ("NOUN", "ADJ", "ADV") if word.upos in ("VERB", "AUX") else ("ADV",)
