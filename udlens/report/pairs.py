"""Runs of `udlens judge`: how often each model prefers the grammatical sentence, and where not."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from udlens._util.tables import Row
from udlens.figures.chart import Axis, Chart, Style
from udlens.figures.readings import Reading, dots_chart, readings_by, series_of
from udlens.figures.usage import CHANCE, PAIR_ACCURACY, judgement_charts
from udlens.pairs.scores import ALL, judged, mistakes
from udlens.report.blocks import Block, Figure, Pane, Section, Table, with_values
from udlens.report.cells import Column, counting, group_cell, reading_cells, row_cells
from udlens.report.detail import Detail
from udlens.report.experiments import listed
from udlens.report.grouping import Group, benchmarks, group_styles, named_groups, outside_batches
from udlens.results import Run
from udlens.results.measures import LAYER, measure
from udlens.results.scored import pair_rows

_FIGURES = ("pairs", "accuracy", "accuracy_low", "accuracy_high")
_COLUMNS = {
    key: Column.of(f"judge/{key}")
    for key in ("pairs", "unjudged", "accuracy", "accuracy_balanced", "margin")
}
#: The most wrong pairs that are listed, and the fewest that a large report keeps.
_MISTAKES, _LEAST_MISTAKES = 200, 20


def pairs_section(runs: Sequence[Run], detail: Detail) -> Section:
    judges = [run for run in runs if run.value("judge/accuracy") is not None]
    blocks, findings = list[Block](), []
    for benchmark in benchmarks(outside_batches(judges) or judges, runs):
        data, named = benchmark.name, named_groups(benchmark.groups, runs)
        styles = group_styles(named)
        readings = {
            name: readings_by(((run, row) for run in group for row in _rows(run)), "phenomenon")
            for name, group in named.items()
        }
        blocks += [*_by_phenomenon(data, styles, readings), *_by_layer(data, styles, named)]
        findings.append(_finding(data, readings))
    panes = [_pane(run, detail) for run in dict.fromkeys([*outside_batches(judges), *judges])]
    intro = (
        "Whether a model gives the grammatical sentence of a minimal pair the higher probability. "
        "A phenomenon is one kind of pair. Guessing scores 50%, but a mere taste for the commoner "
        "form may score far more, which the tables' balanced accuracy corrects for."
    )
    return Section("Minimal pairs", blocks, panes, findings, intro)


def _pane(run: Run, detail: Detail) -> Pane:
    note = "It gets every pair right." if run.value("judge/accuracy") == 1 else ""
    return Pane.of(run, _mistakes(run, detail), *_breakdown(run), note=note)


def _rows(run: Run) -> list[Row]:
    """All pairs, and then each phenomenon if there are several."""
    overall = {key.removeprefix("judge/"): value for key, value in run.summary.items()}
    each = run.table("phenomena", ["pairs"], ["phenomenon"])
    return [*each] if len(each) == 1 else [overall | {"phenomenon": ALL}, *each]


def _by_phenomenon(
    data: str, styles: dict[str, Style], readings: dict[str, dict[str, Reading]]
) -> list[Block]:
    dots = {styles[name]: own for name, own in readings.items()}
    chart = dots_chart("By phenomenon", PAIR_ACCURACY, "accuracy", dots)
    chart.levels = CHANCE
    rows = [
        {"Model": group_cell(reading.runs, name), "Phenomenon": phenomenon}
        | reading_cells(reading, _COLUMNS)
        for name, own in readings.items()
        for phenomenon, reading in own.items()
    ]
    caption = "The share of pairs that each model gets right."
    return with_values(f"Accuracy on {data}", [chart], caption, rows)


def _by_layer(data: str, styles: dict[str, Style], named: dict[str, Group]) -> list[Block]:
    series, rows = [], []
    for name, group in named.items():
        found = [
            (run, row)
            for run in group
            for row in run.table("pair_layers", ["layer", *_FIGURES], ["phenomenon"])
            if row["phenomenon"] == ALL
        ]
        layers = readings_by(found, "layer")
        series.append(series_of([*layers.values()], "layer", "accuracy", styles[name], name))
        rows += [
            {"Model": group_cell(group, name), counting("Layer"): layer}
            | reading_cells(reading, _COLUMNS)
            for layer, reading in layers.items()
        ]
    caption = "On all pairs, when the model's output is read straight from an earlier layer."
    chart = Chart("All pairs", Axis(LAYER), PAIR_ACCURACY, series, CHANCE)
    return with_values(f"Accuracy by layer on {data}", [chart], caption, rows)


def _finding(data: str, readings: dict[str, dict[str, Reading]]) -> str:
    overall = {name: next(iter(own.values())) for name, own in readings.items()}
    ranked = sorted(overall.items(), key=lambda pair: -(pair[1].mean("accuracy") or 0))
    (first, best), *rest = ranked
    others = [f"{name} in {own.mean('accuracy'):.1%}" for name, own in rest]
    text = (
        f"On {data}, {first} prefers the grammatical sentence in {best.mean('accuracy'):.1%} of "
        f"{best.mean('pairs') or 0:,.0f} minimal pairs"
        f"{f', and {listed(others)}' if others else ''}. Guessing gives 50%."
    )
    if left_out := [f"{n:,.0f} for {name}" for name, own in ranked if (n := own.mean("unjudged"))]:
        text += f" Pairs that a model cannot tell apart are left out: {listed(left_out)}."
    return text


def _mistakes(run: Run, detail: Detail) -> Table:
    pairs = judged(pair_rows(run))
    wrong = mistakes(pairs)
    shown = detail.first(wrong[:_MISTAKES], _LEAST_MISTAKES)
    rows = [
        {
            "Right": _own_words(row["sentence_good"], row["sentence_bad"]),
            "Preferred": _own_words(row["sentence_bad"], row["sentence_good"]),
            "The grammatical sentence": row["sentence_good"],
            "The sentence that it preferred": row["sentence_bad"],
            "Phenomenon": row["phenomenon"],
            Column.named(measure("judge/margin")): row["margin"],
        }
        for row in shown
    ]
    caption = f"It is wrong on {len(wrong):,} of {len(pairs):,} pairs, counting ties."
    if len(shown) < len(wrong):
        caption += f" These are the {len(shown)} worst, and tables/pairs.csv has all."
    return Table.of("Sentences that it gets wrong", rows, caption)


def _own_words(sentence: str, other: str) -> str:
    words = sentence.split()
    changes = SequenceMatcher(None, words, other.split()).get_opcodes()
    return " ".join(w for kind, a, b, *_ in changes if kind != "equal" for w in words[a:b])


def _breakdown(run: Run) -> list[Block]:
    rows = run.table("breakdown", _FIGURES, ["phenomenon", "by", "group"])
    caption = "All pairs, by the distance between the agreeing words and by their attractors."
    body = row_cells(rows, {"phenomenon": "Phenomenon", "by": "By", "group": "Group", **_COLUMNS})
    return [
        Figure("Which pairs are hard", judgement_charts([], rows), caption),
        Table.of("Accuracy by group", body, "For all pairs, and each phenomenon.", folded=True),
    ]
