"""What the probes' outputs mean: for every word, some choices, each corrected from its baseline.

A label target is one choice. The tree is two: the head, by a low-rank bilinear score and a
preference for side and distance; and the relation, linear in the word and its head.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from udlens.heads.baselines import distance_baseline, label_baseline
from udlens.lens.examples import Labels, LensBatch, LensExamples
from udlens.networks.biaffine import DISTANCE_BUCKETS, distance_buckets
from udlens.networks.decoding import decode
from udlens.networks.layout import Layout
from udlens.probes.layers import LayerProbes, LensSizes, ProbeSettings, Vectors
from udlens.treebank.targets import TREE
from udlens.treebank.vocabulary import Vocabulary

_BARRED = -1e9


@dataclass
class Choice:
    target: str
    baseline: Tensor  # [word, option] or [option]
    correction: Tensor  # [probe, word, option]
    gold: Tensor  # [word]; below 0 where there is nothing to learn

    def loss(self, trust: float = 1.0) -> Tensor:
        """[probe, word]: -log p of the gold option, with the correction scaled by `trust`."""
        logits = self.baseline.add(self.correction, alpha=trust)
        gold = self.gold.clamp(min=-1).repeat(len(logits))
        losses = cross_entropy(logits.flatten(0, 1), gold, ignore_index=-1, reduction="none")
        return losses.view(len(logits), -1)


@dataclass
class Reading:
    """One batch as one model's probes see it."""

    choices: list[Choice]
    #: [probe, word, relation]: what a word adds to the relation of each of its dependents.
    as_head: Tensor | None = None
    as_dependent: Tensor | None = None


class ModelProbes(nn.Module):
    """The probes on one model's layers."""

    distances: Tensor
    frequencies: Tensor

    def __init__(self, labels: Labels, sizes: LensSizes, settings: ProbeSettings) -> None:
        super().__init__()
        self.targets = list(labels)
        self.label_sizes = [len(names) for names in labels.values()]
        #: After the labels: a head's key, a dependent's query, its reach, and a head's relations.
        self.tree_sizes = []
        if TREE in labels:
            self.tree_sizes = [settings.rank, settings.rank, DISTANCE_BUCKETS, len(labels[TREE])]
        spread = torch.zeros(sum(self.label_sizes + self.tree_sizes))
        if TREE in labels:  # a product of two zeros would never move
            spread[sum(self.label_sizes) :][: settings.rank] = 1.0
        self.key_scale = settings.rank**-0.5
        self.linear = LayerProbes(sizes, spread, settings.dropout)
        self.register_buffer("distances", torch.zeros(DISTANCE_BUCKETS))
        self.register_buffer("frequencies", torch.zeros(sum(self.label_sizes)))

    def fit_baselines(self, train: LensExamples) -> None:
        parts = self.frequencies.split(self.label_sizes)
        for target, part, ids in zip(self.targets, parts, train.labels.T, strict=True):
            part.copy_(label_baseline(ids[train.heads > 0] if target == TREE else ids, len(part)))
        if TREE in self.targets:
            self.distances.copy_(distance_baseline(train.heads, train.lengths))

    def forward(self, vectors: Vectors, batch: LensBatch) -> Reading:
        outputs = self.linear(vectors).split(self.label_sizes + self.tree_sizes, dim=2)
        baselines = self.frequencies.split(self.label_sizes)
        reading = Reading([])
        for i, target in enumerate(self.targets):
            choice = Choice(target, baselines[i], outputs[i], batch.labels[:, i])
            if target == TREE:
                keys, queries, reach, reading.as_head = outputs[len(self.targets) :]
                reading.as_dependent = outputs[i]
                reading.choices.append(self._heads(keys, queries, reach, batch))
                rows = _head_rows(batch.heads, batch.inputs.layout)
                choice.correction = outputs[i] + reading.as_head.index_select(1, rows)
                choice.gold = choice.gold.masked_fill(batch.heads <= 0, -1)
            reading.choices.append(choice)
        return reading

    def _heads(self, keys: Tensor, queries: Tensor, reach: Tensor, batch: LensBatch) -> Choice:
        """The options are positions. The root has no key, and is scored by reach alone."""
        layout, width = batch.inputs.layout, len(batch.inputs.layout.running) + 1
        own, position = layout.offset + 1, torch.arange(width, device=keys.device)
        products = _padded(queries, layout) @ _padded(keys, layout).transpose(2, 3)
        bilinear = products.flatten(1, 2).index_select(1, layout.owner * width + own)
        buckets = distance_buckets(width, keys.device).t()[own]
        preferred = reach.gather(2, buckets.expand(len(reach), -1, -1))
        barred = (position > layout.sizes[layout.owner, None]) | (position == own[:, None])
        baseline = self.distances[buckets].masked_fill(barred, _BARRED)
        return Choice(TREE, baseline, preferred.add(bilinear, alpha=self.key_scale), batch.heads)

    def right(self, reading: Reading, batch: LensBatch) -> Tensor:
        """[target, probe, word]: whether the likeliest answer is right; for the tree, by LAS."""
        results, choices = [], iter(reading.choices)
        for target, gold in zip(self.targets, batch.labels.t(), strict=True):
            choice = next(choices)
            logits = choice.baseline + choice.correction
            if target != TREE:
                results.append(logits.argmax(2) == gold)
                continue
            assert reading.as_head is not None and reading.as_dependent is not None
            layout = batch.inputs.layout
            arcs = _padded(logits.log_softmax(2), layout).flatten(0, 1).transpose(1, 2)
            heads = decode(arcs, layout.lengths * len(logits)).view(len(logits), -1)
            rows = _head_rows(heads, layout)[:, :, None].expand_as(reading.as_head)
            scores = next(choices).baseline + reading.as_dependent + reading.as_head.gather(1, rows)
            relations = scores.argmax(2).masked_fill(heads == 0, 0)
            results.append((heads == batch.heads) & (relations == gold))
        return torch.stack(results)


def _head_rows(heads: Tensor, layout: Layout) -> Tensor:
    return layout.first[layout.owner] + (heads - 1).clamp(min=0)


def _padded(flat: Tensor, layout: Layout) -> Tensor:
    """[probe, word, ·] to [probe, sentence, position, ·]."""
    count, width = len(layout.lengths), len(layout.running) + 1
    padded = flat.new_zeros(len(flat), count * width, flat.shape[2])
    places = layout.owner * width + layout.offset + 1
    return padded.index_copy_(1, places, flat).unflatten(1, (count, width))


class LensNetwork(nn.Module):
    """Probes on the trained model, and with `control` on the same model with random weights."""

    #: [model, choice, probe]: how far dev bears out each correction, as a place in `TRUSTS`.
    trust: Tensor
    #: [target]: the place of the layer that scored best on dev, or -1 before that is known.
    best: Tensor
    #: That of the training data, which every checkpoint of a run records.
    vocabulary: Vocabulary

    def __init__(
        self, labels: Labels, sizes: LensSizes, settings: ProbeSettings, control: bool = False
    ) -> None:
        super().__init__()
        self.labels, self.sizes, self.settings = labels, sizes, settings
        self.trained = ModelProbes(labels, sizes, settings)
        self.control = ModelProbes(labels, sizes, settings) if control else None
        shape = (1 + control, len(labels) + (TREE in labels), 2 * len(sizes.layers) + 1)
        self.register_buffer("trust", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("best", torch.full((len(labels),), -1))

    def calibrate(self, train: LensExamples) -> None:
        for probes, cache in ((self.trained, train.trained), (self.control, train.control)):
            if probes is not None and cache is not None:
                probes.linear.calibrate(cache)
                probes.fit_baselines(train)

    def forward(self, batch: LensBatch) -> list[Reading]:
        pairs = ((self.trained, batch.inputs.trained), (self.control, batch.inputs.control))
        return [probes(vectors, batch) for probes, vectors in pairs if probes is not None]

    def loss(self, batch: LensBatch) -> Tensor:
        """Summed over words, choices and probes."""
        losses = [choice.loss().sum() for reading in self(batch) for choice in reading.choices]
        return torch.stack(losses).sum()

    @property
    def device(self) -> torch.device:
        return self.trust.device
