"""The activation store: word vectors on the disk, for the parser and the lens alike.

There is one file for each source, site and text, so runs share whichever layers they have in
common. A text is cut into fixed parts, and each part is computed and written on its own. A fill
that was interrupted therefore goes on from where it stopped, and several processes can share one.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from tqdm import tqdm

from udlens._util.batching import CHUNK_WORDS, Shrinking, chunks, length_batches
from udlens._util.devices import ending_together, evaluating_on
from udlens._util.errors import UdlensError
from udlens._util.files import Scratch, activations_dir, cache_dir, writing_cache
from udlens.embeddings.coverage import coverage, report_coverage
from udlens.embeddings.source import EmbeddingSource, clipped, read_layers, short_hash
from udlens.runtime.identity import hash_pieces
from udlens.runtime.sites import Stream
from udlens.store.rows import Matrix, RowFile, StackedRows
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import Sentence

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Few words at a time keep memory flat. Entries are named by this too, as it decides their parts.
PART_WORDS = 2000


@dataclass(frozen=True)
class Workers:
    """Processes that fill the same entries at the same point of their program."""

    #: This one's place among those that do the work, or None if it only waits.
    rank: int | None = 0
    workers: int = 1
    #: All of torch's process group, or 1 for a process that acts alone.
    processes: int = 1


@dataclass(eq=False)
class _Part:
    """Some rows of some files, and how to compute them. `read` also gives notes to keep."""

    files: list[RowFile]
    number: int
    index: np.ndarray
    read: Callable[[], tuple[list[Tensor], dict[str, object]]]
    lock: Path
    source: EmbeddingSource

    @property
    def done(self) -> bool:
        return all(file.has(self.number) for file in self.files)

    def fill(self, device: torch.device | str, wait: bool) -> None:
        """Unless another process is at it, or has done it meanwhile."""
        self.lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.lock, timeout=-1 if wait else 0):
            for file in self.files:
                file.refresh()
            if self.done:
                return
            self.source.move_to(device)
            # The store outlives whatever this caller has turned on.
            with evaluating_on(self.source.device):
                matrices, notes = self.read()
            matrices = [clipped(self.source, matrix) for matrix in matrices]
            self._check(matrices)
            for file, matrix in zip(self.files, matrices, strict=True):
                file.write(self.number, self.index, matrix, **notes)

    def _check(self, matrices: list[Tensor]) -> None:
        name, need = self.source.location, 0
        for file, matrix in zip(self.files, matrices, strict=True):
            expected = (len(self.index), file.shape[1] or matrix.shape[-1])
            if matrix.shape != expected:
                raise UdlensError(
                    f"{name} gives vectors of the shape {tuple(matrix.shape)} where {expected} is "
                    "due; give a row of one width for each word"
                )
            if not matrix.isfinite().all():
                raise UdlensError(
                    f"{name} gives NaN or infinity for some words; check its weights and precision"
                )
            need += 0 if file.record["parts"] else 2 * file.count * matrix.shape[1]
        if need > (free := shutil.disk_usage(self.lock.parent).free):
            raise UdlensError(
                f"these layers of {self.files[0].count} words need {need / 1e9:.1f} GB of cache, "
                f"and {free / 1e9:.1f} GB is free; lower max_words, choose fewer layers, "
                "or set UDLENS_CACHE to another folder"
            )


class StoredVectors:
    """A text's vectors. They can be read once `fill` has returned.

    `tokens` has a row for each word. With no `stream` that is the source's own vector, and with one
    it is [layer, unit] for each of the source's layers. `types` has a row for each distinct form,
    which `type_ids` finds.
    """

    def __init__(
        self, source: EmbeddingSource, sentences: Sequence[Sentence], stream: Stream | None = None
    ) -> None:
        self.source, self._stream, self._name = source, stream, sentences[0].source
        self._text = [SpacedWords.of(sentence) for sentence in sentences]
        forms: dict[str, int] = {}
        self.type_ids = np.array([forms.setdefault(f, len(forms)) for s in self._text for f in s])
        self._forms, self._memory = list(forms), Shrinking(source.location)
        self._scratch = None if source.reproducible else Scratch()
        text = short_hash([(s, s.spaces[:-1], s.contractions, s.language) for s in self._text])
        # A tokenizer can change while its files do not, so the pieces themselves name an entry too.
        pieces = hash_pieces(cut for part in chunks(self._text) for cut in source.alignments(part))
        root = self._scratch.path if self._scratch else activations_dir()

        def entry(count: int, *name: object) -> RowFile:
            return RowFile(root / short_hash([*name, text, pieces, PART_WORDS]), count)

        self.types = entry(len(forms), "types", self._source_key(source))
        self._files = [entry(len(self.type_ids), *name) for name in self._sites()]

    def _source_key(self, source: EmbeddingSource) -> str:
        return source.key()

    def _sites(self) -> list[tuple[object, ...]]:
        """What names each file of token vectors. A parser of one layer shares the lens's."""
        source, stream = self.source, self._stream
        # A control's weights may depend on which layers were loaded.
        control = None if source.random_seed is None else source.layers
        singles = [source.with_layers([layer]) for layer in source.layers] if stream else [source]
        return [(stream or "residual", self._source_key(s), s.layers, control) for s in singles]

    @property
    def tokens(self) -> Matrix:
        return StackedRows(self._files) if self._stream else self._files[0]

    @property
    def widths(self) -> list[int]:
        return [file.shape[1] for file in self._files]

    def parts(self) -> list[_Part]:
        """Sentences of like length share a part, which keeps padding small."""
        source, found = self.source, list[_Part]()
        locks = self.types.folder / (self._stream or "mean")
        for number, start in enumerate(range(0, len(self._forms), CHUNK_WORDS)):
            index = np.arange(start, min(start + CHUNK_WORDS, len(self._forms)))
            read, lock = partial(self._read_types, index), self.types.folder / f"{number}.lock"
            found.append(_Part([self.types], number, index, read, lock, source))
        lengths = [len(words) for words in self._text]
        ends = np.cumsum(lengths)
        for number, ids in enumerate(map(sorted, length_batches(lengths, PART_WORDS))):
            index = np.concatenate([np.arange(ends[i] - lengths[i], ends[i]) for i in ids])
            tokens = partial(self._read_tokens, [self._text[i] for i in ids])
            found.append(
                _Part(self._files, number, index, tokens, locks / f"{number}.lock", source)
            )
        return found

    def _read_types(self, index: np.ndarray) -> tuple[list[Tensor], dict[str, object]]:
        forms = [self._forms[i] for i in index]
        vectors = self._fitting(
            lambda own: [self.source.type_vectors(own)], forms, [1] * len(forms)
        )
        return vectors, {} if index[0] else {"coverage": coverage(self.source, self._text)}

    def _read_tokens(self, text: list[SpacedWords]) -> tuple[list[Tensor], dict[str, object]]:
        return self._fitting(self._read_sites, text, [len(words) for words in text]), {}

    def _fitting(
        self, read: Callable[[list[T]], list[Tensor]], items: list[T], words: list[int]
    ) -> list[Tensor]:
        """`read(items)`, in as many batches as the device's memory asks for."""
        places = range(len(items))
        batches = self._memory.map(lambda ids: read([items[i] for i in ids]), places, words)
        by_file = zip(*(matrices for _, matrices in batches), strict=True)
        return [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in by_file]

    def _read_sites(self, text: list[SpacedWords]) -> list[Tensor]:
        if self._stream is None:
            return [self.source.token_vectors(text)]
        return read_layers(self.source, text, self._stream)

    def fill(self, device: torch.device | str = "cpu") -> "StoredVectors":
        """Compute whatever is missing, and report."""
        fill_together([self], device)
        self.report()
        return self

    def report(self) -> None:
        """Say how well the source covers the text."""
        report_coverage(self.types.record["coverage"], self._name, self.source.location)


def fill_together(
    texts: Sequence[StoredVectors], device: torch.device | str, team: Workers | None = None
) -> None:
    """Each of the team fills its share of the parts, and then whatever is still missing.

    Something is missing where machines have caches of their own. Other runs that want the same
    vectors take their turns through the parts' locks.
    """
    team, parts = team or Workers(), [part for text in texts for part in text.parts()]
    _drop_damaged(parts)
    # The largest first, so that each share gets its part of the large and of the small.
    shares = sorted(parts, key=lambda part: -len(part.index)) if team.workers > 1 else parts
    for mine in (shares[team.rank :: team.workers], parts):
        with ending_together(team.processes):
            if team.rank is not None:
                _fill([part for part in mine if not part.done], device, quiet=team.rank > 0)
        for file in {file for part in parts if not part.done for file in part.files}:
            file.refresh()


def _drop_damaged(parts: list[_Part]) -> None:
    indices = defaultdict[RowFile, dict[int, np.ndarray]](dict)
    for part in parts:
        for file in part.files:
            indices[file][part.number] = part.index
    if damaged := [file for file, own in indices.items() if file.drop_damaged(own)]:
        log.warning(
            "Some vectors in %s are damaged, as by an interrupted copy, so they are made again.",
            damaged[0].folder.parent,
        )


def _fill(parts: list[_Part], device: torch.device | str, quiet: bool) -> None:
    if not parts:
        return
    total, taken = sum(len(part.index) for part in parts), []
    bar = tqdm(total=total, desc="Word vectors", unit="word", unit_scale=True, disable=quiet)
    with bar, writing_cache(cache_dir()):
        for part in parts:
            try:
                part.fill(device, wait=False)
                bar.update(len(part.index))
            except Timeout:
                taken.append(part)
        if taken:
            log.info("Waiting for another process that is computing the same vectors")
        for part in taken:
            part.fill(device, wait=True)
            bar.update(len(part.index))
