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

from udlens._util.tables import numbered
from udlens.stats.significance import ALPHA

Interval = tuple[float, float]

#: Chosen so that skewed amounts are covered at every size. `benchmarks.coverage` checks it.
_CAUTION = 2
_NO_SPREAD = 1e-12


def _student(sentences: Any) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(np.maximum(sentences - 1, 1), 1 - ALPHA / 2)


def ratio_error(sums: np.ndarray, counts: np.ndarray) -> float:
    """The standard error of the mean a word of each sentence's `sums`."""
    total, sentences = counts.sum(), len(counts)
    if sentences < 2:
        return math.inf
    variance = np.square(sums - sums.sum() / total * counts).sum() * sentences / (sentences - 1)
    return math.sqrt(variance) / total


def cautious_error(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The jackknife's standard error of the same, for [sentence, ...], and widened.

    A spread that rests on a few sentences is mostly too low, as rarer ones have not come up yet.
    So the error grows by the inverse of the number of sentences that carry it, in effect.
    """
    if len(counts) < 2:
        return np.full(sums.shape[1:], math.inf)
    total = counts.sum(0)
    # How far the mean moves without each sentence, squared.
    moves = np.square((sums - sums.sum(0) / total * counts) / (total - counts))
    spread = moves.sum(0)
    concentration = np.square(moves / np.maximum(spread, _NO_SPREAD**2)).sum(0)
    return np.sqrt(spread * (1 - 1 / len(counts))) * (1 + _CAUTION * concentration)


def half_widths(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Student's, for [sentence, ...] with no count of zero.

    They are infinite if there is no telling: with one sentence, or some that happen to agree. A
    figure that is exactly 0 in every sentence is 0 by construction, as for an edit nothing reads.
    """
    errors = cautious_error(sums, counts)
    agree = (errors < _NO_SPREAD) & sums.any(0)
    return np.where(agree, math.inf, _student(len(counts)) * errors)


def ratio_interval(sums: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The mean a word of each sentence's `sums`, and the half-width of its interval."""
    return sums.sum() / counts.sum(), float(half_widths(sums[counts > 0], counts[counts > 0]))


def share_interval(hits: np.ndarray, counts: np.ndarray) -> Interval:
    """The interval of a share, from each sentence's sums. It has a width even at 100%."""
    hits, counts = hits[counts > 0], counts[counts > 0]
    total = counts.sum()
    low, high = share_ends(hits.sum() / total, ratio_error(hits, counts) ** 2, len(counts), total)
    return float(low), float(high)


def share_ends(
    share: Any, variance: Any, sentences: Any, items: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The same for arrays, from each share's variance over sentences.

    It is Clopper and Pearson's, on as many independent items as would give that variance. A few
    errors cannot show how errors cluster, so one more is imagined, which fills a whole sentence.
    """
    from scipy.special import betaincinv

    scatter = np.maximum(share * (1 - share), _NO_SPREAD)
    known = np.where(np.isfinite(variance), variance, 0)
    independent = scatter / np.maximum(known, scatter / items)
    errors = independent * scatter
    discounted = independent * (_student(math.inf) / _student(sentences)) ** 2
    size = (errors + 1) / (errors / discounted + 1 / sentences)
    # Sentences are independent, though those of unequal lengths may count for fewer.
    least = np.minimum(sentences, independent * sentences / np.maximum(sentences - 1, 1))
    size = np.maximum(size, least)
    hits, misses = share * size, (1 - share) * size
    low = np.where(hits > 0, betaincinv(hits, misses + 1, ALPHA / 2), 0)
    return low, np.where(misses > 0, betaincinv(hits + 1, misses, 1 - ALPHA / 2), 1)


def by_sentence(sentences: Sequence[object], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sentence's sum of `values` [item, ...] and its number of items, from each item's."""
    distinct, owners = numbered(sentences)
    sums = np.zeros((len(distinct), *values.shape[1:]))
    np.add.at(sums, owners, values)
    return sums, np.bincount(owners)


def mean_share_interval(
    hits: np.ndarray, groups: Sequence[object], sentences: Sequence[object]
) -> tuple[float, Interval]:
    """The mean of some groups' shares, from each item's hit, group and sentence, and its interval.

    The groups are given, and the sentences drawn. Each end is the further of two. One is that of a
    weighted share, which heeds sentences that several groups have. The other adds the groups' own
    intervals as squares, and so heeds a small group that happens to have no miss.
    """
    owners, places = (np.array(numbered(keys)[1]) for keys in (groups, sentences))
    sizes = np.bincount(owners)
    shares, weights = np.bincount(owners, hits) / sizes, 1 / (len(sizes) * sizes[owners])
    mean, drawn = float(shares.mean()), places.max() + 1
    moves = np.bincount(places, weights * (hits - shares[owners]))
    variance = np.square(moves).sum() * drawn / max(drawn - 1, 1)
    effective = 1 / np.square(np.bincount(places, weights)).sum(), 1 / np.square(weights).sum()
    low, high = share_ends(mean, variance, *effective)
    members = np.split(owners.argsort(), sizes.cumsum()[:-1])
    ends = [share_interval(*by_sentence(places[own].tolist(), hits[own])) for own in members]
    below, above = np.linalg.norm(np.array(ends) - shares[:, None], axis=0) / len(sizes)
    return mean, (float(min(low, mean - below)), float(max(high, mean + above)))


def amount_columns(
    name: str, sums: np.ndarray, counts: np.ndarray, least: float = 0
) -> dict[str, np.ndarray]:
    """The mean a word of `sums` [sentence, figure], with ends that are NaN if there is no telling.

    A mean under `least` is raised to it, and takes its interval along.
    """
    mean = (sums.sum(0) / max(counts.sum(), 1)).clip(min=least)
    half = half_widths(sums[counts > 0], counts[counts > 0, None])
    half[np.isinf(half)] = math.nan
    return {name: mean, f"{name}_low": (mean - half).clip(min=least), f"{name}_high": mean + half}


def share_columns(name: str, hits: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """The same for shares."""
    ends = [share_interval(own, counts) if counts.any() else (math.nan,) * 2 for own in hits.T]
    low, high = np.transpose(ends)
    return {name: hits.sum(0) / max(counts.sum(), 1), f"{name}_low": low, f"{name}_high": high}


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
