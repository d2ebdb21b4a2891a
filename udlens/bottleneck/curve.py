"""One bottleneck for a whole range of rates, after the Multi-Rate VAE of Bae et al. (2022).

A *position* on the curve runs from 0, the highest rate, to 1, the lowest. The weights that set the
rate are a shared value plus an offset that runs in straight lines between a few knots, and each
knot's beta is steered to give its rate. A training step takes one position, so at any moment the
module is an ordinary bottleneck, and nothing that uses it needs to know of the other positions.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, require_positive
from udlens.bottleneck import steering
from udlens.bottleneck.base import Bottleneck, InputSizes
from udlens.bottleneck.variational import Categorical, Gaussian, VariationalBottleneck
from udlens.networks.dropout import dropout
from udlens.networks.perceptron import Perceptron

KNOTS = 6
#: A gain or a shift must cross several units in one run, where a weight moves by a tenth.
_SPEED = 10
_GAIN, _SHIFT = 0, 1
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Dial:
    """The position in force, which all the parts of one bottleneck share."""

    position: float = 0.0

    def read(self, knots: Tensor) -> Tensor:
        """From [knot, ...] to the value at this position."""
        place = self.position * (len(knots) - 1)
        left = min(int(place), len(knots) - 2)
        return torch.lerp(knots[left], knots[left + 1], place - left)


def positions(count: int) -> list[float]:
    """From the highest rate to the lowest, in even steps of its logarithm."""
    return [i / (count - 1) for i in range(count)]


def position_for_step(step: int) -> float:
    """Any few steps in a row cover the curve evenly."""
    return step * _GOLDEN % 1


def _knots(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(KNOTS, *shape))


class _DialledPerceptron(Perceptron):
    """The position scales and shifts both layers' units, and moves the output layer's weights."""

    def __init__(self, plain: Perceptron, dial: Dial) -> None:
        outputs, hidden = plain.output.weight.shape
        super().__init__(plain.hidden.in_features, hidden, outputs, plain.rate)
        self.dial = dial
        self.hidden_knots, self.output_knots = _knots(2, hidden), _knots(2, outputs)
        self.weight_knots = _knots(outputs, hidden)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self._modulate(self.hidden(inputs), self.hidden_knots).tanh()
        hidden = dropout(hidden, self.rate, self.training)
        weight = self.output.weight + self.dial.read(self.weight_knots)
        outputs = nn.functional.linear(hidden, weight, self.output.bias)
        return self._modulate(outputs.float(), _SPEED * self.output_knots)

    def _modulate(self, units: Tensor, knots: Tensor) -> Tensor:
        log_gain, shift = self.dial.read(knots)
        return torch.addcmul(shift, units, log_gain.exp())


class Curve(VariationalBottleneck):
    """What both kinds of curve share. It rests at its highest rate."""

    levels: Tensor  # [knot]: see `steering`

    def set_range(self, rates: Sequence[float]) -> None:
        if len(rates) != 2 or not rates[0] < rates[1]:
            raise UdlensError(f"rates is {list(rates)}; give a lowest and a highest, as [1, 15]")
        require_positive(**{"the lowest rate": rates[0], "the highest rate": rates[1]})
        self.lowest, self.highest = rates
        self.dial = Dial()

    def add_knots(self, width: int) -> int:
        """Make a built bottleneck depend on the position. `width` is that of `embed`'s output."""
        self.token_encoder = _DialledPerceptron(self.token_encoder, self.dial)
        self.type_encoder = _DialledPerceptron(self.type_encoder, self.dial)
        tables = self.named_parameters(recurse=False)
        self.knots = nn.ParameterDict({name: _knots(*table.shape) for name, table in tables})
        self.signal = _knots(width)
        targets = torch.tensor([self.target_at(position) for position in positions(KNOTS)])
        self.register_buffer("levels", steering.first_level(targets))
        return width

    @torch.no_grad()
    def start_outputs(self, part: int, values: Tensor) -> None:
        """Set the log gains or the shifts, [knot, output], that both encoders start from."""
        for encoder in self.token_encoder, self.type_encoder:
            encoder.get_parameter("output_knots")[:, part, : values.shape[1]] = values / _SPEED

    def table(self, name: str) -> Tensor:
        return super().table(name) + self.dial.read(self.knots[name])

    def embed(self, tags: Tensor) -> Tensor:
        """The tag, and a signal of the position: the same for all words, and so of no rate."""
        return super().embed(tags) + self.dial.read(self.signal) * _SPEED

    def each_setting(self) -> Iterator[int]:
        for setting, position in enumerate(positions(2 * KNOTS - 1)):
            with self.at(position):
                yield setting

    def _fast_priors(self) -> list[nn.Parameter]:
        return [p for name, p in self.named_parameters() if name.endswith("prior")]

    def target_at(self, position: float) -> float:
        """The rate that training aims at."""
        return self.highest ** (1 - position) * self.lowest**position

    def held_beta(self) -> Tensor:
        """The one that has held this position at its rate."""
        return self.dial.read(self.levels).exp()

    @property
    def beta(self) -> float:
        return self.held_beta().item()

    @torch.no_grad()
    def steer(self, rate: Tensor, total_steps: float) -> Tensor:
        """The beta for a batch with this mean rate. The knots on either side learn from it."""
        missed = steering.miss(rate, self.target_at(self.dial.position))
        beta = steering.steered_beta(self.dial.read(self.levels), missed)
        nearness = self.dial.read(torch.eye(KNOTS, device=rate.device))
        self.levels.copy_(steering.next_level(self.levels, nearness * missed, KNOTS, total_steps))
        return beta

    @contextmanager
    def at(self, position: float) -> Iterator[None]:
        before, self.dial.position = self.dial.position, position
        try:
            yield
        finally:
            self.dial.position = before


def position_of(bottleneck: Bottleneck) -> float:
    """Where a curve stands. Any other bottleneck has only the one position."""
    return bottleneck.dial.position if isinstance(bottleneck, Curve) else 0.0


class GaussianCurve(Curve, Gaussian):
    """Continuous tags for a range of rates.

    Args:
        rates: The lowest and the highest rate to train for, in nats a word.
    """

    def __init__(
        self,
        size: int = 32,
        hidden_size: int = 512,
        dropout: float = 0.1,
        components: int = 64,
        embedding_size: int = 128,
        rates: Sequence[float] = (0.8, 22.0),
    ) -> None:
        Gaussian.__init__(self, size, hidden_size, dropout, components, embedding_size)
        self.set_range(rates)

    def build(self, sizes: InputSizes) -> int:
        width = self.add_knots(super().build(sizes))
        # The later a dimension, the sooner it fades as the rate falls. With no such order to start
        # from, the low rates would silence most dimensions for the high ones too.
        fading = torch.linspace(1.5, 6, self.size).repeat(2)
        self.start_outputs(_GAIN, -torch.linspace(0, 1, KNOTS)[:, None] * fading)
        return width


class CategoricalCurve(Curve, Categorical):
    """Discrete tags for a range of rates.

    Args:
        rates: The lowest and the highest rate to train for, in nats a word. The highest is held
            to four fifths of log(size), since tags that serve a head are never used evenly.
    """

    def __init__(
        self,
        size: int = 128,
        hidden_size: int = 512,
        dropout: float = 0.0,
        embedding_size: int = 128,
        start_temperature: float = 2.0,
        end_temperature: float = 0.5,
        hard_share: float = 0.5,
        rates: Sequence[float] = (0.8, 4.0),
    ) -> None:
        temperatures = start_temperature, end_temperature
        Categorical.__init__(
            self, size, hidden_size, dropout, embedding_size, *temperatures, hard_share
        )
        self.set_range(rates)
        self.highest = min(self.highest, 0.8 * math.log(size))
        if self.highest <= self.lowest:
            raise UdlensError(
                f"{size} tags give a curve at most {self.highest:.2g} nats, and its lowest rate is "
                f"{self.lowest:g}; raise size, or lower rates"
            )

    def build(self, sizes: InputSizes) -> int:
        width = self.add_knots(super().build(sizes))
        # The later a tag, the sooner it falls out of use as the rate falls.
        ranks = torch.arange(1, self.size + 1)
        shifts = -3 * torch.linspace(0, 1, KNOTS)[:, None].square() * ranks.log()
        self.start_outputs(_SHIFT, shifts)
        self.knots["prior"].data.copy_(shifts)
        return width
