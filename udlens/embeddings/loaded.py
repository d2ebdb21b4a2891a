"""A transformer that the user has in memory, which is read as it is and left as it was."""

import copy
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from udlens._util.errors import UdlensError
from udlens.embeddings.source import Layer, Pooling
from udlens.embeddings.transformer import TransformerSource
from udlens.runtime import blocks, hub, loading
from udlens.runtime.backbone import Backbone
from udlens.storage.record import SourceRecord
from udlens.text.pieces import Fault, find_faults


class LoadedSource(TransformerSource):
    """Its vectors are never kept, since no hash of weights would show a hook or a muted adapter."""

    reproducible = False

    def __init__(
        self, model: nn.Module, tokenizer: Any, layer: Layer = None, pooling: Pooling = "mean"
    ) -> None:
        self.given, self.model = model, blocks.transformer_in(model)
        name = self.model.name_or_path or type(self.model).__name__
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise UdlensError(
                f"a model in memory needs its tokenizer; give {name}'s with tokenizer=, "
                "as transformers.AutoTokenizer loads it"
            )
        for wrapper in model.modules():
            for adapter in getattr(wrapper, "peft_config", {}).values():
                blocks.refuse_wrapping(adapter, name)
            if wrapper is self.model:
                break
        blocks.refuse_other_input(self.model, self.model.config, name)
        self.config, self.tokenizer = self.model.config, copy.deepcopy(tokenizer)
        self.tokenizer.split_special_tokens = True
        super().__init__(name, layer, pooling)

    def identify(self) -> tuple[str, int]:
        self.files = hub.ModelFiles(self.location, None, "in memory", Path())
        return self.files.version, hub.depth_of(self.config, self.location)

    def describe(self) -> SourceRecord:
        raise UdlensError(
            "a checkpoint could not find a model in memory again; save the model and its "
            "tokenizer with save_pretrained, and give that folder"
        )

    @cached_property
    def faults(self) -> list[Fault]:
        return find_faults(self.tokenizer, self.config)

    def _table_rows(self) -> int:
        return len(self._runner.backbone.table.weight)

    @property
    def network(self) -> Any:
        return self.model if self.random_seed is None else super().network

    def load(self) -> nn.Module:
        """Only the control is loaded: the text model, untrained, in the given one's precision."""
        text = blocks.text_model(self.model)
        config = copy.deepcopy(text.config)
        model = loading.load_untrained(type(text), config, text.dtype, self.layers[-1])
        return model.requires_grad_(False)

    def move_to(self, device: torch.device | str) -> None:
        if self.random_seed is not None:
            super().move_to(Backbone(self.model, self.location).device)

    def _examine(self, model: Any) -> Backbone:
        self._mends()
        with self._running():
            return super()._examine(model)

    def _running(self) -> AbstractContextManager[object]:
        return blocks.left_as_found(self.given)
