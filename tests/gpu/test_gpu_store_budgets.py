"""The way from a model to its stored vectors, and from those to a batch, in counts."""

import errno
import gc
import math
import os
import threading
import weakref

import architectures
import numpy as np
import pytest
import torch
from forks import Fork
from helpers import DEVICE, ON_DEVICE, summary, udlens

from udlens import UdlensError
from udlens.data.examples import ParserExamples
from udlens.embeddings.bands import BandedSource
from udlens.embeddings.lookup import open_language_model, open_source
from udlens.lens import activations
from udlens.probing.examples import LensExamples, labels_of
from udlens.probing.reader import LayerReader
from udlens.runtime.backbone import Backbone
from udlens.runtime.spec import LoadingSpec
from udlens.runtime.windows import Windows
from udlens.store.disk import RowFile
from udlens.store.filling import fill_together
from udlens.store.joined import JoinedVectors
from udlens.store.vectors import StoredVectors
from udlens.store.writer import finish_writing
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary

pytestmark = pytest.mark.gpu

SENTENCES = Language().sample("train", 60)
WORDS = sum(map(len, SENTENCES))
WIDTH, LAYERS = 256, [0, 1, 2]


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("udlens.store.vectors.PART_WORDS", 100)
    yield
    finish_writing()


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    model = architectures.tiny_model("bert", hidden_size=WIDTH)
    return architectures.saved(model, tmp_path_factory.mktemp("wide"))


@pytest.fixture
def source(wide):
    source = open_source(wide, LAYERS)
    source.move_to(DEVICE)
    return source


def filled(source, sentences=SENTENCES, device=DEVICE):
    return StoredVectors(source, sentences, "residual").fill(device)


def size_of(stored):
    return 2 * (math.prod(stored.tokens.shape) + math.prod(stored.types.shape))


def everything(stored):
    """Whole sentences, scattered words of one layer, and the types."""
    scattered = np.random.default_rng(0).integers(WORDS, size=(20, 3))
    rows = *stored.tokens.blocks(), stored.tokens.rows(scattered, 1), *stored.types.blocks()
    assert {own.device.type for own in rows} == {stored.tokens.device.type}
    return [own.cpu() for own in rows]


def test_a_cold_run_sends_each_vector_out_once_and_a_warm_one_in_once(source, metered):
    with metered() as cold:
        first = filled(source)
        finish_writing()
    with metered() as warm:
        second = filled(source)
    size = size_of(first)
    assert size <= cold.bytes_out < 1.02 * size
    assert cold.bytes_in < 0.3 * size  # ids and indices, of words that have a piece for each letter
    assert size <= warm.bytes_in < 1.02 * size
    assert (warm.bytes_out, warm.waits) == (0, 0)
    torch.testing.assert_close(everything(first), everything(second), atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["xlm-roberta", "gpt2", "llama"])
def test_the_host_waits_once_however_many_batches_there_are(kind, metered, tmp_path, monkeypatch):
    source = open_source(architectures.saved(architectures.tiny_model(kind), tmp_path), LAYERS)
    source.move_to(DEVICE)
    monkeypatch.setattr("udlens.store.passes.words_at_once", lambda *_: 200)
    monkeypatch.setattr(Windows, "_device_pieces", lambda _: 500)
    with metered() as counts:
        filled(source)
    assert counts.waits <= 1, counts.waited_at


def test_operations_do_not_grow_with_the_sentences_or_the_parts(source, metered):
    source.reproducible, operations = False, []
    for sentences in (SENTENCES[:20], SENTENCES):
        with metered() as counts:
            filled(source, sentences)
        operations.append(counts.operations)
    assert operations[1] < 1.7 * operations[0]


def test_a_batch_has_its_vectors_on_the_device_with_no_wait(source, metered):
    stored = filled(source)
    halves = [StoredVectors(source, own).fill(DEVICE) for own in (SENTENCES[:30], SENTENCES[30:])]
    lens = LensExamples(SENTENCES, labels_of(SENTENCES, ["upos"]), stored)
    parser = ParserExamples(SENTENCES, Vocabulary.of(SENTENCES), JoinedVectors(halves))
    finish_writing()
    ids = [*range(59, 0, -2)]
    with metered() as counts:
        layers = lens.batch(ids).to(DEVICE).inputs.trained.tokens
        means = parser.batch(ids).to(DEVICE).inputs.words
    assert (counts.waits, counts.bytes_out) == (0, 0)
    assert counts.bytes_in < 0.15 * (layers.nbytes + means.nbytes)
    assert counts.operations < 50
    torch.testing.assert_close(layers.float().mean(1), means.float(), atol=5e-3, rtol=0)


@pytest.fixture(scope="module")
def on_the_cpu(wide):
    source = open_source(wide, LAYERS)
    source.reproducible = False
    return filled(source, device="cpu")


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("tier", ["device", "freed", "pinned", "disk"])
def test_each_tier_gives_the_same_vectors(
    tier, cached, wide, on_the_cpu, metered, memory_of, tmp_path, monkeypatch
):
    source, size = open_source(wide), size_of(on_the_cpu)
    source.reproducible = cached
    model = sum(weights.nbytes for weights in on_the_cpu.source.network.parameters())
    # What training leaves of the device. In `freed`, the vectors fit once the model has gone.
    total = 40 * size
    left = {"device": total // 2, "freed": size + model // 2}.get(tier, 0)
    batch = 2 * len(LAYERS) * (1 + WIDTH) * 2000
    monkeypatch.setattr("udlens.store.memory._BATCH_COPIES", (total - left) / batch)
    monkeypatch.setattr("udlens.store.memory._BLOCK_BYTES", 2**18)
    monkeypatch.setattr("udlens.store.memory._RUN_BYTES", 2**12)
    if tier == "disk":
        monkeypatch.setattr("udlens.store.memory.free_host_memory", lambda: 0)
    for cold in (True, False) if cached else (True,):
        with memory_of(total), metered() as filling:
            ((stored,),) = LayerReader(source, LAYERS).cache([SENTENCES], DEVICE)
            finish_writing()
        with metered() as reading:
            next(stored.tokens.blocks())
        leaves = cold and (cached or tier != "device")
        assert (filling.bytes_out > size / 2) == leaves
        assert filling.bytes_out < 1.02 * size
        assert reading.waits == 0
        assert (reading.bytes_in > size / 2) == (tier in ("pinned", "disk"))
        assert (stored.tokens.memory is None) == (tier == "disk")
        assert (tmp_path / "cache").exists() == (cached or tier == "disk")
        torch.testing.assert_close(everything(stored), everything(on_the_cpu), atol=2e-3, rtol=2e-3)


def test_batches_follow_the_free_memory_and_change_no_vector(source, memory_of, monkeypatch):
    text, run, shapes = [s.forms for s in SENTENCES], Backbone.run, []
    monkeypatch.setattr(Backbone, "run", lambda *args: shapes.append(args[1].shape) or run(*args))
    with torch.no_grad():
        expected, few = source.token_vectors(text).cpu(), len(shapes)
        with memory_of(2**23) as memory:
            found = source.token_vectors(text).cpu()
    assert few <= 3
    assert len(shapes) > 10 * few
    assert memory.peak < 0.75 * memory.size
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_each_model_runs_only_on_the_device_and_is_freed_before_the_next(wide, monkeypatch):
    run, models, left = Backbone.run, [], []

    def spy(backbone, *args, **options):
        assert backbone.device.type == DEVICE
        assert all(model() in (None, backbone.table) for model in models)
        models.append(weakref.ref(backbone.table))
        return run(backbone, *args, **options)

    def note_what_is_left():
        left.append({model() for model in models})

    monkeypatch.setattr(Backbone, "run", spy)
    monkeypatch.setattr(torch.accelerator, "empty_cache", note_what_is_left)
    gc.disable()
    try:
        stored = LayerReader(open_source(wide), control=True).cache([SENTENCES[:5]], DEVICE)
    finally:
        gc.enable()
    assert len(stored[0]) == 2
    assert left == [{None}, {None}]


def test_a_model_that_is_read_in_bands_is_freed_too(wide, monkeypatch):
    source, left = BandedSource(open_source(wide), [[0], [1, 2]]), []
    source.network.cycle = [source.network]
    network = weakref.ref(source.network)
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: left.append(network()))
    fill_together(StoredVectors(source, SENTENCES[:5]).tasks(), DEVICE, free=True)
    assert left == [None]


def test_a_language_model_is_tried_on_the_device_too(tmp_path, monkeypatch):
    folder = architectures.saved(architectures.tiny_model("gpt2", "AutoModelForCausalLM"), tmp_path)
    run, seen = Backbone.run, set()
    monkeypatch.setattr(Backbone, "run", lambda *a: seen.add(a[0].device.type) or run(*a))
    _, model = open_language_model(LoadingSpec(), folder, device=torch.device(DEVICE))
    assert model.windows
    assert seen == {DEVICE}


def test_a_slow_disk_holds_nothing_up_and_a_full_one_loses_no_work(source, monkeypatch, caplog):
    ready = threading.Event()

    def write(*_):
        assert ready.wait(30)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(RowFile, "write", write)
        found = everything(filled(source))
        ready.set()
        finish_writing()
    assert "No space left" in caplog.text
    torch.testing.assert_close(everything(filled(source)), found, atol=0, rtol=0)


def test_what_is_not_a_number_is_never_cached(source, tmp_path):
    with torch.no_grad():
        source.network.encoder.layer[1].output.dense.bias.fill_(torch.inf)
    with pytest.raises(UdlensError, match="NaN or infinity"):
        filled(source)
    finish_writing()
    assert len([*tmp_path.rglob("rows")]) == 1  # the types


def test_large_values_keep_their_scale_on_the_device(source):
    source.band_vectors = lambda text, _: [
        torch.full((sum(map(len, text)), 2 + i), 2.0 ** (10 * i), device=DEVICE) for i in range(3)
    ]
    for _ in ("cold", "warm"):
        (row,) = filled(source).tokens.rows(np.array([7])).tolist()
        assert row == [[1, 1, 0, 0], [2**10] * 3 + [0], [2**20] * 4]


def test_activations_cross_once(source, metered, monkeypatch):
    monkeypatch.setattr("udlens.lens.vectors.PART_WORDS", 100)
    monkeypatch.setattr("udlens.lens.vectors.words_at_once", lambda *_: 0)
    assert source.windows
    with metered() as counts:
        found = activations(source, SENTENCES, LAYERS, device=DEVICE).vectors
    assert counts.bytes_out < 1.02 * 4 * WORDS * WIDTH * len(LAYERS)
    assert sum(n for line, n in counts.waited_at.items() if "backbone" not in line) <= 3
    with torch.no_grad():
        expected = source.band_vectors([s.forms for s in SENTENCES], [[2]])[0].cpu()
    torch.testing.assert_close(found[2], expected, atol=1e-4, rtol=1e-4)


def test_a_run_with_workers_gathers_in_its_own_process(small, trained, tmp_path):
    udlens(*small("iden"), *ON_DEVICE, "--data.num_workers=2", "--run_dir", tmp_path / "run")
    assert summary(tmp_path / "run")["val/las"] == pytest.approx(
        summary(trained("iden"))["val/las"], abs=0 if DEVICE == "sim" else 0.05
    )


@pytest.mark.thorough
def test_two_processes_share_a_cold_fill(small, on_two, tmp_path):
    Fork(*small("lens"), *on_two, "--data.control=true", "--run_dir", tmp_path / "run").succeeds()
    assert len([*tmp_path.rglob("rows")]) == 3 * 2 * (1 + len(LAYERS))
