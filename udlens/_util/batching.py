"""Grouping sentences by a word budget."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TypeVar

T = TypeVar("T", bound=Sized)

CHUNK_WORDS = 10_000
EVALUATION_WORDS = 2000


def chunks(sentences: Iterable[T], words: int = CHUNK_WORDS) -> Iterator[list[T]]:
    """Cut a stream into lists of about `words` words, keeping its order."""
    chunk: list[T] = []
    size = 0
    for sentence in sentences:
        chunk.append(sentence)
        size += len(sentence)
        if size >= words:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def length_batches(
    lengths: Sequence[int], budget: int, order: Iterable[int] | None = None
) -> list[list[int]]:
    """Indices in batches of at most `budget` words, taken in `order` (default: shortest first).

    A sentence that is over the budget gets a batch of its own. A batch also ends before padding
    would take it past twice the budget, since a tree's cost grows with the cube of the longest.
    """
    batches: list[list[int]] = []
    size, longest = budget + 1, 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__) if order is None else order:
        longest = max(longest, lengths[index])
        if size + lengths[index] > budget or longest * (len(batches[-1]) + 1) > 2 * budget:
            batches.append([])
            size, longest = 0, lengths[index]
        batches[-1].append(index)
        size += lengths[index]
    return batches
