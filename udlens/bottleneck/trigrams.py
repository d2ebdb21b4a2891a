"""The model under which discrete tags are written to a file.

A decoder fails on the least change in a probability, and a network's differ between machines and
thread counts. So this is a Witten-Bell trigram model that works in whole numbers alone. It starts
from the counts of train, and also counts each tag that passes, as the decoder then does too.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

#: A distribution's weights add up to about this. It is the range coder's own precision.
_TOTAL = 2**24
#: What a context has not seen weighs this much for each different tag that it has.
_ESCAPE = 4
_START = -1

Context = tuple[int, ...]


def _trigrams(tags: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    return zip([_START, _START, *tags], [_START, *tags], tags, strict=False)


def trigram_counts(sentences: Iterable[Sequence[int]]) -> np.ndarray:
    """[trigram, 4]: three tags, of which -1 stands before a sentence, and their count."""
    counts = Counter(gram for tags in sentences for gram in _trigrams(tags))
    return np.array([[*gram, n] for gram, n in sorted(counts.items())], np.int32).reshape(-1, 4)


class Trigrams:
    """Over `size` tags. `counts` are those of `trigram_counts`."""

    def __init__(self, size: int, counts: np.ndarray) -> None:
        self._size = size
        self._seen: dict[Context, Counter[int]] = defaultdict(Counter)
        for first, second, tag, times in counts.tolist():
            self._count((first, second), tag, times)

    def _count(self, context: Context, tag: int, times: int) -> None:
        for start in range(len(context) + 1):
            self._seen[context[start:]][tag] += times

    def weights(self, context: Context) -> np.ndarray:
        """[tag]: whole numbers above 0, in proportion to the next tag's probability."""
        weights = np.full(self._size, _TOTAL // self._size, np.int64)
        for start in reversed(range(len(context) + 1)):
            if seen := self._seen.get(context[start:]):
                escape = _ESCAPE * len(seen)
                weights *= escape
                weights[list(seen)] += _TOTAL * np.fromiter(seen.values(), np.int64)
                weights //= seen.total() + escape
        return weights + 1

    def read(self, length: int, choose: Callable[[np.ndarray], int]) -> list[int]:
        """Pass over a sentence, each of whose tags `choose` gives when it is shown the weights."""
        tags = [_START, _START]
        for _ in range(length):
            context = tuple(tags[-2:])
            tags.append(choose(self.weights(context)))
            self._count(context, tags[-1], 1)
        return tags[2:]

    def write(self, tags: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Pass over a sentence that is known, and give each tag with its weights."""
        for first, second, tag in _trigrams(tags):
            yield tag, self.weights((first, second))
            self._count((first, second), tag, 1)

    def cost(self, tags: Sequence[int]) -> float:
        """The nats that `write` takes."""
        return sum(math.log(weights.sum() / weights[tag]) for tag, weights in self.write(tags))
