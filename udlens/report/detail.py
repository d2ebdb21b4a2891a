"""The more runs a page holds, the less of each one's bulky data it can carry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from udlens.results import Run

T = TypeVar("T")

#: Up to this many runs, nothing is thinned.
WHOLE_RUNS = 24


@dataclass(frozen=True)
class Detail:
    """The share of map points, explorer words and drawn sentences to keep."""

    share: float = 1.0

    @classmethod
    def for_page(cls, runs: int) -> "Detail":
        return cls(min(1.0, WHOLE_RUNS / runs))

    def first(self, items: Sequence[T], least: int) -> Sequence[T]:
        return items[: max(least, round(self.share * len(items)))]

    @staticmethod
    def notice(shown: int, total: int, things: str) -> str:
        if shown == total:
            return ""
        return f" This has {shown:,} of {total:,} {things}; a report of fewer runs has them all."


def from_document(run: Run, name: str, build: Callable[[Any], list[T]]) -> list[T]:
    """What `build` makes of the run's `tables/NAME.json`, or nothing if that has another shape."""
    content = run.document(name)
    if content is None:
        return []
    try:
        return build(content)
    except (AttributeError, LookupError, TypeError, ValueError):
        run.faults[run.files(f"tables/{name}.json")[name]] = "it is not as udlens writes it"
        return []
