"""Statistics on arrays: intervals, tests of significance, and entropies from counts."""

from udlens.stats.intervals import mean_interval
from udlens.stats.significance import paired_permutation_test, paired_t_test

__all__ = ["mean_interval", "paired_permutation_test", "paired_t_test"]
