"""From the margins of an experiment's held cases to a row of a table, with its intervals."""

import math
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row
from udlens.stats.intervals import amount_columns, by_sentence, share_interval
from udlens.usage.cases import Experiment


class Controls(NamedTuple):
    #: How far each held case's margin fell.
    falls: np.ndarray
    #: Whether each margin is above zero afterwards.
    right: np.ndarray


def shares(experiment: Experiment, name: str, hits: np.ndarray) -> Row:
    low, high = share_interval(*by_sentence(experiment.sentences, hits))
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
    row = dict(zip(("relation", "feature"), experiment.phenomenon, strict=True)) | where
    row |= shares(experiment, "accuracy", edited > 0)
    row["control_accuracy"] = float(controls.right.mean()) if controls.right.size else math.nan
    falls = {"effect": effect, "control_effect": control, "net_effect": effect - control}
    for name, values in falls.items():
        sums, counts = by_sentence(experiment.sentences, values[:, None])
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
