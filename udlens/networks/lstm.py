"""LSTMs over flat, unpadded sequences, with any number of units in each direction."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from udlens.networks.dropout import dropout, dropout_mask
from udlens.networks.layout import Layout
from udlens.networks.lstm_cpu import Scan, run_scans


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

    def scan(self, inputs: Tensor, rows: Tensor, layout: Layout, mask: Tensor | None) -> Scan:
        table = self._input_gates(inputs).float()
        keep = table.new_ones(layout.running[0], self.units) if mask is None else mask.float()
        weight = list(self.lstm.parameters())[1]
        return Scan(table, weight, rows, self.order(layout), keep)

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

    With `ids`, each distinct input is multiplied by the input weights only once. A mask
    [sequence, unit] scales a direction's recurrence.
    """
    scans, states = [], []
    for i, direction in enumerate(cast(Iterable[Direction], directions)):
        order, mask = direction.order(layout), masks[i] if masks else None
        rows = order if ids is None else ids[order]
        if inputs[i].device.type == "cpu" and direction.lstm.weight_hh_l0.dtype == torch.float32:
            scans.append(direction.scan(inputs[i], rows, layout, mask))
        else:
            packed = direction.portable(inputs[i][rows], layout.running, mask)
            states.append(torch.empty_like(packed).index_copy(0, order, packed))
    return states or run_scans(scans, layout.running)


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
