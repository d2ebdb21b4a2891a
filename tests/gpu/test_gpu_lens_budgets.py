"""The lens and the scoring of attention heads, in counts, and their figures against the CPU's."""

import architectures
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DEVICE, ON_DEVICE, udlens, write_conllu

from udlens.analysis import pdi
from udlens.embeddings.lookup import open_source
from udlens.lens import ProbeSettings, UnitSettings, probe
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.layers import LensSizes
from udlens.probing.network import LensNetwork
from udlens.probing.scores import tally
from udlens.probing.training import Training
from udlens.probing.whitening import Moments, Whitening
from udlens.store.vectors import StoredVectors
from udlens.store.writer import finish_writing
from udlens.treebank import Treebank
from udlens.treebank.generated import Language

pytestmark = pytest.mark.gpu

TRAIN, DEV = Language().sample("train", 400), Language().sample("dev", 20)
LABELS = labels_of(TRAIN, ["tree", "upos"])
OPTIONS = {"epochs": 1, "probes": ProbeSettings(rank=4), "pdi": UnitSettings(1, 40, 4, 100)}
_OURS = ("udlens.probing", "udlens.analysis", "udlens.heads", "udlens.networks")


@pytest.fixture(autouse=True)
def few_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("udlens.probing.training.batch_words", lambda words: 500)


def treebank(sentences):
    return Treebank("generated", "", TRAIN[:sentences], DEV)


def model(folder, **sizes):
    return architectures.saved(architectures.tiny_model("bert", **sizes), folder)


def waits_of(counts):
    return sum(n for line, n in counts.waited_at.items() if line.startswith(_OURS))


def prepared(layers, sentences):
    source = open_source(lambda words: torch.randn(layers, len(words), 8), range(layers))
    stored = StoredVectors(source, sentences, "residual").fill(DEVICE)
    examples = LensExamples(sentences, LABELS, stored)
    network = LensNetwork(LABELS, LensSizes.of(source.layers, stored), ProbeSettings(4))
    network.calibrate(examples)
    return network.to(DEVICE), examples


def test_a_step_never_waits_and_costs_the_same_for_any_number_of_layers(metered, monkeypatch):
    monkeypatch.setattr("udlens.probing.network.EVALUATION_WORDS", 300)

    def counted(layers, sentences):
        network, examples = prepared(layers, TRAIN[:sentences])
        with metered() as training:
            Training(examples, seed=0, epochs=1).run(network, range(sentences))
        with metered() as scoring:
            tally(network, examples)
        return training, scoring

    counted(2, 120), counted(2, 40)  # which make the tables of distances
    for few, deep, long in zip(counted(2, 40), counted(9, 40), counted(2, 120), strict=True):
        assert deep.operations == few.operations < long.operations
        assert long.waits == few.waits <= 6


@pytest.mark.parametrize("caller", ["notebook", "command"])
def test_more_words_add_no_wait_and_no_traffic_that_grows_with_the_width(
    caller, metered, tmp_path, monkeypatch
):
    """Weights and tables cross too, but they are the same for any number of words."""
    width, layers = 320, 4
    folder = model(tmp_path / "model", hidden_size=width, num_hidden_layers=layers - 1)

    def counted(sentences):
        data = tmp_path / f"data-{sentences}"
        monkeypatch.setenv("UDLENS_CACHE", str(data / "cache"))
        for split, own in {"train": TRAIN[:sentences], "dev": DEV}.items():
            write_conllu(data / f"x-{split}.conllu", own)
        options = "--model.rank=4 --trainer.max_epochs=1 --data.batch_words=500 --lens.bins=4 "
        options += "--lens.occurrences=1 --lens.max_types=40 --lens.permutations=100"
        with metered() as counts:
            if caller == "notebook":
                probe(folder, data, device=DEVICE, **OPTIONS)
            else:
                given = [f"--treebank={data}", f"--run_dir={data / 'run'}", *options.split()]
                udlens("probe", folder, *given, *ON_DEVICE)
            finish_writing()
        return counts

    few, many = counted(30), counted(150)
    before, after = ([form for s in TRAIN[:n] for form in s.forms] for n in (30, 150))
    added = 2 * width * (layers * (len(after) - len(before)) + len({*after} - {*before}))
    assert many.bytes_out - few.bytes_out < 1.2 * added  # once, for the cache
    assert many.bytes_in - few.bytes_in < added / 2  # indices and labels alone
    # Targets that choose one ridge share its factor, and with it a wait.
    assert abs(many.waits - few.waits) <= 4 * (layers + 1)
    assert waits_of(many) < 80 + 12 * layers


def test_the_tables_are_the_cpus_however_little_memory_is_free(tmp_path, monkeypatch):
    folder = model(tmp_path / "model")
    options = OPTIONS | {"probes": ProbeSettings(4, dropout=0), "precision": "32"}
    expected = probe(folder, treebank(30), device="cpu", **options)
    monkeypatch.setattr("udlens._util.devices.free_memory", lambda device: 2**21)
    found = probe(folder, treebank(30), device=DEVICE, **options)
    tolerance = 1e-3 if DEVICE == "sim" else 0.05  # a GPU's vectors are rounded otherwise
    np.testing.assert_allclose(found.layers.loss, expected.layers.loss, rtol=tolerance)
    np.testing.assert_allclose(found.ablation.score, expected.ablation.score, atol=10 * tolerance)
    if DEVICE == "sim":
        pd.testing.assert_frame_equal(found.unit_counts, expected.unit_counts)


def test_a_wide_layer_is_whitened_as_on_the_cpu_with_few_waits(metered, monkeypatch):
    monkeypatch.setattr("udlens.probing.whitening._NARROW", 100)
    vectors = torch.randn(1500, 420, generator=torch.Generator().manual_seed(0))

    def whitened(vectors):
        fitted, held_out = (
            Moments.of(own, [own[:, :4] + own.roll(1, 0)[:, :4]], {0: (own, own.roll(1, 0))})
            for own in vectors.split(1000)
        )
        whitening = Whitening(fitted)
        found = vectors[:50] @ whitening.directions(0, *whitening.best_ridges(held_out), 12)
        return found @ found.T

    on_device = vectors.to(DEVICE)
    with metered() as counts:
        found = whitened(on_device)
    assert counts.waits == 3  # for the ridge, its factor and the eigenvectors
    assert counts.bytes_in + counts.bytes_out < 1000
    torch.testing.assert_close(found.cpu(), whitened(vectors), atol=1e-3, rtol=0)


def test_pdi_and_its_null_are_the_cpus(monkeypatch):
    monkeypatch.setattr("udlens._util.devices.free_memory", lambda device: 2**19)
    rng = np.random.default_rng(0)
    tags = rng.choice(list("abc"), 60).tolist()
    values = (rng.normal(size=(60, 40)) + 2 * (np.array(tags) == "a")[:, None]).round(1)

    def figures(values):
        binned = pdi.quantile_bins(values, 4)
        own = pdi.discriminate(binned, tags, 0, 50)
        shared = pdi.against_shared_null(binned, tags, 100)
        return own.pdi, own.p_values, *shared, pdi.marked_tags(binned, tags)[1]

    found = figures(torch.from_numpy(values).to(DEVICE))
    np.testing.assert_allclose(found, figures(values), rtol=0, atol=1e-12)


def test_attention_waits_for_each_job_and_not_for_each_sentence_or_layer(
    metered, tmp_path, monkeypatch
):
    monkeypatch.setattr("udlens.probing.attention._JOBS_IN_A_SPLIT", 1)
    folder = model(tmp_path / "model", num_hidden_layers=6)

    def counted(sentences, layers, device=DEVICE):
        with metered() as counts:
            found = probe(
                folder, treebank(sentences), stream="attention", layers=layers, device=device
            )
        return counts, found.heads

    (few, _), (many, heads), (deep, _) = counted(40, [6]), counted(120, [6]), counted(40, None)
    assert many.waits == few.waits
    assert waits_of(deep) == waits_of(few) <= 3
    assert deep.operations - few.operations < 5 * 20  # for five more layers and 60 sentences
    pd.testing.assert_frame_equal(heads, counted(120, [6], "cpu")[1])
