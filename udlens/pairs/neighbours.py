"""Whether two words can stand side by side as they are spelt, whatever their grammar.

French "de le" must fuse into "du", and "le" must become "l'" before a vowel. A model can reject
either with no knowledge of agreement.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from udlens.pairs.lexicon import Form, Lexicon
from udlens.pairs.words import Tree, Word, compatible

#: Two words fuse if they are written together at least this often.
_FUSED = 0.5
#: A form that goes by sound suits a beginning if it has this share of its variants' uses there.
_SUITED = 0.75
#: A form avoids a letter if it would so seldom be missing there by chance.
_BY_CHANCE = 0.001
#: It counts as missing with under this many uses for each of its variants', as in "le onze".
_STRAY = 0.05
_SECOND_LETTERS = 4

#: A form's uses before each beginning, and those of its variants.
_Uses = tuple[Counter[str], Counter[str]]


class Neighbours:
    def __init__(self, trees: Iterable[Tree], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._met, self._fused = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        #: By lemma, form and analysis.
        self._before = defaultdict[tuple[str, str, str], Counter[str]](Counter)
        self._by_sound = dict[tuple[str, ...], _Uses | None]()
        for first, second in (two for tree in trees for two in pairwise(tree.words)):
            self._met[_meeting(first, second)] += 1
            if first.joined[1]:
                self._fused[_meeting(first, second)] += 1
            uses = self._before[first.lemma, first.form.casefold(), first.analysis]
            uses.update(_beginnings(second.form))

    def clash(self, tree: Tree, changes: Mapping[int, Word]) -> str:
        """Why the words that are put at these places do not go with their neighbours, if not."""
        for place in sorted({*changes, *(place - 1 for place in changes)}):
            old, following = tree.at(place), tree.at(place + 1)
            if not (old and following):
                continue
            first, second = changes.get(place, old), changes.get(place + 1, following)
            if self._fused[key := _meeting(first, second)] >= _FUSED * self._met[key] > 0:
                return "two words would have to fuse"
            as_before = first is old and _beginnings(second.form) == _beginnings(following.form)
            if not as_before and not self._suits(first, second.form):
                return "the next sound may ask for another form"
        return ""

    def variants(self, word: Word) -> list[Form]:
        """The other forms that its lemma has for the same features."""
        return [form for form in self._same(word) if form.text.casefold() != word.form.casefold()]

    def _same(self, word: Word) -> list[Form]:
        return [f for f in self._lexicon.alike(word) if compatible(f.features, word.features)]

    def _suits(self, word: Word, following: str) -> bool:
        if (key := (word.lemma, word.upos, word.analysis, word.form)) not in self._by_sound:
            self._by_sound[key] = self._uses_if_by_sound(word)
        if not (uses := self._by_sound[key]):
            return True
        own, others = uses
        start = following.casefold()[:2]
        if not own[start] + others[start]:
            # Italian "lo" goes with "st" and not with "se", so one letter must be seen to decide.
            start = start[0]
            if sum(known[:-1] == start for known in own) < _SECOND_LETTERS:
                return False
        return own[start] >= _SUITED * (own[start] + others[start])

    def _uses_if_by_sound(self, word: Word) -> _Uses | None:
        """A form goes by sound if it avoids a letter, or shares none with its variants."""
        own, others = Counter[str](), Counter[str]()
        for form in self._same(word):
            side = own if form.text.casefold() == word.form.casefold() else others
            side.update(self._before.get((word.lemma, form.text.casefold(), form.analysis), {}))
        letters = [start for start in others if len(start) == 1]
        if not letters:
            return None
        rest = others[""] / (own[""] + others[""])
        avoids = any(
            own[start] < _STRAY * others[start] and rest ** others[start] < _BY_CHANCE
            for start in others
        )
        return (own, others) if avoids or not any(map(own.get, letters)) else None


def as_form(word: Word, form: Form) -> Word:
    return replace(word, form=form.text, analysis=form.analysis, features=form.features)


def _meeting(first: Word, second: Word) -> tuple[str, ...]:
    """The first may be shortened in a token, so its lemma stands for it if it has no features."""
    name = first.form if first.features else first.lemma
    return name.casefold(), first.upos, second.form.casefold(), second.upos


@lru_cache(1 << 16)
def _beginnings(form: str) -> tuple[str, ...]:
    """Its first two letters, its first, and none."""
    return tuple(dict.fromkeys(form.casefold()[:length] for length in (2, 1, 0)))
