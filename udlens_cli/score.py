"""`udlens score`: the overall scores, a second system beside them, and where the errors lie."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict

from rich.table import Table

from udlens._util.errors import require_at_least
from udlens.analysis.errors import GROUPINGS, Breakdown, break_down
from udlens.stats.significance import paired_permutation_test
from udlens.treebank import Sentence, read
from udlens.treebank.gold import is_annotated
from udlens.treebank.scoring import TREE_SCORES, count_correct, count_scored
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UPOS
from udlens_cli.main import Parser
from udlens_cli.terminal import show, table_of

_NAMES = {"upos": "UPOS", "ufeats": "UFeats", "uas": "UAS", "las": "LAS"}
_COLUMNS = {"upos": (UPOS,), "ufeats": (FEATS,), "uas": (HEAD,), "las": (HEAD, DEPREL)}
_GROUP_TITLES = {
    "relation": "gold relation",
    "upos": "gold UPOS",
    "length": "sentence length",
    "distance": "gold arc length",
}


def score(arguments: list[str]) -> None:
    parser = Parser(
        "score",
        "Columns that a model did not predict are still the input's. They are scored as they\n"
        "stand, and marked where they equal the gold on every word.",
    )
    parser.add_argument("gold", metavar="GOLD")
    parser.add_argument("predicted", metavar="PREDICTED")
    parser.add_argument(
        "other", metavar="OTHER", nargs="?", help="a second system, for a paired permutation test"
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with scores from 0 to 1"
    )
    parser.add_argument(
        "--permutations", type=int, metavar="N", help="of that test (default: 10000)"
    )
    parser.add_argument(
        "--by",
        choices=GROUPINGS,
        help="also score each group of words, and list the commonest confusions",
    )
    options = parser.parse_intermixed_args(arguments)
    require_at_least(1, permutations=options.permutations)
    if options.permutations and not options.other:
        parser.error("--permutations would have no effect without a second system")
    gold = list(read(options.gold))
    # Each system goes by the prefix of its keys.
    paths = {"": options.predicted, "other/": options.other}
    systems = {prefix: list(read(path)) for prefix, path in paths.items() if path}
    counts = {prefix: count_correct(gold, system) for prefix, system in systems.items()}

    result: dict[str, float] = {"sentences": len(gold), "words": sum(map(len, gold))}
    for name in counts[""]:
        scored = count_scored(name, gold)
        if scored < result["words"]:
            result["words_with_head" if name in TREE_SCORES else "words_with_upos"] = scored
        for prefix in systems:
            if name in counts[prefix]:
                result[prefix + name] = int(counts[prefix][name].sum()) / scored
        if f"other/{name}" in result:
            both = counts[""][name], counts["other/"][name]
            result[f"p/{name}"] = paired_permutation_test(*both, options.permutations or 10_000)
    copied = [
        prefix + name
        for prefix, system in systems.items()
        for name in counts[prefix]
        if _is_copied(name, gold, system)
    ]
    breakdowns = {
        prefix: break_down(
            gold, system, options.by, scores=_predicted(counts[prefix], prefix, copied)
        )
        for prefix, system in systems.items()
        if options.by
    }
    if options.json:
        extras: dict[str, object] = {"copied": copied} if copied else {}
        extras |= {f"{prefix}errors": asdict(found) for prefix, found in breakdowns.items()}
        print(json.dumps({**result, **extras}))
        return
    print(f"{len(gold)} sentences, {result['words']} words")
    show(_overall_table(result, copied, has_feats=is_annotated(gold, FEATS)))
    for prefix, breakdown in breakdowns.items():
        if options.other:
            print(f"\n{paths[prefix]}")
        for table in (_group_table(breakdown), *_confusion_tables(breakdown)):
            print()
            show(table)


def _is_copied(name: str, gold: Sequence[Sentence], system: Sequence[Sentence]) -> bool:
    pairs = zip(gold, system, strict=True)
    return all(one.column(c) == other.column(c) for one, other in pairs for c in _COLUMNS[name])


def _predicted(names: Collection[str], prefix: str, copied: Sequence[str]) -> list[str]:
    """The scores worth breaking down: one that is copied is 100 in every group."""
    return [name for name in names if prefix + name not in copied] or [*names]


def _overall_table(result: dict[str, float], copied: Sequence[str], has_feats: bool) -> Table:
    paired = any(key.startswith("p/") for key in result)
    table = table_of("", ["first", "other", "p"] if paired else [""], note=True)
    table.show_header = paired
    for name, title in _NAMES.items():
        if name not in result:
            if name == "ufeats" and "upos" in result:
                blanks = ["", ""] if paired else []
                table.add_row(title, "-", *blanks, "the gold's FEATS are not UD's Name=Value")
            continue
        cells = [f"{100 * result[name]:.2f}"]
        if f"p/{name}" in result:
            cells += [f"{100 * result[f'other/{name}']:.2f}", f"{result[f'p/{name}']:.4f}"]
        elif paired:
            cells += ["-", "-"]
        notes = []
        same = [who for who, key in (("first", name), ("other", f"other/{name}")) if key in copied]
        if name == "ufeats" and not has_feats:
            notes.append("the gold has no FEATS")
        elif same and (paired or "first" in same):
            whose = f"{' and '.join(same)}: " if paired else ""
            notes.append(f"{whose}the gold's on every word, so likely copied, not predicted")
        if name in TREE_SCORES and "words_with_head" in result:
            notes.append(f"of the {result['words_with_head']} words with a gold head and relation")
        if name == "upos" and "words_with_upos" in result:
            notes.append(f"of the {result['words_with_upos']} words with a gold UPOS")
        table.add_row(title, *cells, "; ".join(notes))
    return table


def _group_table(breakdown: Breakdown) -> Table:
    names = [name for name in _NAMES if any(name in group.scores for group in breakdown.groups)]
    main = "las" if "las" in names else names[0]
    headings = ["words", *(_NAMES[name] for name in names), f"{_NAMES[main]} errors"]
    table = table_of(_GROUP_TITLES[breakdown.by], headings)
    for group in breakdown.groups:
        scores = [f"{100 * group.scores[n]:.2f}" if n in group.scores else "-" for n in names]
        table.add_row(group.name, str(group.words), *scores, str(group.errors.get(main, "-")))
    return table


def _confusion_tables(breakdown: Breakdown) -> Iterator[Table]:
    for kind, confusions in breakdown.confusions.items():
        if confusions:
            table = table_of(f"commonest confusions: {_GROUP_TITLES[kind]} -> predicted", ["words"])
            for confusion in confusions:
                table.add_row(f"{confusion.gold} -> {confusion.predicted}", str(confusion.count))
            yield table
