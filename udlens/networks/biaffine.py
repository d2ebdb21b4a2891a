"""q(y|t): a BiLSTM over the tags, with biaffine arcs and labels."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from udlens._util.errors import require_at_least, require_fraction
from udlens.networks.dropout import dropout
from udlens.networks.layout import Layout
from udlens.networks.lstm import BiLSTM
from udlens.networks.matrix_tree import log_partition, log_probability

_DISTANCE_STEPS = (1, 2, 3, 4, 5, 7, 10, 14, 20, 30)
DISTANCE_BUCKETS = 2 * len(_DISTANCE_STEPS) + 1


@dataclass(frozen=True)
class ParserSettings:
    """The sizes and dropout rates from which every head builds its layers."""

    lstm_units: int = 200
    lstm_layers: int = 2
    arc_size: int = 200
    label_size: int = 64
    dropout: float = 0.33
    input_dropout: float = 0.3
    tag_dropout: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(
            1,
            lstm_units=self.lstm_units,
            lstm_layers=self.lstm_layers,
            arc_size=self.arc_size,
            label_size=self.label_size,
        )
        require_fraction(
            dropout=self.dropout, input_dropout=self.input_dropout, tag_dropout=self.tag_dropout
        )


@dataclass
class Scores:
    arcs: Tensor  # [sentence, head position, dependent position]
    as_head: Tensor  # [word, feature], for labels
    as_dependent: Tensor
    #: Once the search for the best trees has begun: what gives each word's head.
    best_heads: Callable[[], Tensor] | None = None


def distance_buckets(width: int, device: torch.device | None = None) -> Tensor:
    """[head position, dependent position]: 0 for the root, otherwise by side and distance."""
    position = torch.arange(width, device=device)
    distance = position[:, None] - position
    size = sum((distance.abs() >= step for step in _DISTANCE_STEPS), torch.zeros_like(distance))
    return (size + len(_DISTANCE_STEPS) * (distance > 0)) * (position > 0)[:, None]


class BiaffineParser(nn.Module):
    def __init__(self, input_size: int, relation_count: int, settings: ParserSettings) -> None:
        super().__init__()
        self.rate = settings.dropout
        units, layers = settings.lstm_units, settings.lstm_layers
        self.lstm = BiLSTM(input_size, units, layers, self.rate, settings.tag_dropout)
        self.sizes = [settings.arc_size] * 2 + [settings.label_size] * 2
        self.roles = nn.Linear(2 * units, sum(self.sizes))
        # A dependent asks for a kind of head, and for a side and distance.
        self.query = nn.Linear(settings.arc_size, settings.arc_size + DISTANCE_BUCKETS)
        self.root = nn.Parameter(torch.randn(settings.arc_size) * 0.1)
        width = settings.label_size + 1  # the axes: dependent's feature, head's feature, relation
        self.label = nn.Parameter(torch.zeros(width, width, relation_count))
        nn.init.zeros_(self.query.weight)
        nn.init.zeros_(self.query.bias)

    def forward(self, tags: Tensor, layout: Layout) -> Scores:
        states = dropout(self.lstm(tags, layout)[-1], self.rate, self.training)
        roles = dropout(leaky_relu(self.roles(states), 0.1), self.rate, self.training)
        heads, dependents, as_head, as_dependent = roles.split(self.sizes, dim=1)
        asked = layout.pad(self.query(dependents))
        query, reach = asked.split([self.sizes[0], DISTANCE_BUCKETS], dim=2)
        heads = layout.pad(heads)
        heads[:, 0] = self.root
        buckets = distance_buckets(heads.shape[1], heads.device).expand(len(heads), -1, -1)
        arcs = heads @ query.transpose(1, 2) + reach.transpose(1, 2).gather(1, buckets)
        return Scores(arcs.float(), as_head, as_dependent)

    def labels(self, scores: Scores, heads: Tensor, layout: Layout) -> Tensor:
        """[word, relation]: log-probabilities given each word's head. Void under the root."""
        head = pad(scores.as_head.index_select(0, layout.rows_of(heads)), (0, 1), value=1.0)
        dependent = pad(scores.as_dependent, (0, 1), value=1.0)
        asked = (dependent @ self.label.flatten(1)).unflatten(1, self.label.shape[1:])
        return (head[:, None] @ asked)[:, 0].float().log_softmax(1)

    def loss(
        self,
        scores: Scores,
        heads: Tensor,
        relations: Tensor,
        layout: Layout,
        tree: bool = True,
        partial: bool = False,
    ) -> Tensor:
        """[sentence]: -log q of the gold tree, normalised over trees or else word by word.

        The root's label is certain, and unseen labels (below 0) stay out. With `partial`, a head
        below 0 is unknown: the loss sums over that word's heads, and over its labels too.
        """
        labels = self.labels(scores, heads, layout)
        chosen = labels.gather(1, relations.clamp(min=0)[:, None])[:, 0]
        label_loss = -layout.sum(chosen.double() * ((relations >= 0) & (heads > 0)))
        if tree and partial:
            known = layout.pad(heads + 1) - 1
            return label_loss - log_probability(scores.arcs, layout.sizes, known)
        gold = scores.arcs[layout.owner, heads.clamp(min=0), layout.offset + 1].double()
        if tree:
            return label_loss + log_partition(scores.arcs, layout.sizes) - layout.sum(gold)
        position = torch.arange(scores.arcs.shape[1], device=heads.device)
        padding = position > layout.sizes[layout.owner, None]
        itself = position == layout.offset[:, None] + 1
        candidates = layout.unpad(scores.arcs.transpose(1, 2))
        normaliser = candidates.masked_fill(padding | itself, -torch.inf).logsumexp(1)
        return label_loss + layout.sum((normaliser - gold) * (heads >= 0))
