"""The channel as a study: a job for each layer of each behaviour.

A process fits a behaviour at all layers once, and keeps that for its later jobs.
"""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from torch import Tensor

from udlens._util.batching import within_memory
from udlens._util.devices import at_once, derived_seed
from udlens._util.errors import UdlensError
from udlens._util.tables import Row, Tables, grouped
from udlens.channel.curves import Curve, least_rate
from udlens.channel.fitting import Moments, moments_of
from udlens.channel.gaussian import Directions
from udlens.channel.planning import Behaviour, plan
from udlens.channel.reading import Probe
from udlens.channel.sending import Sender
from udlens.channel.settings import FEWEST, ChannelSettings
from udlens.channel.stimuli import Stimuli
from udlens.channel.through import words_for
from udlens.jobs import Inputs, Study
from udlens.runtime.passes import Paused
from udlens.runtime.shortcuts import is_bypassed
from udlens.runtime.sites import choose_layers
from udlens.usage.cases import arbitrary_pieces
from udlens.usage.effects import case_rows
from udlens.usage.omissions import by_summary_name, title_of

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
        self.jobs = [(i, layer) for i in range(len(self.behaviours)) for layer in self.layers]
        self._moments: dict[Job, Moments] = {}
        self._pauses: dict[Stimuli, Paused] = {}

    def _others(self, source: Behaviour) -> dict[int, Behaviour]:
        """By number, the margins that have enough sentences which it was not fitted to."""
        found = {}
        for number, other in enumerate(self.behaviours):
            if other is source or not other.is_margin:
                continue
            if len({*(unseen := other.unseen_by(source)).clusters}) >= FEWEST:
                found[number] = unseen
            else:
                log.warning(
                    "%s is not sent through the channel of %s: too few of its pairs differ, in "
                    "their text and their ids, from those that the channel is fitted to.",
                    *map(title_of, (other.names, source.names)),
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
        if behaviour.values:
            probe = Probe(behaviour, moments)
            channels["probe"] = moments.directions(probe.fisher).at(rates, sender.vectors)
            outcomes["probe"] = probe.margins(sender, channels["probe"])
        sizes = {name: [channel.size for channel in own] for name, own in channels.items()}
        crossed = {}
        for other, unseen in self._crossed[number].items():
            # About their own mean, or most of the rate would go to saying which language it is.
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
        done, model = dict(zip(self.jobs, found, strict=True)), Path(self.model.name).name
        tables: Tables = {name: [] for name in ("nats", "channel", "through", "crossed")}
        for (number, layer), own in done.items():
            behaviour = self.behaviours[number]
            where = behaviour.names | {"layer": layer}
            curves, headline = self._curves(behaviour, own)
            tables["channel"] += [where | row for row in curves]
            tables["nats"].append(where | headline)
            tables["through"] += [where | row for row in own.through]
            for other, outcomes in own.crossed.items():
                source = {f"channel_{key}": name for key, name in behaviour.names.items()}
                where = self.behaviours[other].names | source | {"layer": layer}
                rows = self._crossed_rows(number, other, outcomes, done[other, layer])
                tables["crossed"] += [where | row for row in rows]
        tables = {name: [row | {"model": model} for row in rows] for name, rows in tables.items()}
        _warn_of_gaps(tables["nats"])
        pairs = [row for behaviour in self.behaviours for row in _pair_rows(behaviour)]
        return tables | {"pairs": pairs, "left_out": self._left_out}

    def _curves(self, behaviour: Behaviour, found: Found) -> tuple[list[Row], Row]:
        """The rows of one layer's curves, and its headline."""
        settings, stimuli, rows, headline = (
            self.settings,
            behaviour.measuring,
            [],
            dict[str, float](),
        )
        positions = None if behaviour.is_margin else stimuli.queries.counts
        count: Row = {"pairs" if behaviour.is_margin else "sentences": len(stimuli)}
        context = count | {"draws": settings.draws}
        if behaviour.is_margin:
            context |= behaviour.facts
        for name in (name for name in _HEADLINES if name in found.outcomes):
            curve = Curve(settings.grid, found.outcomes[name], behaviour.clusters, positions)
            *figures, plain = curve.figures(with_margin=name != "probe")
            unedited = {
                f"unedited_{key}": plain[key] for key in ("accuracy", "margin") if key in plain
            }
            for rate, own, kept, size in zip(
                settings.grid, figures, curve.kept()[0].tolist(), found.sizes[name], strict=True
            ):
                row = {"fitted_to": name, "rate": rate} | own | {"kept": kept} | unedited
                row |= {"directions": size, "rate_total": rate * len(stimuli.sent) / len(stimuli)}
                if behaviour.balanced:
                    row["rate_least"] = least_rate(own["accuracy_low"])
                rows.append(row | context)
            headline |= curve.needed(_HEADLINES[name], settings.kept)
            if name == "behaviour" and behaviour.is_margin:
                headline |= curve.needed("used_margin", settings.kept, of_margin=True)
                count["unedited_accuracy"] = plain["accuracy"]
            elif name == "probe":
                count["read_accuracy"] = plain["accuracy"]
        return rows, headline | {"kept": settings.kept, "highest_rate": settings.grid[-1]} | count

    def _crossed_rows(
        self, source: int, target: int, outcomes: np.ndarray, own: Found
    ) -> list[Row]:
        unseen, rates = self._crossed[source][target], self.settings.crossed
        cases = {*map(id, unseen.measured)}
        among = np.array([id(case) in cases for case in self.behaviours[target].measured])
        *figures, plain = Curve(rates, outcomes, unseen.clusters).figures()
        rows = [{"rate": rate} | row for rate, row in zip(rates, figures, strict=True)]
        for key, name in (("own_accuracy", "behaviour"), ("variance_accuracy", "variance")):
            beside = Curve(rates, own.outcomes[name][..., among], unseen.clusters).figures()
            for row in rows:
                row[key] = beside[self.settings.grid.index(row["rate"])]["accuracy"]
        return [row | {"unedited_accuracy": plain["accuracy"], "pairs": len(cases)} for row in rows]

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


def _warn_of_gaps(headlines: Sequence[Row]) -> None:
    for title, rows in grouped(headlines, title_of).items():
        if layers := [row["layer"] for row in rows if math.isnan(row["used"])]:
            log.warning(
                "For %s, the model is not clearly better than it is at a rate of 0. So there is "
                "nothing to bring back, and no figure for the nats used at layers %s.",
                *(title, layers),
            )
        if layers := [row["layer"] for row in rows if math.isinf(row["used"])]:
            log.warning(
                "For %s, the highest rate does not bring enough back at layers %s. Give higher "
                "rates to find the nats used there.",
                *(title, layers),
            )


def _pair_rows(behaviour: Behaviour) -> list[Row]:
    cases = [*behaviour.fitted, *behaviour.measured]
    columns = {
        "part": np.repeat(["fit", "measure"], [len(behaviour.fitted), len(behaviour.measured)]),
        "mirrored": np.array([int(case.located.mirrored) for case in cases]),
    }
    return case_rows(cases, columns)
