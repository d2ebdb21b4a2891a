"""Edits of one vector of the residual stream, each with its control.

With h the vector, s a source vector from a sentence with the other value, and a a unit direction,
an *interchange* is h + ((s − h)·a)a: h gets the source's coordinate along a, and keeps the rest.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from udlens._util.devices import derived_seed
from udlens._util.errors import UdlensError
from udlens._util.fitting import fit, learning_rate_factor, trainable
from udlens.usage.cases import POSITIONS, Fold, arbitrary_pieces
from udlens.usage.erasure import Eraser, fit_eraser
from udlens.usage.linear import Fit, for_each_fold, logistic_direction
from udlens.usage.margins import Change, PausedCases, Treatment

Method = Literal["swap", "means", "probe", "das", "erase"]
METHODS: tuple[Method, ...] = get_args(Method)


def interchange(vectors: Tensor, sources: Tensor, direction: Tensor) -> Tensor:
    unit = normalize(direction, dim=-1)
    return vectors + ((sources - vectors) * unit).sum(-1, keepdim=True) * unit


class Editor:
    """The edits at all the paused layers. Its treatments have the held cases at each position.

    All that a case's edit knows comes from the cases that its fold is fitted to. The same seed
    draws the same sources and controls at every layer.
    """

    def __init__(self, paused: PausedCases, seed: int) -> None:
        self.paused, self.experiment, self.seed = paused, paused.experiment, seed
        labels, folds, vectors = self.experiment.labels, self.experiment.folds, paused.vectors
        drawn, self._shuffled = [], []
        for number, fold in enumerate(folds):
            rng, held = np.random.default_rng(derived_seed(seed, number)), fold.held
            sources = [self._draw(fold, wanted, rng)[held] for wanted in (1 - labels, labels)]
            noise = rng.standard_normal(vectors.shape[2:])[held]
            drawn.append([held, np.full_like(held, number), *sources, noise])
            self._shuffled.append(rng.permutation(labels[fold.fitted]))
        self._cases, *rest = _at_each_position(drawn)
        self._positions = np.arange(len(POSITIONS)).repeat(len(self.experiment.held))
        self._position = paused.tensor(self._positions)
        self._fold, other, same, random = map(paused.tensor, rest)
        #: [layer, case, unit], for the cases of a treatment.
        self._other, self._same = (vectors[:, self._position, own] for own in (other, same))
        self._random = normalize(random, dim=1)[None]

    def _draw(self, fold: Fold, wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each of these labels, a random fitted case that has it."""
        known = self.experiment.labels[fold.fitted]
        by_label = np.stack([fold.fitted[known == label] for label in (0, 1)])
        return by_label[wanted, rng.integers(by_label.shape[1], size=len(wanted))]

    def treatments(self, method: Method) -> list[Treatment]:
        """The edit and its control, for any method but the learned one."""
        changes = getattr(self, f"_by_{method}")()
        return [Treatment(self._cases, self._positions, change) for change in changes]

    def _fitted(self, fit: Fit, labels: Sequence[np.ndarray] = ()) -> list[Tensor]:
        """[layer, position, fold, ...]."""
        cases = [fold.fitted for fold in self.experiment.folds]
        labels = labels or [self.experiment.labels[own] for own in cases]
        return for_each_fold(fit, self.paused.vectors, cases, labels)

    def _by_case(self, fitted: Tensor, own: Tensor | slice = slice(None)) -> Tensor:
        """[layer, case, ...]: for cases of a treatment, what their fold and position gave."""
        return fitted[:, self._position[own], self._fold[own]]

    def _along(self, directions: Tensor) -> Change:
        return lambda h, own: interchange(h, self._other[:, own], directions[:, own])

    def _by_swap(self) -> list[Change]:
        return [lambda _, own: self._other[:, own], lambda _, own: self._same[:, own]]

    def _by_means(self) -> list[Change]:
        gaps = self._by_case(*self._fitted(_gap))
        flips = self.paused.tensor(1.0 - 2 * self.experiment.labels[self._cases, None]) * gaps
        noise = gaps.norm(dim=2, keepdim=True) * self._random
        return [lambda h, own: h + flips[:, own], lambda h, own: h + noise[:, own]]

    def _by_probe(self) -> list[Change]:
        directions = self._by_case(*self._fitted(logistic_direction))
        return [self._along(directions), self._along(self._random)]

    def _by_erase(self) -> list[Change]:
        def erasing(eraser: Eraser) -> Change:
            return lambda h, own: Eraser(*(self._by_case(part, own) for part in eraser))(h)

        erase, control = (Eraser(*self._fitted(fit_eraser, own)) for own in ((), self._shuffled))
        return [erasing(erase), erasing(control._replace(strength=erase.strength))]

    def learned_treatments(self, steps: int, batch: int, learning_rate: float) -> list[Treatment]:
        """Distributed alignment search (Geiger et al. 2024): the edit and its control.

        A direction is trained so that the interchange along it flips the margin. The control's is
        trained alike to flip the margin between two arbitrary pieces, and is measured on that.
        Adam treats each number on its own, so directions learn together as they would alone.
        """
        paused, experiment, rng = self.paused, self.experiment, np.random.default_rng(self.seed)
        tasks = (), arbitrary_pieces(experiment.cases, experiment.known, rng)
        layers, _, _, units = paused.vectors.shape
        start = rng.standard_normal((len(POSITIONS), len(experiment.folds), len(tasks), units))

        def loss(step: int) -> Tensor:
            drawn = []
            for number, fold in enumerate(experiment.folds):
                draws, size = np.random.default_rng([self.seed, step]), min(batch, len(fold.fitted))
                cases = np.sort(draws.choice(fold.fitted, size, replace=False))
                sources = self._draw(fold, 1 - experiment.labels[cases], draws)
                drawn.append([cases, np.full(size, number), sources])
            cases, *rest = _at_each_position(drawn)
            positions = np.arange(len(POSITIONS)).repeat(len(cases) // len(POSITIONS))
            position, folds, others = paused.tensor(np.stack([positions, *rest]))
            given, each = paused.vectors[:, position, others], directions[:, position, folds]

            def towards(task: int) -> Change:
                return lambda h, own: interchange(h, given[:, own], each[:, own, task])

            treatments = [
                Treatment(cases, positions, towards(i), own) for i, own in enumerate(tasks)
            ]
            return softplus(torch.cat(paused.margins(treatments, together=True))).sum() / batch

        with trainable():
            directions = (
                normalize(paused.tensor(start), dim=3).repeat(layers, 1, 1, 1, 1).requires_grad_()
            )
            optimizer = torch.optim.Adam([directions], learning_rate)
            fit(
                optimizer,
                loss,
                [range(steps)],
                lambda i: learning_rate_factor("one-cycle", i, steps),
            )
        if not directions.norm(dim=4).isfinite().all():  # or the edits would seem to have no effect
            raise UdlensError("DAS has diverged; lower --model.das_learning_rate")
        learned = self._by_case(directions.detach()).unbind(2)
        return [
            Treatment(self._cases, self._positions, self._along(own), pieces)
            for own, pieces in zip(learned, tasks, strict=True)
        ]


def _at_each_position(folds: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """The folds' arrays, joined, and then repeated for each position."""
    return [np.concatenate(parts * len(POSITIONS)) for parts in zip(*folds, strict=True)]


def _gap(vectors: Tensor, signs: Tensor) -> tuple[Tensor]:
    """The difference between the means of two values that are equally common."""
    return (2 * (signs[:, None] @ vectors)[:, 0] / signs.abs().sum(1, keepdim=True),)
