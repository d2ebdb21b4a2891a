"""A transformer as an earlier release read it, for the checkpoints that were trained that way.

No migration can stand in for this, since their weights fit those vectors and no others.

- Edition 1 is that of udlens 0.1, which mended none of a tokenizer's faults.
- In that and in edition 2, of udlens 0.2, words were cut one by one, layers were the model's own
  `hidden_states`, adapters were left out, bf16 was mixed precision, and values were clipped.
- Up to format 3, a folder was known by all that might be a model's files, nothing recorded how text
  was cut, and a text that named no language got the tokenizer's default.
"""

import copy
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, combinations, islice, product, starmap
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from udlens.runtime import loading
from udlens.runtime.backbone import Backbone
from udlens.runtime.hub import ModelFiles, adapted_version
from udlens.runtime.identity import model_files
from udlens.runtime.spec import ReadingSpec
from udlens.runtime.transformer import Transformer
from udlens.storage.record import SourceRecord
from udlens.text.aligner import Aligner
from udlens.text.faults import FAULTS, Fault
from udlens.text.spacing import Words, joined_to_previous
from udlens.text.word_by_word import WordAligner

log = logging.getLogger(__name__)

#: The editions with which some entries of a record came.
_SINCE = {"mended": 2, "edition": 3, "language": 3}
_HASHED_SUFFIXES = {".json", ".safetensors", ".bin", ".model", ".txt"}
_MOST_CHOICES = 2**10
#: Stand-ins for a previous word, for when a piece would span it and the next.
_NEIGHBOURS = ("0", "!", "a")


def _edition(saved: SourceRecord) -> int:
    return saved.get("edition", 2 if saved.get("mended") else 1)


def as_trained(files: ModelFiles, spec: ReadingSpec, saved: SourceRecord) -> Transformer:
    return (Transformer if "cut" in saved else OldReading)(files, spec, saved)


def reading_of(source: SourceRecord | None) -> str | None:
    """How a transformer read the text, in words. Runs that differ in this are never averaged."""
    if source and _edition(source) > 2:
        return "whole text" if source.get("as_written") else "word by word"
    if source and (source.get("mended") or source["class_path"].endswith("TransformerSource")):
        spacing = ", with the text's spacing" if source.get("as_written") else ""
        return f"as in udlens 0.{_edition(source)}{spacing}"
    return None


class OldReading(Transformer):
    cut = None

    def __init__(self, files: ModelFiles, spec: ReadingSpec, saved: SourceRecord) -> None:
        super().__init__(files, spec, saved)
        self.edition = _edition(saved)
        self._early = self._own_states = self.edition < 3
        if self._early:
            self.largest_value, self._longest_window = torch.finfo(torch.float16).max, 512
        if saved["version"] != self.version and saved["version"] in _former_versions(files):
            self.version = saved["version"]
        if self.edition == 1 and self.version == saved["version"] and self.faults:
            log.warning(
                "This model was trained on a wrong reading of %s: %s. It goes on reading text "
                "that way; train it again for better results.",
                self.name,
                "; ".join(FAULTS[fault] for fault in self.faults),
            )

    def record(self) -> dict[str, object]:
        entries = super().record().items()
        return {name: value for name, value in entries if _SINCE.get(name, 1) <= self.edition}

    @cached_property
    def tokenizer(self) -> Any:
        return self.files.tokenizer(add_prefix_space=True) if self._early else super().tokenizer

    @cached_property
    def faults(self) -> list[Fault]:
        return [fault for fault in super().faults if not (self._early and fault == "language")]

    @property
    def mends(self) -> list[Fault]:
        if not self._early:
            return super().mends
        return self.faults if self.edition == 2 else []

    @cached_property
    def aligner(self) -> Aligner:
        if not self._early:
            return super().aligner
        self._refuse_unmendable()
        kind = _JoiningAligner if self.spec.as_written else WordAligner
        aligner = kind(self.tokenizer, " " if "spaces" in self.mends else "")
        self._mend_start(aligner)
        return aligner

    def _asked_for(self, named: str | None, codes: list[str]) -> str | None:
        if self.spec.language or named:
            return super()._asked_for(named, codes)
        log.warning(
            "This model was trained when a text that named no language was read as %s, and it "
            "goes on reading so. If that is wrong, train it again with --data.language.",
            self.tokenizer.src_lang,
        )
        return self.tokenizer.src_lang

    def _is_mixed(self, tuned: bool) -> bool:
        return super()._is_mixed(tuned or self._early)

    def _load(self, dtype: torch.dtype, top: int | None, random: bool) -> tuple[Any, set[int]]:
        if random or not self._early:
            return super()._load(dtype, None if self._early else top, random)
        spread = self.spec.encoder_device_map
        return loading.load_trained(self.files, self.config, dtype, None, spread, adapt=False)

    def _used(self, backbone: Backbone, layers: list[int]) -> set[int]:
        if self._early and backbone.stack is not None:
            _trim(backbone.stack, layers[-1], partial(backbone.probe, layers))
        return super()._used(backbone, layers)

    def _check_table(self, rows: int) -> None:
        if self.edition > 1:
            super()._check_table(rows)


class _JoiningAligner(WordAligner):
    """A word that follows another with no space is cut so, and still has pieces of its own."""

    def _sentences(self, sentences: Sequence[Words]) -> list[list[list[int]]]:
        cut = super()._sentences(sentences)
        for sentence, pieces in zip(sentences, cut, strict=True):
            for i, joined in enumerate(joined_to_previous(sentence)):
                if joined:
                    pieces[i] = self._joined(sentence[i - 1], sentence[i]) or pieces[i]
        return cut

    def _joined(self, previous: str, word: str) -> list[int]:
        """What `word` adds to the pieces of the text right before it, if those stay as they are."""
        for before in (previous, *_NEIGHBOURS):
            alone, together = self._cut_apart([before, before + word])
            if alone and together[: len(alone)] == alone and together != alone:
                return together[len(alone) :]
        return []


@torch.no_grad()
def _trim(stack: nn.ModuleList, top: int, probe: Callable[[], Tensor]) -> None:
    """Drop the blocks above layer `top`, of a model that is read by its own `hidden_states`.

    Some architectures normalise their last block's output, so a cut stands only if it leaves the
    vectors of a probe sentence unchanged.
    """
    expected = probe()
    for keep in (max(1, top), top + 1):
        dropped = list(stack[keep:])
        del stack[keep:]
        try:
            if torch.equal(probe(), expected):
                return
        except IndexError:  # the model counts its blocks by its config
            pass
        stack.extend(dropped)


def former_readings(today: Transformer, record: SourceRecord) -> Iterator[Transformer]:
    """How a run of format 3 may have known the same model, read in the same way."""
    former = OldReading(today.files, today.spec, record)
    former.tokenizer = today.tokenizer
    for version in _former_versions(today.files):
        known = copy.copy(former)
        known.version = version
        yield known


def _former_versions(files: ModelFiles) -> Iterator[str]:
    """What a model may have been known by up to format 3."""
    versions = [files.revision] if files.revision else _wider_hashes(files.folder)
    if files.base is None:
        return iter(versions)
    return starmap(adapted_version, product(versions, _former_versions(files.base)))


def _wider_hashes(folder: Path) -> Iterator[str]:
    """Of every file that might be a model's, and then without the strays that may be newer."""
    files = sorted(f for f in folder.iterdir() if f.suffix in _HASHED_SUFFIXES and f.is_file())
    digests = dict[Path, bytes]()
    for file in files:
        with file.open("rb") as stream:
            digests[file] = hashlib.file_digest(stream, "sha256").digest()
    strays = sorted({*files} - {*model_files(folder)}, key=lambda file: -file.stat().st_mtime_ns)
    sizes = range(len(strays) + 1)
    newest = (strays[:n] for n in sizes)
    others = (chosen for n in sizes for chosen in combinations(strays, n))
    for added in islice(chain(newest, others), _MOST_CHOICES):
        yield hashlib.sha256(b"".join(digests[f] for f in files if f not in added)).hexdigest()
