"""Whether two words can stand side by side as they are spelt, whatever their grammar.

French "de le" must fuse into "du", and "le" must become "l'" before a vowel. A model can reject
either with no knowledge of agreement.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

from udlens.pairs.lexicon import SLIP, Form, Lexicon
from udlens.pairs.words import Tree, Word, compatible

#: Two words fuse if they are written together at least this often.
_FUSED = 0.5
#: A form that a cue chooses suits a word if it has this share of its variants' uses there.
_SUITED = 0.75
#: A cue chooses a form if its values after that form and after its variants overlap less than this.
_APART = 0.25
#: A first letter decides if it has been seen with this many second ones.
_SECOND_LETTERS = 4
#: The features of a word whose first sound the word before it has changed, as in Irish or Welsh.
_MUTATED = {"Form", "Mutation"}

#: What in the next word may choose among a word's variants.
_Cue = Callable[[Word], str]
#: A form's uses before each value of a cue, and those of its variants.
_Uses = tuple[Counter[str], Counter[str]]


class Neighbours:
    def __init__(self, trees: Iterable[Tree], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._met, self._fused = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        self._before = defaultdict[tuple[_Cue, tuple[str, ...]], Counter[str]](Counter)
        self._chosen = dict[tuple[_Cue, tuple[str, ...]], _Uses | None]()
        for first, second in (two for tree in trees for two in pairwise(tree.words)):
            self._met[_meeting(first, second)] += 1
            if first.joined[1]:
                self._fused[_meeting(first, second)] += 1
            for cue in _CUES:
                self._before[cue, _use(first)][cue(second)] += 1

    def clash(self, tree: Tree, changes: Mapping[int, Word]) -> str:
        """Why the words that are put at these places do not go with their neighbours, if not."""
        for place in {*changes, *(place + 1 for place in changes)}:
            word, before = (changes.get(i, tree.at(i)) for i in (place, place - 1))
            if word and word.features.keys() & _MUTATED and before is not tree.at(word.place - 1):
                return "a mutation would lose its cause"
        for place in sorted({*changes, *(place - 1 for place in changes)}):
            old, following = tree.at(place), tree.at(place + 1)
            if not (old and following):
                continue
            first, second = changes.get(place, old), changes.get(place + 1, following)
            # The treebank may lack this contraction, or write it as one word.
            unseen = first.upos == "ADP" and second.is_article and "Case" not in second.features
            met = self._met[key := _meeting(first, second)]
            if self._fused[key] >= _FUSED * met if met else unseen:
                return "two words may have to fuse"
            for cue, reason in _CUES.items():
                as_before = first is old and cue(second) == cue(following)
                if not as_before and not self._suits(first, cue, second):
                    return reason
        return ""

    def variants(self, word: Word) -> list[Form]:
        """The other forms that its lemma has for the same features."""
        return [form for form in self._same(word) if form.text.casefold() != word.form.casefold()]

    def _same(self, word: Word) -> list[Form]:
        return [f for f in self._lexicon.alike(word) if compatible(f.features, word.features)]

    def _suits(self, word: Word, cue: _Cue, following: Word) -> bool:
        if (key := (cue, _use(word))) not in self._chosen:
            self._chosen[key] = self._uses_if_chosen(word, cue)
        if not (uses := self._chosen[key]):
            return True
        (own, others), start = uses, cue(following)
        if own[start] + others[start]:
            return own[start] >= _SUITED * (own[start] + others[start])
        # Italian "lo" goes with "st" and not with "se", so one letter must be seen to decide.
        mine, theirs = (sum(known[0] == start[0] for known in side) for side in uses)
        return mine >= max(_SECOND_LETTERS, _SUITED * (mine + theirs))

    def _uses_if_chosen(self, word: Word, cue: _Cue) -> _Uses | None:
        own, others = Counter[str](), Counter[str]()
        for form in self._same(word):
            side = own if form.text.casefold() == word.form.casefold() else others
            side.update(self._before.get((cue, _use(as_form(word, form))), {}))
        if others.total() <= SLIP * own.total():
            return None
        totals = own.total() or 1, others.total()
        shared = sum(min(own[start] / totals[0], n / totals[1]) for start, n in others.items())
        return (own, others) if shared < _APART else None


def as_form(word: Word, form: Form) -> Word:
    return replace(word, form=form.text, analysis=form.analysis, features=form.features)


def _use(word: Word) -> tuple[str, ...]:
    """The relation of a pronoun stands for the case that it may not be annotated with."""
    relation = word.base if word.upos == "PRON" else ""
    return word.lemma, word.upos, word.form.casefold(), word.analysis, relation


def _meeting(first: Word, second: Word) -> tuple[str, ...]:
    """The first may be shortened in a token, so its lemma stands for it if it has no features."""
    name = first.form if first.features else first.lemma
    return name.casefold(), first.upos, second.form.casefold(), second.upos


def _beginning(word: Word) -> str:
    return word.form.casefold()[:2]


#: French "des" is "de" before an adjective.
_CUES: dict[_Cue, str] = {
    _beginning: "the next sound may ask for another form",
    attrgetter("upos"): "the next word's class may ask for another form",
}
