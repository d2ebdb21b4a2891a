"""From what each layer's job found to the tables of a study of the channel."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udlens._util.tables import Row, Tables, grouped
from udlens.channel.curves import Curve, least_rate
from udlens.channel.planning import Behaviour
from udlens.channel.reading import readable
from udlens.channel.settings import ChannelSettings
from udlens.usage.effects import case_rows
from udlens.usage.omissions import title_of

log = logging.getLogger(__name__)

#: A behaviour by number, and a layer.
Job = tuple[int, int]

#: By what a channel is fitted to, its column among the headlines.
_HEADLINES = {
    "behaviour": "used",
    "probe": "read",
    "variance": "variance",
    "arbitrary": "arbitrary",
}


class Found(NamedTuple):
    #: By what a channel is fitted to: [rate, draw, item], with the unedited model's last.
    outcomes: dict[str, np.ndarray]
    #: And for each rate, how many directions it sends.
    sizes: dict[str, list[int]]
    through: list[Row]
    #: The outcomes of other behaviours through this one's channel, by their numbers.
    crossed: dict[int, np.ndarray]


def tables_of(
    behaviours: Sequence[Behaviour],
    crossed: Sequence[Mapping[int, Behaviour]],
    done: Mapping[Job, Found],
    settings: ChannelSettings,
) -> Tables:
    """`crossed` has, for each behaviour, what is left of the others to send through its channel."""
    tables: Tables = {name: [] for name in ("nats", "channel", "through", "crossed")}
    for (number, layer), found in done.items():
        behaviour = behaviours[number]
        where = behaviour.names | {"layer": layer}
        curves, headline = _curves(behaviour, found, settings)
        tables["channel"] += [where | row for row in curves]
        tables["nats"].append(where | headline)
        tables["through"] += [where | row for row in found.through]
        source = {f"channel_{key}": name for key, name in behaviour.names.items()}
        for other, outcomes in found.crossed.items():
            target, unseen = behaviours[other], crossed[number][other]
            rows = _crossed_rows(target, unseen, outcomes, done[other, layer], settings)
            tables["crossed"] += [target.names | source | {"layer": layer} | row for row in rows]
    _warn_of_gaps(tables["nats"], settings.grid[1])
    model = {"model": Path(behaviours[0].model.name).name}
    tables = {name: [row | model for row in rows] for name, rows in tables.items()}
    return tables | {"pairs": [row for behaviour in behaviours for row in _pair_rows(behaviour)]}


def _curves(behaviour: Behaviour, found: Found, settings: ChannelSettings) -> tuple[list[Row], Row]:
    """The rows of one layer's curves, and its headline."""
    stimuli, rates, rows = behaviour.measuring, settings.grid, []
    positions = None if behaviour.is_margin else stimuli.queries.counts
    facts: Row = {"sentences": len(stimuli)}
    if behaviour.is_margin:
        facts = {"pairs": len(stimuli)} | behaviour.facts
    headline, accuracies = dict[str, float](), {}
    for name in (name for name in _HEADLINES if name in found.outcomes):
        clusters, own = behaviour.clusters, facts
        if name == "probe":
            clusters = [clusters[case] for case in readable(behaviour)]
            own = facts | {"pairs": len(clusters)}
        curve = Curve(rates, found.outcomes[name], clusters, positions)
        *figures, plain = curve.figures(with_margin=name != "probe")
        unedited = {f"unedited_{key}": plain[key] for key in ("accuracy", "margin") if key in plain}
        # Without twins, a guess may beat rate 0. But a guess is no behaviour to bring back.
        guesses = plain.get("accuracy_low", 1) <= 0.5
        kept = [math.nan] * len(rates) if guesses else curve.kept()[0].tolist()
        for rate, figure, share, size in zip(rates, figures, kept, found.sizes[name], strict=True):
            row = {"fitted_to": name, "rate": rate} | figure | {"kept": share} | unedited
            row |= {"directions": size, "rate_total": rate * len(stimuli.sent) / len(stimuli)}
            if behaviour.balanced:
                row["rate_least"] = least_rate(figure["accuracy_low"])
            rows.append(row | own | {"draws": settings.draws})
        headline |= _unless(guesses, curve.needed(_HEADLINES[name], settings.kept))
        if name == "behaviour" and behaviour.is_margin:
            needed = curve.needed("used_margin", settings.kept, of_margin=True)
            headline |= _unless(plain["margin_low"] <= 0, needed)
            accuracies["unedited_accuracy"] = plain["accuracy"]
        elif name == "probe":
            accuracies["read_accuracy"] = plain["accuracy"]
    return rows, headline | {"kept": settings.kept, "highest_rate": rates[-1]} | accuracies | facts


def _unless(void: bool, figures: Row) -> Row:
    return dict.fromkeys(figures, math.nan) if void else figures


def _crossed_rows(
    target: Behaviour,
    unseen: Behaviour,
    outcomes: np.ndarray,
    own: Found,
    settings: ChannelSettings,
) -> list[Row]:
    """`unseen` is the part of the target that gave the outcomes, and `own` is the target's job."""
    rates, cases = settings.crossed, {*map(id, unseen.measured)}
    among = np.array([id(case) in cases for case in target.measured])
    *figures, plain = Curve(rates, outcomes, unseen.clusters).figures()
    rows = [{"rate": rate} | row for rate, row in zip(rates, figures, strict=True)]
    for key, name in (("own_accuracy", "behaviour"), ("variance_accuracy", "variance")):
        beside = Curve(settings.grid, own.outcomes[name][..., among], unseen.clusters).figures()
        for row in rows:
            row[key] = beside[settings.grid.index(row["rate"])]["accuracy"]
    return [row | {"unedited_accuracy": plain["accuracy"], "pairs": len(cases)} for row in rows]


def _warn_of_gaps(headlines: Sequence[Row], lowest: float) -> None:
    gaps: dict[str, Callable[[Row], bool]] = {
        "the model does not clearly beat both a guess and its own result at a rate of 0, so there "
        "is no figure for the nats used": lambda row: math.isnan(row["used"]),
        "the highest rate does not bring enough back. Give higher rates to find the nats used": (
            lambda row: math.isinf(row["used"])
        ),
        "the lowest rate is already enough for the model or the probe, so its nats are only "
        "interpolated from 0. Give lower rates to measure them": (
            lambda row: row["used"] < lowest or row.get("read", lowest) < lowest
        ),
    }
    for title, rows in grouped(headlines, title_of).items():
        for gap, holds in gaps.items():
            if layers := [row["layer"] for row in rows if holds(row)]:
                log.warning("For %s at layers %s, %s.", title, layers, gap)


def _pair_rows(behaviour: Behaviour) -> list[Row]:
    """A counterfactual has its pair's columns, and so `text_run` says what the model was given."""
    cases = [*behaviour.fitted, *behaviour.measured]
    columns = {
        "part": np.repeat(["fit", "measure"], [len(behaviour.fitted), len(behaviour.measured)]),
        "mirrored": np.array([int(case.located.mirrored) for case in cases]),
        "text_run": np.array([case.located.text for case in cases]),
    }
    return case_rows(cases, columns)
