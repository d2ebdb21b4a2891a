"""Whether a treebank shows that a rule holds: that one word's value follows from another word."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from udlens.pairs.words import overlap
from udlens.stats.significance import ALPHA

#: Agreement that is significantly rarer than this is optional, so that a wrong form may be right.
OBLIGATORY = 0.9
#: Annotated pairs agree at least this far along the way from chance to always (Cohen's kappa).
_ABOVE_CHANCE = 0.5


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

    def _is_optional(self, value: str | None = None) -> bool:
        """For all controllers, or for those with one value."""
        from scipy.stats import binom

        return binom.cdf(*self._agreeing(value), OBLIGATORY) < ALPHA

    @cached_property
    def optional_values(self) -> set[str]:
        """The controllers' values for which agreement is optional."""
        return set(filter(self._is_optional, {given for given, _ in self.counts}))

    @cached_property
    def objection(self) -> str:
        """Why this is no agreement, or nothing if it is."""
        from scipy.stats import binom

        (agreeing, total), chance = self._agreeing(), self.chance
        if self._is_optional():
            return f"under {OBLIGATORY:.0%} agree"
        lucky = binom.sf(agreeing - 1, total, chance) >= ALPHA
        if lucky or self.rate - chance < _ABOVE_CHANCE * (1 - chance):
            return "no better than chance"
        return ""
