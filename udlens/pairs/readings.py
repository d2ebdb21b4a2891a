"""Other readings of a sentence, under which a form that does not agree would be right after all."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from udlens.pairs import exceptions
from udlens.pairs.changes import first_reason
from udlens.pairs.controllers import is_settled
from udlens.pairs.lexicon import Form, Lexicon
from udlens.pairs.links import Link, finite_verb, is_counted
from udlens.pairs.words import FEATURES, NOUNS, Tree, Word, compatible

#: A language leaves subjects out if this share of its main clauses have none.
_SUBJECTLESS = 0.1
#: A noun is one of quantity if this share of its singulars, and at least two, govern a plural.
_QUANTITY = 0.4
_COMPLEMENTS = ("obj", "ccomp", "xcomp")


class Readings:
    def __init__(self, trees: Sequence[Tree], lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._transitive = set[tuple[str, str | None]]()
        #: The lemma and case of each pronoun that belongs to a noun with no adposition.
        self._possessors = set[tuple[str, str | None]]()
        self._possessive_forms = set[str]()
        #: The lemmas of words other than nouns that stand alone as a subject or an object.
        self._pronouns = set[str]()
        #: The cases of adjectives that complement a verb, as in "it grew small".
        self._predicative = set[str | None]()
        singulars, quantities, cases = Counter[str](), Counter[str](), Counter[str]()
        subjects = Counter[bool]()
        for tree in trees:
            for word in tree.words:
                if word.base == "obj" and (verb := tree.head(word)):
                    self._transitive.add((verb.lemma, verb.features.get("Voice")))
                    cases.update(filter(None, [word.features.get("Case")]))
                if word.base == "nmod" and word.upos == "PRON" and not tree.dependents(word):
                    self._possessors.add((word.lemma, word.features.get("Case")))
                    self._possessive_forms.add(word.form)
                if word.base in ("nsubj", "obj") and word.upos in ("PRON", "DET"):
                    self._pronouns.add(word.lemma)
                if word.base == "xcomp" and word.upos == "ADJ":
                    self._predicative.add(word.features.get("Case"))
                if word.may_be("Number", "Sing"):
                    singulars[word.lemma] += 1
                    quantities[word.lemma] += int(_governs_a_plural(tree, word))
                verb = finite_verb(tree, word) if word.head < 0 else None
                if verb and not verb.may_be("Mood", "Imp"):
                    subjects[bool(tree.dependents(word, "nsubj", "csubj", "expl"))] += 1
        self._quantities = {
            lemma for lemma, n in quantities.items() if n >= max(2, _QUANTITY * singulars[lemma])
        }
        self._drops_subjects = subjects[False] > _SUBJECTLESS * subjects.total()
        self._objects_case = max(cases, key=cases.__getitem__, default="")

    def objection(self, link: Link, feature: str, form: Form) -> str:
        """Why the target in this form may be right, if it may."""
        value = form.features[feature + link.layer]
        if not is_settled(self._lexicon, link, feature, value):
            return "the controller may have either value"
        if link.relation == "nsubj":
            return self._as_a_verb(link, feature, value, form)
        return self._as_a_modifier(link, feature, value, form)

    def _as_a_modifier(self, link: Link, feature: str, value: str, form: Form) -> str:
        nouns = [*link.tree.between(link.controller, link.target), *_higher_nouns(link)]
        target, phrase = link.target, link.tree.subtree(link.controller)
        at_the_edge = target in (phrase[0], phrase[-1])
        if target.is_article:
            # Inside its phrase, Greek "τους" is also "their".
            before = [word for word in phrase[: phrase.index(target)] if word.upos == "ADJ"]
            possessor = bool(before) and form.text in self._possessive_forms
        else:
            # It may stand on either side of its noun.
            nouns += filter(None, (link.tree.at(target.place + step) for step in (-1, 1)))
            possessor = (target.lemma, form.features.get("Case", "")) in self._possessors
        pronoun = self._drops_subjects and target.lemma in self._pronouns and not target.is_article
        shown = {name: form.features[name] for name in FEATURES if name in form.features}
        return first_reason({
            "the other form may agree with another word": any(
                noun.upos in NOUNS and compatible(noun.features, shown) for noun in nouns
            ),
            "the other form may be a possessor": possessor,
            "the other form may stand alone": pronoun and at_the_edge,
            "the other form may be a predicate": feature == "Case"
            and value in self._predicative
            and at_the_edge
            and link.controller.base in ("nsubj", "obj"),
            "the phrase may be read in another case": self._fits_another_case(link, form),
            "conjoined": feature == "Number" and link.tree.dependents(target, "conj"),
        })  # fmt: skip

    def _fits_another_case(self, link: Link, form: Form) -> bool:
        """German "dem Hund" becomes "den Hund", which is meant as a plural and is an accusative."""
        given = {name: value for name, value in link.given.items() if name != "Case"}
        return "Case" in link.given and any(
            "Case" in features
            and compatible(features, given)
            and not is_settled(self._lexicon, link, "Case", features["Case"])
            for features, _ in self._lexicon.analyses(link.target, form.text)
        )

    def _as_a_verb(self, link: Link, feature: str, value: str, form: Form) -> str:
        tree, subject = link.tree, link.controller
        head = tree.words[subject.head]
        # A copula may agree with its predicate, and a verb with either part of "the town Paris".
        rivals = tree.dependents(subject, "appos", "flat")
        rivals += [head] if head.upos in (*NOUNS, "PRON", "NUM") else []
        rivals += tree.dependents(head, "xcomp") if head.upos == "AUX" else []
        return first_reason({
            "conjoined": feature == "Number" and _may_be_a_list(link),
            "a collective subject": feature != "Gender" and self._is_collective(tree, subject),
            "the other form may agree with another word": any(
                word.may_be(feature, value) for word in rivals
            ),
            "the other form may be a subjunctive": _may_be_subjunctive(tree, head, form),
            "the subject may stand beside a silent one": self._drops_subjects
            and self._may_stand_apart(link, feature),
            "the subject may be read as an object": self._may_be_object(link, head, feature, value),
        })  # fmt: skip

    def _is_collective(self, tree: Tree, subject: Word) -> bool:
        if subject.upos == "PROPN" and not subject.may_be("Number", "Sing"):
            return True
        indefinite = any(w.may_be("Definite", "Ind") for w in tree.dependents(subject, "det"))
        quantity = (indefinite or subject.lemma in self._quantities) and _governs_a_plural(
            tree, subject
        )
        return quantity or subject.form.casefold() in exceptions.COLLECTIVES

    def _may_stand_apart(self, link: Link, feature: str) -> bool:
        """As the noun in "we Greeks", or a name that is called out or could be in any case."""
        subject = link.controller
        bare, name = not link.tree.dependents(subject, "det"), subject.upos == "PROPN"
        if feature != "Person" or subject.is_personal:
            any_case = "Case" in subject.features and not self._lexicon.inflects(subject)
            return bare and name and (link.is_backward or any_case)
        return not subject.may_be("Number", "Sing") or (bare and (name or link.is_backward))

    def _may_be_object(self, link: Link, head: Word, feature: str, value: str) -> bool:
        """The verb's subject is then left out, or is another of its nouns."""
        tree, subject, case = link.tree, link.controller, self._objects_case
        marked = case and "Case" in subject.features
        if (
            (head.lemma, head.features.get("Voice")) not in self._transitive
            or subject.relation == "nsubj:pass"
            or (marked and is_settled(self._lexicon, link, "Case", case))
        ):
            return False
        nouns = [w for w in tree.dependents(head, "obj", "obl") if not tree.dependents(w, "case")]
        if marked and any(word.may_be(feature, value) or is_counted(tree, word) for word in nouns):
            return True
        return self._drops_subjects and not tree.dependents(head, *_COMPLEMENTS)


def _may_be_a_list(link: Link) -> bool:
    """As "safety on roads and railways" may, or a name and its title after the verb."""
    relations = {word.base for word in link.tree.subtree(link.controller) if word.upos in NOUNS}
    listing = {"conj", "appos"} if link.is_backward else {"conj"}
    return link.controller.may_be("Number", "Sing") and bool(relations & listing)


def _governs_a_plural(tree: Tree, noun: Word) -> bool:
    return any(word.may_be("Number", "Plur") for word in tree.dependents(noun, "nmod"))


def _higher_nouns(link: Link) -> Iterator[Word]:
    """Those above the controller that a word in the target's place could belong to."""
    target = link.target.place
    side = link.controller.place < target
    above = takewhile(lambda word: word.upos in NOUNS, link.tree.ancestors(link.controller))
    return (noun for noun in above if (noun.place < target) == side)


def _may_be_subjunctive(tree: Tree, head: Word, form: Form) -> bool:
    first = next((word for word in (head, *tree.ancestors(head)) if word.base != "conj"), head)
    marks = tree.dependents(head, "mark") + tree.dependents(first, "mark")
    around = [*marks, *filter(None, [tree.head(first)])]
    lemmas = {word.lemma.casefold() for word in around}
    if form.text.casefold() == "were":
        return bool(lemmas & exceptions.UNREAL)
    plain = form.text.casefold() in (head.lemma, "have", "do")
    return plain and bool(lemmas & (exceptions.DEMANDING | exceptions.UNREAL))
