"""The runs of `udlens series` and of `udlens matrix`, as heat maps."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from udlens._util.tables import Row, Rows, grouped
from udlens.figures.grids import matrix_charts, series_charts, series_pairs_charts
from udlens.pairs.scores import ALL, result_name
from udlens.report.blocks import Block, Figure, Pane, Section, with_values
from udlens.report.cells import Column, Columns, counting, row_cells
from udlens.results import Run
from udlens.results.across import (
    Step,
    best_rows,
    matrices_among,
    series_among,
    series_pair_rows,
    series_rows,
)
from udlens.results.measures import SCORE, measure, score_of
from udlens.storage.runs import RunFolder

_PLACE = {"stage": counting("Stage"), "step": counting("Step"), "layer": counting("Layer")}
_PROBES: Columns = {
    "target": "Target",
    "split": "Scored on",
    **_PLACE,
    "score": Column.named(SCORE),
    "beyond_word": Column.named(measure("val/beyond_word")),
}
_JUDGED = {key: Column.of(f"judge/{key}") for key in ("pairs", "accuracy")}
_MATRIX: Columns = {
    "model": "Model",
    "target": "Target",
    "trained_on": "Trained on",
    "tested_on": "Tested on",
    "seed": counting("Seed"),
    "layer": counting("Layer"),
    "score": Column.named(SCORE),
    **{key: Column.of(f"test/{key}") for key in ("unseen_labels", "unseen_words")},
}


def _step(row: Row) -> Step:
    return Step(row.get("stage"), row["step"])


def series_section(runs: Sequence[Run]) -> Section:
    panes, findings = [], []
    for folder, steps in series_among(runs).items():
        lenses, judged = (
            {step: run for run, step in steps.items() if run.task == task}
            for task in ("lens", "judge")
        )
        probes = [row | {"run": lenses[_step(row)].name} for row in series_rows(lenses)]
        pairs = [row | {"run": judged[_step(row)].name} for row in series_pair_rows(judged)]
        blocks = [*_probes(probes), *_pairs(pairs)]
        panes.append(Pane(folder.name, blocks, seeds=[run.name for run in steps]))
        findings += _growth(folder.name, probes, pairs)
    intro = (
        "When in its training a model learns syntax. A checkpoint is the model as it was saved at "
        "one step. Time runs to the right, layers run upwards, and darker is better."
    )
    return Section("Checkpoint series", panes=panes, findings=findings, intro=intro)


def _probes(rows: Rows) -> list[Block]:
    caption = (
        "One model at some steps of its training. Each cell is from a linear probe on that "
        "layer at that step, and darker is better."
    )
    body = row_cells(rows, _PROBES)
    return with_values(Figure("Probes by step and layer", series_charts(rows), caption), body)


def _pairs(rows: Rows) -> list[Block]:
    caption = (
        "One model at some steps of its training, with its output read from each layer in turn. "
        "Darker is better, and guessing scores 50%."
    )
    body = row_cells(
        rows, {"language": "Language", "phenomenon": "Phenomenon", **_PLACE, **_JUDGED}
    )
    figure = Figure("Minimal pairs by step and layer", series_pairs_charts(rows), caption)
    return with_values(figure, body)


def _growth(name: str, probes: Rows, pairs: Rows) -> list[str]:
    """From the first step to the last: at the layer that dev chose, and at the model's output."""
    best = [row for row in probes if row.get("best") and row["target"] == probes[0]["target"]]
    overall = [row for row in pairs if result_name(row) == ALL]
    steps = grouped(overall, _step).values()
    top = [max(layers, key=lambda row: row["layer"]) for layers in steps]
    probed = "".join(
        f"a probe's {row['split']} {measure('val/' + score_of(row['target'])).name}, at the layer "
        "that is best on dev at each step,"
        for row in best[:1]
    )

    def place(row: Row) -> str:
        return f"{_step(row)} (layer {row['layer']:.0f})" if row.get("best") else str(_step(row))

    return [
        f"During training (folder {name}), {what} goes from {own[0][key]:.1%} at "
        f"{place(own[0])} to {own[-1][key]:.1%} at {place(own[-1])}"
        + (", which is no clear change." if _overlap(own[0], own[-1], key) else ".")
        for what, key, own in ((probed, "score", best), ("pair accuracy", "accuracy", top))
        if len(own) > 1
    ]


def _overlap(first: Row, last: Row, key: str) -> bool:
    lows = [row.get(f"{key}_low", float(row[key])) for row in (first, last)]
    highs = [row.get(f"{key}_high", float(row[key])) for row in (first, last)]
    return max(lows) <= min(highs)


def matrix_section(runs: Sequence[Run]) -> Section:
    panes, findings = [], []
    for folder, members in matrices_among(runs).items():
        if rows := _stored_matrix(folder, members):
            panes.append(Pane(folder.name, _matrix(rows), seeds=[run.name for run in members]))
            findings += _transfer(rows)
    intro = (
        "Whether a model puts syntax in the same place for every language. Probes are trained on "
        "one treebank, and scored on the test of each of the others."
    )
    return Section("Across languages", panes=panes, findings=findings, intro=intro)


def _stored_matrix(folder: Path, members: Sequence[Run]) -> Rows:
    """Its diagonal is from runs that may lie anywhere, so it cannot be rebuilt from `members`."""
    batch = Run(folder.name, [RunFolder(folder)], faults=members[0].faults)
    rows = batch.table("matrix", ["layer", "score"], ["model", "trained_on", "tested_on", "target"])
    cells = {(row["target"], row["trained_on"], row["tested_on"]) for row in rows}
    tested = {tested_on for _, _, tested_on in cells}
    diagonal = {(target, source, source) for target, source, _ in cells if source in tested}
    abroad = sum(row["trained_on"] != row["tested_on"] for row in rows)
    if abroad < sum(len(best_rows(run)) for run in members) or diagonal - cells:
        batch.faults.setdefault(folder / "tables" / "matrix.csv", "it is missing or cut short")
        return []
    return [row | _made_by(row, members) for row in rows]


def _made_by(row: Row, members: Sequence[Run]) -> Row:
    """The run that scored a row's probes away from home."""
    names = (
        run.name
        for run in members
        if row["trained_on"] != row["tested_on"]
        and row["tested_on"].startswith(run.treebank)
        and row["trained_on"].partition(" (")[0] in run.origin.get("trained_on", "")
        and any(own["score"] == row["score"] for own in best_rows(run))
    )
    return {"run": name} if (name := next(names, None)) else {}


def _matrix(rows: Rows) -> list[Block]:
    about = (
        "Linear probes are trained on one treebank and scored on the test of another, at the layer "
        "that was best on the dev of the first."
    )
    caption = f"{about} On the diagonal, they are scored on their own treebank. Darker is better."
    body = row_cells(rows, _MATRIX)
    return with_values(Figure("Probes across treebanks", matrix_charts(rows), caption), body, about)


def _transfer(rows: Rows) -> list[str]:
    model, target = rows[0]["model"], rows[0]["target"]
    own = [row for row in rows if (row["model"], row["target"]) == (model, target)]
    cells = grouped(own, lambda row: (row["trained_on"], row["tested_on"]))
    scores = {pair: fmean(row["score"] for row in seeds) for pair, seeds in cells.items()}
    if not (abroad := [pair for pair in scores if pair[0] != pair[1]]):
        return []
    source, other = max(abroad, key=scores.__getitem__)
    home = scores.get((other, other))
    return [
        f"Probes on {model} that were trained on {source} have a test "
        f"{measure('test/' + score_of(target)).name} of {scores[source, other]:.1%} on {other}, "
        f"the highest of {len(abroad)} such transfers."
        + ("" if home is None else f" Probes trained on {other} itself have {home:.1%}.")
    ]
