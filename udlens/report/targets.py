"""Runs with other targets than the tree, or with several treebanks."""

from collections.abc import Sequence

from udlens._util.tables import grouped
from udlens.figures.chart import Axis, Chart, Point, Series
from udlens.report.blocks import Block, Figure, Section, Table
from udlens.report.cells import Cell, Column, group_cell, mean_cell, mean_scores, means
from udlens.report.grouping import Group
from udlens.report.terms import TAGS
from udlens.results import Run
from udlens.results.comparison import apart, data_names, mean_of, seed_groups, values_of
from udlens.results.measures import SCORE, SPLIT_NAMES, measure, score_of


def targets_section(runs: Sequence[Run]) -> Section:
    groups, names = seed_groups(run for run in runs if run.task == "parser"), data_names(runs)
    blocks: list[Block] = []
    findings = []
    probed = [group for group in groups if _probed(group[0])]
    for data, members in grouped(probed, lambda group: group[0].data).items():
        rows = _row_names(members)
        columns = list(dict.fromkeys(target for g in members for target in _probed(g[0])))
        rows = dict(sorted(rows.items(), key=lambda row: _place(row[1][0], columns)))
        blocks += [_heat_map(names[data], rows, columns), _probe_table(names[data], rows, columns)]
        findings += _findings(names[data], rows, columns)
    blocks.append(_target_table([g for g in groups if len(g[0].targets) > 1], names))
    for score, members in grouped(groups, lambda group: group[0].score).items():
        blocks.append(_treebank_table(score, members))
    intro = "A target is the annotation that tags were trained for, such as the tree or case."
    return Section("Targets and treebanks", blocks, findings=findings, intro=intro)


def _probed(run: Run) -> list[str]:
    return [
        key.removeprefix("transfer/").removesuffix("_kept")
        for key in run.summary
        if key.startswith("transfer/") and key.endswith("_kept")
    ]


def _place(run: Run, columns: list[str]) -> int:
    """Rows follow the columns' order, so that each target meets itself on the diagonal."""
    name = "+".join(run.targets)
    return columns.index(name) if name in columns else len(columns)


def _row_names(groups: list[Group]) -> dict[str, Group]:
    rows = {}
    for targets, alike in grouped(groups, lambda group: "+".join(group[0].targets)).items():
        methods = len({group[0].method for group in alike}) > 1
        for group, settings in zip(alike, apart(alike).values(), strict=True):
            name = ", ".join(filter(None, [targets, group[0].method if methods else "", settings]))
            rows[f"{name} ({group[0].name})" if name in rows else name] = group
    return rows


def _heat_map(data: str, rows: dict[str, Group], columns: list[str]) -> Figure:
    cells = [
        Point(x, y, f"{kept:.1%} of its entropy kept", [run.name for run in group], share=kept)
        for y, group in enumerate(rows.values())
        for x, target in enumerate(columns)
        if (kept := mean_of(group, f"transfer/{target}_kept")) is not None
    ]
    x, y = Axis.counting("Probed for", columns), Axis.counting("Tags made for", list(rows))
    caption = (
        f"{TAGS} Each row is one kind of tag. Each cell is the share of the column's entropy that "
        "a probe recovers from those tags, sampled, on dev. A pale cell is what they have dropped."
    )
    chart = Chart("Entropy kept", x, y, [Series(cells, mark="cells")])
    return Figure(f"What tags for one target keep of the others, on {data}", [chart], caption)


def _probe_table(data: str, rows: dict[str, Group], columns: list[str]) -> Table:
    scores = {Column(target, SCORE): f"transfer/{target}" for target in columns}
    body = [
        {
            "Tags made for": group_cell(group, name),
            **means(group, "val/i_xt"),
            **{column: mean_cell(group, key) for column, key in scores.items()},
        }
        for name, group in rows.items()
    ]
    everyone = [run for group in rows.values() for run in group]
    floors = {column: values_of(everyone, f"{key}_baseline") for column, key in scores.items()}
    if any(floors.values()):
        name = Cell("no tags", runs=[run.name for run in everyone])
        body.append({"Tags made for": name, **{c: own[0] for c, own in floors.items() if own}})
    caption = "The dev score of a probe for each column's target, on each row's sampled tags."
    return Table.of(f"Probe scores by target, on {data}", body, caption)


def _findings(data: str, rows: dict[str, Group], columns: list[str]) -> list[str]:
    others = [
        (kept, name, target)
        for name, group in rows.items()
        for target in columns
        if target not in group[0].targets
        and (kept := mean_of(group, f"transfer/{target}_kept")) is not None
    ]
    if len(others) < 2:
        return []
    (most, keeper, held), (least, dropper, dropped) = max(others), min(others)
    return [
        f"On {data}, tags for {keeper} keep {most:.0%} of the entropy of {held} on dev, the most "
        f"of any other target. Tags for {dropper} keep the least, {least:.0%} of {dropped}."
    ]


def _target_table(groups: list[Group], names: dict[tuple[str, str], str]) -> Table:
    rows = [
        {
            "Run": group_cell(group),
            "Treebank": names[group[0].data],
            "Target": target,
            **mean_scores(group, score_of(target)),
            Column.of("val/i_yt"): mean_cell(group, f"val/i_yt/{target}"),
            Column.of("val/h_y"): mean_cell(group, f"val/h_y/{target}"),
        }
        for group in groups
        for target in group[0].targets
    ]
    caption = "Runs whose tags serve several targets at once."
    return Table.of("Scores for each target", rows, caption)


def _treebank_table(score: str, groups: list[Group]) -> Table:
    prefixes = f"val/{score}/", f"test/{score}/"
    keys = {key for group in groups for key in group[0].summary if key.startswith(prefixes)}
    columns = {
        key: Column.of(key, f"{key.split('/', 2)[2]}, {SPLIT_NAMES[key.split('/')[0]]}")
        for key in sorted(keys, key=lambda key: (key.split("/", 2)[2], key.startswith("test")))
    }
    rows = [
        {"Run": group_cell(group), **{columns[key]: mean_cell(group, key) for key in columns}}
        for group in groups
        if keys & group[0].summary.keys()
    ]
    title = f"{measure(f'val/{score}').name} for each treebank"
    return Table.of(title, rows, "Runs on several treebanks.")
