"""The sequence prior against closed forms, and tags on the disk against what a run reports."""

import hashlib
import itertools
import json
import math
import os
import shutil
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from constriction import stream
from helpers import INPUTS, SMALL_TAGS, process, refusal, summary, udlens, write_conllu
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy.special import entr

from udlens import UdlensError, load
from udlens.bottleneck import Categorical, Code, Gaussian, InputSizes
from udlens.bottleneck.sequence_prior import Encoded, SequencePrior
from udlens.bottleneck.trigrams import Trigrams, trigram_counts
from udlens.models import parse_tags, tag_files, write_tags
from udlens.networks.layout import Layout
from udlens.treebank import read
from udlens.treebank.sentence import DEPREL, FORM, HEAD, MISC, Sentence

LENGTH = 10


def built(bottleneck):
    torch.manual_seed(0)
    bottleneck.build(InputSizes(4, 4, 3))
    return bottleneck.eval()


def encoded(bottleneck, code):
    code.noise = bottleneck.fresh_noise(code)
    return Encoded([code], Layout.of([LENGTH] * (len(code.value) // LENGTH)))


def fitted_rate(bottleneck, draw):
    """A prior that is fitted to some sentences, and its mean rate on many others."""
    prior = SequencePrior.fit(bottleneck, [encoded(bottleneck, draw(20)) for _ in range(10)])
    fresh = encoded(bottleneck, draw(3000))
    return prior, prior.rates(bottleneck, fresh.codes[0], fresh.layout).mean().item()


def certain(tags):
    return Code((50.0 * torch.nn.functional.one_hot(tags.flatten(), 3)).log_softmax(1))


@pytest.mark.parametrize("steps", [[0.1, 0.8, 0.1], [1 / 3] * 3])
def test_the_sequence_rate_is_just_above_a_markov_chains_entropy(steps):
    def draw(sentences):
        moves = torch.multinomial(torch.tensor(steps), sentences * LENGTH, True).view(-1, LENGTH)
        return certain((torch.randint(3, (sentences, 1)) + moves.cumsum(1)) % 3)

    bottleneck = built(Categorical(3, embedding_size=8))
    prior, rate = fitted_rate(bottleneck, draw)
    entropy = (math.log(3) + (LENGTH - 1) * entr(steps).sum()) / LENGTH
    assert entropy - 0.01 < rate < entropy + 0.04

    code = certain(torch.tensor([*itertools.product(range(3), repeat=5)]))
    code.noise = bottleneck.fresh_noise(code)
    costs = prior.rates(bottleneck, code, Layout.of([5] * 3**5)).view(-1, 5).sum(1)
    assert (-costs).exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_the_sequence_rate_is_just_above_a_gaussian_channels_information():
    positions, noise = torch.arange(LENGTH), 0.5
    signal = 0.75 * 0.9 ** (positions[:, None] - positions).abs()
    source = torch.distributions.MultivariateNormal(torch.zeros(LENGTH), signal)

    def draw(sentences):
        means = source.sample([sentences]).view(-1, 1)
        return Code(means, torch.full_like(means, noise))

    _, rate = fitted_rate(built(Gaussian(1)), draw)
    information = 0.5 * torch.logdet(torch.eye(LENGTH) + signal / noise**2).item() / LENGTH
    word_by_word = 0.5 * math.log(1 + 0.75 / noise**2)
    assert information - 0.01 < rate < information + 0.04 < word_by_word


TRAIN = [[0, 1, 2, 1], [1, 2, 2], [3], [0, 1, 2, 0, 1, 1]]


def test_the_trigrams_are_witten_bells_and_count_what_passes():
    def exact(sentences, context):
        shares = [Fraction(1, 5)] * 5
        for order in range(3):
            padded = [[-1, -1, *tags] for tags in sentences]
            wanted = list(context[2 - order :])
            seen = Counter(
                tags[i]
                for tags in padded
                for i in range(2, len(tags))
                if tags[i - order : i] == wanted
            )
            if escape := 4 * len(seen):
                shares = [
                    (seen[t] + escape * p) / (seen.total() + escape) for t, p in enumerate(shares)
                ]
        return [float(share) for share in shares]

    model = Trigrams(5, trigram_counts(TRAIN[:2]))
    costs = [model.cost(tags) for tags in TRAIN[2:]]
    assert costs[0] == pytest.approx(-math.log(exact(TRAIN[:2], (-1, -1))[3]), abs=1e-4)
    for context in itertools.product(range(-1, 5), repeat=2):
        weights = model.weights(context)
        assert weights.dtype == np.int64
        np.testing.assert_allclose(weights / weights.sum(), exact(TRAIN, context), atol=1e-6)


def test_every_machine_and_release_writes_the_same_code():
    tags = [i * i % 7 % 5 for i in range(500)]
    model, encoder = Trigrams(5, trigram_counts(TRAIN)), stream.queue.RangeEncoder()
    for tag, weights in model.write(tags):
        encoder.encode(tag, tag_files._distribution(weights))
    assert hashlib.sha256(encoder.get_compressed().tobytes()).hexdigest()[:16] == "bd1d2b9cc1561ffb"


@pytest.fixture(scope="module")
def text(treebank):
    return treebank / "toy-ud-test.conllu"


@pytest.fixture(scope="module")
def stored(discrete, text, tmp_path_factory):
    path = tmp_path_factory.mktemp("tags") / "test.tags"
    udlens("embed", discrete, "--input", text, "--output", path)
    return path


def about(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["udlens"])


def test_a_file_has_the_size_and_the_rate_that_its_run_reports(discrete, stored):
    results, said = summary(discrete), about(stored)
    nats = load_file(stored)["code"].nbytes * 8 * math.log(2) / results["test/words"]
    assert nats == pytest.approx(results["test/code_length"], rel=0.01)
    assert nats == pytest.approx(said["code_length"], abs=1e-4)
    assert said["rate"] == pytest.approx(results["test/i_xt"], abs=2e-3)
    assert said["run"] == json.loads((discrete / "run.json").read_text())["id"]
    assert results["test/i_yt_low"] < results["test/i_xt_sequence"] < 0.9 * results["test/i_xt"]


def test_parsing_from_a_file_is_parsing_from_the_text(
    discrete, text, stored, tmp_path, monkeypatch
):
    udlens("predict", discrete, "--input", text, "--output", tmp_path / "text", "--confidences")
    monkeypatch.setattr("udlens.models.parser.restore_source", None)
    options = ["--input", text, "--output", tmp_path / "tags", "--confidences"]
    udlens("predict", discrete, "--tags", stored, *options)
    assert (tmp_path / "tags").read_bytes() == (tmp_path / "text").read_bytes()

    elsewhere = os.environ | {"OMP_NUM_THREADS": "2", "ATEN_CPU_CAPABILITY": "default"}
    alone = process("predict", discrete, "--tags", stored, input=b"", env=elsewhere)
    (tmp_path / "alone").write_bytes(alone.stdout)
    for bare, whole in zip(read(tmp_path / "alone"), read(tmp_path / "text"), strict=True):
        assert set(bare.column(FORM)) == {"_"}
        assert [bare.column(c) for c in (HEAD, DEPREL)] == [whole.column(c) for c in (HEAD, DEPREL)]


def test_a_file_that_is_cut_or_changed_anywhere_is_refused(discrete, stored, tmp_path):
    whole, broken = stored.read_bytes(), tmp_path / "broken.tags"
    places = range(0, len(whole), 7)
    changed = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in places]
    for content in (*changed, *(whole[:i] for i in places), whole + b"\n"):
        broken.write_bytes(content)
        with pytest.raises(UdlensError, match="cut, damaged or not a file of tags"):
            parse_tags(discrete, broken)


def test_a_decoder_that_goes_astray_is_caught(discrete, stored, monkeypatch):
    monkeypatch.setattr("udlens.bottleneck.trigrams._ESCAPE", 3)
    with pytest.raises(UdlensError, match="does not decode"):
        parse_tags(discrete, stored)


def test_other_models_and_other_texts_are_refused(
    discrete, annealed, parser, tagger, text, stored, tmp_path, capsys
):
    sentences, output = list(read(text)), tmp_path / "out.conllu"
    inputs = {
        "the input has 5 sentences": sentences[:5],
        "ends before this sentence": sentences * 2,
        "words, and": sentences[::-1],
        "other words": [*sentences[:-1], Sentence.from_words(["ka", *sentences[-1].forms[1:]])],
    }
    for cause, given in inputs.items():
        options = ["--input", write_conllu(tmp_path / "in.conllu", given), "--output", output]
        assert cause in refusal(capsys, "predict", discrete, "--tags", stored, *options)
    assert not output.exists()
    for cause, options in {
        "another model": [annealed, "--tags", stored],
        "is a tagger": [tagger, "--tags", stored],
        "No such file": [discrete, "--tags", tmp_path / "none.tags"],
        "only the model": [discrete, tagger, "--tags", stored],
        "is not CoNLL-U": [discrete, "--tags", stored, "--output", stored],
    }.items():
        assert cause in refusal(capsys, "predict", *options, "--input", text)
    vectors = ["embed", parser, "--input", text, "--output", tmp_path / "x.tags"]
    assert "discrete tags" in refusal(capsys, *vectors)


def test_the_same_words_need_no_annotation_and_a_file_with_no_hash_of_them_still_opens(
    discrete, text, stored, tmp_path
):
    heads = [sentence.heads for sentence in parse_tags(discrete, stored)]
    plain = [Sentence.from_words(sentence.forms) for sentence in read(text)]
    assert [sentence.heads for sentence in parse_tags(discrete, stored, plain)] == heads
    with pytest.raises(UdlensError, match="other words"):
        next(parse_tags(discrete, stored, [Sentence.from_words(s.forms[::-1]) for s in plain]))
    file = tag_files._TagFile.read(stored)
    del file.about["text"]
    file.write(earlier := tmp_path / "earlier.tags")
    assert [sentence.heads for sentence in parse_tags(discrete, earlier, plain)] == heads


def test_a_curves_samples_parse_as_its_sampled_score_says(train, on_tagger, short_test, tmp_path):
    options = [*on_tagger, *SMALL_TAGS, "--curve.points=3", "--curve.tighten=false"]
    run = train("stored-curve", "--config=vib-curve-discrete", *options, epochs=2)
    rate = float(np.mean(load(run).rates))
    udlens("validate", "--ckpt_path", run, "--rate", rate, "--run_dir", tmp_path / "at")
    gold, results = list(read(short_test / "toy-ud-dev.conllu")), summary(tmp_path / "at")
    for seed, score in ((None, "val/las"), (0, "val/las_sampled")):
        said = write_tags(load(run, rate=rate), gold, tmp_path / "dev.tags", seed)
        assert (said["seed"], said["rate"]) == (seed, pytest.approx(rate, rel=0.05))
        right = sum(
            found == wanted
            for ours, theirs in zip(parse_tags(run, tmp_path / "dev.tags"), gold, strict=True)
            for found, wanted in zip(
                *(zip(s.column(HEAD), s.column(DEPREL), strict=True) for s in (ours, theirs)),
                strict=True,
            )
        )
        assert right / said["words"] == pytest.approx(results[score], abs=0.003)
        if seed is None:
            assert said["code_length"] == pytest.approx(results["val/code_length"], rel=0.03)


def test_a_checkpoint_of_an_earlier_release_stores_tags_at_the_length_it_reports(
    discrete, text, tmp_path
):
    saved = torch.load(discrete / "best.ckpt", weights_only=True)
    del saved["udlens"]["sequence_prior"], saved["udlens"]["tag_counts"]
    saved["udlens"]["format_version"] = 2
    torch.save(saved, old := tmp_path / "old.ckpt")
    udlens("test", "--ckpt_path", old, "--run_dir", tmp_path / "run")
    results, said = (
        summary(tmp_path / "run"),
        write_tags(load(old), read(text), tmp_path / "t.tags"),
    )
    assert said["code_length"] == pytest.approx(results["test/code_length"], rel=0.01)
    assert results["test/i_xt_sequence"] == pytest.approx(summary(discrete)["test/i_xt_sequence"])
    assert len([*parse_tags(old, tmp_path / "t.tags")]) == 251


def test_every_output_of_embed_names_its_model_and_rate(discrete, parser, tmp_path):
    given, marked = INPUTS / "clean.conllu", tmp_path / "tags.conllu"
    udlens("embed", discrete, "--input", given, "--output", marked, "--seed", 5)
    for sentence in read(marked):
        tags = load(discrete).tags(sentence.forms, seed=5)
        assert sentence.column(MISC)[-1].endswith(f"Tag={tags.ids[-1]}")
        assert f"# tag_model = {load(discrete).digest}" in sentence.lines
        assert {"# tag_seed = 5", f"# tag_rate = {tags.rates.mean():.3f}"} <= {*sentence.lines}
    udlens(
        "embed", discrete, "--input", shutil.copy(marked, tmp_path / "again"), "--output", marked
    )
    assert "tag_seed" not in marked.read_text() and marked.read_text().count("tag_model") == 2

    udlens("embed", parser, "--input", given, "--output", tmp_path / "t.safetensors", "--seed", 0)
    with safe_open(tmp_path / "t.safetensors", "numpy") as file:
        said = file.metadata()
        assert file.get_tensor("samples").shape == file.get_tensor("vectors").shape
    assert (said["model"], said["seed"]) == (load(parser).digest, "0") and float(said["rate"]) > 0


def test_samples_follow_the_tags_distributions_and_their_seed(parser, text):
    model, sentences = load(parser), list(read(text))[:60]
    first, again, other = (list(model.stream_tags(sentences, seed=seed)) for seed in (1, 1, 2))
    normal = [
        np.concatenate([(tags.samples - tags.vectors) / tags.scales for tags in drawn]).ravel()
        for drawn in (first, again, other)
    ]
    assert (normal[0] == normal[1]).all() and abs(np.corrcoef(normal[0], normal[2])[0, 1]) < 0.05
    assert abs(normal[0].mean()) < 0.05 and normal[0].std() == pytest.approx(1, abs=0.05)
    assert model.tags(["ka"]).samples is None
    with pytest.raises(UdlensError, match="seed"):
        model.tags(["ka"], seed=-1)
