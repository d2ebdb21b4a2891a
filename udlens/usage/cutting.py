"""A pair's sentences as the pieces that a model reads, and which of those are scored.

A sentence is cut together with what stands before it, as the model would meet them in a text. A
piece may then span the seam, so the score begins at the first piece in which either sentence's
text departs from the prefix alone. Both are thus scored after the very same pieces.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

from udlens._util.errors import FormatError, UdlensError
from udlens.pairs.columns import SEGMENTED
from udlens.pairs.records import Pair
from udlens.runtime.language_model import LanguageModel
from udlens.text.chat import Chat
from udlens.text.spacing import Span, is_unspaced, spans_of
from udlens.text.special_tokens import special_pieces
from udlens.text.whole_text import TextAligner

#: More than any model's window could hold, so that such a text need not be cut whole.
_MAX_CHARACTERS = 100_000
#: No space follows an opening mark, a word's hyphen, or an elided word of French or Italian.
_LEANS_RIGHT = re.compile(
    r"""((^|\s)[(\[“‘„"¿¡]|\w-|\b([cdjlmnst]|\w*qu|(a|da|de|ne|su|que)ll|un|quest)['’])$""", re.I
)
#: No space comes before a closing mark, an English clitic, or a hyphen that joins a word.
_LEANS_LEFT = re.compile(r"[.,;:!?)\]”]|(['’]([sdm]|ll|re|ve)|n['’]t)\b|-[^\W\d]")


class Text(NamedTuple):
    """A sentence as it is scored."""

    #: All that the model reads, with the special pieces.
    ids: tuple[int, ...]
    #: Where each word that is scored begins, and where the last ends. To a decoder it is all one.
    bounds: tuple[int, ...]

    @property
    def scored(self) -> tuple[int, ...]:
        return self.ids[self.bounds[0] : self.bounds[-1]]


def after_prefix(pair: Pair, sentence: str) -> str:
    """With a space between, except where none is written."""
    if not pair.prefix:
        return sentence
    unspaced = any(map(is_unspaced, pair.prefix[-1] + pair.good[0] + pair.bad[0]))
    joined = unspaced or _LEANS_RIGHT.search(pair.prefix[-20:]) or _LEANS_LEFT.match(sentence)
    return pair.prefix + ("" if joined else " ") + sentence


def _known_words(pair: Pair, texts: Sequence[str]) -> Iterator[list[Span] | None]:
    """Of the good text and of the bad one, if the pair comes with them. A prefix is one word."""
    for text, key in zip(texts, SEGMENTED, strict=True):
        words = [*filter(None, [pair.prefix]), *pair.about.get(key, "").split()]
        spans = spans_of(words, text) if key in pair.about else None
        if key in pair.about and not spans:
            cause = f"{key} is not its sentence with spaces added; correct it, or leave it empty"
            raise FormatError(pair.source, pair.line, cause)
        yield spans


class Cutter:
    """For a running model. The options are those of `JudgeSettings`."""

    def __init__(self, model: LanguageModel, chat_template: bool, no_start_token: bool) -> None:
        assert isinstance(model.transformer.aligner, TextAligner)
        self.model, self.aligner = model, model.transformer.aligner
        self._start, self._end, self.chat = model.prefix, model.suffix, None
        if model.masked and (chat_template or no_start_token):
            option = "chat_template" if chat_template else "no_start_token"
            raise UdlensError(f"{model.name} is a masked model, so leave {option} out")
        if no_start_token:
            self._start, self._end = special_pieces(self.aligner.tokenizer)
        if chat_template:
            self.chat = Chat(self.aligner, model.name)

    def cut(self, pairs: Sequence[Pair]) -> list[tuple[Text, Text]]:
        """Each pair's good sentence, and its bad one."""
        if self.chat:
            leads = [*map(cache(self.chat.before_answer), (pair.prefix for pair in pairs))]
            texts = [
                lead + s for lead, p in zip(leads, pairs, strict=True) for s in (p.good, p.bad)
            ]
        else:
            leads = [pair.prefix for pair in pairs]
            texts = [after_prefix(pair, s) for pair in pairs for s in (pair.good, pair.bad)]
        cuts, aligner = [*{*leads, *texts}], self.chat or self.aligner
        pieces = dict(zip(cuts, aligner.texts([t[:_MAX_CHARACTERS] for t in cuts]), strict=True))
        twos, firsts = [*zip(texts[::2], texts[1::2], strict=True)], []
        for pair, lead, two in zip(pairs, leads, twos, strict=True):
            ids = [pieces[text] for text in two]
            firsts.append(len(commonprefix([pieces[lead], *ids])) if lead else 0)
            if max(map(len, two)) >= _MAX_CHARACTERS:
                raise self._too_long(pair)
            shortest = min(map(len, ids))
            if not shortest or (shortest == firsts[-1] and self.model.tells_apart(*ids)):
                raise self._refusal(pair, f"a sentence is empty for {self.model.name}")
        words: Sequence[Sequence[int]] = [()] * len(texts)
        if self.model.masked:
            known = [s for two in zip(pairs, twos, strict=True) for s in _known_words(*two)]
            words = self.aligner.word_starts(texts, known)
        found = [
            self._text(pairs[number // 2], pieces[text], firsts[number // 2], words[number])
            for number, text in enumerate(texts)
        ]
        return [*zip(found[::2], found[1::2], strict=True)]

    def _text(self, pair: Pair, ids: tuple[int, ...], first: int, words: Sequence[int]) -> Text:
        start = () if self.chat and first else self._start  # a template brings its own
        read = (*start, *ids, *self._end)
        if len(read) > self.model.windows.longest:
            raise self._too_long(pair)
        if self.chat and max(read) >= len(self.model.backbone.table.weight):
            raise UdlensError(
                f"{self.model.name} has no embedding for a mark of its chat template; give it its "
                "own tokenizer, or leave chat_template out"
            )
        if self.model.masked:
            bounds = (first, *(place for place in words if place > first), len(ids))
            return Text(read, tuple(len(start) + place for place in bounds))
        if len(read) == 1:
            raise self._refusal(pair, "a sentence is one piece, which needs a start token")
        return Text(read, (max(1, len(start) + first), len(read)))

    def _too_long(self, pair: Pair) -> FormatError:
        before = " in the template" if self.chat else " with its prefix" if pair.prefix else ""
        limit = f"which reads {self.model.windows.longest} pieces, counting its special ones"
        return self._refusal(pair, f"a sentence{before} is too long for {self.model.name}, {limit}")

    def _refusal(self, pair: Pair, cause: str) -> FormatError:
        return FormatError(pair.source, pair.line, f"{cause}; remove this pair")
