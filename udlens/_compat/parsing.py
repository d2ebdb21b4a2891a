"""Released members of the parser's network, module and data, which udlens no longer calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.policy import TargetRate, policy_for
from udlens.data.needs import Needs
from udlens.networks.biaffine import Scores
from udlens.networks.decoding import decode
from udlens.networks.layout import Layout
from udlens.storage.checkpoint import Checkpoint


class Encoder(Protocol):
    """What fine-tuning needs of an embedding source."""

    @property
    def network(self) -> nn.Module: ...
    def token_vectors(self, sentences: Sequence[Sequence[str]]) -> Tensor: ...


@dataclass
class Parse:
    scores: Scores
    heads: Tensor  # [word]
    relations: Tensor  # [word]; void where the head is the root


def parse(self: ParserNetwork, tags: Tensor, layout: Layout) -> Parse:
    scores = self.score(tags, layout)
    heads = decode(scores.arcs, layout.lengths)
    return Parse(scores, heads, self.parser.labels(scores, heads, layout).argmax(1))


def _target(module: Any) -> TargetRate | None:
    return module.beta_policy if isinstance(module.beta_policy, TargetRate) else None


def _set_target(module: Any, target: TargetRate | None) -> None:
    given = module.beta, module.gamma, module.beta_warmup
    module.beta_policy = target or policy_for(module.bottleneck)
    module.beta, module.gamma, module.beta_warmup = given


target = property(_target, _set_target)


def adopt(self: Any, checkpoint: Checkpoint, training: bool = False) -> None:
    """Have a DataModule use a checkpoint's vocabularies, whatever its treebank holds."""
    self.serve(Needs.of(checkpoint), training)
