"""Word vectors from any Hugging Face encoder."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from udlens.batching import length_batches
from udlens.embeddings.source import EmbeddingSource, Words, hash_files
from udlens.errors import UdlensError, first_line
from udlens.files import read_json

log = logging.getLogger(__name__)

MAX_WINDOW = 512
BATCH_PIECES = 768
_MODEL_FILES = {".json", ".safetensors", ".bin", ".model", ".txt"}
_DEPTH_KEYS = ("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers")


class TransformerSource(EmbeddingSource):
    """`location` is a folder, a hub name, or `name@revision`."""

    def identify(self) -> tuple[str, int]:
        folder = Path(self.location)
        self.is_local = folder.is_dir()
        if self.is_local:
            self.location = str(folder.resolve())
            config = folder / "config.json"
            version = hash_files(f for f in sorted(folder.iterdir()) if f.suffix in _MODEL_FILES)
        else:
            self.location, _, revision = self.location.partition("@")
            config = _hub_config(self.location, revision or None)
            version = config.parent.name
        settings = read_json(config)
        depth = next((settings[key] for key in _DEPTH_KEYS if key in settings), None)
        if depth is None:
            raise UdlensError(f"{self.location} is not a text encoder: its config names no layers")
        return version, depth

    def default_layers(self, depth: int) -> list[int]:
        """Syntax is strongest a little above the middle: layers 5 to 9 of 12."""
        return list(range(max(1, round(depth * 5 / 12)), max(1, round(depth * 9 / 12)) + 1))

    @classmethod
    def restore(cls, saved: dict[str, Any], location: str | None) -> EmbeddingSource:
        if location is None and not Path(saved["location"]).is_absolute():
            location = f"{saved['location']}@{saved['version']}"
        return super().restore(saved, location)

    def load(self) -> nn.Module:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        pinned: dict[str, Any] = {} if self.is_local else {"revision": self.version}
        log.info("Loading %s", self.location)
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                self.location, add_prefix_space=True, split_special_tokens=True, **pinned
            )
            model, report = transformers.AutoModel.from_pretrained(
                self.location, dtype=torch.float32, output_loading_info=True, **pinned
            )
        except Exception as error:  # each weight and tokenizer format raises its own kind
            raise UdlensError(
                f"cannot load the encoder {self.location}: {first_line(error)}"
            ) from None
        unloaded = {id(p) for name, p in model.named_parameters() if name in report["missing_keys"]}
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        probe = self.tokenizer("a", return_special_tokens_mask=True)
        inner = [i for i, special in enumerate(probe["special_tokens_mask"]) if not special]
        ids = probe["input_ids"]
        self.prefix, self.suffix = ids[: inner[0]], ids[inner[-1] + 1 :]
        positions = getattr(model.config, "max_position_embeddings", 0) or 0
        # RoBERTa's position table has two rows that no piece may use.
        longest = min(
            MAX_WINDOW,
            self.tokenizer.model_max_length,
            positions - 2 if positions > 2 else MAX_WINDOW,
        )
        self.window = longest - len(self.prefix) - len(self.suffix)
        used = self._trim(model.eval(), torch.tensor([ids]))
        if unloaded & used:
            raise UdlensError(
                f"{self.location} lacks some of its encoder's weights; fetch it again"
            )
        return model

    def _hidden(self, model: Any, ids: Tensor, mask: Tensor) -> Tensor:
        states = model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        return torch.stack([states[layer] for layer in self.layers]).mean(0)

    def _trim(self, model: Any, ids: Tensor) -> set[int]:
        """Drop the blocks above the layers in use, and return the ids of the parameters in use.

        Some architectures normalise their last block's output, so a cut stands only if it leaves
        the vectors of a probe sentence unchanged.
        """
        mask = torch.ones_like(ids)
        with torch.no_grad():
            expected = self._hidden(model, ids, mask)
        depth = getattr(model.config, "num_hidden_layers", None)
        stack = next(
            (m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), None
        )
        for keep in (max(1, self.layers[-1]), self.layers[-1] + 1) if stack is not None else ():
            assert stack is not None
            dropped = list(stack[keep:])
            del stack[keep:]
            try:
                with torch.no_grad():
                    if torch.equal(self._hidden(model, ids, mask), expected):
                        break
            except IndexError:  # the model counts its blocks by its config
                pass
            stack.extend(dropped)
        table = model.get_input_embeddings().weight.requires_grad_(False)
        with torch.enable_grad():
            hidden = self._hidden(model, ids, mask)
            if hidden.requires_grad:
                hidden.sum().backward()
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.grad is not None)
            parameter.grad = None
        return {id(table)} | {id(p) for p in model.parameters() if p.requires_grad}

    def _pieces(self, words: Words) -> dict[str, list[int]]:
        """The piece ids of each distinct word. A word that gives none gets the unknown piece."""
        distinct = list(dict.fromkeys(words))
        encoded = self.tokenizer(
            [[word] for word in distinct], is_split_into_words=True, add_special_tokens=False
        )["input_ids"]
        unknown = [self.tokenizer.unk_token_id or 0]
        return {word: ids or unknown for word, ids in zip(distinct, encoded, strict=True)}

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

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        model, device = self.network, self.device
        words = list(chain.from_iterable(sentences))
        pieces = self._pieces(words)
        windows: list[list[int]] = []
        kept: list[slice] = []
        for sentence in sentences:
            ids = [piece for word in sentence for piece in pieces[word]]
            for start, first, last in overlapping_windows(len(ids), self.window):
                windows.append(self.prefix + ids[start : start + self.window] + self.suffix)
                offset = len(self.prefix) - start
                kept.append(slice(first + offset, last + offset))
        parts: dict[int, Tensor] = {}
        pad = self.tokenizer.pad_token_id or 0
        budget = BATCH_PIECES if device.type == "cpu" else 16 * BATCH_PIECES
        for batch in length_batches([len(window) for window in windows], budget):
            width = len(windows[batch[-1]])
            padded = torch.tensor([windows[i] + [pad] * (width - len(windows[i])) for i in batch])
            mask = torch.arange(width) < torch.tensor([[len(windows[i])] for i in batch])
            hidden = self._hidden(model, padded.to(device), mask.long().to(device))
            parts.update({i: row[kept[i]] for i, row in zip(batch, hidden, strict=True)})
        vectors = torch.cat([parts[i] for i in range(len(windows))])
        return self._pool(vectors, [len(pieces[word]) for word in words])

    def type_vectors(self, words: Words) -> Tensor:
        table = self.network.get_input_embeddings()
        pieces = self._pieces(words)
        ids = torch.tensor([piece for word in words for piece in pieces[word]], device=self.device)
        return self._pool(table(ids), [len(pieces[word]) for word in words])


def overlapping_windows(length: int, size: int) -> list[tuple[int, int, int]]:
    """(start, first, last): run pieces `start:start + size`, and keep the vectors of `first:last`.

    Windows overlap by half, and each piece is read from the window where it has most context.
    """
    starts = [*range(0, length - size, max(1, size // 2)), max(0, length - size)]
    cuts = [(left + size + right) // 2 for left, right in zip(starts, starts[1:], strict=False)]
    return list(zip(starts, [0, *cuts], [*cuts, length], strict=True))


def _hub_config(name: str, revision: str | None) -> Path:
    """The model's config file, whose folder is named after the revision."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        return Path(
            cached
            if isinstance(cached, str)
            else hf_hub_download(name, "config.json", revision=revision)
        )
    except Exception as error:  # the hub client raises its HTTP library's errors too
        raise UdlensError(
            f"cannot find the encoder {name!r}, as a folder or on the Hugging Face hub "
            f"({first_line(error)}). Check the name and the network, or give a folder with "
            "--data.embeddings"
        ) from None
