"""The input, output and model options that `predict`, `embed` and `surprisal` share."""

import argparse
import logging
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from udlens._util.batching import CHUNK_WORDS, chunks
from udlens._util.errors import UdlensError, require_at_least
from udlens.storage.outputs import has_content
from udlens.treebank import Sentence, read
from udlens.treebank.decoding import source_name

if TYPE_CHECKING:
    from udlens import Parser, Tagger

log = logging.getLogger(__name__)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        default="-",
        metavar="FILE",
        help="CoNLL-U, or one tokenised sentence a line (default: standard input)",
    )
    parser.add_argument(
        "--output",
        default="-",
        metavar="FILE",
        help="replaces only an earlier output, and only once it is complete "
        "(default: standard output)",
    )
    parser.add_argument(
        "--format",
        choices=("auto", "conllu", "text"),
        default="auto",
        help="the input's; auto goes by its name and first lines",
    )
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:1, ... (default: a GPU if there is one)"
    )


def add_trained_options(parser: argparse.ArgumentParser) -> None:
    """With those for a model that udlens trained."""
    add_options(parser)
    parser.add_argument(
        "--data.embeddings",
        dest="embeddings",
        metavar="FOLDER",
        help="where a parser's local encoder has moved to",
    )
    parser.add_argument(
        "--rate",
        type=float,
        metavar="NATS",
        help="the nats a word at which a vib-curve model works (default: its highest)",
    )


def add_buffer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--buffer_words",
        type=int,
        default=CHUNK_WORDS,
        metavar="N",
        help="answer after this many words; 1 answers each sentence at once",
    )


def open_input(options: argparse.Namespace) -> Iterator[Sentence]:
    """The input's sentences. The first is read now, to refuse a wrong file before any loading."""
    if options.input == "-" and sys.stdin.isatty():
        raise UdlensError("give --input FILE, or pipe sentences in")
    return begun(read(options.input, options.format), source_name(options.input), options.output)


def begun(sentences: Iterator[Sentence], source: str, output: str) -> Iterator[Sentence]:
    """Read the first sentence. With none, a step before this one has likely failed."""
    first = list(islice(sentences, 1))
    if not first:
        if has_content(output):
            raise UdlensError(f"{source} has no sentences, so {output} is left as it was")
        log.warning("%s has no sentences, so the output has none.", source)
    return chain(first, sentences)


def load_model(name: str, options: argparse.Namespace) -> "Tagger | Parser":
    from udlens import load

    # Having freed a block, glibc keeps up to twice as much at hand, to a limit just over this one.
    # Otherwise it hands each chunk's tensors back, and the next chunk faults on all their pages.
    bytes(31 * 2**20)
    return load(name, options.embeddings, options.device)


def in_chunks(
    sentences: Iterable[Sentence], options: argparse.Namespace
) -> Iterator[list[Sentence]]:
    require_at_least(1, buffer_words=options.buffer_words)
    return chunks(with_progress(sentences, options), options.buffer_words)


def with_progress(sentences: Iterable[Sentence], options: argparse.Namespace) -> Iterator[Sentence]:
    from tqdm import tqdm

    hidden = not sys.stderr.isatty() or options.output == "-"
    with tqdm(unit="word", unit_scale=True, delay=2, disable=hidden) as progress:
        for sentence in sentences:
            progress.update(len(sentence))
            yield sentence
