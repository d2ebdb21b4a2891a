"""Circuits as a study: a job for each level of each experiment.

Some pairs give the scores, the exact effects and the circuit's size. Faithfulness is measured on
others, which chose nothing.
"""

import logging
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from operator import or_
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udlens._util.batching import within_memory
from udlens._util.errors import UdlensError
from udlens._util.tables import Row, Tables
from udlens.circuits.describing import (
    features_marking,
    heads_along,
    heads_at_prediction,
    neurons_marking,
    texts_for,
)
from udlens.circuits.edges import Edges
from udlens.circuits.exact import Cell, agreement_rows, exact_effects
from udlens.circuits.faithfulness import circuit_size, curve_rows
from udlens.circuits.features import Features, error_shares, error_text, fits_for
from udlens.circuits.levels import Level, Units
from udlens.circuits.overlap import shared_columns, transfer_columns
from udlens.circuits.patching import Patcher
from udlens.circuits.planning import Experiment, plan
from udlens.circuits.settings import FEWEST, LEVELS, CircuitSettings, LevelName
from udlens.circuits.tables import Ranking, order_of
from udlens.dictionaries.options import recorded
from udlens.jobs import Inputs, Study
from udlens.runtime.sites import Kind, choose_layers
from udlens.runtime.wiring import Unwired
from udlens.usage.effects import case_rows
from udlens.usage.omissions import by_summary_name, title_of

log = logging.getLogger(__name__)

#: An experiment by number, and a level.
Job = tuple[int, LevelName]

TABLES = (
    "circuit top_heads top_neurons top_edges top_features dictionary faithfulness estimates "
    "overlap nodes edges pairs left_out"
).split()
_DESCRIBED, _TOP_EDGES = 20, 100
_UNITS: dict[str, tuple[Kind, ...]] = {"nodes": ("head", "mlp"), "neurons": ("feed_forward",)}
_TOP_TABLES = {"nodes": "top_heads", "neurons": "top_neurons", "features": "top_features"}


class Found(NamedTuple):
    #: [estimate, role, node].
    scores: np.ndarray
    effects: dict[Cell, Row]
    #: Of the circuit, or 0 if there is none.
    size: int
    curve: list[Row]
    #: [sentence or counterfactual, pair], for the experiment's members.
    margins: np.ndarray
    #: The top heads, neurons or features.
    described: list[Row]
    #: The circuit on each experiment that has enough other sentences, by its number.
    transfers: dict[int, Row]
    #: For each dictionary, the share of its error.
    errors: list[Row]


class Circuits(Study[Job, Found]):
    settings: CircuitSettings

    def __init__(self, inputs: Inputs, settings: CircuitSettings) -> None:
        super().__init__(inputs, settings)
        model = self.model
        model.require_edits()
        model.require_gradients()
        dictionaries = settings.dictionaries(self.asked_layers, model.backbone.device)
        asked = settings.levels or (["features"] if dictionaries else [])
        if ("features" in asked) != bool(dictionaries):
            raise UdlensError("the level features and --dictionary go together; give both or none")
        layers = []
        if {*asked} != {"features"}:
            layers = choose_layers("head", self.asked_layers, model.depth, model.name, Kind)
        self.experiments, self._left_out = plan(
            model, inputs.pairs, settings.phenomena, settings.max_pairs, inputs.seed
        )
        self._texts, self.recorded = texts_for(inputs, self.experiments), recorded(dictionaries)
        with within_memory(model.name):
            self._fits = fits_for(model, dictionaries, self.experiments, self._texts)
            self.levels = self._levels(asked, layers)
        searched = " ".join(map(str, layers))
        self._about = {"model": Path(model.name).name, "depth": model.depth, "searched": searched}
        self.jobs = [(i, name) for name in self.levels for i in range(len(self.experiments))]

    def _levels(self, asked: Sequence[str], layers: list[int]) -> dict[LevelName, Level]:
        backbone = self.model.backbone
        levels: dict[LevelName, Level] = {}
        for name in (n for n in LEVELS if n != "features" and n in (asked or LEVELS)):
            try:
                levels[name] = (
                    Units(name, backbone, _UNITS[name], layers)
                    if name in _UNITS
                    else Edges(backbone, layers)
                )
            except (Unwired, UdlensError) as error:
                cause = str(error).partition(";")[0]  # whose cure is for a probe
                if asked or name == "nodes":
                    raise UdlensError(
                        f"no circuit of {name} can be found in {backbone.name}, since {cause}; "
                        "choose other levels or layers, or another model"
                    ) from None
                log.info("There is no circuit of %s in %s, since %s.", name, backbone.name, cause)
        if "features" in asked:
            levels["features"] = Features(self._fits[0])
        return levels

    def _ranking(self, job: Job, scores: np.ndarray, effects: dict, size: int) -> Ranking:
        names, level = self.experiments[job[0]].names, self.levels[job[1]]
        return Ranking(names, level, scores, effects, size, self.model.masked)

    def run(self, job: Job) -> Found:
        experiment, level, settings = self.experiments[job[0]], self.levels[job[1]], self.settings
        choosing, measuring = (
            Patcher(self.model, level, part, self.inputs.seed)
            for part in (experiment.choosing, experiment.measuring)
        )
        scores = choosing.scores(settings.steps)
        if level.errors:  # a random set of features that never change would be no control
            choosing.among = measuring.among = level.live(order_of(scores), scores)
        effects, chosen_on = exact_effects(choosing, scores, settings.exact)
        size = circuit_size(choosing, order_of(scores), settings.faithfulness)
        ranking = self._ranking(job, scores, effects, size)
        curve, measured_on = curve_rows(measuring, ranking.order, size)
        compared = job[1] == "nodes" and size and self.experiments[1:]
        transfers = self._transfers(experiment, ranking) if compared else {}
        described = [] if job[1] == "edges" else self._described(job[0], ranking)
        margins = np.hstack([chosen_on, measured_on])
        errors = error_shares(measuring) if level.errors else []
        return Found(scores, effects, size, curve, margins, described, transfers, errors)

    def _transfers(self, source: Experiment, ranking: Ranking) -> dict[int, Row]:
        found = {}
        for number, other in enumerate(self.experiments):
            if (unseen := other.unseen_by(source)).sentences >= FEWEST:
                patcher = Patcher(self.model, ranking.level, unseen, self.inputs.seed)
                found[number] = transfer_columns(
                    patcher, ranking.circuit, self.settings.random_sets
                )
            else:
                log.warning(
                    "The circuit for %s is not measured on %s: too few of those pairs differ, in "
                    "their text and their ids, from the ones that chose it.",
                    title_of(source.names),
                    title_of(other.names),
                )
        return found

    def _described(self, number: int, ranking: Ranking) -> list[Row]:
        experiment, text = self.experiments[number], self._texts[number]
        kind = {"nodes": "head", "neurons": "neuron", "features": "feature"}[ranking.level.name]
        parts = [ranking.top_rows(ranking.top(kind, _DESCRIBED))]
        places = [(row["layer"], row["index"]) for row in parts[0]]
        if kind == "head":
            parts.append(heads_at_prediction(self.model, experiment.choosing, places))
            parts += [heads_along(self.inputs, text, places)] if text else []
        elif kind == "feature":
            parts.append(
                features_marking(
                    self.inputs, text, experiment.feature, self._fits[number], parts[0]
                )
            )
        elif text:
            parts.append(neurons_marking(self.inputs, text, experiment.feature, places))
        return [reduce(or_, cells) for cells in zip(*parts, strict=True)]

    def tables(self, found: Sequence[Found]) -> Tables:
        tables: Tables = {name: [] for name in TABLES}
        done = sorted(zip(self.jobs, found, strict=True), key=lambda item: item[0][0])
        rankings = {job: self._ranking(job, *own[:3]) for job, own in done}
        for (number, level), own in done:
            ranking, names = rankings[number, level], self.experiments[number].names
            tables["edges" if level == "edges" else "nodes"] += ranking.rows()
            tables["faithfulness"] += [names | row for row in own.curve]
            agreement = agreement_rows(own.scores, own.effects)
            tables["estimates"] += [names | {"level": level} | row for row in agreement]
            if level == "edges":
                tables["top_edges"] += islice(ranking.rows(), _TOP_EDGES)
            else:
                tables[_TOP_TABLES[level]] += own.described
            for fit, share in zip(self._fits[number], own.errors, strict=False):
                tables["dictionary"].append(names | fit.row | share)
                log.info("For %s, %s.", title_of(names), error_text(fit.row | share))
            if level == "nodes":
                facts = self._about | {"same_position": own.curve[0]["same_position"]}
                tables["circuit"] += [row | facts for row in ranking.rows(ranking.leading())]
            for other, columns in own.transfers.items():
                tables["overlap"].append(_overlap(ranking, rankings[other, level], columns))
            if level == next(iter(self.levels)):
                tables["pairs"] += _pair_rows(self.experiments[number], own.margins)
            if not own.size or np.isnan(own.curve[-1]["faithfulness_low"]):
                log.warning(
                    "For %s, patching all %s moves the margin by no more than chance would. So "
                    "no circuit of them is shown to be faithful, and faithfulness means little.",
                    title_of(names),
                    level,
                )
        return tables | {"left_out": self._left_out}

    def summary(self, tables: Tables) -> dict[str, float]:
        """Of the first level. A circuit counts only if its faithfulness has an interval."""
        level, summary = next(iter(self.levels)), {}

        def by_name(table: str) -> dict[str, list[Row]]:
            rows = [row for row in tables[table] if row["level"] == level]
            return by_summary_name(rows, self.inputs.pairs)

        for name, rows in by_name("faithfulness").items():
            summary[f"circuit/pairs/{name}"] = rows[0]["pairs"]
            for row in (r for r in rows if r["chosen"] and np.isfinite(r["faithfulness_low"])):
                keys = ("size", "faithfulness", "random", "lost")
                summary |= {f"circuit/{key}/{name}": row[key] for key in keys}
        for name, (integrated, _) in by_name("estimates").items():
            if np.isfinite(integrated["pearson"]):
                summary[f"circuit/correlation/{name}"] = integrated["pearson"]
        for name, rows in by_summary_name(tables["dictionary"], self.inputs.pairs).items():
            if shares := [r["error_share"] for r in rows if np.isfinite(r["error_share_low"])]:
                summary[f"circuit/error_share/{name}"] = max(shares, key=abs)
        return summary


def _overlap(source: Ranking, target: Ranking, columns: Row) -> Row:
    row = target.names | {f"circuit_{key}": name for key, name in source.names.items()} | columns
    if target is source or not target.size:
        return row
    return row | shared_columns(source.level, source.circuit, target.circuit)


def _pair_rows(experiment: Experiment, margins: np.ndarray) -> list[Row]:
    members, sizes = experiment.members, (len(experiment.choosing), len(experiment.measuring))
    columns = {
        "same_position": np.array([int(not own.apart) for own in members]),
        "part": np.repeat(["choose", "measure"], sizes),
        "margin": margins[0],
        "margin_counterfactual": margins[1],
    }
    return case_rows([own.case for own in members], columns)
