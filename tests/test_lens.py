"""The lens on a planted source, and its figures against independent sums."""

import copy
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import planted
import pytest
import torch
from helpers import TINY_BERT
from scipy import stats
from scipy.stats import hypergeom
from sklearn.metrics import mutual_info_score
from test_docs import python_in

from udlens import UdlensError
from udlens._util import products
from udlens.analysis import pdi
from udlens.embeddings.lookup import open_source
from udlens.heads.baselines import distance_baseline
from udlens.lens import ProbeSettings, UnitSettings, compare, probe
from udlens.networks.biaffine import distance_buckets
from udlens.probing.ablation import silenced_accuracy
from udlens.probing.directions import _Batch
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.gains import Gained
from udlens.probing.layers import Gains, LensSizes
from udlens.probing.network import LensNetwork
from udlens.probing.scores import LOGIT_SCALES, tally
from udlens.probing.selection import unit_gains
from udlens.probing.tables import layer_rows
from udlens.probing.training import Training
from udlens.probing.tuning import _with_probes
from udlens.probing.units import _rotated, unit_rows
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence, load_treebank
from udlens.treebank.generated import Language
from udlens.treebank.sampling import capped
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UPOS

TARGETS = ["tree", "upos", "misc:Coin"]


def stored(source, sentences):
    return StoredVectors(source, sentences, "residual").fill()


@pytest.fixture(scope="module")
def result(coins):
    return probe(f"planted.Planted={coins}", coins, TARGETS, control=True)


def test_the_planted_layers_are_found_and_the_others_add_nothing(result):
    rows = result.layers.set_index(["target", "layer"])
    coin, tree = rows.loc["misc:Coin"], rows.loc["tree"]
    assert coin.score[2] > 0.99 and coin.score.drop(2).between(0.42, 0.58).all()
    for column in ("information", "beyond_word"):
        assert 0.65 < coin[column][2] < math.log(2) + 0.005
        assert (coin[column].drop(2) < 0.01).all()
    assert tree.score[3] > 0.95 and tree.score[1] < 0.3 and tree.beyond_word.idxmax() == 3
    assert rows.information["upos", 0] > 0.5 > 0.02 > rows.information["upos", 1]
    # Layer 0 is the word itself. Two probes on it differ by about 0.02 nats, either way.
    assert (rows.xs(0, level="layer").beyond_word_uncut.abs() < 0.05).all()
    assert (rows.xs(1, level="layer").beyond_word < 0.02).all()
    assert (rows.information <= rows.loss_no_input).all()
    assert rows.score.between(rows.score_low, rows.score_high).all()
    assert not np.allclose(rows.control_information, rows.information)


def test_the_planted_unit_is_the_only_discovery_and_the_probe_needs_it(result):
    units = result.units.query("target == 'misc:Coin'")
    assert len(units) == 4 * planted.WIDTH
    (best,) = units.query("q_value < 0.05").itertuples()
    assert (best.layer, best.unit) == (2, planted.UNIT) and best.pdi > 0.6
    assert (best.label, best.side) in {("True", "low"), ("False", "high")}
    assert len(best.top_words.split()) == 8
    row = result.ablation.query("target == 'misc:Coin' and layer == 2").iloc[0]
    assert row.silenced == 1 and row.score_top < 0.6 < 0.9 < row.score_random
    assert len(result.plot().axes) == 9 and len(result.plot_units().axes) == 2


@pytest.fixture(scope="module")
def fitted(coins):
    treebank = load_treebank(coins)
    # Half-annotated: a word with no head stays out of the tree's figures.
    dev = [s.with_columns({HEAD: ["_", *s.column(HEAD)[1:]]}) for s in treebank.dev[:30]]
    source = open_source(f"planted.Planted={coins}", [0, 3])
    labels = labels_of(treebank.train, ["upos", "tree"])
    train, dev = (LensExamples(s, labels, stored(source, s)) for s in (treebank.train, dev))
    torch.manual_seed(0)
    network = LensNetwork(labels, LensSizes.of(source.layers, train.trained), ProbeSettings(8))
    network.calibrate(train)
    training = Training(train, seed=1, epochs=1)
    training.tune(network)
    training.run(network, range(len(train.lengths)))
    return network, train, dev


@torch.no_grad()
def test_a_trees_loss_is_its_formula_word_by_word(fitted):
    network, _, dev = fitted
    probes, total, words = network.trained, 0.0, 0
    for i, sentence in enumerate(dev.sentences):
        batch = dev.batch([i])
        outputs = probes.linear(batch.inputs.trained)[1].split(
            probes.label_sizes + probes.extra_sizes, 1
        )
        _, dependent, keys, queries, reach, as_head = outputs
        buckets = distance_buckets(len(sentence) + 1)
        prior = probes.frequencies[probes.label_sizes[0] :]
        for d, head in enumerate(sentence.heads):
            if head < 0:
                continue
            scores = reach[d, buckets[:, d + 1]] + probes.distances[buckets[:, d + 1]]
            scores[1:] += keys @ queries[d] / math.sqrt(8)
            scores[d + 1] = -math.inf
            total, words = total - scores.log_softmax(0)[head], words + 1
            if head:
                relations = prior + dependent[d] + as_head[head - 1]
                total -= relations.log_softmax(0)[batch.labels[d, 1]]
    network.logit_scale.fill_(LOGIT_SCALES.index(1.0))
    row = layer_rows(network, tally(network, dev))[-1]
    assert (row["target"], row["layer"]) == ("tree", 3)
    assert row["loss"] == pytest.approx(float(total) / words, rel=1e-4)


def test_trials_side_by_side_end_as_each_would_alone(fitted):
    network, train, dev = fitted
    linear, batch = network.trained.linear, dev.batch([0, 1, 2])
    on_units = (torch.arange(linear.tokens.size) < planted.WIDTH).float()[:, None]

    def outputs(linear):
        pilot = _with_probes(network, [linear])
        Training(train, seed=1, epochs=1, learning_rate=0.01).run(pilot, range(6))
        return linear(batch.inputs.trained).detach()

    for read in (on_units, 1 - on_units):
        own = [buffer.shape for buffer in (linear.alone_gain, linear.joint_gain, linear.again_gain)]
        trials = [
            Gains(*(torch.rand(shape) * read for shape in own), torch.rand_like(linear.word_share))
            for _ in range(2)
        ]
        alone = [copy.deepcopy(linear) for _ in trials]
        for probes, gains in zip(alone, trials, strict=True):
            probes.regularise(gains)
        together = outputs(linear.side_by_side(linear.word, trials))
        torch.testing.assert_close(together, torch.cat([*map(outputs, alone)]), atol=1e-3, rtol=0)


@torch.no_grad()
def test_evaluation_reads_the_directions_as_training_does(fitted):
    network, _, dev = fitted
    linear, vectors = copy.deepcopy(network.trained.linear), dev.batch([0, 1]).inputs.trained
    linear.rate = 0
    linear.alone_gain.uniform_()
    torch.testing.assert_close(linear.eval()(vectors), linear.train()(vectors), atol=1e-4, rtol=0)


def test_the_trees_moments_pair_each_word_with_its_head(fitted):
    network, _, dev = fitted
    vectors = torch.randn(sum(dev.lengths[:3]), 4)
    moments = _Batch(network.trained.readouts, dev, [0, 1, 2], vectors.device).moments(
        lambda _: vectors
    )
    expected = sum(
        own[word].outer(own[head - 1])
        for own, sentence in zip(vectors.split(dev.lengths[:3]), dev.sentences, strict=False)
        for word, head in enumerate(sentence.heads)
        if head > 0
    )
    torch.testing.assert_close(moments.partners, {1: expected})


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("stack", [(), (3,)])
def test_the_faster_product_has_torchs_values_and_gradients(stack, monkeypatch):
    monkeypatch.setattr(products, "_WORTHWHILE", 0)
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    left, right = (torch.randn(*stack, *shape, requires_grad=True) for shape in ((21, 9), (9, 40)))

    def results(multiply):
        found = multiply(left, right[..., :30])
        return found, torch.autograd.grad(found.sin().sum(), (left, right))

    torch.testing.assert_close(results(products.product), results(torch.matmul), atol=1e-4, rtol=0)


@pytest.mark.parametrize("worthwhile", [0, math.inf])
def test_skipping_the_gains_of_zero_changes_no_output_or_gradient(worthwhile, monkeypatch):
    monkeypatch.setattr("udlens.probing.gains._WORTHWHILE", worthwhile)
    owners, gain = torch.eye(2)[:, [0, 0, 1, 0, 0, 0]], torch.zeros(5, 20, 2)
    gain[0] = 2
    gain[1, :12, 1], gain[1, 12:18, 0] = 1, 0.5
    gain[2, 2:12] = torch.rand(10, 2) * (torch.rand(10, 2) > 0.3)
    gain[3, 18:, 1] = 1
    inputs, weights = torch.randn(5, 7, 20), torch.randn(5, 20, 6, requires_grad=True)
    found, expected = (
        (own, torch.autograd.grad(own.sin().sum(), weights))
        for own in (Gained(gain, owners)(inputs, weights), inputs @ (weights * (gain @ owners)))
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("types, bins", [(7, 16), (40, 2), (101, 16), (600, 300)])
def test_quantile_bins_go_by_scipys_middle_ranks(types, bins):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(types, 60)) * np.geomspace(0.1, 1000, 60)).round()
    expected = (2 * stats.rankdata(values, axis=0) - 1) * bins // (2 * types)
    np.testing.assert_array_equal(pdi.quantile_bins(values, bins), expected)


def test_no_input_is_the_frequencies_and_an_interval_is_as_wide_as_theory_says(fitted):
    network, train, dev = fitted
    counts, seen = tally(network, dev), Counter(train.column(UPOS))
    row = layer_rows(network, counts)[0]
    entropy = -np.mean([math.log(seen[tag] / seen.total()) for tag in dev.column(UPOS)])
    assert row["loss_no_input"] == pytest.approx(entropy, abs=0.005)
    right, words = counts.right[:, 0, 0, 0].numpy(), np.array(dev.lengths)
    error = np.sqrt(((right - row["score"] * words) ** 2).sum()) / words.sum()
    assert 1 < (row["score_high"] - row["score_low"]) / (2 * 1.96 * error) < 1.6


def test_the_distance_baseline_is_the_likeliest():
    # Two words can only point at the root or each other, so the fit is the observed odds.
    heads = np.array([2, 0] * 750 + [0, 1] * 250)
    scores, buckets = distance_baseline(heads, [2] * 1000), distance_buckets(3)
    for head, word, odds in ((2, 1, 3), (1, 2, 1 / 3)):
        assert (scores[buckets[head, word]] - scores[0]).exp() == pytest.approx(odds, rel=0.01)


@torch.no_grad()
def test_silencing_is_the_probe_run_on_the_units_means(fitted):
    network, _, dev = fitted
    units, batch = np.arange(0, planted.WIDTH, 2), dev.batch(list(range(len(dev.lengths))))
    batch.inputs.trained.tokens = batch.inputs.trained.tokens.float()
    batch.inputs.trained.tokens[:, 0, units] = network.trained.linear.tokens.mean[0, units]
    expected = network.trained.right(network(batch)[0], batch)()[0, 0].float().mean()
    intact, silenced = silenced_accuracy(network, dev, "upos", 0, units[None], [0, len(units)])[
        :, 0
    ].tolist()
    assert silenced == pytest.approx(expected) and silenced < intact


def test_noise_is_no_discovery_even_if_labels_follow_frequency(coins):
    # The mean of a frequent word's many occurrences would be steadier, and give its label away.
    forms = [f"w{i}" for i in range(120) for _ in range(3 if i % 2 else 30)]
    np.random.default_rng(0).shuffle(forms)
    sentences = [Sentence.from_words(forms[i : i + 20]) for i in range(0, len(forms), 20)]
    sentences = [s.with_misc("Rare", [int(w[1:]) % 2 for w in s.forms]) for s in sentences]
    source = open_source(f"planted.Planted={coins}", 1)
    labels = labels_of(sentences, ["misc:Rare"])
    examples = LensExamples(sentences, labels, stored(source, sentences))
    rows = unit_rows(examples, [1], "misc:Rare", UnitSettings(bins=4))
    assert rows[0]["word_types"] == 120 and min(row["q_value"] for row in rows) > 0.05
    assert np.mean([row["p_value"] for row in rows]) == pytest.approx(0.5, abs=0.15)


def test_the_shared_null_is_each_units_own():
    rng, tags = np.random.default_rng(0), ["a"] * 20 + ["b"] * 20
    values = np.column_stack([rng.normal(size=(40, 30)), rng.random((40, 30)) < 0.2])
    binned = pdi.quantile_bins(values, 2)
    scores, means, p_values = pdi.against_shared_null(binned, tags, 4000)
    for unit, bins in enumerate(binned.T):
        assert scores[unit] == pytest.approx(mutual_info_score(bins, tags), abs=1e-9)
        high, hits = int(bins.sum()), int(bins[:20].sum())
        chances = hypergeom(40, high, 20).pmf(np.arange(high + 1))
        as_far = abs(np.arange(high + 1) - high / 2) >= abs(hits - high / 2)
        assert p_values[unit] == pytest.approx(chances[as_far].sum(), abs=0.03)
    np.testing.assert_allclose(means, pdi.discriminate(binned, tags, 0).null.mean(0), rtol=0.12)


@pytest.mark.parametrize("rare", [2, 20, 38])
def test_a_perfect_unit_scores_all_whatever_its_scale(rare):
    tags = ["a"] * rare + ["b"] * (40 - rare)
    values = np.array([[3.0, -7.0] if tag == "a" else [9.0, -8.0] for tag in tags])
    with pytest.raises(UdlensError, match="quantile_bins"):
        pdi.to_bins(values, "avg_abs")
    found = pdi.discriminate(pdi.quantile_bins(values), tags, 0, 1).pdi
    np.testing.assert_allclose(found, mutual_info_score(tags, tags))


def test_every_layer_comes_from_one_pass_and_lies_in_the_order_of_the_words():
    sentences = Language().sample("train", 300)
    source, passes = open_source(TINY_BERT, [0, 1, 2]), []
    source.network.register_forward_hook(lambda *io: passes.append(len(io[2][0])))
    cached = stored(source, sentences).tokens.rows(np.arange(sum(map(len, sentences))))
    assert sum(passes) == len(sentences) and cached.shape[1:] == (3, 128)
    with torch.no_grad():
        expected = open_source(TINY_BERT, 1).token_vectors([s.forms for s in sentences])
    torch.testing.assert_close(cached[:, 1].float(), expected, atol=1e-2, rtol=0)


def test_feed_forward_units_under_a_cap_on_words(coins):
    options = {"max_words": 1500, "max_dev_words": 200, "epochs": 1}
    found = probe(TINY_BERT, coins, ["upos"], stream="feed_forward", **options)
    assert found.layers.layer.tolist() == [1, 2] and len(found.units) == 2 * 512
    sentences = load_treebank(coins).train
    sample = capped(sentences, 1500)
    assert 1450 < sum(map(len, sample)) <= 1500 and sample != sentences[: len(sample)]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"targets": ["upos", "upos"]}, "each only once"),
        ({"targets": ["pos"]}, "no target 'pos'"),
        ({"targets": ["feats:Cas"]}, "has Cas in FEATS, which has Case, "),
        ({"layers": [4]}, "0 to 3"),
        ({"stream": "feed_forward"}, "no feed-forward blocks"),
        ({"max_words": 0}, "max_words is 0"),
    ],
)
def test_mistakes_are_refused(options, cause, coins):
    with pytest.raises(UdlensError, match=cause):
        probe(f"planted.Planted={coins}", coins, **options)


@pytest.mark.brief
def test_the_docs_notebook(treebank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = python_in("lens.md").replace("FacebookAI/xlm-roberta-base", TINY_BERT)
    names = {}
    exec(code.replace('"Hungarian-Szeged"', repr(str(treebank))), names)
    assert len(names["best"]) == 3 and (tmp_path / "layers.png").exists()
    exec(python_in("encoders.md", "Options"), names)
    assert names["vectors"].shape == (3, 256)


def test_feats_are_probed_as_written_even_with_identifiers():
    cells = [f"Id={number}" for number in range(600)]
    sentences = [Sentence.from_words(["a"]).with_columns({FEATS: [cell]}) for cell in cells]
    assert labels_of(sentences, ["feats"]) == {"feats": sorted(cells)}


def test_units_of_noise_cost_a_layer_next_to_nothing(coins):
    source = open_source(f"planted.Planted={coins}")
    source.network  # noqa: B018

    def padded(words):
        """Layer 1 has the tree under some noise, and layer 2 has 400 units of noise beside that."""
        if tuple(words) not in source.gold:
            return torch.nn.functional.pad(source.type_vectors(words), (0, 400)).expand(3, -1, -1)
        tree = source.layer(words, 3) + 0.7 * source.layer(words, 1)
        noise = planted.code(f"wide {words}", (len(words), 400))
        layers = [(source.layer(words, 0), 0 * noise), (tree, 0 * noise), (tree, noise)]
        return torch.stack([torch.cat(parts, 1) for parts in layers])

    options = {"layers": [1, 2], "max_words": 2500, "max_test_words": 0}
    tuned, alike = (
        probe(padded, coins, ["tree"], probes=ProbeSettings(tuning_words=n), **options).layers
        for n in (2500, 0)
    )
    for column in ("score", "beyond_word"):
        cost, old_cost = (rows[column][0] - rows[column][1] for rows in (tuned, alike))
        assert old_cost > 0.1 and cost < old_cost / 2
    assert tuned.units_read[1] < 60 and alike.units_read[1] == 448


def test_units_are_selected_as_by_scipys_analysis_of_variance():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 4, (1500, 1))
    values = rng.normal(size=(1500, 1, 60)) + (labels == 2)[..., None] * np.linspace(0, 1, 60) ** 6
    blocks, layers = np.split(np.arange(1500), [1000]), torch.from_numpy(values).transpose(0, 1)
    gains = unit_gains(lambda ids: layers[:, ids], blocks, labels)[0, :, 0]
    p_values = stats.f_oneway(*(values[labels[:, 0] == n, 0] for n in range(4))).pvalue
    assert ((gains > 0).numpy() == (stats.false_discovery_control(p_values) <= 0.05)).all()
    assert 5 < gains.count_nonzero() < 30 and gains.square().mean().item() == pytest.approx(1)


def test_noise_adds_nothing_and_takes_nothing_from_the_word(result):
    noise = result.layers.query("layer == 1")
    assert noise.beyond_word_uncut.between(-0.08, 0.02).all()
    gaps = result.layers.loss_word_alone - result.layers.loss_with_word
    np.testing.assert_allclose(result.layers.beyond_word_uncut, gaps, atol=1e-9)


def test_test_is_scored_at_the_layer_that_dev_chose_and_by_relation(result, coins):
    assert result.test_layers.best.tolist() == result.layers.best.tolist()
    assert (result.test_layers.score != result.layers.score).any()
    test, relations = load_treebank(coins).test, result.test_relations
    gold = Counter(label.partition(":")[0] for s in test for label in s.column(DEPREL))
    assert dict(relations.query("best == 1")[["relation", "words"]].values) == gold
    right = (relations.score * relations.words).groupby(relations.layer).sum()
    tree = result.test_layers.query("target == 'tree'")
    np.testing.assert_allclose(right / gold.total(), tree.score)
    same = compare(result, result, measure="beyond_word")
    assert (same.difference == 0).all()
    uncut = result.test_layers.beyond_word_uncut
    np.testing.assert_allclose(same.query("at == 'layer'").value, uncut, atol=1e-5)


def test_a_planted_unit_is_counted_once_and_more_often_on_random_axes(result, coins):
    counts = result.unit_counts.query("target == 'misc:Coin'").set_index("layer")
    assert counts.significant.tolist() == [0, 0, 1, 0] and (counts.units == planted.WIDTH).all()
    assert counts.significant_rotated[2] > 20 > counts.significant_rotated.drop(2).sum()
    train, source = (
        load_treebank(coins).train,
        open_source(f"planted.Planted={coins}", [0, 1, 2, 3]),
    )
    untrained = LensExamples(train, labels_of(train, ["upos"]), stored(source.randomised(), train))
    found = [
        u
        for u in unit_rows(untrained, [0, 1, 2, 3], "upos", UnitSettings())
        if u["q_value"] <= 0.05
    ]
    upos = result.unit_counts.query("target == 'upos'")
    assert upos.significant_control.sum() == len(found) != upos.significant.sum()


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_a_rotation_keeps_all_lengths_and_angles(shape):
    values = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    turned = next(_rotated([torch.from_numpy(values)])).numpy()
    np.testing.assert_allclose(turned @ turned.T, values @ values.T, atol=1e-4)
    assert turned.shape == shape and not np.allclose(abs(turned), abs(values), atol=0.1)


def test_probe_reads_as_it_is_told_and_leaves_a_blind_test_out(coins):
    treebank = load_treebank(coins)
    blind = [s.with_columns({UPOS: ["_"] * len(s)}) for s in treebank.test]
    treebank = replace(treebank, train=treebank.train[:40], dev=treebank.dev[:10], test=blind)
    options = {"layers": [1], "epochs": 1, "probes": ProbeSettings(tuning_words=0)}
    reading = {"pooling": "first", "as_written": False, "precision": "bf16"}
    given, opened, usual = (
        probe(model, treebank, ["upos"], **options, **own)
        for model, own in (
            (TINY_BERT, reading),
            (open_source(TINY_BERT, **reading), {}),
            (TINY_BERT, {}),
        )
    )
    assert given.layers.equals(opened.layers) and not given.layers.equals(usual.layers)
    assert given.test_layers.empty


@pytest.mark.parametrize(
    ("name", "wide", "expected"),
    [("AMD", True, True), ("AMD", False, False), ("Intel", True, False)],
)
def test_onednn_is_only_for_where_mkl_leaves_avx512_unused(monkeypatch, name, wide, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, "avx512_f": wide})
    assert products.prefers_onednn.__wrapped__() == (expected and torch.backends.mkl.is_available())
