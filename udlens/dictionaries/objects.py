"""A user's own object with `encode` and `decode`. It runs where it is, and is left as it was."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, first_line
from udlens._util.transfers import to_device, to_host
from udlens.dictionaries.configs import Config
from udlens.dictionaries.dictionary import Dictionary, Entries


def config_of(name: str, coder: Any) -> Config:
    if not all(callable(getattr(coder, method, None)) for method in ("encode", "decode")):
        raise UdlensError(
            f"a {type(coder).__name__} is no dictionary; give a folder, a hub name, or an object "
            "with the methods encode and decode"
        )
    written = getattr(coder, "cfg", None)
    if hasattr(written, "to_dict"):
        written = written.to_dict()  # type: ignore[union-attr]
    return Config(
        name, written if isinstance(written, Mapping) else getattr(written, "__dict__", {})
    )


def wrap(coder: Any, config: Config, scale: float | None) -> Dictionary:
    width = config.get("d_in", 0) or getattr(coder, "d_in", None)
    return Dictionary(config.name, Borrowed(coder, config), None, width, scale=config.scale(scale))


class Borrowed:
    def __init__(self, coder: Any, config: Config) -> None:
        self.coder, self.name = coder, config.name
        self.of_saelens = hasattr(coder, "hook_z_reshaping_mode")
        self.of_sparsify = hasattr(coder, "num_latents") and "multi_topk" in config.values
        self.norm = config.norm()

    def to(self, device: torch.device) -> Self:
        return self

    def encode(self, vectors: Tensor) -> Tensor:
        with self._running("encode", vectors):
            features = self._encode(vectors)
            if self.of_sparsify:
                largest, places = features[:2]
                zeros = largest.new_zeros(len(vectors), self.coder.num_latents)
                features = zeros.scatter_(1, places, largest)
            features = _taken(features, vectors)
            if features.shape[:-1] != vectors.shape[:-1]:
                raise ValueError(f"it gave {list(features.shape)} for {list(vectors.shape)}")
        return features

    def decode(self, features: Tensor | Entries, vectors: Tensor) -> Tensor:
        features = features.dense() if isinstance(features, Entries) else features
        with self._running("decode", vectors):
            if self.of_sparsify:  # whose own method would give a gradient only to the top few
                decoded = self._handed(features) @ self.coder.W_dec + self.coder.b_dec
            else:
                if not self.of_saelens or self.norm != "none" or self._by_head:
                    self._encode(vectors)  # which may leave a norm or a shape for `decode`
                decoded = self.coder.decode(self._handed(features))
            decoded = _taken(decoded[..., 0, :] if self._by_head else decoded, vectors)
            if decoded.shape != (*features.shape[:-1], vectors.shape[-1]):
                raise ValueError(f"it gave {list(decoded.shape)} for {list(vectors.shape)}")
        return decoded

    @property
    def _by_head(self) -> bool:
        return self.of_saelens and self.coder.hook_z_reshaping_mode

    def _encode(self, vectors: Tensor) -> Any:
        return self.coder.encode(self._handed(vectors[..., None, :] if self._by_head else vectors))

    def _held(self) -> list[Any]:
        """The object and its attributes, among which are its modules or arrays."""
        return [self.coder, *getattr(self.coder, "__dict__", {}).values()]

    def _handed(self, values: Tensor) -> Tensor | np.ndarray:
        """On the device and in the type of the object's weights."""
        for held in self._held():
            network = isinstance(held, nn.Module)
            for weight in [*held.parameters(), *held.buffers()] if network else [held]:
                if isinstance(weight, Tensor) and weight.is_floating_point():
                    return to_device(values, weight.device).to(weight.dtype)
        tensors = any(isinstance(held, Tensor | nn.Module) for held in self._held())
        if not tensors and any(isinstance(held, np.ndarray) for held in self._held()):
            return to_host(values.detach())().numpy()
        return values

    @contextmanager
    def _running(self, method: str, vectors: Tensor) -> Iterator[None]:
        """With no dropout."""
        with ExitStack() as restore:
            if self.of_saelens:  # which keeps each input's norms and shape as attributes
                restore.callback(vars(self.coder).update, dict(vars(self.coder)))
                restore.callback(vars(self.coder).clear)
            for network in (held for held in self._held() if isinstance(held, nn.Module)):
                for module in network.modules():
                    restore.callback(setattr, module, "training", module.training)
                    module.training = False
            try:
                yield
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                raise UdlensError(
                    f"the {method} of {self.name} failed on vectors of {vectors.shape[-1]} units: "
                    f"{first_line(error)}. It must be for this model and site, and take and give "
                    "one array with a row for each piece"
                ) from error


def _taken(values: Any, beside: Tensor) -> Tensor:
    if not isinstance(values, Tensor | np.ndarray):
        raise TypeError(f"it gave a {type(values).__name__}")
    return to_device(torch.as_tensor(values).to_dense().float(), beside.device)
