"""The channel as a study: a job for each layer of each behaviour.

A process fits a behaviour at all layers once, and keeps that for its later jobs.
"""

import logging
import math
from collections.abc import Sequence
from statistics import median

import numpy as np
from torch import Tensor

from udlens._util.batching import within_memory
from udlens._util.devices import at_once, derived_seed
from udlens._util.errors import UdlensError
from udlens._util.tables import OwnText, Row, Tables, grouped
from udlens.channel.fitting import Moments, moments_of
from udlens.channel.gaussian import Directions
from udlens.channel.planning import Behaviour, plan
from udlens.channel.reading import Probe, readable
from udlens.channel.sending import Sender
from udlens.channel.settings import FEWEST, ChannelSettings
from udlens.channel.stimuli import Stimuli
from udlens.channel.tables import Found, Job, tables_of
from udlens.channel.through import words_for
from udlens.jobs import Inputs, Study
from udlens.runtime.passes import Paused
from udlens.runtime.shortcuts import is_bypassed
from udlens.runtime.sites import choose_layers
from udlens.usage.cases import arbitrary_pieces
from udlens.usage.omissions import by_summary_name, title_of

log = logging.getLogger(__name__)


class Channels(Study[Job, Found]):
    settings: ChannelSettings

    def __init__(self, inputs: Inputs, settings: ChannelSettings) -> None:
        super().__init__(inputs, settings)
        model = self.model
        self.layers = choose_layers("residual", self.asked_layers, model.depth, model.name)
        model.require_edits()
        model.require_gradients()
        if bypassed := [layer for layer in self.layers if is_bypassed(model.backbone, layer)]:
            raise UdlensError(
                f"{model.name} hands on more than its residual stream at layers {bypassed}, and "
                "that would pass a channel uncounted; choose other layers, or another model"
            )
        self.behaviours, self._left_out = plan(model, inputs.pairs, settings, inputs.seed)
        several = len({pair.language for pair in inputs.pairs}) > 1
        self._words = [words_for(b, inputs.ranked_on, several, settings) for b in self.behaviours]
        self._crossed = [self._others(own) if settings.crossed else {} for own in self.behaviours]
        if settings.crossed_rates and not any(self._crossed):
            log.warning("crossed_rates has no effect: it takes a second phenomenon or language.")
        self.jobs = [(i, layer) for i in range(len(self.behaviours)) for layer in self.layers]
        self._moments: dict[Job, Moments] = {}
        self._pauses: dict[Stimuli, Paused] = {}

    def _others(self, source: Behaviour) -> dict[int, Behaviour]:
        """By number, the margins that have enough sentences which it was not fitted to."""
        found, alike = {}, []
        for number, other in enumerate(self.behaviours):
            if other is source or not other.is_margin:
                continue
            if len({*(unseen := other.unseen_by(source)).clusters}) >= FEWEST:
                found[number] = unseen
            else:
                alike.append(title_of(other.names))
        if alike:
            log.warning(
                "The channel of %s is not tried on %s: too few of those pairs differ, in their "
                "text and their ids, from the pairs that it is fitted to.",
                *(title_of(source.names), ", ".join(alike)),
            )
        return found

    def _arbitrary(self, behaviour: Behaviour) -> list[int]:
        cases, rng = behaviour.fitted, np.random.default_rng(self.inputs.seed)
        return arbitrary_pieces(cases, cases, rng) if behaviour.is_margin else []

    def _fitted(self, job: Job) -> Moments:
        """The layers above it are fitted in the same pass, as far as their matrices fit."""
        if job not in self._moments:
            self._moments, self._pauses = {}, {}  # before the next take their memory
            backbone, behaviour = self.model.backbone, self.behaviours[job[0]]
            count = at_once(12 * backbone.width**2, backbone.device, 2**30)
            layers = self.layers[self.layers.index(job[1]) :][:count]
            found = moments_of(behaviour, layers, self._arbitrary(behaviour), self.inputs.seed)
            self._moments = {(job[0], layer): own for layer, own in found.items()}
        return self._moments.pop(job)

    def _sender(self, stimuli: Stimuli, layer: int, means: Tensor | None, draws: int) -> Sender:
        paused = self.model.pause(stimuli.texts, layer, self._pauses.get(stimuli))
        self._pauses[stimuli] = paused
        return Sender(stimuli, paused, means, draws, derived_seed(self.inputs.seed, 1))

    def run(self, job: Job) -> Found:
        with within_memory(self.model.name):
            return self._run(*job, self._fitted(job))

    def _run(self, number: int, layer: int, moments: Moments) -> Found:
        behaviour, rates, draws = self.behaviours[number], self.settings.grid, self.settings.draws
        sender = self._sender(behaviour.measuring, layer, moments.means, draws)
        fishers = {"behaviour": moments.fishers["behaviour"], "variance": None} | moments.fishers
        directions = {name: moments.directions(fisher) for name, fisher in fishers.items()}
        channels = {name: own.at(rates, sender.vectors) for name, own in directions.items()}
        # At a rate of 0 they are all the same.
        sent = [channels["variance"][0], *(c for own in channels.values() for c in own[1:])]
        silent, *found, unedited = sender.outcomes(sent)
        outcomes = {
            name: np.stack([silent, *own, unedited])
            for name, own in zip(channels, np.split(np.array(found), len(channels)), strict=True)
        }
        if readable(behaviour):
            probe = Probe(behaviour, moments)
            channels["probe"] = moments.directions(probe.fisher).at(rates, sender.vectors)
            outcomes["probe"] = probe.margins(sender, channels["probe"])
        sizes = {name: [channel.size for channel in own] for name, own in channels.items()}
        crossed = {}
        for other, unseen in self._crossed[number].items():
            # About their own mean, so that no nats go to saying which language it is.
            sender = self._sender(unseen.measuring, layer, None, draws)
            sent = directions["behaviour"].at(self.settings.crossed, sender.vectors)
            crossed[other] = sender.outcomes(sent)
        return Found(outcomes, sizes, self._through(number, layer, moments, directions), crossed)

    def _through(
        self, number: int, layer: int, moments: Moments, directions: dict[str, Directions]
    ) -> list[Row]:
        if not (words := self._words[number]):
            return []
        sender, rates = self._sender(words.stimuli, layer, moments.means, 1), self.settings.grid
        names = ("behaviour", "variance")
        sent = [channel for name in names for channel in directions[name].at(rates, sender.vectors)]
        cells = ({"fitted_to": name, "rate": rate} for name in names for rate in rates)
        found = zip(cells, words.rows(sender, sent), strict=True)
        return [where | row for where, rows in found for row in rows]

    def tables(self, found: Sequence[Found]) -> Tables:
        done = dict(zip(self.jobs, found, strict=True))
        tables = tables_of(self.behaviours, self._crossed, done, self.settings)
        names, tokenizer = grouped(tables["nats"], title_of), self.model.transformer.tokenizer
        for behaviour in filter(lambda own: own.is_margin, self.behaviours):
            words = " / ".join(tokenizer.decode([i]).strip() for i in self._arbitrary(behaviour))
            for row in names[title_of(behaviour.names)]:
                row["arbitrary_words"] = OwnText(words)
        return tables | {"left_out": self._left_out}

    def summary(self, tables: Tables) -> dict[str, float]:
        """Of a headline, the median over the layers that have one."""
        summary: dict[str, float] = {}
        for name, rows in by_summary_name(tables["nats"], self.inputs.pairs).items():
            first = rows[0]
            own = {"pairs": first.get("pairs"), "accuracy": first.get("unedited_accuracy")}
            for key in ("used", "read", "variance"):
                values = [row[key] for row in rows if not math.isnan(row.get(key, math.nan))]
                own[key] = median(values) if values else None
            summary |= {
                f"channel/{key}/{name}": value
                for key, value in own.items()
                if value is not None and math.isfinite(value)
            }
        return summary
