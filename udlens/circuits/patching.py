"""The passes of a search: estimating every node's effect at once, and patching sets of nodes.

A node's effect is the fall of the margin when its output is taken from the counterfactual. Each
batch is done with before the next begins, and only sums and margins are kept of it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.circuits.contrasts import ROLES, Contrasts
from udlens.circuits.levels import EMBEDDING, Activations, Level, Patched
from udlens.runtime.backbone import Sites
from udlens.runtime.hooks import Output
from udlens.runtime.language_model import LanguageModel
from udlens.runtime.reruns import Rerun, reruns
from udlens.runtime.sites import Site

R = TypeVar("R")


class Patch(NamedTuple):
    #: Some nodes by number, or else how many each pair draws at random.
    nodes: Sequence[int] | np.ndarray | int
    #: Whether those are kept, and all the others patched.
    kept: bool = False
    #: The only positions at which it holds. Unset: all.
    role: int | None = None


NOTHING, EVERYTHING = Patch([]), Patch([], kept=True)


@dataclass
class Patcher:
    model: LanguageModel
    level: Level
    contrasts: Contrasts
    seed: int = 1
    #: The nodes of which random sets are drawn. Unset: all.
    among: np.ndarray | None = None

    @property
    def live(self) -> int:
        return len(self.level if self.among is None else self.among)

    def _batches(self, run: Callable[[Rerun], R]) -> Iterator[R]:
        own = self.contrasts
        return reruns(self.model.passes, run, own.texts, own.queries, own.forks)

    def _counterfactual(self, run: Rerun) -> tuple[Tensor, Activations]:
        sites = dict.fromkeys([EMBEDDING, *self.level.sites], self._kept)
        margins, output = run.with_pieces(self.contrasts.others)(sites)
        return margins, output.activations

    def _kept(self, activations: Tensor) -> Tensor:
        return activations.to(self.model.backbone.device, copy=True)

    def _roles(self, run: Rerun) -> Tensor:
        """[row, piece], with -1 for padding."""
        roles = np.where(run.batch.filled, self.contrasts.roles[run.batch.pieces], -1)
        return to_device(roles, self.model.backbone.device)

    def scores(self, steps: int) -> np.ndarray:
        """[estimate, role, node], in nats: with integrated gradients, and then without.

        The gradient is taken at so many even steps from the counterfactual's embeddings to the
        sentence's. The last of those is the sentence itself, which gives the plain estimate.
        """
        total = sum(self._batches(partial(self._score, steps)))
        assert isinstance(total, Tensor)
        return self.model.fetch(total) / len(self.contrasts)

    def _score(self, steps: int, run: Rerun) -> Tensor:
        others, differences = dict(self._counterfactual(run)[1]), dict[Site, Tensor]()
        roles = self._roles(run).flatten()
        marked = roles == torch.arange(len(ROLES), device=roles.device)[:, None]
        score, end = self.level.scorer(differences, marked.float()), others[EMBEDDING].float()

        def compare(site: Site, own: Tensor) -> Tensor:
            own = own.detach().to(roles.device).float()
            differences[site] = self.level.compare(own, others.pop(site).float())
            return differences[site]

        def backward(step: int, gradients: Sites) -> Output:
            if not step:
                return run({s: partial(compare, s) for s in others}, gradients=gradients)[1]
            back = step / steps
            return run(edits={EMBEDDING: lambda x: x - (x - end) * back}, gradients=gradients)[1]

        found = torch.stack([score(partial(backward, step)) for step in range(steps)]).double()
        return torch.stack([found.mean(0), found[0]])

    def margins(self, patches: Sequence[Patch]) -> np.ndarray:
        """[patch, contrast]. One more row at the end has the counterfactuals' own margins."""
        owners, found = zip(*self._batches(partial(self._patch, patches)), strict=True)
        margins = np.zeros((len(self.contrasts), len(patches) + 1))
        np.add.at(margins, np.concatenate(owners), self.model.fetch(torch.cat(found)))
        return margins.T

    def _patch(self, patches: Sequence[Patch], run: Rerun) -> tuple[np.ndarray, Tensor]:
        """Each member's contrast, and [member, patch]."""
        backbone, owners, level = self.model.backbone, self.contrasts.owners, self.level.for_batch()
        (counterfactual, others), roles = self._counterfactual(run), self._roles(run)
        numbers, places = np.unique(owners[run.batch.owners], return_inverse=True)
        own_sets = to_device(places.reshape(roles.shape), backbone.device)
        layers = [Site("residual", n) for n in range(1, backbone.depth) if self.model.passes.skips]
        unpatched, plain = run(dict.fromkeys(layers, self._kept))

        def margins(patch: Patch) -> Tensor:
            sets = self._sets(patch, numbers)
            if not sets.any():
                return unpatched
            chosen = own_sets + 1 if len(sets) > 2 else torch.ones_like(own_sets)
            chosen = chosen if patch.role is None else chosen * (roles == patch.role)
            start = Site("residual", level.untouched_layers(sets.max(0)))
            resumed = {start: lambda _: plain.activations[start]} if start in layers else {}

            def forward(edits: dict, sites: Sites = ()) -> tuple[Tensor, Output]:
                return run(sites, resumed | edits, skipped=start.layer if resumed else 0)

            return level.margins(forward, others, Patched(sets, chosen))

        return owners[run.batch.members], torch.stack([*map(margins, patches), counterfactual], 1)

    def _sets(self, patch: Patch, contrasts: np.ndarray) -> np.ndarray:
        """[set, node]: an empty one, and then one for all these contrasts or one for each."""
        count, drawn = len(self.level), [patch.nodes]
        if isinstance(size := patch.nodes, int):
            rngs = (np.random.default_rng([self.seed, size, own]) for own in contrasts.tolist())
            pool = count if self.among is None else self.among
            drawn = [rng.choice(pool, min(size, self.live), replace=False) for rng in rngs]
        sets = np.zeros((1 + len(drawn), count), bool)
        sets[1:] = patch.kept
        np.put_along_axis(sets[1:], np.array(drawn, int), not patch.kept, axis=1)
        return sets
