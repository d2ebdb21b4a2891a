"""`udlens embed`."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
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
#: Each tensor's safetensors and numpy types, widest first so that all stay aligned.
_TENSORS = {
    "sentence": ("I64", "<i8"),
    "word": ("I64", "<i8"),
    "tag": ("I64", "<i8"),
    "vectors": ("F32", "<f4"),
    "scales": ("F32", "<f4"),
    "samples": ("F32", "<f4"),
    "forms": ("U8", "u1"),
}


def embed(arguments: list[str]) -> None:
    parser = Parser("embed", _FORMATS)
    parser.add_argument("model", metavar="MODEL", help="a parser's run folder or checkpoint")
    streams.add_options(parser)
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
        return
    if kind is CONLLU and not model.network.bottleneck.discrete:
        raise UdlensError("continuous tags are vectors; give an --output that ends in .safetensors")
    provenance, (sentences, again) = Provenance(model, options.seed), tee(sentences)
    all_tags = map(provenance.add, model.stream_tags(again, seed=options.seed))
    tagged = zip(sentences, all_tags, strict=True)

    def metadata() -> dict[str, str]:
        paths = model.network.bottleneck.tag_paths
        about = provenance.describe() | {"paths": paths and json.dumps(paths)}
        return {key: str(value) for key, value in about.items() if value is not None}

    with open_output(options.output, kind) as output:
        if kind is VECTORS:
            _write_vectors(tagged, output, Path(options.output).resolve().parent, metadata)
        else:
            for sentence, tags in tagged:
                output.write(_with_tags(sentence, tags, provenance.origin).to_conllu().encode())


def _with_tags(sentence: Sentence, tags: "Tags", origin: dict[str, Any]) -> Sentence:
    rate = None if tags.rates is None else f"{tags.rates.mean():.3f}"
    sentence = sentence.with_comments({f"tag_{k}": v for k, v in (origin | {"rate": rate}).items()})
    sentence = sentence.with_misc("Tag", tags.ids or ())
    if tags.paths:
        sentence = sentence.with_misc("TagPath", (path or "_" for path in tags.paths))
    return sentence


def _write_vectors(
    tagged: Iterable[tuple[Sentence, "Tags"]],
    output: Any,
    scratch: Path,
    metadata: Callable[[], dict[str, str]],
) -> None:
    """Write safetensors through spool files, since the library's writer wants it all in memory."""
    import numpy as np

    with ExitStack() as stack:
        spools = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for name in _TENSORS
        }
        shapes: dict[str, list[int]] = {}
        for number, (sentence, tags) in enumerate(tagged):
            values = {
                "sentence": [number] * len(sentence),
                "word": range(1, len(sentence) + 1),
                "tag": tags.ids,
                "vectors": tags.vectors,
                "scales": tags.scales,
                "samples": tags.samples,
                "forms": bytearray("".join(form + "\n" for form in sentence.forms).encode()),
            }
            for name, value in values.items():
                if value is not None:
                    array = np.asarray(value, dtype=_TENSORS[name][1])
                    spools[name].write(array.tobytes())
                    shapes.setdefault(name, [0, *array.shape[1:]])[0] += len(array)
        header: dict[str, Any] = {"__metadata__": metadata()}
        end = 0
        for name, shape in shapes.items():
            start, end = end, end + spools[name].tell()
            kind = _TENSORS[name][0]
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        output.write(len(text).to_bytes(8, "little") + text)
        for name in shapes:
            spools[name].seek(0)
            shutil.copyfileobj(spools[name], output)
