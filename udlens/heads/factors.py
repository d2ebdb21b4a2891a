"""A head's q(y|t) is a product of factors, each with a temperature of its own.

A factor is made for one answer: the gold one for a loss, the predicted one for a confidence.
"""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from udlens.networks.layout import Layout
from udlens.networks.matrix_tree import arc_marginals, log_probability


class Factor(Protocol):
    """One part of a head's probability, such as that of the arcs or of their labels."""

    def loss(self, temperature: float = 1.0) -> Tensor:
        """[sentence]: -log q of the answer."""

    def probability(self, temperature: float = 1.0) -> Tensor:
        """[word]: the marginal probability of each word's part of the answer."""


@dataclass
class Choice:
    """A softmax for each word. An id below 0 is certain or unknown, and costs nothing."""

    logits: Tensor  # [word, label]
    ids: Tensor  # [word]
    layout: Layout

    def _picked(self, temperature: float) -> Tensor:
        logits = self.logits.float()
        log_probabilities = (logits / temperature).log_softmax(1)
        return log_probabilities.gather(1, self.ids.clamp(min=0)[:, None])[:, 0] * (self.ids >= 0)

    def loss(self, temperature: float = 1.0) -> Tensor:
        return -self.layout.sum(self._picked(temperature).double())

    def probability(self, temperature: float = 1.0) -> Tensor:
        return self._picked(temperature).exp()


@dataclass
class Arcs:
    """A distribution over single-root trees. A head below 0 is unknown, and is summed over."""

    scores: Tensor  # [sentence, head position, dependent position]
    heads: Tensor  # [word]
    layout: Layout

    def loss(self, temperature: float = 1.0) -> Tensor:
        known = self.layout.pad(self.heads + 1) - 1
        return -log_probability(self.scores / temperature, self.layout.sizes, known)

    def probability(self, temperature: float = 1.0) -> Tensor:
        marginals = arc_marginals(self.scores / temperature, self.layout.sizes)
        return marginals[self.layout.owner, self.heads, self.layout.offset + 1].float()
