"""What tags that were made for one target keep of another.

A new, small head learns the other target from frozen, drawn tags. Its held-out cross-entropy
bounds H(Y|T) from above. H(Y) is an upper bound too, so the share that it recovers is an estimate.
Tags that were made for another target may say little of this one, and a head's bound is then
loose. So the word-blind model reads them too, and the tighter bound stands.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens._util.devices import own_random_state
from udlens._util.fitting import Best, falling_over, fit, trainable
from udlens.bottleneck.evaluation import information
from udlens.bottleneck.tags import TaggedWords
from udlens.bottleneck.transition_bound import TagReader, tighter_on_dev
from udlens.heads import Head, head_for
from udlens.heads.calibration import best_temperatures
from udlens.networks.biaffine import ParserSettings
from udlens.networks.layout import Layout
from udlens.probes.classifiers import scaler
from udlens.treebank import Sentence, Treebank
from udlens.treebank.vocabulary import Vocabulary

_SETTINGS = ParserSettings(lstm_units=64, lstm_layers=1, arc_size=64, label_size=32, dropout=0.2)
_STEP_WORDS = 250
_LEARNING_RATE = 0.008
#: One batch in so many is held out of the fit, to choose its epoch.
_HELD_OUT = 10


@dataclass(frozen=True)
class TransferResult:
    """What a bottleneck's tags keep of a target."""

    score: float
    #: The score of the same head with no tags to read.
    baseline: float
    #: The share of the target's H(Y) that the tags give, or NaN where there is no H(Y).
    share: float


@dataclass
class _Batch:
    sentence_ids: list[int]
    tags: Tensor
    gold: Tensor
    layout: Layout


def transfer_probe(
    target: str, train: TaggedWords, held_out: TaggedWords, treebank: Treebank, epochs: int = 8
) -> TransferResult:
    """Train a small head for `target` on the tags of `train`, and score it on `held_out`.

    `train` may be a sample of the treebank's, to all of which H(Y) is fitted.
    """
    head, whole_train = head_for(target), treebank.train
    head.check(whole_train)
    head.check(held_out.sentences)
    head.labels = head.learn(whole_train, Vocabulary.of(whole_train))
    width = train.sampled.shape[1]
    scaled = scaler(train.sampled, variance=width)
    scores = []
    for gain, own_epochs in ((0.0, max(1, epochs // 3)), (1.0, epochs)):  # the baseline first
        with trainable(), own_random_state(0):
            fitted, scored = (
                _batches(head, words.sentences, gain * scaled(words.sampled), budget)
                for words, budget in ((train, _STEP_WORDS), (held_out, EVALUATION_WORDS))
            )
            head.build(width, _SETTINGS)
            _fit(head, fitted, own_epochs)
        scores.append(_score(head, scored))
    losses = _losses(head, scored)
    reread = TagReader(head, [treebank], train).loss(held_out.sentences, held_out)
    losses = reread if tighter_on_dev(losses, reread) else losses
    lengths = np.array([len(sentence) for sentence in held_out.sentences])
    entropies = head.entropy(whole_train, held_out.sentences)
    figures = information(lengths, losses, entropies, held_out.rate)
    share = figures["i_yt"] / figures["h_y"] if figures.get("h_y") else float("nan")
    return TransferResult(scores[1], scores[0], share)


def _batches(
    head: Head, sentences: Sequence[Sentence], tags: np.ndarray, budget: int
) -> list[_Batch]:
    lengths = [len(sentence) for sentence in sentences]
    by_sentence = torch.from_numpy(tags).float().split(lengths)
    gold = torch.from_numpy(head.gold(sentences)).long().split(lengths)
    return [
        _Batch(
            ids,
            torch.cat([by_sentence[i] for i in ids]),
            torch.cat([gold[i] for i in ids]),
            Layout.of([lengths[i] for i in ids]),
        )
        for ids in length_batches(lengths, budget)
    ]


def _fit(head: Head, batches: list[_Batch], epochs: int) -> None:
    """Keep the best epoch. Where tags say little of a target, later ones only memorise train."""
    held = slice(_HELD_OUT // 2, None, _HELD_OUT)
    checked, fitted = batches[held], batches.copy()
    del fitted[held]
    best = Best(head.parameters())

    def loss(batch: _Batch) -> Tensor:
        output, partial = head.train()(batch.tags, batch.layout), bool((batch.gold[:, 0] < 0).any())
        return head.loss(output, batch.gold, batch.layout, partial).sum() / len(batch.tags)

    def check() -> None:
        if checked:
            best.offer(_losses(head, checked).sum())

    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, (0.9, 0.9), fused=True)
    shuffles = ([fitted[i] for i in torch.randperm(len(fitted))] for _ in range(epochs))
    fit(optimizer, loss, shuffles, falling_over(epochs * len(fitted)), after_epoch=check)
    best.restore()


@torch.no_grad()
def _score(head: Head, batches: list[_Batch]) -> float:
    """The head's headline score."""
    right, counted = 0, 0
    for batch in batches:
        output = head.eval()(batch.tags, batch.layout)
        right += int(head.right(head.decode(output, batch.layout), batch.gold)[head.score].sum())
        counted += int(head.counted(batch.gold).sum())
    return right / max(1, counted)


@torch.no_grad()
def _losses(head: Head, batches: list[_Batch]) -> np.ndarray:
    """Each sentence's cross-entropy at the best temperatures."""
    head.eval()
    factors = [head.factors(head(b.tags, b.layout), b.gold, b.layout) for b in batches]
    order = [i for batch in batches for i in batch.sentence_ids]
    losses = np.zeros(max(order) + 1)
    for by_batch in zip(*factors, strict=True):
        (temperature,) = best_temperatures([[factor.loss for factor in by_batch]])
        losses[order] += torch.cat([factor.loss(temperature) for factor in by_batch]).numpy()
    return losses
