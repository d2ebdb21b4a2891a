"""A table is a list of rows. Rows, like any other items, are grouped in the order they come."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

Row = dict[str, Any]
Rows = Sequence[Row]
#: By the name of each table.
Tables = dict[str, list[Row]]
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class OwnText(str):
    """A user's text in a cell. W&B gets it only if asked, whatever its column is called."""


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def numbered(items: Iterable[K]) -> tuple[list[K], list[int]]:
    """The distinct items, and each item's place among them."""
    places: dict[K, int] = {}
    ids = [places.setdefault(item, len(places)) for item in items]
    return list(places), ids
