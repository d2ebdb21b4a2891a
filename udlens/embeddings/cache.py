"""Word vectors on disk, computed once and shared by every run on the same text."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from udlens._util.batching import CHUNK_WORDS, chunks
from udlens._util.devices import evaluating_on
from udlens._util.files import cache_dir, fill_once
from udlens.embeddings.source import EmbeddingSource, as_stored, short_hash
from udlens.embeddings.spacing import SpacedWords
from udlens.treebank.sentence import Sentence, fingerprint

log = logging.getLogger(__name__)

#: The fraction of unknown words above which a user is warned.
MANY_UNKNOWN = 0.05
_PRECISION = "float16"


class VectorFile:
    """A matrix on disk. Each read maps the file anew, so no page stays charged to the process."""

    def __init__(self, path: Path, shape: Sequence[int]) -> None:
        self.path, self.shape = path, tuple(shape)

    def rows(self, index: np.ndarray, column: int | slice = slice(None)) -> Tensor:
        mapped = np.memmap(self.path, dtype=_PRECISION, mode="r", shape=self.shape)
        return torch.from_numpy(np.asarray(mapped[index, column]))

    def blocks(self) -> Iterator[Tensor]:
        for start in range(0, self.shape[0], CHUNK_WORDS):
            yield self.rows(np.arange(start, min(start + CHUNK_WORDS, self.shape[0])))


class CachedVectors:
    """`tokens` has a row for each word. `types` has one for each form, found by `type_ids`."""

    def __init__(
        self,
        source: EmbeddingSource,
        sentences: Sequence[Sentence],
        device: torch.device | str = "cpu",
    ) -> None:
        forms: dict[str, int] = {}
        self.type_ids = np.array(
            [forms.setdefault(form, len(forms)) for s in sentences for form in s.forms]
        )
        text = fingerprint(sentences)
        if source.as_written:
            text = short_hash([text, [SpacedWords.of(s).spaces[:-1] for s in sentences]])
        with evaluating_on(device):  # the cache outlives whatever this caller has turned on
            folder = fill_once(
                cache_dir() / "vectors" / f"{self.key(source)}-{text}-{_PRECISION}",
                lambda partial: self._fill(partial, source, sentences, list(forms), device),
                _is_whole,
            )
        record = json.loads((folder / "shapes.json").read_text())
        self.tokens = VectorFile(folder / "tokens", record["tokens"])
        self.types = VectorFile(folder / "types", record["types"])
        #: What `write_tokens` returned when the cache was filled.
        self.notes: dict[str, list[int]] = record
        if (unknown := record.get("unknown", 0)) > MANY_UNKNOWN:
            log.warning(
                "%s: %.0f%% of the words are unknown to %s, in whole or in part. "
                "Choose embeddings that cover this language.",
                sentences[0].source,
                100 * unknown,
                source.location,
            )

    def key(self, source: EmbeddingSource) -> str:
        return source.key()

    def write_tokens(
        self, stream: BinaryIO, source: EmbeddingSource, text: list[SpacedWords], progress: tqdm
    ) -> dict[str, list[int]]:
        """Write a row for each word, and return the matrix's shape as `tokens`."""
        for chunk in chunks(text):
            tokens = as_stored(source.token_vectors(chunk))
            stream.write(tokens.cpu().numpy().tobytes())
            progress.update(len(tokens))
        return {"tokens": [len(self.type_ids), tokens.shape[1]]}

    def _fill(
        self,
        folder: Path,
        source: EmbeddingSource,
        sentences: Sequence[Sentence],
        forms: list[str],
        device: torch.device | str,
    ) -> None:
        # Plain writes, because writing through a mapping turns a full disk into a bus error.
        source.network.to(device)
        text = [SpacedWords.of(sentence) for sentence in sentences]
        progress = tqdm(total=len(self.type_ids), desc="Word vectors", unit="word", unit_scale=True)
        with progress, (folder / "tokens").open("wb") as stream:
            notes = self.write_tokens(stream, source, text, progress)
        with (folder / "types").open("wb") as stream:
            for start in range(0, len(forms), CHUNK_WORDS):
                types = as_stored(source.type_vectors(forms[start : start + CHUNK_WORDS]))
                stream.write(types.cpu().numpy().tobytes())
        unknown = float(np.array(source.find_unknown(forms))[self.type_ids].mean())
        record = {**notes, "types": [len(forms), types.shape[1]], "unknown": unknown}
        (folder / "shapes.json").write_text(json.dumps(record))


def _is_whole(folder: Path) -> bool:
    try:
        shapes = json.loads((folder / "shapes.json").read_text())
        return all(
            (folder / name).stat().st_size == np.prod(shapes[name]) * np.dtype(_PRECISION).itemsize
            for name in ("tokens", "types")
        )
    except (OSError, ValueError, KeyError):
        return False
