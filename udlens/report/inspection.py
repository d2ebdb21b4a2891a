"""A look inside single runs: what their tags stand for, and where they go wrong."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from udlens._util.measure import PERCENT, Measure
from udlens._util.tables import grouped
from udlens.figures.arcs import Arc, TextLine, sentence_svg
from udlens.figures.chart import Axis, Chart, Point, Series
from udlens.figures.hierarchy import hierarchy_figure, leaves
from udlens.figures.vector import figure_svg
from udlens.report.blocks import Block, Drawing, Figure, Pane, Section, Table, TagTree
from udlens.report.cells import Column
from udlens.report.detail import Detail, from_document
from udlens.report.overview import highest_rate
from udlens.results.measures import measure
from udlens.results.run import Run, is_number
from udlens.treebank.vocabulary import base_relation

_SHARE = Measure("Share of words", PERCENT, "The dev words whose likeliest tag this is.", 1)
_PART = Measure("Part of the tag", PERCENT, "How much of a tag's use falls to one treebank.", 1)
_GROUPINGS = {
    "relation": "Gold relation",
    "upos": "Gold UPOS",
    "length": "Sentence length",
    "distance": "Arc distance",
}
#: A chart has bars for the commonest groups; its table has them all.
_BARS = 14
#: A label is listed for a tag if it has this share of the tag's words.
_LISTED = 0.1


def _listed(shares: dict[str, float]) -> str:
    return ", ".join(f"{label} {share:.0%}" for label, share in shares.items() if share >= _LISTED)


def _tag_rows(first: Column, entries: list[tuple[str, Any]]) -> list[dict[Any, object]]:
    return [
        {
            first: name,
            Column("Words", _SHARE): entry["share"],
            "UPOS": _listed(entry.get("upos", {})),
            "Relations": _listed(entry.get("relations", {})),
            "Target": _listed(entry.get("labels", {})),
            "Typical words": " · ".join(entry["words"]),
        }
        for name, entry in entries
    ]


def tag_tree_section(runs: Sequence[Run]) -> Section:
    panes = [Pane.of(run, *from_document(run, "hierarchy", _tag_tree)) for run in runs]
    findings = [
        f"On {run.treebank}, annealing (run {run.name}) {_grown(final)} {kept:.0%} of the "
        "information in UPOS."
        for run in runs
        if (kept := run.value("probe/upos_retained"))
        and (final := from_document(run, "hierarchy", lambda root: [*map(_used, leaves(root))]))
    ]
    intro = "The classes of words that a task asks for first, and those that it adds later."
    return Section("Tag tree", panes=panes, findings=findings, intro=intro)


def _used(leaf: dict[str, Any]) -> bool:
    return leaf["share"] > 0


def _grown(used: list[bool]) -> str:
    if len(used) == 1:
        return "ended with one tag, which keeps"
    some = "" if all(used) else f", of which dev's words use {sum(used)}"
    return f"grew {len(used)} tags{some}. They keep"


def _tag_tree(root: dict[str, Any]) -> list[Block]:
    def shown(node: dict[str, Any]) -> dict[str, Any]:
        return {
            "path": node["path"] or "all",
            "share": f"{node['share']:.1%}",
            "split": f"split at β={node['beta']:.3g}" if node["children"] else "",
            "unused": not node["share"],
            "upos": _listed(node["upos"]),
            "relations": _listed(node["relations"]),
            "words": [str(word) for word in node["words"]],
            "children": [shown(child) for child in node["children"]],
        }

    caption = (
        "Each tag is a class of words that was learned. Annealing starts from one tag, and splits "
        "tags as β, the price of information, falls. So early splits are the ones that the task "
        "needs most. A tag has its path (a 0 or a 1 for each split), its share of dev words, their "
        "commonest UPOS and relations, and its most typical words."
    )
    final = [(leaf["path"] or "all", leaf) for leaf in leaves(root) if _used(leaf)]
    unused = len(leaves(root)) - len(final)
    about = f"The final tags that some dev word has: {len(final)}."
    if unused:
        about += f" Those that annealing grew, but that no dev word has: {unused}."
    rows = _tag_rows(Column("Path", literal=True), final)
    return [
        TagTree("Tag hierarchy", shown(root), lambda: figure_svg(hierarchy_figure(root)), caption),
        Table.of("Leaves of the tag tree", rows, about, folded=True),
    ]


def dictionary_section(runs: Sequence[Run]) -> Section:
    panes = [
        Pane.of(run, *from_document(run, "tag_dictionary", _dictionary), _languages(run))
        for run in runs
    ]
    return Section("Tag dictionary", panes=panes, intro="What each discrete tag stands for.")


def _dictionary(content: dict[str, Any]) -> list[Block]:
    tags = content["tags"]
    caption = (
        f"{len(tags)} of {content['size']} tags are in use, as the likeliest tag of some dev word. "
        "Typical words are both frequent in a tag and particular to it."
    )
    rows = _tag_rows(Column("Tag"), [(str(tag["tag"]), tag) for tag in tags])
    return [Table.of("Tag dictionary", rows, caption)]


def _languages(run: Run) -> Table:
    rows = run.table("tag_languages", ["share"], ["tag", "owner"])
    treebanks = [name for row in rows[:1] for name in row if name not in ("tag", "share", "owner")]
    body = [
        {
            "Tag": row["tag"],
            Column("Words", _SHARE): row["share"],
            "Belongs to": row["owner"] or "shared",
            **{Column(name, _PART): row.get(name) for name in treebanks},
        }
        for row in rows
    ]
    owned = sum(row["owner"] in treebanks for row in rows)
    caption = f"{len(rows) - owned} tags are shared between treebanks, and {owned} belong to one."
    caption += " Treebanks weigh alike, whatever their size."
    return Table.of("Tags by language", body, caption)


def errors_section(runs: Sequence[Run], detail: Detail) -> Section:
    drawn = partial(_sentences, detail=detail)
    panes = [
        Pane.of(run, *_errors(run), _confusions(run), *from_document(run, "sentences", drawn))
        for run in runs
    ]
    intro = "Where a model's predictions differ from the gold, which is the treebank's annotation."
    return Section("Errors and trees", panes=panes, intro=intro)


def _errors(run: Run) -> list[Block]:
    rows = run.table("errors", ["words"], ["by", "group"])
    scores = list(
        dict.fromkeys(k for row in rows for k in row if k not in ("by", "group", "words"))
    )
    if not scores:
        return []
    main = run.score if run.score in scores else scores[0]
    charts = []
    for by, groups in grouped(rows, lambda row: row["by"]).items():
        shown = [row for row in groups if is_number(row.get(main))][:_BARS]
        bars = [Point(row[main], y, f"{row['words']:,.0f} words") for y, row in enumerate(shown)]
        name = _GROUPINGS.get(by, by)
        x = Axis(measure(f"val/{main}"), limits=(0, 1))
        y = Axis.counting(name if len(shown) > 6 else "", [row["group"] for row in shown])
        charts.append(Chart(f"By {name[0].lower()}{name[1:]}", x, y, [Series(bars, mark="bars")]))
    caption = (
        f"Dev scores for each group of words{highest_rate([run])}. A short bar is a weak spot."
    )
    cut = f"These are the {_BARS} commonest labels."
    notes = {chart.title: cut for chart in charts if len(chart.y.names) == _BARS}
    body = [
        {
            "By": _GROUPINGS.get(row["by"], row["by"]),
            "Group": row["group"],
            "Words": round(row["words"]),
            **{Column.of(f"val/{score}"): row.get(score) for score in scores},
        }
        for row in rows
    ]
    table = Table.of("Scores by group", body, "On dev. Groups go by the gold.", folded=True)
    return [Figure("Where the errors are", charts, caption, notes=notes), table]


def _confusions(run: Run) -> Table:
    texts = {"kind": "Label", "gold": "Gold", "predicted": "Predicted"}
    rows = [
        {name: row[key] for key, name in texts.items()} | {"Words": int(row["count"])}
        for row in run.table("confusions", ["count"], list(texts))
    ]
    caption = "The labels that were most often given in another's place, on dev."
    return Table.of("Commonest confusions", rows, caption)


def _sentences(sentences: list[dict[str, Any]], detail: Detail) -> list[Drawing]:
    shown = detail.first(sentences, 2)
    caption = (
        "Gold arcs run above the words, and predicted ones below. Any error is red. Under each "
        "word stand the nats of information in its tag, the code from which it was predicted, and "
        "that tag too if it is discrete."
    ) + detail.notice(len(shown), len(sentences), "sentences")
    return [Drawing(f"Dev sentence {own['number']}", _drawn(own), caption) for own in shown]


def _drawn(sentence: dict[str, Any]) -> str:
    lines = []
    if "tags" in sentence:
        lines.append(TextLine("tag", [str(tag) for tag in sentence["tags"]]))
    if "nats" in sentence:
        lines.append(TextLine("nats", [f"{nats:.1f}" for nats in sentence["nats"]]))
    for target, labels in sentence.get("labels", {}).items():
        wrong = [a != b for a, b in zip(labels["gold"], labels["predicted"], strict=True)]
        lines.append(TextLine(target.rpartition(":")[2], labels["gold"]))
        lines.append(TextLine("predicted", labels["predicted"], wrong))
    gold = [Arc(head, relation) for head, relation in sentence.get("gold", [])]
    predicted = []
    for arc, (head, relation) in zip(gold, sentence.get("predicted", []), strict=True):
        right = head == arc.head and base_relation(relation) == base_relation(arc.relation)
        predicted.append(Arc(head, relation, "wrong" if arc.head >= 0 and not right else "plain"))
    return sentence_svg(sentence["forms"], lines, gold, predicted)
