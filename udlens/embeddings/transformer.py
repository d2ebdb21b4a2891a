"""Word vectors from any Hugging Face encoder or decoder: its pieces' vectors, pooled by word."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.batching import within_memory
from udlens._util.devices import CPU
from udlens._util.errors import UdlensError
from udlens._util.precision import full_precision
from udlens._util.transfers import to_device
from udlens.embeddings.source import Bands, EmbeddingSource, Layer
from udlens.runtime.hub import ModelFiles
from udlens.runtime.identity import cutting_libraries
from udlens.runtime.in_memory import InMemory
from udlens.runtime.kernels import fast_kernels
from udlens.runtime.old_reading import as_trained
from udlens.runtime.sites import Site, choose_layers
from udlens.runtime.spec import Pooling, Precision, ReadingSpec
from udlens.runtime.transformer import Transformer
from udlens.runtime.windows import Windows
from udlens.storage.record import SourceRecord
from udlens.text.alignment import Alignment, pool_attention
from udlens.text.pieces import Pieces, pooled
from udlens.text.spacing import Words


class TransformerSource(EmbeddingSource):
    """`location` is a folder, a hub name, or `name@revision`, of a model or of a PEFT adapter."""

    _tuned = False
    _windows: Windows | None = None
    #: Where a network that is loaded now should go.
    _destination = CPU

    def __init__(
        self, location: str | Transformer, layer: Layer = None, pooling: Pooling = "mean"
    ) -> None:
        if isinstance(location, str):
            location = Transformer(ModelFiles.find(location), ReadingSpec(pooling=pooling))
        self.transformer, self._largest_value = location, location.largest_value
        # A subclass may read more than the files that `version` covers.
        self.reproducible = type(self) is TransformerSource
        super().__init__(location.name, layer, pooling)

    @classmethod
    def _opened_as(cls, spec: ReadingSpec, location: str, layer: Layer) -> Self:
        return cls(Transformer(ModelFiles.find(location), spec), layer, spec.pooling)

    @classmethod
    def _restored_as(cls, spec: ReadingSpec, saved: SourceRecord, location: str | None) -> Self:
        if location is None and not Path(saved["location"]).is_absolute():
            location = f"{saved['location']}@{saved.get('revision', saved['version'])}"
        model = as_trained(ModelFiles.find(location or saved["location"]), spec, saved)
        if model.version == saved["version"] and model.cut != saved.get("cut"):
            raise UdlensError(
                f"the tokenizer of {model.name} cuts text into other pieces than this model was "
                f"trained on. It was trained with {saved.get('cut_by')}, and this is "
                f"{cutting_libraries()}; install the former, or train it again"
            )
        return cls(model, saved["layers"], spec.pooling)

    @classmethod
    def restore(cls, saved: SourceRecord, location: str | None) -> EmbeddingSource:
        return cls._restored_as(ReadingSpec.of_record(saved), saved, location)

    @property
    def precision(self) -> Precision:  # type: ignore[override]
        return self.transformer.precision

    @property
    def as_written(self) -> bool:  # type: ignore[override]
        return bool(self.transformer.spec.as_written)

    def identify(self) -> tuple[str, int]:
        return self.transformer.version, self.transformer.depth

    def default_layers(self, depth: int) -> list[int]:
        """Syntax is strongest a little above the middle: layers 5 to 9 of 12."""
        return list(range(max(1, round(depth * 5 / 12)), max(1, round(depth * 9 / 12)) + 1))

    def key_options(self) -> dict[str, object]:
        return super().key_options() | self.transformer.key()

    def describe(self) -> SourceRecord:
        if isinstance(self.transformer, InMemory):
            raise UdlensError(
                "a checkpoint could not find a model in memory again; save the model and its "
                "tokenizer with save_pretrained, and give that folder"
            )
        return cast(SourceRecord, super().describe() | self.transformer.record())

    def alignments(self, sentences: Sequence[Words]) -> list[Alignment]:
        found = self.transformer.alignments(sentences)
        for words, cut in zip(sentences, found, strict=True):
            if (cuts := getattr(words, "cuts", None)) is not None:
                cuts[self.transformer] = Pieces.of(cut)
        return found

    def _pieces(self, sentences: Sequence[Words]) -> list[Pieces]:
        if type(self) is not TransformerSource:  # which may change the words, or their pieces
            return super()._pieces(sentences)
        kept = [getattr(words, "cuts", None) for words in sentences]
        cuts: list[dict[object, Pieces]] = [{} if own is None else own for own in kept]
        if new := [i for i, own in enumerate(cuts) if self.transformer not in own]:
            found = self.transformer.alignments([sentences[i] for i in new])
            for i, alignment in zip(new, found, strict=True):
                cuts[i][self.transformer] = Pieces.of(alignment)
        return [own[self.transformer] for own in cuts]

    def find_unknown(self, words: Words) -> list[bool]:
        return self.transformer.aligner.find_unknown(words)

    # The network.

    def load(self) -> nn.Module:
        random, device = self.random_seed is not None, self._destination
        with within_memory(self.location), full_precision(device):
            self._windows = self.transformer.load(self.layers, random, self._tuned, device)
        return self._windows.backbone.model

    def load_random(self) -> nn.Module:
        return self.load()

    @property
    def windows(self) -> Windows:
        """What runs the network, which may be a borrowed one."""
        network = self.network
        if self._windows is None:
            self._windows = self.transformer.examine(network, self.layers[-1], self._tuned)
        return self._windows

    def unload(self) -> None:
        super().unload()
        self._windows = None

    def _serves(self, layers: list[int]) -> bool:
        return layers[-1] <= self.layers[-1]

    def move_to(self, device: torch.device | str) -> None:
        self._destination = torch.device(device)
        try:
            self.transformer.move(self.network, device)
        finally:
            self._destination = CPU

    def trainable_parameters(self) -> list[nn.Parameter]:
        if self.transformer.spec.encoder_device_map:
            raise UdlensError(
                "a model that is spread over devices cannot be fine-tuned; "
                "leave out --data.encoder_device_map"
            )
        if self.precision != "32" and not self._tuned:
            self._tuned = True
            self.unload()
        return super().trainable_parameters()

    # The vectors.

    def _word_vectors(self, sentences: Sequence[Words], groups: list[list[Site]]) -> list[Tensor]:
        """For each group, [word, unit]: the mean over its sites."""
        windows, pieces = self.windows, self._pieces(sentences)
        tuning = torch.is_grad_enabled() and self.network.training
        kernels = nullcontext() if tuning else fast_kernels(windows.backbone.text)
        with self.transformer.running(), kernels:
            return windows.vectors(pieces, groups, self.pooling)

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return self._word_vectors(sentences, [[Site("residual", i) for i in self.layers]])[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return self._word_vectors(sentences, [[Site("residual", i) for i in b] for b in bands])

    def feed_forward_vectors(self, sentences: Sequence[Words]) -> list[Tensor]:
        layers = choose_layers("feed_forward", self.layers, self.depth, self.location)
        return self._word_vectors(sentences, [[Site("feed_forward", i)] for i in layers])

    def attends_to(self, sentences: Sequence[Words]) -> list[bool]:
        """Whether each sentence fits one window, as `attention` needs."""
        sizes = (len(s.prefix) + len(s.pieces) + len(s.suffix) for s in self.alignments(sentences))
        return [size <= self.windows.longest for size in sizes]

    def attention(self, sentences: Sequence[Words], own_pieces: bool = True) -> list[list[Tensor]]:
        """For each sentence and each of `self.layers`, [head, from word, to word].

        Without `own_pieces`, what a word gives its own is left out, even if another shares them.
        """
        windows, alignments = self.windows, self.alignments(sentences)
        with self.transformer.running():
            found = windows.attention(alignments, self.layers)
        pooled_layers = []
        for alignment, layers in zip(alignments, found, strict=True):
            together = pool_attention(torch.cat(layers), alignment.word_pieces, own_pieces)
            pooled_layers.append([*together.split([*map(len, layers)])])
        return pooled_layers

    def type_vectors(self, words: Words) -> Tensor:
        backbone, pieces = self.windows.backbone, self.transformer.aligner.words(words)
        device, cut = backbone.device, [pieces[word] for word in words]
        every, counts = np.fromiter(chain.from_iterable(cut), int), np.array([*map(len, cut)])
        ids, counts = pooled(every, counts, self.pooling)
        with self.transformer.running():
            vectors = backbone.table(to_device(ids, device)).to(device, torch.float32)
        owners = to_device(np.repeat(np.arange(len(counts)), counts), device)
        sums = vectors.new_zeros(len(counts), vectors.shape[1]).index_add_(0, owners, vectors)
        return sums.div_(to_device(counts, device)[:, None])
