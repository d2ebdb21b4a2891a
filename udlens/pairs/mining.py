"""Minimal pairs for agreement, from a treebank alone.

The bad sentence replaces a target by a form of the same lemma that the treebank attests, and that
differs in one feature. All splits serve as the lexicon and as the evidence that words agree.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, get_args

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.tables import Row
from udlens.pairs.files import SEGMENTED
from udlens.pairs.links import RELATIONS, Evidence, Link, links_in
from udlens.pairs.words import FEATURES, NOUNS, Lexicon, Word, overlap, words_of
from udlens.text.spacing import SpacedWords, is_unspaced, written
from udlens.treebank import Sentence, Treebank
from udlens.treebank.gold import check_text, check_trees

Splits = Literal["train", "dev", "test", "all"]
#: A relation and a feature.
Phenomenon = tuple[str, str]

MAX_WORDS = 64
#: As BLiMP calls them.
_TERMS = {
    "nsubj": "subject_verb_agreement",
    "det": "determiner_noun_agreement",
    "amod": "adjective_noun_agreement",
}
KEYS = (
    "sentence_good sentence_bad UID linguistics_term sent_id split relation feature controller "
    "word_good word_bad value_good value_bad distance attractors"
).split()
_SENT_ID = re.compile(r"#\s*sent_id\s*=\s*(.*\S)")


@dataclass(frozen=True)
class Mined:
    """One pair, with its place in the treebank."""

    sentence: Sentence
    split: str
    link: Link
    feature: str
    form_bad: str
    value_bad: str
    attractors: int

    @property
    def phenomenon(self) -> Phenomenon:
        return self.link.relation, self.feature

    @property
    def value_good(self) -> str:
        return self.link.shown(self.link.controller)[self.feature]

    def words(self) -> tuple[SpacedWords, SpacedWords]:
        """The good sentence's and the bad one's."""
        good, bad = SpacedWords.of(self.sentence), SpacedWords.of(self.sentence)
        bad[self.link.target.place] = self.form_bad
        return good, bad

    def record(self) -> Row:
        """A line of a file of pairs."""
        link, (good, bad) = self.link, self.words()
        named = (match[1] for line in self.sentence.lines if (match := _SENT_ID.match(line)))
        segmented = dict(zip(SEGMENTED, map(_segmented, (good, bad)), strict=True))
        return {
            "sentence_good": written(good)[0],
            "sentence_bad": written(bad)[0],
            "UID": "_".join(self.phenomenon),
            "linguistics_term": _TERMS[link.relation],
            "sent_id": next(named, f"{self.split}, line {self.sentence.first_line}"),
            "split": self.split,
            "relation": link.relation,
            "feature": self.feature,
            "controller": link.controller.form,
            "word_good": link.target.form,
            "word_bad": self.form_bad,
            "value_good": self.value_good,
            "value_bad": self.value_bad,
            "distance": abs(link.target.place - link.controller.place),
            "attractors": self.attractors,
        } | (segmented if any(map(is_unspaced, "".join(good))) else {})


def _segmented(words: SpacedWords) -> str:
    text, spans = written(words)
    return " ".join(text[start:end] for start, end in dict.fromkeys(spans))


@dataclass
class Mine:
    """The pairs of a treebank, and an account of every place that might have given one."""

    name: str
    pairs: list[Mined] = field(default_factory=list)
    evidence: dict[Phenomenon, Evidence] = field(default_factory=dict)
    dropped: dict[Phenomenon, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def records(self) -> list[Row]:
        """The lines of a file of pairs."""
        return [pair.record() for pair in self.pairs]

    def account(self) -> list[Row]:
        """A row for each relation and feature that both words are annotated with."""
        kept = Counter(pair.phenomenon for pair in self.pairs)
        return [
            {
                "relation": key[0],
                "feature": key[1],
                "agreeing": evidence.rate,
                "chance": evidence.chance,
                "kept": kept[key],
                "dropped": dict(self.dropped[key].most_common()),
            }
            for key, evidence in self.evidence.items()
        ]

    def why_empty(self) -> str:
        agreeing = [" ".join(key) for key, found in self.evidence.items() if not found.objection]
        if agreeing:
            return (
                f"{self.name} shows agreement ({', '.join(agreeing)}), but gives no pairs. Each "
                "needs a second form of the same lemma, so it takes lemmas and enough text"
            )
        features = f"{', '.join(FEATURES[:-1])} or {FEATURES[-1]}"
        return (
            f"{self.name} shows no agreement in {features}, between subject and verb or between a "
            "noun and its determiner or adjective. Either the language has none, or the "
            "treebank's FEATS do not mark it on both words"
        )


def check(sentences: Sequence[Sentence]) -> None:
    check_text(sentences)
    check_trees(sentences, limits=False)


def mine(
    treebank: Treebank,
    split: Splits = "all",
    max_words: int = MAX_WORDS,
    *,
    every_value: bool = False,
    left_to_right: bool = False,
) -> Mine:
    """Find the pairs of a split.

    Args:
        every_value: A pair for each wrong value, and not only for the commonest wrong form.
        left_to_right: The controller comes first, as a decoder needs. A determiner or adjective
            then controls the noun that follows it.
    """
    require_at_least(2, max_words=max_words)
    texts = _splits_of(treebank, split)
    parsed = [(name, s, words_of(s)) for name, sentences in texts.items() for s in sentences]
    lexicon = Lexicon(word for *_, words in parsed for word in words)
    links = [(*place, link) for place in parsed for link in links_in(place[2])]
    found = Mine(treebank.name, evidence=_evidence([link for *_, link in links]))
    forms = _WrongForms(lexicon, found.evidence, max_words, left_to_right)
    for name, sentence, words, link in links:
        if split not in (name, "all"):
            continue
        turned = _turned(link) if left_to_right else link
        used: set[str] = set()
        for feature in FEATURES:
            if not (link.values(feature) and (link.relation, feature) in found.evidence):
                continue
            wrong = forms.objection(turned, feature, len(words)) or forms.of(turned, feature, used)
            if isinstance(wrong, str):
                found.dropped[link.relation, feature][wrong] += 1
                continue
            for value, form in list(wrong.items())[: None if every_value else 1]:
                lures = _attractors(words, turned, feature, value)
                found.pairs.append(Mined(sentence, name, turned, feature, form, value, lures))
                if not every_value:
                    used.add(form)
    return found


def _splits_of(treebank: Treebank, wanted: str) -> dict[str, list[Sentence]]:
    texts = {"train": treebank.train, "dev": treebank.dev, "test": treebank.test}
    if wanted not in get_args(Splits):
        raise UdlensError(f"there is no split {wanted!r}; give train, dev, test or all")
    if wanted != "all" and not texts[wanted]:
        raise UdlensError(f"{treebank.name} has no {wanted} sentences; choose another split")
    return texts


def _evidence(links: Sequence[Link]) -> dict[Phenomenon, Evidence]:
    found = {key: Counter[tuple[str, str]]() for key in product(RELATIONS, FEATURES)}
    for link, feature in product(links, FEATURES):
        if not link.doubt and (values := link.values(feature)):
            found[link.relation, feature][values] += 1
    return {key: Evidence(counts) for key, counts in found.items() if counts}


def _is_backward(link: Link) -> bool:
    return link.target.place < link.controller.place


def _turned(link: Link) -> Link:
    if link.relation == "nsubj" or not _is_backward(link):
        return link
    return replace(link, controller=link.target, target=link.controller)


@dataclass
class _WrongForms:
    """Decides whether a place gives a pair, and says why not."""

    lexicon: Lexicon
    evidence: dict[Phenomenon, Evidence]
    max_words: int
    left_to_right: bool

    def objection(self, link: Link, feature: str, length: int) -> str:
        evidence = self.evidence[link.relation, feature]
        given, taken = link.shown(link.controller)[feature], link.target.features[feature]
        # The evidence is by the noun's value, even where the noun is now the target.
        noun_is_target = link.relation != "nsubj" and link.controller.head == link.target.place
        decisive = taken if noun_is_target else given
        reasons = {
            "the two disagree": not overlap(given, taken),
            "optional for this value": decisive in evidence.optional_values,
            f"over {self.max_words} words": length > self.max_words,
            "misspelt, foreign or marked": link.controller.irregular or link.target.irregular,
            "target joined to another word": link.target.bound,
            "verb before its subject": self.left_to_right and _is_backward(link),
        }
        return evidence.objection or link.doubt or next(filter(reasons.get, reasons), "")

    def of(self, link: Link, feature: str, used: set[str]) -> dict[str, str] | str:
        """For each value, the commonest form that is surely wrong. Or else why there is none."""
        controller, target, lexicon = link.controller, link.target, self.lexicon
        wanted = {**link.shown(target), **link.shown(controller)}
        reasons, sound = [], dict[str, str]()
        for form, value in lexicon.other_forms(target, feature, wanted):
            same = form.casefold() == target.form.casefold()
            if same or lexicon.attests(target, form, feature, wanted):
                reasons.append("the other form also fits")
            elif lexicon.attests(controller, controller.form, feature, wanted | {feature: value}):
                reasons.append("the controller's form is ambiguous")
            elif form in used:
                reasons.append("same pair as for another feature")
            else:
                sound.setdefault(value, form)
        return sound or next(iter(reasons), "no other form attested")


def _attractors(words: Sequence[Word], link: Link, feature: str, value: str) -> int:
    """The nouns between controller and target that the wrong form would agree with."""
    first, last = sorted((link.controller.place, link.target.place))
    nouns = (word for word in words[first + 1 : last] if word.upos in NOUNS)
    unmarked = "3" if feature == "Person" else ""
    return sum(overlap(noun.features.get(feature, unmarked), value) for noun in nouns)
