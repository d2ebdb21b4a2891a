"""The CoNLL 2018 scores on gold tokenisation, kept sentence by sentence for significance tests."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from udlens._util.errors import UdlensError
from udlens.treebank import gold as checks
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UNKNOWN_HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import (
    ABSENT,
    attribute_of,
    base_relation,
    root_label,
    split_features,
)

log = logging.getLogger(__name__)

UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person "
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)


@lru_cache(maxsize=4096)
def universal_features(cell: str) -> tuple[str, ...]:
    return tuple(sorted(e for e in split_features(cell) if attribute_of(e) in UNIVERSAL_FEATURES))


def has_ufeats(sentences: Sequence[Sentence]) -> bool:
    """Whether UFeats says anything of this gold: it is 100% for any system if it sees no entry.

    With no FEATS at all, the score stands, as in the official scorer.
    """
    cells = Counter(cell for s in sentences for cell in s.column(FEATS))
    entries = universal = nameless = 0
    for cell, count in cells.items():
        entries += count * len(split_features(cell))
        universal += count * len(universal_features(cell))
        nameless += count * sum("=" not in entry for entry in split_features(cell))
    return not entries or universal > nameless


TREE_SCORES = ("uas", "las")
_COMPARED: dict[str, Callable[[Sentence], Sequence[object]]] = {
    "upos": lambda s: s.column(UPOS),
    "ufeats": lambda s: [universal_features(cell) for cell in s.column(FEATS)],
    "uas": lambda s: s.heads,
    "las": lambda s: list(zip(s.heads, map(base_relation, s.column(DEPREL)), strict=True)),
}


def score_names(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> list[str]:
    """The scores that both sides are annotated for. Files that cannot be compared are refused."""
    _check_same_words(gold, predicted)
    checks.check_text(gold)
    names = []
    if checks.is_annotated(gold, UPOS) and checks.is_annotated(predicted, UPOS):
        checks.check_tags(gold, limits=False)
        names += ["upos", "ufeats"] if has_ufeats(gold) else ["upos"]
    if checks.is_annotated(gold, HEAD) and checks.is_annotated(predicted, HEAD):
        checks.check_trees(gold, limits=False)
        _check_predicted_trees(gold, predicted)
        names += TREE_SCORES
    if not names:
        raise UdlensError(
            f"nothing to score: {gold[0].source} and {predicted[0].source} must both have UPOS or "
            "both have trees"
        )
    return names


def _annotated(name: str, gold: Sentence) -> list[bool]:
    """Whether the gold gives each word what a score needs. In FEATS, `_` is a value."""
    columns = {"upos": [UPOS], "ufeats": []}.get(name, [HEAD, DEPREL])
    cells = zip(gold.forms, *map(gold.column, columns), strict=True)
    return [ABSENT not in annotation for _, *annotation in cells]


def judge(name: str, gold: Sentence, predicted: Sentence) -> list[bool | None]:
    """Whether each word is right by a score, or None where the gold has a gap."""
    read = _COMPARED[name]
    words = zip(read(gold), read(predicted), _annotated(name, gold), strict=True)
    return [one == other if annotated else None for one, other, annotated in words]


def count_correct(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> dict[str, np.ndarray]:
    """Correct words in each sentence, for every score that both sides are annotated for."""
    pairs = list(zip(gold, predicted, strict=False))
    return {
        name: np.array([judge(name, *pair).count(True) for pair in pairs])
        for name in score_names(gold, predicted)
    }


def count_scored(name: str, gold: Sequence[Sentence]) -> int:
    """What a score's correct words are divided by."""
    return sum(sum(_annotated(name, sentence)) for sentence in gold)


def _check_predicted_trees(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> None:
    for one, other in zip(gold, predicted, strict=True):
        if fault := checks.fault_of(other, checks.check_trees):
            raise fault
        for word, (known, given) in enumerate(zip(one.heads, other.heads, strict=True)):
            if given == UNKNOWN_HEAD and known != UNKNOWN_HEAD:
                raise other.error(
                    word,
                    "HEAD is _ where the gold has a head, so this prediction is only partly "
                    "parsed; parse all of it, or swap the files if this one is the gold",
                )
    ours, theirs = root_label(gold), root_label(predicted)
    if base_relation(ours) != base_relation(theirs):
        log.warning(
            "%s labels its roots %s, and %s labels them %s. LAS counts those as wrong.",
            gold[0].source,
            ours,
            predicted[0].source,
            theirs,
        )


def _check_same_words(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> None:
    if not gold or not predicted:
        raise UdlensError(f"the {'predicted' if gold else 'gold'} file has no sentences to score")
    for one, other in zip(gold, predicted, strict=False):
        if one.forms != other.forms:
            pairs = enumerate(zip(one.forms, other.forms, strict=False))
            raise other.error(
                next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)) - 1),
                f"the words differ from the sentence at {one.source}, line {one.first_line}; "
                "scoring needs the gold tokenisation",
            )
    if len(gold) != len(predicted):
        raise UdlensError(
            f"{gold[0].source} has {len(gold)} sentences but {predicted[0].source} has "
            f"{len(predicted)}; predict on the gold file"
        )
