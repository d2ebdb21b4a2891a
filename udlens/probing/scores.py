"""What all probes get right and what they lose, summed over each sentence.

A probe that is surer than it should be would seem to lose information. So dev sets one number for
each probe and choice, its logit scale, by which the probe's correction to the baseline is
multiplied. At 0 the probe is its baseline.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from udlens._util.batching import EVALUATION_WORDS, length_batches
from udlens._util.errors import UdlensError
from udlens.bottleneck.shared_words import shared
from udlens.heads.readouts import Reading
from udlens.probing.examples import LensBatch, LensExamples
from udlens.probing.network import LensNetwork
from udlens.treebank.targets import TREE
from udlens.treebank.vocabulary import UNANNOTATED

LOGIT_SCALES = (0.0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.15, 1.35, 1.7, 2.5)
#: Nats a word for the median probe. A blind guess loses under 10.
_DIVERGED = 1000


@dataclass
class Tally:
    """Sums over each sentence's words."""

    words: Tensor  # [sentence, target]: how many are scored
    known: Tensor  # [sentence, target]: how many have a loss
    right: Tensor  # [sentence, model, target, probe]
    losses: Tensor  # [sentence, model, choice, probe, logit scale]
    #: [sentence, relation, 1 + probe]: the words of each gold relation, and then how many of them
    #: each layer's probe and the word's get right. The last relation is any that train lacks.
    relations: Tensor
    #: [sentence, target, 1 + layer]: the same for the words that have a vector of their own.
    unshared: Tensor

    @classmethod
    def joined(cls, parts: list[tuple[list[int], "Tally"]]) -> "Tally":
        """Batches, each with its sentences' ids, as one tally in the order of the ids."""
        order = torch.tensor([i for ids, _ in parts for i in ids]).argsort()
        fields = zip(*(vars(tally).values() for _, tally in parts), strict=True)
        return cls(*(torch.cat(own)[order] for own in fields))

    def of(self, sentences: slice) -> "Tally":
        return Tally(*(own[sentences] for own in vars(self).values()))

    def flat(self) -> Tensor:
        """[sentence, count]."""
        return torch.cat([own.flatten(1) for own in vars(self).values()], dim=1)

    @classmethod
    def from_flat(cls, columns: list[Tensor], network: LensNetwork) -> "Tally":
        (models, choices, probes), targets = network.logit_scale.shape, len(network.labels)
        shapes = [[targets], [targets], [models, targets, probes]]
        shapes.append([models, choices, probes, len(LOGIT_SCALES)])
        shapes.append([_relation_count(network), len(network.sizes.layers) + 2])
        shapes.append([targets, len(network.sizes.layers) + 1])
        fields = torch.stack(columns, dim=1).split([*map(math.prod, shapes)], dim=1)
        return cls(*(f.unflatten(1, shape) for f, shape in zip(fields, shapes, strict=True)))

    def best_logit_scale(self) -> Tensor:
        return self.losses.double().sum(0).argmin(-1)


def _relation_count(network: LensNetwork) -> int:
    return len(network.labels.get(TREE, ())) + 1


def scaled_losses(readings: list[Reading]) -> Tensor:
    """[model, choice, probe, logit scale, word]."""
    choices = [choice for reading in readings for choice in reading.choices]
    losses = [torch.stack([choice.loss(scale) for scale in LOGIT_SCALES], 1) for choice in choices]
    return torch.stack(losses).unflatten(0, (len(readings), -1))


def _by_relation(network: LensNetwork, batch: LensBatch, right: Tensor) -> Tensor:
    """[relation, 1 + probe, word], from the trained model's `right` [target, probe, word]."""
    count, layers = _relation_count(network), len(network.sizes.layers)
    if TREE not in network.labels:
        return right.new_zeros(count, layers + 2, right.shape[2])
    tree = list(network.labels).index(TREE)
    gold = batch.labels[:, tree].where(batch.labels[:, tree] >= 0, count - 1)
    annotated = (batch.heads >= 0) & (batch.labels[:, tree] != UNANNOTATED)
    has = (gold == torch.arange(count, device=gold.device)[:, None]) & annotated
    hits = torch.cat([torch.ones_like(right[tree, :1]), right[tree, :layers], right[tree, -1:]])
    return has[:, None] & hits


def _unshared(batch: LensBatch, words: Tensor, right: Tensor) -> Tensor:
    """[target, 1 + layer, word], from `words` [target, word] and the trained model's `right`."""
    vectors, continuing = batch.inputs.trained, batch.inputs.layout.offset[1:] > 0
    scored = (words & ~shared(vectors.tokens.flatten(1), vectors.form_ids, continuing))[:, None]
    return torch.cat([scored, scored & right[:, : vectors.tokens.shape[1]]], dim=1)


@torch.no_grad()
def tally_batch(network: LensNetwork, batch: LensBatch) -> Tally:
    def by_sentence(values: Tensor) -> Tensor:
        return batch.inputs.layout.sum(values.float().movedim(-1, 0)).cpu()

    readings = network(batch)
    right = torch.stack([p.right(r, batch) for p, r in zip(network.models, readings, strict=True)])
    pairs = zip(network.trained.readouts, batch.answers, strict=True)
    words, known = map(torch.stack, zip(*(own.counted(gold) for own, gold in pairs), strict=True))
    parts = _by_relation(network, batch, right[0]), _unshared(batch, words, right[0])
    return Tally(*map(by_sentence, (words, known, right, scaled_losses(readings), *parts)))


def tally(network: LensNetwork, examples: LensExamples) -> Tally:
    batches = length_batches(examples.lengths, EVALUATION_WORDS)
    network.eval()
    return Tally.joined(
        [(ids, tally_batch(network, examples.batch(ids).to(network.device))) for ids in batches]
    )


def choose_on_dev(network: LensNetwork, dev: Tally) -> None:
    """Set the network's logit scales and best layers. Probes that have diverged are refused.

    They would get the scale 0, and so seem to show that the layers hold no information.
    """
    words = dev.known.sum(0).max().clamp(min=1)
    unscaled = dev.losses[..., LOGIT_SCALES.index(1)].double().sum(0) / words
    if not unscaled.isfinite().all() or unscaled.median(-1).values.max() > _DIVERGED:
        raise UdlensError(
            f"the probes have diverged: their loss on dev is {unscaled.max():.3g} nats a word. "
            "Lower --model.learning_rate"
        )
    network.logit_scale.copy_(dev.best_logit_scale())
    network.best.copy_(dev.right[:, 0, :, : len(network.sizes.layers)].sum(0).argmax(1))
