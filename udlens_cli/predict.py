"""`udlens predict`."""

import argparse
import gc
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from udlens._util.batching import CHUNK_WORDS
from udlens._util.errors import UdlensError
from udlens.storage.outputs import CONLLU, check_output, open_output
from udlens.treebank.sentence import MISC
from udlens_cli import streams
from udlens_cli.main import Parser

if TYPE_CHECKING:
    from udlens import Model

log = logging.getLogger(__name__)


def predict(arguments: list[str]) -> None:
    parser = Parser("predict")
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="run folders or checkpoints that fill different columns, as a tagger and a parser do",
    )
    streams.add_trained_options(parser)
    parser.add_argument(
        "--confidences",
        action="store_true",
        help="add UposProb, FeatsProb, HeadProb and DeprelProb to MISC",
    )
    streams.add_buffer(parser)
    parser.add_argument(
        "--tags",
        metavar="FILE",
        help="parse from the tags that udlens embed stored, with no encoder. The input then gives "
        "only the lines to fill in, and may be left out",
    )
    parser.set_defaults(input=None)
    options = parser.parse_intermixed_args(arguments)
    if options.tags is not None:
        _from_tags(options)
        return
    options.input = "-" if options.input is None else options.input
    chunks = streams.in_chunks(streams.open_input(options), options)
    check_output(options.output, CONLLU)
    # What is loaded lasts. The collector would scan it as it grows, and again for every chunk.
    gc.disable()
    try:
        models = _load(options)
        gc.freeze()
        gc.enable()
        with open_output(options.output) as output:
            for chunk in chunks:
                for model in models:
                    chunk = list(model.stream(chunk, options.confidences))
                output.write("".join(sentence.to_conllu() for sentence in chunk).encode())
                output.flush()
    finally:
        gc.unfreeze()
        gc.enable()


def _load(options: argparse.Namespace) -> list["Model"]:
    models = [streams.load_model(name, options) for name in options.models]
    _check_apart(options.models, models)
    if options.embeddings and not any(getattr(model, "source", None) for model in models):
        raise UdlensError("--data.embeddings would have no effect: no model reads word vectors")
    # The rate is for each curve model. With none, the last model is left to refuse it.
    curves = [model for model in models if getattr(model, "rates", None)] or models[-1:]
    return [model.with_rate(options.rate) if model in curves else model for model in models]


def _from_tags(options: argparse.Namespace) -> None:
    if len(options.models) > 1 or options.rate is not None:
        raise UdlensError("with --tags, give only the model that wrote them, and no --rate")
    if options.embeddings or options.buffer_words != CHUNK_WORDS:
        raise UdlensError(
            "--tags reads no encoder, so leave --data.embeddings and --buffer_words out"
        )
    if options.input is None and options.format != "auto":
        raise UdlensError("--format would have no effect without --input")
    sentences = streams.open_input(options) if options.input is not None else None
    check_output(options.output, CONLLU)
    if sentences is None:
        log.info("There is no --input, so every form is _. To read a pipe, give --input -")
    from udlens.models import parse_tags

    parsed = parse_tags(
        options.models[0], options.tags, sentences, options.confidences, options.device
    )
    if sentences is None:
        parsed = streams.begun(parsed, options.tags, options.output)
    with open_output(options.output) as output:
        for sentence in streams.with_progress(parsed, options):
            output.write(sentence.to_conllu().encode())


def _check_apart(names: Sequence[str], models: Sequence["Model"]) -> None:
    """MISC is shared key by key, so there only two models with one target can clash."""
    writers: dict[object, str] = {}
    for name, model in zip(names, models, strict=True):
        columns = [column for column in model.columns if column != MISC]
        for part in (*columns, *model.named_columns, *getattr(model, "targets", ())):
            if part in writers:
                raise UdlensError(
                    f"{name} would overwrite a column that {writers[part]} fills; "
                    "give models that predict different things, such as a tagger and a parser"
                )
            writers[part] = name
