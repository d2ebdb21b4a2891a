"""The good sentence with its controller in the other value, so that the bad form would be right.

Whatever else agrees with the controller changes with it. The target stays as it is.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest

from udlens._util.tables import grouped
from udlens.pairs.changes import Change
from udlens.pairs.lexicon import Lexicon
from udlens.pairs.links import Link, is_counted
from udlens.pairs.neighbours import Neighbours, as_form
from udlens.pairs.words import NOUNS, Tree, Word, compatible, overlap

#: Where this share of the nouns with a number have a determiner, some of them need one.
_DETERMINED = 0.4
_MOST_PRONOUNS = 50


class Counterfactuals:
    def __init__(self, trees: Sequence[Tree], lexicon: Lexicon, neighbours: Neighbours) -> None:
        self._lexicon, self._neighbours = lexicon, neighbours
        #: Each determiner's form, with each feature and value of the nouns that it stands with.
        self._determined = set[tuple[str, str, str]]()
        #: By how many its uses with no determiner exceed those with one, for each form.
        self._bare, numbers = Counter[str](), Counter[tuple[str | None, bool]]()
        pronouns = grouped(
            (word for tree in trees for word in tree.words if _is_personal_subject(word)),
            lambda word: (word.form.casefold(), word.analysis),
        )
        #: These are one paradigm, whatever their lemmas. The commonest come first.
        self._pronouns = [own[0] for own in nlargest(_MOST_PRONOUNS, pronouns.values(), key=len)]
        for tree in trees:
            for noun in (word for word in tree.words if word.upos == "NOUN"):
                determiners = _determiners(tree, noun)
                numbers[noun.features.get("Number"), bool(determiners)] += 1
                if noun.base in ("nsubj", "obj"):
                    self._bare[noun.form.casefold()] += -1 if determiners else 1
                forms = [word.form.casefold() for word in determiners]
                self._determined.update(
                    (f, *entry) for f in forms for entry in noun.features.items()
                )
        self._seldom_bare = {
            number
            for number, _ in numbers
            if numbers[number, True]
            > _DETERMINED * (numbers[number, True] + numbers[number, False])
        }

    def of(self, link: Link, feature: str, change: Change) -> dict[int, Word]:
        """Its words by place, where they differ. There are none if the treebank allows none."""
        tree, controller, value = link.tree, link.controller, change.value_bad
        if is_counted(tree, controller) or feature not in controller.features:
            return {}
        changed = dict[int, Word]()
        for word in (controller, *_agreeing(tree, controller)):
            name = feature + link.layer if feature + link.layer in word.features else feature
            if word is link.target or word.may_be(name, value):
                continue
            if name in word.features:
                if not (other := self._in_value(tree, word, name, value, controller)):
                    return {}
                changed[word.place] = other
            elif word.base == "det" and (word.form.casefold(), name, value) not in self._determined:
                return {}
        new = changed[controller.place]
        bare = feature == "Number" and new.upos == "NOUN" and not _determiners(tree, controller)
        if bare and value in self._seldom_bare and self._bare[new.form.casefold()] <= 0:
            return {}
        # It must read smoothly with either form of the target.
        clash = any(self._neighbours.clash(tree, {**changed, **t}) for t in ({}, change.words))
        return {} if clash or new.form == controller.form else changed

    def _in_value(self, tree: Tree, word: Word, name: str, value: str, noun: Word) -> Word | None:
        if word.bound or word.irregular or (word.upos in NOUNS and word is not noun):
            return None
        inherent = {
            key: noun.features[key] for key in ("Gender", "Animacy") if key in noun.features
        }
        wanted = {**inherent, **word.features}
        forms = self._lexicon.other_forms(word, name, wanted)
        others = [as_form(word, f) for f in forms if overlap(f.features[name], value)]
        if _is_personal_subject(word):
            # English "I" has its capital anywhere, and gives it to no other pronoun.
            first = all(w.upos == "PUNCT" for w in tree.words[: word.place])
            others = [
                replace(p, form=self._lexicon.cased_like(word.form if first else p.lemma, p.form))
                for p in self._pronouns
                if name in p.features and compatible(p.features, {**wanted, name: value})
            ]
        clash = self._neighbours.clash
        return next((other for other in others if not clash(tree, {word.place: other})), None)


def _is_personal_subject(word: Word) -> bool:
    return word.is_personal and word.base == "nsubj" and not (word.bound or word.irregular)


def _determiners(tree: Tree, noun: Word) -> list[Word]:
    return [w for w in tree.dependents(noun) if w.base == "det" or w.relation == "nmod:poss"]


def _agreeing(tree: Tree, noun: Word) -> Iterator[Word]:
    """The words that take their features from this one, if they have any."""
    for word in tree.dependents(noun, "det", "amod", "appos"):
        yield from (word, *tree.dependents(word, "conj", "det"))
    for clause in tree.dependents(noun, "acl"):
        relatives = [w for w in tree.dependents(clause) if w.may_be("PronType", "Rel")]
        yield from relatives
        if all(subject in relatives for subject in tree.dependents(clause, "nsubj")):
            yield from _predicates(tree, clause)
    if noun.base == "nsubj":
        yield from _predicates(tree, tree.words[noun.head])


def _predicates(tree: Tree, first: Word) -> Iterator[Word]:
    """A clause's verbs, its predicate and its reflexives, and those of clauses with its subject."""
    for head in (heads := [first]):
        # The noun in "is in the house" has features of its own.
        yield from [] if tree.dependents(head, "case") else [head]
        has_object = bool(tree.dependents(head, "obj"))
        for word in tree.dependents(head):
            shares = word.base == "conj" or (word.base == "xcomp" and not has_object)
            if word.base in ("aux", "cop") or "Reflex" in word.features:
                yield word
            elif shares and not tree.dependents(word, "nsubj", "expl"):
                heads.append(word)
