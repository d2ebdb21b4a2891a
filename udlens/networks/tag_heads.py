"""A perceptron for each of the tagger's tag sets, all run as two products."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class _Index(NamedTuple):
    owner: Tensor  # [tag]: its tag set
    starts: Tensor  # [tag set]: its first tag
    blocks: Tensor  # [tag, tag]: 1 within a tag set
    members: Tensor  # [tag, tag set]


@lru_cache(maxsize=8)
def _index(sizes: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> _Index:
    """These are no buffers, because averaging a module's weights would round them off."""
    with torch.inference_mode(False):
        counts = torch.tensor(sizes)
        owner = torch.repeat_interleave(counts)
        return _Index(
            owner.to(device),
            (counts.cumsum(0) - counts).to(device),
            (owner[:, None] == owner).to(device, dtype),
            nn.functional.one_hot(owner).to(device, dtype),
        )


class TagHeads(nn.Module):
    """The tag sets lie side by side, so the second product is block-diagonal."""

    def __init__(self, input_size: int, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.hidden = nn.Linear(input_size, sum(sizes))
        self.output = nn.Linear(sum(sizes), sum(sizes))
        with torch.no_grad():
            self.hidden.weight.mul_(2)
            spread = (3 / torch.tensor(sizes)[self._indices.owner]).sqrt()
            self.output.weight.uniform_(-4, 4).mul_(self._indices.blocks * spread)

    @property
    def _indices(self) -> _Index:
        return _index(tuple(self.sizes), self.output.weight.device, self.output.weight.dtype)

    @torch.no_grad()
    def start_from_frequencies(self, tags: Tensor) -> None:
        """Set the biases to the log-frequencies of `tags` [word, tag set].

        Otherwise the narrow tanh layers saturate to learn those, and training stalls for epochs.
        """
        counts = torch.bincount((tags + self._indices.starts)[tags >= 0], minlength=sum(self.sizes))
        self.output.bias.copy_(((counts + 1) / len(tags)).log())

    def forward(self, states: Tensor) -> Tensor:
        return self._normalise(self.logits(states))

    def logits(self, states: Tensor) -> Tensor:
        hidden = 2 * torch.sigmoid(2 * self.hidden(states)) - 1  # tanh, in its faster form
        weight = self.output.weight * self._indices.blocks
        return linear(hidden, weight, self.output.bias)

    def _normalise(self, logits: Tensor) -> Tensor:
        owner, _, _, members = self._indices
        with torch.autocast(logits.device.type, enabled=False):
            logits = logits.to(members.dtype)
            peaks = logits.new_zeros(len(logits), len(self.sizes))
            peaks.scatter_reduce_(
                1, owner.expand_as(logits), logits.detach(), "amax", include_self=False
            )
            logits = logits - peaks @ members.t()
            return logits - (logits.exp() @ members).log() @ members.t()

    def best(self, log_probabilities: Tensor) -> Tensor:
        """[word, tag set]: the likeliest value of each."""
        return torch.stack([p.argmax(1) for p in log_probabilities.split(self.sizes, dim=1)], dim=1)

    def pick(self, log_probabilities: Tensor, tags: Tensor) -> Tensor:
        """[word, tag set]: the log-probability of the given values, and 0 for unseen ones."""
        return log_probabilities.gather(1, tags.clamp(min=0) + self._indices.starts) * (tags >= 0)

    def confidences(
        self, log_probabilities: Tensor, tags: Tensor, temperatures: Sequence[float] | None = None
    ) -> Tensor:
        """[2, word]: the probability of the given UPOS, and of all the given features together."""
        if temperatures:
            by_tag = torch.where(self._indices.owner == 0, temperatures[0], temperatures[1])
            log_probabilities = self._normalise(log_probabilities / by_tag)
        picked = self.pick(log_probabilities, tags)
        return torch.stack([picked[:, 0], picked[:, 1:].sum(1)]).exp()
