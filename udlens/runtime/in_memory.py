"""A transformer that the user has in memory, which is read as it is and left as it was."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from udlens._util.devices import CPU
from udlens._util.errors import UdlensError
from udlens.runtime import blocks, loading
from udlens.runtime.backbone import Backbone
from udlens.runtime.configs import depth_of, refuse_other_input
from udlens.runtime.hub import ModelFiles
from udlens.runtime.spec import Precision, ReadingSpec
from udlens.runtime.transformer import Transformer
from udlens.runtime.windows import Windows


class InMemory(Transformer):
    """`given` is a `transformers` model, or whatever wraps one."""

    def __init__(self, given: nn.Module, tokenizer: Any, spec: ReadingSpec) -> None:
        if spec.encoder_precision not in (None, "32") or spec.encoder_device_map:
            raise UdlensError(
                "a model in memory keeps its own precision and devices; leave those options out"
            )
        self.given, self.model = given, blocks.transformer_in(given)
        name = self.model.name_or_path or type(self.model).__name__
        if not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise UdlensError(
                f"a model in memory needs its tokenizer; give {name}'s with tokenizer=, "
                "as transformers.AutoTokenizer loads it"
            )
        for wrapper in given.modules():
            for adapter in getattr(wrapper, "peft_config", {}).values():
                loading.refuse_wrapping(adapter, name)
            if wrapper is self.model:
                break
        refuse_other_input(self.model, self.model.config, name)
        super().__init__(ModelFiles(name, None, "in memory", Path()), spec)
        self.config, self.tokenizer = self.model.config, copy.deepcopy(tokenizer)
        self.tokenizer.split_special_tokens = True
        self.depth = depth_of(self.config, name)

    def bound_for(self, device: torch.device) -> Self:
        return self

    @property
    def precision(self) -> Precision:
        dtype = blocks.text_model(self.model).dtype
        return next((name for name, own in loading.DTYPES.items() if own == dtype), "32")

    def _table_rows(self) -> int:
        with self._refusing():
            return len(Backbone(self.model, self.name).table.weight)

    def load(
        self,
        layers: list[int],
        random: bool = False,
        tuned: bool = False,
        device: torch.device = CPU,
    ) -> Windows:
        """Only the control is built: the text model, untrained, in the given one's precision."""
        text = blocks.text_model(self.model)
        config = copy.deepcopy(text.config)
        model = loading.load_untrained(type(text), config, text.dtype, layers[-1])
        self.move(model, device)
        return self.examine(model.requires_grad_(False).eval(), layers[-1])

    def load_with_head(self, device: torch.device = CPU) -> Windows:
        self._refuse_unmendable()
        return self.examine(self.model, self.depth)

    def move(self, network: nn.Module, device: torch.device | str) -> None:
        """The given model stays where it is, and its control goes there too."""
        if network is not self.model:
            super().move(network, Backbone(self.model, self.name).device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """With no dropout and no graph, and afterwards undo what running does to the model."""
        model = self.given
        parts: list[Any] = list(model.modules())
        modes = {name: part.training for name, part in model.named_modules()}
        unscaled = [p for p in parts if vars(p).get("layers_are_rescaled") is False]  # RWKV
        sparse = [part for part in parts if vars(part).get("attention_type") == "block_sparse"]
        try:
            for part in parts:
                part.training = False
            # A part that was compiled would pass by the hooks that it has not seen.
            with torch.no_grad(), torch.compiler.set_stance("force_eager"):
                yield
        finally:
            for part in unscaled:
                part.training = True  # in which mode it scales its weights back
                part._rescale_layers()
            for part in sparse[:1]:  # BigBird turns to full attention for a short text, for good
                part.set_attention_type("block_sparse")
            for name, part in model.named_modules():
                part.training = modes.get(name, model.training)
