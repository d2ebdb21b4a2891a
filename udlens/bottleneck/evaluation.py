"""A bottleneck model's held-out figures: sums for each sentence first, and ratios of them after.

Sums can be gathered from any number of processes, cut by treebank, and resampled by sentence.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udlens._util.staggering import Job, staggered
from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserBatch, ParserExamples
from udlens.entropy import classifier
from udlens.entropy.classifier import Fitting
from udlens.heads import Head
from udlens.heads.calibration import (
    calibration_error,
    confidence,
    gap_column,
    gaps_by_bin,
    sampled,
    temperatures_of,
)
from udlens.networks.matrix_tree import checked_later
from udlens.stats.intervals import ratio_interval
from udlens.stats.limits import possible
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


def reread_column(head: Head) -> str:
    """The losses of a second reader of the tags."""
    return f"reread loss {head.name}"


def chosen_column(head: Head) -> str:
    """The losses of whichever dev chose, of the head and that reader."""
    return f"chosen loss {head.name}"


def measure(network: ParserNetwork, batch: ParserBatch) -> Columns:
    """Scores read the mean or likeliest tag. Information reads a drawn one, which the rate pays."""
    return staggered([measuring(network, batch)])[0]


@torch.no_grad()
def measuring(network: ParserNetwork, batch: ParserBatch) -> Job[Columns]:
    """The same as a job, whose trees are decoded while the device reads the next batch."""
    code, layout = network.encode(batch.inputs), batch.inputs.layout
    likeliest = drawn = network.outputs(network.bottleneck.likeliest(code), layout, decoded=True)
    if bounds := network.bounds(code, batch.inputs):
        drawn = network.outputs(network.sample(code, batch.inputs), layout, decoded=True)
    yield
    return (yield from checked_later(partial(_sums, network, batch, likeliest, drawn, bounds)))


def _sums(
    network: ParserNetwork,
    batch: ParserBatch,
    likeliest: list[Any],
    drawn: list[Any],
    bounds: Mapping[str, Tensor],
) -> Columns:
    layout, by_word = batch.inputs.layout, dict(bounds)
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


def blind_fittings(heads: Sequence[Head], treebanks: Sequence[Treebank]) -> list[Fitting]:
    """What `entropies` will need."""
    trains = [part for t in treebanks for part in (t.train, _quarter(t.train)) if part]
    return [fitting for head in heads for part in trains if (fitting := head.blind_fitting(part))]


def _quarter(train: list[Sentence]) -> list[Sentence]:
    """Of as much of train as the model of H(Y) reads."""
    stride = round(4 * max(1, sum(map(len, train)) / classifier.MAX_WORDS))
    return train[stride - 1 :: stride]


def voids(heads: Sequence[Head], sentences: Sequence[Sentence]) -> Columns:
    """A mark for each score that `summarise` must leave out."""
    scores = (score for head in heads for score in head.void_scores(sentences))
    return {f"void {score}": torch.ones(len(sentences)) for score in scores}


def summarise(heads: Sequence[Head], columns: Mapping[str, Tensor]) -> dict[str, float]:
    """The figures of a split. A head has `h_y` and `i_yt` if its `entropy_column` is there.

    Figures that each head has are the first head's, and with several also stand under each name.
    """
    totals = {name: column.sum().item() for name, column in columns.items()}
    # A KL that is estimated from samples can fall below zero.
    results = {key: max(0.0, totals[key] / totals["words"]) for key in _RATES if key in totals}
    for head in heads:
        if not (counted := totals[f"counted {head.name}"]):
            continue
        scores = (*head.scores, f"{head.score}_sampled")
        kept = (key for key in scores if key in totals and f"void {key}" not in totals)
        results |= {key: totals[key] / counted for key in kept}
        figures = _information_of(head, {name: sums.numpy() for name, sums in columns.items()})
        if gap_column(head.name, 0) in totals:
            figures["calibration_error"] = calibration_error(head.name, totals, counted)
        if head is heads[0]:
            results |= figures
        if len(heads) > 1:
            results |= {f"{key}/{head.name}": value for key, value in figures.items()}
    return possible(results)


def for_information(heads: Sequence[Head], columns: Mapping[str, Tensor]) -> Columns:
    """The few sums from which, with `entropies`, `summarise` gives all that rests on H(Y)."""
    own = (name for head in heads for name in (loss_column(head), f"counted {head.name}"))
    return {name: columns[name].clone() for name in ("words", *_RATES, *own) if name in columns}


def _information_of(head: Head, columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    words, entropy = columns["words"], columns.get(entropy_column(head))
    losses = columns[loss_column(head)]
    results = _difference(words, columns.get(chosen_column(head), losses), entropy)
    if "i_yt" not in results:
        return results
    if (reread := columns.get(reread_column(head))) is not None:
        results["i_yt_parser"] = _difference(words, losses, entropy)["i_yt"]
        results["i_yt_transitions"] = _difference(words, reread, entropy)["i_yt"]
    slack = columns.get(slack_column(head), np.full(len(words), np.nan))
    if (known := (words > 0) & ~np.isnan(slack)).any():
        results["h_y_slack"] = max(0.0, float(slack[known].sum() / words[known].sum()))
    return results


def information(
    words: np.ndarray, losses: np.ndarray, entropies: np.ndarray | None, rate: float = math.inf
) -> dict[str, float]:
    """H(Y|T), H(Y) and I(Y;T) in nats a word, from each sentence's sums and the tags' rate."""
    figures = possible(_difference(words, losses, entropies) | {"i_xt": rate})
    return {key: value for key, value in figures.items() if key != "i_xt"}


def _difference(
    words: np.ndarray, losses: np.ndarray, entropies: np.ndarray | None
) -> dict[str, float]:
    """The same figures before they are held to what is possible.

    Only sentences with an entropy count. The 95% interval is that of a ratio of sums over
    sentences.
    """
    if entropies is None or not (scored := (words > 0) & ~np.isnan(entropies)).any():
        return {"h_y_given_t": float(losses.sum() / words.sum())}
    words, losses, entropies = words[scored], losses[scored], entropies[scored]
    total = words.sum()
    gain, margin = map(float, ratio_interval(entropies - losses, words))
    return {
        "h_y_given_t": float(losses.sum() / total),
        "h_y": float(entropies.sum() / total),
        "i_yt": gain,
        "i_yt_low": gain - margin,
        "i_yt_high": gain + margin,
    }


def measure_split(
    network: ParserNetwork,
    examples: ParserExamples,
    treebanks: Sequence[Treebank],
    split: str,
    max_words: int | None = None,
) -> Columns:
    """The sums of a fixed sample of sentences, for `summarise`.

    `examples` are that split of all `treebanks`, joined. The network must be in evaluation mode.
    """
    columns = measure_sample(network, examples, max_words)
    return columns | sample_entropies(network.heads, examples, treebanks, split, max_words)


def measure_sample(
    network: ParserNetwork, examples: ParserExamples, max_words: int | None = None
) -> Columns:
    """Those of its sums that need no H(Y)."""
    numbers = examples.sampled_ids(max_words)
    batches = (batch.to(network.device) for batch in examples.sample(max_words))
    parts, order = staggered(measuring(network, batch) for batch in batches), np.argsort(numbers)
    table = torch.stack([torch.cat([part[name] for part in parts]).double() for name in parts[0]])
    columns = dict(zip(parts[0], table.cpu()[:, order], strict=True))
    return columns | voids(network.heads, [examples.sentences[i] for i in sorted(numbers)])


def sample_entropies(
    heads: Sequence[Head],
    examples: ParserExamples,
    treebanks: Sequence[Treebank],
    split: str,
    max_words: int | None = None,
) -> Columns:
    """The others, which do not depend on the weights."""
    samples, start, chosen = [], 0, set(examples.sampled_ids(max_words))
    for treebank in treebanks:
        held_out = getattr(treebank, split)
        kept = [sentence for i, sentence in enumerate(held_out, start) if i in chosen]
        samples.append(replace(treebank, dev=kept))
        start += len(held_out)
    columns = entropies(heads, samples, "dev")
    if split == "train":  # which the model of H(Y) has seen
        for head in heads:
            del columns[slack_column(head)]
    return columns
