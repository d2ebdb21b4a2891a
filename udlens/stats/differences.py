"""The one test of whether two settings differ, for `udlens compare` and the report's bold type.

Both were scored on the same sentences, each with one seed or more. Other sentences would give
another difference, and so would other seeds. A test that heeds only the sentences finds a winner
between two sets of seeds of one setting far too often.

With under four runs in all there is no telling how seeds vary, and the test speaks of those runs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udlens.stats.intervals import cautious_error, ratio_error, ratio_interval, spanned
from udlens.stats.significance import ALPHA, paired_permutation_test

_LEAST_P = 1e-12


class Difference(NamedTuple):
    """The second minus the first, with its 95% interval and what that is over.

    The interval is infinite where the sentences are too few to tell.
    """

    difference: float
    low: float
    high: float
    p_value: float
    over: str

    def of_shares(self, sentences: int) -> "Difference":
        """Kept from -1 to 1. If all sentences had the same gap, it allows for those not seen.

        At 95%, they are a share of at most `1 - 0.05 ** (1 / sentences)`, about 3 / sentences.
        """
        gap, low, high, p_value, over = self
        if high - low < 1e-12 or math.isinf(high):
            unseen = 1 - ALPHA ** (1 / sentences)
            low, high = gap - unseen * (1 + gap), gap + unseen * (1 - gap)
            p_value = max(p_value, (1 + abs(gap)) ** -sentences)  # at which that reaches zero
        return _consistent(Difference(gap, max(low, -1.0), min(high, 1.0), p_value, over))


def _consistent(found: Difference) -> Difference:
    """An interval reaches zero if the test cannot rule zero out."""
    if found.p_value < ALPHA:
        return found
    return found._replace(low=min(found.low, 0.0), high=max(found.high, 0.0))


class _Error(NamedTuple):
    """A standard error, and its degrees of freedom."""

    size: float
    degrees: float


def _seed_error(first: np.ndarray, second: np.ndarray) -> _Error:
    """Welch's, from each seed's figure. A side with one seed is taken to vary as the other does."""
    sizes = np.array([len(first), len(second)])
    if sizes.min() == 1:
        several = max(first, second, key=len)
        return _Error(math.sqrt(several.var(ddof=1) * (1 / sizes).sum()), len(several) - 1)
    parts = np.array([first.var(ddof=1), second.var(ddof=1)]) / sizes
    welch = parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum() if parts.any() else math.inf
    # Welch's degrees are too many when the side with fewer seeds happens to look steady.
    return _Error(math.sqrt(parts.sum()), min(welch, 2 * (sizes.min() - 1)))


def _sentence_error(first: np.ndarray, second: np.ndarray, counts: np.ndarray) -> _Error:
    """Without each seed's luck on single sentences, which the spread of the seeds already holds."""

    def luck(side: np.ndarray) -> float:
        return sum(ratio_error(own, counts) ** 2 for own in side - side.mean(0)) / (len(side) - 1)

    several = max(first, second, key=len)
    twice = sum(luck(side if len(side) > 1 else several) / len(side) for side in (first, second))
    whole = float(cautious_error(second.mean(0) - first.mean(0), counts)) ** 2
    size = math.sqrt(max(0, whole - twice)) if math.isfinite(whole) else whole
    return _Error(size, max(1, len(counts) - 1))


def _half_width(errors: Sequence[_Error], alpha: float) -> float:
    """The errors add as in `interval_of`."""
    from scipy.special import stdtrit

    return math.hypot(*(size * stdtrit(degrees, alpha / 2) for size, degrees in errors))


def _p_value(gap: float, errors: Sequence[_Error]) -> float:
    """The level at which the interval just reaches zero."""
    from scipy.optimize import brentq

    if abs(gap) < 1e-12 or math.isinf(_half_width(errors, ALPHA)):
        return 1.0
    if _half_width(errors, _LEAST_P) <= abs(gap):
        return _LEAST_P
    level = brentq(lambda x: _half_width(errors, math.exp(x)) - abs(gap), math.log(_LEAST_P), 0)
    return math.exp(level)


def heeds_seeds(first: int, second: int) -> bool:
    """For sides with so many seeds. On one degree of freedom, no gap would be significant."""
    return first + second >= 4


def difference(first: np.ndarray, second: np.ndarray, counts: np.ndarray) -> Difference:
    """Each side is [seed, sentence]: sums over the `counts` [sentence] words that are scored."""
    first, second, counts = first[:, counts > 0], second[:, counts > 0], counts[counts > 0]
    gaps, seeds = second.mean(0) - first.mean(0), max(len(first), len(second))
    gap = float(gaps.sum() / counts.sum())
    if not heeds_seeds(len(first), len(second)):
        half = ratio_interval(gaps, counts)[1]
        p_value = paired_permutation_test(first.mean(0), second.mean(0))
        if math.isfinite(half):
            # Swapping takes the gaps to be symmetric, and finds too much where they are skewed.
            error = _Error(float(cautious_error(gaps, counts)), len(counts) - 1)
            p_value = max(p_value, _p_value(gap, [error]))
        return _consistent(Difference(gap, gap - half, gap + half, p_value, spanned(1)))
    errors = [
        _sentence_error(first, second, counts),
        _seed_error(first.sum(1) / counts.sum(), second.sum(1) / counts.sum()),
    ]
    half = _half_width(errors, ALPHA)
    return Difference(gap, gap - half, gap + half, _p_value(gap, errors), spanned(seeds))


def against_best(sides: Sequence[np.ndarray], counts: np.ndarray) -> dict[int, float]:
    """Each side's p-value against the best, by its place and with the best first.

    Any pair could have come out as the best and another, so Bonferroni's factor is all pairs.
    """
    ranked = sorted(range(len(sides)), key=lambda place: -sides[place].mean())
    pairs, best = math.comb(len(sides), 2), sides[ranked[0]]
    others = {i: min(1, pairs * difference(best, sides[i], counts).p_value) for i in ranked[1:]}
    return {ranked[0]: 1.0} | others
