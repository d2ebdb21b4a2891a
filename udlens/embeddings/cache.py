"""Word vectors on disk, computed once and shared by every run on the same text."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from udlens.batching import CHUNK_WORDS, chunks
from udlens.embeddings.source import EmbeddingSource, as_stored
from udlens.files import cache_dir, fill_once
from udlens.treebank.sentence import Sentence, fingerprint

_PRECISION = "float16"


class VectorFile:
    """A matrix on disk. Each read maps the file anew, so no page stays charged to the process."""

    def __init__(self, path: Path, shape: Sequence[int]) -> None:
        self.path, self.shape = path, tuple(shape)

    def rows(self, index: np.ndarray) -> Tensor:
        mapped = np.memmap(self.path, dtype=_PRECISION, mode="r", shape=self.shape)
        return torch.from_numpy(np.asarray(mapped[index]))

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
        folder = fill_once(
            cache_dir() / "vectors" / f"{source.key()}-{fingerprint(sentences)}-{_PRECISION}",
            lambda partial: _fill(partial, source, sentences, list(forms), device),
            _is_whole,
        )
        shapes = json.loads((folder / "shapes.json").read_text())
        self.tokens = VectorFile(folder / "tokens", shapes["tokens"])
        self.types = VectorFile(folder / "types", shapes["types"])


def _is_whole(folder: Path) -> bool:
    try:
        shapes = json.loads((folder / "shapes.json").read_text())
        return all(
            (folder / name).stat().st_size == np.prod(shapes[name]) * np.dtype(_PRECISION).itemsize
            for name in ("tokens", "types")
        )
    except (OSError, ValueError, KeyError):
        return False


@torch.no_grad()
def _fill(
    folder: Path,
    source: EmbeddingSource,
    sentences: Sequence[Sentence],
    forms: list[str],
    device: torch.device | str,
) -> None:
    # Plain writes, because writing through a mapping turns a full disk into a bus error.
    source.network.to(device)
    words = sum(map(len, sentences))
    progress = tqdm(total=words, desc="Word vectors", unit="word", unit_scale=True)
    with progress, (folder / "tokens").open("wb") as stream:
        for chunk in chunks(sentences):
            tokens = as_stored(source.token_vectors([s.forms for s in chunk]))
            stream.write(tokens.cpu().numpy().tobytes())
            progress.update(len(tokens))
    with (folder / "types").open("wb") as stream:
        for start in range(0, len(forms), CHUNK_WORDS):
            types = as_stored(source.type_vectors(forms[start : start + CHUNK_WORDS]))
            stream.write(types.cpu().numpy().tobytes())
    shapes = {"tokens": [words, tokens.shape[1]], "types": [len(forms), types.shape[1]]}
    (folder / "shapes.json").write_text(json.dumps(shapes))
