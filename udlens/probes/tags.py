"""Probes that ask what a bottleneck's tags still know. Each is fitted on train and scored held out.

A probe's main figure reads sampled tags, because the mean vector carries more than the KL pays
for. `_mean` is the same probe on the mean vector or the likeliest tag, and `_baseline` is what
always giving the commonest training label scores.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import rel_entr

from udlens.bottleneck.tags import TaggedWords
from udlens.probes import classifiers
from udlens.probes.classifiers import Classifier, commonest
from udlens.stats.granularity import conditional_cross_entropy, cross_entropy, kept, upos_entropies
from udlens.stats.information import retained_by_classifier, retained_by_counts
from udlens.treebank.sentence import DEPREL, FEATS, FORM, LEMMA, UNKNOWN_HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, attribute_of, base_relation, split_features

MIN_EXAMPLES = 10


class Unsupported(Exception):
    """The treebank lacks what a probe needs. The message says what."""


def transitivity_labels(sentence: Sentence) -> list[str | None]:
    """Where an arc is missing, a verb with no object may yet have one, so nothing is labelled."""
    if UNKNOWN_HEAD in sentence.heads:
        return [None] * len(sentence)
    arcs = zip(sentence.heads, sentence.column(DEPREL), strict=True)
    with_object = {head for head, label in arcs if base_relation(label) in ("obj", "dobj")}
    return [
        str(i in with_object) if tag == "VERB" else None
        for i, tag in enumerate(sentence.column(UPOS), 1)
    ]


def feature_labels(upos: str, attribute: str, sentence: Sentence) -> list[str | None]:
    return [
        next((e for e in split_features(cell) if attribute_of(e) == attribute), None)
        if tag == upos
        else None
        for tag, cell in zip(sentence.column(UPOS), sentence.column(FEATS), strict=True)
    ]


SYNTACTIC_PROBES: dict[str, Callable[[Sentence], list[str | None]]] = {
    "transitivity": transitivity_labels,
    "tense": partial(feature_labels, "VERB", "Tense"),
    "number": partial(feature_labels, "NOUN", "Number"),
}


def _readings(
    train: TaggedWords, held_out: TaggedWords
) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
    """The suffixes of the figures' names, and the tags that those are measured on."""
    if train.sampled is train.expected:
        yield ["", "_mean"], train.sampled, held_out.sampled
    else:
        yield [""], train.sampled, held_out.sampled
        yield ["_mean"], train.likeliest, held_out.likeliest


def _judge(
    classifier: Classifier,
    train: TaggedWords,
    held_out: TaggedWords,
    labels: tuple[np.ndarray, np.ndarray],
    words: tuple[np.ndarray, np.ndarray],
) -> dict[str, np.ndarray]:
    """By the suffix of each figure's name: which of the chosen held-out words were guessed.

    `labels` has those of all words, and `words` chooses among them, in train and held out.
    """
    rows, tests = words
    known, asked = labels[0][rows], labels[1][tests]
    right = {"_baseline": asked == commonest(known)}
    for suffixes, fitted, scored in _readings(train, held_out):
        right |= dict.fromkeys(suffixes, classifier(fitted[rows], known, scored[tests]) == asked)
    return right


def syntactic_probe(
    name: str, train: TaggedWords, held_out: TaggedWords, max_examples: int = 4000
) -> dict[str, float]:
    """Accuracy of an RBF SVM on one of `SYNTACTIC_PROBES`."""
    known, asked = (
        np.array([label or "" for s in words.sentences for label in SYNTACTIC_PROBES[name](s)])
        for words in (train, held_out)
    )
    rows = np.random.default_rng(0).permutation(np.flatnonzero(known != ""))[:max_examples]
    tests = np.flatnonzero(asked != "")
    if min(len(rows), len(tests)) < MIN_EXAMPLES or len(set(known[rows])) < 2:
        raise Unsupported(
            f"it needs {MIN_EXAMPLES} words marked for {name} in train and held out, with two "
            "values"
        )
    judged = _judge(classifiers.svm_guesses, train, held_out, (known, asked), (rows, tests))
    return {name + suffix: float(right.mean()) for suffix, right in judged.items()}


def upos_probe(train: TaggedWords, held_out: TaggedWords) -> dict[str, float]:
    """The share of H(UPOS) that the tags keep, beside `h_upos` and `h_upos_given_type`.

    `upos_kept` is the main paper's 1 - H(A|T) / H(A), with both terms fitted on train: by counts
    for discrete tags, and by a logistic regression for continuous ones. `upos_retained` takes
    H(A) from the held-out words' own counts. For discrete tags it takes H(A|T) from them too, of
    the likeliest tags, with `upos_retained_sampled` for the drawn ones.
    """
    known, asked = train.column(UPOS).astype(str), held_out.column(UPOS).astype(str)
    rows, tests = known != ABSENT, asked != ABSENT
    known, asked = known[rows], asked[tests]
    if len(set(known)) < 2 or len(set(asked)) < 2:
        raise Unsupported("it needs words with two or more UPOS tags")
    figures = upos_entropies(train.sentences, held_out.sentences)
    figures["upos_baseline"] = float((asked == commonest(known)).mean())
    for suffixes, fitted, scored in _readings(train, held_out):
        if held_out.discrete:
            conditional = conditional_cross_entropy(
                known, fitted[rows].argmax(1), asked, scored[tests].argmax(1)
            )
        else:
            truth = classifiers.log_probabilities(fitted[rows], known, scored[tests], asked)
            conditional, retained = -float(truth.mean()), retained_by_classifier(truth, asked)
            figures |= {f"upos_retained{suffix}": retained for suffix in suffixes}
        share = kept(conditional, figures["h_upos"])
        figures |= {f"upos_kept{suffix}": share for suffix in suffixes}
    if held_out.discrete:
        for suffix, tags in (("", held_out.expected), ("_sampled", held_out.sampled)):
            figures[f"upos_retained{suffix}"] = retained_by_counts(tags.argmax(1)[tests], asked)
    return figures


def tag_entropies(train: TaggedWords, held_out: TaggedWords) -> dict[str, float]:
    """`h_tag` and `h_tag_given_type` of discrete tags, measured as those of gold UPOS are.

    `entropy_gap` is how far the two entropies given the type are apart. `rate_gap` is how far the
    tags' I(X;T) is from H(UPOS), which is the rate of gold tags, since those have no noise.
    """
    figures: dict[str, float] = {}
    forms, asked_forms = train.column(FORM), held_out.column(FORM)
    for suffixes, fitted, scored in _readings(train, held_out):
        known, asked = fitted.argmax(1), scored.argmax(1)
        given_type = conditional_cross_entropy(known, forms, asked, asked_forms)
        figures |= {f"h_tag{suffix}": cross_entropy(known, asked) for suffix in suffixes}
        figures |= {f"h_tag_given_type{suffix}": given_type for suffix in suffixes}
    if all((words.column(UPOS) != ABSENT).any() for words in (train, held_out)):
        gold = upos_entropies(train.sentences, held_out.sentences)
        rate = rel_entr(held_out.expected, train.expected.mean(0) + 1e-9).sum(1).mean()
        figures["entropy_gap"] = abs(figures["h_tag_given_type"] - gold["h_upos_given_type"])
        figures["rate_gap"] = abs(float(rate) - gold["h_upos"])
    return figures


def stemmer_for(treebank: str) -> str | None:
    """The Snowball algorithm for a treebank named in UD's way, such as Hungarian-Szeged."""
    import snowballstemmer

    language = treebank.partition("-")[0].lower()
    return language if language in snowballstemmer.algorithms() else None


def stem_probe(train: TaggedWords, held_out: TaggedWords, stemmer: str | None) -> dict[str, float]:
    """The error of rebuilding a word's stem (with no stemmer, its LEMMA) from its tag.

    `stem_error` covers the words whose stem occurs in train; `stem_unseen` is the share of others.
    """
    column = FORM if stemmer else LEMMA
    known, asked = (_stemmed(words.column(column), stemmer) for words in (train, held_out))
    guess = classifiers.tag_guesses if train.discrete else classifiers.discriminant_guesses
    return _stem_errors("stem", train, held_out, known, asked, guess)


def lemma_stem_probe(
    train: TaggedWords, held_out: TaggedWords, stemmer: str | None
) -> dict[str, float]:
    """The main paper's stem probe: a tanh network's error on the stem of each word's LEMMA.

    The paper's figure is `lemma_stem_error_mean`. It covers the words whose stem occurs in train;
    `lemma_stem_unseen` is the share of others. On a discrete tag, no network can do better in
    train than the tag's commonest stem, so that is the guess.
    """
    known, asked = (_stemmed(words.column(LEMMA), stemmer) for words in (train, held_out))
    guess = classifiers.tag_guesses if train.discrete else classifiers.tanh_guesses
    return _stem_errors("lemma_stem", train, held_out, known, asked, guess)


def _stem_errors(
    name: str,
    train: TaggedWords,
    held_out: TaggedWords,
    known: np.ndarray,
    asked: np.ndarray,
    guess: Classifier,
) -> dict[str, float]:
    rows = known != ABSENT
    seen = np.isin(asked, known[rows])
    if seen.sum() < MIN_EXAMPLES or len(set(known[rows])) < 2:
        needs = "a Snowball stemmer or a LEMMA column" if name == "stem" else "a LEMMA column"
        raise Unsupported(f"it needs {needs}, and stems that recur")
    judged = _judge(guess, train, held_out, (known, asked), (rows, seen))
    errors = {f"{name}_error{suffix}": float((~right).mean()) for suffix, right in judged.items()}
    return {f"{name}_unseen": float(1 - seen.sum() / (asked != ABSENT).sum()), **errors}


def _stemmed(words: np.ndarray, stemmer: str | None) -> np.ndarray:
    if stemmer is None:
        return words.astype(str)
    import snowballstemmer

    types, places = np.unique(words, return_inverse=True)
    stems = snowballstemmer.stemmer(stemmer).stemWords([word.lower() for word in types])
    return np.array(stems)[places]
