"""What annotation must satisfy before a model is trained on it or scored against it."""

import logging
from collections.abc import Sequence

from udlens.treebank.sentence import COLUMNS, DEPREL, FEATS, HEAD, UPOS, Sentence

log = logging.getLogger(__name__)


def check_text(sentences: Sequence[Sentence]) -> None:
    blank = sum(s.forms.count("_") for s in sentences)
    if 2 * blank > sum(map(len, sentences)):
        first = next(s for s in sentences if "_" in s.forms)
        raise first.error(
            first.forms.index("_"),
            "the text is withheld (the forms are _); merge it in as the treebank's README says",
        )
    if withheld := sum(len(s) > 1 and set(s.forms) == {"_"} for s in sentences):
        log.warning("%s: %d sentences have _ for every form.", sentences[0].source, withheld)


def check_tags(sentences: Sequence[Sentence]) -> None:
    _check_labels(sentences, UPOS, required=True)
    _check_labels(sentences, FEATS, required=False)


def check_trees(sentences: Sequence[Sentence]) -> None:
    for sentence in sentences:
        _check_tree(sentence)
    _check_labels(sentences, DEPREL, required=True)


def is_annotated(sentences: Sequence[Sentence], column: int) -> bool:
    return any(value != "_" for sentence in sentences for value in sentence.column(column))


def _check_labels(sentences: Sequence[Sentence], column: int, required: bool) -> None:
    name, missing = COLUMNS[column], 0
    for sentence in sentences:
        values = sentence.column(column)
        missing += values.count("_")
        for word, value in enumerate(values):
            if value != value.strip():
                raise sentence.error(word, f"{name} {value!r} has a stray space; remove it")
    if required and missing:
        if missing == sum(map(len, sentences)):
            raise sentences[0].error(0, f"{name} is _ on every word; gold data needs it annotated")
        log.warning(
            "%s: %d words have no %s. They stay out of the loss, and count as wrong in scores.",
            sentences[0].source,
            missing,
            name,
        )


def _check_tree(sentence: Sentence) -> None:
    heads = [0]
    for word, head in enumerate(sentence.column(HEAD)):
        if not (head.isascii() and head.isdigit()):
            raise sentence.error(
                word,
                f"HEAD is {head!r}; a tree needs a number on every word, so finish or remove the "
                "sentence",
            )
        if len(head) > 9 or int(head) > len(sentence):
            raise sentence.error(
                word, f"HEAD {head} is out of range: the sentence has {len(sentence)} words"
            )
        heads.append(int(head))
    walked_from = [0] * len(heads)
    for start in range(1, len(heads)):
        node = start
        while node and not walked_from[node]:
            walked_from[node] = start
            node = heads[node]
        if node and walked_from[node] == start:
            raise sentence.error(node - 1, f"the heads form a cycle through word {node}")
    roots = [word for word, head in enumerate(heads[1:]) if head == 0]
    if len(roots) > 1:
        raise sentence.error(roots[1], "a second word has HEAD 0; a tree has a single root")
