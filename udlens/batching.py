"""Grouping sentences by a word budget."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import TypeVar

T = TypeVar("T", bound=Sized)

CHUNK_WORDS = 10_000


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

    A sentence that is over the budget gets a batch of its own.
    """
    batches: list[list[int]] = []
    size = budget + 1
    for index in sorted(range(len(lengths)), key=lengths.__getitem__) if order is None else order:
        if size + lengths[index] > budget:
            batches.append([])
            size = 0
        batches[-1].append(index)
        size += lengths[index]
    return batches
