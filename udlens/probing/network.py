"""The probes on every layer of a model and of its control, with each target's readout."""

from collections.abc import Callable
from itertools import chain, islice

import torch
from torch import Tensor, nn

from udlens._util.batching import EVALUATION_WORDS
from udlens._util.devices import at_once
from udlens.heads.readouts import Baseline, Correction
from udlens.networks.biaffine import DISTANCE_BUCKETS
from udlens.probing.examples import Labels, LensBatch, LensExamples, readouts_for
from udlens.probing.layers import LayerProbes, LensSizes, ProbeSettings, Vectors
from udlens.treebank.vocabulary import Vocabulary

#: One batch as one model's probes see it: each target's choices.
Reading = list[list[Correction]]


class ModelProbes(nn.Module):
    """The probes on one model's layers. Their outputs are all targets' logits, and then extras."""

    distances: Tensor
    frequencies: Tensor

    def __init__(self, labels: Labels, sizes: LensSizes, settings: ProbeSettings) -> None:
        super().__init__()
        self.readouts = readouts_for(labels)
        self.label_sizes = [len(names) for names in labels.values()]
        extras = [readout.extra_outputs(settings.rank) for readout in self.readouts]
        self._extra_counts = [len(own) for own in extras]
        self.extra_sizes = [len(spread) for spread in chain(*extras)]
        self.spread = torch.cat([torch.zeros(sum(self.label_sizes)), *chain(*extras)])
        targets = torch.eye(len(labels)).repeat(1, 2)
        outputs = torch.tensor(self.label_sizes + [sum(map(len, own)) for own in extras])
        owners = targets.repeat_interleave(outputs, dim=1)
        tuned = settings.tuning_words > 0
        counts = [readout.directions(sizes.directions if tuned else 0) for readout in self.readouts]
        self.linear = LayerProbes(sizes, self.spread, settings.dropout, owners, tuned, counts)
        self.register_buffer("distances", torch.zeros(DISTANCE_BUCKETS))
        self.register_buffer("frequencies", torch.zeros(sum(self.label_sizes)))

    @property
    def _baselines(self) -> list[Baseline]:
        return [Baseline(part, self.distances) for part in self.frequencies.split(self.label_sizes)]

    def fit_baselines(self, train: LensExamples) -> None:
        for readout, baseline, ids in zip(
            self.readouts, self._baselines, train.labels.T, strict=True
        ):
            readout.fit_baseline(baseline, train.heads, ids, train.lengths)

    def forward(self, vectors: Vectors, batch: LensBatch) -> Reading:
        outputs = self.linear(vectors).split(self.label_sizes + self.extra_sizes, dim=2)
        extras = iter(outputs[len(self.readouts) :])
        targets = zip(self.readouts, self._baselines, batch.answers, strict=True)
        return [
            readout.read([outputs[i], *islice(extras, self._extra_counts[i])], baseline, gold)
            for i, (readout, baseline, gold) in enumerate(targets)
        ]

    def right(self, reading: Reading, batch: LensBatch) -> Callable[[], Tensor]:
        """As a readout's, for [target, probe, word]."""
        targets = zip(self.readouts, reading, batch.answers, strict=True)
        pending = [readout.right(choices, gold) for readout, choices, gold in targets]
        return lambda: torch.stack([right() for right in pending])


class LensNetwork(nn.Module):
    """Probes on the trained model, and with `control` on the same model with random weights."""

    #: [model, choice, probe]: the scale that dev chose for each, as a place in `LOGIT_SCALES`.
    logit_scale: Tensor
    #: [target]: the place of the layer that scored best on dev, or -1 before that is known.
    best: Tensor
    #: That of the training data, which every checkpoint of a run records.
    vocabulary: Vocabulary
    #: Whether the source's type vectors are free of context. If not, nothing is said of the word.
    has_types = True

    def __init__(
        self, labels: Labels, sizes: LensSizes, settings: ProbeSettings, control: bool = False
    ) -> None:
        super().__init__()
        self.labels, self.sizes, self.settings = labels, sizes, settings
        self.temperatures: dict[str, list[float]] = {}  # `logit_scale` does their work
        self.trained = ModelProbes(labels, sizes, settings)
        self.control = ModelProbes(labels, sizes, settings) if control else None
        #: The target of each choice.
        self.choices = [r.head.name for r in self.trained.readouts for _ in range(r.choices)]
        shape = (1 + control, len(self.choices), 2 * len(sizes.layers) + 1)
        self.register_buffer("logit_scale", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("best", torch.full((len(labels),), -1))

    @property
    def models(self) -> list[ModelProbes]:
        return [probes for probes in (self.trained, self.control) if probes is not None]

    def calibrate(self, train: LensExamples) -> None:
        for probes, cache in zip(self.models, train.caches, strict=False):
            probes.linear.calibrate(cache)
            probes.fit_baselines(train)

    def forward(self, batch: LensBatch) -> list[Reading]:
        pairs = ((self.trained, batch.inputs.trained), (self.control, batch.inputs.control))
        return [probes(vectors, batch) for probes, vectors in pairs if probes is not None]

    def loss(self, batch: LensBatch) -> Tensor:
        """Summed over words, choices and probes."""
        losses = [choice.loss().sum() for reading in self(batch) for choice in chain(*reading)]
        return torch.stack(losses).sum()

    @property
    def device(self) -> torch.device:
        return self.logit_scale.device

    @property
    def evaluation_words(self) -> int:
        """How many words to score together. Their vectors are copied a few times."""
        each = 3 * len(self.models) * len(self.sizes.layers) * max(self.sizes.widths) * 4
        return min(EVALUATION_WORDS, at_once(each, self.device, cpu_bytes=2**40))
