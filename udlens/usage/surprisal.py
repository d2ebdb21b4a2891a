"""Each word's surprisal: the sum over its pieces of their negative log-probabilities, in nats.

Where a piece carries the space before it, only the next piece shows that a word has ended. So the
probability of a space moves to the word before (Oh and Schuler 2024; Pimentel and Meister 2024):

    P(piece) = P(any piece with a space) * P(piece | it has a space)

The first factor goes to the earlier piece. Both are probabilities from one softmax, so no surprisal
is below 0, and their product is what it was, so a sum over words counts every piece once.

A masked model gives pseudo-surprisals, whose sum over a sentence is minus the score of `judge`.
"""

import logging
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, get_args

import numpy as np

from udlens._util.errors import UdlensError, require_at_least
from udlens._util.tables import Row
from udlens.embeddings.coverage import warn_of_nfc
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.texts import Texts, starts_of
from udlens.text.scored import Boundary, Divided, Gap, boundary_pieces, divide, gap_after, words_of
from udlens.text.spacing import SpacedWords, written
from udlens.text.whole_text import TextAligner
from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)

_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b")
#: What a user is told if there are such words.
_NOTICES = {
    "shared": (logging.INFO, "share a piece with another, and each has an equal part of it"),
    "unknown": (logging.WARNING, "have an unknown piece, whose surprisal is not the word's"),
    "dropped": (logging.WARNING, "get no piece from the tokenizer, so their surprisal is 0"),
}


class _Span(NamedTuple):
    """Some pieces that are scored together, from `first` up to `last` of the window's."""

    window: Sequence[int]
    first: int
    last: int


class Surprisals:
    """Scores the sentences of one text in their order. Make and use it while the model is running.

    Args:
        context: How many earlier sentences of its document the model reads before a sentence.
    """

    def __init__(self, model: LanguageModel, boundary: Boundary, context: int) -> None:
        assert isinstance(model.transformer.aligner, TextAligner)
        self._model, self._aligner, self._context = model, model.transformer.aligner, context
        if model.masked:
            if boundary == "any":
                raise UdlensError(
                    f"{model.name} is a masked model, which sees where a word ends; leave "
                    "boundary out"
                )
            log.warning(
                "%s is a masked model, so these are pseudo-surprisals: each word is predicted from "
                "the words on both sides of it.",
                model.name,
            )
        pieces = boundary_pieces(self._aligner.tokenizer, "none" if model.masked else boundary)
        self._boundaries = np.array(pieces, np.int64)
        self._boundaries = self._boundaries[self._boundaries < len(model.backbone.table.weight)]
        self._earlier = deque[Divided](maxlen=min(context, model.longest))
        self._gap: Gap = None
        self._counts, self._firsts = Counter[str](), dict[str, str]()

    @staticmethod
    def check(boundary: Boundary, context: int) -> None:
        """Before the model is loaded."""
        require_at_least(0, context=context)
        if boundary not in get_args(Boundary):
            raise UdlensError(f"there is no boundary {boundary!r}; give 'space', 'any' or 'none'")

    def score(self, sentences: Sequence[Sentence]) -> list[list[Row]]:
        """For each sentence, a row for each word. The host waits once for the device."""
        words = [*map(words_of, sentences)]
        gaps = [self._gap_before(*two) for two in zip(sentences, words, strict=True)]
        cuts = divide(self._aligner, words, gaps, self._model.masked)
        spans = [[*self._spans(*two)] for two in zip(cuts, gaps, strict=True)]
        counts = [sum(span.last - span.first for span in own) for own in spans]
        found = np.split(self._logprobs([*chain.from_iterable(spans)]), starts_of(counts)[1:-1])
        return [
            self._rows(sentence, own, cut, self._of_pieces(cut, logprobs, gap, gap_after(own)))
            for sentence, own, cut, gap, logprobs in zip(
                sentences, words, cuts, gaps, found, strict=True
            )
        ]

    def _gap_before(self, sentence: Sentence, words: SpacedWords) -> Gap:
        opens = any(map(_NEW_DOCUMENT.match, sentence.lines))
        self._counts["documents"] += opens
        gap, self._gap = self._gap, gap_after(words)
        return gap if self._context and not opens else None

    def _spans(self, cut: Divided, gap: Gap) -> Iterator[_Span]:
        """They cover the sentence's pieces, and for a decoder the place after them too."""
        if gap is None:
            self._earlier.clear()
        before = [other.ids if i else other.opening for i, other in enumerate(self._earlier)]
        ids, size = [*chain(*before, cut.ids)], self._model.longest
        kept = len(ids) - len(cut.ids)
        self._earlier.append(cut)
        if not cut.ids:
            return
        if self._model.masked:  # each word in the middle of its window, or a long one in parts
            words = pairwise([*cut.starts, len(cut.ids)])
            firsts = [kept + first for two in words for first in range(*two, size)]
        else:  # each piece after half a window of others, or more
            ids.append(ids[-1])
            half = max(1, size // 2)
            firsts = [kept, *range(max(size, kept + half), len(ids), half)]
        for first, last in pairwise([*firsts, len(ids)]):
            end = min(len(ids), (first + last + size + 1) // 2) if self._model.masked else last
            start = max(0, end - size)
            yield _Span(ids[start : start + size], first - start, last - start)

    def _logprobs(self, spans: Sequence[_Span]) -> np.ndarray:
        """[piece, column]: its own, and if there are boundaries, that of any of them there."""
        if not spans:
            return np.empty((0, 1))
        model, (windows, firsts, lasts) = self._model, zip(*spans, strict=True)
        numbers = np.arange(len(spans))
        texts, queries, _ = model.queries(Texts.of(windows), numbers, *np.array([firsts, lasts]))
        return model.fetch(model.passes.terms(texts, queries, self._boundaries))

    def _of_pieces(self, cut: Divided, logprobs: np.ndarray, before: Gap, after: Gap) -> np.ndarray:
        """[piece]: its surprisal, with that of the boundary after it, and not the one before."""
        surprisals = -logprobs[: len(cut.ids), 0]
        if logprobs.shape[1] == 1 or not cut.ids:
            return surprisals
        moves = np.append(np.isin(cut.ids, self._boundaries), after == " ")
        moves[0] &= before == " "
        moved = np.where(moves, -logprobs[:, 1], 0)
        return surprisals - moved[:-1] + moved[1:]

    def _rows(
        self, sentence: Sentence, words: SpacedWords, cut: Divided, surprisals: np.ndarray
    ) -> list[Row]:
        self._counts.update(sentences=1, words=len(words))
        text, spans = written(words)
        self._counts["not_nfc"] += self._aligner.differs_from_nfc(text)
        about = {"sentence": self._counts["sentences"], "sent_id": sentence.sent_id}
        rows, region, reached = list[Row](), 1, 0
        for number, (form, (start, end)) in enumerate(zip(words, spans, strict=True), 1):
            region, reached = region + 1 if start > reached else region, end
            place = {"word": number, "region": region, "form": form}
            rows.append(about | place | {"surprisal": 0.0, "pieces": 0, "shared": 0, "unknown": 0})
        unknown = self._aligner.tokenizer.unk_token_id
        for piece, owners, surprisal in zip(cut.ids, cut.owners, surprisals.tolist(), strict=True):
            for row in (rows[word] for word in owners):
                row["surprisal"] += surprisal / len(owners)
                row["pieces"] += 1
                row["shared"] |= len(owners) > 1
                row["unknown"] |= piece == unknown
        for word, row in enumerate(rows):
            flags = row | {"dropped": not row["pieces"]}
            for notice in filter(flags.get, _NOTICES):
                self._counts[notice] += 1
                self._firsts.setdefault(
                    notice, f"{words[word][:40]!r} in sentence {row['sentence']}"
                )
        return rows

    def report(self, source: str) -> None:
        """Tell the user what to know of all that was scored."""
        counts, name = self._counts, self._model.name
        for notice, first in self._firsts.items():
            level, fact = _NOTICES[notice]
            share = f"{counts[notice]} of {counts['words']} words"
            log.log(level, "%s: in %s, %s %s. The first is %s.", source, name, share, fact, first)
        if counts["not_nfc"]:
            warn_of_nfc(source, name)
        if self._context and counts["sentences"] > 1 and not counts["documents"]:
            log.warning("%s has no '# newdoc', so all of it was read as one document.", source)
