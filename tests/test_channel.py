"""The channel: its closed form against theory, a planted model, and plain transformers."""

import logging
import math
from types import SimpleNamespace

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from architectures import tiny_model
from helpers import refusal, shared, summary, udlens, write_conllu
from scipy.optimize import brentq
from scipy.stats import norm
from test_circuits import STEMS, opened, written
from test_language_models import with_mask

from udlens import UdlensError
from udlens.channel.curves import Curve, least_rate
from udlens.channel.fitting import moments_of
from udlens.channel.gaussian import Directions, root_of, with_variance
from udlens.channel.planning import plan
from udlens.channel.sending import Sender
from udlens.channel.through import Words
from udlens.lens import ChannelSettings, channel
from udlens.lens import pairs as mine
from udlens.lens.given import contrast_inputs, given_pairs
from udlens.usage.locating import differing, locate

RATES = [0.05, 0.25, 1, 4, 64]
BOTH = ["nsubj_Number", "nsubj_Gender"]


def gaussian_source(variances, weights, count=200_000):
    """With Σ and F that share no axes, and Σ^½ F Σ^½ of the eigenvalues variances × weights."""
    rng = np.random.default_rng(0)
    mixing = torch.from_numpy(rng.standard_normal((len(variances),) * 2))
    source, unmixing = mixing * torch.tensor(variances).sqrt(), mixing.inverse()
    loss = unmixing.T * torch.tensor(weights) @ unmixing
    vectors, noise = torch.from_numpy(rng.standard_normal((2, count, len(variances))))
    directions = Directions.of(torch.linalg.cholesky(source @ source.T), loss)
    return directions, loss.float(), (vectors @ source.T).float(), noise.float()


def test_on_a_gaussian_source_the_curve_is_the_rate_distortion_function():
    directions, loss, vectors, noise = gaussian_source([4.0, 1, 9, 0.25], [4.0, 4, 1 / 9, 1])
    # The eigenvalues are 16, 4, 1 and 0.25. The level θ costs Σ ½ ln(λ / θ), and loses Σ min(λ, θ).
    known = {0: 21.25, math.log(2) / 2: 13.25, math.log(4): 5.25, math.log(32 * 8 * 2) / 2: 1.75}
    known[math.log(16 * 4 * 1 * 0.25 / 0.01**4) / 2] = 0.04
    for made, distortion in zip(directions.at([*known], vectors), known.values(), strict=True):
        errors = made.decode(made.encode(vectors, noise)) - vectors
        assert ((errors @ loss) * errors).sum(1).mean() == pytest.approx(distortion, rel=0.015)


def test_the_rate_is_the_code_s_kl_whatever_the_vectors_are():
    directions, _, vectors, _ = gaussian_source([4.0, 1, 9], [4.0, 4, 1], 500)
    strange = vectors**3 / 50 + 2
    for rate, made in zip([0.3, 7], directions.at([0.3, 7], strange), strict=True):
        spread = made.mixer.T @ made.mixer
        code = torch.distributions.MultivariateNormal(strange @ made.encoder, spread)
        prior = torch.distributions.MultivariateNormal(torch.zeros(made.size), torch.eye(made.size))
        assert torch.distributions.kl_divergence(code, prior).mean() == pytest.approx(rate, 1e-3)


def test_massive_activations_cost_the_other_units_nothing():
    vectors, noise = torch.randn(2, 20_000, 16, generator=torch.Generator().manual_seed(0))
    vectors[::20, :2] += torch.tensor([12_000, -9000])
    vectors -= vectors.mean(0)
    root, fisher = root_of(vectors.T @ vectors / len(vectors), 0), torch.eye(16)[5].diag()
    (made,) = Directions.of(root, with_variance(root, fisher, 1e-3)).at([1], vectors)
    errors = made.decode(made.encode(vectors, noise)) - vectors
    assert errors[:, 5].square().mean() == pytest.approx(math.exp(-2), rel=0.05)


@pytest.fixture(scope="module")
def found():
    model, tokenizer = agreeing.planted()
    targets = ["feats:Number", "feats:Gender"]
    settings = ChannelSettings(BOTH, RATES, targets=targets, crossed_rates=[1])
    return channel(model, agreeing.treebank(), tokenizer=tokenizer, layers=[1], settings=settings)


def test_the_nats_go_to_the_direction_that_is_used(found):
    rows = found.through.query("phenomenon == 'nsubj_Number' and rate == 1")
    read = rows.set_index(["fitted_to", "target"]).accuracy
    assert (rows.unedited_accuracy == 1).all()
    assert read["behaviour", "feats:Number"] > 0.99
    assert read["behaviour", "feats:Gender"] < 0.6
    assert read["variance", "feats:Gender"] > 0.85


def test_what_is_only_readable_has_nats_read_and_none_used(found):
    number, gender = (found.nats.set_index("phenomenon").loc[name] for name in BOTH)
    assert number.used_low <= number.used < number.variance <= number.variance_high
    assert gender.read_accuracy == 1
    assert gender.read == pytest.approx(number.read, rel=0.3)
    assert math.isnan(gender.used)
    assert len({*number.arbitrary_words.split(" / ")} & {*agreeing.ADVERBS}) == 2
    through_gender = found.crossed.query("phenomenon == 'nsubj_Number'").iloc[0]
    assert through_gender.channel_phenomenon == "nsubj_Gender"
    assert through_gender.accuracy_high < through_gender.own_accuracy


def test_a_rate_of_0_is_chance_and_no_result_is_under_the_rate_that_theory_demands(found):
    rows = found.channel
    assert (rows.balanced == 1).all()
    assert (rows.query("rate == 0").accuracy == 0.5).all()
    errors = (1 - rows.accuracy_low).clip(1e-9, 0.5)
    least = math.log(2) + errors * np.log(errors) + (1 - errors) * np.log(1 - errors)
    np.testing.assert_allclose(rows.rate_least, least, atol=1e-6)
    assert (rows.rate_total >= rows.rate_least).all()
    assert least_rate(1) == math.log(2)


def test_the_planted_accuracy_is_that_of_one_sign_in_noise(found):
    """Number is ±1 at the noun alone, which is the first of 2 or 3 pieces whose mean is taken."""
    rows = found.channel.query("phenomenon == 'nsubj_Number' and rate == 0.25")
    rows = rows.set_index("fitted_to")
    pieces = rows.rate_total.iloc[0] / 0.25
    ratio = math.expm1(2 * 0.25) * pieces  # of the signal to one piece's noise
    for name, noises in (("probe", 1), ("behaviour", pieces)):
        expected = norm.cdf(math.sqrt(ratio / noises))
        assert rows.accuracy_low[name] < expected < rows.accuracy_high[name]
        assert rows.accuracy[name] == pytest.approx(expected, abs=0.04)


def test_massive_activations_do_not_blind_the_probes():
    rng = np.random.default_rng(0)
    labels = (rng.random(1000) < 0.2).astype(int)
    vectors = rng.standard_normal((1000, 16), np.float32)
    vectors[:, 5] += 8 * labels
    vectors[::20, 0] += 10_000
    task = SimpleNamespace(fitted=np.arange(800), known=labels[:800], scored=np.arange(800, 1000))
    guesses = Words._guesses(SimpleNamespace(tasks=[task]), torch.from_numpy(vectors))
    assert guesses.tolist() == labels[800:].tolist()


def test_a_probe_is_scored_only_on_the_pairs_whose_values_it_can_learn():
    model, tokenizer = agreeing.planted()
    pairs = mine(agreeing.treebank()).query("feature == 'Number'")
    settings, found = ChannelSettings(rates=[64], draws=1), []
    for unknown in (np.arange(len(pairs)) % 3 == 0, np.arange(len(pairs)) > 0):
        own = pairs.assign(value_bad=pairs.value_bad.mask(unknown, "Dual,Tri"))
        found.append(channel(model, own, tokenizer=tokenizer, layers=[1], settings=settings))
    some, none = found
    assert some.nats.read_accuracy.item() == 1
    measured = some.pairs.query("part == 'measure'")
    counts = some.channel.groupby("fitted_to").pairs.first()
    assert counts["probe"] == (measured.value_bad != "Dual,Tri").sum() < counts["behaviour"]
    assert "probe" not in {*none.channel.fitted_to}


def test_no_sentence_both_fits_and_measures(found):
    for _, rows in found.pairs.groupby("phenomenon"):
        assert rows.groupby("sentence_good").part.nunique().max() == 1
        measured = rows.query("part == 'measure'")
        assert sorted(measured.form_good) == sorted(measured.form_bad)


def behaviour_of(inputs, **settings):
    return plan(inputs.model, inputs.pairs, ChannelSettings(**settings), 1)[0][0]


def by_plain_transformers(model, ids, layer, change):
    """The log-probabilities of one text, with a change to what leaves a block."""
    blocks = model.bert.encoder.layer if hasattr(model, "bert") else model.model.layers

    def hook(_, __, output):
        return (change(output[0]),) if isinstance(output, tuple) else change(output)

    with blocks[layer - 1].register_forward_hook(hook):
        return model(torch.tensor([ids])).logits[0].log_softmax(1)


def margin_of(text, logprobs):
    return sum(logprobs[at] for at in text.asked) - sum(logprobs[at] for at in text.against)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_the_moments_are_those_of_plain_transformers(kind, monkeypatch):
    monkeypatch.setattr("udlens.channel.fitting.at_once", lambda *_: 100)
    # The forms have two pieces that differ, and so take several texts.
    pairs = [own | {"bad": own["bad"].replace("ri", "li")} for own in written()]
    inputs, vectors, gradients = opened(kind, pairs), {}, {}
    with inputs.running():
        behaviour = behaviour_of(inputs)
        moments = moments_of(behaviour, [1, 2], [], 1)[2]
        model, masked = inputs.model.backbone.model, inputs.model.masked
        for number, case in enumerate(behaviour.fitted):
            for text in case.texts:
                held = []
                with torch.enable_grad():
                    logprobs = by_plain_transformers(
                        model,
                        text.ids,
                        2,
                        lambda h, held=held: held.append(h.requires_grad_()) or h,
                    )
                    (slopes,) = torch.autograd.grad(margin_of(text, logprobs), held)
                for place in range(0 if masked else 1, len(text.ids)):
                    key = number, place, text.ids if masked else text.ids[: place + 1]
                    special = text.ids[place] in with_mask().all_special_ids
                    vectors[key] = text.ids[place] * special, held[0][0, place].detach()
                    gradients[key] = gradients.get(key, 0) + slopes[0, place]
    assert len(behaviour.fitted[0].texts) > 1
    kinds, states = map(np.array, zip(*vectors.values(), strict=True))
    centred = states - pd.DataFrame(states).groupby(kinds).transform("mean").to_numpy()
    slopes = torch.stack([*gradients.values()])
    for mine_, expected in (
        (moments.covariance, centred.T @ centred / len(centred)),
        (moments.fishers["behaviour"], slopes.T @ slopes),
    ):
        np.testing.assert_allclose(mine_, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("phenomenon", ["pairs", "whole_prediction"])
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_the_outcomes_are_those_of_plain_transformers(kind, phenomenon):
    inputs = opened(kind, written(), initializer_range=0.3)
    with inputs.running():
        model, behaviour = inputs.model, behaviour_of(inputs, phenomena=[phenomenon])
        moments, stimuli = moments_of(behaviour, [2], [], 1)[2], behaviour.measuring
        sender = Sender(stimuli, model.pause(stimuli.texts, 2), moments.means, 2, 1)
        (made,) = moments.directions(moments.fishers["behaviour"]).at([3], sender.vectors)
        outcomes, done = sender.outcomes([made]), 0
        for (text,), outcome in zip(stimuli.items, outcomes[0, 1], strict=True):
            first = 0 if model.masked else 1
            rows = slice(done, done := done + len(text.ids) - first)

            def send(states, first=first, rows=rows):
                centres, states = moments.means[stimuli.kinds[rows]], states.clone()
                code = made.encode(states[0, first:] - centres, sender.noise[1, rows])
                states[0, first:] = centres + made.decode(code)
                return states

            plain, sent = (
                by_plain_transformers(model.backbone.model, text.ids, 2, change)
                for change in (torch.clone, send)
            )
            kl = (plain.exp() * (plain - sent)).sum(1)[[place for place, _ in text.asked]].sum()
            expected = margin_of(text, sent) if text.against else kl
            assert outcome == pytest.approx(float(expected), abs=1e-4)
    assert abs(outcomes[0] - outcomes[1]).mean() > 0.01


def test_drawn_pieces_give_the_fisher_information():
    inputs = opened("llama", written(), initializer_range=0.3)
    with inputs.running():
        behaviour = behaviour_of(inputs, phenomena=["whole_prediction"])
        drawn = [moments_of(behaviour, [3], [], seed)[3].fishers["behaviour"] for seed in range(40)]
        model, expected = inputs.model.backbone.model, 0
        states = inputs.model.pause(behaviour.fitting.texts, 3).states[behaviour.fitting.sent]
    for state in states:
        logprobs = lambda h: model.lm_head(model.model.norm(h)).log_softmax(0)  # noqa: E731
        slopes = torch.func.jacrev(logprobs)(state).detach()
        expected += slopes.T * logprobs(state).exp().detach() @ slopes
    assert (sum(drawn) / len(drawn) - expected).norm() < 0.1 * expected.norm()


def test_nothing_passes_through_a_masked_model_s_special_pieces():
    model = tiny_model("bert", "AutoModelForMaskedLM", initializer_range=0.5)
    rows = channel(model, written(), tokenizer=with_mask(), settings=ChannelSettings(rates=[999]))
    rows = rows.channel.query("fitted_to == 'behaviour'")
    silent, open_ = rows.query("rate == 0"), rows.query("rate > 0")
    assert (silent.accuracy == 0.5).all()
    np.testing.assert_allclose(silent[["margin_low", "margin_high"]].fillna(0), 0, atol=1e-5)
    np.testing.assert_allclose(open_.margin, open_.unedited_margin, atol=1e-3)
    assert open_.margin.abs().max() > 0.01


def test_a_model_that_hands_on_more_than_its_stream_is_refused():
    model = tiny_model("gemma4_text", "AutoModelForCausalLM")
    with pytest.raises(UdlensError, match="residual stream at layers"):
        channel(model, written(), tokenizer=with_mask())
    model, kept = tiny_model("llama", "AutoModelForCausalLM"), []
    model.model.embed_tokens.register_forward_hook(lambda _, __, output: kept.append(output))
    model.model.layers[2].mlp.register_forward_hook(lambda _, __, output: output + kept[-1])
    with pytest.raises(UdlensError, match=r"residual stream at layers \[0, 1, 2\]"):
        channel(model, written(), tokenizer=with_mask())


def test_a_small_bypass_is_found_among_experts_in_half_precision():
    model, kept = tiny_model("mixtral", "AutoModelForCausalLM").bfloat16(), []
    model.model.embed_tokens.register_forward_hook(lambda _, __, output: kept.append(output))
    model.model.layers[2].register_forward_hook(lambda _, __, output: output + kept[-1] / 20)
    with pytest.raises(UdlensError, match=r"residual stream at layers \[0, 1, 2\]"):
        channel(model, written(), tokenizer=with_mask())


@pytest.mark.parametrize(
    ("kind", "loader", "options"),
    [
        ("opt", "AutoModelForCausalLM", {"word_embed_proj_dim": 32}),
        ("electra", "AutoModelForMaskedLM", {"embedding_size": 32}),
        ("albert", "AutoModelForMaskedLM", {"embedding_size": 8}),
        ("mamba", "AutoModelForCausalLM", {}),
        ("mixtral", "AutoModelForCausalLM", {}),
    ],
)
def test_in_any_architecture_nothing_passes_at_0_and_all_at_a_high_rate(kind, loader, options):
    model = tiny_model(kind, loader, **options)
    model = model.bfloat16() if kind == "mixtral" else model
    settings = ChannelSettings(rates=[1e4], draws=1)
    rows = channel(model, written(), tokenizer=with_mask(), settings=settings).channel
    silent, open_ = rows.query("rate == 0"), rows.query("rate > 0")
    assert (silent.accuracy == 0.5).all()
    np.testing.assert_allclose(silent.margin, 0, atol=1e-6)
    np.testing.assert_allclose(open_.margin, open_.unedited_margin, rtol=0.02)


def test_a_counterfactual_is_a_pair_with_the_forms_the_other_way_round():
    given = {
        "good": "This dog, I hear, barks.",
        "bad": "This dog, I hear, bark.",
        "controller": "dog",
    }
    (pair,) = given_pairs([given | {"sentence_counterfactual": "These dogs, I hear, barks."}])
    mirror = locate(pair).mirror()
    assert (mirror.text, mirror.forms) == ("These dogs, I hear, bark.", ("dogs", "bark", "barks"))
    assert "".join(mirror.words([mirror.target])) == "These dogs, I hear, barks."


@pytest.mark.parametrize(
    ("good", "bad", "forms"),
    [
        ("I saw the dog run.", "I saw dog the run.", ("the dog", "dog the")),
        ("I saw the dog run.", "I saw dog run.", ("the dog", "dog")),
        ("I saw dogs run.", "I saw the dogs run.", ("dogs", "the dogs")),
        ("He ran", "He ran away", ("ran", "ran away")),
    ],
)
def test_a_pair_with_no_controller_differs_in_whole_words(good, bad, forms):
    (pair,) = given_pairs([(good, bad)])
    assert differing(pair).forms[1:] == forms
    for located in (differing(pair), differing(pair, to_the_end=True)):
        assert "".join(located.words([located.target])) == bad


def test_bare_pairs_have_the_margins_of_whole_sentences_and_no_probe(caplog):
    from udlens.lens import judge

    pairs = [(f"{stem} {a} b c", f"{stem} b {a} c") for stem in STEMS for a in "xy"]
    model, options = tiny_model("llama", "AutoModelForCausalLM"), {"tokenizer": with_mask()}
    with caplog.at_level(logging.WARNING):
        found = channel(model, pairs, layers=[1], settings=ChannelSettings(rates=[1]), **options)
    assert "chance is not 50%" in caplog.text
    measured = found.pairs.query("part == 'measure'")[["sentence_good", "sentence_bad"]]
    expected = judge(model, measured, **options).pairs.margin.mean()
    np.testing.assert_allclose(found.channel.unedited_margin, expected, atol=1e-5)
    assert {*found.channel.fitted_to} == {"behaviour", "variance", "arbitrary"}
    assert {*found.channel.scored} == {"sentence"}
    assert "rate_least" not in found.channel


def test_the_headline_s_interval_covers_the_sentences_and_the_noise():
    rng, rates = np.random.default_rng(0), np.array([0, *2.0 ** np.arange(-3, 8)])
    signal = np.sqrt(rates / (1 + rates))[:, None, None]

    def curve(sentences):
        margins = np.repeat(rng.normal(2, 1, sentences), 2)
        noisy = signal * margins + 3 * np.sqrt(1 - signal**2) * rng.normal(size=(2, len(margins)))
        outcomes = np.concatenate([noisy, np.broadcast_to(margins, (1, 2, len(margins)))])
        return Curve(rates.tolist(), outcomes, np.arange(sentences).repeat(2).tolist())

    true = curve(20_000).needed("used", 0.9)["used"]
    found = pd.DataFrame(curve(100).needed("used", 0.9) for _ in range(100))
    assert ((found.used_low <= true) & (true <= found.used_high)).mean() >= 0.95
    assert found.used.median() == pytest.approx(true, rel=0.2)
    assert found.used_high.median() < 8 * true


@pytest.mark.parametrize(
    "missing",
    [lambda r: np.exp(-r / 90), lambda r: np.exp(-np.sqrt(r / 40)), lambda r: (1 + r / 40) ** -1.3],
)
def test_the_headline_s_interval_covers_what_lies_between_two_rates(missing):
    """So many sentences agree so well that only the curve's shape is unknown."""
    rng, true = np.random.default_rng(0), brentq(lambda r: missing(r) - 0.1, 128, 512)

    def needed(*rates):
        kls = np.r_[missing(np.array(rates)), 0][:, None, None] * rng.gamma(50, size=2000)
        kls *= rng.normal(1, 0.01, kls.shape)
        return Curve(rates, kls, range(2000), np.ones(2000)).needed("used", 0.9)

    found = needed(0, 32, 128, 512)
    assert 128 < found["used_low"] < true < found["used_high"] < 1.5 * found["used_low"]
    assert found["used"] == pytest.approx(true, rel=0.1)
    assert needed(0, 512)["used_low"] == 0
    assert {*needed(0, 32, 128).values()} == {math.inf}


def test_the_command_writes_the_notebook_s_tables(found, tmp_path, capsys):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    bank = agreeing.treebank()
    for split in ("train", "dev"):
        write_conllu(tmp_path / f"x-ud-{split}.conllu", getattr(bank, split))
    given = ["channel", tmp_path / "model", "--treebank", tmp_path, "--layers", 1]
    assert "among the rates" in refusal(capsys, *given, "--model.crossed_rates=[3]")
    assert "between 0 and 1" in refusal(capsys, *given, "--model.kept=90")
    given += ["--phenomena", *BOTH, "--rates", *RATES, "--model.crossed_rates=[1]"]
    udlens(*given, "--model.targets=[feats:Number]", "--run_dir", run := tmp_path / "run")
    written_ = pd.read_csv(run / "tables/channel.csv")
    columns = ["phenomenon", "layer", "fitted_to", "rate", "accuracy", "margin"]
    pd.testing.assert_frame_equal(written_[columns], found.channel[columns], atol=1e-4)
    assert summary(run)["channel/used/nsubj_Number"] == pytest.approx(found.nats.used.max(), 1e-4)
    assert {path.stem for path in run.glob("figures/*")} == {"nats", "curves", "through", "crossed"}


def test_too_few_pairs_are_refused_with_the_cause():
    model, tokenizer = agreeing.planted()
    inputs = contrast_inputs(
        model, agreeing.treebank(12, 0), None, None, 64, {}, 1, "cpu", tokenizer
    )
    with inputs.running(), pytest.raises(UdlensError, match="10 to fit and 10 to measure"):
        behaviour_of(inputs)


def test_distilgpt2_agrees_through_8_nats_of_its_third_layer():
    mined = mine(shared("ud-recent/UD_English-ParTUT")).query("relation == 'nsubj'")
    settings = ChannelSettings(["nsubj_Number"], [8], 120, 300, draws=2)
    found = channel("distilbert/distilgpt2", mined, layers=[3], settings=settings)
    accuracy = found.channel.set_index(["fitted_to", "rate"]).accuracy
    assert accuracy["behaviour", 8] >= 0.9
    assert max(accuracy["variance", 8], accuracy["arbitrary", 8]) < 0.75
    assert accuracy["behaviour", 0] == pytest.approx(0.5, abs=0.02)
