"""Gold labels and every layer's vectors, prepared once and then selected by batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.data.examples import Batch, Examples
from udlens.heads import head_for
from udlens.heads.readouts import Answer, Readout
from udlens.networks.layout import Layout, Movable
from udlens.probing.layers import Vectors
from udlens.store.vectors import StoredVectors
from udlens.treebank.sentence import Sentence
from udlens.treebank.targets import TREE

#: Each target's labels, in the order of the targets. The tree's are relations, the root's first.
Labels = dict[str, list[str]]

DEFAULT_TARGETS = (TREE, "upos")
MAX_WORDS, MAX_DEV_WORDS = 50_000, 20_000


@dataclass
class LensInput(Movable):
    layout: Layout
    trained: Vectors
    control: Vectors | None


@dataclass
class LensBatch(Batch):
    inputs: LensInput
    heads: Tensor  # [word]; below 0 where unknown
    labels: Tensor  # [word, target]; below 0 where not annotated, or not seen in train

    @property
    def answers(self) -> list[Answer]:
        """Each target's gold."""
        return [Answer(self.heads, labels, self.inputs.layout) for labels in self.labels.unbind(1)]


def labels_of(train: Sequence[Sentence], targets: Sequence[str]) -> Labels:
    return {target: head_for(target).lens_readout().learn(train) for target in targets}


def readouts_for(labels: Labels) -> list[Readout]:
    heads = [head_for(target) for target in labels]
    for head in heads:
        head.labels = labels[head.name]
    return [head.lens_readout() for head in heads]


class LensExamples(Examples[LensBatch]):
    def __init__(
        self,
        sentences: Sequence[Sentence],
        labels: Labels,
        trained: StoredVectors,
        control: StoredVectors | None = None,
    ) -> None:
        super().__init__(sentences)
        self.trained, self.control = trained, control
        self.caches = [trained, control] if control else [trained]
        heads, ids = zip(
            *(readout.gold(sentences) for readout in readouts_for(labels)), strict=True
        )
        # Only the tree gives heads. To any other target they are unknown, which is below 0.
        self.heads, self.labels = np.max(heads, axis=0), np.column_stack(ids)

    @property
    def on_device(self) -> bool:
        return self.trained.tokens.device.type != "cpu"

    def answers(self, ids: list[int], device: torch.device) -> tuple[np.ndarray, list[Answer]]:
        """The numbers of some sentences' words, and each target's gold, with no vector read."""
        layout, words = self._words(ids)
        heads, labels = (to_device(own[words], device) for own in (self.heads, self.labels))
        layout = layout.to(device)
        return words, [Answer(heads, own, layout) for own in labels.unbind(1)]

    def batch(self, sentence_ids: list[int], with_layers: bool = True) -> LensBatch:
        layout, words = self._words(sentence_ids)
        control = _select(self.control, words, with_layers) if self.control else None
        return LensBatch(
            LensInput(layout, _select(self.trained, words, with_layers), control),
            torch.from_numpy(self.heads[words]),
            torch.from_numpy(self.labels[words]),
            sentence_ids=sentence_ids,
        )


def _select(cache: StoredVectors, words: np.ndarray, with_layers: bool) -> Vectors:
    forms, form_ids = np.unique(cache.type_ids[words], return_inverse=True)
    tokens = cache.tokens.rows(words) if with_layers else torch.empty(0)
    return Vectors(tokens, cache.types.rows(forms), torch.from_numpy(form_ids))
