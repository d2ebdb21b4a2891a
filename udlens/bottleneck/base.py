"""The interface between word vectors and the heads, and the deterministic baselines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError, require_at_least, require_fraction
from udlens._util.options import Configurable
from udlens.networks.perceptron import Perceptron


@dataclass(frozen=True)
class InputSizes:
    """The widths of a word's vector in context and on its own, and the number of UPOS tags."""

    tokens: int
    types: int
    upos: int


@dataclass
class Code:
    """A tag distribution for each word: a vector, a Gaussian's mean, or log-probabilities."""

    value: Tensor  # [word, feature]
    scale: Tensor | None = None
    #: Uniform noise [word, size] for a KL that is estimated from a sample. Unset: drawn afresh.
    noise: Tensor | None = None

    def detach(self) -> "Code":
        scale = None if self.scale is None else self.scale.detach()
        return Code(self.value.detach(), scale, self.noise)


class Bottleneck(Configurable):
    """Turns each word into a tag. The heads see the tags and nothing else.

    A subclass takes only options in its constructor (primitives, which go into the checkpoint),
    makes its layers in `build`, and implements `encode`.
    """

    discrete: ClassVar[bool] = False
    #: False for a bottleneck that reads gold UPOS in place of word vectors.
    reads_vectors: ClassVar[bool] = True
    #: True to have `calibrate` called before training.
    needs_calibration: ClassVar[bool] = False

    @property
    def scheduled(self) -> bool:
        """Whether `for_training` depends on the progress, and so needs a run of known length."""
        return False

    @property
    def tag_paths(self) -> Mapping[int, str] | None:
        """Where discrete tags form a tree: each tag's path of 0s and 1s from the top."""
        return None

    def build(self, sizes: InputSizes) -> int:
        """Make the layers, and return the width of `embed`'s output."""
        raise NotImplementedError

    def calibrate(self, correlation: Tensor) -> None:
        """Fit to the covariance of the standardised training vectors."""

    def encode(self, words: Tensor) -> Code:
        """From standardised vectors [word, feature], or from UPOS ids [word]."""
        raise NotImplementedError

    def expected(self, code: Code) -> Tensor:
        """The mean vector, or the probability of each discrete tag."""
        return code.value

    def likeliest(self, code: Code) -> Tensor:
        """The mean vector, or the likeliest tag as a one-hot vector."""
        return code.value

    def for_training(self, code: Code, progress: float) -> Tensor:
        """A differentiable tag. `progress` runs from 0 to 1 over training."""
        return code.value

    def embed(self, tags: Tensor) -> Tensor:
        return tags

    def bound_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """The optimiser's groups for r and s, if it has those, given the rest's learning rate."""
        return []


class Identity(Bottleneck):
    """No compression."""

    def build(self, sizes: InputSizes) -> int:
        return sizes.tokens

    def encode(self, words: Tensor) -> Code:
        return Code(words)


class PCA(Bottleneck):
    """The first `size` principal components of the training vectors."""

    needs_calibration = True
    components: Tensor

    def __init__(self, size: int = 256) -> None:
        super().__init__()
        require_at_least(1, size=size)
        self.size = size

    def build(self, sizes: InputSizes) -> int:
        if self.size > sizes.tokens:
            raise UdlensError(
                f"PCA cannot take {self.size} components of vectors of width {sizes.tokens}; "
                "lower --model.bottleneck.size"
            )
        self.register_buffer("components", torch.zeros(sizes.tokens, self.size))
        return self.size

    def calibrate(self, correlation: Tensor) -> None:
        variances, directions = torch.linalg.eigh(correlation)
        # One common factor gives the parser inputs of unit variance on average, as the others do.
        spread = variances[-self.size :].mean().sqrt()
        self.components.copy_(directions[:, -self.size :].flip(1) / spread)

    def encode(self, words: Tensor) -> Code:
        return Code(words @ self.components)


class MLP(Bottleneck):
    """The continuous bottleneck's network, with no noise and no KL."""

    def __init__(self, size: int = 256, hidden_size: int = 512, dropout: float = 0.1) -> None:
        super().__init__()
        require_at_least(1, size=size, hidden_size=hidden_size)
        require_fraction(dropout=dropout)
        self.size, self.hidden_size, self.rate = size, hidden_size, dropout

    def build(self, sizes: InputSizes) -> int:
        self.network = Perceptron(sizes.tokens, self.hidden_size, self.size, self.rate)
        return self.size

    def encode(self, words: Tensor) -> Code:
        return Code(self.network(words))


class GoldPOS(Bottleneck):
    """The input's own UPOS, embedded. A tag that train lacks becomes the zero vector."""

    discrete = True
    reads_vectors = False

    def __init__(self, embedding_size: int = 128) -> None:
        super().__init__()
        require_at_least(1, embedding_size=embedding_size)
        self.embedding_size = embedding_size

    def build(self, sizes: InputSizes) -> int:
        self.embedding = nn.Parameter(torch.randn(sizes.upos, self.embedding_size))
        return self.embedding_size

    def encode(self, words: Tensor) -> Code:
        known = torch.arange(len(self.embedding), device=words.device)
        return Code((words[:, None] == known).float())

    def embed(self, tags: Tensor) -> Tensor:
        return tags @ self.embedding
