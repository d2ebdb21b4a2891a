"""Mixture priors against torch's distributions, and the refitting of r and s."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import distributions

from udlens._util.errors import UdlensError
from udlens.bottleneck import Categorical, Clusters, Gaussian, InputSizes, VariationalBottleneck
from udlens.bottleneck.mixture import select_rows
from udlens.bottleneck.network import ParserNetwork
from udlens.bottleneck.refitting import refit_bounds
from udlens.data.examples import ParserExamples
from udlens.embeddings.source import EmbeddingSource
from udlens.heads import TreeHead
from udlens.networks.biaffine import ParserSettings
from udlens.store.vectors import StoredVectors
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary

SIZES = InputSizes(tokens=12, types=12, upos=3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def as_torch(mixture, row):
    means, scales = mixture.shared.value, mixture.shared.scale
    if mixture.own is not None:
        means = torch.cat([means, mixture.own.value[row, None]])
        scales = torch.cat([scales, mixture.own.scale[row, None]])
    return distributions.MixtureSameFamily(
        distributions.Categorical(logits=mixture.log_weights[row]),
        distributions.Independent(distributions.Normal(means, scales), 1),
    )


@torch.no_grad()
def test_the_kls_to_mixtures_match_numerical_integration():
    bottleneck = Gaussian(size=2, hidden_size=9, components=5)
    bottleneck.build(SIZES)
    bottleneck.eval()
    bottleneck.prior.normal_(), bottleneck.type_prior.normal_()
    copies = torch.ones(100_000, dtype=torch.long)
    p = select_rows(bottleneck.encode(3 * torch.randn(2, 12)), copies)
    s = bottleneck.encode_types(3 * torch.randn(2, 12))
    axis = torch.arange(-8, 8, 0.02)
    grid = torch.cartesian_prod(axis, axis)
    log_p = distributions.Normal(p.value[0], p.scale[0]).log_prob(grid).sum(1)
    oracles = as_torch(bottleneck.marginal(), 0), as_torch(s, 1)
    for estimates, q in zip(bottleneck.bounds(p, select_rows(s, copies)), oracles, strict=True):
        exact = (log_p.exp() * (log_p - q.log_prob(grid))).sum() * 0.02**2
        assert exact > 0.1 and abs(estimates.mean() - exact) < 0.015
    torch.testing.assert_close((s.value[1], s.scale[1]), (oracles[1].mean, oracles[1].stddev))

    p.noise = bottleneck.sentence_noise([["a"] * len(copies)])
    assert all(map(torch.equal, *(bottleneck.bounds(p, select_rows(s, copies)) for _ in range(2))))


@pytest.mark.parametrize("components", [1, 4])
def test_the_optimiser_groups_hold_each_parameter_of_r_and_s_once(components):
    bottleneck = Gaussian(4, 8, components=components)
    bottleneck.build(SIZES)
    grouped = [id(p) for group in bottleneck.bound_groups(0.1) for p in group["params"]]
    others = [p for n, p in bottleneck.named_parameters() if not n.startswith("token_encoder")]
    assert sorted(grouped) == sorted(map(id, others))


def test_a_users_bottleneck_trains_on_samples_or_is_refused():
    class Continuous(Gaussian):
        for_training = VariationalBottleneck.for_training

    class Discrete(Categorical):
        for_training = VariationalBottleneck.for_training

    continuous, discrete, words = Continuous(4, 8, 0.0), Discrete(4, 8), torch.randn(5000, 12)
    continuous.build(SIZES), discrete.build(SIZES)
    code = continuous.encode(words)
    noise = (continuous.for_training(code, 0.5) - code.value) / code.scale
    assert noise.requires_grad and noise.std().item() == pytest.approx(1, abs=0.03)
    with pytest.raises(UdlensError, match=r"Discrete\.sample has no gradient.*for_training"):
        discrete.for_training(discrete.encode(words), 0.5)


class Spelling(EmbeddingSource):
    """A token's vector is a linear map of its type's, plus that of the word before in layer 1."""

    def identify(self):
        return "spelling", 1

    def load(self):
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Embedding(256, 12), torch.nn.Linear(12, 12))

    def type_vectors(self, words):
        return torch.stack([self.network[0].weight[list(w.encode())].mean(0) for w in words])

    def token_vectors(self, sentences):
        vectors = self.network[1](self.type_vectors([w for words in sentences for w in words]))
        return vectors + self.layers[0] * vectors.roll(1, 0)


def untrained(bottleneck, layer):
    language = Language("suffixing-agglutinative")
    splits = language.sample("train", 200), language.sample("dev", 60)
    vocabulary, source = Vocabulary.of(splits[0]), Spelling("spelling", layer)
    train, dev = (ParserExamples(s, vocabulary, StoredVectors(source, s).fill()) for s in splits)
    heads = [TreeHead.of(vocabulary)]
    network = ParserNetwork(vocabulary, SIZES, bottleneck, ParserSettings(4, 1, 4, 4), heads)
    network.calibrate(train.vectors)
    with torch.no_grad():
        bottleneck.token_encoder.output.weight.mul_(5)
        if isinstance(bottleneck, Clusters):
            bottleneck.split(0, 1.0, perturbation=5.0)
    return network, train, dev


@torch.no_grad()
def measured(network, examples):
    inputs = examples.batch(list(range(len(examples.lengths)))).inputs
    bottleneck = network.eval().bottleneck
    code = replace(network.encode(inputs), noise=bottleneck.sentence_noise(inputs.sentences))
    return torch.stack(bottleneck.bounds(code, network.encode_types(inputs))).mean(1)


KINDS = {
    "one Gaussian": lambda: Gaussian(6, 16),
    "mixture": lambda: Gaussian(6, 16, components=8),
    "discrete": lambda: Categorical(6, 16),
    "clusters": lambda: Clusters(6, 16),
}


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_with_no_context_give_next_to_no_contextual_information(kind):
    network, train, dev = untrained(KINDS[kind](), layer=0)
    before = measured(network, dev)
    refit_bounds(network, train, dev)
    rate, context = measured(network, dev)
    assert before[1] > 0.5 * before[0]
    assert 0.1 < rate <= before[0] and -0.01 < context < 0.1 * rate


@pytest.mark.parametrize("kind", ["mixture", "discrete"])
def test_a_refit_is_repeatable_only_tightens_and_touches_nothing_else(kind):
    network, train, dev = untrained(KINDS[kind](), layer=1)
    before, original, twin = measured(network, dev), copy.deepcopy(network), copy.deepcopy(network)
    stream = torch.get_rng_state()
    refit_bounds(network.train(), train, dev)
    assert network.training and torch.equal(stream, torch.get_rng_state())
    with torch.inference_mode():
        refit_bounds(twin, train, dev)
    torch.testing.assert_close(twin.state_dict(), network.state_dict(), atol=0, rtol=0)

    after = measured(network, dev)
    assert (after < before).all() and after[1] > 0.1 * after[0]
    bound = set(map(id, network.bottleneck.bound_parameters()))
    for new, old in zip(network.parameters(), original.parameters(), strict=True):
        assert new.grad is None and (id(new) in bound or torch.equal(new, old))
    refit_bounds(network, train, dev)
    assert (measured(network, dev) <= after + 1e-5).all()
