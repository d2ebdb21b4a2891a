"""The variational bottlenecks of Li and Eisner (2019): p(t|x), the prior r(t), and s(t|type)."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus

from udlens.errors import require_at_least, require_fraction, require_positive
from udlens.networks.bottleneck import Bottleneck, Code, InputSizes, Perceptron


class VariationalBottleneck(Bottleneck):
    """A bottleneck with stochastic tags, whose information is bounded by two KLs."""

    def __init__(self, size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        require_at_least(1, size=size, hidden_size=hidden_size)
        require_fraction(dropout=dropout)
        self.size, self.hidden_size, self.rate = size, hidden_size, dropout

    def build_encoders(self, sizes: InputSizes, outputs: int) -> None:
        self.token_encoder = Perceptron(sizes.tokens, self.hidden_size, outputs, self.rate)
        self.type_encoder = Perceptron(sizes.types, self.hidden_size, outputs, self.rate)
        self.prior = nn.Parameter(torch.zeros(outputs))

    def distribution(self, outputs: Tensor) -> Code:
        """Read an encoder's outputs, or the prior, as a distribution."""
        raise NotImplementedError

    def kl(self, p: Code, q: Code) -> Tensor:
        """[word], in nats."""
        raise NotImplementedError

    def sample(self, code: Code, uniform: Tensor) -> Tensor:
        """An exact draw, from uniform noise [word, size]."""
        raise NotImplementedError

    def encode(self, words: Tensor) -> Code:
        return self.distribution(self.token_encoder(words))

    def encode_types(self, types: Tensor) -> Code:
        return self.distribution(self.type_encoder(types))

    def bounds(
        self, code: Code, type_code: Code, beta: float = 1.0, gamma: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """KL(p || r) and KL(p || s) for each word.

        Their gradients reach p scaled by `beta` and `gamma`, but reach r and s in full, so that
        the bounds stay tight however little they weigh in the objective.
        """
        prior = self.distribution(self.prior[None].float())
        return self.kl(_scale_gradient(code, beta), prior), self.kl(
            _scale_gradient(code, gamma), type_code
        )

    def bound_parameters(self) -> Iterator[nn.Parameter]:
        """Those of r and s, which only the KLs train."""
        yield self.prior
        yield from self.type_encoder.parameters()

    def sentence_noise(self, sentences: Sequence[Sequence[str]]) -> Tensor:
        """Uniform noise seeded by each sentence's text, so that no batching changes a sample."""
        parts = []
        for words in sentences:
            seed = hashlib.blake2b("\t".join(words).encode(), digest_size=8).digest()
            rng = np.random.default_rng(int.from_bytes(seed))
            parts.append(rng.random((len(words), self.size), dtype=np.float32))
        return torch.from_numpy(np.concatenate(parts)).clamp(min=2**-25)


def _scale_gradient(code: Code, factor: float) -> Code:
    def scaled(values: Tensor) -> Tensor:
        return torch.lerp(values.detach(), values, factor) if values.requires_grad else values

    return Code(scaled(code.value), None if code.scale is None else scaled(code.scale))


class Gaussian(VariationalBottleneck):
    """Continuous tags: a diagonal Gaussian in `size` dimensions."""

    def __init__(self, size: int = 256, hidden_size: int = 512, dropout: float = 0.1) -> None:
        super().__init__(size, hidden_size, dropout)

    def build(self, sizes: InputSizes) -> int:
        self.build_encoders(sizes, 2 * self.size)
        return self.size

    def distribution(self, outputs: Tensor) -> Code:
        mean, spread = outputs.chunk(2, dim=1)
        return Code(mean, softplus(spread) + 1e-4)

    def kl(self, p: Code, q: Code) -> Tensor:
        assert p.scale is not None and q.scale is not None
        ratio, gap = p.scale / q.scale, (p.value - q.value) / q.scale
        return (0.5 * (ratio * ratio + gap * gap - 1) - ratio.log()).sum(1)

    def sample(self, code: Code, uniform: Tensor) -> Tensor:
        assert code.scale is not None
        return code.value + code.scale * torch.special.ndtri(uniform)

    def for_training(self, code: Code, progress: float) -> Tensor:
        assert code.scale is not None
        return torch.addcmul(code.value, code.scale, torch.randn_like(code.value))


class Categorical(VariationalBottleneck):
    """Discrete tags: one of `size`, trained by Gumbel-softmax at a falling temperature."""

    discrete = True

    def __init__(
        self,
        size: int = 128,
        hidden_size: int = 512,
        dropout: float = 0.0,
        embedding_size: int = 128,
        start_temperature: float = 2.0,
        end_temperature: float = 0.5,
    ) -> None:
        super().__init__(size, hidden_size, dropout)
        require_at_least(1, embedding_size=embedding_size)
        require_positive(start_temperature=start_temperature, end_temperature=end_temperature)
        self.embedding_size = embedding_size
        self.start_temperature, self.end_temperature = start_temperature, end_temperature

    def build(self, sizes: InputSizes) -> int:
        self.build_encoders(sizes, self.size)
        self.embedding = nn.Parameter(torch.randn(self.size, self.embedding_size))
        return self.embedding_size

    def distribution(self, outputs: Tensor) -> Code:
        return Code(outputs.log_softmax(1))

    def kl(self, p: Code, q: Code) -> Tensor:
        return (p.value.exp() * (p.value - q.value)).sum(1)

    def expected(self, code: Code) -> Tensor:
        return code.value.exp()

    def likeliest(self, code: Code) -> Tensor:
        return one_hot(code.value.argmax(1), self.size).to(code.value.dtype)

    def sample(self, code: Code, uniform: Tensor) -> Tensor:
        return self.likeliest(Code(code.value + _gumbel(uniform)))

    def for_training(self, code: Code, progress: float) -> Tensor:
        temperature = (
            self.start_temperature * (self.end_temperature / self.start_temperature) ** progress
        )
        return ((code.value + _gumbel(torch.rand_like(code.value))) / temperature).softmax(1)

    def embed(self, tags: Tensor) -> Tensor:
        return tags @ self.embedding


def _gumbel(uniform: Tensor) -> Tensor:
    return -(-uniform.clamp(min=1e-20).log()).log()
