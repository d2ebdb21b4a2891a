"""Every 95% interval that udlens gives.

A figure of one run is a ratio of sums over held-out sentences, and its interval is over those
sentences. Where a setting was run with several seeds, the interval is over the seeds.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from udlens.stats.significance import ALPHA

Interval = tuple[float, float]

RESAMPLES = 1000
_NORMAL_95 = 1.959964


def ratio_interval(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The mean a word of each sentence's `sums`, and the half-width of its normal interval."""
    total, sentences = counts.sum(), len(counts)
    mean = sums.sum() / total
    if sentences < 2:
        return mean, math.inf
    variance = np.square(sums - mean * counts).sum() * sentences / (sentences - 1)
    return mean, _NORMAL_95 * math.sqrt(variance) / total


def share_interval(hits: np.ndarray, counts: np.ndarray) -> Interval:
    """Wilson's interval for a share, from each sentence's sums. It has a width even at 100%.

    Items of one sentence count for fewer, as far as they are right or wrong together.
    """
    share, half = ratio_interval(hits, counts)
    variance = (half / _NORMAL_95) ** 2
    size = share * (1 - share) / variance if 0 < variance < math.inf else len(counts)
    spread = _NORMAL_95**2 / min(size, counts.sum())
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + side) / (1 + spread) for side in (-half, half))
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))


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
        """The mean a word of `sums` [sentence, figure], with its interval, from `least` up."""
        draws = self._weights @ sums / np.maximum(self._weights @ counts, 1)[:, None]
        low, high = np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
        mean = sums.sum(0) / max(counts.sum(), 1)
        columns = {name: mean, f"{name}_low": low, f"{name}_high": high}
        return {key: values.clip(min=least) for key, values in columns.items()}


def mean_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% Student interval if there are several values."""
    if len(values) < 2:
        return float(np.mean(values)), None
    from scipy.stats import sem, t

    return float(np.mean(values)), float(t.ppf(1 - ALPHA / 2, len(values) - 1) * sem(values))


def interval_of(
    values: Sequence[float], lows: Sequence[float], highs: Sequence[float]
) -> Interval | None:
    """From each seed's figure and its ends: over seeds if there are several, or else its own."""
    if len(values) > 1:
        mean, half = mean_interval(values)
        return mean - (half or 0), mean + (half or 0)
    return (fmean(lows), fmean(highs)) if lows and highs else None
