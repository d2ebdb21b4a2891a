"""The share of an effect that an edit keeps, which is a ratio of means over sentences.

It says nothing unless the divisor is clearly other than 0, and so it has an interval only then.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.stats.intervals import by_sentence, half_widths, share_ends


class Span(NamedTuple):
    """Each item's figure in the whole model and with all taken out, and its sentence."""

    full: np.ndarray
    empty: np.ndarray
    clusters: Sequence[int]

    @property
    def is_clear(self) -> bool:
        sums, counts = by_sentence(self.clusters, self.full - self.empty)
        mean, half = sums.sum() / counts.sum(), half_widths(sums, counts)
        # If all items happen to agree, as a planted model's may, there is no spread to go by.
        return bool(abs(mean) > (half if np.isfinite(half) else 0))

    def shares(self, amounts: np.ndarray) -> np.ndarray:
        """Of the whole effect, for [..., item]."""
        return amounts.sum(-1) / ((self.full - self.empty).sum() or math.nan)

    def columns(self, name: str, amounts: np.ndarray, drawn: bool = False) -> Row:
        """`drawn`: each item had a random draw, and a rare one may carry all or nothing."""
        parts, whole = by_sentence(self.clusters, np.c_[amounts, self.full - self.empty])[0].T
        share, half = float(self.shares(amounts)), math.nan
        if self.is_clear:
            # Shares agree in all sentences only by construction, as those of a whole level do.
            half = float(np.nan_to_num(half_widths(parts, whole), posinf=0))
        low, high = share - half, share + half
        if drawn and self.is_clear:
            # The draws that came up cannot show those that did not. So it is a share of draws too.
            draws = whole.sum() ** 2 / np.square(whole).sum()
            lowest, highest = share_ends(np.clip(share, 0, 1), 0, len(whole), max(1, draws))
            low, high = min(low, float(lowest)), max(high, float(highest))
        return {name: share, f"{name}_low": low, f"{name}_high": high}
