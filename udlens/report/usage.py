"""Runs of the `causal` recipe: by layer, what a probe reads beside what the model uses."""

import math
from collections.abc import Sequence
from dataclasses import replace

from udlens._util.measure import PERCENT, Measure
from udlens._util.tables import Row, Rows
from udlens.figures.usage import (
    ARBITRARY,
    arbitrary_chart,
    by_phenomenon,
    is_a_dead_end,
    silencing_charts,
    usage_charts,
)
from udlens.report.blocks import Block, Figure, Pane, Section, Table, with_values
from udlens.report.cells import Column, Columns, counting, row_cells
from udlens.report.detail import Detail
from udlens.results import Run
from udlens.results.across import model_names
from udlens.results.measures import EFFECT, P_VALUE
from udlens.stats.significance import ALPHA
from udlens.storage.runs import columns_of

_FIGURES = ("layer", "readable", "accuracy", "unedited_accuracy", "net_effect", "same_position")
#: What each edit does, and then its control.
_METHODS = {
    "swap": "puts in the vector of a word with the other value, and its control one with the same",
    "means": "adds the difference between the two values' mean vectors, and its control a random "
    "vector of that length",
    "probe": "moves the vector along a probe's direction, and its control along a random one",
    "das": "moves it along a direction that was trained to flip the choice. Its control is another "
    "task, and has a chart of its own",
    "erase": "removes what a linear probe could read, which at most leaves the model guessing, and "
    "its control does the same for shuffled labels",
}
_DEAD_END = "nothing runs after it, so no edit there can reach the word that agrees"


def _share(name: str, definition: str) -> Column:
    return Column.named(Measure(name, PERCENT, definition, 1))


def _fall(name: str, definition: str) -> Column:
    return Column.named(replace(EFFECT, name=name, definition=definition))


_EDITED = {
    "unedited_accuracy": _share("With no edit", "Pairs in which the right form is preferred."),
    "accuracy": _share("After the edit", "The same share, once the vector has been changed."),
    "control_accuracy": _share("After its control", "The same, after the edit's control."),
    "effect": Column.named(EFFECT),
    "control_effect": _fall("The control's fall", "The same, after the edit's control."),
    "net_effect": _fall("Fall beyond the control", "The edit's fall minus its control's."),
}
_READ = _share("Read by a probe", "A linear probe's accuracy for the feature, at that place.")


def usage_section(runs: Sequence[Run], _: Detail) -> Section:
    panes, findings, models = [], [], model_names(runs)
    for run in (run for run in runs if run.task == "causal"):
        rows = _rows(run, "interventions", _FIGURES, "position", "method")
        rows = [{"depth": run.info.get("depth")} | row for row in rows]
        phenomena = by_phenomenon(rows)
        figures = [figure for name, own in phenomena.items() for figure in _figures(name, own)]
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


def _measured(rows: Rows) -> str:
    on = rows[0].get("measured_on")
    split = {None: "", "dev": " of dev"}.get(on, " from all splits")
    return f"On {rows[0].get('pairs', 0):.0f} minimal pairs{split}."


def _figures(name: str, rows: Rows) -> list[Figure]:
    methods = dict.fromkeys(row["method"] for row in rows)
    caption = (
        "One vector is edited while the model runs, to change a feature that two words agree in. "
        "The feature can be read where the black line is high, and is used where an edit's line "
        f"falls below its control's. No edit is measured where it was fitted. {_measured(rows)}"
    )
    caption += "".join(f" “{own}” {_METHODS[own]}." for own in methods if own in _METHODS)
    charts, arbitrary = usage_charts(name, rows, named_controls=True), arbitrary_chart(name, rows)
    left_out = f"The top layer is left out at the controller: {_DEAD_END}."
    notes = {own.title: left_out for own in (charts[0], arbitrary) if any(map(is_a_dead_end, rows))}
    control = (
        "das is an edit along a trained direction. Near a model's output, such a direction can "
        "force any two words apart. So it is also trained to flip the choice between two arbitrary "
        "words. Where that works, das is no evidence that the model uses a feature. "
        + _measured(rows)
    )
    return [
        Figure(f"Read and used: {name}", charts, caption, notes=notes),
        Figure("The control of das", [arbitrary], control, notes=notes),
    ]


def _values(rows: Rows, columns: Columns) -> list[dict[Column | str, object]]:
    named = [row | {"name": name} for name, own in by_phenomenon(rows).items() for row in own]
    return row_cells(named, {"name": "Phenomenon", "layer": counting("Layer"), **columns})


def _edits(rows: Rows) -> Table:
    def shown(row: Row) -> Row:
        """The control of das has a column of its own, and a dead end has only what is read."""
        if is_a_dead_end(row):
            return {k: v for k, v in row.items() if not k.startswith((*_EDITED,))}
        moved = {"control_accuracy": "arbitrary"} if row["method"] == "das" else {}
        return {moved.get(key, key): value for key, value in row.items()}

    columns: Columns = {"position": "Position", "method": "Edit", "readable": _READ, **_EDITED}
    body = _values([*map(shown, rows)], {**columns, "arbitrary": Column.named(ARBITRARY)})
    caption = "A row for each edit."
    if any(row["method"] == "das" for row in rows):
        caption += " For das, the control's fall is in the margin between two arbitrary words."
    if any(map(is_a_dead_end, rows)):
        caption += f" The top layer has no edits at the controller: {_DEAD_END}."
    return Table.of("Read and used: the values", body, caption, folded=True)


def _silencing(run: Run) -> list[Block]:
    rows = _rows(run, "silencing", ["layer", "silenced", "effect"])
    caption = (
        "How much less the model prefers the right form in minimal pairs when some of a layer's "
        "units are silenced: those that tell most about the feature (by PDI, on train), or as many "
        f"random ones. {_measured(rows) if rows else ''}"
    )
    columns = {"silenced": counting("Units"), **_EDITED, "p_value": Column.named(P_VALUE)}
    figure = Figure("Silenced units", silencing_charts(rows), caption)
    return with_values(figure, _values(rows, columns))


def _is_beyond_chance(row: Row, tried: int) -> bool:
    """Whether the net effect's interval is above 0, once widened for the best of so many edits."""
    from scipy.special import stdtrit

    usual, strict = stdtrit(row.get("pairs", 0) - 1, [1 - ALPHA / 2, 1 - ALPHA / 2 / tried])
    half = row["net_effect"] - row.get("net_effect_low", math.nan)
    return row["net_effect"] > half * strict / usual


def _finding(run: Run, model: str, name: str, rows: Rows) -> str:
    """The strongest edit, against the same at the highest layer from which the model runs on."""
    own = [row for row in rows if row["position"] == "controller" and not is_a_dead_end(row)]
    own = own or [*rows]
    best = max(own, key=lambda row: row["net_effect"])
    text = (
        f"On {run.treebank}, {model} chooses the right form ({name}) in "
        f"{best['unedited_accuracy']:.0%} of pairs. The strongest edit at the {best['position']} "
        f"is “{best['method']}” at layer {best['layer']:.0f}, where it leaves "
        f"{best['accuracy']:.0%} right. The margin falls by {best['net_effect']:.2f} nats beyond "
        "its control"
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
