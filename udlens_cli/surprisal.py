"""`udlens surprisal`."""

from dataclasses import fields
from typing import get_args

from udlens.runtime.spec import DeviceMap, LoadingSpec, Precision
from udlens.storage.outputs import (
    CONLLU,
    SURPRISALS,
    WORD_COLUMNS,
    check_output,
    open_output,
    separator_of,
)
from udlens.storage.runs import csv_lines
from udlens.treebank.decoding import source_name
from udlens_cli import streams
from udlens_cli.main import Parser

_FORMATS = """\
An output named *.csv or *.tsv gets a table with a row for each word.
Otherwise each word gets Surprisal in CoNLL-U's MISC. Surprisals are in nats.
A masked model gives pseudo-surprisals, for which it sees both sides of a word."""


def _parser() -> Parser:
    parser = Parser("surprisal", _FORMATS)
    parser.add_argument("model", metavar="MODEL", help="a decoder or a masked model, or its folder")
    streams.add_options(parser)
    streams.add_buffer(parser)
    parser.add_argument(
        "--boundary",
        default="space",
        metavar="KIND",
        help="what ends a word and counts towards its surprisal: space (the default), any (white "
        "space or the end token), or none (the plain sum over its pieces)",
    )
    parser.add_argument(
        "--context",
        type=int,
        default=0,
        metavar="N",
        help="read up to N earlier sentences first, back to the last '# newdoc' (default: 0)",
    )
    parser.add_argument(
        "--precision",
        "--data.encoder_precision",
        dest="encoder_precision",
        choices=get_args(Precision),
        metavar="P",
        help="32, bf16 or fp16 (default: on a GPU, as saved)",
    )
    parser.add_argument(
        "--device_map",
        "--data.encoder_device_map",
        dest="encoder_device_map",
        choices=get_args(DeviceMap),
        metavar="MAP",
        help="auto spreads a model that is too large for one device over several",
    )
    return parser


def surprisal(arguments: list[str]) -> None:
    options = _parser().parse_args(arguments)
    separator = separator_of(options.output)
    kind = SURPRISALS if separator else CONLLU
    check_output(options.output, kind)
    chunks = streams.in_chunks(streams.open_input(options), options)
    from udlens._util.devices import usable_device
    from udlens.embeddings.lookup import open_language_model
    from udlens.usage.surprisal import Surprisals

    Surprisals.check(options.boundary, options.context)
    spec = LoadingSpec(**{field.name: vars(options)[field.name] for field in fields(LoadingSpec)})
    device = usable_device(options.device)
    _, model = open_language_model(spec, options.model, device=device)
    with model.running(device), open_output(options.output, kind) as output:
        scorer = Surprisals(model, options.boundary, options.context)
        if separator:
            output.write(csv_lines([WORD_COLUMNS], separator).encode())
        for chunk in chunks:
            for sentence, rows in zip(chunk, scorer.score(chunk), strict=True):
                values = [f"{row['surprisal']:.4f}" for row in rows]
                if separator:
                    shown = (row | {"surprisal": v} for row, v in zip(rows, values, strict=True))
                    text = csv_lines((map(row.get, WORD_COLUMNS) for row in shown), separator)
                else:
                    text = sentence.with_misc("Surprisal", values).to_conllu()
                output.write(text.encode())
            output.flush()
    scorer.report(source_name(options.input))
