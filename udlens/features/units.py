"""What each feature stands for: its PDI, its label, how well that holds on other lemmas, and words.

A table is kept as columns here, since it may have a row for each of very many features.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
from scipy import sparse

from udlens._util.tables import Row
from udlens.analysis.sparse_pdi import sparse_pdi
from udlens.features.lemmas import Lemmas
from udlens.probing.units import TOP_WORDS
from udlens.stats.significance import ALPHA
from udlens.text.spacing import SpacedWords, written
from udlens.treebank.sentence import Sentence

#: A cell for each feature.
Columns = dict[str, list]

_EXAMPLES, _CONTEXT_WORDS = 3, 5
_ENTRIES_AT_ONCE = 2**22


def rows_of(columns: Columns) -> Iterator[Row]:
    return (dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True))


def tested(
    values: sparse.csr_array, labels: np.ndarray, shuffles: int, seed: int
) -> dict[str, np.ndarray]:
    """From [ranking lemma, feature]. One that fires on none has no figures.

    The label is -1 unless the feature beats chance, and so does that label alone.
    """
    from scipy.stats import false_discovery_control

    by_feature = values.tocsc()
    lemmas = np.diff(by_feature.indptr)
    figures, marked = np.full((5, len(lemmas)), math.nan), np.full(len(lemmas), -1)
    if len(fire := np.flatnonzero(lemmas)):
        found = sparse_pdi(by_feature[:, fire], labels, shuffles, np.random.default_rng(seed))
        q_values = false_discovery_control(found.p_value)
        figures[:, fire] = found.pdi, found.pdi - found.null, found.p_value, q_values, found.label_p
        marked[fire] = np.where(np.maximum(q_values, found.label_p) <= ALPHA, found.label, -1)
    named = dict(zip(("pdi", "excess", "p_value", "q_value", "label_p"), figures, strict=True))
    return {"lemmas": lemmas, **named, "label": marked}


def _on_held_out(features: sparse.csr_array, sample: Lemmas, marked: np.ndarray) -> Columns:
    """How well a feature's firing tells its label, over all occurrences of the held-out lemmas."""
    some = np.flatnonzero(sample.held_out[sample.lemmas])
    fires, weights = (features[sample.words[some]] != 0).astype(float), sample.weights(some)

    def summed(groups: np.ndarray, count: int) -> sparse.csr_array:
        """[group, feature]."""
        members = sparse.csr_array((weights, (groups, np.arange(len(some)))), (count, len(some)))
        return members @ fires

    by_label = summed(sample.labels[some], len(sample.names))
    hits = np.where(marked < 0, math.nan, by_label[marked.clip(min=0), np.arange(len(marked))])
    wanted = np.bincount(sample.labels[some], weights, len(sample.names))[marked]
    lemmas = (summed(sample.lemmas[some], len(sample.drawn)) != 0).sum(0)
    with np.errstate(invalid="ignore"):
        shares = {"precision": hits / by_label.sum(0), "recall": hits / wanted}
    return {name: own.clip(max=1).tolist() for name, own in shares.items()} | {
        "held_out": lemmas.tolist()
    }


def label_columns(features: sparse.csr_array, sample: Lemmas, shuffles: int, seed: int) -> Columns:
    """From [word, feature]. The false discovery rate is controlled over these features."""
    ranking = sample.ranking
    figures = tested(features[sample.words[ranking]], sample.labels[ranking], shuffles, seed)
    marked = figures.pop("label")
    labels = np.array([*sample.names, math.nan], object)[marked].tolist()
    columns = {name: own.tolist() for name, own in figures.items()} | {"label": labels}
    return columns | _on_held_out(features, sample, marked)


def _in_context(sentences: Sequence[Sentence]) -> list[str]:
    """Each word in double brackets, with some of its sentence as that is written."""
    found = []
    for sentence in sentences:
        text, spans = written(SpacedWords.of(sentence))
        for word, (start, end) in enumerate(spans):
            near = spans[max(0, word - _CONTEXT_WORDS) : word + _CONTEXT_WORDS + 1]
            found.append(
                f"{text[near[0][0] : start]}[[{text[start:end]}]]{text[end : near[-1][1]]}"
            )
    return found


def _by_feature(features: sparse.csr_array) -> Iterator[np.ndarray]:
    """The words on which each fires, from the strongest down. Only a part is copied at a time."""
    size = math.ceil(features.shape[1] / (1 + features.nnz // _ENTRIES_AT_ONCE))
    for first in range(0, features.shape[1], size):
        part = features[:, first : first + size].tocsc()
        for start, end in pairwise(part.indptr.tolist()):
            yield part.indices[start:end][np.argsort(-part.data[start:end], kind="stable")]


def word_columns(features: sparse.csr_array, sentences: Sequence[Sentence]) -> Columns:
    """For each feature, its count, the forms on which it is strongest, and some in context."""
    forms = [form for sentence in sentences for form in sentence.forms]
    contexts = _in_context(sentences)
    columns: Columns = {"words": [], "top_words": [], "examples": []}
    for words in _by_feature(features):
        top = dict[str, str]()
        for word in words:
            top.setdefault(forms[word], contexts[word])
            if len(top) == TOP_WORDS:
                break
        columns["words"].append(len(words))
        columns["top_words"].append(" ".join(top) or math.nan)
        columns["examples"].append(" | ".join(islice(top.values(), _EXAMPLES)) or math.nan)
    return columns
