"""The LSTM kernels, the tag heads and the bottlenecks, against torch's own."""

import math

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA as ReferencePCA
from torch import distributions

from udlens._util.batching import chunks
from udlens.bottleneck import PCA, Bottleneck, Categorical, Clusters, Gaussian, InputSizes
from udlens.networks.dropout import dropout_mask
from udlens.networks.layout import Layout
from udlens.networks.lstm import BiLSTM, Direction, run_directions
from udlens.networks.tagger import Speller, TaggerInput, TaggerNetwork, TaggerSettings, TagHeads
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary

SIZES = InputSizes(tokens=6, types=5, upos=3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)
    weights = torch.randn_like(actual)
    for one, other in zip(
        *(torch.autograd.grad(y, inputs, weights) for y in (actual, expected)), strict=True
    ):
        torch.testing.assert_close(one, other, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("units", [1, 31, 64])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("lengths", [[1], [5, 1, 9, 5], [1 + i % 6 for i in range(75)]])
def test_the_cpu_kernel_matches_torchs_lstm(units, backward, lengths):
    direction, layout = Direction(7, units, backward), Layout.of(lengths)
    table, ids = (4 * torch.randn(11, 7)).requires_grad_(), torch.randint(11, (sum(lengths),))
    flip = (lambda x: x.flip(0)) if backward else (lambda x: x)
    expected = torch.cat(
        [flip(direction.lstm(flip(part))[0]) for part in table[ids].split(lengths)]
    )
    assert_same_with_gradients(
        run_directions([direction], [table], layout, ids)[0],
        expected,
        [table, *direction.parameters()],
    )


@pytest.mark.parametrize("width, units", [(1, 1), (7, 31), (128, 64), (129, 17)])
@pytest.mark.parametrize("lengths", [[1], [40], [1 + i % 6 for i in range(75)]])
@torch.no_grad()
def test_the_kernel_that_keeps_no_steps_matches_torchs_lstm(width, units, lengths):
    direction, inputs = Direction(width, units, False), torch.randn(sum(lengths), width)
    expected = torch.cat([direction.lstm(part)[0] for part in inputs.split(lengths)])
    (states,) = run_directions([direction], [inputs], Layout.of(lengths))
    torch.testing.assert_close(states, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("forward, backward", [(9, 0), (0, 9), (5, 12)])
@torch.no_grad()
def test_spellings_that_share_steps_end_in_their_own_states(forward, backward):
    sentences = Language().sample("train", 40)
    vocabulary = Vocabulary.of(sentences)
    forms = ["ka", "kaka", "k", "ka", "akaka", "☃", "☂ka", "a@b", *vocabulary.words]
    encoder = TaggerNetwork(vocabulary, TaggerSettings(forward, backward, 8)).eval().characters
    for form, state in zip(forms, encoder(Speller(vocabulary, forms).select()), strict=True):
        spelled = encoder.embedding(torch.tensor(vocabulary.spell(form)))
        ends = [
            d.lstm(spelled.flip(0) if d.backward else spelled)[0][-1] for d in encoder.directions
        ]
        torch.testing.assert_close(state, torch.cat(ends), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("words", [1, 1025, 3000])
@torch.no_grad()
def test_prediction_in_parts_gives_every_word_its_probabilities(words):
    vocabulary = Vocabulary.of(Language().sample("train", 20))
    network = TaggerNetwork(vocabulary, TaggerSettings(4, 4, 8, 4)).eval()
    forms = np.random.default_rng(0).choice(vocabulary.words, words).tolist()
    inputs = TaggerInput.of(vocabulary, list(chunks(forms, 50)))
    expected = network(inputs).log_probabilities
    parts = network.top_states(inputs)
    torch.testing.assert_close(torch.cat([*map(network.heads, parts)]), expected)
    assert torch.equal(torch.cat([*map(network.best, parts)]), network.heads.best(expected))


@pytest.mark.parametrize("second, best", [(0.0, 0), (1e-9, 0), (1e-3, 1), (-1e-3, 0)])
@torch.no_grad()
def test_a_near_tie_goes_as_it_does_among_the_probabilities(second, best):
    network = TaggerNetwork(Vocabulary.of(Language().sample("train", 20)), TaggerSettings()).eval()
    heads, states = network.heads, torch.randn(5, 128)
    heads.output.weight.zero_()
    heads.output.bias[: heads.sizes[0]] = -1
    heads.output.bias[:2] = torch.tensor([0, second])
    assert network.best(states)[:, 0].tolist() == [best] * 5
    assert torch.equal(network.best(states), heads.best(heads(states)))


@pytest.mark.parametrize("masked", [False, True])
def test_the_path_for_other_devices_matches_the_kernel(masked):
    direction, layout = Direction(7, 12, True), Layout.of([5, 1, 9, 5])
    inputs = torch.randn(20, 7, requires_grad=True)
    mask = dropout_mask((4, 12), 0.5, inputs) if masked else None
    expected = direction.portable(inputs[layout.backward], layout.running, mask)[
        layout.backward.argsort()
    ]
    assert_same_with_gradients(
        run_directions([direction], [inputs], layout, masks=[mask])[0],
        expected,
        [inputs, *direction.parameters()],
    )


def test_two_directions_on_two_threads_match_torchs_bilstm(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr("udlens.networks.lstm_cpu.THREAD_WORK", 0)
    lengths, lstm = [5, 1, 9, 5], BiLSTM(7, 20, 1, 0, 0)
    forward, backward = (direction.lstm for direction in lstm.directions)
    inputs = torch.randn(20, 7, requires_grad=True)
    expected = torch.cat(
        [
            torch.cat([forward(part)[0], backward(part.flip(0))[0].flip(0)], dim=1)
            for part in inputs.split(lengths)
        ]
    )
    (states,) = lstm(inputs, Layout.of(lengths))
    assert_same_with_gradients(states, expected, [inputs, *lstm.parameters()])
    with torch.no_grad():
        assert torch.equal(lstm(inputs, Layout.of(lengths))[0], states)


def test_variational_masks_stay_fixed_along_a_sentence():
    lstm = BiLSTM(40, 40, 1, 0.5, 0.5, variational=True)
    inputs = torch.randn(12, 40, requires_grad=True)
    lstm(inputs, Layout.of([12]))[0][:, :40].sum().backward()
    for silent in (inputs.grad == 0, lstm.directions[0].lstm.weight_hh_l0.grad == 0):
        assert (silent == silent[0]).all() and 8 < silent[0].sum() < 32


def test_dropout_has_its_rate_and_keeps_the_mean():
    mask = dropout_mask((999, 501), 0.33, torch.zeros(1))
    assert (mask == 0).float().mean() == pytest.approx(0.33, abs=0.005)
    assert mask.mean() == pytest.approx(1, abs=0.005)


def test_fused_heads_equal_separate_perceptrons():
    heads, states = TagHeads(8, [5, 2, 3]), torch.randn(9, 8)
    hidden = heads.hidden(states).tanh()
    parts = [slice(0, 5), slice(5, 7), slice(7, 10)]
    expected = [
        (hidden[:, p] @ heads.output.weight[p, p].t() + heads.output.bias[p]).log_softmax(1)
        for p in parts
    ]
    torch.testing.assert_close(heads(states), torch.cat(expected, dim=1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("forward, backward", [(128, 0), (0, 128), (96, 32)])
def test_each_direction_reads_only_its_own_side(forward, backward):
    vocabulary = Vocabulary.of(Language().sample("train", 20))
    network = TaggerNetwork(vocabulary, TaggerSettings(forward, backward, 8)).eval()
    one, other = network.activations(["kadobi", "kamubi"])
    assert one.shape == (6, 128)
    same = np.abs(one - other) < 1e-7
    assert same[:2, :forward].all() and same[4:, forward:].all() and not same[2:4].all(1).any()
    assert network(TaggerInput.of(vocabulary, [["ka", "do"]])).layers[0].shape == (2, 128)


def built(bottleneck):
    bottleneck.build(SIZES)
    torch.nn.init.normal_(bottleneck.prior)
    return bottleneck.eval()


def as_distribution(code):
    if code.scale is None:
        return distributions.Categorical(logits=code.value)
    return distributions.Independent(distributions.Normal(code.value, code.scale), 1)


def codes(bottleneck, words=50):
    generator = torch.Generator().manual_seed(1)
    return bottleneck.encode(
        3 * torch.randn(words, 6, generator=generator)
    ), bottleneck.encode_types(torch.randn(words, 5, generator=generator))


@pytest.mark.parametrize("kind", [Gaussian, Categorical])
def test_both_kls_match_torch_distributions(kind):
    bottleneck = built(kind(size=7, hidden_size=9))
    p, s = codes(bottleneck)
    r = bottleneck.distribution(bottleneck.prior[None])
    for actual, q in zip(bottleneck.bounds(p, s, 0.3, 0.0), (r, s), strict=True):
        torch.testing.assert_close(
            actual,
            distributions.kl_divergence(as_distribution(p), as_distribution(q)),
            atol=1e-5,
            rtol=1e-5,
        )


@pytest.mark.parametrize("kind", [Gaussian, Categorical])
def test_beta_scales_the_encoders_gradient_but_not_that_of_r_or_s(kind):
    bottleneck = built(kind(size=7, hidden_size=9))
    watched = [
        bottleneck.token_encoder.hidden.weight,
        bottleneck.prior,
        bottleneck.type_encoder.hidden.weight,
    ]

    def gradients(weight):
        return torch.autograd.grad(
            sum(bottleneck.bounds(*codes(bottleneck), weight, weight)).sum(), watched
        )

    for weight in (0.0, 0.25):
        for actual, full, factor in zip(
            gradients(weight), gradients(1.0), (weight, 1, 1), strict=True
        ):
            torch.testing.assert_close(actual, factor * full)


@pytest.mark.parametrize("kind", [Gaussian, Categorical])
def test_evaluation_samples_follow_the_distribution(kind):
    bottleneck = built(kind(size=4, hidden_size=9))
    code = bottleneck.encode(torch.randn(1, 6).expand(40_000, 6))
    samples = bottleneck.sample(code, bottleneck.sentence_noise([["a"] * 40_000]))
    torch.testing.assert_close(samples.mean(0), bottleneck.expected(code)[0], atol=0.02, rtol=0)
    if code.scale is not None:
        torch.testing.assert_close(samples.std(0), code.scale[0], atol=0.02, rtol=0)


def test_pca_matches_scikit_learn():
    points = torch.randn(300, 6) @ torch.randn(6, 6)
    points -= points.mean(0)
    pca = PCA(3)
    pca.build(SIZES)
    pca.calibrate(points.t() @ points / 300)
    expected = ReferencePCA(3).fit_transform(points.numpy())
    np.testing.assert_allclose(
        pca.encode(points).value.abs(),
        np.abs(expected) / np.sqrt(expected.var(0).mean()),
        atol=1e-3,
    )


def test_a_bottleneck_comes_back_with_its_options():
    restored = Bottleneck.restore(Categorical(5, end_temperature=0.3).describe())
    assert (type(restored), restored.size, restored.end_temperature) == (Categorical, 5, 0.3)


@torch.no_grad()
def test_a_split_without_noise_changes_nothing_and_a_merge_undoes_it():
    clusters = built(Clusters(size=6, hidden_size=9))
    clusters.split(0, 1.0, perturbation=2.0)
    clusters.split(1, 0.5, perturbation=2.0)
    p, s = codes(clusters)
    masses, bounds, paths = clusters.expected(p), clusters.bounds(p, s), dict(clusters.paths)

    new = clusters.split(1, 0.25, perturbation=0.0)
    after = clusters.expected(codes(clusters)[0])
    torch.testing.assert_close(
        after[:, [0, 1, new, 2]], masses[:, [0, 1, 1, 2]] * torch.tensor([1, 0.5, 0.5, 1])
    )
    torch.testing.assert_close(clusters.bounds(*codes(clusters)), bounds)
    # The parser sees a hard tag only through its embedding.
    assert torch.equal(clusters.embed(torch.eye(6)[new]), clusters.embed(torch.eye(6)[1]))
    assert (clusters.paths[1], clusters.paths[new]) == ("100", "101")

    clusters.merge(1, new, share=0.5)
    torch.testing.assert_close(clusters.expected(codes(clusters)[0]), masses)
    torch.testing.assert_close(clusters.bounds(*codes(clusters)), bounds)
    assert clusters.paths == paths and set(clusters.split_betas) == {"", "1"}


@torch.no_grad()
def test_merging_an_uneven_pair_keeps_its_mass():
    clusters = built(Clusters(size=4, hidden_size=9))
    clusters.split(0, 1.0, perturbation=2.0)
    new = clusters.split(0, 0.5, perturbation=0.0)
    clusters.token_encoder.output.bias[0] += math.log(4)
    before = clusters.expected(codes(clusters)[0])
    clusters.merge(0, new, share=0.8)
    torch.testing.assert_close(
        clusters.expected(codes(clusters)[0])[:, 0], before[:, 0] + before[:, new]
    )
