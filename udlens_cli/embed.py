"""`udlens embed`."""

import logging
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens.storage.outputs import CONLLU, TAGS, VECTORS, check_output, open_output
from udlens.treebank import Sentence
from udlens_cli import streams
from udlens_cli.main import Parser

if TYPE_CHECKING:
    from udlens.models import Tags

log = logging.getLogger(__name__)

_FORMATS = """\
An output named *.safetensors gets vectors with a word index, from any parser.
One named *.tags gets discrete tags at a few bits a word, for udlens predict --tags.
Otherwise discrete tags go into CoNLL-U's MISC, as Tag and (after annealing) TagPath."""
_KINDS = {".tags": TAGS, ".safetensors": VECTORS}


def embed(arguments: list[str]) -> None:
    parser = Parser("embed", _FORMATS)
    parser.add_argument("model", metavar="MODEL", help="a parser's run folder or checkpoint")
    streams.add_trained_options(parser)
    parser.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help="draw each tag at random, which is what the rate pays for (default: the likeliest)",
    )
    options = parser.parse_args(arguments)
    kind = _KINDS.get(Path(options.output).suffix, CONLLU)
    check_output(options.output, kind)
    sentences = streams.with_progress(streams.open_input(options), options)
    model = streams.load_model(options.model, options)
    from udlens import Tagger
    from udlens.models.parser import Provenance
    from udlens.models.tag_files import write_tags
    from udlens.models.vector_files import write_vectors
    from udlens.results.measures import BITS_IN_A_NAT

    if isinstance(model, Tagger):
        raise UdlensError(f"{options.model} is a tagger and has no compressed tags; give a parser")
    model = model.with_rate(options.rate)
    if kind is TAGS:
        about = write_tags(model, sentences, options.output, options.seed)
        log.info(
            "%d words at %.3f nats (%.2f bits) each, in a file of %d bytes",
            about["words"],
            about["code_length"],
            about["code_length"] * BITS_IN_A_NAT,
            Path(options.output).stat().st_size,
        )
    elif kind is VECTORS:
        write_vectors(model, sentences, options.output, options.seed)
    elif model.network.bottleneck.discrete:
        origin, (sentences, again) = Provenance(model, options.seed).origin, tee(sentences)
        tagged = zip(sentences, model.stream_tags(again, seed=options.seed), strict=True)
        with open_output(options.output) as output:
            for sentence, tags in tagged:
                output.write(_with_tags(sentence, tags, origin).to_conllu().encode())
    else:
        raise UdlensError("continuous tags are vectors; give an --output that ends in .safetensors")


def _with_tags(sentence: Sentence, tags: "Tags", origin: dict[str, Any]) -> Sentence:
    rate = None if tags.rates is None else f"{tags.rates.mean():.3f}"
    sentence = sentence.with_comments({f"tag_{k}": v for k, v in (origin | {"rate": rate}).items()})
    sentence = sentence.with_misc("Tag", tags.ids or ())
    if tags.paths:
        sentence = sentence.with_misc("TagPath", (path or "_" for path in tags.paths))
    return sentence
