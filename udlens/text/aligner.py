"""What the two ways of cutting a sentence share: the tokenizer, and its special pieces."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from udlens.text.alignment import Alignment
from udlens.text.spacing import Words
from udlens.text.special_tokens import SpecialsAsText, special_pieces


class Aligner(ABC):
    """`prefix` and `suffix` are the special pieces that go around a sentence."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.unknown: list[int] = [tokenizer.unk_token_id or 0]
        self.prefix, self.suffix = special_pieces(tokenizer)
        self._specials: SpecialsAsText | None = None

    @abstractmethod
    def words(self, words: Words) -> dict[str, list[int]]:
        """The piece ids of each distinct word. A word that gives none gets the unknown piece."""

    @abstractmethod
    def align(self, sentences: Sequence[Words]) -> list[Alignment]:
        """Each sentence's pieces, and which are each word's."""

    def keep_specials_as_text(self) -> None:
        self._specials = SpecialsAsText(self.tokenizer)

    def start_with(self, pieces: Sequence[int]) -> None:
        """Put the first of these before each text, or failing that, a line break."""
        self.prefix = [*pieces[:1]] or self._cut_apart(["\n"])[0]

    def find_unknown(self, words: Words) -> list[bool]:
        pieces = self.words(words)
        return [self.tokenizer.unk_token_id in pieces[word] for word in words]

    def _encode(self, texts: Sequence[str], apart: bool = False, **options: bool) -> Any:
        if self._specials:
            self._specials.prepare_for(texts)
        return self.tokenizer(
            [[text] for text in texts] if apart else list(texts),
            is_split_into_words=apart,
            add_special_tokens=False,
            verbose=False,  # of a text that is too long, which windows see to
            **options,
        )

    def _cut_apart(self, words: Words) -> list[list[int]]:
        return self._encode(words, apart=True)["input_ids"]

    def differs_from_nfc(self, text: str) -> bool:
        if unicodedata.is_normalized("NFC", text):
            return False
        own, usual = self._encode([text, unicodedata.normalize("NFC", text)])["input_ids"]
        return own != usual
