"""Settings that were scored on the same sentences, tested as `udlens compare` tests them."""

from collections.abc import Sequence

from udlens._util.errors import UdlensError
from udlens._util.measure import Measure
from udlens._util.tables import Row, Rows, grouped
from udlens.figures.chart import INTERVAL_OVER, Axis, Chart, Point, Series, Style
from udlens.figures.readings import Reading
from udlens.report.blocks import Block, Figure, Section, Table
from udlens.report.cells import Column, counting, group_cell, interval_cell, layers_cell, measured
from udlens.report.grouping import (
    Benchmark,
    Group,
    benchmarks,
    group_styles,
    named_groups,
    outside_batches,
)
from udlens.results import Run
from udlens.results.comparison import mean_of, values_of
from udlens.results.measures import P_VALUE, Q_VALUE, SCORE, measure
from udlens.results.paired import difference_rows, scoring_note, target_name
from udlens.results.scored import Scored, Side
from udlens.stats.differences import heeds_seeds
from udlens.stats.significance import ALPHA

#: Of more settings than this, only the best are tested.
_MOST_SETTINGS = 6
_KINDS = {"lens": "Probes", "judge": "Models", "parser": "Parsers", "tagger": "Taggers"}
_DIFFERENCE = Measure("Difference", SCORE.unit, "One score minus the other, in percentage points.")


def differences_section(runs: Sequence[Run]) -> Section:
    free = outside_batches(runs)
    blocks, findings = list[Block](), []
    for task, kind in _KINDS.items():
        for benchmark in benchmarks([run for run in free if run.task == task], runs):
            groups, note = _tested(benchmark)
            named = named_groups(groups, runs)
            if not (rows := _rows(named)):
                continue
            title = f"{kind} on {benchmark.name}, against {rows[0]['first']}"
            unlike = scoring_note({name: own[0].info.get("scoring") for name, own in named.items()})
            note = f"{note} {unlike}".rstrip()
            whole = [row for row in rows if row["at"] != "layer"]
            layers = [row for row in rows if row["at"] == "layer"]
            blocks += [
                _table(title, whole, named, note),
                _figure(f"{title}, by layer", layers, named),
                _table(f"{title}, by layer: the values", layers, named, folded=True),
            ]
            if task != "parser":
                findings.append(_finding(benchmark.name, whole))
    intro = (
        "Whether one setting is really better than another, or only luckier. Each is tested "
        "against the first, sentence by sentence."
    )
    return Section("Comparisons", blocks, findings=findings, intro=intro)


def _tested(benchmark: Benchmark) -> tuple[list[Group], str]:
    """The settings that kept their scores by sentence, and a note if that is not all of them."""
    groups = [group for group in benchmark.groups if _side("", group)]
    key = "judge/accuracy" if benchmark.groups[0][0].task == "judge" else f"val/{benchmark.score}"
    best = sorted(groups, key=lambda group: -(mean_of(group, key) or 0))[:_MOST_SETTINGS]
    note = ""
    if len(best) < len(groups):
        note = f" Of {len(groups)} settings, these are the best on dev."
    if lacking := len(benchmark.groups) - len(groups):
        note += f" Settings that lack their scores by sentence, and are not tested: {lacking}."
    return [group for group in groups if group in best], note


def _side(name: str, group: Group) -> Side | None:
    try:
        return Side(name, [Scored.of_run(run) for run in group])
    except UdlensError:
        return None


def _rows(named: dict[str, Group]) -> Rows:
    """None for runs that cannot be paired, such as those that were scored on other splits."""
    try:
        return difference_rows([*filter(None, map(_side, named, named.values()))])
    except UdlensError:
        return []


def _score(row: Row) -> str:
    if row["split"] == "pairs":
        return f"Accuracy, {target_name(row)}"
    return measure(f"val/{row['measure']}").name


def _table(
    title: str, rows: Rows, named: dict[str, Group], note: str = "", folded: bool = False
) -> Table:
    body = []
    for row in rows:
        significant = row["q_value"] < ALPHA
        gap = interval_cell(Reading("", [], [row]), "difference", _DIFFERENCE)
        gap.over, gap.strong = row["interval_over"], significant
        body.append(
            {
                "Setting": group_cell(named[row["run"]], row["run"]),
                "Against": row["first"],
                "Measure": _score(row),
                Column.named(_DIFFERENCE): gap,
                "Significant": "yes" if significant else "no",
                Column.named(Q_VALUE): row["q_value"],
                Column.named(P_VALUE): row["p_value"],
                Column("Score", SCORE): row["value"],
                counting("At layer"): _layer(row, row["layer"], named[row["run"]]),
                Column("The first's score", SCORE): row["first_value"],
                counting("The first's layer"): _layer(row, row["first_layer"], named[row["first"]]),
            }
        )
    split = f"On {rows[0]['split']}. " if rows and rows[0]["split"] != "pairs" else ""
    caption = (
        f"{split}Each setting against the first, {next(iter(named))}. A difference is significant, "
        f"and bold, if q is under {ALPHA}.{note}"
    )
    if not all(heeds_seeds(row["first_seeds"], row["seeds"]) for row in rows):
        caption += (
            " Where two settings have under four runs between them, the test speaks of those runs "
            "and not of the methods that made them."
        )
    return Table.of(title, body, caption, folded=folded, against=_first(named))


def _layer(row: Row, usual: int | None, group: Group) -> object:
    """At the best layer, each seed has its own."""
    key = f"val/best_layer/{'tree' if row['measure'] == 'las' else row['measure']}"
    layers = values_of(group, key) if row["at"] != "layer" else []
    return layers_cell(layers) if layers else usual


def _first(named: dict[str, Group]) -> list[str]:
    return [run.name for run in next(iter(named.values()))]


def _level(row: Row) -> str:
    return measured(row["q_value"], Q_VALUE).text


def _figure(title: str, rows: Rows, named: dict[str, Group]) -> Figure:
    (first, _), *later = named.items()
    styles = group_styles(dict(later))
    x, charts = Axis.counting(f"Layer of {first}" if len(first) < 36 else "The first's layer"), []
    for score, own in grouped(rows, _score).items():
        lines = grouped(own, lambda row: row["run"]).items()
        series = [_line(line, styles[name], named[name]) for name, line in lines]
        charts.append(Chart(score, x, Axis(_DIFFERENCE), series, {"no difference": 0}))
    split = rows[0]["split"] if rows else ""
    caption = (
        f"Each setting's score on {'the minimal pairs' if split == 'pairs' else split}, minus that "
        f"of {first}. Above zero, it is ahead. Layers meet at the same relative depth."
    )
    return Figure(title, charts[: 1 if split == "pairs" else None], caption, against=_first(named))


def _line(rows: Rows, style: Style, group: Group) -> Series:
    points = [
        Point(
            row["first_layer"],
            row["difference"],
            f"its layer {row['layer']}, q: {_level(row)}",
            [run.name for run in group],
            y_interval=(row["difference_low"], row["difference_high"]),
        )
        for row in rows
    ]
    spread = INTERVAL_OVER + rows[0]["interval_over"]
    return Series(points, style, name=rows[0]["run"], spread=spread)


def _finding(data: str, rows: Rows) -> str:
    """Of the first score, the setting that is furthest above the first one, or least below it."""
    row = max((r for r in rows if _score(r) == _score(rows[0])), key=lambda r: r["difference"])
    side = "ahead of" if row["difference"] > 0 else "behind"
    what = "on minimal pairs" if row["split"] == "pairs" else f"in {row['split']} {_score(row)}"
    verdict = "more than chance explains" if row["q_value"] < ALPHA else "which may be chance"
    level = _level(row)
    unlike = row.get("scoring") != row.get("first_scoring")
    if row["split"] != "pairs" and row["layer"] is not None:
        what += ", each at its best layer"
    return (
        f"On {data}, {row['run']} is {100 * abs(row['difference']):.1f} points {side} "
        f"{row['first']} {what}, {verdict} (q {level if '<' in level else f'= {level}'})."
    ) + (" The two were scored in different ways." if unlike else "")
