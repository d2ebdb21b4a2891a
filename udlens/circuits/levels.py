"""What a circuit is made of. A level numbers its nodes, scores them, and patches sets of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime.backbone import Backbone, Sites
from udlens.runtime.hooks import Output
from udlens.runtime.sites import Kind, Site
from udlens.runtime.texts import ranges, starts_of

#: What enters the first block.
EMBEDDING = Site("residual", 0)
#: [row, piece, ...] for each of a level's sites.
Activations = Mapping[Site, Tensor]
#: Runs a batch forward and back, and reads the margin's gradient at these sites.
Backward = Callable[[Sites], Output]
#: Runs a batch with some `sites` and `edits`, and gives its margins first.
Forward = Callable[..., tuple[Tensor, Output]]

_KINDS: dict[Kind, str] = {"head": "head", "mlp": "mlp", "feed_forward": "neuron"}


class Patched(NamedTuple):
    """The nodes that take their outputs from the counterfactual."""

    #: [set, node].
    sets: np.ndarray
    #: [row, piece]: the set that holds at each position.
    chosen: Tensor


class Level(ABC):
    name: str
    #: Where the counterfactual is read.
    sites: list[Site]
    #: The columns that name a node, each with a cell for every node.
    labels: dict[str, np.ndarray]
    #: The sizes of circuit that are always tried.
    sizes: Sequence[int] = tuple(first * 10**power for power in range(1, 7) for first in (1, 3))
    #: Whether its scores are summed by role, or else over all positions.
    by_role = True
    #: The nodes that stand for whatever a dictionary's features leave out.
    errors: Sequence[int] = ()

    def __len__(self) -> int:
        return len(next(iter(self.labels.values())))

    def untouched_layers(self, nodes: np.ndarray) -> int:
        """How many of the first layers need not run again if these nodes are patched."""
        return max(0, int(self.labels["layer"][nodes].min()) - 1) if nodes.any() else 0

    def live(self, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Those nodes that are in play. The rest score 0, as a feature does that never fires."""
        return order

    def compare(self, own: Tensor, other: Tensor) -> Tensor:
        """What `scorer` gets of a site, from its activations in the two sentences."""
        return own - other

    def for_batch(self) -> Self:
        """What gives the `margins` of one batch, and may keep what its patches share."""
        return self

    @abstractmethod
    def scorer(self, differences: Activations, roles: Tensor) -> Callable[[Backward], Tensor]:
        """For one batch, a function that gives [role, node]: each difference times its gradient.

        `differences` is filled in by the first forward pass, with what `compare` gives. `roles`
        is [role, position], with 1 where a position has that role.
        """

    @abstractmethod
    def margins(self, run: Forward, others: Activations, patched: Patched) -> Tensor:
        """Those of one batch, where `others` are the counterfactual's activations."""


class Units(Level):
    """A level whose nodes are sites, or parts of them: heads, blocks or neurons."""

    def __init__(self, name: str, backbone: Backbone, kinds: Sequence[Kind], layers: list[int]):
        self.name, self.sites = name, [Site(kind, layer) for layer in layers for kind in kinds]
        ids = torch.tensor([backbone.probe_ids(0)])
        found = backbone.run(ids, torch.ones_like(ids), self.sites).activations
        counts = np.array([_by_node(site, found[site]).shape[2] for site in self.sites])
        starts, (owners, indices) = starts_of(counts).tolist(), ranges(0, counts)
        self._nodes = dict(zip(self.sites, map(slice, starts, starts[1:]), strict=True))
        self.labels = {
            "kind": np.array([_KINDS[site.kind] for site in self.sites])[owners],
            "layer": np.array([site.layer for site in self.sites])[owners],
            "index": indices,
        }
        if "head" in kinds:
            self.sizes = (1, 2, 4, 8, 16, 24, 32, 48, *(2**power for power in range(6, 16)))

    def scorer(self, differences: Activations, roles: Tensor) -> Callable[[Backward], Tensor]:
        def summed(site: Site, gradient: Tensor) -> Tensor:
            products = _by_node(site, differences[site] * gradient.to(roles)).sum(3)
            return roles @ products.flatten(0, 1)

        def score(backward: Backward) -> Tensor:
            found = backward({site: partial(summed, site) for site in self.sites}).gradients
            return torch.cat([found[site] for site in self.sites], dim=1)

        return score

    def margins(self, run: Forward, others: Activations, patched: Patched) -> Tensor:
        sets = to_device(patched.sets, patched.chosen.device)

        def edit(site: Site, own: Tensor) -> Tensor:
            taken = sets[:, self._nodes[site]][patched.chosen]
            return torch.where(
                taken[..., None] if site.kind == "head" else taken, others[site], own
            )

        touched = [site for site in self.sites if patched.sets[:, self._nodes[site]].any()]
        return run(edits={site: partial(edit, site) for site in touched})[0]


def _by_node(site: Site, values: Tensor) -> Tensor:
    """[row, piece, node, unit]."""
    return values if site.kind == "head" else values.unsqueeze(2 if site.kind == "mlp" else 3)
