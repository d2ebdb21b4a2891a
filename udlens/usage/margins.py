"""An experiment's margins under edits, at one layer or at several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.passes import Paused, Replacements, TextEdit
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, ranges
from udlens.usage.cases import CONTROLLER, Experiment

#: From vectors, [layer, spot, unit], and each spot's place among a treatment's cases, to the
#: vectors that replace them. A case has a spot in each of its texts.
Change = Callable[[Tensor, Tensor], Tensor]


class Treatment(NamedTuple):
    """Some cases under one edit."""

    cases: np.ndarray
    #: For all of them, or for each.
    positions: int | np.ndarray = CONTROLLER
    change: Change | None = None
    #: A piece for either value, whose margin is taken in place of the forms'.
    arbitrary: Sequence[int] = ()


@dataclass
class PausedCases:
    """An experiment's sentences, paused at some layers, the lowest first."""

    model: LanguageModel
    experiment: Experiment
    pauses: Sequence[Paused]

    def tensor(self, values: np.ndarray) -> Tensor:
        single = values.astype(np.float32) if values.dtype == np.float64 else values
        return to_device(single, self.pauses[0].states.device)

    @cached_property
    def _spots(self) -> Tensor:
        """[layer, position, text, unit]."""
        texts, places = np.arange(len(self.experiment.texts)), self.experiment.places.clip(min=0)
        return torch.stack([paused.at(texts, places) for paused in self.pauses])

    @cached_property
    def vectors(self) -> Tensor:
        """[layer, position, case, unit]: those that are read."""
        return self._spots[:, :, self.tensor(self.experiment.firsts[:-1])]

    def _queries(
        self, cases: np.ndarray, arbitrary: Sequence[int] = ()
    ) -> tuple[np.ndarray, Queries]:
        """With each one's place among the cases."""
        if arbitrary:
            return np.arange(len(cases)), self.experiment.between(arbitrary)[cases]
        firsts = self.experiment.firsts
        owners, texts = ranges(firsts[cases], firsts[cases + 1] - firsts[cases])
        return owners, self.experiment.queries[texts]

    def margins(self, treatments: Sequence[Treatment], together: bool = False) -> list[Tensor]:
        """For each treatment, [layer, case].

        With `together`, all layers share their batches. That fills a GPU where the cases are few,
        at the price of running them all from the lowest layer.
        """
        owners, parts, places, vectors, count = [], [], [], [], 0
        for cases, positions, change, arbitrary in treatments:
            own, queries = self._queries(cases, arbitrary)
            spots = np.stack([np.broadcast_to(positions, cases.shape)[own], queries.texts, own])
            position, text, case = self.tensor(spots)
            found = self._spots[:, position, text]
            vectors.append(change(found, case) if change else found)
            places.append(
                self.experiment.places[spots[0], spots[1]] if change else np.full_like(own, -1)
            )
            parts.append(queries)
            owners.append(count + own)
            count += len(cases)
        queries, at = Queries.joined(parts), np.concatenate(places)
        replacing = torch.cat(vectors, 1)
        size, terms = len(self.pauses) if together else 1, []
        for first in range(0, len(self.pauses), size):
            layers = np.repeat([own.layer for own in self.pauses[first : first + size]], len(at))
            replaced = Replacements(
                np.tile(at, size), layers, replacing[first : first + size].flatten(0, 1)
            )
            terms.append(
                self.model.resume(self.pauses[first], Queries.joined([queries] * size), replaced)
            )
        sums = self._summed(torch.cat(terms), np.concatenate(owners), count)
        return list(sums.split([len(treatment.cases) for treatment in treatments], dim=1))

    def varied(self, site: Site, edit: TextEdit, count: int) -> Tensor:
        """[variant, held case], from the lowest pause, under so many variants of an edit."""
        owners, queries = self._queries(self.experiment.held)
        every, variants = Queries.joined([queries] * count), np.arange(count).repeat(len(queries))
        terms = self.model.resume(self.pauses[0], every, edits={site: edit}, variants=variants)
        return self._summed(terms, owners, len(self.experiment.held))

    def _summed(self, terms: Tensor, owners: np.ndarray, count: int) -> Tensor:
        rows = terms.view(-1, len(owners))
        return rows.new_zeros(len(rows), count).index_add(1, self.tensor(owners), rows)
