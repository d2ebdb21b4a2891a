"""Cutting a sentence word by word, so that no two words share a piece."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from udlens.text.aligner import Aligner
from udlens.text.alignment import Alignment
from udlens.text.spacing import Words, written


class WordAligner(Aligner):
    """`space` goes before each word, for a tokenizer that would run the words together."""

    def __init__(self, tokenizer: Any, space: str = "") -> None:
        super().__init__(tokenizer)
        self.space = space

    def _cut_apart(self, words: Words) -> list[list[int]]:
        return super()._cut_apart([self.space + word for word in words])

    def spells(self, words: Words) -> bool:
        """Whether the words' pieces read as those of the whole sentence do."""
        apart = [piece for word in self._cut_apart(words) for piece in word]
        whole = self.tokenizer(" ".join(words), add_special_tokens=False)["input_ids"]
        return self.tokenizer.decode(apart).split() == self.tokenizer.decode(whole).split()

    def words(self, words: Words) -> dict[str, list[int]]:
        distinct = list(dict.fromkeys(words))
        cut = zip(distinct, self._cut_apart(distinct), strict=True)
        return {word: ids or self.unknown for word, ids in cut}

    def _sentences(self, sentences: Sequence[Words]) -> list[list[list[int]]]:
        """[sentence][word][piece]."""
        pieces = self.words([word for sentence in sentences for word in sentence])
        return [[pieces[word] for word in sentence] for sentence in sentences]

    def align(self, sentences: Sequence[Words]) -> list[Alignment]:
        found = []
        for words, cut in zip(sentences, self._sentences(sentences), strict=True):
            text, spans = written(list(words))
            ends = accumulate(map(len, cut), initial=0)
            places = [list(range(start, end)) for start, end in pairwise(ends)]
            ids, odd = [piece for word in cut for piece in word], self.differs_from_nfc(text)
            found.append(Alignment(text, spans, ids, places, self.prefix, self.suffix, odd))
        return found
