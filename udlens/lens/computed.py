"""What a notebook's result remembers of how it was made, as a run does in `run.json`."""

from dataclasses import dataclass
from typing import Any, Self

import torch

from udlens._util.errors import UdlensError
from udlens._util.tables import Row, Tables
from udlens.embeddings.lookup import transformer_of
from udlens.embeddings.source import EmbeddingSource
from udlens.jobs import Inputs


@dataclass(kw_only=True)
class Computed:
    #: The kind of device that did the work, such as `cpu` or `cuda`.
    device: str = "cpu"
    #: What a transformer ran in: `32`, `bf16` or `fp16`.
    precision: str | None = None

    @classmethod
    def of(cls, inputs: Inputs, tables: Tables) -> Self:
        """A subclass that has a field for each of a study's tables."""
        from pandas import DataFrame

        frames = {name: DataFrame(rows) for name, rows in tables.items()}
        return cls(**frames, **cls.on(inputs.device, inputs.source))

    @staticmethod
    def on(device: torch.device, source: EmbeddingSource) -> dict[str, Any]:
        return {"device": device.type, "precision": transformer_of(source) and source.precision}

    def _rows(self, table: str, cause: str) -> list[Row]:
        if (frame := getattr(self, table)).empty:
            raise UdlensError(f"there is nothing to draw: {cause}")
        return frame.to_dict("records")
