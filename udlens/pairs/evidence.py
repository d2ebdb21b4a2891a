"""Whether a treebank shows that a rule holds: that one word's value follows from another word."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from udlens.pairs.words import overlap
from udlens.stats.significance import ALPHA

#: Agreement that is significantly rarer than this is optional, so that a wrong form may be right.
_OBLIGATORY = 0.9
#: Annotated pairs agree at least this far along the way from chance to always (Cohen's kappa).
_ABOVE_CHANCE = 1 / 3


def likely_share(count: int, cases: int) -> float:
    """An estimate that is never 0 or 1, since few cases show little (Jeffreys' prior)."""
    return (count + 0.5) / (cases + 1)


@dataclass(frozen=True)
class Evidence:
    """How often each value that is called for meets each that is found, for one phenomenon."""

    counts: Counter[tuple[str, str]]

    def _agreeing(self, value: str | None = None) -> tuple[int, int]:
        own = {key: n for key, n in self.counts.items() if value in (None, key[0])}
        return sum(n for key, n in own.items() if overlap(*key)), sum(own.values())

    @property
    def rate(self) -> float:
        agreeing, total = self._agreeing()
        return agreeing / total

    @property
    def chance(self) -> float:
        """The rate if controllers and targets were paired at random."""
        given, taken = Counter[str](), Counter[str]()
        for (first, second), count in self.counts.items():
            given[first] += count
            taken[second] += count
        agreeing = sum(given[a] * taken[b] for a in given for b in taken if overlap(a, b))
        return agreeing / self.counts.total() ** 2

    @cached_property
    def optional_values(self) -> set[str]:
        """The controllers' values for which agreement is optional."""
        from scipy.stats import binom

        values = {given for given, _ in self.counts}
        return {v for v in values if binom.cdf(*self._agreeing(v), _OBLIGATORY) < ALPHA}

    @cached_property
    def beats_chance(self) -> bool:
        from scipy.stats import binom

        (agreeing, total), chance = self._agreeing(), self.chance
        lucky = binom.sf(agreeing - 1, total, chance) >= ALPHA
        return not lucky and self.rate - chance >= _ABOVE_CHANCE * (1 - chance)
