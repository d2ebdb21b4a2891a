"""Vectors that were made elsewhere: those in a file, and those that a function gives."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, first_line
from udlens._util.files import hash_files
from udlens.embeddings.source import Bands, EmbeddingSource, Layer, band_means
from udlens.storage.record import SourceRecord
from udlens.text.spacing import Words

log = logging.getLogger(__name__)

SUFFIXES = (".safetensors", ".npz")
#: From a sentence's words to an array or a tensor: [word, unit] or [layer, word, unit].
VectorFunction = Callable[[list[str]], Any]


class _ReadySource(EmbeddingSource):
    #: The layers and units of the first sentence, which all others must have too.
    _sizes: tuple[int, int] | None = None

    def _arrays(self, sentences: Sequence[Words]) -> Iterator[Any]:
        raise NotImplementedError

    def _layers(self, sentences: Sequence[Words]) -> Iterator[Tensor]:
        """[layer, word, unit] for each sentence."""
        for words, array in zip(sentences, self._arrays(sentences), strict=True):
            try:
                given = _tensor_of(array)
            except (TypeError, ValueError, RuntimeError):
                raise UdlensError(
                    f"{self.location} gives a {type(array).__name__} for {_quoted(words)} that is "
                    "no array of numbers; give one with a row for each word"
                ) from None
            vectors = given[None] if given.dim() == 2 else given
            if vectors.dim() == 3:
                self._sizes = self._sizes or (len(vectors), vectors.shape[2])
            layers, units = self._sizes or ("layers", "units")
            if vectors.shape != (layers, len(words), units):
                raise UdlensError(
                    f"{self.location} gives the shape {tuple(given.shape)} for {_quoted(words)}; "
                    f"give ({layers}, {len(words)}, {units}), with a row for each word and no "
                    "special tokens, or leave the first axis out if there is one layer"
                )
            yield vectors

    def _depth(self, sentence: Words) -> int:
        return len(next(self._layers([sentence]))) - 1

    def load(self) -> nn.Module:
        return nn.Module()

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return band_means([*torch.cat([*self._layers(sentences)], dim=1)], [self.layers])[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return band_means([*torch.cat([*self._layers(sentences)], dim=1)], bands)


class FunctionSource(_ReadySource):
    """A word's type vector is the lowest layer of what the function gives for the word alone."""

    reproducible = False

    def __init__(self, function: VectorFunction, layer: Layer = None) -> None:
        self.function = function
        super().__init__(f"the function {getattr(function, '__name__', '')}".strip(), layer)

    def identify(self) -> tuple[str, int]:
        return "in memory", self._depth(["a"])

    def describe(self) -> SourceRecord:
        raise UdlensError(
            "a checkpoint could not find a function again; save its vectors to a file, or wrap "
            "it in an EmbeddingSource"
        )

    def _arrays(self, sentences: Sequence[Words]) -> Iterator[Any]:
        for words in sentences:
            try:
                yield self.function(list(words))
            except LookupError as error:
                raise UdlensError(
                    f"{self.location} has no vectors for {_quoted(words)} ({error!r}). It must "
                    "take any words, also one alone; save fixed vectors to a file instead"
                ) from error

    def type_vectors(self, words: Words) -> Tensor:
        return torch.cat([layers[0] for layers in self._layers([[word] for word in words])])


class FileSource(_ReadySource):
    """An array for each sentence, which is named by its words, with tabs or spaces between them."""

    def identify(self) -> tuple[str, int]:
        self.location = str(Path(self.location).resolve())
        with self._opened() as (names, read):
            if not names:
                raise UdlensError(f"{self.location} holds no arrays; save one for each sentence")
            shapes = {name: read(name).shape for name in names}
        self._names = {_words_of(name, shape): name for name, shape in shapes.items()}
        return hash_files([Path(self.location)]), self._depth(next(iter(self._names)))

    @contextmanager
    def _opened(self) -> Iterator[tuple[list[str], Callable[[str], Any]]]:
        from safetensors import SafetensorError, safe_open

        try:
            if self.location.endswith(".npz"):
                with np.load(self.location) as arrays:
                    yield arrays.files, arrays.__getitem__
            else:
                with safe_open(self.location, "pt") as tensors:
                    yield tensors.keys(), tensors.get_tensor
        except (SafetensorError, BadZipFile, ValueError, EOFError, TypeError) as error:
            raise UdlensError(
                f"cannot read the arrays of {self.location} ({first_line(error)}); save it again"
            ) from None

    def _arrays(self, sentences: Sequence[Words]) -> Iterator[Any]:
        with self._opened() as (_, read):
            for words in sentences:
                if (name := self._names.get(tuple(words))) is None:
                    raise UdlensError(
                        f"{self.location} has no array for {_quoted(words)} with a row for each "
                        f"of its {len(words)} words; name each sentence's array by its words, "
                        "with tabs between them"
                    )
                yield read(name)

    @cached_property
    def has_types(self) -> bool:  # type: ignore[override]
        """A mean over a word's sentences keeps their context: all of it, if there is only one."""
        lacking = {word for words in self._names for word in words if (word,) not in self._names}
        if not lacking or self._lowest_layer_is_static():
            return True
        log.warning(
            "%s has no arrays for single words, such as %r, and its lowest layer depends on the "
            "context. So the figures that compare with the word alone are left out. To get them, "
            "add an array for each word on its own.",
            self.location,
            min(lacking),
        )
        return False

    def _lowest_layer_is_static(self) -> bool:
        sentences, first = list(self._names), dict[str, Tensor]()
        for words, layers in zip(sentences, self._layers(sentences), strict=True):
            lowest = zip(words, layers[0], strict=True)
            before = torch.stack([first.setdefault(word, own.clone()) for word, own in lowest])
            if not layers[0].allclose(before, rtol=1e-3, atol=1e-5):
                return False
        return len(first) < sum(map(len, sentences))  # with no word twice, there is no telling

    def type_vectors(self, words: Words) -> Tensor:
        """The lowest layer of a word's own array, or else its mean over the word's occurrences."""
        sums: dict[str, list[Tensor]] = {word: [] for word in words}
        lacking = {word for word in words if (word,) not in self._names}
        wanted = [s for s in self._names if (s[0] in sums if len(s) == 1 else lacking & set(s))]
        for sentence, layers in zip(wanted, self._layers(wanted), strict=True):
            for word, vector in zip(sentence, layers[0], strict=True):
                if len(sentence) == 1 or word in lacking:
                    sums[word].append(vector.clone())
        if absent := [word for word in words if not sums[word]]:
            raise UdlensError(
                f"{self.location} has no sentence with the word {absent[0]!r}; name each "
                "sentence's array by its words, with tabs between them, and give it a row for each"
            )
        return torch.stack([torch.stack(sums[word]).mean(0) for word in words])


def _tensor_of(array: Any) -> Tensor:
    """A copy, since a function may use its buffer again."""
    if isinstance(array, list | tuple):
        return torch.stack([*map(_tensor_of, array)])
    return torch.as_tensor(array).detach().to("cpu", torch.float32, copy=True)


def _words_of(name: str, shape: Sequence[int]) -> tuple[str, ...]:
    """A name with no tab is cut at spaces, unless it is that of one word with a space in it."""
    single = len(shape) > 1 and shape[-2] == 1
    return tuple(name.split("\t" if "\t" in name or single else " "))


def _quoted(words: Words) -> str:
    return repr(" ".join(words if len(words) <= 12 else [*words[:12], "…"]))
