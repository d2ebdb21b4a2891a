"""Runs of the `causal` recipe: by layer, what a probe reads beside what the model uses."""

import math
from collections.abc import Sequence

from udlens._util.measure import PERCENT, Measure
from udlens._util.tables import Row, Rows
from udlens.figures.usage import by_phenomenon, silencing_charts, usage_charts
from udlens.report.blocks import Block, Figure, Pane, Section, Table, with_values
from udlens.report.cells import Column, Columns, counting, row_cells
from udlens.report.detail import Detail
from udlens.results import Run
from udlens.results.across import model_names
from udlens.results.measures import EFFECT, P_VALUE
from udlens.stats.significance import ALPHA
from udlens.storage.runs import columns_of

_FIGURES = ("layer", "readable", "accuracy", "unedited_accuracy", "net_effect", "same_position")
_METHODS = {
    "swap": "puts in the vector of a word with the other value",
    "means": "adds the difference between the two values' mean vectors",
    "probe": "moves the vector along a probe's direction",
    "das": "moves it along a direction that was trained to flip the choice",
    "erase": "removes what a linear probe could read, which at most leaves the model guessing",
}


def _share(name: str, definition: str) -> Column:
    return Column.named(Measure(name, PERCENT, definition, 1))


_EDITED = {
    "unedited_accuracy": _share("With no edit", "Pairs in which the right form is preferred."),
    "accuracy": _share("After the edit", "The same share, once the vector has been changed."),
    "control_accuracy": _share("After its control", "The same, after a change of like size."),
    "effect": Column.named(EFFECT),
    "control_effect": Column("The control's fall", EFFECT),
    "net_effect": Column("Fall beyond the control", EFFECT),
}
_READ = _share("Read by a probe", "A linear probe's accuracy for the feature, at that place.")


def usage_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, models = [], [], model_names(runs)
    for run in (run for run in runs if run.task == "causal"):
        rows = _rows(run, "interventions", _FIGURES, "position", "method")
        phenomena = by_phenomenon(rows)
        figures = [_figure(name, own) for name, own in phenomena.items()]
        panes.append(Pane.of(run, *figures, _edits(rows), *_silencing(run)))
        findings += [_finding(run, models[run], name, own) for name, own in phenomena.items()]
    intro = (
        "A probe shows that a feature, such as a subject's number, can be read from a layer. To "
        "see if the model uses it there, one vector is edited while the model runs. If the model "
        "then picks the wrong form of the word that must agree, it did."
    )
    return Section("Read and used", panes=panes, findings=findings, intro=intro)


def _rows(run: Run, table: str, numbers: Sequence[str], *texts: str) -> Rows:
    """A user's name for a phenomenon or a language stays text, even if it looks like a number."""
    columns = columns_of(run.table(table, numbers, texts))
    named = [column for column in ("language", "phenomenon") if column in columns]
    return run.table(table, numbers, [*named, *texts])


def _figure(name: str, rows: Rows) -> Figure:
    methods = dict.fromkeys(row["method"] for row in rows)
    caption = (
        f"On {rows[0].get('pairs', 0):.0f} minimal pairs. The feature can be read where the black "
        "line is high, and is used where an edit's line falls below its control's. The prediction "
        "is the position from which the target is predicted."
    )
    caption += "".join(f" “{own}” {_METHODS[own]}." for own in methods if own in _METHODS)
    return Figure(f"Read and used: {name}", usage_charts(name, rows, named_controls=True), caption)


def _values(rows: Rows, columns: Columns) -> list[dict[Column | str, object]]:
    named = [row | {"name": name} for name, own in by_phenomenon(rows).items() for row in own]
    return row_cells(named, {"name": "Phenomenon", "layer": counting("Layer"), **columns})


def _edits(rows: Rows) -> Table:
    body = _values(rows, {"position": "Position", "method": "Edit", "readable": _READ, **_EDITED})
    return Table.of("Read and used: the values", body, "A row for each edit.", folded=True)


def _silencing(run: Run) -> list[Block]:
    rows = _rows(run, "silencing", ["layer", "silenced", "effect"])
    caption = (
        "How much less the model prefers the right form without a layer's top units by PDI, and "
        "without as many random ones."
    )
    columns = {"silenced": counting("Units"), **_EDITED, "p_value": Column.named(P_VALUE)}
    return with_values("Silenced units", silencing_charts(rows), caption, _values(rows, columns))


def _is_beyond_chance(row: Row, tried: int) -> bool:
    """Whether the net effect's interval is above 0, once widened for the best of so many edits."""
    from scipy.special import stdtrit

    usual, strict = stdtrit(row.get("pairs", 0) - 1, [1 - ALPHA / 2, 1 - ALPHA / 2 / tried])
    half = row["net_effect"] - row.get("net_effect_low", math.nan)
    return row["net_effect"] > half * strict / usual


def _finding(run: Run, model: str, name: str, rows: Rows) -> str:
    """The strongest edit, against the same at the highest layer from which the model runs on."""
    own = [row for row in rows if row["position"] == "controller"] or rows
    best = max(own, key=lambda row: row["net_effect"])
    text = (
        f"On {run.treebank}, {model} chooses the right form ({name}) in "
        f"{best['unedited_accuracy']:.0%} of pairs. An edit at the controlling word has most "
        f"effect at layer {best['layer']:.0f}, where it leaves {best['accuracy']:.0%} right. "
        f"The margin falls by {best['net_effect']:.2f} nats beyond its control"
    )
    beyond_chance = _is_beyond_chance(best, len(own))
    text += ". So the model uses the feature there." if beyond_chance else ", which may be chance."
    top = run.info.get("depth") or max(row["layer"] for row in own)
    later = [r for r in own if r["method"] == best["method"] and best["layer"] < r["layer"] < top]
    if last := max(later, key=lambda row: row["layer"], default=None):
        text += (
            f" At layer {last['layer']:.0f}, a probe reads the feature at "
            f"{last['readable']:.0%}, and the same edit leaves {last['accuracy']:.0%} right"
        )
        less = last.get("net_effect_high", math.inf) < best.get("net_effect_low", 0)
        text += ", so the model relies on it less there." if less else "."
    return text
