"""A tokenizer's faults, and cutting a sentence word by word, so that no two words share a piece.

A probe sentence shows what that loses against cutting the sentence whole, and each such fault has
a mend.
"""

import unicodedata
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

from udlens.embeddings.source import Words
from udlens.runtime.hub import text_config
from udlens.text.alignment import Alignment
from udlens.text.languages import language_codes
from udlens.text.spacing import joined_to_previous, written
from udlens.text.special_tokens import SpecialsAsText

Fault = Literal["vocabulary", "spaces", "start", "text", "language"]

#: What goes wrong when a word is handed to the tokenizer as it is.
FAULTS: dict[Fault, str] = {
    "vocabulary": "it has no tokenizer files, so every word is unknown",
    "spaces": "its words run together with no spaces",
    "start": "it is a decoder with no start token, so each first word's vector is an outlier",
    "text": "its tokenizer cuts words into pieces that do not spell their sentence",
    "language": "it marks every text as being in one language",
}
PROBE = ["The", "otters", "sleep", "here"]
#: Stand-ins for a previous word, for when a piece would span it and the next.
_NEIGHBOURS = ("0", "!", "a")


def find_faults(tokenizer: Any, config: Any) -> list[Fault]:
    ordinary = set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())
    if len(ordinary - set(tokenizer.all_special_tokens)) <= 1:
        return ["vocabulary"]
    plain = WordTokenizer(tokenizer, config)
    faults: list[Fault] = []
    if not plain.spells_the_probe():
        mended = WordTokenizer(tokenizer, config, mends=["spaces"]).spells_the_probe()
        faults.append("spaces" if mended else "text")
    if not plain.prefix and is_decoder(config):
        faults.append("start")
    if language_codes(tokenizer):
        faults.append("language")
    return faults


def is_decoder(config: Any) -> bool:
    from transformers.models.auto import modeling_auto as auto

    kinds = {config.model_type, text_config(config).model_type}
    masked = kinds & {*auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "xlnet"}
    causal = bool(kinds & set(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)) and not masked
    return getattr(config, "is_decoder", False) or (causal and not config.is_encoder_decoder)


def special_pieces(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before a text, and after it."""
    probe = tokenizer("a", return_special_tokens_mask=True)
    inner = [i for i, special in enumerate(probe["special_tokens_mask"]) if not special]
    # An empty tokenizer may give no piece at all between its special ones.
    first, last = (inner[0], inner[-1] + 1) if inner else (1, 1)
    return probe["input_ids"][:first], probe["input_ids"][last:]


class WordTokenizer:
    """`prefix` and `suffix` are the special pieces that go around a sentence."""

    #: Unset for a checkpoint of an earlier release, which was trained without it.
    specials: SpecialsAsText | None = None

    def __init__(self, tokenizer: Any, config: Any, mends: Collection[Fault] = ()) -> None:
        self.tokenizer, self.adds_space = tokenizer, "spaces" in mends
        self.unknown: list[int] = [tokenizer.unk_token_id or 0]
        self.prefix, self.suffix = special_pieces(tokenizer)
        if "start" in mends:
            text = text_config(config)
            starts = (tokenizer.bos_token_id, getattr(text, "bos_token_id", None))
            rows = getattr(text, "vocab_size", None) or len(tokenizer)
            usable = [i for i in (*starts, tokenizer.eos_token_id) if i is not None and i < rows]
            self.prefix = usable[:1] or self._cut(["\n"])[0]

    def _encode(self, texts: Sequence[str], apart: bool = False, **options: bool) -> Any:
        if self.specials:
            self.specials.prepare_for(texts)
        return self.tokenizer(
            [[text] for text in texts] if apart else list(texts),
            is_split_into_words=apart,
            add_special_tokens=False,
            verbose=False,  # of a text that is too long, which windows see to
            **options,
        )

    def _cut(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode([" " * self.adds_space + t for t in texts], apart=True)["input_ids"]

    def _differs_from_nfc(self, text: str) -> bool:
        if unicodedata.is_normalized("NFC", text):
            return False
        own, usual = self._encode([text, unicodedata.normalize("NFC", text)])["input_ids"]
        return own != usual

    def spells_the_probe(self) -> bool:
        apart = [piece for word in self._cut(PROBE) for piece in word]
        whole = self.tokenizer(" ".join(PROBE), add_special_tokens=False)["input_ids"]
        return self.tokenizer.decode(apart).split() == self.tokenizer.decode(whole).split()

    def words(self, words: Words) -> dict[str, list[int]]:
        """The piece ids of each distinct word. A word that gives none gets the unknown piece."""
        distinct = list(dict.fromkeys(words))
        cut = zip(distinct, self._cut(distinct), strict=True)
        return {word: ids or self.unknown for word, ids in cut}

    def sentences(self, sentences: Sequence[Words], as_written: bool) -> list[list[list[int]]]:
        """[sentence][word][piece]."""
        spaced = self.words([word for sentence in sentences for word in sentence])
        cut = [[spaced[word] for word in sentence] for sentence in sentences]
        for sentence, pieces in zip(sentences, cut, strict=True) if as_written else ():
            for i, joined in enumerate(joined_to_previous(sentence)):
                if joined:
                    pieces[i] = self._joined(sentence[i - 1], sentence[i]) or pieces[i]
        return cut

    def align(self, sentences: Sequence[Words], as_written: bool = False) -> list[Alignment]:
        found = []
        for words, cut in zip(sentences, self.sentences(sentences, as_written), strict=True):
            text, spans = written(list(words))
            ends = accumulate(map(len, cut), initial=0)
            places = [list(range(start, end)) for start, end in pairwise(ends)]
            ids, odd = [piece for word in cut for piece in word], self._differs_from_nfc(text)
            found.append(Alignment(text, spans, ids, places, self.prefix, self.suffix, odd))
        return found

    def _joined(self, previous: str, word: str) -> list[int]:
        """What `word` adds to the pieces of the text right before it, if those stay as they are."""
        for before in (previous, *_NEIGHBOURS):
            alone, together = self._cut([before, before + word])
            if alone and together[: len(alone)] == alone and together != alone:
                return together[len(alone) :]
        return []

    def find_unknown(self, words: Words) -> list[bool]:
        pieces = self.words(words)
        return [self.tokenizer.unk_token_id in pieces[word] for word in words]
