"""The variational bottlenecks of Li and Eisner (2019): p(t|x), the prior r(t), and s(t|type)."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad, softplus

from udlens._util.errors import UdlensError, require_at_least, require_fraction, require_positive
from udlens.bottleneck.base import Bottleneck, Code, InputSizes
from udlens.bottleneck.gates import Gates
from udlens.bottleneck.mixture import Mixture, sampled_kl
from udlens.networks.perceptron import Perceptron

#: A prior with many parts must keep up with the tags, which a whole network moves.
PRIOR_SPEED = 5
_LEAST_NOISE = 2**-25


class VariationalBottleneck(Bottleneck):
    """A bottleneck with stochastic tags, whose information is bounded by two KLs."""

    def __init__(self, size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        require_at_least(1, size=size, hidden_size=hidden_size)
        require_fraction(dropout=dropout)
        self.size, self.hidden_size, self.rate = size, hidden_size, dropout

    @property
    def samples_kl(self) -> bool:
        """Whether `kl` is an estimate, which reads its first code's noise."""
        return False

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

    def for_training(self, code: Code, progress: float) -> Tensor:
        tags = self.sample(code, self.fresh_noise(code))
        if code.value.requires_grad and not tags.requires_grad:
            raise UdlensError(
                f"{type(self).__name__}.sample has no gradient, so its encoder could not learn; "
                "give the class a for_training method that draws a differentiable tag"
            )
        return tags

    def encode(self, words: Tensor) -> Code:
        return self.distribution(self.token_encoder(words))

    def encode_types(self, types: Tensor) -> Code:
        return self.distribution(self.type_encoder(types))

    def table(self, name: str) -> Tensor:
        """One of the module's own parameters as it is in force, which a curve moves with beta."""
        return self.get_parameter(name)

    def marginal(self) -> Code:
        """r(t), as a code with one row."""
        return self.distribution(self.table("prior")[None].float())

    def bounds(
        self, code: Code, type_code: Code, beta: float = 1.0, gamma: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """KL(p || r) and KL(p || s) for each word.

        Their gradients reach p scaled by `beta` and `gamma`, and reach r and s in full.
        """
        rate = self.kl(_scale_gradient(code, beta), self.marginal())
        return rate, self.kl(_scale_gradient(code, gamma), type_code)

    def _fast_priors(self) -> list[nn.Parameter]:
        """The priors' parameters, where they have many parts and so learn at `PRIOR_SPEED`."""
        return []

    def bound_parameters(self) -> Iterator[nn.Parameter]:
        """Those of r and s, which only the KLs train."""
        yield from self._fast_priors() or [self.prior]
        yield from self.type_encoder.parameters()

    def bound_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        if not (fast := self._fast_priors()):
            return [{"params": list(self.bound_parameters())}]
        return [
            {"params": list(self.type_encoder.parameters())},
            {"params": fast, "lr": PRIOR_SPEED * learning_rate, "weight_decay": 0.0},
        ]

    def each_setting(self) -> Iterator[int]:
        """Turn to each setting at which r and s must hold, and number it. A curve has several."""
        yield 0

    def favour_type_encoder(self) -> None:
        """Have s give what its encoder does, where it could also draw on other parts."""

    def penalty(self) -> Tensor | float:
        """What training adds to each word's loss, beside the objective."""
        return 0.0

    def fresh_noise(self, code: Code) -> Tensor:
        """Uniform noise from torch's own stream."""
        uniform = torch.rand(len(code.value), self.size, device=code.value.device)
        return uniform.clamp(min=_LEAST_NOISE)

    def sentence_noise(self, sentences: Sequence[Sequence[str]], seed: int = 0) -> Tensor:
        """Uniform noise seeded by each sentence's text, so that no batching changes a sample."""
        parts = []
        for words in sentences:
            text = hashlib.blake2b("\t".join(words).encode(), digest_size=8).digest()
            rng = np.random.default_rng(int.from_bytes(text) + (seed << 64))
            parts.append(rng.random((len(words), self.size), dtype=np.float32))
        return torch.from_numpy(np.concatenate(parts)).clamp(min=_LEAST_NOISE)


def _scale_gradient(code: Code, factor: float) -> Code:
    if factor == 1:
        return code

    def scaled(values: Tensor) -> Tensor:
        return torch.lerp(values.detach(), values, factor) if values.requires_grad else values

    return Code(scaled(code.value), None if code.scale is None else scaled(code.scale), code.noise)


class Gaussian(VariationalBottleneck):
    """Continuous tags: a diagonal Gaussian in `size` dimensions.

    Args:
        components: Above 1, r is a learned mixture of so many Gaussians. So is s, with weights
            that depend on the type, and with one more Gaussian that is the type's own.
        embedding_size: The width to which a learned linear map takes a tag, for the heads to
            read. Unset: they read the tag itself.
        gated: Learn a gate for each dimension, which shuts those that the rate cannot pay for.
            Left open, each wastes a little of the rate, and feeds the heads pure noise.
    """

    def __init__(
        self,
        size: int = 256,
        hidden_size: int = 512,
        dropout: float = 0.1,
        components: int = 1,
        embedding_size: int | None = None,
        gated: bool = False,
    ) -> None:
        super().__init__(size, hidden_size, dropout)
        require_at_least(1, components=components, embedding_size=embedding_size)
        self.components, self.embedding_size = components, embedding_size
        self.gates = Gates(size) if gated else None

    @property
    def samples_kl(self) -> bool:
        return self.components > 1

    def build(self, sizes: InputSizes) -> int:
        self.build_encoders(sizes, 2 * self.size)
        if self.components > 1:
            # A row for each component: its mean, its spread and its logit.
            rows = torch.zeros(self.components, 2 * self.size + 1)
            rows[:, : self.size].normal_(std=self.size**-0.5)
            self.prior, self.type_prior = nn.Parameter(rows), nn.Parameter(rows.clone())
            outputs = 2 * self.size + self.components + 1
            self.type_encoder.output = nn.Linear(self.hidden_size, outputs)
        if self.embedding_size is None:
            return self.size
        self.embedding = nn.Parameter(torch.randn(self.size, self.embedding_size) * self.size**-0.5)
        return self.embedding_size

    def penalty(self) -> Tensor | float:
        return self.gates.price() if self.gates else 0.0

    def _gated(self, outputs: Tensor, moves_gates: bool = False) -> Code:
        """r and s pass the gates as p does, but only p may move them."""
        if self.gates:
            openness = self.gates().repeat(2)
            outputs = outputs * (openness if moves_gates else openness.detach())
        return self.distribution(outputs)

    def encode(self, words: Tensor) -> Code:
        return self._gated(self.token_encoder(words), moves_gates=True)

    def embed(self, tags: Tensor) -> Tensor:
        if self.gates:
            tags = tags * self.gates()
        return tags if self.embedding_size is None else tags @ self.table("embedding")

    def marginal(self) -> Code:
        rows = self.table("prior").float()
        if self.components == 1:
            return self._gated(rows[None])
        return Mixture.of(rows[None, :, -1], self._gated(rows[:, :-1]))

    def encode_types(self, types: Tensor) -> Code:
        if self.components == 1:
            return self._gated(self.type_encoder(types))
        own, logits = self.type_encoder(types).split([2 * self.size, self.components + 1], dim=1)
        rows = self.table("type_prior").float()
        logits = logits + pad(rows[:, -1], (0, 1))
        return Mixture.of(logits, self._gated(rows[:, :-1]), self._gated(own))

    def _fast_priors(self) -> list[nn.Parameter]:
        return [self.prior, self.type_prior] if self.components > 1 else []

    @torch.no_grad()
    def favour_type_encoder(self) -> None:
        if self.components > 1:  # nearly all the weight goes to the type's own Gaussian
            self.type_encoder.output.bias[-1] = self.type_prior[:, -1].logsumexp(0) + 4

    def distribution(self, outputs: Tensor) -> Code:
        mean, spread = outputs.chunk(2, dim=1)
        return Code(mean, softplus(spread) + 1e-4)

    def kl(self, p: Code, q: Code) -> Tensor:
        if isinstance(q, Mixture):
            return sampled_kl(p, q)
        assert p.scale is not None
        assert q.scale is not None
        ratio, gap = p.scale / q.scale, (p.value - q.value) / q.scale
        return (0.5 * (ratio * ratio + gap * gap - 1) - ratio.log()).sum(1)

    def sample(self, code: Code, uniform: Tensor) -> Tensor:
        assert code.scale is not None
        return code.value + code.scale * torch.special.ndtri(uniform)

    def for_training(self, code: Code, progress: float) -> Tensor:
        assert code.scale is not None
        return torch.addcmul(code.value, code.scale, torch.randn_like(code.value))


class Categorical(VariationalBottleneck):
    """Discrete tags: one of `size`, trained by Gumbel-softmax at a falling temperature.

    Args:
        hard_share: The last share of training in which the heads read one hard tag, as in
            evaluation, and only the gradient is soft. A soft tag carries more than the KL pays for.
    """

    discrete = True

    def __init__(
        self,
        size: int = 128,
        hidden_size: int = 512,
        dropout: float = 0.0,
        embedding_size: int = 128,
        start_temperature: float = 2.0,
        end_temperature: float = 0.5,
        hard_share: float = 0.0,
    ) -> None:
        super().__init__(size, hidden_size, dropout)
        require_at_least(1, embedding_size=embedding_size)
        require_positive(start_temperature=start_temperature, end_temperature=end_temperature)
        require_fraction(hard_share=hard_share)
        self.embedding_size, self.hard_share = embedding_size, hard_share
        self.start_temperature, self.end_temperature = start_temperature, end_temperature

    def build(self, sizes: InputSizes) -> int:
        self.build_encoders(sizes, self.size)
        self.embedding = nn.Parameter(torch.randn(self.size, self.embedding_size))
        return self.embedding_size

    def distribution(self, outputs: Tensor) -> Code:
        return Code(outputs.log_softmax(1))

    def kl(self, p: Code, q: Code) -> Tensor:
        return (p.value.exp() * (p.value - q.value)).sum(1)

    @property
    def scheduled(self) -> bool:
        return self.start_temperature != self.end_temperature

    def expected(self, code: Code) -> Tensor:
        return code.value.exp()

    def likeliest(self, code: Code) -> Tensor:
        return one_hot(code.value.argmax(1), self.size).to(code.value.dtype)

    def sample(self, code: Code, uniform: Tensor) -> Tensor:
        return self.likeliest(Code(code.value + _gumbel(uniform)))

    def for_training(self, code: Code, progress: float) -> Tensor:
        fall = self.end_temperature / self.start_temperature
        temperature = self.start_temperature * fall**progress
        noisy = code.value + _gumbel(torch.rand_like(code.value))
        soft = (noisy / temperature).softmax(1)
        if progress <= 1 - self.hard_share:
            return soft
        return self.likeliest(Code(noisy)) + (soft - soft.detach())

    def embed(self, tags: Tensor) -> Tensor:
        return tags @ self.table("embedding")


def _gumbel(uniform: Tensor) -> Tensor:
    return -(-uniform.clamp(min=1e-20).log()).log()
