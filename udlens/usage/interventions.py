"""What a model uses: each edit at each layer, beside what a probe reads there."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from udlens._util.devices import derived_seed
from udlens._util.errors import UdlensError, require_at_least, require_positive
from udlens._util.tables import Row, Tables, grouped
from udlens.embeddings.borrowing import borrowing
from udlens.jobs import Inputs, Study
from udlens.pairs import mining
from udlens.runtime.language_model import Paused
from udlens.runtime.sites import Site, Stream, choose_layers
from udlens.stats.intervals import amount_columns, by_sentence, share_interval
from udlens.treebank.sampling import capped
from udlens.usage.cases import MIN_PAIRS, POSITIONS, Experiment, Text, experiment_of
from udlens.usage.edits import METHODS, Editor, Method, PausedCases, Treatment, learned_treatments
from udlens.usage.readable import read_rightly
from udlens.usage.silencing import Silencer, against_random_sets

log = logging.getLogger(__name__)

#: An experiment, by number, and a layer.
Job = tuple[int, int]


@dataclass(frozen=True)
class EditSettings:
    """What `intervene` tries.

    Args:
        phenomena: Relations with features, such as nsubj_Number or det_Gender. Unset: all that
            the treebank has enough pairs for.
        methods: Any of swap, means, probe, das and erase. das takes as long as the rest together.
        max_pairs: The most to measure on, for each phenomenon. Half have either value.
        folds: For cross-fitting, if dev has fewer pairs than that.
        das_steps: For each learned direction.
        das_batch: The pairs in one such step.
        das_learning_rate: Adam's, at its peak.
        silenced: The shares of a layer's units to silence, by PDI and at random. [] skips that.
        stream: Whose units are silenced: a layer's output's, or its feed-forward block's.
        ranking_words: The most words of train on which units are ranked.
    """

    phenomena: Sequence[str] | None = None
    methods: Sequence[Method] = METHODS
    max_pairs: int = 200
    folds: int = 2
    das_steps: int = 100
    das_batch: int = 4
    das_learning_rate: float = 0.005
    silenced: Sequence[float] = (0.05,)
    stream: Stream = "residual"
    ranking_words: int = 20_000

    def __post_init__(self) -> None:
        require_at_least(MIN_PAIRS, max_pairs=self.max_pairs)
        if not 2 <= self.folds <= self.max_pairs // 4:
            raise UdlensError(f"folds is {self.folds}; give from 2 to a quarter of max_pairs")
        require_at_least(1, das_steps=self.das_steps, das_batch=self.das_batch)
        require_at_least(1, ranking_words=self.ranking_words)
        require_positive(das_learning_rate=self.das_learning_rate)
        choose_layers(self.stream, None, 1, "", Stream)
        if not self.methods or {*self.methods} - {*METHODS}:
            raise UdlensError(f"methods is {self.methods!r}; list some of {', '.join(METHODS)}")
        if not isinstance(self.silenced, Sequence) or not all(
            0 < share < 1 for share in self.silenced
        ):
            raise UdlensError(f"silenced is {self.silenced}; list shares between 0 and 1")


class _Controls(NamedTuple):
    #: How far each held case's margin fell.
    falls: np.ndarray
    #: Whether each margin is above zero afterwards.
    right: np.ndarray


class Interventions(Study[Job, Tables]):
    settings: EditSettings

    def __init__(self, inputs: Inputs, settings: EditSettings) -> None:
        super().__init__(inputs, settings)
        model, self.seed = self.model, inputs.seed
        self.layers = choose_layers("residual", self.asked_layers, model.depth, model.name)
        if model.backbone.own_states:
            raise UdlensError(
                f"udlens cannot edit the layers of {model.name}; choose another model"
            )
        if "das" in settings.methods and any(
            p.is_inference() for p in model.backbone.model.parameters()
        ):
            raise UdlensError(
                f"{model.name} was made in inference mode, so no direction can be learned through "
                "it; load it outside torch.inference_mode(), or leave das out of the methods"
            )
        found = mining.mine(
            self.treebank, "all", inputs.max_words, every_value=True, left_to_right=not model.masked
        )
        if not found.pairs:
            raise UdlensError(found.why_empty())
        self.experiments = self._experiments(found.pairs)
        self.jobs = [(i, layer) for i in range(len(self.experiments)) for layer in self.layers]
        self._latest: dict[str, Paused] = {}
        if settings.silenced and settings.stream == "feed_forward" and self.layers[-1]:
            model.backbone.modules(Site("feed_forward", self.layers[-1]))  # or it is refused

    def _experiments(self, pairs: Sequence[mining.Mined]) -> list[Experiment]:
        settings, named = self.settings, grouped(pairs, lambda pair: "_".join(pair.phenomenon))
        wanted = sorted(named, reverse=True) if settings.phenomena is None else settings.phenomena
        if not wanted or {*wanted} - {*named}:
            raise UdlensError(
                f"phenomena is {wanted!r}; list some of those that {self.treebank.name} has pairs "
                f"for: {', '.join(named)}"
            )
        found = []
        for name in dict.fromkeys(wanted):
            made = experiment_of(
                self.model, named[name], settings.max_pairs, settings.folds, self.seed
            )
            if made is None:
                log.warning("%s is left out: it has too few pairs with each of two values.", name)
                continue
            found.append(made)
            values = " against ".join(made.values)
            log.info("%s, %s: %d pairs, on %s", name, values, len(made.held), made.measured_on)
            if made.same_position:
                log.warning(
                    "In %.0f%% of these, the controller is also the position that predicts, so an "
                    "edit of one is an edit of the other.",
                    100 * made.same_position,
                )
            if made.several_pieces:
                log.warning(
                    "In %.0f%% of these, the forms differ in several pieces. An edit at the "
                    "prediction is made at the first alone, and so understates what is used there.",
                    100 * made.several_pieces,
                )
        if not found:
            raise UdlensError(
                f"{self.treebank.name} has too few pairs that {self.model.name} can be edited on; "
                f"it takes {MIN_PAIRS // 2} with each of two values, so give a larger treebank"
            )
        return found

    def _pause(self, purpose: str, texts: Sequence[Text], layer: int) -> Paused:
        """It goes on from the last pause for that purpose, if that was of the same texts."""
        ids, last = [text.ids for text in texts], self._latest.get(purpose)
        earlier = last if last and last.texts == ids else None
        self._latest[purpose] = self.model.pause(ids, layer, earlier)
        return self._latest[purpose]

    def _paused_cases(self, experiment: Experiment, layer: int) -> PausedCases:
        return PausedCases(self.model, experiment, self._pause("edits", experiment.texts, layer))

    def run(self, job: Job) -> Tables:
        experiment, layer = self.experiments[job[0]], job[1]
        silencing = self._silence(experiment, layer)
        return {
            "interventions": self._edit(self._paused_cases(experiment, layer)),
            "silencing": silencing,
        }

    def tables(self, found: Sequence[Tables]) -> Tables:
        return {name: [row for part in found for row in part[name]] for name in found[0]}

    def summary(self, tables: Tables) -> dict[str, float]:
        summary: dict[str, float] = {}
        for experiment in self.experiments:
            key, name = (*experiment.phenomenon, "controller"), experiment.name
            rows = tables["interventions"]
            own = [row for row in rows if (row["relation"], row["feature"], row["position"]) == key]
            summary |= {
                f"causal/pairs/{name}": own[0]["pairs"],
                f"causal/accuracy/{name}": own[0]["unedited_accuracy"],
                f"causal/readable/{name}": max(row["readable"] for row in own),
                f"causal/effect/{name}": max(row["net_effect"] for row in own),
            }
        return summary

    def _edit(self, paused: PausedCases) -> list[Row]:
        experiment, settings = paused.experiment, self.settings
        editors = [
            Editor(paused, fold, position, derived_seed(self.seed, number))
            for position in POSITIONS
            for number, fold in enumerate(experiment.folds)
        ]
        treatments: dict[Method, list[list[Treatment]]] = {
            m: [e.treatments(m) for e in editors] for m in settings.methods if m != "das"
        }
        if "das" in settings.methods:
            schedule = settings.das_steps, settings.das_batch, settings.das_learning_rate
            treatments["das"] = learned_treatments(editors, *schedule, self.seed)
        # With no edit: the forms' margins, and those of the pieces that DAS's control is about.
        pieces = treatments["das"][0][1].arbitrary if "das" in treatments else ()
        plain = [
            Treatment(experiment.held),
            Treatment(experiment.held[: None if pieces else 0], arbitrary=pieces),
        ]
        methods = [method for method in METHODS if method in treatments]
        flat = [two[side] for method in methods for side in (0, 1) for two in treatments[method]]
        unedited, arbitrary, *found = (m.cpu().numpy() for m in paused.margins([*plain, *flat]))
        margins = np.concatenate(found).reshape(len(methods), 2, len(POSITIONS), -1)
        layer = paused.residual.layer
        known = self._pause("probe", [case.texts[0] for case in experiment.known], layer)
        rows = []
        for place, position in enumerate(POSITIONS):
            read = _shares(experiment, "readable", read_rightly(paused, known, position))
            for method, (edited, control) in zip(methods, margins[:, :, place], strict=True):
                controls = _Controls(unedited - control, control > 0)
                if method == "das":  # a task of its own, in which half of the cases begin wrong
                    controls = _Controls(arbitrary - control, control[arbitrary > 0] > 0)
                where = {"layer": layer, "position": position, "method": method}
                rows.append(_row(experiment, where, unedited, edited, controls, read))
        return rows

    @cached_property
    def _silencer(self) -> Silencer | None:
        settings, experiments = self.settings, self.experiments
        measured = {own.cases[i].sentence for own in experiments for i in own.held}
        rest = [s for s in self.treebank.train if tuple(s.forms) not in measured]
        layers = [layer for layer in self.layers if layer or settings.stream == "residual"]
        if not (settings.silenced and layers):
            return None
        if not rest:
            log.warning(
                "No units are silenced: all of train is measured on, so none can rank them."
            )
            return None
        features = [*dict.fromkeys(own.phenomenon[1] for own in experiments)]
        sentences = capped(rest, settings.ranking_words)
        backbone = self.model.backbone
        source = borrowing(self.inputs.source, backbone.model)
        return Silencer(source, backbone.device, sentences, features, layers, settings.stream)

    def _silence(self, experiment: Experiment, layer: int) -> list[Row]:
        silencer = self._silencer
        if silencer is None or (experiment.phenomenon[1], layer) not in silencer.ranked:
            return []
        below = layer - 1 if silencer.stream == "feed_forward" else layer  # its block must run
        paused, rows = self._paused_cases(experiment, below), []
        unedited = paused.margins([Treatment(experiment.held)])[0].cpu().numpy()
        for share in sorted({*self.settings.silenced}):
            units, margins = silencer.margins(paused, layer, share)
            where = {"layer": layer, "stream": silencer.stream, "silenced": len(units)}
            more = against_random_sets(unedited, margins) | {"units": " ".join(map(str, units))}
            controls = _Controls(unedited - margins[1:].mean(0), margins[1:] > 0)
            rows.append(_row(experiment, where, unedited, margins[0], controls, more))
        return rows


def _shares(experiment: Experiment, name: str, hits: np.ndarray) -> Row:
    sentences = [experiment.cases[i].sentence for i in experiment.held]
    low, high = share_interval(*by_sentence(sentences, hits))
    return {name: float(hits.mean()), f"{name}_low": low, f"{name}_high": high}


def _row(
    experiment: Experiment,
    where: Row,
    unedited: np.ndarray,
    edited: np.ndarray,
    controls: _Controls,
    more: Row,
) -> Row:
    """From the margins of the held cases."""
    held = [experiment.cases[i] for i in experiment.held]
    effect, control = unedited - edited, controls.falls
    row = dict(zip(("relation", "feature"), experiment.phenomenon, strict=True)) | where
    row |= _shares(experiment, "accuracy", edited > 0)
    row["control_accuracy"] = float(controls.right.mean()) if controls.right.size else math.nan
    falls = {"effect": effect, "control_effect": control, "net_effect": effect - control}
    for name, values in falls.items():
        sums, counts = by_sentence([case.sentence for case in held], values[:, None])
        columns = amount_columns(name, sums, counts, least=-np.inf)
        row |= {key: float(value[0]) for key, value in columns.items()}
    context = {
        "unedited_accuracy": float((unedited > 0).mean()),
        "unedited_margin": float(unedited.mean()),
        "pairs": len(held),
        "values": "/".join(experiment.values),
        "same_position": experiment.same_position,
        "several_pieces": experiment.several_pieces,
        "measured_on": experiment.measured_on,
    }
    return row | more | context
