"""Released parts of the reading of a transformer, whose work its backbone now does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from udlens.embeddings import loading
from udlens.embeddings.hub import ModelFiles

Reader = Callable[[Tensor, Tensor], list[Tensor]]


def _mend(source: Any, mended: bool) -> None:
    source.edition = max(2, source.edition) if mended else 1


mended = property(lambda source: source.edition > 1, _mend)
window = property(lambda source: source._runner.longest - len(source.prefix + source.suffix))


def trained_model(location: str, revision: str | None, config: Any) -> tuple[Any, set[int]]:
    files = ModelFiles.find(f"{location}@{revision}" if revision else location)
    return loading.load_trained(files, config, torch.float32)


def untrained_model(config: Any) -> Any:
    kind = loading.model_class(config, config.name_or_path)
    return loading.load_untrained(kind, config, torch.float32, None)
