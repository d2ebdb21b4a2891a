"""Finding an embedding source from what a user typed, or from what a checkpoint recorded."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from udlens._util.class_paths import import_class
from udlens._util.devices import CPU, default_device, usable_device
from udlens._util.errors import UdlensError
from udlens.embeddings.bands import BandedSource
from udlens.embeddings.borrowing import borrowing
from udlens.embeddings.elmo import ElmoSource
from udlens.embeddings.elmo_many import ManyLangsSource, is_many_langs
from udlens.embeddings.ready import SUFFIXES, FileSource, FunctionSource, VectorFunction
from udlens.embeddings.source import Bands, EmbeddingSource, Layer
from udlens.embeddings.tagger import TaggerSource
from udlens.embeddings.transformer import TransformerSource
from udlens.runtime.identity import ADAPTER_CONFIG, CONFIG
from udlens.runtime.in_memory import InMemory
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.old_reading import former_readings
from udlens.runtime.spec import LoadingSpec, Pooling, ReadingSpec
from udlens.runtime.transformer import Transformer
from udlens.storage.record import SourceRecord
from udlens.text.languages import language_of_file
from udlens.treebank.sentence import Sentence

DEFAULT_EMBEDDINGS = "FacebookAI/xlm-roberta-base"

Encoder = str | Path | nn.Module | VectorFunction


def open_source(
    name: Encoder,
    layer: Layer = None,
    pooling: Pooling = ReadingSpec.pooling,
    *,
    bands: Bands | None = None,
    tokenizer: Any = None,
    **reading: Any,
) -> EmbeddingSource:
    """Open an encoder, to get word vectors from it.

    Args:
        name: Anything that `--data.embeddings` takes, a `transformers` or PEFT model in memory, or
            a function from a sentence's words to their vectors.
        bands: Lists of layers, in place of `layer`. A word gets each list's mean, side by side.
        tokenizer: That of a model in memory.
        reading: The other options of `ReadingSpec`, such as `precision` and `as_written`.
    """
    return open_as(ReadingSpec.of(pooling=pooling, **reading), name, layer, bands, tokenizer)


def open_as(
    spec: ReadingSpec,
    name: Encoder,
    layer: Layer = None,
    bands: Bands | None = None,
    tokenizer: Any = None,
) -> EmbeddingSource:
    spec.check()
    if bands is not None and layer is not None:
        raise UdlensError("layer and bands both choose layers; give only one of them")
    source: EmbeddingSource
    if isinstance(name, nn.Module):
        model = InMemory(name, tokenizer, spec)
        source = borrowing(TransformerSource(model, layer, spec.pooling), model.model)
    elif tokenizer is not None:
        raise UdlensError("tokenizer= goes with a model in memory; load the model, or leave it out")
    elif callable(name):
        _refuse_pooling(spec, "a function")
        source = FunctionSource(name, layer)
    else:
        kind, location = _find(str(name), spec)
        source = kind._opened_as(spec, location, layer)
    return source if bands is None else BandedSource(source, bands)


def device_for(encoder: object, device: str | torch.device) -> torch.device:
    """For a notebook's call. If the model is on one of several GPUs, `auto` takes that one."""
    model = encoder._network if isinstance(encoder, EmbeddingSource) else encoder
    if device == "auto" and isinstance(model, nn.Module):
        held = (p.device for p in model.parameters() if p.device.type == default_device().type)
        device = next(held, device)
    return usable_device(device)


def source_of(
    encoder: "Encoder | EmbeddingSource", device: torch.device, tokenizer: Any, **reading: Any
) -> EmbeddingSource:
    """For a notebook's call, which also takes an open source."""
    spec = ReadingSpec.of(**reading)
    if not isinstance(encoder, EmbeddingSource):
        return bound_for(open_as(spec, encoder, tokenizer=tokenizer), device)
    if given := [k for k, v in (reading | {"tokenizer": tokenizer}).items() if v is not None]:
        raise UdlensError(f"this source is already open; give {min(given)}= to open_source")
    return bound_for(encoder, device)


def open_language_model(
    spec: LoadingSpec, name: Encoder, tokenizer: Any = None, device: torch.device = CPU
) -> tuple[TransformerSource, LanguageModel]:
    """A transformer's word vectors at all layers, and the same with its head."""
    source = bound_for(open_as(ReadingSpec(**asdict(spec)), name, tokenizer=tokenizer), device)
    if not isinstance(source, TransformerSource):
        raise UdlensError(
            f"{source.location} predicts no words; give a transformer that is a decoder or a "
            "masked language model, such as GPT-2 or BERT"
        )
    return source.with_layers(range(source.depth + 1)), LanguageModel(source.transformer, device)


def transformer_of(source: EmbeddingSource) -> TransformerSource | None:
    inner = source.inner if isinstance(source, BandedSource) else source
    return inner if isinstance(inner, TransformerSource) else None


def _read_by(transformer: Transformer, source: EmbeddingSource) -> EmbeddingSource:
    """A copy of a transformer's source, for the same weights read in another way."""
    other: Any = copy.copy(source)
    if isinstance(source, BandedSource):
        other.inner, other.precision = _read_by(transformer, source.inner), transformer.precision
    else:
        other.transformer, other.version = transformer, transformer.version
    return other


def bound_for(source: EmbeddingSource, device: torch.device) -> EmbeddingSource:
    """In the precision that is usual on that device, unless it has one or is loaded already."""
    if (inner := transformer_of(source)) is None or inner._network is not None:
        return source
    return _read_by(inner.transformer.bound_for(device), source)


def trained_on(source: EmbeddingSource, train: Callable[[], Sequence[Sentence]]) -> EmbeddingSource:
    """A model that marks each text's language takes that of train for a text that gives none."""
    if not ((inner := transformer_of(source)) and "language" in inner.transformer.faults):
        return source
    asked = inner.transformer.spec.language
    languages = {language_of_file(sentence.source) or asked for sentence in train()}
    usual = languages.pop() if len(languages) == 1 else None
    return _read_by(inner.transformer.trained_on(usual), source)


def former_keys(source: EmbeddingSource) -> set[str]:
    """The source's key, and those that it may have had in a run from before format 4."""
    keys = {source.key()}
    if inner := transformer_of(source):
        readings = former_readings(inner.transformer, inner.describe())
        keys |= {_read_by(former, source).key() for former in readings}
    return keys


def _refuse_pooling(spec: ReadingSpec, name: str) -> None:
    if spec.pooling != "mean":
        raise UdlensError(
            f"pooling applies to a transformer's word pieces, and {name} has none; leave it out"
        )


def _find(name: str, spec: ReadingSpec) -> tuple[type[EmbeddingSource], str]:
    """The kind of source that a name stands for, and its location."""
    path = Path(name).expanduser()
    if not path.exists():
        if custom := re.fullmatch(r"((?:\w+\.)+\w+)=(.*)", name):
            return import_class(custom[1], EmbeddingSource), custom[2]
        if path.is_absolute() or name.startswith(".") or name.endswith((".ckpt", *SUFFIXES)):
            raise UdlensError(f"there are no embeddings at {name}; check the path")
        return TransformerSource, name
    if any((path / file).exists() for file in (CONFIG, ADAPTER_CONFIG)) and not is_many_langs(path):
        return TransformerSource, str(path)
    _refuse_pooling(spec, name)
    if path.suffix in SUFFIXES:
        return FileSource, str(path)
    if is_many_langs(path):
        return ManyLangsSource, str(path)
    if (path / "options.json").exists() or any(path.glob("*_options.json")):
        return ElmoSource, str(path)
    if path.is_file() or (path / "best.ckpt").exists():
        return TaggerSource, str(path)
    raise UdlensError(
        f"{name} holds no embeddings: it has no config.json (a transformer), options.json (ELMo) "
        "or best.ckpt (a tagger)"
    )


def restore_source(
    saved: SourceRecord, location: str | None = None, asked: ReadingSpec | None = None
) -> EmbeddingSource:
    """The source that a model was trained on, at `location` if it has moved."""
    kind = import_class(saved["class_path"], EmbeddingSource)
    folder = Path(location or saved["location"])
    if "tagger" not in saved and Path(saved["location"]).is_absolute() and not folder.exists():
        raise UdlensError(
            f"the parser's embeddings are not at {folder}; "
            "give their folder with --data.embeddings "
            "(in Python, udlens.load(model, embeddings=...))"
        )
    asked = asked or ReadingSpec()
    if kind is not TransformerSource and asked.encoder_precision == "32":  # as any config has it
        asked = replace(asked, encoder_precision=None)
    spec = ReadingSpec.of_record(saved).changed_by(asked)
    source = kind._restored_as(spec, saved, location)
    if source.version != saved["version"]:
        raise UdlensError(
            f"{source.location} is not what the parser was trained on: its hash or revision is "
            f"{source.version[:12]}, not {saved['version'][:12]}. "
            "Give the original with --data.embeddings"
        )
    return BandedSource(source, saved["bands"]) if "bands" in saved else source
