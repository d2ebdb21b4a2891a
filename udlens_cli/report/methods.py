"""Parsing accuracy by method and language, with significance."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from udlens.analysis.significance import ALPHA, paired_permutation_test
from udlens_cli.report.blocks import Cell, Section, Table, mean_cell
from udlens_cli.report.collection import Run, describe, differing, grouped, seed_groups, values_of

_NOTE = (
    "Bold: the best of its kind on a treebank, and all that are not significantly worse (paired "
    "permutation test over sentences, p ≥ 0.05). Where a method has several settings, the one with "
    "the best dev LAS stands for it. Seeds are averaged, with a 95% interval."
)


def _row_of(run: Run) -> tuple[bool, str, str]:
    layers = run.info.get("layers")
    source = (
        f"{str(run.settings.get('data.embeddings')).rpartition('/')[2]}, layer "
        f"{'+'.join(map(str, layers))}"
        if layers
        else ""
    )
    return run.info["discrete"], run.method, source


def _by_sentence(group: list[Run], split: str, metric: str) -> np.ndarray:
    return np.mean(
        [[int(row[metric]) for row in run.table(f"{split}_sentences")] for run in group], axis=0
    )


def _column(
    chosen: dict[tuple[bool, str, str], list[Run]], split: str, metric: str
) -> dict[tuple[bool, str, str], Cell]:
    cells = {}
    settings = differing([group[0] for group in chosen.values()], "seed_everything")
    for rows in grouped(chosen, lambda row: row[0]).values():
        counts = {row: _by_sentence(chosen[row], split, metric) for row in rows}
        best = max(counts.values(), key=np.sum)
        for row in rows:
            p = paired_permutation_test(counts[row], best)
            cells[row] = mean_cell(values_of(chosen[row], f"{split}/{metric}"), 100)
            cells[row].strong = p >= ALPHA
            cells[row].hint = f"p = {p:.4f} against the best. {describe(chosen[row][0], settings)}"
    return cells


def methods_section(runs: Sequence[Run]) -> Section:
    section = Section("Methods by language")
    groups = seed_groups(
        r
        for r in runs
        if r.info["task"] == "parser" and (r.table("val_sentences") or r.table("test_sentences"))
    )
    columns = []
    for (treebank, _), candidates in sorted(grouped(groups, lambda group: group[0].data).items()):
        chosen = {
            row: max(rivals, key=lambda group: fmean(values_of(group, "val/las") or [0]))
            for row, rivals in grouped(candidates, lambda group: _row_of(group[0])).items()
        }
        members = [run for group in chosen.values() for run in group]
        if split := next(
            (s for s in ("test", "val") if all(run.table(f"{s}_sentences") for run in members)),
            None,
        ):
            columns.append((f"{treebank} ({'test' if split == 'test' else 'dev'})", split, chosen))
    rows = sorted({row for _, _, chosen in columns for row in chosen})
    for metric in ("las", "uas") if len(rows) > 1 or len(columns) > 1 else ():
        cells = [_column(chosen, split, metric) for _, split, chosen in columns]
        body = [
            [
                Cell("discrete" if row[0] else "continuous"),
                Cell(row[1]),
                Cell(row[2]),
                *(c.get(row, Cell("")) for c in cells),
            ]
            for row in rows
        ]
        headings = ["tags", "method", "vectors", *(name for name, _, _ in columns)]
        section.blocks.append(
            Table(metric.upper(), headings, body, _NOTE if metric == "las" else "")
        )
    return section
