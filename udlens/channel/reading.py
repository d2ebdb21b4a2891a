"""The nats that a linear probe needs to read a behaviour's feature at the controller.

The probe takes the model's place: it has a margin between a case's two values, and gets the channel
that is fitted to that margin's gradient. Its threshold follows the channel, midway between where
the two values arrive.
"""

from collections import Counter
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
from udlens.channel.settings import FEWEST
from udlens.usage.linear import for_each_fold, ridge_classifier

#: The fewest fitted cases of a value from which it is learnt.
_FEWEST = 2


def readable(behaviour: Behaviour) -> list[int]:
    """The measured cases, by number, whose two values can be learnt. None if they are too few."""
    count = len(behaviour.fitted)
    known = Counter(good for good, _ in behaviour.values[:count] if good)
    sides = enumerate(behaviour.values[count:])
    cases = [i for i, own in sides if all(known[value] >= _FEWEST for value in own)]
    return cases if len({behaviour.clusters[i] for i in cases}) >= FEWEST else []


class Probe:
    """One for each two values. It reads only the cases that are `readable`."""

    def __init__(self, behaviour: Behaviour, moments: Moments) -> None:
        assert moments.controllers is not None
        self._cases, count = readable(behaviour), len(behaviour.fitted)
        known = np.array([good for good, _ in behaviour.values[:count]])
        asked = [behaviour.values[count + case] for case in self._cases]
        contrasts, owners = numbered(tuple(sorted(sides)) for sides in asked)
        cases = [np.flatnonzero(np.isin(known, own)) for own in contrasts]
        labels = [known[own] == values[1] for own, values in zip(cases, contrasts, strict=True)]
        found = for_each_fold(ridge_classifier, moments.controllers[None], cases, labels)
        signs = [1 if good > bad else -1 for good, bad in asked]
        own, sides = to_device(np.stack([owners, signs]), moments.means.device)
        #: [case, unit], each.
        self._midpoints, self._weights = found[0][0, own], found[1][0, own] * sides[:, None]
        self.fisher = self._weights.T @ self._weights

    def margins(self, sender: Sender, channels: Sequence[Channel]) -> np.ndarray:
        """[channel, draw, case], and one more row at the end with no channel."""
        rows = to_device(sender.stimuli.controllers[self._cases], sender.device)
        offsets = sender.vectors[rows] + sender.centres[rows] - self._midpoints
        received: list[Tensor] = [
            channel.decode(channel.encode(offsets, noise))
            for channel in channels
            for noise in sender.noise[:, rows]
        ]
        margins = [(own * self._weights).sum(1) for own in [*received, *[offsets] * sender.draws]]
        return sender.stimuli.model.fetch(torch.stack(margins)).reshape(-1, sender.draws, len(rows))
