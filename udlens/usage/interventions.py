"""What a model uses: each edit at each layer, beside what a probe reads there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import within_memory
from udlens._util.errors import UdlensError, require_at_least, require_positive
from udlens._util.tables import Row, Tables, grouped
from udlens._util.transfers import to_host
from udlens.embeddings.borrowing import borrowing
from udlens.jobs import Inputs, Study
from udlens.runtime.passes import Paused
from udlens.runtime.sites import Site, Stream, choose_layers
from udlens.runtime.texts import Texts
from udlens.storage.runs import at_layer
from udlens.usage.cases import CONTROLLER, POSITIONS, Experiment, places_in
from udlens.usage.edits import METHODS, Editor, Method
from udlens.usage.effects import Columns, Controls, effect_row, pair_rows, shares
from udlens.usage.margins import PausedCases, Treatment
from udlens.usage.omissions import by_summary_name
from udlens.usage.planning import MIN_PAIRS, plan
from udlens.usage.readable import read_rightly
from udlens.usage.silencing import Silencer, against_random_sets, rankings

#: An experiment, by number, and some layers.
Job = tuple[int, list[int]]
#: The rows of edits, each held case's figures, and the rows of silenced units.
Found = tuple[list[Row], Columns, list[Row]]

#: A step of DAS at one layer cannot fill a GPU. On a CPU, each layer is a job.
_LAYERS_AT_ONCE = 8


@dataclass(frozen=True)
class EditSettings:
    """What `intervene` tries.

    Args:
        phenomena: Such as nsubj_Number or det_Gender. Unset: all that have enough pairs.
        methods: Any of swap, means, probe, das and erase. das takes longer than all the rest.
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


class Interventions(Study[Job, Found]):
    settings: EditSettings

    def __init__(self, inputs: Inputs, settings: EditSettings) -> None:
        super().__init__(inputs, settings)
        model, self.seed = self.model, inputs.seed
        self.layers = choose_layers("residual", self.asked_layers, model.depth, model.name)
        model.require_edits()
        if "das" in settings.methods:
            model.require_gradients(", or leave das out of the methods")
        self.experiments, self._left_out = plan(
            model, inputs.pairs, settings.phenomena, settings.max_pairs, settings.folds, self.seed
        )
        size = 1 if model.backbone.device.type == "cpu" else _LAYERS_AT_ONCE
        groups = grouped(self.layers, lambda layer: layer // size).values()
        self.jobs = [(i, layers) for i in range(len(self.experiments)) for layers in groups]
        self._latest: dict[bool, Paused] = {}
        self._silenced = [layer for layer in self.layers if layer or settings.stream == "residual"]
        self._rankings = {}
        if settings.silenced and self._silenced:
            self._rankings = rankings(self.experiments, inputs.ranked_on, settings.ranking_words)
        if self._rankings and settings.stream == "feed_forward":
            model.backbone.modules(Site("feed_forward", self.layers[-1]))  # or it is refused

    def _pause(self, texts: Texts, layer: int, for_edits: bool) -> Paused:
        """It goes on from the last pause for that purpose, if that was of the same texts."""
        if for_edits in self._latest and self._latest[for_edits].texts is not texts:
            del self._latest[for_edits]  # before the next takes its memory
        paused = self.model.pause(texts, layer, self._latest.get(for_edits), for_edits)
        self._latest[for_edits] = paused
        return paused

    def run(self, job: Job) -> Found:
        with within_memory(self.model.name):
            return self._run(self.experiments[job[0]], job[1])

    def _run(self, experiment: Experiment, layers: list[int]) -> Found:
        starts = self._silencing_starts(experiment, layers)
        needed = sorted({*layers, *starts.values()})
        pauses = {layer: self._pause(experiment.texts, layer, True) for layer in needed}
        paused = PausedCases(self.model, experiment, [pauses[layer] for layer in layers])
        # No layer changes these, and from the highest they take the least work.
        highest = PausedCases(self.model, experiment, paused.pauses[-1:])
        unedited = self.model.fetch(highest.margins([Treatment(experiment.held)])[0][0])
        below = {layer: replace(paused, pauses=[pauses[start]]) for layer, start in starts.items()}
        return *self._edit(paused, highest, unedited), self._silence(below, unedited)

    def tables(self, found: Sequence[Found]) -> Tables:
        edits, columns, silenced = zip(*found, strict=True)
        joined: list[Columns] = [{} for _ in self.experiments]
        for (number, _), part in zip(self.jobs, columns, strict=True):
            joined[number] |= part
        return {
            "interventions": [*chain(*edits)],
            "silencing": [*chain(*silenced)],
            "pairs": [*chain(*map(pair_rows, self.experiments, joined))],
            "left_out": self._left_out,
        }

    def summary(self, tables: Tables) -> dict[str, float]:
        summary: dict[str, float] = {}
        rows = [row for row in tables["interventions"] if row["position"] == "controller"]
        for name, own in by_summary_name(rows, self.inputs.pairs).items():
            summary |= {
                f"causal/pairs/{name}": own[0]["pairs"],
                f"causal/accuracy/{name}": own[0]["unedited_accuracy"],
                f"causal/readable/{name}": max(row["readable"] for row in own),
                f"causal/effect/{name}": max(row["net_effect"] for row in own),
            }
        return summary

    def _edit(
        self, paused: PausedCases, highest: PausedCases, unedited: np.ndarray
    ) -> tuple[list[Row], Columns]:
        experiment, settings, editor = paused.experiment, self.settings, Editor(paused, self.seed)
        layers = [own.layer for own in paused.pauses]
        methods = [method for method in METHODS if method in settings.methods]
        hits = to_host(read_rightly(paused, self._known(experiment, layers)))
        schedule = settings.das_steps, settings.das_batch, settings.das_learning_rate
        treatments = {
            m: editor.learned_treatments(*schedule) if m == "das" else editor.treatments(m)
            for m in methods
        }
        # What the margins of each edit and its control were before it.
        before = np.tile(unedited, (len(methods), 2, 1))
        columns = {"margin": unedited}
        if "das" in methods:
            plain = Treatment(experiment.held, arbitrary=treatments["das"][1].arbitrary)
            columns["margin_arbitrary"] = self.model.fetch(highest.margins([plain])[0][0])
            before[methods.index("das"), 1] = columns["margin_arbitrary"]
        found = paused.margins([one for two in treatments.values() for one in two])
        after = self.model.fetch(torch.stack(found, dim=1))
        after = after.reshape(len(layers), len(methods), 2, len(POSITIONS), -1)
        if layers[-1] == self.model.depth:
            # An edit that nothing reads has not even rounding's effect.
            unread = [experiment.cases[i].apart for i in experiment.held]
            np.copyto(after[-1, :, :, CONTROLLER], before, where=unread)
        read, rows = hits().numpy(), []
        for (i, layer), (place, position) in product(enumerate(layers), enumerate(POSITIONS)):
            readable = shares(experiment, "readable", read[i, place]) | {"depth": self.model.depth}
            columns[at_layer(f"read_{position}", layer)] = read[i, place].astype(int)
            for method, (_, plain), (edited, control) in zip(
                methods, before, after[i, :, :, place], strict=True
            ):
                # That of das is a task of its own, in which half of the cases begin wrong.
                right = (control[plain > 0] if method == "das" else control) > 0
                where = {"layer": layer, "position": position, "method": method}
                controls = Controls(plain - control, right)
                rows.append(effect_row(experiment, where, unedited, edited, controls, readable))
                columns[at_layer(f"{method}_{position}", layer)] = edited
                columns[at_layer(f"{method}_control_{position}", layer)] = control
        return rows, columns

    def _known(self, experiment: Experiment, layers: Sequence[int]) -> Tensor:
        """[layer, position, known case, unit]."""
        texts, places = experiment.known_texts, places_in([c.texts[0] for c in experiment.known])
        every = np.arange(len(texts))
        return torch.stack([self._pause(texts, layer, False).at(every, places) for layer in layers])

    @cached_property
    def _silencers(self) -> dict[str, Silencer]:
        """By language."""
        backbone, stream = self.model.backbone, self.settings.stream
        source = borrowing(self.inputs.source, backbone.model)
        return {
            language: Silencer(source, backbone.device, *ranking, self._silenced, stream)
            for language, ranking in self._rankings.items()
        }

    def _silencing_starts(self, experiment: Experiment, layers: Sequence[int]) -> dict[int, int]:
        """For each layer that has units to silence, the layer from which the model runs."""
        if experiment.language not in self._rankings:
            return {}
        ranked = self._silencers[experiment.language].ranked
        below = 1 if self.settings.stream == "feed_forward" else 0  # its block must run
        return {n: n - below for n in layers if (experiment.names.get("feature"), n) in ranked}

    def _silence(self, pauses: Mapping[int, PausedCases], unedited: np.ndarray) -> list[Row]:
        if not pauses:
            return []
        experiment, rows = next(iter(pauses.values())).experiment, []
        silencer = self._silencers[experiment.language]
        runs = [*product(pauses, sorted({*self.settings.silenced}))]
        tops, found = zip(
            *(silencer.margins(pauses[n], n, share) for n, share in runs), strict=True
        )
        for (layer, _), units, margins in zip(
            runs, tops, self.model.fetch(torch.stack(found)), strict=True
        ):
            where = {"layer": layer, "stream": silencer.stream, "silenced": len(units)}
            more = against_random_sets(unedited, margins) | {"units": " ".join(map(str, units))}
            controls = Controls(unedited - margins[1:].mean(0), margins[1:] > 0)
            rows.append(effect_row(experiment, where, unedited, margins[0], controls, more))
        return rows
