"""A bottleneck model's held-out figures: sums for each sentence first, and ratios of them after.

Sums can be gathered from any number of processes, cut by treebank, and resampled by sentence.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.entropy import classifier
from udlens.heads import Head
from udlens.heads.calibration import (
    calibration_error,
    confidence,
    gaps_by_bin,
    sampled,
    temperatures_of,
)
from udlens.stats.intervals import ratio_interval
from udlens.treebank import Sentence, Treebank

log = logging.getLogger(__name__)


#: Named sums, [sentence] each.
Columns = dict[str, Tensor]
_RATES: tuple[str, ...] = ("i_xt", "i_xt_sequence", "i_context", "code_length")


def loss_column(head: Head) -> str:
    return f"loss {head.name}"


def entropy_column(head: Head) -> str:
    return f"entropy {head.name}"


def slack_column(head: Head) -> str:
    return f"slack {head.name}"


def reread_column(head: Head, chosen: bool) -> str:
    """The losses of a second reader of the tags, and whether dev chose it over the head."""
    return f"{'chosen' if chosen else 'other'} loss {head.name}"


@torch.no_grad()
def measure(network: ParserNetwork, batch: ParserBatch) -> Columns:
    """Scores read the mean or likeliest tag. Information reads a drawn one, which the rate pays."""
    bottleneck, layout = network.bottleneck, batch.inputs.layout
    code = network.encode(batch.inputs)
    likeliest = drawn = network.outputs(bottleneck.likeliest(code), layout)
    if by_word := network.bounds(code, batch.inputs):
        drawn = network.outputs(network.sample(code, batch.inputs), layout)
    columns = {"words": layout.sizes}
    for i, (head, gold) in enumerate(zip(network.heads, batch.gold.answers, strict=True)):
        predicted, counted = head.decode(likeliest[i], layout), head.counted(gold)
        by_word |= head.right(predicted, gold) | {f"counted {head.name}": counted}
        if drawn is not likeliest:
            guess = head.decode(drawn[i], layout)
            by_word[f"{head.score}_sampled"] = head.right(guess, gold)[head.score]
        factors = head.factors(drawn[i], gold, layout)
        heats = temperatures_of(network.temperatures, sampled(head.name), head)
        losses = [factor.loss(heat) for factor, heat in zip(factors, heats, strict=True)]
        columns[loss_column(head)] = torch.stack(losses).sum(0)
        first = head.factors(likeliest[i], predicted, layout)[0]
        confidences = confidence(network.temperatures, head, 0, first)
        right = predicted[:, 0] == gold[:, 0]
        columns |= gaps_by_bin(head.name, confidences, right, counted, layout)
    return columns | {name: layout.sum(values.double()) for name, values in by_word.items()}


def entropies(heads: Sequence[Head], treebanks: Sequence[Treebank], split: str) -> Columns:
    """What each sentence of `dev` or `test` costs a word-blind model of its own treebank's train.

    With no train to fit one to, there is no H(Y): another treebank's would be loose, unseen.
    Its slack is what the sentence costs more under a model of a quarter of that train.
    """
    if untrained := [treebank.name for treebank in treebanks if not treebank.train]:
        log.info("%s has no train to fit H(Y) to, so it gets no h_y or i_yt.", untrained[0])

    def of(head: Head, part_of: Callable[[list[Sentence]], list[Sentence]]) -> Tensor:
        costs = []
        for treebank in treebanks:
            train, held_out = part_of(treebank.train), getattr(treebank, split)
            known = held_out and train
            costs.append(head.entropy(train, held_out) if known else np.full(len(held_out), np.nan))
        return torch.from_numpy(np.concatenate(costs))

    columns = {}
    for head in heads:
        whole = columns[entropy_column(head)] = of(head, lambda train: train)
        columns[slack_column(head)] = of(head, _quarter) - whole
    return columns


def _quarter(train: list[Sentence]) -> list[Sentence]:
    """Of as much of train as the model of H(Y) reads."""
    stride = round(4 * max(1, sum(map(len, train)) / classifier.MAX_WORDS))
    return train[stride - 1 :: stride]


def voids(heads: Sequence[Head], sentences: Sequence[Sentence]) -> Columns:
    """A mark for each score that `summarise` must leave out."""
    scores = (score for head in heads for score in head.void_scores(sentences))
    return {f"void {score}": torch.ones(len(sentences)) for score in scores}


def warn_if_impossible(results: Mapping[str, float]) -> None:
    rates = {key: results.get(key, math.inf) for key in ("i_xt", "i_xt_sequence")}
    name, rate = min(rates.items(), key=lambda pair: pair[1])
    for key, value in results.items():
        if key.partition("/")[0] == "i_yt" and value > rate:
            log.warning(
                "%s is %.3f, above %s at %.3f, which no true I(Y;T) can be. The model of H(Y) "
                "is loose on this treebank, and %s is too high by at least the difference.",
                key,
                value,
                name,
                rate,
                key,
            )


def summarise(heads: Sequence[Head], columns: Mapping[str, Tensor]) -> dict[str, float]:
    """The figures of a split. A head has `h_y` and `i_yt` if its `entropy_column` is there.

    Figures that each head has are the first head's, and with several also stand under each name.
    """
    totals = {name: column.sum().item() for name, column in columns.items()}
    results = {key: totals[key] / totals["words"] for key in _RATES if key in totals}
    for head in heads:
        if not (counted := totals[f"counted {head.name}"]):
            continue
        scores = (*head.scores, f"{head.score}_sampled")
        kept = (key for key in scores if key in totals and f"void {key}" not in totals)
        results |= {key: totals[key] / counted for key in kept}
        own = _information_of(head, {name: sums.numpy() for name, sums in columns.items()})
        own["calibration_error"] = calibration_error(head.name, totals, counted)
        if head is heads[0]:
            results |= own
        if len(heads) > 1:
            results |= {f"{key}/{head.name}": value for key, value in own.items()}
    return results


def _information_of(head: Head, columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    words, entropy = columns["words"], columns.get(entropy_column(head))
    results = information(words, columns[loss_column(head)], entropy)
    if "i_yt" not in results:
        return results
    for chosen in (False, True):
        if (losses := columns.get(reread_column(head, chosen))) is not None:
            reread = information(words, losses, entropy)
            both = {"i_yt_parser": results["i_yt"], "i_yt_transitions": reread["i_yt"]}
            results = (reread if chosen else results) | both
    slack = columns.get(slack_column(head), np.full(len(words), np.nan))
    if (known := (words > 0) & ~np.isnan(slack)).any():
        results["h_y_slack"] = max(0.0, float(slack[known].sum() / words[known].sum()))
    return results


def information(
    words: np.ndarray, losses: np.ndarray, entropies: np.ndarray | None
) -> dict[str, float]:
    """H(Y|T), H(Y) and their difference in nats a word, from each sentence's sums.

    Only sentences with an entropy count. The 95% interval is that of a ratio of sums over
    sentences. No information is negative, so nothing is reported below zero.
    """
    scored = None if entropies is None else (words > 0) & ~np.isnan(entropies)
    if entropies is None or scored is None or not scored.any():
        return {"h_y_given_t": float(losses.sum() / words.sum())}
    words, losses, entropies = words[scored], losses[scored], entropies[scored]
    total = words.sum()
    gain, margin = ratio_interval(entropies - losses, words)
    h_y = float(entropies.sum() / total)
    bounded = np.maximum([gain, gain - margin, gain + margin], 0).tolist()
    return {"h_y_given_t": float(losses.sum() / total), "h_y": h_y} | dict(
        zip(("i_yt", "i_yt_low", "i_yt_high"), bounded, strict=True)
    )


def measure_split(
    network: ParserNetwork,
    examples: ParserExamples,
    treebanks: Sequence[Treebank],
    split: str,
    max_words: int | None = None,
) -> tuple[list[Sentence], Columns]:
    """A fixed sample of sentences, and their sums for `summarise`.

    `examples` are that split of all `treebanks`, joined. The network must be in evaluation mode.
    """
    numbers, parts = [], []
    for batch in examples.sample(max_words):
        numbers += batch.sentence_ids
        parts.append(measure(network, batch.to(network.device)))
    order = np.argsort(numbers)
    columns = {name: torch.cat([part[name].cpu() for part in parts])[order] for name in parts[0]}
    sampled, start, chosen = [], 0, set(numbers)
    for treebank in treebanks:
        own = getattr(treebank, split)
        sampled.append(replace(treebank, dev=[s for i, s in enumerate(own, start) if i in chosen]))
        start += len(own)
    sentences = [sentence for treebank in sampled for sentence in treebank.dev]
    heads = list(network.heads)
    constants = entropies(heads, sampled, "dev") | voids(heads, sentences)
    for head in heads if split == "train" else ():  # which the model of H(Y) has seen
        del constants[slack_column(head)]
    return sentences, columns | constants
