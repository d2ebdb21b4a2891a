"""Whether two systems, or two settings, really differ."""

from collections.abc import Sequence

import numpy as np

ALPHA = 0.05


def paired_permutation_test(
    first: np.ndarray, second: np.ndarray, permutations: int = 10_000, seed: int = 0
) -> float:
    """The two-sided p-value for equal totals, swapping the systems sentence by sentence.

    All swaps are enumerated if there are no more than `permutations`; otherwise they are sampled.
    SciPy's `permutation_test` draws other swaps, so it gives other p-values, and takes far longer.
    """
    gaps = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    gaps = gaps[gaps != 0]
    observed = abs(gaps.sum()) - 1e-9
    if 2 ** len(gaps) <= permutations:
        swaps = (np.arange(2 ** len(gaps))[:, None] >> np.arange(len(gaps))) & 1
        return float((np.abs((1 - 2 * swaps) @ gaps) >= observed).mean())
    rng, extreme = np.random.default_rng(seed), 0
    for start in range(0, permutations, 250):
        swaps = rng.integers(0, 2, (min(250, permutations - start), len(gaps)), dtype=np.int8)
        extreme += int((np.abs((1 - 2 * swaps) @ gaps) >= observed).sum())
    return (extreme + 1) / (permutations + 1)


def paired_t_test(differences: Sequence[float]) -> float | None:
    """The two-tailed p-value for a mean of zero, or None where there is no variance to test by."""
    from scipy.stats import ttest_1samp

    if len(differences) < 2 or np.ptp(differences) < 1e-12:
        return None
    return float(ttest_1samp(differences, 0).pvalue)
