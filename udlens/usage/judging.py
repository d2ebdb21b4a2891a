"""Which sentence of each pair a model prefers.

A decoder's score is the sum of its pieces' log-probabilities, after a start token and with no end
token. A masked model's is the pseudo-log-likelihood, which masks each piece together with the
later pieces of its word (Kauf and Ivanova 2023). A prefix is read, and is not scored.

A pair whose sentences the model cannot tell apart is counted, and is in no other figure.

A lower layer is judged by the logit lens: its vectors go straight to the final norm and the head.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np
import torch

from udlens._util.errors import UdlensError
from udlens._util.lists import listed
from udlens._util.tables import OwnText, Row, Tables
from udlens.embeddings.source import short_hash
from udlens.jobs import Inputs, Study
from udlens.pairs import scores
from udlens.pairs.columns import NAMES, plain
from udlens.pairs.records import Pair
from udlens.runtime.sites import choose_layers
from udlens.runtime.texts import Texts, starts_of
from udlens.storage.runs import at_layer
from udlens.usage.cutting import Cutter, Text

log = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class JudgeSettings:
    """How `judge` scores a model, and what it breaks the results down by.

    Args:
        by: Columns of the pairs. The results are broken down by each, and by all at once.
        chat_template: Score each sentence as the model's answer in its own chat template. The
            user's message is the pair's prefix, or else empty.
        no_start_token: Score as MultiBLiMP does. A decoder reads only the special tokens that its
            tokenizer adds by itself, and the first piece that it reads is not scored.
    """

    by: Sequence[str] = ()
    chat_template: bool = False
    no_start_token: bool = False

    def __post_init__(self) -> None:
        if self.chat_template and self.no_start_token:
            raise UdlensError(
                "a chat template decides on the start token itself; leave out either "
                "chat_template or no_start_token"
            )

    def scoring(self, masked: bool) -> str:
        """How a model is scored, as a run records it."""
        if self.chat_template:
            return "left to right, in its chat template"
        if self.no_start_token:
            return "left to right, with no start token added"
        return "masked" if masked else "left to right"


def described(pairs: Sequence[Pair]) -> list[tuple[Row, Row]]:
    """For each pair, the columns that stand before its verdict, and those after."""
    languages, prefixes = any(p.language for p in pairs), any(p.prefix for p in pairs)
    found = []
    for pair in pairs:
        before = {"language": pair.language or scores.BLANK} if languages else {}
        before["phenomenon"] = pair.phenomenon
        before |= {"prefix": pair.prefix} if prefixes else {}
        before |= {"sentence_good": pair.good, "sentence_bad": pair.bad}
        after = {
            key: OwnText(cell) if isinstance(cell, str) and key not in NAMES else cell
            for key, cell in pair.about.items()
        }
        if pair.counterfactual:
            after["sentence_counterfactual"] = pair.counterfactual
        found.append((before, after))
    return found


def _columns(asked: Sequence[str], known: Sequence[str]) -> list[str]:
    """A column is found by its name in the user's file too, which udlens may keep under another."""
    usual = {other: name for name, others in NAMES.items() for other in others}
    spelled, found = {plain(name): name for name in known}, []
    for given in [asked] if isinstance(asked, str) else map(str, asked):
        for name in [given] if given in known else listed(given):
            keys = plain(name), plain(f"given_{name}"), usual.get(plain(name))
            column = name if name in known else next((spelled[k] for k in keys if k in spelled), "")
            if not column:
                raise UdlensError(
                    f"by names {name!r}, but no pair has such a column filled in; choose from "
                    + ", ".join(known)
                )
            found.append(column)
    return [*dict.fromkeys(found)]


class Judging(Study[range, np.ndarray]):
    """The inputs' layers are judged besides the whole model."""

    def __init__(self, inputs: Inputs, settings: JudgeSettings | None = None) -> None:
        super().__init__(inputs, settings := settings or JudgeSettings())
        model, self.pairs, self.layers = self.model, inputs.pairs, list[int]()
        if inputs.layers is not None:
            self.layers = choose_layers("residual", self.asked_layers, model.depth, model.name)
        self._described = described(self.pairs)
        columns = dict.fromkeys(key for two in self._described for part in two for key in part)
        self._by = _columns(settings.by, [*columns])
        cutter = Cutter(model, settings.chat_template, settings.no_start_token)
        self._aligner, self.recorded = cutter.aligner, {"scoring": settings.scoring(model.masked)}
        if cutter.chat:  # which is no part of what a model is known by
            self.recorded["template"] = short_hash(cutter.chat.before_answer("a"))[:8]
        self._texts = cutter.cut(self.pairs)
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
        sizes = np.array([len(text.ids) for text in self._scored])
        sizes *= [len(text.scored) if model.masked else 1 for text in self._scored]
        pieces = _PIECES_IN_A_JOB[model.backbone.device.type != "cpu"]
        _, starts = np.unique(starts_of(sizes)[:-1] // pieces, return_index=True)
        self.jobs = [range(*two) for two in pairwise([*starts.tolist(), len(sizes)])]

    def _is_disguised(self, text: str) -> bool:
        seen, cut = _as_it_looks(text), self._aligner.texts
        return seen != text and cut([seen]) != cut([text])

    def _warn(self) -> None:
        unknown = self._aligner.tokenizer.unk_token_id
        troubled = defaultdict[str, list[Pair]](list)
        for pair, (good, bad), judged in zip(self.pairs, self._texts, self._judged, strict=True):
            if not judged:
                troubled[f"cannot be judged and are left out, since {_ALIKE}"].append(pair)
            elif unknown in good.ids[1:] + bad.ids[1:]:  # GPT-2's start token is also that piece
                troubled["have a piece that it does not know"].append(pair)
            if any(map(self._is_disguised, (pair.good, pair.bad, *pair.prefix.splitlines()))):
                troubled[_DISGUISED].append(pair)
        for trouble, found in troubled.items():
            count, first = f"{self.model.name}: {len(found)} of {len(self.pairs)} pairs", found[0]
            log.warning("%s %s. The first is at %s.", count, trouble, first.place)

    def run(self, job: range) -> np.ndarray:
        """[text, column]: its score, and then its score at each of the layers."""
        model, scored = self.model, self._scored[job.start : job.stop]
        words = [(i, *word) for i, text in enumerate(scored) for word in pairwise(text.bounds)]
        owners, firsts, lasts = np.transpose(words)
        sentences = Texts.of([text.ids for text in scored])
        texts, queries, spans = model.queries(sentences, owners, firsts, lasts, whole=True)
        found, paused = [model.logprobs(texts, queries)], None
        for layer in self.layers:
            if layer == model.depth:
                found.append(found[0])
                continue
            paused = model.pause(texts, layer, paused)
            found.append(model.resume(replace(paused, layer=model.depth), queries))
        firsts = owners[spans].searchsorted(np.arange(len(scored)))
        return np.add.reduceat(model.fetch(torch.stack(found, dim=1)), firsts)

    def _rows(self, found: Mapping[Text, Sequence[float]], column: int) -> list[Row]:
        """A row for each pair, by one of the columns of scores that `run` gives."""
        each = zip(self._described, self._texts, self._judged, strict=True)
        return [
            before
            | (_verdict(found[good][column], found[bad][column]) if judged else _NO_VERDICT)
            | {"pieces_good": len(good.scored), "pieces_bad": len(bad.scored), **after}
            for (before, after), (good, bad), judged in each
        ]

    def tables(self, found: Sequence[np.ndarray]) -> Tables:
        logprobs = dict(zip(self._scored, np.concatenate(found).tolist(), strict=True))
        rows, by_layer = self._rows(logprobs, 0), list[Row]()
        for column, layer in enumerate(self.layers, 1):
            there = self._rows(logprobs, column)
            for row, verdict in zip(rows, there, strict=True):
                row |= {at_layer(key, layer): verdict[key] for key in ("right", "margin")}
            for names, own in scores.parts(there):
                if scores.judged(own):
                    result = {"result": scores.result_name(names)}
                    by_layer.append({"layer": layer} | names | scores.overall(own) | result)
        tables = {
            "pairs": rows,
            "phenomena": scores.phenomenon_rows(rows),
            "languages": scores.language_rows(rows),
            "breakdown": scores.breakdown_rows(rows, self._by),
            "mistakes": scores.mistakes(rows),
        }
        if len(tables["languages"]) > 1:
            tables["grid"] = scores.grid_rows(tables["phenomena"])
        return tables | ({"pair_layers": by_layer} if self.layers else {})

    def summary(self, tables: Tables) -> dict[str, float]:
        pairs, phenomena, languages = (tables[key] for key in ("pairs", "phenomena", "languages"))
        found = scores.overall(pairs) | scores.macro(pairs)
        if len(languages) > 1:
            found |= scores.macro(pairs, "accuracy_macro_languages", of_languages=True)
            for row in (row for row in languages if row["pairs"]):
                keys = (key for key in row if re.fullmatch("accuracy(_macro|_blind.*)?", key))
                found |= {f"{key}/{row['language']}": row[key] for key in keys}
        for row in (row for row in phenomena if row["pairs"] and len(phenomena) > 1):
            names = (row[key] for key in ("language", "phenomenon") if key in row)
            found["/".join(["accuracy", *names])] = row["accuracy"]
        if self._by:
            log.info("The results by %s are in tables/breakdown.csv.", " and ".join(self._by))
        return {f"judge/{name}": value for name, value in found.items()}


def _verdict(good: float, bad: float) -> Row:
    """A pair is right if its good sentence scores higher. A tie is wrong."""
    scores = {"logprob_good": good, "logprob_bad": bad, "margin": good - bad}
    return scores | {"right": int(good > bad), "judged": 1}
