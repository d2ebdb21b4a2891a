"""The CoNLL 2018 scores on gold tokenisation, kept sentence by sentence for significance tests."""

from collections.abc import Callable, Sequence

import numpy as np

from udlens.errors import UdlensError
from udlens.treebank import gold as checks
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import attribute_of, base_relation, split_features

UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person "
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)


def universal_features(cell: str) -> list[str]:
    return sorted(e for e in split_features(cell) if attribute_of(e) in UNIVERSAL_FEATURES)


_COMPARED: dict[str, Callable[[Sentence], Sequence[object]]] = {
    "upos": lambda s: s.column(UPOS),
    "ufeats": lambda s: [universal_features(cell) for cell in s.column(FEATS)],
    "uas": lambda s: s.heads,
    "las": lambda s: list(zip(s.heads, map(base_relation, s.column(DEPREL)), strict=True)),
}


def count_correct(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> dict[str, np.ndarray]:
    """Correct words in each sentence, for every score that both sides are annotated for."""
    _check_same_words(gold, predicted)
    checks.check_text(gold)
    names = []
    if checks.is_annotated(gold, UPOS) and checks.is_annotated(predicted, UPOS):
        checks.check_tags(gold)
        names += ["upos", "ufeats"]
    if checks.is_annotated(gold, HEAD) and checks.is_annotated(predicted, HEAD):
        checks.check_trees(gold)
        checks.check_trees(predicted)
        names += ["uas", "las"]
    if not names:
        raise UdlensError(
            f"nothing to score: {gold[0].source} and {predicted[0].source} must both have UPOS or "
            "both have trees"
        )

    def correct(name: str, one: Sentence, other: Sentence) -> int:
        return sum(
            a == b for a, b in zip(_COMPARED[name](one), _COMPARED[name](other), strict=True)
        )

    return {
        n: np.array([correct(n, g, p) for g, p in zip(gold, predicted, strict=True)]) for n in names
    }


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
