"""From words to the pieces that an encoder would have seen in running text.

Words are cut one at a time, so that each has pieces of its own. A probe sentence shows whether
that loses anything against cutting the sentence whole, and each such fault has a mend.
"""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from udlens.embeddings.source import Words
from udlens.embeddings.spacing import joined_to_previous

Fault = Literal["vocabulary", "spaces", "start", "text"]

#: What goes wrong when a word is handed to the tokenizer as it is.
FAULTS: dict[Fault, str] = {
    "vocabulary": "it has no tokenizer files, so every word is unknown",
    "spaces": "its words run together with no spaces",
    "start": "it is a decoder with no start token, so each first word's vector is an outlier",
    "text": "its tokenizer cuts words into pieces that do not spell their sentence",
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
    if not plain.prefix and _is_decoder(config):
        faults.append("start")
    return faults


def _is_decoder(config: Any) -> bool:
    from transformers.models.auto import modeling_auto as auto

    kind = config.model_type
    masked = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "xlnet"
    causal = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not masked
    return getattr(config, "is_decoder", False) or (causal and not config.is_encoder_decoder)


class WordTokenizer:
    """`prefix` and `suffix` are the special pieces that go around a sentence."""

    def __init__(self, tokenizer: Any, config: Any, mends: Collection[Fault] = ()) -> None:
        self.tokenizer, self.adds_space = tokenizer, "spaces" in mends
        probe = tokenizer("a", return_special_tokens_mask=True)
        inner = [i for i, special in enumerate(probe["special_tokens_mask"]) if not special]
        ids = probe["input_ids"]
        # An empty tokenizer may give no piece at all between its special ones.
        first, last = (inner[0], inner[-1] + 1) if inner else (1, 1)
        self.prefix: list[int] = ids[:first]
        self.suffix: list[int] = ids[last:]
        if "start" in mends:
            own = getattr(config, "bos_token_id", None)
            starts = (tokenizer.bos_token_id, own, tokenizer.eos_token_id)
            self.prefix = [i for i in starts if i is not None][:1] or self._cut(["\n"])[0]

    def _cut(self, texts: Sequence[str]) -> list[list[int]]:
        rows = [[" " + text if self.adds_space else text] for text in texts]
        return self.tokenizer(rows, is_split_into_words=True, add_special_tokens=False)["input_ids"]

    def spells_the_probe(self) -> bool:
        apart = [piece for word in self._cut(PROBE) for piece in word]
        whole = self.tokenizer(" ".join(PROBE), add_special_tokens=False)["input_ids"]
        return self.tokenizer.decode(apart).split() == self.tokenizer.decode(whole).split()

    def words(self, words: Words) -> dict[str, list[int]]:
        """The piece ids of each distinct word. A word that gives none gets the unknown piece."""
        distinct = list(dict.fromkeys(words))
        unknown = [self.tokenizer.unk_token_id or 0]
        return {w: ids or unknown for w, ids in zip(distinct, self._cut(distinct), strict=True)}

    def sentences(self, sentences: Sequence[Words], as_written: bool) -> list[list[list[int]]]:
        """[sentence][word][piece]."""
        spaced = self.words([word for sentence in sentences for word in sentence])
        cut = [[spaced[word] for word in sentence] for sentence in sentences]
        for sentence, pieces in zip(sentences, cut, strict=True) if as_written else ():
            for i, joined in enumerate(joined_to_previous(sentence)):
                if joined:
                    pieces[i] = self._joined(sentence[i - 1], sentence[i]) or pieces[i]
        return cut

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
