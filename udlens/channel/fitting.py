"""What a behaviour's channels are made from, at many layers, from one pass and its gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import at_once
from udlens._util.products import product
from udlens._util.transfers import to_device
from udlens.channel.gaussian import Directions, root_of, with_variance
from udlens.channel.planning import Behaviour
from udlens.channel.stimuli import Stimuli
from udlens.runtime.hooks import Output, Reducer
from udlens.runtime.reruns import Rerun, reruns
from udlens.runtime.sites import Site

#: What is added to each variance, for each unit over the number of vectors.
_SHRINKAGE = 0.3
#: The share of the loss that is for plain variance.
_FOR_VARIANCE = 1e-3


@dataclass
class Moments:
    """Of one layer, over the fitted vectors."""

    #: [kind of piece, unit].
    means: Tensor
    #: [unit, unit], about those means.
    covariance: Tensor
    count: int
    #: By what it is fitted to, the sum of the outer products of a gradient.
    fishers: dict[str, Tensor]
    #: [case, unit], if a probe is to read them.
    controllers: Tensor | None

    @cached_property
    def _root(self) -> Tensor:
        return root_of(self.covariance, _SHRINKAGE * len(self.covariance) / self.count)

    def directions(self, fisher: Tensor | None) -> Directions:
        """With no gradient, they keep variance."""
        fisher = torch.zeros_like(self.covariance) if fisher is None else fisher
        return Directions.of(self._root, with_variance(self._root, fisher, _FOR_VARIANCE))


def moments_of(
    behaviour: Behaviour, layers: Sequence[int], arbitrary: Sequence[int], seed: int
) -> dict[int, Moments]:
    """By layer. `arbitrary` has the two pieces of the control's margin, which takes its own pass.

    Only some items are held at a time, so memory does not grow with their number.
    """
    whole, backbone = behaviour.fitting, behaviour.model.backbone
    sites = [Site("residual", layer) for layer in layers]
    pieces = at_once(8 * backbone.width * len(layers), backbone.device, 2**28)
    sums = {site: _Sums() for site in sites}
    for part in whole.parts(pieces):
        vectors, gradients = _read(part, sites, None if behaviour.is_margin else seed)
        for site, own in sums.items():
            own.add_vectors(part, vectors.pop(site), bool(behaviour.values))
            own.add_gradients("behaviour", gradients.pop(site))
        if arbitrary:
            for site, slopes in _read(part.between(arbitrary), sites, None)[1].items():
                sums[site].add_gradients("arbitrary", slopes)
    found = {site.layer: own.moments(whole) for site, own in sums.items()}
    traces = [m.trace() for own in found.values() for m in (own.covariance, *own.fishers.values())]
    behaviour.model.fetch(torch.stack(traces))  # or they are no numbers, and are refused
    return found


class _Sums:
    """About the first vectors' means, since float32 would lose a spread beside a large mean."""

    def __init__(self) -> None:
        self._shift: Tensor | None = None
        self._sums: dict[str, Tensor] = {}
        self._fishers: dict[str, Tensor] = {}
        self._controllers: list[Tensor] = []

    def add_vectors(self, part: Stimuli, vectors: Tensor, probed: bool) -> None:
        device = vectors.device
        self._shift = part.means(vectors) if self._shift is None else self._shift
        kinds = to_device(part.kinds, device)
        shifted = vectors - self._shift[kinds]
        _add(self._sums, "first", torch.zeros_like(self._shift).index_add_(0, kinds, shifted))
        _add(self._sums, "second", product(shifted.T, shifted))
        if probed:
            self._controllers.append(vectors[to_device(part.controllers, device)])

    def add_gradients(self, name: str, gradients: Tensor) -> None:
        _add(self._fishers, name, product(gradients.T, gradients))

    def moments(self, whole: Stimuli) -> Moments:
        assert self._shift is not None
        counts = np.bincount(whole.kinds, minlength=whole.kind_count).clip(min=1)
        first, count = self._sums["first"], len(whole.kinds)
        offsets = first / to_device(counts, first.device)[:, None]
        covariance = self._sums["second"].sub_(first.T @ offsets).div_(count)
        controllers = torch.cat(self._controllers) if self._controllers else None
        return Moments(self._shift + offsets, covariance, count, self._fishers, controllers)


def _add(totals: dict[str, Tensor], name: str, part: Tensor) -> None:
    totals[name] = totals[name].add_(part) if name in totals else part


def _read(
    part: Stimuli, sites: Sequence[Site], seed: int | None
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """For each site, the vectors that are sent and their gradients, each [vector, unit].

    With a seed, the gradient is that of pieces which are drawn from the model's own prediction.
    """
    device, texts = part.model.backbone.device, part.texts
    if seed is not None:
        rngs = (np.random.default_rng([seed, *texts[i]]) for i in range(len(texts)))
        chances = np.concatenate([r.random(n) for r, n in zip(rngs, texts.lengths, strict=True)])

    def run(rerun: Rerun) -> tuple[Tensor, Output]:
        pieces, objective = rerun.batch.pieces.ravel(), None
        slots = np.flatnonzero(rerun.batch.filled.ravel() & (part.rows[pieces] >= 0))
        slots, rows = to_device(np.stack([slots, part.rows[pieces[slots]]]), device)
        if seed is not None:
            objective = partial(_drawn, to_device(chances[pieces[rerun.readout.slots]], device))

        def sent(activations: Tensor) -> Tensor:
            return activations.detach().to(device).flatten(0, 1)[slots]

        reducers: dict[Site, Reducer] = dict.fromkeys(sites, sent)
        return rows, rerun(reducers, gradients=reducers, objective=objective)[1]

    vectors, gradients = dict[Site, Tensor](), dict[Site, Tensor]()
    for rows, output in reruns(part.model.passes, run, texts, part.queries):
        for site in sites:
            states = output.activations.pop(site).float()
            if site not in vectors:
                vectors[site] = states.new_zeros(len(part.sent), states.shape[1])
                gradients[site] = torch.zeros_like(vectors[site])
            vectors[site][rows] = states
            gradients[site].index_add_(0, rows, output.gradients.pop(site).float())
    return vectors, gradients


def _drawn(chances: Tensor, logits: Tensor) -> Tensor:
    """The log-probability of a piece at each place, which a uniform number draws."""
    logprobs = logits.log_softmax(1)
    below = logprobs.detach().exp().cumsum(1)
    drawn = (below < chances[:, None].float() * below[:, -1:]).sum(1, keepdim=True)
    return logprobs.gather(1, drawn).sum()
