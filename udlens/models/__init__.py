"""The Python API: trained models that annotate sentences and show what lies behind the result."""

from pathlib import Path

import torch

from udlens._util.devices import usable_device
from udlens._util.errors import UdlensError
from udlens.bottleneck.rates import RateTable, check_rate
from udlens.models.base import Model
from udlens.models.parser import Parser, Tags
from udlens.models.tag_files import parse_tags, write_tags
from udlens.models.tagger import Activations, Tagger
from udlens.storage.checkpoint import read_checkpoint

__all__ = ["Activations", "Model", "Parser", "Tagger", "Tags", "load", "parse_tags", "write_tags"]


def load(
    model: str | Path,
    embeddings: str | Path | None = None,
    device: str | torch.device = "auto",
    rate: float | None = None,
) -> Tagger | Parser:
    """Load a run folder's best checkpoint, or a checkpoint file.

    `embeddings` says where a parser's local encoder has moved to; it is checked by hash.
    `device` is where it runs, and `auto` is a GPU if there is one.
    `rate` sets a curve model to so many nats a word. Unset: its highest.
    """
    device, checkpoint = usable_device(device), read_checkpoint(model)
    if checkpoint.task == "lens":
        raise UdlensError(f"{model} is a lens, which annotates nothing; give a parser or a tagger")
    if rate is not None:
        check_rate(RateTable.read(checkpoint.record), rate)
    if checkpoint.task == "tagger":
        return Tagger(checkpoint.tagger().to(device))
    location = None if embeddings is None else str(embeddings)
    return Parser.restore(checkpoint, location, device).with_rate(rate)
