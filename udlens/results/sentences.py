"""A split's sums by sentence, as `tables/val_sentences.csv` and `test_sentences.csv` keep them.

A figure is the sum of its column over the sum of `words`, or of `counted NAME` where only some
words count. Digests say which sentence a row is, so that two runs can be paired by sentence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from udlens.storage.runs import AT_LAYER
from udlens.treebank.sentence import Sentence, fingerprint

_FIRST_WORDS = 6
_NAMING = {"text", "annotation", "start"}


def counted(name: str) -> str:
    return f"counted {name}"


def sentence_rows(
    sentences: Sequence[Sentence], sums: Mapping[str, Sequence[float]], named: Sequence[str] = ()
) -> list[dict[str, str | float]]:
    """`sums` has `words`. The annotation is the ten usual columns, and those that are `named`."""
    needless = {n for n in sums if n.startswith(counted("")) and sums[n] == sums["words"]}
    order = [name for name in dict.fromkeys(["words", *sums]) if name not in needless]
    rows: list[dict[str, str | float]] = []
    for i, sentence in enumerate(sentences):
        own = {name: round(sums[name][i], 6) for name in order}
        rows.append(
            {name: int(value) if value % 1 == 0 else value for name, value in own.items()}
            | {  # the letters keep a spreadsheet from reading a digest as a number
                "text": f"t{fingerprint([sentence])[:12]}",
                "annotation": f"a{fingerprint([sentence], True, named)[:12]}",
                "start": " ".join(sentence.forms[:_FIRST_WORDS])[:80] + " …",
            }
        )
    return rows


@dataclass
class SentenceSums:
    """Such a table as it was read, which may have no digests."""

    rows: Sequence[Mapping[str, Any]]

    @property
    def has_digests(self) -> bool:
        return all(row.keys() >= _NAMING for row in self.rows)

    @property
    def whole(self) -> bool:
        names = {name for row in self.rows for name in row} - _NAMING
        return all(self.column(name) is not None for name in names)

    def in_order(self) -> "SentenceSums":
        """The one that any run on the same sentences has too."""
        return replace(self, rows=sorted(self.rows, key=itemgetter("text", "annotation")))

    def column(self, name: str) -> np.ndarray | None:
        values = [row.get(name) for row in self.rows]
        if not values or not all(isinstance(value, int | float) for value in values):
            return None
        return found if np.isfinite(found := np.array(values, dtype=float)).all() else None

    def of(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """A figure's sums, and how many words count for it."""
        sums, counts = self.column(name), self.column(counted(name.rsplit(AT_LAYER, 1)[0]))
        counts = self.column("words") if counts is None else counts
        return None if sums is None or counts is None or not counts.any() else (sums, counts)

    def layers(self, name: str) -> list[int]:
        """Those at which a figure was measured."""
        ends = (column.removeprefix(name + AT_LAYER) for row in self.rows[:1] for column in row)
        return [int(end) for end in ends if end.isdecimal()]
