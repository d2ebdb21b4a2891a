"""Which sentence of each pair a model prefers.

A decoder's score is the sum of its pieces' log-probabilities, after a start token and with no end
token. A masked model's is the pseudo-log-likelihood, which masks each piece together with the
later pieces of its word (Kauf and Ivanova 2023).

A pair whose sentences the model cannot tell apart is counted, and is in no other figure.

A lower layer is judged by the logit lens: its vectors go straight to the final norm and the head.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import torch

from udlens._util.errors import FormatError, UdlensError
from udlens._util.tables import Row, Tables
from udlens.jobs import Inputs, Study
from udlens.pairs.files import SEGMENTED, Pair
from udlens.pairs.scores import ALL, breakdown_rows, mistakes, overall, phenomenon_rows
from udlens.runtime.sites import choose_layers
from udlens.runtime.texts import Texts, starts_of
from udlens.storage.runs import at_layer
from udlens.text.spacing import Span, spans_of
from udlens.text.whole_text import TextAligner

log = logging.getLogger(__name__)

Pieces = tuple[int, ...]

#: More than any model's window could hold, so that such a text need not be cut whole.
_MAX_CHARACTERS = 100_000
#: On a CPU, and on a GPU, where a job has many batches and the host waits once for it.
_PIECES_IN_A_JOB = 20_000, 200_000
_UNSEEN = re.compile(r"[\x00-\x08\x1b\xad\u200b\ufeff]")
_ALIKE = "its tokenizer gives both sentences the same pieces, apart from unknown ones"
_DISGUISED = (
    "are scored with an unusual space, an unseen character or an accent that is not in NFC, which "
    "changes their pieces"
)
_NO_VERDICT: Row = dict.fromkeys(("logprob_good", "logprob_bad", "margin", "right")) | {"judged": 0}


def _as_it_looks(text: str) -> str:
    return " ".join(_UNSEEN.sub("", unicodedata.normalize("NFC", text)).split())


class Text(NamedTuple):
    """A sentence as it is scored."""

    ids: Pieces
    #: The places at which its words begin. To a decoder it is all one.
    starts: tuple[int, ...] = (0,)


def _known_words(pair: Pair) -> Iterator[list[Span] | None]:
    """Of the good sentence and of the bad one, if the pair comes with them."""
    for text, key in zip((pair.good, pair.bad), SEGMENTED, strict=True):
        spans = spans_of(pair.about[key].split(), text) if key in pair.about else None
        if key in pair.about and not spans:
            cause = f"{key} is not its sentence with spaces added; correct it, or leave it empty"
            raise FormatError(pair.source, pair.line, cause)
        yield spans


class Judging(Study[range, np.ndarray]):
    """The inputs' layers are judged besides the whole model."""

    def __init__(self, inputs: Inputs, settings: None = None) -> None:
        super().__init__(inputs)
        model, self.pairs, self.layers = self.model, inputs.pairs, list[int]()
        if inputs.layers is not None:
            self.layers = choose_layers("residual", self.asked_layers, model.depth, model.name)
        assert isinstance(model.transformer.aligner, TextAligner)
        self._aligner = model.transformer.aligner
        texts = self._cut()
        self._texts = list(zip(texts[::2], texts[1::2], strict=True))
        self._judged = [model.tells_apart(good.ids, bad.ids) for good, bad in self._texts]
        if not any(self._judged):
            raise UdlensError(
                f"no pair can be judged with {model.name}: each time, {_ALIKE}. Choose a model "
                "that covers this script, and keeps its case and accents"
            )
        self._warn()
        # Each distinct text is scored once. Those that a batch can best hold stay together: for a
        # decoder those that begin alike, and for a masked model those of one length.
        self._scored = sorted({text for two in compress(self._texts, self._judged) for text in two})
        if model.masked:
            self._scored.sort(key=lambda text: len(text.ids))
        sizes = np.array([len(text.ids) for text in self._scored]) ** (2 if model.masked else 1)
        pieces = _PIECES_IN_A_JOB[model.backbone.device.type != "cpu"]
        _, starts = np.unique(starts_of(sizes)[:-1] // pieces, return_index=True)
        self.jobs = [range(*two) for two in pairwise([*starts.tolist(), len(sizes)])]

    def _cut(self) -> list[Text]:
        """Each pair's good sentence, and then its bad one."""
        model, pairs = self.model, self.pairs
        texts = [text[:_MAX_CHARACTERS] for pair in pairs for text in (pair.good, pair.bad)]
        cuts = self._aligner.texts(texts)
        for number, ids in enumerate(cuts):
            if not 0 < len(ids) <= model.longest or len(texts[number]) == _MAX_CHARACTERS:
                pair, fault = pairs[number // 2], "too long" if ids else "empty"
                cause = f"a sentence is {fault} for {model.name}, which reads 1 to {model.longest}"
                raise FormatError(pair.source, pair.line, f"{cause} pieces; remove this pair")
        if not model.masked:
            return [Text(ids) for ids in cuts]
        known = [spans for pair in pairs for spans in _known_words(pair)]
        return [*map(Text, cuts, self._aligner.word_starts(texts, known))]

    def _is_disguised(self, text: str, ids: Pieces) -> bool:
        return (seen := _as_it_looks(text)) != text and self._aligner.texts([seen]) != [ids]

    def _warn(self) -> None:
        unknown = self._aligner.tokenizer.unk_token_id
        troubled = defaultdict[str, list[Pair]](list)
        for pair, (good, bad), judged in zip(self.pairs, self._texts, self._judged, strict=True):
            if not judged:
                troubled[f"cannot be judged and are left out, since {_ALIKE}"].append(pair)
            elif unknown in good.ids + bad.ids:
                troubled["have a piece that it does not know"].append(pair)
            if self._is_disguised(pair.good, good.ids) or self._is_disguised(pair.bad, bad.ids):
                troubled[_DISGUISED].append(pair)
        for trouble, found in troubled.items():
            count, first = f"{self.model.name}: {len(found)} of {len(self.pairs)} pairs", found[0]
            log.warning(
                "%s %s. The first is at %s, line %d.", count, trouble, first.source, first.line
            )

    def run(self, job: range) -> np.ndarray:
        """[text, column]: its score, and then its score at each of the layers."""
        model, scored = self.model, self._scored[job.start : job.stop]
        sentences, words = Texts.of([t.ids for t in scored]), Texts.of([t.starts for t in scored])
        owners, lasts = np.arange(len(scored)).repeat(words.lengths), np.roll(words.ids, -1)
        lasts[words.starts[1:] - 1] = sentences.lengths
        texts, queries, spans = model.queries(sentences, owners, words.ids, lasts)
        found, paused = [model.logprobs(texts, queries)], None
        for layer in self.layers:
            if layer == model.depth:
                found.append(found[0])
                continue
            paused = model.pause(texts, layer, paused)
            found.append(model.resume(replace(paused, layer=model.depth), queries))
        firsts = owners[spans].searchsorted(np.arange(len(scored)))
        return np.add.reduceat(model.fetch(torch.stack(found, dim=1)), firsts)

    def _rows(self, scores: Mapping[Text, Sequence[float]], column: int) -> list[Row]:
        """A row for each pair, by one of the columns of scores that `run` gives."""
        return [
            {"phenomenon": pair.phenomenon, "sentence_good": pair.good, "sentence_bad": pair.bad}
            | (_verdict(scores[good][column], scores[bad][column]) if judged else _NO_VERDICT)
            | {"pieces_good": len(good.ids), "pieces_bad": len(bad.ids), **pair.about}
            for pair, (good, bad), judged in zip(self.pairs, self._texts, self._judged, strict=True)
        ]

    def tables(self, found: Sequence[np.ndarray]) -> Tables:
        scores = dict(zip(self._scored, np.concatenate(found).tolist(), strict=True))
        rows, by_layer = self._rows(scores, 0), list[Row]()
        for column, layer in enumerate(self.layers, 1):
            there = self._rows(scores, column)
            for row, verdict in zip(rows, there, strict=True):
                row[at_layer("right", layer)] = verdict["right"]
            parts = [{"phenomenon": ALL} | overall(there), *phenomenon_rows(there)]
            by_layer += [{"layer": layer} | part for part in parts if part["pairs"]]
        return ({"pair_layers": by_layer} if self.layers else {}) | {
            "pairs": rows,
            "phenomena": phenomenon_rows(rows),
            "breakdown": breakdown_rows(rows),
            "mistakes": mistakes(rows),
        }

    def summary(self, tables: Tables) -> dict[str, float]:
        found = {f"judge/{name}": value for name, value in overall(tables["pairs"]).items()}
        each = tables["phenomena"] if len(tables["phenomena"]) > 1 else []
        return found | {
            f"judge/accuracy/{row['phenomenon']}": row["accuracy"] for row in each if row["pairs"]
        }


def _verdict(good: float, bad: float) -> Row:
    """A pair is right if its good sentence scores higher. A tie is wrong."""
    scores = {"logprob_good": good, "logprob_bad": bad, "margin": good - bad}
    return scores | {"right": int(good > bad), "judged": 1}
