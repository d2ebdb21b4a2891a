"""The nats that a linear probe needs to read a behaviour's feature at the controller.

The probe takes the model's place: it has a margin between a case's two values, and gets the channel
that is fitted to that margin's gradient. Its threshold follows the channel, midway between where
the two values arrive.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udlens._util.tables import numbered
from udlens._util.transfers import to_device
from udlens.channel.fitting import Moments
from udlens.channel.gaussian import Channel
from udlens.channel.planning import Behaviour
from udlens.channel.sending import Sender
from udlens.usage.linear import for_each_fold, ridge_classifier

#: The fewest fitted cases of a value from which it is learnt.
_FEWEST = 2


class Probe:
    """One for each two values. A case whose values have none gets a margin of 0, a guess."""

    def __init__(self, behaviour: Behaviour, moments: Moments) -> None:
        assert moments.controllers is not None
        device, count = moments.means.device, len(behaviour.fitted)
        known, asked = np.array(behaviour.values[:count])[:, 0], behaviour.values[count:]
        contrasts, owners = numbered(tuple(sorted(sides)) for sides in asked)
        learnt = [all(v and (known == v).sum() >= _FEWEST for v in own) for own in contrasts]
        # What cannot be learnt is given any cases, and then counts for nothing.
        cases = [np.flatnonzero(np.isin(known, own)) for own in contrasts]
        cases = [own if can else np.arange(2) for own, can in zip(cases, learnt, strict=True)]
        labels = [
            known[own] == values[1] if can else np.arange(2)
            for own, values, can in zip(cases, contrasts, learnt, strict=True)
        ]
        found = for_each_fold(ridge_classifier, moments.controllers[None], cases, labels)
        signs = (
            np.array([(good > bad) - (good < bad) for good, bad in asked])
            * np.array(learnt)[owners]
        )
        own, sides = to_device(np.stack([owners, signs]), device)
        #: [measured case, unit], each.
        self._midpoints, self._weights = found[0][0, own], found[1][0, own] * sides[:, None]
        self.fisher = self._weights.T @ self._weights

    def margins(self, sender: Sender, channels: Sequence[Channel]) -> np.ndarray:
        """[channel, draw, case], and one more row at the end with no channel."""
        rows = to_device(sender.stimuli.controllers, sender.device)
        offsets = sender.vectors[rows] + sender.centres[rows] - self._midpoints
        received: list[Tensor] = [
            channel.decode(channel.encode(offsets, noise))
            for channel in channels
            for noise in sender.noise[:, rows]
        ]
        margins = [(own * self._weights).sum(1) for own in [*received, *[offsets] * sender.draws]]
        return sender.stimuli.model.fetch(torch.stack(margins)).reshape(-1, sender.draws, len(rows))
