"""How fine a set of tags is beside gold UPOS, and how much of UPOS it keeps.

Entropy counted on the words that it is scored on falls with every rare word or tag. So each figure
here is a cross-entropy: the counts come from train, and the words from held-out text.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from udlens.treebank.sentence import UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT

Values = Sequence[str] | Sequence[int] | np.ndarray

_STRENGTHS = np.geomspace(0.03, 3000, 11)


def cross_entropy(known: Values, asked: Values) -> float:
    """H(label) in nats, by the smoothed frequencies of `known`, scored on `asked`."""
    known_ids, asked_ids, size = _numbered(known, asked)
    return float(-np.log(_smoothed(np.bincount(known_ids, minlength=size))[asked_ids]).mean())


def conditional_cross_entropy(
    known: Values, known_contexts: Values, asked: Values, asked_contexts: Values
) -> float:
    """H(label | context) in nats, fitted on the known pairs and scored on the asked ones.

    A context's counts are smoothed towards the labels' frequencies, over words or over distinct
    pairs. Leaving one known word out at a time chooses which, and how strongly.
    """
    labels, asked_labels, label_count = _numbered(known, asked)
    contexts, asked_rows, context_count = _numbered(known_contexts, asked_contexts)
    counts = csr_array((np.ones(len(labels)), (contexts, labels)), (context_count, label_count))
    totals = counts.sum(1)

    def loss(
        smoothing: tuple[float, np.ndarray], rows: np.ndarray, columns: np.ndarray, left_out: int
    ) -> float:
        strength, base = smoothing
        pairs, words = counts[rows, columns] - left_out, totals[rows] - left_out
        return float(-np.log((pairs + strength * base[columns]) / (words + strength)).mean())

    bases = _smoothed(counts.sum(0)), _smoothed((counts > 0).sum(0))
    smoothings = [(strength, base) for base in bases for strength in _STRENGTHS]
    best = min(smoothings, key=lambda smoothing: loss(smoothing, contexts, labels, left_out=1))
    return loss(best, asked_rows, asked_labels, left_out=0)


def kept(conditional: float, total: float) -> float:
    """1 - H(A|T) / H(A), and zero where the tags only mislead."""
    return max(0.0, 1 - conditional / total)


def upos_entropies(train: Sequence[Sentence], held_out: Sequence[Sentence]) -> dict[str, float]:
    """`h_upos` and `h_upos_given_type`, where a type is a form as it is written."""
    (known, known_forms), (asked, asked_forms) = _tagged_forms(train), _tagged_forms(held_out)
    return {
        "h_upos": cross_entropy(known, asked),
        "h_upos_given_type": conditional_cross_entropy(known, known_forms, asked, asked_forms),
    }


def _tagged_forms(sentences: Sequence[Sentence]) -> tuple[list[str], list[str]]:
    pairs = [pair for s in sentences for pair in zip(s.column(UPOS), s.forms, strict=True)]
    tagged = [(tag, form) for tag, form in pairs if tag != ABSENT]
    return [tag for tag, _ in tagged], [form for _, form in tagged]


def _numbered(known: Values, asked: Values) -> tuple[np.ndarray, np.ndarray, int]:
    """Ids for both, and how many there are. Values that are not known share the last."""
    ids = {value: i for i, value in enumerate(dict.fromkeys(known))}
    known_ids, asked_ids = ([ids.get(v, len(ids)) for v in values] for values in (known, asked))
    return np.array(known_ids), np.array(asked_ids), len(ids) + 1


def _smoothed(counts: np.ndarray) -> np.ndarray:
    return (counts + 0.5) / (counts + 0.5).sum()
