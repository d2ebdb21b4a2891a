"""Grouping sentences by a word budget."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import TypeVar

from udlens._util.errors import UdlensError

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Sized)
R = TypeVar("R")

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
    lengths: Sequence[int],
    budget: int,
    order: Iterable[int] | None = None,
    padding: int | None = None,
) -> list[list[int]]:
    """Indices in batches of at most `budget` words, taken in `order` (default: shortest first).

    A sentence that is over the budget gets a batch of its own. A batch also ends before padding
    would take it past twice the budget, since a tree's cost grows with the cube of the longest.
    `padding` is a tighter limit on the places that are padded.
    """
    batches: list[list[int]] = []
    size, longest = budget + 1, 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__) if order is None else order:
        longest = max(longest, lengths[index])
        grown = size + lengths[index]
        most = 2 * budget if padding is None else grown + padding
        if grown > budget or longest * (len(batches[-1]) + 1) > most:
            batches.append([])
            size, longest = 0, lengths[index]
        batches[-1].append(index)
        size += lengths[index]
    return batches


def power_of_two(most: int) -> int:
    """The largest that is not over `most`, or 1. A size then seldom follows the free memory."""
    return 1 << max(1, most).bit_length() - 1


def is_out_of_memory(error: BaseException) -> bool:
    """A GPU's error has a class of its own, and the CPU's has only its message."""
    return type(error).__name__ == "OutOfMemoryError" or (
        isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    )


def out_of_memory(model: str) -> UdlensError:
    return UdlensError(
        f"the device has too little memory for {model}. Free some, read fewer layers, or give "
        "--data.encoder_precision bf16 or --data.encoder_device_map auto (in Python, the options "
        "precision and device_map of open_source)"
    )


@contextmanager
def within_memory(model: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise out_of_memory(model) from None


class Shrinking:
    """Runs batches, and halves them from then on whenever the device runs out of memory."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._budget: int | None = None

    def map(
        self, run: Callable[[Sequence[int]], R], batch: Sequence[int], lengths: Sequence[int]
    ) -> Iterator[tuple[Sequence[int], R]]:
        """Parts of `batch` in order, each with its result. `batch` holds places in `lengths`."""
        while batch:
            budget = self._budget
            part = batch if budget is None else length_batches(lengths, budget, batch)[0]
            try:
                result = run(part)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise out_of_memory(self.model) from None
                self._budget = sum(lengths[i] for i in part) // 2
                log.info("The device ran out of memory, so batches are halved")
                continue
            yield part, result
            batch = batch[len(part) :]
