"""A level whose nodes are a dictionary's features, and its error.

A site's vector is what the features decode to, plus the error. So to patch them all is to patch the
site, and a circuit cannot look complete while the error carries the effect.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from udlens._util.errors import UdlensError
from udlens._util.tables import Row
from udlens._util.transfers import to_device
from udlens.circuits.levels import Activations, Backward, Forward, Level, Patched
from udlens.circuits.patching import NOTHING, Patch, Patcher
from udlens.circuits.planning import Experiment
from udlens.dictionaries.dictionary import Dictionary
from udlens.dictionaries.fit import Fit, measure_fit
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Site
from udlens.runtime.texts import ranges, starts_of
from udlens.stats.spans import Span
from udlens.text.pieces import Pieces
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import Sentence
from udlens.usage.omissions import title_of


class _Side(NamedTuple):
    """The sentence's or the counterfactual's, by piece."""

    features: Tensor
    error: Tensor


def _flat(activations: Tensor) -> Tensor:
    return activations.flatten(2).flatten(0, 1).float()


def _sides(dictionary: Dictionary, own: Tensor, other: Tensor) -> list[_Side]:
    """Both are decoded with the sentence's norm and mean, so a change of those is the error's."""
    codes = [(dictionary.encode(vectors), vectors) for vectors in (own, other)]
    return [_Side(code, vectors - dictionary.decode(code, own)) for code, vectors in codes]


def _slopes(dictionary: Dictionary, vectors: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The features, and the gradient with respect to them."""
    features = dictionary.encode(vectors).detach().requires_grad_()
    with torch.enable_grad():
        decoded = dictionary.decode(features, vectors)
    if not decoded.requires_grad:
        raise UdlensError(
            f"no gradient passes through the decode of {dictionary.name}, and a circuit needs "
            "one; write it in torch, outside no_grad"
        )
    return features.detach(), torch.autograd.grad(decoded, features, gradient)[0]


class Features(Level):
    """The errors come first, one for each dictionary, and then each dictionary's features."""

    name = "features"
    sizes = (1, 2, 4, 8, 16, 32, 64, *(first * 10**n for n in range(2, 7) for first in (1, 3)))

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.sites, self.errors = [fit.site for fit in fits], range(len(fits))
        self._dictionaries = {fit.site: fit.dictionary for fit in fits}
        counts, layers = np.array([fit.size for fit in fits]), [s.layer for s in self.sites]
        starts, (owners, indices) = (len(fits) + starts_of(counts)).tolist(), ranges(0, counts)
        self._nodes = dict(zip(self.sites, map(slice, starts, starts[1:]), strict=True))
        self.labels = {
            "kind": np.repeat(["error", "feature"], [len(fits), counts.sum()]),
            "layer": np.concatenate([layers, np.array(layers)[owners]]),
            "index": np.concatenate([np.zeros_like(counts), indices]),
        }
        self._unpatched: dict[Site, list[_Side]] = {}
        for fit in fits:
            _slopes(fit.dictionary, fit.mean[None], fit.mean[None])

    def live(self, scores: np.ndarray) -> int:
        return len(self.errors) + int(np.count_nonzero(scores[0].sum(0)[len(self.errors) :]))

    def compare(self, own: Tensor, other: Tensor) -> Tensor:
        return torch.stack([_flat(own), _flat(other)])

    def scorer(self, differences: Activations, roles: Tensor) -> Callable[[Backward], Tensor]:
        def score(backward: Backward) -> Tensor:
            gradients, errors, scores = backward(self.sites).gradients, [], []
            for site, dictionary in self._dictionaries.items():
                (own, other), gradient = differences[site], _flat(gradients[site])
                features, slopes = _slopes(dictionary, own, gradient)
                scores.append(roles @ slopes.mul_(features - dictionary.encode(other)))
                errors.append(roles @ ((own - other) * gradient).sum(1) - scores[-1].sum(1))
            return torch.cat([torch.stack(errors, dim=1), *scores], dim=1)

        return score

    def for_batch(self) -> Self:
        other = copy.copy(self)
        other._unpatched = {}
        return other

    def margins(self, run: Forward, others: Activations, patched: Patched) -> Tensor:
        sets, chosen = to_device(patched.sets, patched.chosen.device), patched.chosen.flatten()
        touched = [
            site
            for error, site in enumerate(self.sites)
            if patched.sets[:, error].any() or patched.sets[:, self._nodes[site]].any()
        ]

        def edit(site: Site, given: Tensor) -> Tensor:
            dictionary, vectors = self._dictionaries[site], _flat(given)
            # The first site that is patched has the same vectors under every patch.
            known = self._unpatched if site == touched[0] else {}
            if site not in known:
                known[site] = _sides(dictionary, vectors, _flat(others[site]))
            own, other = known[site]
            features = other.features.where(sets[:, self._nodes[site]][chosen], own.features)
            error = other.error.where(sets[:, self.sites.index(site)][chosen, None], own.error)
            return (dictionary.decode(features, vectors) + error).view_as(given)

        return run(edits={site: partial(edit, site) for site in touched})[0]


def fits_for(
    model: LanguageModel,
    dictionaries: Sequence[Dictionary],
    experiments: Sequence[Experiment],
    texts: Sequence[Sequence[Sentence]],
) -> list[list[Fit]]:
    """For each experiment: on the text of its language's treebank, or else on its own sentences."""
    if not dictionaries:
        return [[] for _ in experiments]
    found, fits = list[list[Fit]](), dict[str, list[Fit]]()
    for experiment, text in zip(experiments, texts, strict=True):
        name = f"the pairs for {title_of(experiment.names)}"
        name = Path(text[0].source).name if text else name
        key = experiment.names.get("language", "") + name
        if key not in fits:
            words = [SpacedWords.of(sentence) for sentence in text]
            words = words or [own.case.located.words([]) for own in experiment.members]
            cuts = [*map(Pieces.of, model.transformer.alignments(words))]
            fits[key] = [measure_fit(own, model.windows, model, cuts, name) for own in dictionaries]
        found.append(fits[key])
    return found


def error_shares(patcher: Patcher) -> list[Row]:
    """For each dictionary, the share of its site's effect that goes with the error alone."""
    level, layers = patcher.level, patcher.level.labels["layer"]
    patches = [
        Patch(own) for e in level.errors for own in ([e], np.flatnonzero(layers == layers[e]))
    ]
    full, *found, _ = patcher.margins([NOTHING, *patches])
    return [
        Span(full, site, patcher.contrasts.clusters).columns("error_share", full - error)
        for error, site in zip(found[::2], found[1::2], strict=True)
    ]
