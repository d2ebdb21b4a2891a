"""From what came of each item at each rate to a curve, and to the rate at which it is back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udlens._util.tables import Row
from udlens.stats.intervals import amount_columns, by_sentence, share_columns
from udlens.stats.spans import Span

_ENDS = ("", "_low", "_high")
#: Between two rates, what is missing falls no faster than a power of the rate, and no slower than
#: an exponential. So the ends of a headline take those two shapes, and its estimate one between.
_POWERS = (0.5, 0, 1)
#: Less than this part of what may be missing counts as so much, since 0 has no logarithm.
_LEAST_MISSING = 0.05


@dataclass
class Curve:
    """Each item had noise of its own, so an interval over sentences covers the noise too."""

    rates: Sequence[float]
    #: [rate, draw, item], with the unedited model's last: margins, or else sums of KL.
    outcomes: np.ndarray
    clusters: Sequence[int]
    #: [item]: for KL, over how many positions it is summed.
    positions: np.ndarray | None = None

    @property
    def _amounts(self) -> np.ndarray:
        return self.outcomes.mean(1)

    @property
    def _scores(self) -> np.ndarray:
        """[rate, item], where more is better. A tie is a guess, and counts half."""
        return (
            (1 + np.sign(self.outcomes).mean(1)) / 2 if self.positions is None else -self._amounts
        )

    def figures(self, with_margin: bool = True) -> list[Row]:
        """For each rate, and then for the unedited model."""
        sums, counts = by_sentence(self.clusters, self._amounts.T)
        if self.positions is not None:
            columns = amount_columns("kl", sums, by_sentence(self.clusters, self.positions)[0])
        else:
            columns = share_columns("accuracy", *by_sentence(self.clusters, self._scores.T))
            columns |= amount_columns("margin", sums, counts, -np.inf) if with_margin else {}
        rows = np.transpose([*columns.values()]).tolist()
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def kept(self, of_margin: bool = False) -> np.ndarray:
        """[estimate or either end, rate]: NaN unless the model is clearly better than at rate 0."""
        values = self._amounts if of_margin else self._scores
        span = Span(values[-1], values[0], self.clusters)
        if not (span.is_clear and values[-1].sum() > values[0].sum()):
            return np.full((len(_ENDS), len(self.rates)), math.nan)
        drawn = self.positions is None and not of_margin
        shares = (span.columns("", own - values[0], drawn).values() for own in values[1:-1])
        return np.transpose([[0.0] * len(_ENDS), *map(list, shares)])

    def needed(self, name: str, share: float, of_margin: bool = False) -> Row:
        """The rate at which so much is back.

        Its interval has the rates at which that share is not ruled out, and all between them.
        """
        estimate, low, high = self.kept(of_margin)
        # More nats can only do better, so where a curve falls, it is evened out.
        even = (np.maximum.accumulate(estimate) + _stays(estimate)) / 2
        rising = even, np.maximum.accumulate(high), _stays(low)
        found = zip(_ENDS, rising, _POWERS, strict=True)
        return {name + end: crossing(self.rates, own, share, power) for end, own, power in found}


def _stays(values: np.ndarray) -> np.ndarray:
    """The least from each place on."""
    return np.minimum.accumulate(values[::-1])[::-1]


def crossing(rates: Sequence[float], shares: np.ndarray, share: float, power: float) -> float:
    """Where a curve that rises from 0 reaches a share.

    The logarithm of what is missing is straight in this power of the rate, or for 0 in its log.
    """
    if not shares[-1] >= share:
        return math.nan if math.isnan(shares[-1]) else math.inf
    above = int((shares >= share).argmax())
    low, high = rates[above - 1 : above + 1]
    missing = (1 - shares[above - 1 : above + 1]) / (1 - share)
    before, after = np.log(missing.clip(min=_LEAST_MISSING)).tolist()
    if not after:
        return high
    part = before / (before - after)
    if not power:
        return low and low * (high / low) ** part
    return ((1 - part) * low**power + part * high**power) ** (1 / power)


def least_rate(accuracy: float) -> float:
    """Fano's bound: the nats that a choice between two even answers takes, to be right so often."""
    from scipy.special import entr

    right = max(accuracy, 0.5)
    return max(0.0, math.log(2) - float(entr(right) + entr(1 - right)))
