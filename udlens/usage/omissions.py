"""Each phenomenon of each language is an experiment, and some of its pairs cannot serve."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

from udlens._util.tables import Row, Rows, grouped
from udlens.pairs.records import Pair

log = logging.getLogger(__name__)

#: Pairs that cannot serve, by the reason.
LeftOut = defaultdict[str, list[Pair]]


def by_experiment(pairs: Sequence[Pair]) -> Iterator[tuple[Row, list[Pair]]]:
    """The columns that name each in a table, and its pairs."""
    for language, members in grouped(pairs, lambda pair: pair.language).items():
        named = grouped(members, lambda pair: pair.phenomenon)
        for name in sorted(named, reverse=True):
            yield ({"language": language} if language else {}) | {"phenomenon": name}, named[name]


def title_of(names: Row) -> str:
    return f"{names.get('language', '')} {names['phenomenon']}".strip()


def by_summary_name(rows: Rows, pairs: Sequence[Pair]) -> dict[str, list[Row]]:
    """A key of the summary has the language only if the pairs have several."""
    several = len({pair.language for pair in pairs}) > 1
    keys = ("language", "phenomenon") if several else ("phenomenon",)
    return grouped(rows, lambda row: "/".join(filter(None, map(row.get, keys))))


class Omissions:
    def __init__(self) -> None:
        #: One for each experiment and reason.
        self.rows: list[Row] = []
        #: The names of the experiments for which too few pairs remain.
        self.skipped: list[Row] = []
        self._all = LeftOut(list)

    def add(self, names: Row, left: LeftOut) -> None:
        for reason, lost in filter(lambda item: item[1], left.items()):
            first = min(lost, key=lambda pair: pair.line)
            example = {"line": first.line, "sentence_good": first.good}
            self.rows.append(names | {"reason": reason, "pairs": len(lost)} | example)
            self._all[reason] += lost

    def account(self) -> str:
        """The commonest reason first, each with a pair that a user can look up."""
        parts = []
        for reason, lost in sorted(self._all.items(), key=lambda item: -len(item[1])):
            first = min(lost, key=lambda pair: pair.line)
            parts.append(f"{len(lost)} as {reason} ({first.place})")
        return "; ".join(parts)

    def warn(self, total: int) -> None:
        if count := sum(map(len, self._all.values())):
            log.warning("%d of %d pairs are left out: %s.", count, total, self.account())
        if self.skipped:
            log.warning("Too few pairs remain for %s.", ", ".join(map(title_of, self.skipped)))
