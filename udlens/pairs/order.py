"""Word order: a function word moves, with its subtree, to the side of its head where it never is.

An order that is merely rare may still be right. So only function words move, and of determiners
only articles, since languages with a free order put "this" and "my" on either side.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from udlens.pairs import changes
from udlens.pairs.changes import Change, Phenomenon, Rules, first_reason
from udlens.pairs.evidence import Evidence, likely_share
from udlens.pairs.lexicon import Lexicon
from udlens.pairs.neighbours import Neighbours
from udlens.pairs.words import NOUNS, Tree, Word

ORDER = "Order"
_RELATIONS = ("case", "det", "aux", "mark")
#: An order or a neighbour is ruled out if its chance is under this, which takes 25 cases.
_NEVER = 0.02
#: In these a word's place says nothing of where it may stand by itself.
_NO_SIDE = ("fixed", "flat", "conj", "parataxis", "ccomp", "advcl", "acl")
_PHRASE_OPENERS = (*NOUNS, "PRON", "DET", "ADJ", "NUM", "CCONJ")
_OTHER = {"before": "after", "after": "before"}


def _side(word: Word) -> str:
    return "before" if word.place < word.head else "after"


def _movable(tree: Tree) -> Iterator[Word]:
    for word in tree.words:
        if word.base in _RELATIONS and word.head >= 0 and (word.is_article or word.base != "det"):
            yield word


def _towards_head(tree: Tree, word: Word, place: int) -> str:
    """The part of speech next to a place, on the side where the word usually has its head."""
    neighbour = tree.at(place + (1 if _side(word) == "before" else -1))
    return neighbour.upos if neighbour else "PUNCT"


class Order(Rules):
    def __init__(self, trees: Sequence[Tree], lexicon: Lexicon, neighbours: Neighbours) -> None:
        super().__init__(lexicon, neighbours)
        #: The uses of each form, on either side of its head, and next to each part of speech.
        self._uses = Counter[tuple[str, ...]]()
        #: The same for each lemma in one of the relations, on either side.
        self._sides = Counter[tuple[str, str, str]]()
        for tree in trees:
            for word in (w for w in tree.words if w.head >= 0 and w.base not in _NO_SIDE):
                form, side = word.form.casefold(), _side(word)
                near = _towards_head(tree, word, word.place)
                self._uses.update([(form,), (form, side), (form, side, near)])
            self._sides.update((word.base, word.lemma, _side(word)) for word in _movable(tree))
        found = {relation: Counter[tuple[str, str]]() for relation in _RELATIONS}
        for (relation, lemma, side), count in self._sides.items():
            usual = max(_OTHER, key=lambda one: self._sides[relation, lemma, one])
            found[relation][usual, side] += count
        self.evidence = {(key, ORDER): Evidence(own) for key, own in found.items() if own}

    def changes(self, tree: Tree, flaw: str) -> Iterator[tuple[Phenomenon, Change | str]]:
        for word in _movable(tree):
            yield (word.base, ORDER), flaw or self._objection(word) or self._change(tree, word)

    def _objection(self, word: Word) -> str:
        form, side = word.form.casefold(), _side(word)
        usual, other = (self._sides[word.base, word.lemma, one] for one in (side, _OTHER[side]))
        return first_reason({
            changes.NO_LEMMA: not self.lexicon.has_lemma(word),
            "the word stands on either side": other >= _NEVER * (usual + other),
            "too few cases of this word": likely_share(0, self._uses[form,]) >= _NEVER,
            changes.ANOTHER_WORD: self._uses[form, _OTHER[side]] >= _NEVER * self._uses[form,],
        })  # fmt: skip

    def _change(self, tree: Tree, word: Word) -> Change | str:
        head, side, moved = tree.words[word.head], _side(word), tree.subtree(word)
        whole = [head, *tree.dependents(head, "flat", "fixed")]
        places = [member.place for member in (*moved, *whole)]
        span = tree.words[min(places) : max(places) + 1]
        rest = [member for member in span if member not in moved]
        if span != (moved + rest if side == "before" else rest + moved):
            return "the words that would move are not together"
        after = rest + moved if side == "before" else moved + rest
        placed = {old.place: new for old, new in zip(span, self._recased(tree, after), strict=True)}
        near = _towards_head(tree, word, span[-1 if side == "before" else 0].place)
        form = word.form.casefold()
        reason = first_reason({
            "both orders read the same": all(placed[w.place].form == w.form for w in span),
            changes.IRREGULAR: word.irregular or head.irregular,
            changes.JOINED: any(member.bound for member in span),
            "punctuation is in the way": any(member.upos == "PUNCT" for member in span)
            or _is_glued(tree, span),
            "two words of its class would meet": near == word.upos,
            "the word may belong to its new neighbour": self._uses[form, side, near]
            >= _NEVER * self._uses[form,]
            or (word.base in ("case", "det") and near in _PHRASE_OPENERS),
            # Russian "её" is "неё" after a preposition.
            "a pronoun may change beside this word": word.base == "case" and head.is_personal,
        })  # fmt: skip
        reason = reason or self.neighbours.clash(tree, placed)
        return reason or Change(head, word, placed, side, _OTHER[side])

    def _recased(self, tree: Tree, words: Sequence[Word]) -> list[Word]:
        """A capital that only begins the sentence stays at its beginning."""
        old, cased_like = min(words, key=lambda word: word.place), self.lexicon.cased_like
        before = tree.at(old.place - 1)
        if not old.form[0].isupper() or (before and before.upos != "PUNCT"):
            return list(words)
        found = [
            replace(word, form=cased_like(word.lemma[0], word.form))
            if word is old and word.upos != "PROPN" and not word.form[1:].isupper()
            else word
            for word in words
        ]
        return [replace(found[0], form=cased_like(old.form[0], found[0].form)), *found[1:]]


def _is_glued(tree: Tree, span: Sequence[Word]) -> bool:
    """Whether a hyphen or a symbol joins one of its ends to a word outside it."""
    outside = tree.at(span[0].place - 1), tree.at(span[-1].place + 1)
    return any(word and (word.upos == "SYM" or word.form in ("-", "/")) for word in outside)
