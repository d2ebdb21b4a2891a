"""Finding an embedding source from what a user typed, or from what a checkpoint recorded."""

import re
from pathlib import Path
from typing import Any

from udlens.class_paths import import_class
from udlens.embeddings.elmo import ElmoSource
from udlens.embeddings.source import EmbeddingSource, Layer, Pooling
from udlens.embeddings.tagger import TaggerSource
from udlens.embeddings.transformer import TransformerSource
from udlens.errors import UdlensError

DEFAULT_EMBEDDINGS = "FacebookAI/xlm-roberta-base"


def open_source(name: str, layer: Layer = None, pooling: Pooling = "mean") -> EmbeddingSource:
    """From a hub name, a model's folder, a tagger's run or checkpoint, or `my.Class=location`."""
    path = Path(name).expanduser()
    if not path.exists():
        if custom := re.fullmatch(r"((?:\w+\.)+\w+)=(.*)", name):
            return import_class(custom[1], EmbeddingSource)(custom[2], layer, pooling)
        if path.is_absolute() or name.startswith(".") or name.endswith(".ckpt"):
            raise UdlensError(f"there are no embeddings at {name}; check the path")
        return TransformerSource(name, layer, pooling)
    if (path / "config.json").exists():
        return TransformerSource(str(path), layer, pooling)
    if pooling != "mean":
        raise UdlensError(
            f"pooling applies to a transformer's word pieces, and {name} has none; leave it out"
        )
    if (path / "options.json").exists() or any(path.glob("*_options.json")):
        return ElmoSource(str(path), layer)
    if path.is_file() or (path / "best.ckpt").exists():
        return TaggerSource(str(path), layer)
    raise UdlensError(
        f"{name} holds no embeddings: it has no config.json (a transformer), options.json (ELMo) "
        "or best.ckpt (a tagger)"
    )


def restore_source(saved: dict[str, Any], location: str | None = None) -> EmbeddingSource:
    """The source that a parser was trained on, at `location` if it has moved."""
    cls = import_class(saved["class_path"], EmbeddingSource)
    folder = Path(location or saved["location"])
    if "tagger" not in saved and Path(saved["location"]).is_absolute() and not folder.exists():
        raise UdlensError(
            f"the parser's embeddings are not at {folder}; "
            "give their folder with --data.embeddings "
            "(in Python, udlens.load(model, embeddings=...))"
        )
    source = cls.restore(saved, location)
    if source.version != saved["version"]:
        raise UdlensError(
            f"{source.location} is not what the parser was trained on: its hash or revision is "
            f"{source.version[:12]}, not {saved['version'][:12]}. "
            "Give the original with --data.embeddings"
        )
    return source
