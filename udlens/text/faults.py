"""What goes wrong when a word is handed to a tokenizer as it is, found on a probe sentence."""

from typing import Any, Literal

from udlens.text.languages import language_codes
from udlens.text.word_by_word import WordAligner

Fault = Literal["vocabulary", "spaces", "start", "text", "language"]

FAULTS: dict[Fault, str] = {
    "vocabulary": "it has no tokenizer files, so every word is unknown",
    "spaces": "its words run together with no spaces",
    "start": "it is a decoder with no start token, so each first word's vector is an outlier",
    "text": "its tokenizer cuts words into pieces that do not spell their sentence",
    "language": "it marks every text as being in one language",
}
#: What a user can do about those that udlens cannot mend.
CURES: dict[Fault, str] = {
    "vocabulary": "save the model's tokenizer beside its weights",
    "text": "choose another model",
}
_PROBE = ["The", "otters", "sleep", "here"]


def find_faults(tokenizer: Any, of_decoder: bool) -> list[Fault]:
    ordinary = set(tokenizer.get_vocab()) - set(tokenizer.get_added_vocab())
    if len(ordinary - set(tokenizer.all_special_tokens)) <= 1:
        return ["vocabulary"]
    plain = WordAligner(tokenizer)
    faults: list[Fault] = []
    if not plain.spells(_PROBE):
        faults.append("spaces" if WordAligner(tokenizer, " ").spells(_PROBE) else "text")
    if of_decoder and not plain.prefix:
        faults.append("start")
    if language_codes(tokenizer):
        faults.append("language")
    return faults
