"""A prior over a sentence's tags in order, for a tighter bound on their rate.

Any normalised r bounds I(X;T). The bottleneck's own is the same at every position, and so pays
again for what the earlier tags have told. Here an LSTM reads those, and corrects that r.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from udlens._util.devices import own_random_state
from udlens._util.fitting import Best, falling_over, fit
from udlens.bottleneck.base import Code
from udlens.bottleneck.mixture import Mixture
from udlens.bottleneck.variational import VariationalBottleneck
from udlens.networks.dropout import dropout
from udlens.networks.layout import Layout
from udlens.networks.lstm import Direction, run_directions

_UNITS = 96
_DROPOUT = 0.2
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1
_MAX_EPOCHS, _MAX_STEPS = 12, 500
#: One batch in so many is held out of the fit, to choose its epoch.
_HELD_OUT = 10
#: It is told how many words are left, up to this many. Lengths are given, as they are in H(Y).
_LEFT = 4


@dataclass
class Encoded:
    """A batch of sentences under the frozen encoder, at each of the bottleneck's `each_setting`."""

    codes: list[Code]
    layout: Layout


class _Corrector(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lstm, self.output = Direction(inputs, _UNITS, False), nn.Linear(_UNITS, outputs)
        for weights in self.output.parameters():  # so that it starts as r itself
            nn.init.zeros_(weights)

    def forward(self, bottleneck: VariationalBottleneck, code: Code, layout: Layout) -> Tensor:
        """[word]: the KL from p to the prior, given the tags that `code.noise` draws before it."""
        with torch.no_grad():
            marginal, inputs = bottleneck.marginal(), _inputs(bottleneck, code, layout)
        (states,) = run_directions([self.lstm], [dropout(inputs, _DROPOUT, self.training)], layout)
        corrections = self.output(dropout(states, _DROPOUT, self.training))
        return bottleneck.kl(code, _corrected(marginal, corrections))


def _inputs(bottleneck: VariationalBottleneck, code: Code, layout: Layout) -> Tensor:
    """[word, feature]: the tag before each word as the heads read it, and the words left."""
    assert code.noise is not None
    tags = bottleneck.embed(bottleneck.sample(code, code.noise))
    before = pad(tags[:-1], (0, 0, 1, 0)) * (layout.offset > 0)[:, None]
    left = layout.sizes[layout.owner] - 1 - layout.offset
    return torch.cat([before, left[:, None] == torch.arange(_LEFT, device=left.device)], dim=1)


def _width(marginal: Code) -> int:
    if isinstance(marginal, Mixture):
        return marginal.log_weights.shape[1]
    return marginal.value.shape[1] * (1 if marginal.scale is None else 2)


def _corrected(marginal: Code, corrections: Tensor) -> Code:
    """Other weights for a mixture's parts or for discrete tags, or a Gaussian moved and scaled."""
    if isinstance(marginal, Mixture):
        return Mixture.of(marginal.log_weights + corrections, marginal.shared)
    if marginal.scale is None:
        return Code((marginal.value + corrections).log_softmax(1))
    shift, log_gain = (corrections / 4).chunk(2, dim=1)
    return Code(marginal.value + marginal.scale * shift, marginal.scale * log_gain.exp())


class SequencePrior:
    """No module, since it is fitted to finished weights and a checkpoint need not have one."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = dict(weights)
        sizes = weights["lstm.lstm.weight_ih_l0"].shape[1], len(weights["output.bias"])
        with own_random_state():
            self._corrector = _Corrector(*sizes).eval().requires_grad_(False)
        self._corrector.load_state_dict(weights)

    def rates(self, bottleneck: VariationalBottleneck, code: Code, layout: Layout) -> Tensor:
        """[word], in nats. `code` must have its noise."""
        return self._corrector.to(code.value.device)(bottleneck, code, layout)

    @classmethod
    def fit(cls, bottleneck: VariationalBottleneck, batches: Sequence[Encoded]) -> "SequencePrior":
        """Call it where weights are `trainable`. Every step draws its tags afresh."""
        held = slice(min(_HELD_OUT // 2, len(batches) - 1), None, _HELD_OUT)
        checked, fitted = batches[held], list(batches)
        del fitted[held]
        code, layout = batches[0].codes[0], batches[0].layout
        epochs = min(_MAX_EPOCHS, math.ceil(_MAX_STEPS / len(fitted))) if fitted else 0
        settings = chain.from_iterable(bottleneck.each_setting() for _ in count())

        def loss(batch: Encoded) -> Tensor:
            code = batch.codes[next(settings)]
            code = replace(code, noise=bottleneck.fresh_noise(code))
            return corrector.train()(bottleneck, code, batch.layout).mean()

        @torch.no_grad()
        def check() -> None:
            corrector.eval()
            sums = [
                corrector(bottleneck, batch.codes[setting], batch.layout).sum()
                for setting in bottleneck.each_setting()
                for batch in checked
            ]
            best.note(torch.stack(sums).sum())

        def shuffled() -> Iterator[Encoded]:
            return (fitted[i] for i in torch.randperm(len(fitted)).tolist())

        with own_random_state(0, code.value.device):
            sizes = _inputs(bottleneck, code, layout).shape[1], _width(bottleneck.marginal())
            corrector = _Corrector(*sizes).to(code.value.device)
            best = Best(corrector.parameters())
            optimizer = torch.optim.AdamW(
                corrector.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY
            )
            check()
            schedule = falling_over(max(1, epochs * len(fitted)))
            fit(optimizer, loss, (shuffled() for _ in range(epochs)), schedule, after_epoch=check)
            best.restore()
        return cls({name: weights.cpu() for name, weights in corrector.state_dict().items()})
