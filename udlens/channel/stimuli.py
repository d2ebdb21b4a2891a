"""Texts that go through a channel, and which of their pieces are sent.

An *item* is a pair or a sentence, and has one text or several. Each vector is sent once, with noise
of its own. So texts share their noise only where a decoder gives them the very same vectors: with
the same noise on two that differ, their difference would come through whole, and at no cost.

A masked model's special pieces have seen the sentence, and are sent too. Each kind has its own
mean, which tells nothing of the sentence. A decoder's start has seen nothing, and is left alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix

import numpy as np
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.texts import ranges
from udlens.usage.cases import Items, Text

ORDINARY, MASK = range(2)


@dataclass(frozen=True, eq=False)
class Stimuli(Items):
    model: LanguageModel
    items: Sequence[Sequence[Text]]

    def __len__(self) -> int:
        return len(self.items)

    def _items(self) -> Sequence[Sequence[Text]]:
        return self.items

    @property
    def are_pairs(self) -> bool:
        """If so, what is asked of each item is a margin."""
        return any(text.against for text in self.items[0])

    @cached_property
    def _starts(self) -> np.ndarray:
        """[item]: where its first text starts among all pieces."""
        return self.texts.starts[self.firsts[:-1]]

    @cached_property
    def _sources(self) -> np.ndarray:
        """[piece]: the first that has its vector, or -1 if it is not sent."""
        sources, starts = np.arange(len(self.texts.ids)), self.texts.starts[:-1]
        if not self.model.masked:
            firsts = (self.items[owner][0].ids for owner in self.owners)
            shared = [
                len(commonprefix([t.ids, ids])) for t, ids in zip(self._texts, firsts, strict=True)
            ]
            counts = np.array(shared)
            sources[ranges(starts, counts)[1]] = ranges(self._starts[self.owners], counts)[1]
            sources[starts[:, None] + np.arange(len(self.model.prefix))] = -1
        return sources

    @cached_property
    def sent(self) -> np.ndarray:
        """[vector]: its place among all pieces."""
        return np.unique(self._sources[self._sources >= 0])

    @cached_property
    def rows(self) -> np.ndarray:
        """[piece]: its vector among those that are sent, or -1."""
        return np.where(self._sources < 0, -1, self.sent.searchsorted(self._sources))

    @property
    def kind_count(self) -> int:
        model = self.model
        return 2 + len(model.prefix) + len(model.suffix) if model.masked else 1

    @cached_property
    def kinds(self) -> np.ndarray:
        """[vector]: ordinary, a mask, or one of the special pieces around a text."""
        model, texts = self.model, self.texts
        kinds = np.full(len(texts.ids), ORDINARY)
        if model.masked:
            kinds[texts.ids == model.transformer.tokenizer.mask_token_id] = MASK
            before = texts.starts[:-1, None] + np.arange(len(model.prefix))
            after = texts.starts[1:, None] - np.arange(len(model.suffix), 0, -1)
            kinds[np.hstack([before, after])] = np.arange(MASK + 1, self.kind_count)
        return kinds[self.sent]

    def means(self, vectors: Tensor) -> Tensor:
        """[kind, unit], from [vector, unit]."""
        marks = self.kinds == np.arange(self.kind_count)[:, None]
        shares = marks / marks.sum(1, keepdims=True).clip(min=1)
        return to_device(shares.astype(np.float32), vectors.device) @ vectors

    @cached_property
    def controllers(self) -> np.ndarray:
        """[item]: the vector of its controller's last piece."""
        return self.rows[self._starts + [item[0].places["controller"] for item in self.items]]

    def parts(self, pieces: int) -> list["Stimuli"]:
        """Of about so many pieces each, in order."""
        ends = np.flatnonzero(np.diff(self._starts // pieces)) + 1
        bounds = zip([0, *ends], [*ends, len(self)], strict=True)
        return [replace(self, items=self.items[start:end]) for start, end in bounds]

    def between(self, pieces: Sequence[int]) -> "Stimuli":
        """With the margin between two pieces in the place of each pair's own."""
        firsts = (item[0] for item in self.items)
        terms = [(text, [(text.places["prediction"], own) for own in pieces]) for text in firsts]
        items = [[text._replace(asked=(one,), against=(other,))] for text, (one, other) in terms]
        return replace(self, items=items)
