"""Every 95% interval that udlens gives.

A figure of one run is a ratio of sums over held-out sentences, and its interval is over those
sentences. A mean of several seeds has their spread on top of that, since more seeds do not make
the sentences any more.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from udlens.stats.significance import ALPHA

Interval = tuple[float, float]

RESAMPLES = 1000
#: With fewer sentences, normal and resampled intervals are far too narrow, so Student's are used.
FEW_SENTENCES = 10
_NORMAL_95 = 1.959964


def ratio_error(sums: np.ndarray, counts: np.ndarray) -> float:
    """The standard error of the mean a word of each sentence's `sums`."""
    total, sentences = counts.sum(), len(counts)
    if sentences < 2:
        return math.inf
    variance = np.square(sums - sums.sum() / total * counts).sum() * sentences / (sentences - 1)
    return math.sqrt(variance) / total


def ratio_interval(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The mean a word of each sentence's `sums`, and the half-width of its interval.

    That is infinite if there is no telling: with one sentence, or a few that happen to agree.
    """
    mean, counted = sums.sum() / counts.sum(), counts > 0
    if counted.sum() >= FEW_SENTENCES:
        return mean, _NORMAL_95 * ratio_error(sums, counts)
    error = ratio_error(sums[counted], counts[counted])
    if math.isinf(error) or (error < 1e-12 and sums.any()):
        return mean, math.inf
    from scipy.special import stdtrit

    return mean, stdtrit(counted.sum() - 1, 1 - ALPHA / 2) * error


def share_interval(hits: np.ndarray, counts: np.ndarray) -> Interval:
    """Wilson's interval for a share, from each sentence's sums. It has a width even at 100%.

    Items of one sentence count for fewer, as far as they are right or wrong together.
    """
    total = counts.sum()
    low, high = wilson(hits.sum() / total, ratio_error(hits, counts) ** 2, len(counts), total)
    return float(low), float(high)


def wilson(share: Any, variance: Any, sentences: Any, items: Any) -> tuple[np.ndarray, np.ndarray]:
    """The same for arrays, from each share's variance over sentences."""
    known = (variance > 1e-15) & np.isfinite(variance)
    size = np.where(known, share * (1 - share) / np.where(known, variance, 1), sentences)
    spread = _NORMAL_95**2 / np.minimum(size, items)
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side) / (1 + spread) for side in (-half, half))
    return np.clip(low, 0, share), np.clip(high, share, 1)


def by_sentence(sentences: Sequence[object], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sentence's sum of `values` [item, ...] and its number of items, from each item's."""
    numbers: dict[object, int] = {}
    owners = [numbers.setdefault(sentence, len(numbers)) for sentence in sentences]
    sums = np.zeros((len(numbers), *values.shape[1:]))
    np.add.at(sums, owners, values)
    return sums, np.bincount(owners)


class Bootstrap:
    """Resampled sentences. Every figure sees the same resamples, so differences are paired."""

    def __init__(self, sentences: int) -> None:
        shares = np.full(sentences, 1 / sentences)
        self._weights = np.random.default_rng(0).multinomial(sentences, shares, RESAMPLES) * 1.0

    def columns(
        self, name: str, sums: np.ndarray, counts: np.ndarray, least: float = 0
    ) -> dict[str, np.ndarray]:
        """The mean a word of `sums` [sentence, figure], with its interval, from `least` up.

        The ends are NaN where the sentences are too few to tell.
        """
        mean = sums.sum(0) / max(counts.sum(), 1)
        if np.count_nonzero(counts) >= FEW_SENTENCES:
            draws = self._weights @ sums / np.maximum(self._weights @ counts, 1)[:, None]
            low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
        else:
            halves = [ratio_interval(s, counts)[1] if counts.any() else math.inf for s in sums.T]
            half = np.where(np.isfinite(halves), halves, math.nan)
            low, high = mean - half, mean + half
        columns = {name: mean, f"{name}_low": low, f"{name}_high": high}
        return {key: values.clip(min=least) for key, values in columns.items()}

    def shares(self, name: str, hits: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        """The same for shares. Where resampling tells too little, as at 100%, they get Wilson's."""
        columns, counted = self.columns(name, hits, counts), counts > 0
        low, high = columns[f"{name}_low"], columns[f"{name}_high"]
        for i in np.flatnonzero((high - low < 1e-12) | (counted.sum() < FEW_SENTENCES)):
            if counted.any():
                low[i], high[i] = share_interval(hits[counted, i], counts[counted])
        return columns


def mean_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% Student interval if there are several values."""
    if len(values) < 2:
        return float(np.mean(values)), None
    from scipy.stats import sem, t

    return float(np.mean(values)), float(t.ppf(1 - ALPHA / 2, len(values) - 1) * sem(values))


def interval_of(
    values: Sequence[float], lows: Sequence[float], highs: Sequence[float]
) -> Interval | None:
    """For the mean of seeds, from each one's figure and the ends of its interval over sentences.

    Independent errors add as squares. Each keeps its own quantile, so that the interval holds
    whichever of them is the larger (Banerjee 1961). Without the ends it is over seeds alone.
    """
    if not (len(values) > 1 or (values and lows and highs)):
        return None
    mean, half = mean_interval(values)
    below, above = (abs(fmean(ends) - mean) if ends else 0 for ends in (lows, highs))
    return mean - math.hypot(half or 0, below), mean + math.hypot(half or 0, above)


def spanned(seeds: int, with_sentences: bool = True) -> str:
    """What an interval is over, in the words of a caption."""
    if seeds < 2:
        return "sentences"
    return "seeds and sentences" if with_sentences else "seeds alone"
