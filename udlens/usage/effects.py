"""From the margins of an experiment's held cases to a row for each edit, and for each pair."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.pairs.columns import set_aside
from udlens.stats.intervals import amount_columns, by_sentence, share_interval
from udlens.storage.runs import AT_LAYER
from udlens.usage.cases import Case, Experiment
from udlens.usage.judging import described

#: By its name in the table of pairs, a figure for each held case.
Columns = dict[str, np.ndarray]


class Controls(NamedTuple):
    #: How far each held case's margin fell.
    falls: np.ndarray
    #: Whether each margin is above zero afterwards.
    right: np.ndarray


def shares(experiment: Experiment, name: str, hits: np.ndarray) -> Row:
    low, high = share_interval(*by_sentence(experiment.clusters, hits))
    return {name: float(hits.mean()), f"{name}_low": low, f"{name}_high": high}


def effect_row(
    experiment: Experiment,
    where: Row,
    unedited: np.ndarray,
    edited: np.ndarray,
    controls: Controls,
    more: Row,
) -> Row:
    effect, control = unedited - edited, controls.falls
    row = experiment.names | where
    row |= shares(experiment, "accuracy", edited > 0)
    row["control_accuracy"] = float(controls.right.mean()) if controls.right.size else math.nan
    falls = {"effect": effect, "control_effect": control, "net_effect": effect - control}
    for name, values in falls.items():
        sums, counts = by_sentence(experiment.clusters, values[:, None])
        columns = amount_columns(name, sums, counts, least=-np.inf)
        row |= {key: float(value[0]) for key, value in columns.items()}
    context = {
        "unedited_accuracy": float((unedited > 0).mean()),
        "unedited_margin": float(unedited.mean()),
        "pairs": len(unedited),
        "values": "/".join(experiment.values),
        "same_position": experiment.same_position,
        "several_pieces": experiment.several_pieces,
        "measured_on": experiment.measured_on,
    }
    return row | more | context


def pair_rows(experiment: Experiment, columns: Columns) -> list[Row]:
    """The held pairs, each with all of its margins."""
    cases = [experiment.cases[i] for i in experiment.held]
    folds = [number for number, fold in enumerate(experiment.folds) for _ in fold.held]
    figures = {"fold": np.array(folds), "cluster": np.array(experiment.clusters)}
    return case_rows(cases, figures | columns)


def case_rows(cases: Sequence[Case], columns: Columns) -> list[Row]:
    """In the order in which their pairs were given."""
    given, rows = described([case.pair for case in cases]), []
    for i in sorted(range(len(cases)), key=lambda i: (cases[i].pair.source, cases[i].pair.line)):
        found = _as_edited(cases[i])
        found |= {name: shortened(values[i].item()) for name, values in columns.items()}
        row = given[i][0] | given[i][1]
        # The pairs may come from an earlier run's table, whose figures are not this one's.
        aside = {name: set_aside(name, row) for name in row if name in found or AT_LAYER in name}
        rows.append({aside.get(name, name): cell for name, cell in row.items()} | found)
    return rows


def _as_edited(case: Case) -> Row:
    forms = zip(("edited_word", "form_good", "form_bad"), case.located.forms, strict=True)
    return dict(forms) | {
        "turned": int(case.located.turned),
        "same_position": int(not case.apart),
        "several_pieces": int(not case.one_piece),
    }


def shortened(number: float) -> float:
    """With the digits that float32 has, and so with its sign."""
    return float(f"{number:.7g}") if isinstance(number, float) else number
