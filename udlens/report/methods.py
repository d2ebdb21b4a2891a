"""Accuracy by method and language, with significance."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from udlens._util.tables import grouped
from udlens.report.blocks import Block, Section, Table
from udlens.report.cells import Cell, Column, mean_cell
from udlens.report.grouping import Group, benchmarks
from udlens.report.overview import highest_rate
from udlens.results import Run
from udlens.results.across import model_names
from udlens.results.comparison import apart, best_on_dev, mean_of, setting_text
from udlens.results.measures import SPLIT_NAMES, measure
from udlens.stats.differences import against_best, heeds_seeds
from udlens.stats.significance import ALPHA

_CAPTION = (
    "From the mean or likeliest tag. Where a method has several settings, the one with the best "
    "dev score stands for it."
)
_BOLD = (
    " Bold: the best of its kind of tag on a treebank, and all that are not significantly worse "
    "(p ≥ 0.05 in a paired test over sentences and seeds, corrected for all pairs of methods). "
    "A method with no rival is never bold."
)
_FEW_SEEDS = (
    " Where two methods have under four runs between them, the test is over sentences alone, and "
    "speaks of those runs and not of the methods."
)


class _Method(NamedTuple):
    tags: str
    name: str
    vectors: str


@dataclass
class _Entries:
    """One treebank's column: the run that stands for each method, and the split that all have."""

    name: str
    split: str
    chosen: dict[_Method, Group]
    settings: dict[Run, str]


def _method_of(run: Run, model: str) -> _Method:
    layers = run.info.get("layers")
    source = f"{model}, layer {setting_text(layers)}" if layers else ""
    others = "+".join(run.targets[1:])
    method = f"{run.method}, with {others}" if others and run.method != "annotator" else run.method
    return _Method("discrete" if run.info.get("discrete") else "continuous", method, source)


def _p_values(entries: _Entries, rivals: list[_Method], score: str) -> dict[_Method, float]:
    """Each rival against the best, which comes first. Nothing, unless there is a test to make."""
    groups = [entries.chosen[row] for row in rivals]
    found = [[run.sentences(entries.split).of(score) for run in group] for group in groups]
    sums = [[own for own in group if own] for group in found]
    counts = [own[1] for group in sums for own in group]
    whole = len(counts) == sum(map(len, groups))
    if len(rivals) < 2 or not whole or not all(np.array_equal(counts[0], n) for n in counts):
        return {}
    p_values = against_best([np.array([own[0] for own in group]) for group in sums], counts[0])
    return {rivals[place]: p_value for place, p_value in p_values.items()}


def _cells(entries: _Entries, score: str) -> tuple[dict[_Method, Cell], list[str]]:
    cells, findings = {}, []
    key = f"{entries.split}/{score}"
    for rivals in grouped(entries.chosen, lambda row: row.tags).values():
        p_values = _p_values(entries, rivals, score)
        for row in rivals:
            group, cell = entries.chosen[row], mean_cell(entries.chosen[row], key)
            test = ""
            if row in p_values:
                cell.strong = p_values[row] >= ALPHA
                best = row == next(iter(p_values))
                test = "The best." if best else f"p = {p_values[row]:.4f} against the best."
            cell.hint = f"{test} {entries.settings[group[0]]}".strip()
            cell.run, cells[row] = group[0].name, cell
        if p_values:
            findings.append(_finding(entries, p_values, key))
    return cells, findings


def _finding(entries: _Entries, p_values: dict[_Method, float], key: str) -> str:
    best, *others = p_values
    by_source = len({row.vectors for row in p_values if row.vectors}) > 1

    def named(row: _Method) -> str:
        source = f" on {row.vectors}" if by_source and row.vectors else ""
        source += " at its highest rate" if highest_rate(entries.chosen[row]) else ""
        return f"{row.name}{source} ({measure(key).text(mean_of(entries.chosen[row], key) or 0)})"

    tied = [row for row in others if p_values[row] >= ALPHA]
    if tied:
        rest = f" or {len(tied) - 2} more" if len(tied) > 2 else ""
        verdict = f"but not significantly ahead of {' or '.join(map(named, tied[:2]))}{rest}"
    else:
        rest = " and the rest" if len(others) > 1 else ""
        verdict = f"significantly ahead of {named(others[0])}{rest}"
    if not all(heeds_seeds(len(entries.chosen[best]), len(entries.chosen[r])) for r in others):
        verdict += ", with too few seeds to speak of more than these runs"
    return (
        f"Among {best.tags} tags on {entries.name}, {named(best)} has the best "
        f"{SPLIT_NAMES[entries.split]} {measure(key).name}, {verdict}."
    )


def _table(columns: list[_Entries], score: str) -> tuple[Table, list[str]]:
    cells, findings = {}, []
    for entries in columns:
        name = f"{entries.name}, {SPLIT_NAMES[entries.split]}"
        cells[Column.of(f"{entries.split}/{score}", name)], said = _cells(entries, score)
        findings += said
    body = [
        {"Tags": row.tags, "Method": row.name, "Vectors": row.vectors}
        | {heading: own.get(row) for heading, own in cells.items()}
        for row in sorted({row for entries in columns for row in entries.chosen})
    ]
    caption = _CAPTION
    if highest_rate([group[0] for entries in columns for group in entries.chosen.values()]):
        caption += " A curve run stands at its highest rate."
    if any(cell.strong for own in cells.values() for cell in own.values()):
        seeds = (pair for own in columns for pair in combinations(map(len, own.chosen.values()), 2))
        caption += _BOLD if all(heeds_seeds(*pair) for pair in seeds) else _BOLD + _FEW_SEEDS
    return Table.of(measure(f"val/{score}").name, body, caption), findings


def methods_section(runs: Sequence[Run]) -> Section:
    by_score: dict[str, list[_Entries]] = {}
    models = model_names(runs)
    for benchmark in benchmarks([run for run in runs if run.task == "parser"], runs):
        rivals = grouped(benchmark.groups, lambda group: _method_of(group[0], models[group[0]]))
        chosen = {row: best_on_dev(groups) for row, groups in rivals.items()}
        for split in ("test", "val"):
            if all(mean_of(g, f"{split}/{benchmark.score}") is not None for g in chosen.values()):
                entries = _Entries(benchmark.name, split, chosen, apart(benchmark.groups))
                by_score.setdefault(benchmark.score, []).append(entries)
                break
    blocks: list[Block] = []
    findings = []
    for score, columns in by_score.items():
        if len(columns) > 1 or len(columns[0].chosen) > 1:
            columns.sort(key=lambda entries: entries.name)
            table, said = _table(columns, score)
            blocks.append(table)
            findings += said
            if score == "las":
                blocks.append(_table(columns, "uas")[0])
    intro = "Which way of making tags gives the best score on each treebank."
    return Section("Methods", blocks, findings=findings, intro=intro)
