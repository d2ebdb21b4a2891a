"""Text in a chat model's own template, whose marks are special pieces while a user's are text."""

import copy
import re
from collections.abc import Sequence
from datetime import date

from udlens._util.errors import UdlensError, first_line
from udlens.text.whole_text import TextAligner

#: No text has these noncharacters.
_MARK, _APART, _ANSWER = "\ufdd0", "\ufdd1", "\ufdd2"
#: Some templates tell the model the date, which would give other scores each day.
_DATE = date(2025, 1, 1)


class Chat(TextAligner):
    """It cuts special tokens as text, unless `before_answer` has marked them as the template's."""

    def __init__(self, aligner: TextAligner, name: str) -> None:
        if not aligner.tokenizer.chat_template:
            raise UdlensError(
                f"{name}'s tokenizer has no chat template; choose a model that was tuned for chat, "
                "or leave chat_template out"
            )
        super().__init__(copy.deepcopy(aligner.tokenizer))
        self.keep_specials_as_text()
        self._name, added = name, self.tokenizer.added_tokens_decoder
        specials = {number: token for number, token in added.items() if token.special}
        traits = ("lstrip", "rstrip", "single_word", "normalized")
        marked = [
            type(token)(_MARK + token.content, **{key: getattr(token, key) for key in traits})
            for token in specials.values()
        ]
        self.tokenizer.add_tokens(marked)
        stand_ins = self.tokenizer.convert_tokens_to_ids([token.content for token in marked])
        self._pieces = dict(zip(stand_ins, specials, strict=True))
        spelled = sorted((token.content for token in specials.values()), key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, spelled)) or _MARK)

    def before_answer(self, message: str) -> str:
        """All that stands before the model's answer to a user's message."""
        plain = self._special.sub(lambda found: _APART.join(found[0]), message)
        turns = [{"role": "user", "content": plain}, {"role": "assistant", "content": _ANSWER}]
        try:
            text = self.tokenizer.apply_chat_template(
                turns, tokenize=False, strftime_now=_DATE.strftime
            )
            before, _ = text.split(_ANSWER)
        except Exception as error:  # a template is a program, and may raise anything
            raise UdlensError(
                f"{self._name}'s chat template cannot write a message and its answer "
                f"({first_line(error)}); leave chat_template out"
            ) from None
        return self._special.sub(lambda found: _MARK + found[0], before).replace(_APART, "")

    def texts(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return [tuple(self._pieces.get(i, i) for i in ids) for ids in super().texts(texts)]
