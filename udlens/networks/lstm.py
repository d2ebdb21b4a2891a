"""LSTMs over flat, unpadded sequences, with any number of units in each direction.

A CPU runs them in the compiled loop of `lstm_cpu`. Any other device runs them on plain torch, and
so does a CPU under UDLENS_LSTM=torch.
"""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from udlens._util.errors import UdlensError
from udlens._util.precision import without_tf32
from udlens.networks.dropout import dropout, dropout_mask
from udlens.networks.layout import Layout
from udlens.networks.lstm_cpu import Scan, run_scans

# Each direction owns its weights, so cuDNN joins them at each call: eight copies, and a warning.
warnings.filterwarnings("ignore", "RNN module weights are not part", module=__name__)


class Direction(nn.Module):
    """One direction of one layer, to be run by `run_directions`."""

    def __init__(self, input_size: int, units: int, backward: bool) -> None:
        super().__init__()
        self.lstm, self.units, self.backward = nn.LSTM(input_size, units), units, backward

    @torch.no_grad()
    def initialise(self, input_gain: float = 1.0, forget_bias: float = 0.0) -> "Direction":
        weight, _, bias, _ = self.lstm.parameters()
        weight.mul_(input_gain)
        bias[self.units : 2 * self.units] += forget_bias
        return self

    def order(self, layout: Layout) -> Tensor:
        return layout.backward if self.backward else layout.forward

    def rows(self, layout: Layout, ids: Tensor | None) -> Tensor:
        """The row of the inputs that each step reads."""
        return self.order(layout) if ids is None else ids[self.order(layout)]

    def scan(self, inputs: Tensor, rows: Tensor, layout: Layout, mask: Tensor | None) -> Scan:
        """The work for the compiled loop. Each distinct input meets the input weights only once."""
        weight, recurrent, bias, recurrent_bias = self.lstm.parameters()
        keep = weight.new_ones(layout.running[0], self.units) if mask is None else mask.float()
        entry = weight, bias + recurrent_bias
        return Scan.of(inputs, entry, recurrent, rows, self.order(layout), keep)

    def _input_gates(self, inputs: Tensor) -> Tensor:
        weight, _, bias, recurrent_bias = self.lstm.parameters()
        return linear(inputs, weight, bias + recurrent_bias)

    def portable(self, packed: Tensor, running: list[int], mask: Tensor | None) -> Tensor:
        """The same states from torch alone: cuDNN on a GPU, unless there is a mask."""
        if mask is None:
            return self.lstm(PackedSequence(packed, torch.tensor(running)))[0].data
        hidden = cell = packed.new_zeros(running[0], self.units)
        recurrent = list(self.lstm.parameters())[1]
        states = []
        for given in self._input_gates(packed).split(running):
            size = len(given)
            gates = given + linear(hidden[:size] * mask[:size], recurrent)
            enter, forget, candidate, show = gates.chunk(4, dim=1)
            cell = forget.sigmoid() * cell[:size] + enter.sigmoid() * candidate.tanh()
            hidden = show.sigmoid() * cell.tanh()
            states.append(hidden)
        return torch.cat(states)


def run_directions(
    directions: Iterable[nn.Module],
    inputs: Sequence[Tensor],
    layout: Layout,
    ids: Tensor | None = None,
    masks: Sequence[Tensor] | None = None,
) -> list[Tensor]:
    """Each direction's states over its `inputs[ids]`, or its `inputs`, and aligned with them.

    A mask [sequence, unit] scales a direction's recurrence. Mixed precision leaves the recurrence
    in float32: cuDNN would run it in float16 even under bfloat16, which has no loss scaling.
    """
    members = list(cast(Iterable[Direction], directions))
    each = [(d, inputs[i], masks[i] if masks else None) for i, d in enumerate(members)]
    weight = next(members[0].parameters())
    if runs_compiled(weight):
        scans = [d.scan(x, d.rows(layout, ids), layout, mask) for d, x, mask in each]
        return run_scans(scans, layout.running)

    def packed(direction: Direction, table: Tensor) -> Tensor:
        return table.index_select(0, direction.rows(layout, ids)).to(weight.dtype)

    def aligned(direction: Direction, states: Tensor) -> Tensor:
        return torch.empty_like(states).index_copy_(0, direction.order(layout), states)

    with (
        nullcontext() if weight.is_meta else torch.autocast(weight.device.type, enabled=False),
        nullcontext() if members[0].training else without_tf32(),
    ):
        if _are_opposite_twins(members) and inputs[0] is inputs[1] and not masks:
            forward, backward = members
            states = _both_ways(forward, backward, packed(forward, inputs[0]), layout.running)
            return list(aligned(forward, states).chunk(2, dim=1))
        return [aligned(d, d.portable(packed(d, x), layout.running, mask)) for d, x, mask in each]


def runs_compiled(weight: Tensor) -> bool:
    choice = os.environ.get("UDLENS_LSTM") or "compiled"
    if choice not in ("compiled", "torch"):
        raise UdlensError(f"UDLENS_LSTM is {choice!r}; set it to torch or compiled, or unset it")
    return choice == "compiled" and weight.is_cpu and weight.dtype == torch.float32


def _are_opposite_twins(directions: Sequence[Direction]) -> bool:
    units = directions[0].units
    return [(d.units, d.backward) for d in directions] == [(units, False), (units, True)]


def _both_ways(
    forward: Direction, backward: Direction, packed: Tensor, running: list[int]
) -> Tensor:
    """[step, 2 * units] from the one call that a bidirectional `nn.LSTM` makes."""
    start = packed.new_zeros(2, running[0], forward.units)
    states, _, _ = torch.lstm(
        packed,
        torch.tensor(running),
        (start, start),
        [*forward.parameters(), *backward.parameters()],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),  # which has cuDNN keep what its backward pass needs
        bidirectional=True,
    )
    return states


class BiLSTM(nn.Module):
    """Stacked layers with dropout on their inputs: `first_rate` on the first, `rate` on the rest.

    `variational` dropout draws one input mask and one recurrent mask for each sentence, layer and
    direction, and keeps them along the sentence (Gal and Ghahramani 2016).
    """

    def __init__(
        self,
        input_size: int,
        units: int,
        layers: int,
        rate: float,
        first_rate: float,
        variational: bool = False,
    ) -> None:
        super().__init__()
        self.rates, self.variational = [first_rate] + [rate] * (layers - 1), variational
        self.directions = nn.ModuleList(
            Direction(2 * units if layer else input_size, units, backward)
            for layer in range(layers)
            for backward in (False, True)
        )
        self.units = units

    def forward(self, inputs: Tensor, layout: Layout) -> list[Tensor]:
        """Each layer's states, [word, 2 * units]."""
        layers = []
        for layer, rate in enumerate(self.rates):
            pair = [self.directions[2 * layer], self.directions[2 * layer + 1]]
            if self.variational and self.training and rate:
                count = len(layout.lengths)
                dropped, masks = [], []
                for _ in pair:
                    kept = dropout_mask((count, inputs.shape[1]), rate, inputs)
                    dropped.append(inputs * kept[layout.owner])
                    masks.append(dropout_mask((count, self.units), rate, inputs))
                states = run_directions(pair, dropped, layout, masks=masks)
            else:
                states = run_directions(pair, [dropout(inputs, rate, self.training)] * 2, layout)
            inputs = torch.cat(states, dim=1)
            layers.append(inputs)
        return layers
