"""Runs of `udlens judge`: how often each model prefers the grammatical sentence, and where not."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from udlens._util.tables import Row, grouped
from udlens.figures import judgements
from udlens.figures.chart import Axis, Chart, Series, Style
from udlens.figures.readings import Reading, readings_by, series_of
from udlens.pairs.scores import ALL, BASELINES, judged, mistakes, result_name
from udlens.report.blocks import Block, Figure, Pane, Section, Table, with_values
from udlens.report.cells import Column, counting, group_cell, reading_cells, row_cells
from udlens.report.detail import Detail
from udlens.report.experiments import listed
from udlens.report.grouping import Group, benchmarks, group_styles, named_groups, outside_batches
from udlens.results import Run
from udlens.results.measures import LAYER, measure
from udlens.results.paired import scoring_note
from udlens.results.scored import pair_rows

_FIGURES = ("pairs", "accuracy", "accuracy_low", "accuracy_high")
_BLIND = [f"accuracy_{name}" for name in BASELINES]
_MEANS = ("accuracy_macro", "accuracy_macro_languages")
_COLUMNS = {
    key: Column.of(f"judge/{key}")
    for key in ("pairs", "unjudged", "accuracy", *_MEANS, *_BLIND, "accuracy_balanced", "margin")
}
_NAMING = {"language": "Language", "phenomenon": "Phenomenon"}
#: The most wrong pairs that are listed, and the fewest that a large report keeps.
_MISTAKES, _LEAST_MISTAKES = 200, 20
#: With more charts by layer than this, the languages are in the table alone.
_MOST_CHARTS = 12

_TASK = (
    "How often a model prefers the grammatical sentence of a minimal pair to the ungrammatical "
    "one. Nothing is fitted to the pairs, so none is held out."
)
_ABOUT_BASELINES = "Rings are baselines that know no grammar."
_NOTES = {"By distance": "The two words that agree are neighbours at a distance of 1."}

#: By the name of each model, and then of each result.
_Readings = dict[str, dict[str, Reading]]


def pairs_section(runs: Sequence[Run], detail: Detail) -> Section:
    judges = [run for run in runs if run.value("judge/accuracy") is not None]
    blocks, findings = list[Block](), []
    for benchmark in benchmarks(outside_batches(judges) or judges, runs):
        data, named = benchmark.name, named_groups(benchmark.groups, runs)
        styles, note = group_styles(named), _scoring(named)
        phenomena, languages = _readings(named, "phenomena"), _readings(named, "languages")
        if any(len(own) > 1 for own in languages.values()):
            title = f"Accuracy by language on {data}"
            blocks += _accuracy(title, "By language", styles, languages, note)
            blocks.append(_grids(data, named))
        blocks += _accuracy(f"Accuracy on {data}", "By phenomenon", styles, phenomena, note)
        blocks += _by_layer(data, styles, named)
        findings.append(f"{_finding(data, phenomena)} {note}".strip())
    panes = [_pane(run, detail) for run in dict.fromkeys([*outside_batches(judges), *judges])]
    intro = (
        "Whether a model gives the grammatical sentence of a minimal pair the higher probability. "
        "A phenomenon is one kind of pair. Guessing scores 50%, but a mere taste for the commoner "
        "form may score far more. The baselines show what can be had with no grammar."
    )
    return Section("Minimal pairs", blocks, panes, findings, intro)


def _scoring(named: dict[str, Group]) -> str:
    """Nothing, if all were scored in the usual way for one kind of model."""
    scorings = {name: group[0].info.get("scoring") for name, group in named.items()}
    unusual = {*scorings.values()} - {None, "masked", "left to right"}
    return scoring_note(scorings) or "".join(f"Each model is scored {way}." for way in unusual)


def _pane(run: Run, detail: Detail) -> Pane:
    note = "It gets every pair right." if run.value("judge/accuracy") == 1 else ""
    return Pane.of(run, _mistakes(run, detail), *_breakdown(run), note=note)


def _table(run: Run, name: str) -> list[Row]:
    return run.table(name, ["pairs"], ["phenomenon" if name == "phenomena" else "language"])


def _readings(named: dict[str, Group], table: str) -> _Readings:
    """All pairs, and then each row of the table if there are several."""

    def rows(run: Run) -> list[Row]:
        overall = {key.removeprefix("judge/"): value for key, value in run.summary.items()}
        each = _table(run, table)
        names = {key: ALL for key in _NAMING if not each or key in each[0]}
        return each if len(each) == 1 else [overall | names, *each]

    def keyed(run: Run) -> list[tuple[Run, Row]]:
        return [(run, row | {"result": result_name(row)}) for row in rows(run)]

    return {name: readings_by(sum(map(keyed, own), []), "result") for name, own in named.items()}


def _accuracy(
    title: str, heading: str, styles: dict[str, Style], readings: _Readings, note: str
) -> list[Block]:
    first = [dict(reading.rows[0]) for reading in next(iter(readings.values())).values()]
    chart = judgements.accuracy_chart(heading, {styles[n]: own for n, own in readings.items()})
    rows = [
        {"Model": group_cell(reading.runs, name)} | reading_cells(reading, _NAMING | _COLUMNS)
        for name, own in readings.items()
        for reading in own.values()
    ]
    caption = " ".join(filter(None, [_TASK, note, _ABOUT_BASELINES]))
    charts = [] if judgements.left_to_grid(first) else [chart]
    return with_values(Figure(title, charts, caption), rows)


def _grids(data: str, named: dict[str, Group]) -> Figure:
    tables = {
        name: [row | {"run": run.name} for run in group for row in _table(run, "phenomena")]
        for name, group in named.items()
    }
    among = sum(tables.values(), [])
    charts = [c for name, rows in tables.items() for c in judgements.grid_charts(name, rows, among)]
    sizes = [row["pairs"] for row in among if row["pairs"]]
    caption = (
        f"{_TASK} Darker is better, and guessing scores 50%. A cell has from "
        f"{min(sizes, default=0):,.0f} to {max(sizes, default=0):,.0f} pairs, unless it is empty."
    )
    return Figure(f"Language against phenomenon on {data}", charts, caption)


def _by_layer(data: str, styles: dict[str, Style], named: dict[str, Group]) -> list[Block]:
    series, rows = dict[str, list[Series]](), []
    columns = {"language": "Language"} | {k: v for k, v in _COLUMNS.items() if k not in _BLIND}
    for name, group in named.items():
        found = [
            (run, row)
            for run in group
            for row in run.table("pair_layers", ["layer", *_FIGURES], ["phenomenon"])
            if row["phenomenon"] == ALL
        ]
        for language, own in grouped(found, lambda seed: result_name(seed[1])).items():
            layers = readings_by(own, "layer")
            line = series_of([*layers.values()], "layer", "accuracy", styles[name], name)
            series.setdefault("All pairs" if language == ALL else language, []).append(line)
            rows += [
                {"Model": group_cell(group, name), counting("Layer"): layer}
                | reading_cells(reading, columns)
                for layer, reading in layers.items()
            ]
    caption = f"{_TASK} The model's output is read straight from each layer in turn."
    charts = [
        Chart(title, Axis(LAYER), judgements.PAIR_ACCURACY, lines, judgements.CHANCE)
        for title, lines in [*series.items()][: None if len(series) <= _MOST_CHARTS else 1]
    ]
    return with_values(Figure(f"Accuracy by layer on {data}", charts, caption), rows)


def _finding(data: str, readings: _Readings) -> str:
    overall = {name: next(iter(own.values())) for name, own in readings.items()}
    ranked = sorted(overall.items(), key=lambda pair: -(pair[1].mean("accuracy") or 0))
    (first, best), *rest = ranked
    others = [f"{name} in {own.mean('accuracy'):.1%}" for name, own in rest]
    blind = max((best.mean(key) or 0 for key in _BLIND), default=0)
    text = (
        f"On {data}, {first} prefers the grammatical sentence in {best.mean('accuracy'):.1%} of "
        f"{best.mean('pairs') or 0:,.0f} minimal pairs"
        f"{f', and {listed(others)}' if others else ''}. Guessing gives 50%"
        f"{f', and the best baseline with no grammar {blind:.1%}' if blind > 0.5 else ''}."
    )
    if (macro := best.mean("accuracy_macro")) is not None and len(readings[first]) > 1:
        text += f" The mean over phenomena is {macro:.1%} for {first}."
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
            "Prefix": row.get("prefix"),
            "The grammatical sentence": row["sentence_good"],
            "The sentence that it preferred": row["sentence_bad"],
            "Language": row.get("language"),
            "Phenomenon": row["phenomenon"],
            Column.named(measure("judge/margin")): row["margin"],
        }
        for row in shown
    ]
    caption = (
        f"The model is wrong on {len(wrong):,} of {len(pairs):,} pairs, counting ties. Right and "
        "Preferred are the words in which the two sentences differ."
    )
    if len(shown) < len(wrong):
        caption += f" These are the {len(shown)} worst."
    return Table.of("Sentences that it gets wrong", rows, caption)


def _own_words(sentence: str, other: str) -> str:
    words = sentence.split()
    changes = SequenceMatcher(None, words, other.split()).get_opcodes()
    return " ".join(w for kind, a, b, *_ in changes if kind != "equal" for w in words[a:b])


def _breakdown(run: Run) -> list[Block]:
    rows = run.table("breakdown", _FIGURES, ["phenomenon", "by", "group"])
    charts = [*judgements.judgement_charts([], rows), *judgements.breakdown_charts(rows)]
    body = row_cells(rows, {**_NAMING, "by": "By", "group": "Group", **_COLUMNS})
    return [
        Figure("Accuracy by kind of pair", charts, f"{_TASK} {_ABOUT_BASELINES}", notes=_NOTES),
        Table.of("Accuracy by group", body, "For all pairs, and each phenomenon.", folded=True),
    ]
