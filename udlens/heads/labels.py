"""One label a word as a target."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.transfers import to_device
from udlens.heads.base import Head
from udlens.heads.factors import Choice, Factor
from udlens.heads.readouts import Readout
from udlens.networks.biaffine import ParserSettings
from udlens.networks.dropout import dropout
from udlens.networks.layout import Layout
from udlens.networks.lstm import BiLSTM
from udlens.treebank.scoring import has_ufeats, universal_features
from udlens.treebank.sentence import Sentence
from udlens.treebank.targets import Target
from udlens.treebank.vocabulary import (
    ABSENT,
    UNANNOTATED,
    Vocabulary,
    attribute_of,
    label_ids,
    learnable_features,
    split_features,
)

if TYPE_CHECKING:
    from udlens.entropy.classifier import Fitting

#: Of whole FEATS cells, of which a richly inflected language has thousands.
MAX_CLASSES = 5000
#: In a FEATS label, it stands for any value of an attribute that holds identifiers.
_ANY = "=*"


class LabelHead(Head[Tensor]):
    """A softmax for each word, over its tag and a BiLSTM's view of the others.

    A whole FEATS cell is one label, whose score adds up those of its entries and one of its own,
    so rare cells learn from common ones. Its answer has a second column, as UFeats compares it.

    Args:
        target: upos, xpos, feats, feats:NAME, deprel, misc:KEY or column:NAME.
        lstm_layers: With 0, a word's label is read from its own tag alone.
    """

    def __init__(self, target: str = "upos", lstm_layers: int = 1) -> None:
        super().__init__()
        require_at_least(0, lstm_layers=lstm_layers)
        self.target, self.lstm_layers = Target.named(target), lstm_layers
        self.name = target
        if self.target.kind == "column":
            self.named_columns = (self.target.key,)
        else:
            self.columns = (self.target.column,)
        self._whole_cells = target == "feats"
        self.scores = (target, "ufeats") if self._whole_cells else (target,)
        title = re.sub(r"\W", "", self.target.key or self.target.kind.capitalize())
        self.confidence_keys = (f"{title}Prob",)

    def read(self, sentence: Sentence) -> list[str | None]:
        """Each word's label, or None where it has none."""
        return self.target.read(sentence)

    def check(self, sentences: Sequence[Sentence]) -> None:
        self.target.check(sentences)

    def learn(self, train: Sequence[Sentence], vocabulary: Vocabulary) -> list[str]:
        return self._labels_in(train, mask_identifiers=self._whole_cells)

    def lens_readout(self) -> Readout:
        return _LabelReadout(self)

    def _labels_in(self, train: Sequence[Sentence], mask_identifiers: bool) -> list[str]:
        labels = sorted({label for s in train for label in self.read(s) if label is not None})
        if mask_identifiers:
            labels = sorted({*_masked(labels, learnable_features(labels)[1])})
        if len(labels) < 2:
            self.target.check_present(train)
            raise UdlensError(
                f"{self.name} is {labels[0] if labels else '_'} on every word of "
                f"{train[0].source}, so there is nothing to learn; check the target's name, "
                f"since a model needs two or more values of {self.name}"
            )
        if len(labels) > MAX_CLASSES:
            raise UdlensError(
                f"{self.name} has {len(labels)} values in {train[0].source}, and the limit is "
                f"{MAX_CLASSES}; choose a target that holds no identifiers"
            )
        return labels

    def build(self, input_size: int, settings: ParserSettings) -> None:
        self.rate, width = settings.dropout, 2 * settings.lstm_units
        self.direct = nn.Linear(input_size, width)
        if self.lstm_layers:
            self.lstm = BiLSTM(
                input_size, settings.lstm_units, self.lstm_layers, self.rate, settings.tag_dropout
            )
        self.output = nn.Linear(width, len(self.labels))
        if self._whole_cells:
            cells = [set(split_features(label)) for label in self.labels]
            entries = sorted(set().union(*cells))
            self.entries = nn.Linear(width, len(entries), bias=False)
            members = [[float(entry in cell) for cell in cells] for entry in entries]
            self.register_buffer("members", torch.tensor(members), persistent=False)

    def forward(self, tags: Tensor, layout: Layout) -> Tensor:
        states = nn.functional.leaky_relu(self.direct(tags), 0.1)
        if self.lstm_layers:
            states = states + self.lstm(tags, layout)[-1]
        states = dropout(states, self.rate, self.training)
        if self._whole_cells:
            return self.output(states) + self.entries(states) @ self.get_buffer("members")
        return self.output(states)

    def _answer(self, values: Sequence[str]) -> np.ndarray:
        columns = [label_ids(self.labels, values)]
        if self._whole_cells:
            universal = {
                cell: "|".join(universal_features(cell)) for cell in {*self.labels, *values}
            }
            known = [universal[label] for label in self.labels]
            columns.append(label_ids(known, (universal[value] for value in values)))
        return np.column_stack(columns)

    def gold(self, sentences: Sequence[Sentence]) -> np.ndarray:
        values = [label or "" for s in sentences for label in self.read(s)]
        if self._whole_cells:
            entries = {entry for label in self.labels for entry in split_features(label)}
            values = _masked(values, {attribute_of(e) for e in entries if e.endswith(_ANY)})
        return np.where((np.array(values) == "")[:, None], UNANNOTATED, self._answer(values))

    def factors(self, output: Tensor, answer: Tensor, layout: Layout) -> list[Factor]:
        return [Choice(output, answer[:, 0], layout)]

    def decode(self, output: Tensor, layout: Layout) -> Tensor:
        return to_device(self._answer(self.labels), output.device)[output.argmax(1)]

    def right(self, predicted: Tensor, gold: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.scores, (predicted == gold).unbind(1), strict=True))

    def counted(self, gold: Tensor) -> Tensor:
        return gold[:, 0] != UNANNOTATED

    def void_scores(self, sentences: Sequence[Sentence]) -> Sequence[str]:
        return ["ufeats"] if self._whole_cells and not has_ufeats(sentences) else []

    def write(self, sentence: Sentence, answer: Sequence[Sequence[int]]) -> Sentence:
        values = [self.labels[row[0]] for row in answer]
        if self._whole_cells:
            kept = ([e for e in split_features(v) if not e.endswith(_ANY)] for v in values)
            values = ["|".join(entries) or ABSENT for entries in kept]
        return self.target.write(sentence, values)

    def entropy(self, train: Sequence[Sentence], held_out: Sequence[Sentence]) -> np.ndarray:
        from udlens.entropy import label_model

        return label_model(label_sequences(self, train)).loss(label_sequences(self, held_out))

    def blind_fitting(self, train: Sequence[Sentence]) -> "Fitting":
        from udlens.entropy import label_model

        return label_model(label_sequences(self, train)).fitting


def label_sequences(head: LabelHead, sentences: Sequence[Sentence]) -> list[list[int]]:
    """The ids of each sentence's gold labels."""
    ends = np.cumsum([len(sentence) for sentence in sentences])
    return [part.tolist() for part in np.split(head.gold(sentences)[:, 0], ends)[:-1]]


class _LabelReadout(Readout):
    head: LabelHead

    def learn(self, train: Sequence[Sentence]) -> list[str]:
        """The lens probes for FEATS cells as they are written."""
        return self.head._labels_in(train, mask_identifiers=False)

    def values(self, sentences: Sequence[Sentence]) -> list[str]:
        return [label for s in sentences for label in self.head.read(s) if label is not None]


def _masked(cells: list[str], attributes: Collection[str]) -> list[str]:
    """FEATS cells without the values of some attributes."""

    def mask(entry: str) -> str:
        return attribute_of(entry) + _ANY if attribute_of(entry) in attributes else entry

    return ["|".join(map(mask, cell.split("|"))) for cell in cells] if attributes else cells
