"""Every 95% interval."""

from collections.abc import Sequence

import numpy as np

from udlens.stats.significance import ALPHA


def mean_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% Student interval if there are several values."""
    from scipy.stats import sem, t

    return float(np.mean(values)), float(
        t.ppf(1 - ALPHA / 2, len(values) - 1) * sem(values)
    ) if len(values) > 1 else None
