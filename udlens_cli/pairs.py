"""`udlens pairs`."""

import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens._util.tables import Row
from udlens.storage.outputs import (
    PAIRS,
    STDOUT,
    check_output,
    has_content,
    open_output,
    separator_of,
)
from udlens.storage.runs import csv_lines
from udlens.treebank import Treebank, load_treebank
from udlens.treebank.download import DEFAULT_RELEASE, names_release
from udlens.treebank.splits import is_treebank_file
from udlens_cli.main import Parser


def open_treebank(parser: Parser, given: str, release: str, **reading: Any) -> Treebank:
    """For a command that takes a treebank and `--release`."""
    treebank = load_treebank(given, release, **reading)
    if release != DEFAULT_RELEASE and not names_release(treebank.location):
        parser.error("--release would have no effect: it is for a treebank that is given by name")
    return treebank


def _parser() -> Parser:
    parser = Parser("pairs", "Then score a model on them: udlens judge MODEL --pairs FILE")
    add = parser.add_argument
    add("treebank", metavar="TREEBANK", help="a folder, an archive, a CoNLL-U file or a UD name")
    add("--output", default="-", metavar="FILE", help=".jsonl, .csv or .tsv (default: print them)")
    add("--phenomena", nargs="+", metavar="NAME", help="such as nsubj_Number (default: all)")
    add("--split", choices=("train", "dev", "test", "all"), default="all", help="(default: all)")
    count = partial(add, type=int, metavar="N")
    count("--max_words", default=64, help="leave longer sentences out (default: 64)")
    count("--min_distance", default=0, help="between the two words, where neighbours have 1")
    count("--min_attractors", default=0, help="nouns between them that the bad form agrees with")
    add("--release", default=DEFAULT_RELEASE, help="of UD, for a name (default: %(default)s)")
    add("--skip_faulty", action="store_true", help="leave out sentences that would be refused")
    return parser


def pairs(arguments: list[str]) -> None:
    options = (parser := _parser()).parse_args(arguments)
    output = Path(options.output)
    if is_treebank_file(output) or output.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UdlensError(f"--output {output} cannot be written; end it in .jsonl, .csv or .tsv")
    check_output(options.output, PAIRS)
    from udlens.pairs import mining

    reading = {"skip_faulty": options.skip_faulty, "check": mining.check}
    treebank = open_treebank(parser, options.treebank, options.release, **reading)
    if treebank.note and options.split != "all":
        print(treebank.note, file=sys.stderr)
    asked = {name: vars(options)[name] for name in ("phenomena", "min_distance", "min_attractors")}
    found = mining.mine(treebank, options.split, options.max_words, **asked)
    shown = sys.stderr if options.output in STDOUT else sys.stdout
    for row in found.account():
        print(
            f"{row['relation']} {row['feature']}: kept {row['kept']:,} of "
            f"{row['kept'] + sum(row['dropped'].values()):,}. In the treebank the rule holds in "
            f"{row['agreeing']:.1%}, and by chance it would in {row['chance']:.1%}.",
            *(f"{count:>9,} dropped: {reason}" for reason, count in row["dropped"].items()),
            sep="\n",
            file=shown,
        )
    if not found.pairs:
        if has_content(output):  # which a script would go on to judge
            raise UdlensError(f"{found.why_empty()}. {output} still holds what it held before")
        print(f"No pairs were written. {found.why_empty()}.", file=sys.stderr)
        return
    with open_output(options.output, PAIRS) as file:
        for line in _lines(found.keys(), found.records(), separator_of(output)):
            file.write(line.encode())
    if cause := found.why_empty():
        print(f"{cause}.", file=sys.stderr)
    print(f"Wrote {len(found.pairs):,} pairs of {treebank.name}.", file=shown)


def _lines(keys: list[str], records: Iterable[Row], separator: str) -> Iterator[str]:
    """A table begins with the mark by which a spreadsheet knows UTF-8."""
    if not separator:
        yield from (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        return
    yield "\ufeff" + csv_lines([keys], separator)
    yield from (csv_lines([map(record.get, keys)], separator) for record in records)
