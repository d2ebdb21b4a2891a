"""Discrete tags that grow by splits and merges, for deterministic annealing."""

import math
from typing import Any

import torch
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.bottleneck.base import Code, InputSizes
from udlens.bottleneck.variational import Categorical

_UNUSED = -1e4


class Clusters(Categorical):
    """Room for `size` clusters, of which one is in use at first.

    Shapes never change, so optimisers, DDP and checkpoints need nothing special. A cluster's path
    is a string of 0s and 1s, one for each split above it; the first cluster's is empty.
    """

    active: Tensor

    def __init__(
        self,
        size: int = 64,
        hidden_size: int = 512,
        dropout: float = 0.0,
        embedding_size: int = 128,
        temperature: float = 0.5,
    ) -> None:
        super().__init__(size, hidden_size, dropout, embedding_size, temperature, temperature)
        self.paths: dict[int, str] = {0: ""}
        self.split_betas: dict[str, float] = {}

    @property
    def tag_paths(self) -> dict[int, str]:
        return self.paths

    def build(self, sizes: InputSizes) -> int:
        self.register_buffer("active", torch.arange(self.size) == 0)
        return super().build(sizes)

    def distribution(self, outputs: Tensor) -> Code:
        return super().distribution(outputs.masked_fill(~self.active, _UNUSED))

    def get_extra_state(self) -> dict[str, Any]:
        return {"paths": dict(self.paths), "split_betas": dict(self.split_betas)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.paths, self.split_betas = dict(state["paths"]), dict(state["split_betas"])

    @property
    def cluster_weights(self) -> list[Tensor]:
        """The matrices with a row for each cluster."""
        return [self.token_encoder.output.weight, self.type_encoder.output.weight, self.embedding]

    @property
    def cluster_logits(self) -> list[Tensor]:
        """The vectors with a logit for each cluster."""
        return [self.token_encoder.output.bias, self.type_encoder.output.bias, self.prior]

    @torch.no_grad()
    def split(
        self,
        cluster: int,
        beta: float,
        perturbation: float,
        generator: torch.Generator | None = None,
    ) -> int:
        """Share a cluster's probability with a new one, and return the new one.

        Their rows move apart by opposite noise, `perturbation` times the size of an initial row.
        """
        new = min(set(range(self.size)) - set(self.paths))
        for weights in self.cluster_weights:
            scale = 1.0 if weights is self.embedding else weights.shape[1] ** -0.5
            drawn = torch.randn(weights.shape[1], generator=generator)
            noise = to_device(drawn * scale * perturbation, weights.device)
            weights[new] = weights[cluster] - noise
            weights[cluster] += noise
        for logits in self.cluster_logits:
            logits[cluster] -= math.log(2)
            logits[new] = logits[cluster]
        self.active[new] = True
        path = self.paths[cluster]
        self.paths[cluster], self.paths[new], self.split_betas[path] = path + "0", path + "1", beta
        return new

    @torch.no_grad()
    def merge(self, cluster: int, sibling: int, share: float) -> None:
        """Fold `sibling` back into `cluster`, which holds `share` of the pair's mass."""
        entropy = -sum(p * math.log(p) for p in (share, 1 - share) if p > 0)
        prior = torch.logaddexp(self.prior[cluster], self.prior[sibling])
        for values in (*self.cluster_weights, *self.cluster_logits):
            values[cluster] = share * values[cluster] + (1 - share) * values[sibling]
        for logits in self.cluster_logits:
            logits[cluster] += entropy
        self.prior[cluster] = prior
        self.active[sibling] = False
        self.paths[cluster] = self.paths.pop(sibling)[:-1]
        del self.split_betas[self.paths[cluster]]
