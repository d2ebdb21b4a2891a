"""`udlens pairs`."""

import json
import sys
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens.storage.outputs import PAIRS, STDOUT, check_output, has_content, open_output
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


def pairs(arguments: list[str]) -> None:
    parser = Parser("pairs", "Then score a model on them: udlens judge MODEL --pairs FILE")
    add = parser.add_argument
    add("treebank", metavar="TREEBANK", help="a folder, an archive, a CoNLL-U file or a UD name")
    add("--output", default="-", metavar="FILE", help="JSON lines (default: standard output)")
    add("--split", choices=("train", "dev", "test", "all"), default="all", help="(default: all)")
    add("--max_words", type=int, default=64, help="leave longer sentences out (default: 64)")
    add("--release", default=DEFAULT_RELEASE, help="of UD, for a name (default: %(default)s)")
    add("--skip_faulty", action="store_true", help="leave out sentences that would be refused")
    options = parser.parse_args(arguments)
    output = Path(options.output)
    if is_treebank_file(output) or {".csv", ".tsv"} & {*output.suffixes[-2:]}:
        raise UdlensError(f"--output {output} would hold JSON lines; end its name in .jsonl")
    check_output(options.output, PAIRS)
    from udlens.pairs import mining

    reading = {"skip_faulty": options.skip_faulty, "check": mining.check}
    treebank = open_treebank(parser, options.treebank, options.release, **reading)
    if treebank.note and options.split != "all":
        print(treebank.note, file=sys.stderr)
    found = mining.mine(treebank, options.split, options.max_words)
    shown = sys.stderr if options.output in STDOUT else sys.stdout
    for row in found.account():
        print(
            f"{row['relation']} {row['feature']}: kept {row['kept']:,} of "
            f"{row['kept'] + sum(row['dropped'].values()):,}. In the treebank "
            f"{row['agreeing']:.1%} agree, where {row['chance']:.1%} would by chance.",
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
        for pair in found.pairs:
            file.write(json.dumps(pair.record(), ensure_ascii=False).encode() + b"\n")
    print(f"Wrote {len(found.pairs):,} pairs of {treebank.name}.", file=shown)
