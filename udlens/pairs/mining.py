"""Minimal pairs from a treebank alone, with an account of every place that gave none.

All splits serve as the lexicon and as the evidence for a rule.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.lists import listed
from udlens._util.tables import Row
from udlens.pairs.agreement import Agreement
from udlens.pairs.baselines import Baselines
from udlens.pairs.changes import NO_LEMMA, Change, Phenomenon, first_reason
from udlens.pairs.columns import SEGMENTED, language_name
from udlens.pairs.evidence import Evidence
from udlens.pairs.government import Government
from udlens.pairs.lexicon import Lexicon
from udlens.pairs.links import RELATIONS
from udlens.pairs.neighbours import Neighbours
from udlens.pairs.order import ORDER, Order
from udlens.pairs.words import FEATURES, Tree
from udlens.text.languages import language_of_file
from udlens.text.spacing import SpacedWords, is_unspaced, written
from udlens.treebank import Sentence, Treebank
from udlens.treebank.gold import check_text, check_trees

Splits = Literal["train", "dev", "test", "all"]

MAX_WORDS = 64
#: In the manner of BLiMP's categories.
_TERMS = {
    "nsubj": "subject_verb_agreement",
    "det": "determiner_noun_agreement",
    "amod": "adjective_noun_agreement",
    "case": "adposition_government",
    "aux": "auxiliary_government",
}
_KEYS = (
    "sentence_good sentence_bad sentence_counterfactual UID linguistics_term language treebank "
    "sent_id split relation feature controller controller_start word_good word_bad value_good "
    "value_bad distance attractors blind_frequency blind_ngram"
).split()


@dataclass
class Mine:
    name: str
    language: str
    baselines: Baselines
    evidence: dict[Phenomenon, Evidence]
    #: Whether the user has named those phenomena.
    is_choice: bool
    pairs: list[tuple[Tree, Phenomenon, Change]] = field(default_factory=list)
    dropped: dict[Phenomenon, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def keys(self) -> list[str]:
        """All that its records have."""
        letters = {c for tree, *_ in self.pairs for word in tree.words for c in word.form}
        return [*_KEYS, *(SEGMENTED if any(map(is_unspaced, letters)) else ())]

    def records(self) -> Iterator[Row]:
        """The lines of a file of pairs."""
        return (self._record(*pair) for pair in self.pairs)

    def _record(self, tree: Tree, phenomenon: Phenomenon, change: Change) -> Row:
        (relation, feature), controller = phenomenon, change.controller
        good, bad = tree.spelled({}), tree.spelled(change.words)
        (text, spans), (wrong, moved) = written(good), written(bad)
        first, last = min(change.words), max(change.words)
        other = written(tree.spelled(change.counterfactual))[0] if change.counterfactual else ""
        start, end = spans[controller.place]
        record = {
            "sentence_good": text,
            "sentence_bad": wrong,
            "sentence_counterfactual": other,
            "UID": "_".join(phenomenon),
            "linguistics_term": "word_order" if feature == ORDER else _TERMS[relation],
            "language": self.language,
            "treebank": self.name,
            "sent_id": tree.name,
            "split": tree.split,
            "relation": relation,
            "feature": feature,
            "controller": text[start:end],
            "controller_start": start,
            "word_good": text[spans[first][0] : spans[last][1]],
            "word_bad": wrong[moved[first][0] : moved[last][1]],
            "value_good": change.value_good,
            "value_bad": change.value_bad,
            "distance": _distance(change),
            "attractors": change.attractors,
        } | self.baselines.margins(good, bad)
        if any(map(is_unspaced, {*text})):
            record |= zip(SEGMENTED, map(_segmented, (good, bad)), strict=True)
        return record

    def account(self) -> list[Row]:
        """A row for each relation and feature that the treebank is annotated with."""
        kept = Counter(phenomenon for _, phenomenon, _ in self.pairs)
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
        """Why it has no pairs, or none for agreement, if that is so."""
        if any(self.is_choice or _is_agreement(phenomenon) for _, phenomenon, _ in self.pairs):
            return ""
        shown = [k for k, found in self.evidence.items() if _is_agreement(k) and found.beats_chance]
        wanted = [*self.evidence] if self.is_choice else shown
        if not wanted:
            return (
                f"{self.name} shows no agreement in {', '.join(FEATURES[:-1])} or {FEATURES[-1]}, "
                "between subject and verb or between a noun and its determiner or adjective. "
                "Either the language has none, or the treebank's FEATS do not mark it on both words"
            )
        reasons = sum((self.dropped[key] for key in wanted), Counter())
        reason = max(reasons, key=reasons.__getitem__, default="the split has no such words")
        cure = ", so give a treebank whose LEMMA column has lemmas" if reason == NO_LEMMA else ""
        names = ", ".join(map("_".join, wanted))
        return f"{self.name} gives no pairs for {names}. The commonest reason is: {reason}{cure}"


def _is_agreement(phenomenon: Phenomenon) -> bool:
    return phenomenon[0] in RELATIONS and phenomenon[1] in FEATURES


def _distance(change: Change) -> int:
    return abs(change.target.place - change.controller.place)


def _segmented(words: SpacedWords) -> str:
    text, spans = written(words)
    return " ".join(text[start:end] for start, end in dict.fromkeys(spans))


def check(sentences: Sequence[Sentence]) -> None:
    check_text(sentences)
    check_trees(sentences, limits=False)


def mine(
    treebank: Treebank,
    split: Splits = "all",
    max_words: int = MAX_WORDS,
    *,
    phenomena: Sequence[str] | None = None,
    min_distance: int = 0,
    min_attractors: int = 0,
) -> Mine:
    require_at_least(2, max_words=max_words)
    require_at_least(0, min_distance=min_distance, min_attractors=min_attractors)
    trees = [Tree(s, name) for name, own in _splits_of(treebank, split).items() for s in own]
    lexicon = Lexicon([word for tree in trees for word in tree.words])
    neighbours = Neighbours(trees, lexicon)
    every = [kind(trees, lexicon, neighbours) for kind in (Agreement, Government, Order)]
    evidence = _asked({k: v for rules in every for k, v in rules.evidence.items()}, phenomena)
    baselines = Baselines(tree.sentence.forms for tree in trees)
    found = Mine(treebank.name, _language(treebank), baselines, evidence, phenomena is not None)
    for tree in (tree for tree in trees if split in (tree.split, "all")):
        flaw = f"over {max_words} words" if len(tree.words) > max_words else tree.flaw()
        for phenomenon, change in (pair for rules in every for pair in rules.changes(tree, flaw)):
            if phenomenon not in evidence:
                continue
            if isinstance(change, str):
                found.dropped[phenomenon][change] += 1
            elif reason := first_reason({
                f"a distance under {min_distance}": _distance(change) < min_distance,
                f"fewer attractors than {min_attractors}": change.attractors < min_attractors,
            }):  # fmt: skip
                found.dropped[phenomenon][reason] += 1
            else:
                found.pairs.append((tree, phenomenon, change))
    return found


def _asked(
    evidence: dict[Phenomenon, Evidence], phenomena: Sequence[str] | None
) -> dict[Phenomenon, Evidence]:
    names = {"_".join(key): key for key in evidence}
    phenomena = phenomena if phenomena is None else listed(phenomena)
    if phenomena is not None and (not phenomena or {*phenomena} - {*names}):
        raise UdlensError(
            f"phenomena is {phenomena!r}; list some of those that the treebank is annotated "
            f"with: {', '.join(names)}"
        )
    return {names[name]: evidence[names[name]] for name in phenomena or names}


def _language(treebank: Treebank) -> str:
    """As the names of its files or its folder give it, unless they give none or several."""
    files = {s.source for split in (treebank.train, treebank.dev, treebank.test) for s in split}
    named = {language_name(language_of_file(file) or "") for file in files}
    return named.pop() if len(named) == 1 else ""


def _splits_of(treebank: Treebank, wanted: str) -> dict[str, list[Sentence]]:
    texts = {"train": treebank.train, "dev": treebank.dev, "test": treebank.test}
    if wanted not in get_args(Splits):
        raise UdlensError(f"there is no split {wanted!r}; give train, dev, test or all")
    if wanted != "all" and not texts[wanted]:
        raise UdlensError(f"{treebank.name} has no {wanted} sentences; choose another split")
    return texts
