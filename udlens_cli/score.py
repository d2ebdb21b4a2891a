"""`udlens score`."""

import json

from udlens.errors import require_at_least
from udlens.treebank import read
from udlens_cli.main import Parser

_NAMES = {"upos": "UPOS", "ufeats": "UFeats", "uas": "UAS", "las": "LAS"}


def score(arguments: list[str]) -> None:
    parser = Parser(
        "score",
        "Columns that a model did not predict are still the input's, and are scored as they stand.",
    )
    parser.add_argument("gold", metavar="GOLD")
    parser.add_argument("predicted", metavar="PREDICTED")
    parser.add_argument(
        "other", metavar="OTHER", nargs="?", help="a second system, for a paired permutation test"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with scores from 0 to 1"
    )
    parser.add_argument("--permutations", type=int, default=10_000, metavar="N")
    options = parser.parse_intermixed_args(arguments)
    require_at_least(1, permutations=options.permutations)
    from udlens.analysis.significance import paired_permutation_test
    from udlens.treebank.scoring import count_correct

    gold = list(read(options.gold))
    words = sum(map(len, gold))
    first = count_correct(gold, list(read(options.predicted)))
    second = count_correct(gold, list(read(options.other))) if options.other else {}
    result: dict[str, float] = {"sentences": len(gold), "words": words}
    lines = [
        f"{len(gold)} sentences, {words} words",
        *([f"{'':<8}{'first':>7}{'other':>8}{'p':>9}"] if second else []),
    ]
    for name, counts in first.items():
        result[name] = int(counts.sum()) / words
        line = f"{_NAMES[name]:<8}{100 * result[name]:7.2f}"
        if name in second:
            other = result[f"other/{name}"] = int(second[name].sum()) / words
            p = result[f"p/{name}"] = paired_permutation_test(
                counts, second[name], options.permutations
            )
            line += f"{100 * other:8.2f}{p:9.4f}"
        lines.append(line)
    print(json.dumps(result) if options.json else "\n".join(lines))
