"""What annotation must satisfy before a model is trained on it or scored against it.

A fault is either one sentence's, which may be skipped, or a whole split's, which may not.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from udlens._util.errors import FormatError
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UNKNOWN_HEAD, UPOS, Sentence
from udlens.treebank.vocabulary import (
    ABSENT,
    MAX_LABELS,
    MAX_RELATIONS,
    arcs_of,
    attribute_of,
    base_relation,
    learnable_features,
    root_labels,
    split_features,
)

log = logging.getLogger(__name__)

#: Raises FormatError for sentences that a task cannot use.
Check = Callable[[Sequence[Sentence]], None]

#: Set while `fault_of` shows one sentence to a check, which then judges no split by it.
_alone = ContextVar("alone", default=False)


class SplitError(FormatError):
    """A fault of a whole split, which skipping a sentence cannot cure."""

    @classmethod
    def at(cls, sentence: Sentence, word: int, cause: str) -> "SplitError":
        return cls(*sentence.error(word, cause).args)


def fault_of(sentence: Sentence, check: Check) -> FormatError | None:
    """What `check` finds wrong with this sentence itself."""
    token = _alone.set(True)
    try:
        check([sentence])
    except FormatError as fault:
        return fault
    finally:
        _alone.reset(token)
    return None


def check_text(sentences: Sequence[Sentence]) -> None:
    if _alone.get():
        return
    blank = sum(s.forms.count("_") for s in sentences)
    if 2 * blank > sum(map(len, sentences)):
        first = next(s for s in sentences if "_" in s.forms)
        raise SplitError.at(
            first,
            first.forms.index("_"),
            "the text is withheld (the forms are _); merge it in as the treebank's README says",
        )
    if withheld := sum(len(s) > 1 and set(s.forms) == {"_"} for s in sentences):
        log.warning("%s: %d sentences have _ for every form.", sentences[0].source, withheld)


def check_tags(sentences: Sequence[Sentence], limits: bool = True) -> None:
    """UPOS and FEATS. Without `limits`, there may be more labels than a model can learn."""
    check_labels(sentences, "UPOS", lambda s: s.column(UPOS), MAX_LABELS if limits else None)
    check_features(sentences, limits)


def check_labels(
    sentences: Sequence[Sentence],
    name: str,
    labels_of: Callable[[Sentence], Sequence[str]],
    limit: int | None = MAX_LABELS,
) -> None:
    """One label a word, such as UPOS: some words must have it, in at most `limit` kinds."""
    counts = _count_labels(sentences, name, labels_of, limit)
    if counts[ABSENT] and not _alone.get():
        _report_missing(sentences, name, counts[ABSENT], counts.total())


def check_features(sentences: Sequence[Sentence], limits: bool = True) -> None:
    cells = _count_labels(sentences, "FEATS", lambda s: s.column(FEATS), None)
    if _alone.get():
        return
    if limits:
        features = learnable_features(cells)[0]
        if (count := sum(map(len, features.values()))) > MAX_LABELS:
            raise SplitError.at(
                sentences[0],
                0,
                f"FEATS has {count} labels in {len(features)} attributes, which passes the limit "
                f"of {MAX_LABELS}; move identifiers and glosses to MISC",
            )
    for has_fault, advice in (
        (_has_nameless, "an entry that is not Name=Value. UFeats cannot count those; name them"),
        (_has_repeat, "an attribute twice. A model learns the last value; write Name=One,Other"),
    ):
        if faulty := set(filter(has_fault, cells)):
            sentence, word, cell = next(
                (s, word, cell)
                for s in sentences
                for word, cell in enumerate(s.column(FEATS))
                if cell in faulty
            )
            words = sum(cells[cell] for cell in faulty)
            cause = f"FEATS {cell[:60]!r} has {advice} ({words} in all)."
            log.warning("%s", sentence.error(word, cause))


def check_trees(sentences: Sequence[Sentence], limits: bool = True) -> None:
    """Single-root trees, of which a word whose HEAD is `_` leaves a part open."""
    for sentence in sentences:
        _check_tree(sentence)
    limit = MAX_RELATIONS if limits else None
    words = _count_labels(sentences, "DEPREL", lambda s: s.column(DEPREL), limit).total()
    if _alone.get() or not sentences:
        return
    known = [relation for head, relation in arcs_of(sentences) if head != ABSENT]
    if not known:
        raise SplitError.at(sentences[0], 0, "HEAD is _ on every word; gold data needs trees")
    if unknown := words - len(known):
        log.warning(
            "%s: %d of %d words have no HEAD. They stay out of the scores, and training sums "
            "over the trees that agree with the known arcs.",
            sentences[0].source,
            unknown,
            words,
        )
    if missing := known.count(ABSENT):
        _report_missing(sentences, "DEPREL", missing, len(known))


def warn_of_other_roots(sentences: Sequence[Sentence], root: str) -> None:
    """Say how many gold root arcs are lost to a parser that labels every one `root`."""
    counts = root_labels(sentences)
    others = [label for label in counts if base_relation(label) != base_relation(root)]
    if others:
        log.warning(
            "%s: %d root arcs have another label than %s, such as %s. The parser gives every root "
            "that one label, so they count as wrong in LAS.",
            sentences[0].source,
            sum(counts[label] for label in others),
            root,
            max(others, key=counts.__getitem__),
        )


def is_annotated(sentences: Sequence[Sentence], column: int) -> bool:
    return any(value != "_" for sentence in sentences for value in sentence.column(column))


def _has_nameless(cell: str) -> bool:
    return not all(all(entry.partition("=")) for entry in split_features(cell))


def _has_repeat(cell: str) -> bool:
    entries = set(split_features(cell))
    return len(set(map(attribute_of, entries))) < len(entries)


def _count_labels(
    sentences: Sequence[Sentence],
    name: str,
    labels_of: Callable[[Sentence], Sequence[str]],
    limit: int | None,
) -> Counter[str]:
    counts: Counter[str] = Counter()
    for sentence in sentences:
        labels = labels_of(sentence)
        for word, label in enumerate(labels):
            if label != label.strip():
                raise sentence.error(word, f"{name} {label!r} has a stray space; remove it")
        counts.update(labels)
        if limit and len(counts) - (ABSENT in counts) > limit and not _alone.get():
            raise SplitError.at(
                sentence,
                0,
                f"by this sentence, {name} passes the limit of {limit} different labels; check "
                "that the columns are in their places, or merge rare labels",
            )
    return counts


def _report_missing(sentences: Sequence[Sentence], name: str, missing: int, words: int) -> None:
    if missing == words:
        cause = f"{name} is _ on every word; gold data needs it annotated"
        raise SplitError.at(sentences[0], 0, cause)
    log.warning(
        "%s: %d words have no %s. They stay out of the loss and the scores.",
        sentences[0].source,
        missing,
        name,
    )


def _check_tree(sentence: Sentence) -> None:
    """Known arcs with no cycle and at most one root can always be completed to a tree."""
    for word, head in enumerate(sentence.column(HEAD)):
        if head == ABSENT:
            continue
        if not (head.isascii() and head.isdigit()):
            raise sentence.error(
                word,
                f"HEAD is {head[:40]!r}; give a word's number, 0 for the root, or _ if unknown",
            )
        if len(head) > 9 or int(head) > len(sentence):
            raise sentence.error(
                word, f"HEAD {head[:40]} is out of range: the sentence has {len(sentence)} words"
            )
    heads = sentence.heads
    above = [0, *(0 if head == UNKNOWN_HEAD else head for head in heads)]
    walked_from = [0] * len(above)
    for start in range(1, len(above)):
        node = start
        while node and not walked_from[node]:
            walked_from[node] = start
            node = above[node]
        if node and walked_from[node] == start:
            raise sentence.error(node - 1, f"the heads form a cycle through word {node}")
    roots = [word for word, head in enumerate(heads) if head == 0]
    if len(roots) > 1:
        raise sentence.error(roots[1], "a second word has HEAD 0; a tree has a single root")
