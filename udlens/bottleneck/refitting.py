"""Tightening `i_xt` and `i_context` once p(t|x) is frozen.

Any r and s give upper bounds, so they may be fitted anew without touching a tag. In training they
chase an encoder that moves and that dropout blurs, and so they end wider than they need be.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice

import torch
from torch import Tensor, nn

from udlens._util.fitting import Best, assign, eval_mode, falling_over, fit, trainable
from udlens._util.precision import full_precision
from udlens._util.transfers import to_device
from udlens.bottleneck.base import Code
from udlens.bottleneck.mixture import select_rows
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.variational import VariationalBottleneck
from udlens.data.examples import ParserExamples

MAX_WORDS = 20_000
_STEP_WORDS = 512
_ROUNDS = 6
_PRIOR_LEARNING_RATE = 0.02
_ENCODER_LEARNING_RATE = 0.001


@dataclass
class _Words:
    """What the frozen encoder makes of a sample of words."""

    #: For each of the bottleneck's `each_setting`.
    codes: list[Code]
    #: [word, hidden unit]: p's hidden layer before its tanh.
    hidden: Tensor
    types: Tensor  # [word, feature], standardised
    noise: Tensor  # [word, size], as evaluation draws it

    def __len__(self) -> int:
        return len(self.types)

    def bounds(
        self, bottleneck: VariationalBottleneck, setting: int, rows: Tensor, noise: Tensor
    ) -> Tensor:
        """[2]: the two mean KLs over `rows`. The bottleneck must be at that setting."""
        code = select_rows(self.codes[setting], rows)
        code.noise = noise
        type_code = bottleneck.encode_types(self.types[rows])
        return torch.stack(bottleneck.bounds(code, type_code)).mean(1)

    @torch.no_grad()
    def score(self, bottleneck: VariationalBottleneck) -> Tensor:
        """[2]: the same over all words. A curve's settings take the words in turn."""
        everything, sums = torch.arange(len(self), device=self.types.device), []
        for setting in bottleneck.each_setting():
            for rows in everything[setting :: len(self.codes)].split(4 * _STEP_WORDS):
                if len(rows):
                    means = self.bounds(bottleneck, setting, rows, self.noise[rows])
                    sums.append(len(rows) * means)
        return torch.stack(sums).sum(0) / len(self)


def refit_bounds(
    network: ParserNetwork, train_examples: ParserExamples, dev_examples: ParserExamples
) -> None:
    """Refit r and s in place on train, each keeping the state that was best on dev.

    At most `MAX_WORDS` of each split are read. The result is the same at every call, and torch's
    random stream is left alone. A bottleneck with no bounds is left as it is.
    """
    if (bottleneck := network.variational) is None:
        return
    with trainable(), full_precision(network.device):
        with eval_mode(network):
            train, dev = (_encode(network, bottleneck, e) for e in (train_examples, dev_examples))
            # A copy, which an optimiser's gradients and DDP's hooks know nothing of.
            fitted = copy.deepcopy(bottleneck)
        _fit(fitted, train, dev)
    with torch.inference_mode():
        assign(bottleneck.bound_parameters(), fitted.bound_parameters())


@torch.no_grad()
def _encode(
    network: ParserNetwork, bottleneck: VariationalBottleneck, examples: ParserExamples
) -> _Words:
    codes: dict[int, list[Code]] = defaultdict(list)
    hidden, types, noise = [], [], []
    for batch in examples.sample(MAX_WORDS):
        inputs = batch.inputs.to(network.device)
        assert inputs.types is not None
        vectors = network.vectors(inputs)
        for setting in bottleneck.each_setting():
            codes[setting].append(bottleneck.encode(vectors))
        hidden.append(bottleneck.token_encoder.hidden(vectors))
        types.append(network.types(inputs.types)[inputs.form_ids])
        noise.append(to_device(bottleneck.sentence_noise(inputs.sentences), network.device))
    return _Words([*map(_join, codes.values())], *map(torch.cat, (hidden, types, noise)))


def _join(codes: Sequence[Code]) -> Code:
    scales = [code.scale for code in codes if code.scale is not None]
    return Code(torch.cat([code.value for code in codes]), torch.cat(scales) if scales else None)


def _fit(bottleneck: VariationalBottleneck, train: _Words, dev: _Words) -> None:
    parameters = list(bottleneck.requires_grad_(False).bound_parameters())
    for parameter in parameters:
        parameter.requires_grad_()
    names = {p: name for name, p in bottleneck.named_parameters()}
    of_s = [p for p in parameters if "type_" in names[p]]
    best_r, best_s = Best([p for p in parameters if "type_" not in names[p]]), Best(of_s)

    def check() -> None:
        rate, context = dev.score(bottleneck)
        best_r.note(rate)
        best_s.note(context)

    check()
    _imitate_token_encoder(bottleneck, train)
    check()
    best_s.restore()

    encoder = list(bottleneck.type_encoder.parameters())
    priors = [p for p in parameters if not names[p].startswith("type_encoder.")]
    groups: list[dict] = [{"params": priors, "lr": _PRIOR_LEARNING_RATE}, {"params": encoder}]
    optimizer = torch.optim.Adam(groups, _ENCODER_LEARNING_RATE)
    steps = max(10, len(train) // _STEP_WORDS)
    draws = _draws(train)
    settings = chain.from_iterable(bottleneck.each_setting() for _ in count())

    def loss(setting: int) -> Tensor:
        return train.bounds(bottleneck, setting, *next(draws)).sum()

    rounds = (islice(settings, steps) for _ in range(_ROUNDS))
    fit(optimizer, loss, rounds, falling_over(_ROUNDS * steps), after_epoch=check)
    best_r.restore()
    best_s.restore()


def _draws(words: _Words) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled rows without end, each time with the noise of other rows."""
    generator = torch.Generator().manual_seed(0)
    while True:
        rows, others = (torch.randperm(len(words), generator=generator) for _ in range(2))
        pairs = to_device(torch.stack([rows, others]), words.types.device)
        for part in pairs.tensor_split(math.ceil(len(words) / _STEP_WORDS), dim=1):
            yield part[0], words.noise[part[1]]


@torch.no_grad()
def _imitate_token_encoder(bottleneck: VariationalBottleneck, train: _Words) -> None:
    """Make s into p, fed the best linear guess of a token's vector from its type's.

    Where vectors hold no context, the guess is exact for unseen types too, and s equals p.
    """
    inputs = nn.functional.pad(train.types, (0, 1), value=1.0)
    gram = (inputs.t() @ inputs).double()
    gram.diagonal().add_(1e-5 * len(train))
    solution = torch.linalg.solve(gram, (inputs.t() @ train.hidden).double())
    s, p = bottleneck.type_encoder, bottleneck.token_encoder
    s.hidden.weight.copy_(solution[:-1].t())
    s.hidden.bias.copy_(solution[-1])
    for name, weights in p.named_parameters():
        if not name.startswith("hidden."):  # s may have more outputs than p
            s.get_parameter(name).zero_()[tuple(map(slice, weights.shape))] = weights
    bottleneck.favour_type_encoder()
