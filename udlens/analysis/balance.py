"""The direction-balance study, summed up by kind of language."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from udlens.stats.significance import paired_t_test
from udlens.treebank.typology import AFFIXATION, LANGUAGES, SYNTHESIS

Split = tuple[int, int]  # forward and backward units


@dataclass
class Category:
    name: str
    languages: int
    base: float
    #: For each other split, the mean gain over the base and its p-value, if it can be tested.
    gains: dict[Split, tuple[float, float | None]]


def by_category(accuracy: Mapping[str, Mapping[Split, float]], base: Split) -> list[Category]:
    """From each treebank's accuracy by split, with a t-test paired over languages.

    Only languages of known type that have every split take part, so all columns compare alike.
    """
    splits = {split for row in accuracy.values() for split in row} | {base}
    rows = {name: row for name, row in accuracy.items() if name in LANGUAGES and splits <= set(row)}
    categories = []
    for kind in (*AFFIXATION, *SYNTHESIS, "overall"):
        members = [row for name, row in rows.items() if kind in ("overall", *LANGUAGES[name][:2])]
        if members:
            gains = {
                split: [row[split] - row[base] for row in members] for split in splits - {base}
            }
            tested = {
                split: (fmean(values), paired_t_test(values)) for split, values in gains.items()
            }
            categories.append(
                Category(kind, len(members), fmean(row[base] for row in members), tested)
            )
    return categories
