"""From a sentence to the pieces of its text, cut whole as the model saw text in its training."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

from udlens.text.aligner import Aligner
from udlens.text.alignment import Alignment, overlaps, with_neighbours
from udlens.text.spacing import Span, Words, apparent_words, is_unspaced, written


class TextAligner(Aligner):
    """Pieces are aligned to words by their offsets."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self._blank: dict[int, bool] = {}

    def words(self, words: Words) -> dict[str, list[int]]:
        """The piece ids of each distinct word, as it is cut after a space."""
        distinct = list(dict.fromkeys(words))
        cut = self.cut_whole([written(["a", word]) for word in distinct])
        return {
            word: [ids[place] for place in places[1]] or self.unknown
            for word, (ids, places) in zip(distinct, cut, strict=True)
        }

    def align(self, sentences: Sequence[Words]) -> list[Alignment]:
        texts = [written(words) for words in sentences]
        return [
            Alignment(
                text,
                spans,
                ids or self.unknown,
                with_neighbours(places),
                self.prefix,
                self.suffix,
                self.differs_from_nfc(text),
            )
            for (text, spans), (ids, places) in zip(texts, self.cut_whole(texts), strict=True)
        ]

    def texts(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Each text's piece ids."""
        return [tuple(ids) for ids in self._encode(texts)["input_ids"]]

    def word_starts(
        self, texts: Sequence[str], known: Sequence[list[Span] | None]
    ) -> list[tuple[int, ...]]:
        """For each text, the places of the pieces that begin a word.

        Its words are the `known` ones, if it has any. Otherwise they end at spaces and wherever the
        tokenizer ends one, and in a script that has no spaces each piece is a word.
        """
        spans = [words or apparent_words(text) for text, words in zip(texts, known, strict=True)]
        encoded, found = self._encode(texts), []
        for row, (ids, word_pieces) in enumerate(self.cut_whole([*zip(texts, spans, strict=True)])):
            starts = {0, *(places[-1] + 1 for places in word_pieces if places)}
            if not known[row]:
                for (start, _), places in zip(spans[row], word_pieces, strict=True):
                    starts.update(places if is_unspaced(texts[row][start]) else ())
                numbers = encoded.word_ids(row) if encoded.is_fast else []
                starts.update(i for i in range(1, len(numbers)) if numbers[i] != numbers[i - 1])
            found.append(tuple(sorted(starts - {len(ids)})))
        return found

    def cut_whole(
        self, texts: Sequence[tuple[str, list[Span]]]
    ) -> list[tuple[list[int], list[list[int]]]]:
        """Each text's piece ids, and each word's places among them, of which it may have none."""
        fast = getattr(self.tokenizer, "is_fast", False)
        encoded = self._encode([text for text, _ in texts], return_offsets_mapping=fast)
        found = []
        for row, (text, spans) in enumerate(texts):
            ids = encoded["input_ids"][row]
            if fast:
                offsets = [_trimmed(text, span) for span in encoded["offset_mapping"][row]]
                places = overlaps(spans, offsets)
            else:
                places = self._by_prefixes(text, spans, ids)
            found.append((ids, [[i for i in own if not self._is_blank(ids[i])] for own in places]))
        return found

    def _by_prefixes(self, text: str, spans: list[Span], ids: list[int]) -> list[list[int]]:
        """With no offsets, a word's pieces are those that it adds to the text before it."""
        ends = sorted({end for _, end in spans})
        prefixes = self._encode([text[:end] for end in ends])["input_ids"]
        places, first = {}, 0
        for end, prefix in zip(ends, prefixes, strict=True):
            agreed = len(commonprefix([prefix, ids]))
            # If the prefix ends in other pieces, the next piece of the whole text spans its end.
            places[end] = list(range(first, min(len(ids), agreed + (agreed < len(prefix)))))
            first = max(first, agreed)
        return [places[end] for _, end in spans]

    def _is_blank(self, piece: int) -> bool:
        """White space alone, which a tokenizer that adds it gives the offsets of the next word."""
        if piece not in self._blank:
            token = self.tokenizer.convert_ids_to_tokens(piece) or "?"
            self._blank[piece] = not token.strip("▁") or self.tokenizer.decode([piece]).isspace()
        return self._blank[piece]


def _trimmed(text: str, span: Span) -> Span:
    """Without its leading white space, and of one character at least."""
    start, end = span
    start = end - len(text[start:end].lstrip())
    return min(start, max(end - 1, span[0])), max(end, span[0] + 1)
