"""The words of a tree that might agree, and the kind of construction that they stand in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from udlens.pairs.evidence import Evidence
from udlens.pairs.words import FEATURES, NOUNS, Features, Tree, Word

RELATIONS = ("nsubj", "det", "amod")


@dataclass(frozen=True)
class Link:
    """A controller, and the target that may take its features."""

    tree: Tree
    relation: str
    controller: Word
    target: Word
    #: Why the construction does not show what the target agrees with, if it does not.
    doubt: str = ""
    #: Where the target has the controller's features: `[abs]` if it is in `Number[abs]`.
    layer: str = ""

    @cached_property
    def given(self) -> Features:
        """The controller's features of agreement. A noun subject with no Person is third person."""
        features = self.controller.features
        shown = {name: features[name] for name in (*FEATURES, "Animacy") if name in features}
        implied = self.relation == "nsubj" and self.controller.upos in NOUNS
        return {"Person": "3"} | shown if implied else shown

    @property
    def wanted(self) -> Features:
        """The features of a form that would be right in the target's place."""
        return {**self.target.features, **{n + self.layer: v for n, v in self.given.items()}}

    @property
    def is_backward(self) -> bool:
        return self.target.place < self.controller.place

    def values(self, feature: str) -> tuple[str, str] | None:
        """The controller's and the target's, if both have one."""
        given, taken = self.given.get(feature), self.target.features.get(feature + self.layer)
        return (given, taken) if given and taken else None

    def contexts(self) -> list[tuple[object, ...]]:
        """Each is something that may make agreement optional, in this order of the two words."""
        controller, target = self.controller, self.target
        clause = self.tree.head(controller) if self.relation == "nsubj" else None
        small = self.tree.dependents(controller, "det", "case")
        small += self.tree.dependents(clause, "mark") if clause else []
        found = [
            (),
            ("controller", controller.lemma),
            ("target", target.lemma),
            ("class", controller.upos, *map(controller.features.get, ("PronType", "Animacy"))),
            ("case", controller.features.get("Case")),
            ("mood", *map(target.features.get, ("Mood", "Tense", "Voice"))),
            *((word.base, word.lemma) for word in small),
        ]
        return [(self.is_backward, *context) for context in found]


def links_in(tree: Tree) -> Iterator[Link]:
    for word in tree.words:
        if word.base not in RELATIONS or not (head := tree.head(word)):
            continue
        if word.base != "nsubj":
            if head.upos in NOUNS:
                yield Link(tree, word.base, head, word, _doubt_of_noun(tree, head, word))
        elif verb := finite_verb(tree, head):
            yield Link(tree, word.base, word, verb, _doubt_of_subject(tree, word, head))


def finite_verb(tree: Tree, head: Word) -> Word | None:
    """That of the clause with this head. A participle may serve alone, as in the Czech past."""
    auxiliaries = tree.dependents(head, "aux", "cop")
    if head.upos == "VERB" and head.may_be("VerbForm", "Part") and not auxiliaries:
        # With a possessor, as in Turkish, it is a noun.
        agrees = head.features.keys() & FEATURES and "[psor]" not in head.analysis
        return head if agrees else None
    return next(filter(_is_finite, [*auxiliaries, head]), None)


def _is_finite(word: Word) -> bool:
    """Some treebanks have no VerbForm."""
    inflected = any(name.startswith(("Mood", *FEATURES)) for name in word.features)
    form = word.features.get("VerbForm", "Fin" if inflected else "")
    return word.upos in ("VERB", "AUX") and form == "Fin"


def is_counted(tree: Tree, noun: Word) -> bool:
    counts = (w.base == "nummod" or "num" in w.relation for w in tree.dependents(noun))
    return noun.upos in ("NUM", "SYM") or any(counts)


def _doubt_of_noun(tree: Tree, noun: Word, target: Word) -> str:
    # What follows the last of several nouns may belong to all of them.
    if tree.dependents(noun, "conj") or (noun.base == "conj" and target.place > noun.place):
        return "conjoined"
    return "counted" if target.base == "amod" and is_counted(tree, noun) else ""


def _doubt_of_subject(tree: Tree, subject: Word, head: Word) -> str:
    if tree.dependents(subject, "conj"):
        return "conjoined"
    # A reflexive that the verb merely asks for is annotated as an expletive too.
    others = tree.dependents(head, "expl", "nsubj", "csubj")
    if sum("Reflex" not in word.features for word in others) > 1:
        return "expletive or second subject"
    return "counted" if is_counted(tree, subject) else ""


def with_layers(links: Iterable[Link]) -> list[Link]:
    """A verb may agree with several arguments, each in a layer of its features.

    The subject's is the layer that agrees most with subjects in its case, beyond chance.
    """
    links = list(links)
    counts = defaultdict[tuple[str, str, str], Counter[tuple[str, str]]](Counter)
    for link in links:
        if link.relation == "nsubj" and not link.doubt:
            given = link.given
            for name, value in link.target.features.items():
                feature, *layer = name.partition("[")
                if feature in FEATURES and feature in given:
                    key = given.get("Case", ""), "".join(layer), feature
                    counts[key][given[feature], value] += 1
    gains = defaultdict[str, dict[str, float]](lambda: defaultdict(float))
    for (case, name, _), cells in sorted(counts.items()):
        evidence = Evidence(cells)
        gains[case][name] += (evidence.rate - evidence.chance) * cells.total()
    best = {case: max(own, key=own.__getitem__) for case, own in gains.items()}
    return [
        replace(link, layer=best.get(link.given.get("Case", ""), ""))
        if link.relation == "nsubj"
        else link
        for link in links
    ]
