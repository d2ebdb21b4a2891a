"""Word vectors from any Hugging Face encoder or decoder."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from udlens._util.batching import length_batches
from udlens._util.errors import UdlensError, first_line
from udlens._util.files import cache_dir, read_json, write_json
from udlens.embeddings import blocks, hub
from udlens.embeddings.pieces import FAULTS, PROBE, Fault, WordTokenizer, find_faults
from udlens.embeddings.source import (
    Bands,
    EmbeddingSource,
    Words,
    band_means,
    hash_files,
    short_hash,
)
from udlens.storage.record import SourceRecord

log = logging.getLogger(__name__)

MAX_WINDOW = 512
BATCH_PIECES = 768
_MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}
_DEPTH_KEYS = ("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers")

#: From piece ids and their mask, both [window, piece], to several [window, piece, feature].
Reader = Callable[[Tensor, Tensor], list[Tensor]]


class TransformerSource(EmbeddingSource):
    """`location` is a folder, a hub name, or `name@revision`."""

    #: Cleared for a model trained by udlens 0.1, which must go on reading text with its faults.
    mended = True

    def identify(self) -> tuple[str, int]:
        folder = Path(self.location)
        self.is_local = folder.is_dir()
        if self.is_local:
            self.location = str(folder.resolve())
            config = folder / "config.json"
            version = hash_files(f for f in sorted(folder.iterdir()) if f.suffix in _MODEL_FILES)
        else:
            self.location, _, revision = self.location.partition("@")
            config = hub.hub_config(self.location, revision or None)
            version = config.parent.name
        settings = read_json(config)
        depths = (settings.get(key) for key in _DEPTH_KEYS if isinstance(settings, dict))
        depth = next((depth for depth in depths if isinstance(depth, int)), None)
        if depth is None:
            raise UdlensError(f"{self.location} is not a text encoder: its config names no layers")
        self._revision = None if self.is_local else version
        return version, depth

    def default_layers(self, depth: int) -> list[int]:
        """Syntax is strongest a little above the middle: layers 5 to 9 of 12."""
        return list(range(max(1, round(depth * 5 / 12)), max(1, round(depth * 9 / 12)) + 1))

    def describe(self) -> SourceRecord:
        return super().describe() | {"mended": True} if self.mended else super().describe()

    @classmethod
    def restore(cls, saved: SourceRecord, location: str | None) -> EmbeddingSource:
        if location is None and not Path(saved["location"]).is_absolute():
            location = f"{saved['location']}@{saved['version']}"
        source = cls(location or saved["location"], saved["layers"], saved["pooling"])
        source.mended = saved.get("mended", False)
        if not source.mended and source.version == saved["version"] and source.faults:
            log.warning(
                "This model was trained on a wrong reading of %s: %s. It goes on reading text "
                "that way; train it again for better results.",
                source.location,
                "; ".join(FAULTS[fault] for fault in source.faults),
            )
        return source

    @cached_property
    def config(self) -> Any:
        return hub.pretrained("AutoConfig", self.location, self._revision)

    @cached_property
    def tokenizer(self) -> Any:
        options = {"add_prefix_space": True, "split_special_tokens": True}
        return hub.pretrained("AutoTokenizer", self.location, self._revision, **options)

    @cached_property
    def faults(self) -> list[Fault]:
        """Noted on disk, so that a run with cached vectors need not import transformers."""
        name = short_hash([self.version, installed_version("transformers")])
        note = cache_dir() / "tokenizers" / f"{name}.json"
        with suppress(OSError, ValueError):
            return json.loads(note.read_text())
        config = self.config
        faults = find_faults(self.tokenizer, config)
        if "vocabulary" not in faults:  # which a download may yet cure
            with suppress(OSError):
                write_json(note, faults)
        return faults

    def _mends(self) -> list[Fault]:
        if not self.mended:
            return []
        cures: dict[Fault, str] = {
            "vocabulary": "save the model's tokenizer beside its weights",
            "text": "choose another model",
        }
        for fault in cures.keys() & self.faults:
            raise UdlensError(f"cannot read {self.location}: {FAULTS[fault]}; {cures[fault]}")
        return self.faults

    @cached_property
    def word_tokenizer(self) -> WordTokenizer:
        mends = self._mends()
        return WordTokenizer(self.tokenizer, self.config, mends)

    def key_options(self) -> dict[str, object]:
        mends = self._mends()
        return super().key_options() | ({"mends": mends} if mends else {})

    def load(self) -> nn.Module:
        log.info("Loading %s", self.location)
        self.prefix, self.suffix = self.word_tokenizer.prefix, self.word_tokenizer.suffix
        if self.random_seed is None:
            model, unloaded = hub.trained_model(self.location, self._revision, self.config)
        else:
            model, unloaded = hub.untrained_model(self.config), set()
        positions = getattr(model.config, "max_position_embeddings", 0) or 0
        # RoBERTa's position table has two rows that no piece may use.
        longest = min(
            MAX_WINDOW,
            self.tokenizer.model_max_length,
            positions - 2 if positions > 2 else MAX_WINDOW,
        )
        self.window = longest - len(self.prefix) - len(self.suffix)
        self._check(model.eval())
        self._stack = blocks.block_stack(model)
        if self._stack is not None:
            blocks.trim(self._stack, self.layers[-1], lambda: self._probe(model))
        if unloaded & blocks.freeze_unused(model, lambda: self._probe(model)):
            raise UdlensError(
                f"{self.location} lacks some of its encoder's weights; fetch it again"
            )
        return model

    def load_random(self) -> nn.Module:
        return self.load()

    def unload(self) -> None:
        super().unload()
        self._stack = None

    def _probe_ids(self) -> Tensor:
        return torch.tensor([self.prefix + self._pieces(PROBE)[PROBE[0]] + self.suffix])

    def _probe(self, model: Any) -> Tensor:
        ids = self._probe_ids().to(next(model.parameters()).device)
        return band_means(_states(model, ids, torch.ones_like(ids)), [self.layers])[0]

    @torch.no_grad()
    def _check(self, model: Any) -> None:
        """Refuse a model that does not turn piece ids alone into a vector for each piece."""
        try:
            rows = len(model.get_input_embeddings().weight)
            if self._probe(model).shape[:2] != self._probe_ids().shape:
                raise ValueError("its layers do not have one vector for each piece")
            if self.mended and self.tokenizer.vocab_size > rows:
                raise ValueError(f"its tokenizer has more pieces than its {rows} embeddings")
        except Exception as error:  # each architecture objects in its own way
            raise UdlensError(
                f"cannot read {self.location}, a {self.config.model_type} model "
                f"({first_line(error)}); choose one that looks its pieces up in a table and "
                "needs no other input, such as BERT, XLM-R, T5 or GPT-2"
            ) from None

    def _pieces(self, words: Words) -> dict[str, list[int]]:
        return self.word_tokenizer.words(words)

    def _pool(self, vectors: Tensor, counts: list[int]) -> Tensor:
        lengths = torch.tensor(counts)
        ends = lengths.cumsum(0)
        if self.pooling != "mean":
            return vectors[
                (ends - lengths if self.pooling == "first" else ends - 1).to(vectors.device)
            ]
        owner = torch.repeat_interleave(lengths).to(vectors.device)
        sums = vectors.new_zeros(len(counts), vectors.shape[1]).index_add(0, owner, vectors)
        return sums / lengths.to(vectors)[:, None]

    def _arithmetic(self) -> AbstractContextManager[object]:
        if self.precision == "bf16":
            return torch.autocast(self.device.type, torch.bfloat16)
        return nullcontext()

    def _word_vectors(self, sentences: Sequence[Words], read: Reader) -> list[Tensor]:
        """Each output of `read` as [word, feature], through windows that drop no piece."""
        device = self.device
        cut = self.word_tokenizer.sentences(sentences, self.as_written)
        windows: list[list[int]] = []
        kept: list[slice] = []
        for sentence in cut:
            ids = [piece for word in sentence for piece in word]
            for start, first, last in overlapping_windows(len(ids), self.window):
                windows.append(self.prefix + ids[start : start + self.window] + self.suffix)
                offset = len(self.prefix) - start
                kept.append(slice(first + offset, last + offset))
        parts: dict[int, list[Tensor]] = {}
        pad = self.tokenizer.pad_token_id or 0
        budget = BATCH_PIECES if device.type == "cpu" else 16 * BATCH_PIECES
        for batch in length_batches([len(window) for window in windows], budget):
            width = len(windows[batch[-1]])
            padded = torch.tensor([windows[i] + [pad] * (width - len(windows[i])) for i in batch])
            mask = torch.arange(width) < torch.tensor([[len(windows[i])] for i in batch])
            with self._arithmetic():
                outputs = read(padded.to(device), mask.long().to(device))
            for row, i in enumerate(batch):
                parts[i] = [output[row, kept[i]] for output in outputs]
        counts = [len(word) for sentence in cut for word in sentence]
        by_output = zip(*(parts[i] for i in range(len(windows))), strict=True)
        return [self._pool(torch.cat(pieces).float(), counts) for pieces in by_output]

    def _band_reader(self, bands: Bands) -> Reader:
        return lambda ids, mask: band_means(_states(self.network, ids, mask), bands)

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return self._word_vectors(sentences, self._band_reader([self.layers]))[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return self._word_vectors(sentences, self._band_reader(bands))

    def feed_forward_vectors(self, sentences: Sequence[Words]) -> list[Tensor]:
        if self.layers[0] == 0:
            raise UdlensError("layer 0 has no feed-forward block; choose layers from 1 up")
        model = self.network
        chosen = [] if self._stack is None else [self._stack[layer - 1] for layer in self.layers]
        found = (blocks.feed_forward_exit(block, lambda: self._probe(model)) for block in chosen)
        exits = [module for module in found if module is not None]
        if len(exits) < len(self.layers):
            return super().feed_forward_vectors(sentences)

        def read(ids: Tensor, mask: Tensor) -> list[Tensor]:
            with blocks.inputs_of(exits) as seen:
                _states(model, ids, mask)
            # Some models flatten the windows, and some pad them further.
            units = (seen[module] for module in exits)
            return [u.reshape(len(ids), -1, u.shape[-1]) for u in units]

        return self._word_vectors(sentences, read)

    def type_vectors(self, words: Words) -> Tensor:
        table = self.network.get_input_embeddings()
        pieces = self._pieces(words)
        ids = torch.tensor([piece for word in words for piece in pieces[word]], device=self.device)
        return self._pool(table(ids), [len(pieces[word]) for word in words])

    def find_unknown(self, words: Words) -> list[bool]:
        return self.word_tokenizer.find_unknown(words)


def _states(model: Any, ids: Tensor, mask: Tensor) -> Sequence[Tensor]:
    return model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states


def overlapping_windows(length: int, size: int) -> list[tuple[int, int, int]]:
    """(start, first, last): run pieces `start:start + size`, and keep the vectors of `first:last`.

    Windows overlap by half, and each piece is read from the window where it has most context.
    """
    starts = [*range(0, length - size, max(1, size // 2)), max(0, length - size)]
    cuts = [(left + size + right) // 2 for left, right in zip(starts, starts[1:], strict=False)]
    return list(zip(starts, [0, *cuts], [*cuts, length], strict=True))
