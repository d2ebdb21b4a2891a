"""What all probes get right and what they lose, summed over each sentence.

A probe that is surer than it should be would seem to lose information. So dev sets one number for
each probe and choice, its logit scale, by which the probe's correction to the baseline is
multiplied. At 0 the probe is its baseline.
"""

from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from udlens._util.batching import length_batches
from udlens._util.errors import UdlensError
from udlens._util.staggering import Job, staggered
from udlens.bottleneck.shared_words import shared
from udlens.probing.examples import LensBatch, LensExamples
from udlens.probing.network import LensNetwork, Reading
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
    def joined(cls, batches: list[list[int]], parts: list["Tally"]) -> "Tally":
        """Those of some batches of sentences, as one tally on the host in the order of the ids."""
        order = torch.tensor([*chain(*batches)]).argsort()
        fields = zip(*(vars(tally).values() for tally in parts), strict=True)
        return cls(*(torch.cat(own).cpu()[order] for own in fields))

    def of(self, sentences: slice) -> "Tally":
        return Tally(*(own[sentences] for own in vars(self).values()))

    def best_logit_scale(self) -> Tensor:
        return self.losses.double().sum(0).argmin(-1)


def _relation_count(network: LensNetwork) -> int:
    return len(network.labels.get(TREE, ())) + 1


def scaled_losses(readings: list[Reading]) -> Tensor:
    """[model, choice, probe, logit scale, word]."""
    choices = [choice for reading in readings for choice in chain(*reading)]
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


def _unshared(words: Tensor, alike: Tensor, right: Tensor) -> Tensor:
    """[target, 1 + layer, word], from `words` [target, word] and the layers' `right`."""
    scored = (words & ~alike)[:, None]
    return torch.cat([scored, scored & right], dim=1)


@torch.no_grad()
def tally_batch(network: LensNetwork, batch: LensBatch) -> Job[Tally]:
    """On the network's device. The host decodes the trees between this job's two turns."""
    layout, vectors = batch.inputs.layout, batch.inputs.trained

    def by_sentence(values: Tensor) -> Tensor:
        return layout.sum(values.float().movedim(-1, 0))

    readings = network(batch)
    pending = [p.right(r, batch) for p, r in zip(network.models, readings, strict=True)]
    losses = scaled_losses(readings)
    del readings
    alike = shared(vectors.tokens.flatten(1), vectors.form_ids, layout.offset[1:] > 0)
    yield
    right = torch.stack([decoded() for decoded in pending])
    pairs = zip(network.trained.readouts, batch.answers, strict=True)
    words, known = map(torch.stack, zip(*(own.counted(gold) for own, gold in pairs), strict=True))
    relations = _by_relation(network, batch, right[0])
    unshared = _unshared(words, alike, right[0, :, : len(network.sizes.layers)])
    return Tally(*map(by_sentence, (words, known, right, losses, relations, unshared)))


def tally(network: LensNetwork, examples: LensExamples) -> Tally:
    batches = length_batches(examples.lengths, network.eval().evaluation_words)
    jobs = (tally_batch(network, examples.batch(ids).to(network.device)) for ids in batches)
    return Tally.joined(batches, staggered(jobs))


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
