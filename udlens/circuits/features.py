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
from udlens.dictionaries.dictionary import Dictionary, Entries, slices
from udlens.dictionaries.fit import Fit, measure_fit
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.sites import Site
from udlens.runtime.texts import ranges, starts_of
from udlens.stats.spans import Span
from udlens.text.pieces import Pieces
from udlens.text.spacing import SpacedWords
from udlens.treebank.sentence import Sentence
from udlens.usage.omissions import title_of


class _Codes(NamedTuple):
    """A batch's features, wherever they fire in the sentence or in its counterfactual."""

    own: Entries
    #: The counterfactual's values for the same cells.
    other: Tensor
    #: [piece, unit]. Both are decoded with the sentence's norm and mean, so a change of those is
    #: the error's.
    own_error: Tensor
    other_error: Tensor


def _flat(activations: Tensor) -> Tensor:
    return activations.flatten(2).flatten(0, 1).float()


def _codes(fit: Fit, own: Tensor, other: Tensor) -> _Codes:
    dictionary, parts, done = fit.dictionary, [], 0
    for vectors in zip(slices(own, 2 * fit.size), slices(other, 2 * fit.size), strict=True):
        first, second = map(dictionary.encode, vectors)
        pieces, features = first.logical_or(second).nonzero().unbind(1)
        parts.append((pieces + done, features, first[pieces, features], second[pieces, features]))
        done += len(first)
    pieces, features, first, second = map(torch.cat, zip(*parts, strict=True))
    entries = Entries(pieces, features, first, (done, fit.size))
    decoded = [dictionary.decode(entries._replace(values=v), own) for v in (first, second)]
    return _Codes(entries, second, own - decoded[0], other - decoded[1])


def _slopes(dictionary: Dictionary, entries: Entries, vectors: Tensor, gradient: Tensor) -> Tensor:
    """The gradient with respect to each entry."""
    values, slopes = entries.values.detach().requires_grad_(), None
    with torch.enable_grad():
        decoded = dictionary.decode(entries._replace(values=values), vectors)
    if decoded.requires_grad:
        (slopes,) = torch.autograd.grad(decoded, values, gradient, allow_unused=True)
    if slopes is None:
        raise UdlensError(
            f"no gradient passes through the decode of {dictionary.name}, and a circuit needs "
            "one; write it in torch, outside no_grad"
        )
    return slopes


class Features(Level):
    """The errors come first, one for each dictionary, and then each dictionary's features."""

    name = "features"
    sizes = (1, 2, 4, 8, 16, 32, 64, *(first * 10**n for n in range(2, 7) for first in (1, 3)))

    def __init__(self, fits: Sequence[Fit]) -> None:
        self.sites, self.errors = [fit.site for fit in fits], range(len(fits))
        self._fits = {fit.site: fit for fit in fits}
        counts, layers = np.array([fit.size for fit in fits]), [s.layer for s in self.sites]
        starts, (owners, indices) = (len(fits) + starts_of(counts)).tolist(), ranges(0, counts)
        self._nodes = dict(zip(self.sites, map(slice, starts, starts[1:]), strict=True))
        self.labels = {
            "kind": np.repeat(["error", "feature"], [len(fits), counts.sum()]),
            "layer": np.concatenate([layers, np.array(layers)[owners]]),
            "index": np.concatenate([np.zeros_like(counts), indices]),
        }
        self._unpatched: dict[Site, _Codes] = {}
        for fit in fits:  # so that one with no gradient is refused before any job
            mean = fit.mean[None]
            _slopes(fit.dictionary, _codes(fit, mean, mean).own, mean, mean)

    def live(self, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return order[(order < len(self.errors)) | (scores[0].sum(0)[order] != 0)]

    def compare(self, own: Tensor, other: Tensor) -> Tensor:
        return torch.stack([_flat(own), _flat(other)])

    def scorer(self, differences: Activations, roles: Tensor) -> Callable[[Backward], Tensor]:
        codes = dict[Site, _Codes]()

        def score(backward: Backward) -> Tensor:
            gradients, errors, scores = backward(self.sites).gradients, [], []
            for site, fit in self._fits.items():
                (own, other), gradient = differences[site], _flat(gradients[site])
                if site not in codes:
                    codes[site] = _codes(fit, own, other)
                entries, values, *_ = codes[site]
                slopes = _slopes(fit.dictionary, entries, own, gradient)
                by_role = roles[:, entries.pieces] * slopes * (entries.values - values)
                sums = roles.new_zeros(len(roles), fit.size)
                scores.append(sums.index_add_(1, entries.features, by_role))
                errors.append(roles @ ((own - other) * gradient).sum(1) - by_role.sum(1))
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
            fit, vectors = self._fits[site], _flat(given)
            # The first site that is patched has the same vectors under every patch.
            known = self._unpatched if site == touched[0] else {}
            if site not in known:
                known[site] = _codes(fit, vectors, _flat(others[site]))
            own, other, own_error, other_error = known[site]
            taken = sets[:, self._nodes[site]][chosen[own.pieces], own.features]
            entries = own._replace(values=other.where(taken, own.values))
            error = other_error.where(sets[:, self.sites.index(site)][chosen, None], own_error)
            return (fit.dictionary.decode(entries, vectors) + error).view_as(given)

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


def error_text(row: Row) -> str:
    """For the terminal, from a row of the table `dictionary`."""
    text = "the error of {dictionary} carries {error_share:z.0%} of the effect at layer {layer}"
    if np.isfinite(row["error_share_low"]):
        text += " (95% interval {error_share_low:z.0%} to {error_share_high:z.0%})"
    elif np.isfinite(row["error_share"]):
        text += ", but that effect is no more than chance, so the share means little"
    else:
        text = "patching layer {layer} has no effect, so the error of {dictionary} has no share"
    return text.format_map(row)
