"""Judged pairs as sums by sentence, for all of them and for each language and phenomenon."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from udlens._util.tables import Row, Rows, grouped
from udlens.pairs.scores import judged, parts, result_name, sentence_of
from udlens.results.sentences import SentenceSums
from udlens.storage.runs import AT_LAYER

#: The column of a pair that each measure is the mean of.
_COLUMNS = {"accuracy": "right", "margin": "margin"}


@dataclass
class PairSums(SentenceSums):
    """A figure is called `accuracy/PART` or `margin/PART`, and is summed when it is asked for."""

    #: Each part's language and phenomenon, by its name.
    names: Mapping[str, Row] = field(default_factory=dict)
    #: Its judged pairs, with the place of each one's sentence among the `rows`.
    members: Mapping[str, tuple[Rows, list[int]]] = field(default_factory=dict, compare=False)

    @classmethod
    def of_pairs(cls, pairs: Rows) -> Self:
        found = [*parts(pairs)]
        if len(found) == 2:  # one phenomenon, which is all
            found.pop()
        rows, sentences = [], dict(sorted(grouped(pairs, sentence_of).items()))
        for sentence, own in sentences.items():
            rivals = sorted(pair["sentence_bad"] for pair in own)
            row = {"text": sentence, "start": " ".join(sentence).strip()[:80]}
            row["annotation"] = hashlib.sha256(str(rivals).encode()).hexdigest()
            rows.append(row | {"verdicts": [(p["right"], p.get("margin")) for p in judged(own)]})
        places = {sentence: place for place, sentence in enumerate(sentences)}
        members = {
            result_name(names): (judged(own), [places[sentence_of(pair)] for pair in judged(own)])
            for names, own in found
        }
        return cls(rows, {result_name(names): names for names, _ in found}, members)

    def in_order(self) -> Self:
        return self

    def of(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        measure, _, part = name.partition("/")
        column = _COLUMNS[measure]
        if part not in self.members:
            part, _, layer = part.rpartition(AT_LAYER)
            column += AT_LAYER + layer
        pairs, places = self.members.get(part, ([], []))
        if not pairs or not all(isinstance(pair.get(column), int | float) for pair in pairs):
            return None
        sums = np.bincount(places, [pair[column] for pair in pairs], len(self.rows))
        return sums, np.bincount(places, minlength=len(self.rows))

    def layers(self, name: str) -> list[int]:
        measure, _, part = name.partition("/")
        columns = (column for pair in self.members.get(part, [[]])[0][:1] for column in pair)
        ends = (column.partition(AT_LAYER) for column in columns)
        return [int(n) for start, _, n in ends if start == _COLUMNS[measure] and n.isdecimal()]
