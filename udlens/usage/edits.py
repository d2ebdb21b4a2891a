"""Edits of one vector of the residual stream, each with its control, and the margins after them.

With h the vector, s a source vector from a sentence with the other value, and a a unit direction,
an *interchange* is h + ((s − h)·a)a: h gets the source's coordinate along a, and keeps the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from udlens._util.errors import UdlensError
from udlens._util.fitting import fit, learning_rate_factor, trainable
from udlens.probes.classifiers import logistic
from udlens.runtime.language_model import LanguageModel, Paused, Resumption, TextEdit
from udlens.runtime.sites import Site
from udlens.usage.cases import Experiment, Fold, Position
from udlens.usage.erasure import Eraser

Method = Literal["swap", "means", "probe", "das", "erase"]
METHODS: tuple[Method, ...] = get_args(Method)

#: From vectors, [spot, unit], and the number of each one's case, to the vectors that replace them.
Change = Callable[[Tensor, np.ndarray], Tensor]


class Treatment(NamedTuple):
    """Some cases under one edit."""

    cases: np.ndarray
    position: Position = "controller"
    change: Change | None = None
    #: A piece for either value, whose margin is taken in place of the forms'.
    arbitrary: Sequence[int] = ()


@dataclass
class PausedCases:
    """An experiment's sentences, paused at one layer."""

    model: LanguageModel
    experiment: Experiment
    residual: Paused

    def tensor(self, values: np.ndarray) -> Tensor:
        found = torch.from_numpy(values)
        found = found.float() if found.is_floating_point() else found
        return found.to(self.residual.states.device)

    def margins(
        self, treatments: Sequence[Treatment], edits: dict[Site, TextEdit] | None = None
    ) -> list[Tensor]:
        """For each treatment, [case]. They run together, so a decoder shares their beginnings."""
        experiment, jobs, vectors = self.experiment, list[Resumption](), list[Tensor]()
        owners, rows, count = list[int](), 0, 0
        for cases, position, change, arbitrary in treatments:
            spots: list[tuple[int, int, int]] = []
            for case in cases:
                first, label = experiment.firsts[case], experiment.labels[case]
                for number in range(first, first + 1 if arbitrary else experiment.firsts[case + 1]):
                    _, asked, against, places = experiment.texts[number]
                    if arbitrary:
                        asked, against = (
                            ((places["prediction"], arbitrary[i]),) for i in (label, 1 - label)
                        )
                    replaced = None
                    if change and position in places:
                        replaced = places[position], rows + len(spots)
                        spots.append((number, places[position], case))
                    jobs.append(Resumption(number, asked, against, replaced))
                    owners.append(count)
                count += 1
            if change:
                texts, at, own = np.transpose(spots)
                vectors.append(change(self.residual.at(texts, at), own))
                rows += len(spots)
        terms = self.model.resume(self.residual, jobs, torch.cat(vectors) if rows else None, edits)
        sums = terms.new_zeros(count).index_add(0, self.tensor(np.array(owners)), terms)
        return list(sums.split([len(treatment.cases) for treatment in treatments]))


def interchange(vectors: Tensor, sources: Tensor, direction: Tensor) -> Tensor:
    unit = normalize(direction, dim=-1)
    return vectors + ((sources - vectors) * unit).sum(-1, keepdim=True) * unit


class Editor:
    """The edits at one position. All that they know comes from the fold's fitted cases.

    The same seed draws the same sources and controls at every layer.
    """

    def __init__(self, paused: PausedCases, fold: Fold, position: Position, seed: int) -> None:
        experiment = paused.experiment
        self.paused, self.fold, self.position, self.labels = (
            paused,
            fold,
            position,
            experiment.labels,
        )
        places = [case.texts[0].places[position] for case in experiment.cases]
        #: [case, unit].
        self.vectors = paused.residual.at(experiment.firsts[:-1], places)
        self._fitted, self._known = (
            self.vectors[paused.tensor(fold.fitted)],
            self.labels[fold.fitted],
        )
        rng, every = np.random.default_rng(seed), np.arange(len(self.labels))
        self._other, self._same = (self.sources(every, rng, same) for same in (False, True))
        self._random = normalize(paused.tensor(rng.standard_normal(self.vectors.shape)), dim=1)
        self._shuffled = rng.permutation(self._known)

    def sources(self, cases: np.ndarray, rng: np.random.Generator, same: bool = False) -> Tensor:
        """For each case, the vector of a random fitted one with the other value, or the same."""
        by_label = np.stack([self.fold.fitted[self._known == label] for label in (0, 1)])
        labels = self.labels[cases] if same else 1 - self.labels[cases]
        drawn = by_label[labels, rng.integers(by_label.shape[1], size=len(cases))]
        return self.vectors[self.paused.tensor(drawn)]

    def treatments(self, method: Method) -> list[Treatment]:
        """The edit and its control, for any method but the learned one."""
        changes = getattr(self, f"_by_{method}")()
        return [Treatment(self.fold.held, self.position, change) for change in changes]

    def along(self, direction: Tensor) -> Change:
        """The interchange along one direction, or along one for each case."""
        each, pick = direction.expand_as(self.vectors), self.paused.tensor
        return lambda h, cases: interchange(h, self._other[pick(cases)], each[pick(cases)])

    def _by_swap(self) -> list[Change]:
        def taking(sources: Tensor) -> Change:
            return lambda _, cases: sources[self.paused.tensor(cases)]

        return [taking(self._other), taking(self._same)]

    def _by_means(self) -> list[Change]:
        def adding(shifts: Tensor) -> Change:
            return lambda h, cases: h + shifts[self.paused.tensor(cases)]

        weights = self.paused.tensor((2.0 * self._known - 1) * 2 / len(self._known))
        gap, towards = weights @ self._fitted, self.paused.tensor(1.0 - 2 * self.labels)
        return [adding(towards[:, None] * gap), adding(gap.norm() * self._random)]

    def _by_probe(self) -> list[Change]:
        probe, _ = logistic(self._fitted.cpu().numpy(), self._known)
        return [self.along(self.paused.tensor(probe.coef_[0])), self.along(self._random)]

    def _by_erase(self) -> list[Change]:
        erase, control = (Eraser(self._fitted, labels) for labels in (self._known, self._shuffled))
        control.strength = erase.strength
        return [lambda h, _: erase(h), lambda h, _: control(h)]


def learned_treatments(
    editors: Sequence[Editor], steps: int, batch: int, learning_rate: float, seed: int
) -> list[list[Treatment]]:
    """Distributed alignment search (Geiger et al. 2024): for each editor, the edit and its control.

    A direction is trained so that the interchange along it flips the margin. The control's is
    trained alike to flip the margin between two arbitrary pieces, and is measured on that.
    """
    paused, rng = editors[0].paused, np.random.default_rng(seed)
    arbitrary = _arbitrary_pieces(paused.experiment, rng)
    start = paused.tensor(rng.standard_normal((len(editors), 2, paused.residual.states.shape[1])))

    def towards(sources: Tensor, cases: np.ndarray, direction: Tensor) -> Change:
        return lambda h, own: interchange(
            h, sources[paused.tensor(cases.searchsorted(own))], direction
        )

    def loss(step: int) -> Tensor:
        treatments = []
        for editor, own in zip(editors, directions, strict=True):
            # A fold's editors draw the same cases, whose beginnings a decoder then shares.
            draws, fitted = np.random.default_rng([seed, step]), editor.fold.fitted
            cases = np.sort(draws.choice(fitted, min(batch, len(fitted)), replace=False))
            sources = editor.sources(cases, draws)
            treatments += [
                Treatment(cases, editor.position, towards(sources, cases, direction), pieces)
                for direction, pieces in zip(own, ((), arbitrary), strict=True)
            ]
        return softplus(torch.cat(paused.margins(treatments))).sum() / batch

    with trainable():
        directions = normalize(start, dim=2).requires_grad_()
        optimizer = torch.optim.Adam([directions], learning_rate)
        fit(optimizer, loss, [range(steps)], lambda i: learning_rate_factor("one-cycle", i, steps))
    if not directions.norm(dim=2).isfinite().all():  # or the edits would seem to have no effect
        raise UdlensError("DAS has diverged; lower --model.das_learning_rate")
    return [
        [
            Treatment(editor.fold.held, editor.position, editor.along(direction), pieces)
            for direction, pieces in zip(own, ((), arbitrary), strict=True)
        ]
        for editor, own in zip(editors, directions.detach(), strict=True)
    ]


def _arbitrary_pieces(experiment: Experiment, rng: np.random.Generator) -> list[int]:
    """Two pieces of words that lack the feature, or failing that, any two of the texts."""
    pool = {piece for case in experiment.cases for piece in case.neutral}
    pool = pool if len(pool) > 1 else {piece for text in experiment.texts for piece in text.ids}
    return rng.choice(sorted(pool), 2, replace=False).tolist()
