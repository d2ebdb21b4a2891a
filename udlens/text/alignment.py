"""Which of a sentence's pieces belong to each of its words."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.text.spacing import Span


@dataclass(frozen=True)
class Alignment:
    """A sentence as a transformer reads it. The model gets `prefix + pieces + suffix`."""

    text: str
    #: Where each word starts and ends in `text`.
    spans: list[Span]
    #: The ids of the text's pieces, with no special ones.
    pieces: list[int]
    #: For each word, its places in `pieces`. A word has at least one, and may share it.
    word_pieces: list[list[int]]
    #: The ids of the special pieces that go before and after the text.
    prefix: list[int]
    suffix: list[int]
    #: Whether the text would have other pieces in Unicode's usual normal form.
    differs_from_nfc: bool = False

    @property
    def shared(self) -> list[bool]:
        """For each word, whether another has the very same pieces, and so the same vector."""
        uses = Counter(map(tuple, self.word_pieces))
        return [uses[tuple(places)] > 1 for places in self.word_pieces]


def overlaps(words: Sequence[Span], pieces: Sequence[Span]) -> list[list[int]]:
    """For each word, the places of the pieces that share a character with it."""
    starts, ends = zip(*words, strict=True) if words else ((), ())
    found: list[list[int]] = [[] for _ in words]
    for place, (start, end) in enumerate(pieces):
        for word in range(bisect_right(ends, start), bisect_left(starts, end)):
            found[word].append(place)
    return found


def with_neighbours(word_pieces: list[list[int]]) -> list[list[int]]:
    """A word that the tokenizer dropped, such as a zero-width space, takes the piece before it.

    A piece of its own would change the text that the model reads.
    """
    nearest, filled = next((places[0] for places in word_pieces if places), 0), []
    for places in word_pieces:
        filled.append(places or [nearest])
        nearest = filled[-1][-1]
    return filled


def pool_attention(
    weights: Tensor, word_pieces: Sequence[Sequence[int]], own_pieces: bool = True
) -> Tensor:
    """[head, from word, to word] from the same of pieces (Clark et al. 2019).

    Attention from a word is its pieces' mean, and attention to it is their sum. Words that share a
    piece divide the attention to it. Without `own_pieces`, what a word gives its own is left out.
    """
    marks = np.zeros((len(word_pieces), weights.shape[-1]), dtype=np.float32)
    for word, places in enumerate(word_pieces):
        marks[word, places] = 1
    member = to_device(marks, weights.device).to(weights.dtype)
    from_words = (member / member.sum(1, keepdim=True)) @ weights
    if not own_pieces:
        from_words = from_words * (1 - member)
    return from_words @ (member / member.sum(0).clamp(1)).T


def overlapping_windows(length: int, size: int) -> list[tuple[int, int, int]]:
    """(start, first, last): run pieces `start:start + size`, and keep the vectors of `first:last`.

    Windows overlap by half, and each piece is read from the window where it has most context.
    """
    starts = [*range(0, length - size, max(1, size // 2)), max(0, length - size)]
    cuts = [(left + size + right) // 2 for left, right in zip(starts, starts[1:], strict=False)]
    return list(zip(starts, [0, *cuts], [*cuts, length], strict=True))
