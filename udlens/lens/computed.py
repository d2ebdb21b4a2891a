"""What a notebook's result remembers of how it was made, as a run does in `run.json`."""

from dataclasses import dataclass
from typing import Any

import torch

from udlens.embeddings.lookup import transformer_of
from udlens.embeddings.source import EmbeddingSource


@dataclass(kw_only=True)
class Computed:
    #: The kind of device that did the work, such as `cpu` or `cuda`.
    device: str = "cpu"
    #: What a transformer ran in: `32`, `bf16` or `fp16`.
    precision: str | None = None

    @staticmethod
    def on(device: torch.device, source: EmbeddingSource) -> dict[str, Any]:
        return {"device": device.type, "precision": transformer_of(source) and source.precision}
