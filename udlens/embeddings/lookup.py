"""Finding an embedding source from what a user typed, or from what a checkpoint recorded."""

import copy
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from torch import nn

from udlens._util.class_paths import import_class
from udlens._util.errors import UdlensError
from udlens.embeddings.bands import BandedSource
from udlens.embeddings.elmo import ElmoSource
from udlens.embeddings.elmo_many import ManyLangsSource, is_many_langs
from udlens.embeddings.loaded import LoadedSource
from udlens.embeddings.ready import SUFFIXES, FileSource, FunctionSource, VectorFunction
from udlens.embeddings.source import Bands, EmbeddingSource, Layer, Pooling, Precision
from udlens.embeddings.spec import DeviceMap
from udlens.embeddings.tagger import TaggerSource
from udlens.embeddings.transformer import TransformerSource
from udlens.runtime.hub import ADAPTER_CONFIG, CONFIG
from udlens.runtime.identity import cutting_libraries
from udlens.storage.record import SourceRecord
from udlens.text.languages import language_of_file
from udlens.treebank.sentence import Sentence

DEFAULT_EMBEDDINGS = "FacebookAI/xlm-roberta-base"

Encoder = str | Path | nn.Module | VectorFunction


def open_source(
    name: Encoder,
    layer: Layer = None,
    pooling: Pooling = "mean",
    *,
    bands: Bands | None = None,
    precision: Precision = "32",
    as_written: bool | None = None,
    tokenizer: Any = None,
    language: str | None = None,
    device_map: DeviceMap | None = None,
) -> EmbeddingSource:
    """Open an encoder, to get word vectors from it.

    Args:
        name: Anything that `--data.embeddings` takes, a `transformers` or PEFT model in memory, or
            a function from a sentence's words to their vectors.
        bands: Lists of layers, in place of `layer`. A word gets each list's mean, side by side.
        precision: What a transformer is loaded in, and computes in.
        as_written: Whether a transformer reads each sentence's text whole, which is the default,
            or its words one by one with a space before each.
        tokenizer: That of a model in memory.
        language: For a model that marks each text with its language, such as NLLB. Unset: the
            language that the name of each sentence's file gives.
        device_map: How `accelerate` spreads a transformer that is too large for one device.
    """
    if bands is not None and layer is not None:
        raise UdlensError("layer and bands both choose layers; give only one of them")
    if precision not in get_args(Precision):
        raise UdlensError(f"an encoder has no precision {precision!r}; give '32' or 'bf16'")
    if pooling not in get_args(Pooling):
        raise UdlensError(f"there is no pooling {pooling!r}; give mean, first or last")
    if device_map not in (None, *get_args(DeviceMap)):
        raise UdlensError(f"device_map is {device_map!r}; give {', '.join(get_args(DeviceMap))}")
    source: EmbeddingSource
    if isinstance(name, nn.Module):
        if precision != "32" or device_map:
            raise UdlensError(
                "a model in memory keeps its own precision and devices; leave those options out"
            )
        source = LoadedSource(name, tokenizer, layer, pooling)
    elif tokenizer is not None:
        raise UdlensError("tokenizer= goes with a model in memory; load the model, or leave it out")
    elif callable(name):
        _refuse_pooling(pooling, "a function")
        source = FunctionSource(name, layer)
    else:
        source = _find(str(name), layer, pooling)
    if isinstance(source, TransformerSource):
        source.language = language or source.language
        source.device_map = device_map or source.device_map
    return _with_options(source, bands, precision, as_written)


def source_of(encoder: "Encoder | EmbeddingSource", **options: Any) -> EmbeddingSource:
    """For a notebook's call, which also takes an open source. None leaves an option unset."""
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(encoder, EmbeddingSource):
        return open_source(encoder, **given)
    if given:
        raise UdlensError(f"this source is already open; give {min(given)}= to open_source")
    return encoder


def note_language(source: EmbeddingSource, train: Callable[[], Sequence[Sentence]]) -> None:
    """Tell a model that marks each text's language that of train, for text that gives no other."""
    if (transformer := transformer_of(source)) and "language" in transformer.faults:
        languages = {language_of_file(s.source) or transformer.language for s in train()}
        transformer.usual_language = languages.pop() if len(languages) == 1 else None


def transformer_of(source: EmbeddingSource) -> TransformerSource | None:
    inner = source.inner if isinstance(source, BandedSource) else source
    return inner if isinstance(inner, TransformerSource) else None


def former_keys(source: EmbeddingSource) -> set[str]:
    """The source's key, and those that it may have had in a run from before format 4."""
    keys, outer = {source.key()}, copy.copy(source)
    if transformer := transformer_of(source):
        inner = copy.copy(transformer)
        inner._saved = EmbeddingSource.describe(transformer)  # which has no `cut`
        if isinstance(outer, BandedSource):
            outer.inner = inner
        else:
            outer = inner
        for version in transformer.files.wider_versions():
            inner.version = version
            keys.add(outer.key())
    return keys


def _with_options(
    source: EmbeddingSource, bands: Bands | None, precision: Precision, as_written: bool | None
) -> EmbeddingSource:
    # A default is left unset, since a user's class may have its own use for the name.
    if precision != EmbeddingSource.precision:
        source.precision = precision
    if as_written or (as_written is False and isinstance(source, TransformerSource)):
        source.as_written = as_written
    return source if bands is None else BandedSource(source, bands)


def _refuse_pooling(pooling: Pooling, name: str) -> None:
    if pooling != "mean":
        raise UdlensError(
            f"pooling applies to a transformer's word pieces, and {name} has none; leave it out"
        )


def _find(name: str, layer: Layer, pooling: Pooling) -> EmbeddingSource:
    path = Path(name).expanduser()
    if not path.exists():
        if custom := re.fullmatch(r"((?:\w+\.)+\w+)=(.*)", name):
            return import_class(custom[1], EmbeddingSource)(custom[2], layer, pooling)
        if path.is_absolute() or name.startswith(".") or name.endswith((".ckpt", *SUFFIXES)):
            raise UdlensError(f"there are no embeddings at {name}; check the path")
        return TransformerSource(name, layer, pooling)
    if any((path / file).exists() for file in (CONFIG, ADAPTER_CONFIG)) and not is_many_langs(path):
        return TransformerSource(str(path), layer, pooling)
    _refuse_pooling(pooling, name)
    if path.suffix in SUFFIXES:
        return FileSource(str(path), layer)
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
    if isinstance(source, TransformerSource):  # whose subclass may have a `restore` of its own
        source.read_as(saved)
    if source.version != saved["version"]:
        raise UdlensError(
            f"{source.location} is not what the parser was trained on: its hash or revision is "
            f"{source.version[:12]}, not {saved['version'][:12]}. "
            "Give the original with --data.embeddings"
        )
    if isinstance(source, TransformerSource) and source._cut not in (None, saved.get("cut")):
        raise UdlensError(
            f"the tokenizer of {source.location} cuts text into other pieces than this model was "
            f"trained on. It was trained with {saved.get('cut_by')}, and this is "
            f"{cutting_libraries()}; install the former, or train it again"
        )
    return _with_options(
        source, saved.get("bands"), saved.get("precision", "32"), saved.get("as_written", False)
    )
