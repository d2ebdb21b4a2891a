"""A learned tag size: a gate for each dimension of a continuous tag."""

import torch
from torch import Tensor, nn

#: A gate must cross several units of log-odds in one run, where a weight moves by a tenth.
_SPEED = 20
#: What a gate must save, in nats a word, to stay shut. At a small beta, none saves so much.
_PRICE = 0.001


class Gates(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        # The later a gate, the less open it starts. Equal ones would all close together.
        self.log_odds = nn.Parameter(-1.5 * (torch.arange(1, size + 1) / 200).log() / _SPEED)

    def forward(self) -> Tensor:
        """[size]: from 0 for a dimension that is shut to 1."""
        return (_SPEED * self.log_odds).sigmoid()

    def price(self) -> Tensor:
        return _PRICE * (1 - self()).sum()
