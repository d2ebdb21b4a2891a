"""A tokenizer's special pieces, and setting it up so that a user's text is never one."""

import json
import logging
from collections.abc import Iterable
from typing import Any

log = logging.getLogger(__name__)


def special_pieces(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before a text, and after it."""
    probe = tokenizer("a", return_special_tokens_mask=True)
    inner = [i for i, special in enumerate(probe["special_tokens_mask"]) if not special]
    # An empty tokenizer may give no piece at all between its special ones.
    first, last = (inner[0], inner[-1] + 1) if inner else (1, 1)
    return probe["input_ids"][:first], probe["input_ids"][last:]


def leave_out_added(tokenizer: Any, rows: int) -> None:
    """Cut as ordinary text each added token that the model's table of `rows` has no vector for."""
    added = tokenizer.added_tokens_decoder.items()
    beyond = [token.content for i, token in added if i >= rows and not token.special]
    if beyond:
        from tokenizers import AddedToken

        log.warning(
            "The model has no embeddings for %d of its tokenizer's added tokens, such as %r, so "
            "those are read as ordinary text.",
            len(beyond),
            beyond[0],
        )
        tokenizer.add_tokens([AddedToken(text, special=True) for text in beyond], True)


class SpecialsAsText:
    """`split_special_tokens` is not enough for a unigram model, whose own pieces include `</s>`."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        backend = getattr(tokenizer, "backend_tokenizer", None)
        unigram = backend is not None and type(backend.model).__name__ == "Unigram"
        added = tokenizer.added_tokens_decoder.values() if unigram else ()
        self.matched = {token.content for token in added if token.special}

    def prepare_for(self, texts: Iterable[str]) -> None:
        """Rename the special pieces in the model. That is slow, so it waits for a text with one."""
        joined = "\n".join(texts) if self.matched else ""
        if not any(special in joined for special in self.matched):
            return
        from tokenizers.models import Unigram

        backend = self.tokenizer.backend_tokenizer
        model = json.loads(backend.to_str())["model"]
        # No text has this noncharacter.
        pieces = [(f"\uffff{p}" if p in self.matched else p, score) for p, score in model["vocab"]]
        backend.model = Unigram(pieces, model["unk_id"], model["byte_fallback"])
        self.matched = set()
