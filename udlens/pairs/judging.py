"""Which sentence of each pair a model prefers.

A decoder's score is the sum of its pieces' log-probabilities, after a start token and with no end
token. A masked model's is the pseudo-log-likelihood, which masks each piece together with the
later pieces of its word (Kauf and Ivanova 2023).

A lower layer is judged by the logit lens: its vectors go straight to the final norm and the head.
"""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Literal

import numpy as np
import torch

from udlens._util.errors import FormatError
from udlens.embeddings.language_model import LanguageModel, Query, Resumption
from udlens.embeddings.sites import choose_layers
from udlens.embeddings.whole_text import TextTokenizer
from udlens.pairs.files import Pair
from udlens.pairs.scores import ALL, Row, breakdown_rows, overall, phenomenon_rows
from udlens.storage.runs import at_layer

log = logging.getLogger(__name__)

#: Rows, by the name of their table.
Tables = dict[str, list[Row]]
Pieces = tuple[int, ...]
#: Those to judge besides the whole model.
Layers = Sequence[int] | Literal["all"] | None

#: More than any model's window could hold, so that such a text need not be cut whole.
_MAX_CHARACTERS = 100_000
_PIECES_IN_A_JOB = 20_000
_UNSEEN = re.compile(r"[\x00-\x08\x1b\xad\u200b\ufeff]")


def _as_it_looks(text: str) -> str:
    return " ".join(_UNSEEN.sub("", unicodedata.normalize("NFC", text)).split())


class Judging:
    """Made and used while the model is `running`. Its jobs may be done in any order, or apart."""

    def __init__(self, model: LanguageModel, pairs: Sequence[Pair], layers: Layers = None) -> None:
        self.model, self.pairs = model, pairs
        asked = None if isinstance(layers, str) and layers == "all" else layers
        self.layers = (
            [] if layers is None else choose_layers("residual", asked, model.depth, model.name)
        )
        cutter = model.source.word_tokenizer
        assert isinstance(cutter, TextTokenizer)
        texts = [text[:_MAX_CHARACTERS] for pair in pairs for text in (pair.good, pair.bad)]
        cuts = [(tuple(ids), words) for ids, words in cutter.texts(texts)]
        for number, (ids, _) in enumerate(cuts):
            if not 0 < len(ids) <= model.longest or len(texts[number]) == _MAX_CHARACTERS:
                pair, fault = pairs[number // 2], "too long" if ids else "empty"
                cause = f"a sentence is {fault} for {model.name}, which reads 1 to {model.longest}"
                raise FormatError(pair.source, pair.line, f"{cause} pieces; remove this pair")
        self._pieces = [
            (good, bad) for (good, _), (bad, _) in zip(cuts[::2], cuts[1::2], strict=True)
        ]
        #: Each distinct text is scored once, so two sentences with the same pieces tie exactly.
        self._words = dict(cuts)
        self.jobs, size = [list[Pieces]()], 0
        for ids in sorted(self._words):  # those that begin alike stay together
            if size > _PIECES_IN_A_JOB:
                self.jobs, size = [*self.jobs, []], 0
            self.jobs[-1].append(ids)
            size += len(ids) ** (2 if model.masked else 1)
        odd = {i: seen for i, text in enumerate(texts) if (seen := _as_it_looks(text)) != text}
        plain = zip(odd, cutter.texts([*odd.values()]) if odd else [], strict=True)
        self._warn({i // 2 for i, (ids, _) in plain if tuple(ids) != cuts[i][0]})

    def _warn(self, disguised: set[int]) -> None:
        unknown = self.model.source.tokenizer.unk_token_id
        troubles = {
            "are one text to it, and count as wrong": [good == bad for good, bad in self._pieces],
            "have a piece that it does not know": [unknown in g + b for g, b in self._pieces],
            "are scored with an unusual space, an unseen character or an accent that is not in "
            "NFC, which changes their pieces": [i in disguised for i in range(len(self.pairs))],
        }
        for trouble, found in troubles.items():
            if any(found):
                first = self.pairs[found.index(True)]
                count = f"{self.model.name}: {sum(found)} of {len(found)} pairs"
                log.warning(
                    "%s %s. The first is at %s, line %d.", count, trouble, first.source, first.line
                )

    def _queries(self, ids: Pieces) -> list[Query]:
        words = groupby(self._words[ids])
        lengths = [len([*own]) for _, own in words] if self.model.masked else [len(ids)]
        spans = pairwise(accumulate(lengths, initial=0))
        return [query for span in spans for query in self.model.query(ids, *span)]

    def run(self, job: Sequence[Pieces]) -> dict[Pieces, np.ndarray]:
        """The score of each text, and then its score at each of the layers."""
        queries = {ids: self._queries(ids) for ids in job}
        asked, model = [query for own in queries.values() for query in own], self.model
        found, paused = [model.logprobs(asked)], None
        for layer in self.layers:
            if layer == model.depth:
                found.append(found[0])
                continue
            paused = model.pause([query.ids for query in asked], layer, paused)
            jobs = [Resumption(i, query.asked) for i, query in enumerate(asked)]
            found.append(model.resume(replace(paused, layer=model.depth), jobs))
        scores = iter(torch.stack(found, dim=1).cpu().numpy())
        return {ids: np.sum([next(scores) for _ in own], axis=0) for ids, own in queries.items()}

    def _by_layer(self, rows: list[Row], margins: np.ndarray) -> list[Row]:
        """From `margins` [pair, layer]. Each pair's row gets its verdict at each layer too."""
        found: list[Row] = []
        for layer, own in zip(self.layers, margins.T.tolist(), strict=True):
            judged = [
                row | {"margin": margin, "right": int(margin > 0)}
                for row, margin in zip(rows, own, strict=True)
            ]
            for row, verdict in zip(rows, judged, strict=True):
                row[at_layer("right", layer)] = verdict["right"]
            parts = [{"phenomenon": ALL} | overall(judged), *phenomenon_rows(judged)]
            found += [{"layer": layer} | part for part in parts]
        return found

    def tables(self, found: Sequence[dict[Pieces, np.ndarray]]) -> Tables:
        """A pair is right if its good sentence scores higher. A tie is wrong."""
        every = {ids: own for part in found for ids, own in part.items()}
        scores = {ids: float(own[0]) for ids, own in every.items()}
        rows = [
            {
                "phenomenon": pair.phenomenon,
                "sentence_good": pair.good,
                "sentence_bad": pair.bad,
                "logprob_good": scores[good],
                "logprob_bad": scores[bad],
                "margin": scores[good] - scores[bad],
                "right": int(scores[good] > scores[bad]),
                "pieces_good": len(good),
                "pieces_bad": len(bad),
                **pair.about,
            }
            for pair, (good, bad) in zip(self.pairs, self._pieces, strict=True)
        ]
        margins = np.array([every[good][1:] - every[bad][1:] for good, bad in self._pieces])
        return ({"pair_layers": self._by_layer(rows, margins)} if self.layers else {}) | {
            "pairs": rows,
            "phenomena": phenomenon_rows(rows),
            "breakdown": breakdown_rows(rows),
        }

    def summary(self, tables: Tables) -> dict[str, float]:
        found = {f"judge/{name}": value for name, value in overall(tables["pairs"]).items()}
        each = tables["phenomena"] if len(tables["phenomena"]) > 1 else []
        return found | {f"judge/accuracy/{row['phenomenon']}": row["accuracy"] for row in each}
