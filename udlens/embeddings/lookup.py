"""Finding an embedding source from what a user typed, or from what a checkpoint recorded."""

import re
from pathlib import Path
from typing import get_args

from udlens._util.class_paths import import_class
from udlens._util.errors import UdlensError
from udlens.embeddings.bands import BandedSource
from udlens.embeddings.elmo import ElmoSource
from udlens.embeddings.elmo_many import ManyLangsSource, is_many_langs
from udlens.embeddings.source import Bands, EmbeddingSource, Layer, Pooling, Precision
from udlens.embeddings.tagger import TaggerSource
from udlens.embeddings.transformer import TransformerSource
from udlens.storage.record import SourceRecord

DEFAULT_EMBEDDINGS = "FacebookAI/xlm-roberta-base"


def open_source(
    name: str,
    layer: Layer = None,
    pooling: Pooling = "mean",
    *,
    bands: Bands | None = None,
    precision: Precision = "32",
    as_written: bool = False,
) -> EmbeddingSource:
    """From a hub name, a model's folder, a tagger's run or checkpoint, or `my.Class=location`.

    Args:
        bands: Lists of layers, in place of `layer`. A word gets each list's mean, side by side.
        precision: What a transformer computes in.
        as_written: Give a transformer no space where `SpacedWords` say that the text had none.
    """
    if bands is not None and layer is not None:
        raise UdlensError("layer and bands both choose layers; give only one of them")
    if precision not in get_args(Precision):
        raise UdlensError(f"an encoder has no precision {precision!r}; give '32' or 'bf16'")
    return _with_options(_find(name, layer, pooling), bands, precision, as_written)


def _with_options(
    source: EmbeddingSource, bands: Bands | None, precision: Precision, as_written: bool
) -> EmbeddingSource:
    # A default is left unset, since a user's class may have its own use for the name.
    if precision != EmbeddingSource.precision:
        source.precision = precision
    if as_written:
        source.as_written = True
    return source if bands is None else BandedSource(source, bands)


def _find(name: str, layer: Layer, pooling: Pooling) -> EmbeddingSource:
    path = Path(name).expanduser()
    if not path.exists():
        if custom := re.fullmatch(r"((?:\w+\.)+\w+)=(.*)", name):
            return import_class(custom[1], EmbeddingSource)(custom[2], layer, pooling)
        if path.is_absolute() or name.startswith(".") or name.endswith(".ckpt"):
            raise UdlensError(f"there are no embeddings at {name}; check the path")
        return TransformerSource(name, layer, pooling)
    if (path / "config.json").exists() and not is_many_langs(path):
        return TransformerSource(str(path), layer, pooling)
    if pooling != "mean":
        raise UdlensError(
            f"pooling applies to a transformer's word pieces, and {name} has none; leave it out"
        )
    if is_many_langs(path):
        return ManyLangsSource(str(path), layer)
    if (path / "options.json").exists() or any(path.glob("*_options.json")):
        return ElmoSource(str(path), layer)
    if path.is_file() or (path / "best.ckpt").exists():
        return TaggerSource(str(path), layer)
    raise UdlensError(
        f"{name} holds no embeddings: it has no config.json (a transformer), options.json (ELMo) "
        "or best.ckpt (a tagger)"
    )


def restore_source(saved: SourceRecord, location: str | None = None) -> EmbeddingSource:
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
    return _with_options(
        source, saved.get("bands"), saved.get("precision", "32"), saved.get("as_written", False)
    )
