"""The interface between tags and a target.

An *answer* is a matrix of ids, [word, column], whether gold or predicted. Its first columns belong
to the head's factors in turn, each given the ones before it; any others are the head's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.options import Configurable
from udlens.heads.factors import Factor
from udlens.heads.readouts import Readout
from udlens.networks.biaffine import ParserSettings
from udlens.networks.layout import Layout, Movable
from udlens.treebank.sentence import Sentence
from udlens.treebank.vocabulary import Vocabulary

if TYPE_CHECKING:
    from udlens.entropy.classifier import Fitting

#: What a head's `forward` hands to its own `factors` and `decode`.
Output = TypeVar("Output")


@dataclass
class Gold(Movable):
    """The gold answers of a batch, for each head."""

    ids: Tensor  # [word, column], with the heads side by side
    widths: list[int]
    #: For each head, whether some word has no id in its first column. It is known on the host.
    partial: list[bool]

    @property
    def answers(self) -> Sequence[Tensor]:
        return self.ids.split(self.widths, dim=1)


class Head(Configurable, Generic[Output]):
    """Predicts one target from the tags, and from nothing else.

    A subclass takes only options in its constructor, and makes its layers in `build`. `forward`
    may return anything that its own `factors` and `decode` understand.
    """

    #: The target's name, as in `--model.targets`.
    name: str
    #: The scores that `right` gives. The first chooses the best checkpoint.
    scores: tuple[str, ...]
    #: The CoNLL-U columns that `write` changes, and any CoNLL-U Plus ones.
    columns: tuple[int, ...] = ()
    named_columns: tuple[str, ...] = ()
    #: For each factor, the MISC key of its confidence.
    confidence_keys: tuple[str, ...]
    #: What `learn` found. It is set before `build` and `gold`, and goes into the checkpoint.
    labels: list[str]

    @property
    def score(self) -> str:
        return self.scores[0]

    def check(self, sentences: Sequence[Sentence]) -> None:
        """Raise `sentence.error(...)` for annotation that cannot serve as gold."""

    def learn(self, train: Sequence[Sentence], vocabulary: Vocabulary) -> list[str]:
        """The labels to choose from."""
        raise NotImplementedError

    def build(self, input_size: int, settings: ParserSettings) -> None:
        raise NotImplementedError

    def gold(self, sentences: Sequence[Sentence]) -> np.ndarray:
        """The answer of these sentences, with an id below 0 where it is unknown or unseen."""
        raise NotImplementedError

    def forward(self, tags: Tensor, layout: Layout) -> Output:
        raise NotImplementedError

    def factors(self, output: Output, answer: Tensor, layout: Layout) -> list[Factor]:
        raise NotImplementedError

    def decode(self, output: Output, layout: Layout) -> Tensor:
        """The likeliest answer."""
        raise NotImplementedError

    def write(self, sentence: Sentence, answer: Sequence[Sequence[int]]) -> Sentence:
        raise NotImplementedError

    def entropy(self, train: Sequence[Sentence], held_out: Sequence[Sentence]) -> np.ndarray:
        """[sentence]: -log p of each held-out answer, by a word-blind model fitted to `train`.

        Its mean is an upper bound on H(Y). It is NaN for a sentence that the model cannot score.
        """
        raise NotImplementedError

    def blind_fitting(self, train: Sequence[Sentence]) -> "Fitting | None":
        """What `entropy` would have to fit, if another process can do that ahead of time."""
        return None

    def loss(self, output: Output, gold: Tensor, layout: Layout, partial: bool) -> Tensor:
        """[sentence]: what training minimises."""
        return torch.stack([factor.loss() for factor in self.factors(output, gold, layout)]).sum(0)

    def begin_decoding(self, output: Output, layout: Layout) -> None:
        """Start whatever part of `decode` is done on the host, while the device works on."""

    def right(self, predicted: Tensor, gold: Tensor) -> dict[str, Tensor]:
        """[word] for each of `scores`."""
        return {self.score: (predicted == gold).all(1)}

    def lens_readout(self) -> Readout:
        """How the lens's linear probes predict this target."""
        return Readout(self)

    def void_scores(self, sentences: Sequence[Sentence]) -> Sequence[str]:
        """The scores that would say nothing of this gold, and are left out."""
        return ()

    def counted(self, gold: Tensor) -> Tensor:
        """[word]: whether a word counts in the scores."""
        return torch.ones_like(gold[:, 0], dtype=torch.bool)


def named_columns(heads: Sequence[Head]) -> list[str]:
    """The columns beyond the usual ten that these heads read."""
    return [name for head in heads for name in head.named_columns]
