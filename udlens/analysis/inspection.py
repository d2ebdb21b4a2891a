"""One pass over held-out sentences keeps each word's tag, its cost and every head's verdict.

The tag dictionary, the error tables and the drawn sentences are all views of that one record.
Predictions read the mean or likeliest tag, so the errors add up to the reported scores.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from udlens._util.staggering import Job, staggered
from udlens._util.tables import Row
from udlens._util.transfers import to_host
from udlens.analysis.dictionary import Annotation
from udlens.analysis.errors import GROUPINGS, groups_of, score_groups
from udlens.bottleneck.base import Code
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.tags import encoded_batches
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.heads import Head, LabelHead, TreeHead
from udlens.treebank.sentence import DEPREL, UPOS, Sentence
from udlens.treebank.vocabulary import ABSENT, normalise_form

#: The lengths of the sentences that are drawn, where there are enough of them.
DRAWN_WORDS = range(6, 15)


@dataclass
class Inspected:
    """One sentence. Every list has a value for each word."""

    gold: Sentence
    #: The likeliest discrete tag: its number, or after annealing its path.
    tags: list[Hashable] = field(default_factory=list)
    #: KL(p || r), each word's part of the rate.
    nats: list[float] = field(default_factory=list)
    #: By score: whether the word is right, or None where the gold cannot say.
    right: dict[str, list[bool | None]] = field(default_factory=dict)
    #: By label target: the gold labels and the predicted ones.
    labels: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    #: With the predicted tree, if the model predicts one.
    parsed: Sentence | None = None


@torch.no_grad()
def inspect(network: ParserNetwork, examples: ParserExamples) -> list[Inspected]:
    """Every sentence, in order. The network must be in evaluation mode."""
    inspected = [Inspected(sentence) for sentence in examples.sentences]
    void = {score for head in network.heads for score in head.void_scores(examples.sentences)}
    staggered(
        _add_batch(network, batch, code, [inspected[i] for i in batch.sentence_ids], void)
        for batch, code in encoded_batches(network, examples)
    )
    return inspected


def _add_batch(
    network: ParserNetwork, batch: ParserBatch, code: Code, members: list[Inspected], void: set[str]
) -> Job[None]:
    layout, bottleneck, copies = batch.inputs.layout, network.bottleneck, []
    outputs = network.outputs(bottleneck.likeliest(code), layout, decoded=True)
    bounds = network.bounds(code, batch.inputs)
    nats = to_host(bounds["i_xt"]) if bounds else None
    tags = to_host(bottleneck.expected(code).argmax(1)) if bounds and bottleneck.discrete else None
    yield
    for head, output, gold in zip(network.heads, outputs, batch.gold.answers, strict=True):
        predicted = head.decode(output, layout)
        right = {k: to_host(v) for k, v in head.right(predicted, gold).items() if k not in void}
        copies.append((head, to_host(predicted), to_host(head.counted(gold)), right))
    yield
    if nats:
        for one, part in _by_sentence(members, nats().tolist()):
            one.nats = part
    if tags:
        _add_tags(bottleneck.tag_paths, members, tags().tolist())
    for head, answers, counted, right in copies:
        for score, verdicts in right.items():
            judged = zip(verdicts().tolist(), counted().tolist(), strict=True)
            known = [verdict if counts else None for verdict, counts in judged]
            for one, part in _by_sentence(members, known):
                one.right[score] = part
        for one, answer in _by_sentence(members, answers().tolist()):
            _add_answer(head, one, answer)


def _by_sentence(members: list[Inspected], values: list[Any]) -> list[tuple[Inspected, list[Any]]]:
    words = iter(values)
    return [(one, [next(words) for _ in range(len(one.gold))]) for one in members]


def _add_tags(paths: Mapping[int, str] | None, members: list[Inspected], tags: list[int]) -> None:
    for one, own in _by_sentence(members, tags):
        one.tags = [paths[tag] or "all" for tag in own] if paths else own


def _add_answer(head: Head, one: Inspected, answer: list[list[int]]) -> None:
    if isinstance(head, TreeHead):
        one.parsed = head.write(one.gold, answer)
    elif isinstance(head, LabelHead):
        gold = [label or ABSENT for label in head.read(one.gold)]
        one.labels[head.name] = gold, [head.labels[row[0]] for row in answer]


def tag_dictionary(inspected: Sequence[Inspected]) -> list[Row]:
    """An entry for each discrete tag in use, the commonest first."""
    columns = {"upos": UPOS, "relations": DEPREL}
    labels = {
        kind: [label for one in inspected for label in one.gold.column(column)]
        for kind, column in columns.items()
    }
    if targets := [name for name in inspected[0].labels if name not in ("upos", "deprel")]:
        labels["labels"] = [label for one in inspected for label in one.labels[targets[0]][0]]
    annotated = {kind: values for kind, values in labels.items() if set(values) != {ABSENT}}
    forms = [normalise_form(form) for one in inspected for form in one.gold.forms]
    return Annotation(forms, annotated).dictionary([tag for one in inspected for tag in one.tags])


def errors(inspected: Sequence[Inspected]) -> list[Row]:
    """Each score for each group of words, by all the groupings that the gold allows."""
    return [
        {"by": by, "group": group.name, "words": group.words} | group.scores
        for by in GROUPINGS
        for group in score_groups(((groups_of(one.gold, by), one.right) for one in inspected), by)
    ]


def confusions(inspected: Sequence[Inspected], count: int = 10) -> list[Row]:
    """For relations and for each label target, the labels most often given in another's place."""
    pairs: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for one in inspected:
        sides: dict[str, Sequence[Sequence[str | None]]] = {}
        for kind, (gold, predicted) in one.labels.items():
            judged = zip(gold, one.right[kind], strict=True)
            sides[kind] = [None if right is None else label for label, right in judged], predicted
        if one.parsed:
            sides["relation"] = [groups_of(tree, "relation") for tree in (one.gold, one.parsed)]
        for kind, both in sides.items():
            pairs[kind].update((a, b) for a, b in zip(*both, strict=True) if a and b and a != b)
    return [
        {"kind": kind, "gold": gold, "predicted": predicted, "count": times}
        for kind, counts in pairs.items()
        for (gold, predicted), times in counts.most_common(count)
    ]


def sample_sentences(inspected: Sequence[Inspected], count: int = 5) -> list[Row]:
    """Sentences short enough to draw, evenly spaced from the best scored to the worst."""

    def excess(number: int) -> int:
        words = len(inspected[number].gold)
        return max(0, DRAWN_WORDS[0] - words, words - DRAWN_WORDS[-1])

    def wrong(number: int) -> float:
        verdicts = next(iter(inspected[number].right.values()))
        return verdicts.count(False) / len(verdicts)

    by_fit = sorted(range(len(inspected)), key=excess)
    fitting = sum(excess(number) == 0 for number in by_fit)
    ranked = sorted(by_fit[: max(count, fitting)], key=wrong)
    places = np.unique(np.linspace(0, len(ranked) - 1, count).round().astype(int))
    return [_record(ranked[place], inspected[ranked[place]]) for place in places]


def _record(index: int, one: Inspected) -> Row:
    record: Row = {
        "number": index + 1,
        "forms": list(one.gold.forms),
        "tags": one.tags,
        "nats": [round(nats, 3) for nats in one.nats],
        "labels": {name: {"gold": a, "predicted": b} for name, (a, b) in one.labels.items()},
    }
    if one.parsed:
        for name, tree in (("gold", one.gold), ("predicted", one.parsed)):
            record[name] = list(zip(tree.heads, tree.column(DEPREL), strict=True))
    return {key: value for key, value in record.items() if value}
