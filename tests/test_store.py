"""The activation store: shared, resumed, and under bad luck."""

import errno
import gc
import os
import signal
import threading

import architectures
import numpy as np
import planted
import pytest
import torch
from helpers import TINY_BERT

from udlens import UdlensError
from udlens._util import host_memory
from udlens._util.files import cached_bytes
from udlens.embeddings.lookup import open_source, restore_source
from udlens.lens import probe
from udlens.probing.reader import LayerReader
from udlens.runtime.transformer import Transformer
from udlens.store.disk import RowFile
from udlens.store.rows import as_stored
from udlens.store.vectors import StoredVectors
from udlens.treebank.generated import Language
from udlens_cli.sweeps import workers

SENTENCES = Language().sample("train", 30)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    return open_source(TINY_BERT, 1)


def filled(source, sentences):
    return StoredVectors(source, sentences).fill()


def assert_right(vectors, source):
    expected = source.token_vectors([s.forms for s in SENTENCES])
    torch.testing.assert_close(
        torch.cat(list(vectors.tokens.blocks())).float(), expected, atol=5e-3, rtol=0
    )


def test_a_second_run_never_loads_the_encoder(source, monkeypatch):
    first = filled(source, SENTENCES)
    others = [open_source(TINY_BERT, 2), open_source(TINY_BERT, 1, "last")]
    paths = {filled(other, SENTENCES).tokens.files[0].path for other in others} | {
        filled(source, SENTENCES[1:]).tokens.files[0].path
    }
    assert len(paths - {first.tokens.files[0].path}) == 3
    monkeypatch.setattr(type(source), "load", None)
    assert_right(filled(open_source(TINY_BERT, 1), SENTENCES), source)


def test_two_runs_at_once_fill_it_once(source, monkeypatch):
    calls, compute, results = [], source.token_vectors, []
    source.network.eval()
    monkeypatch.setattr(source, "token_vectors", lambda s: calls.append(1) or compute(s))
    threads = [
        threading.Thread(target=lambda: results.append(filled(source, SENTENCES))) for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(calls) == 1 and len(results) == 2
    assert_right(results[1], source)


def test_a_full_disk_leaves_nothing_and_a_cut_file_is_not_trusted(source, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UdlensError, match="No space.*UDLENS_CACHE"):
        patch.setattr(source, "type_vectors", full)
        filled(source, SENTENCES)
    assert not list(tmp_path.rglob("rows"))
    os.truncate(filled(source, SENTENCES).tokens.files[0].path, 1000)
    assert_right(filled(source, SENTENCES), source)


def test_rows_that_a_copy_left_as_zeros_are_filled_again(source, monkeypatch):
    monkeypatch.setattr("udlens.store.vectors.PART_WORDS", 60)
    first = filled(source, SENTENCES)
    wholes = {file: file.path.read_bytes() for file in (*first.tokens.files, *first.types.files)}
    for file, whole in wholes.items():
        file.path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    filled(source, SENTENCES)
    assert {file: file.path.read_bytes() for file in wholes} == wholes


def test_a_lost_record_costs_a_running_reader_no_rows(source, monkeypatch):
    monkeypatch.setattr("udlens.store.vectors.PART_WORDS", 60)
    running = filled(source, SENTENCES)
    (file,) = running.tokens.files
    first_part = file.mapped()[file.spans[0]].copy()
    (file.folder / "parts.json").unlink()
    RowFile(file.folder, file.spans).write(0, first_part, {})
    assert_right(running, source)


def test_a_checked_file_is_not_read_again_until_it_changes(source, monkeypatch):
    monkeypatch.setattr("udlens.store.disk._SETTLED_SECONDS", -1)
    path = [filled(source, SENTENCES) for _ in range(2)][-1].tokens.files[0].path
    with monkeypatch.context() as patch:
        patch.setattr("udlens.store.disk.RowFile.mapped", None)
        filled(source, SENTENCES)
    whole = path.read_bytes()
    path.write_bytes(whole[::-1])
    os.utime(path, (0, 0))
    filled(source, SENTENCES)
    assert path.read_bytes() == whole


def test_a_small_entry_of_the_cache_is_made_again_if_it_is_damaged(tmp_path):
    file = tmp_path / "entry/weights"
    assert cached_bytes(file, lambda: b"ab") == cached_bytes(file, None) == b"ab"
    file.write_bytes(b"a\0")
    assert cached_bytes(file, lambda: b"ab") == b"ab"


def die_while_filling():
    source = open_source(TINY_BERT, 1)
    source.load = torch.nn.Identity
    source.token_vectors = lambda sentences: torch.zeros(sum(map(len, sentences)), 128)
    source.type_vectors = lambda words: os.kill(os.getpid(), signal.SIGKILL)
    filled(source, SENTENCES)


def test_a_kill_while_filling_is_survived(source, tmp_path):
    process = workers.start(
        die_while_filling, environment=dict(os.environ), output=tmp_path / "log"
    )
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert_right(filled(source, SENTENCES), source)


def test_the_lens_and_a_parser_of_one_layer_share_its_file(source, monkeypatch):
    layers = StoredVectors(source.with_layers([0, 1, 2]), SENTENCES, "residual").fill()
    assert StoredVectors(source, SENTENCES).tokens.files[0].path == layers.tokens.files[1].path
    with monkeypatch.context() as patch:
        patch.setattr(source, "token_vectors", None)
        shared = filled(source, SENTENCES)
    assert_right(shared, source)


def test_an_interrupted_fill_goes_on_from_where_it_stopped(source, tmp_path, monkeypatch):
    monkeypatch.setattr("udlens.store.vectors.PART_WORDS", 60)
    compute, read = source.token_vectors, []

    def until_the_third_part(sentences):
        read.append(len(sentences))
        if len(read) == 3:
            raise KeyboardInterrupt
        return compute(sentences)

    monkeypatch.setattr(source, "token_vectors", until_the_third_part)
    with pytest.raises(KeyboardInterrupt):
        filled(source, SENTENCES)
    resumed = filled(source, SENTENCES)
    assert sum(read) - read[2] == len(SENTENCES) and len(read) > 4
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "other"))
    unbroken = filled(source, SENTENCES)
    assert resumed.tokens.files[0].path.read_bytes() == unbroken.tokens.files[0].path.read_bytes()


def test_batches_shrink_until_they_fit(source, tmp_path, monkeypatch):
    expected, fits = source.token_vectors([s.forms for s in SENTENCES]), [4]

    def limit(_, inputs):
        if len(inputs[0]) > fits[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    with source.network.get_input_embeddings().register_forward_pre_hook(limit):
        torch.testing.assert_close(source.token_vectors([s.forms for s in SENTENCES]), expected)
        fits[0] = 0
        with pytest.raises(UdlensError, match="too little memory.*encoder_device_map auto"):
            filled(source, SENTENCES)


def test_the_batches_of_any_other_source_shrink_too(source):
    def few_at_a_time(sentences):
        if len(sentences) > 7:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return type(source).token_vectors(source, sentences)

    source.token_vectors = few_at_a_time
    stored = filled(source, SENTENCES)
    del source.token_vectors
    assert_right(stored, source)


def test_rounding_keeps_eleven_bits_at_any_size():
    vectors = torch.randn(50, 8) * torch.logspace(0, 30, 50)[:, None]
    vectors[:, 0] = 4 * vectors.abs().amax(1)
    assert ((as_stored(vectors) - vectors).abs() <= vectors[:, :1] * 2**-11).all()
    assert torch.equal(as_stored(vectors[:3]), vectors[:3].half().float())


def test_large_values_are_clipped_only_for_a_released_checkpoint(source, tmp_path):
    model = architectures.tiny_model("t5")
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight *= 3e5
    source = open_source(architectures.saved(model, tmp_path / "t5"), [0, 2])
    exact = torch.stack(source.band_vectors([s.forms for s in SENTENCES], [[0], [2]]), dim=1)
    stored = StoredVectors(source, SENTENCES, "residual").fill().tokens
    assert exact.abs().max() > 1e5
    torch.testing.assert_close(stored.rows(np.arange(len(exact))), exact, rtol=2e-3, atol=1)
    saved = {
        key: value for key, value in source.describe().items() if key not in ("edition", "cut")
    }
    old = StoredVectors(restore_source(saved), SENTENCES, "residual").fill().tokens
    assert next(old.blocks()).abs().max() == 65504


def test_what_is_not_a_number_is_refused(source):
    source.network.encoder.layer[0].output.dense.bias[0] = torch.inf
    with pytest.raises(UdlensError, match="NaN or infinity"):
        filled(source, SENTENCES)


def test_a_narrower_layer_is_padded_with_zeros_and_keeps_its_scale(source):
    source = source.with_layers([0, 1])
    count = sum(map(len, SENTENCES))
    source.band_vectors = lambda *_: [torch.full((count, 2), 2.0**20), torch.ones(count, 4)]
    rows = StoredVectors(source, SENTENCES, "residual").fill().tokens.rows(np.arange(3))
    assert rows[2].tolist() == [[2**20, 2**20, 0, 0], [1, 1, 1, 1]]


@pytest.mark.brief
def test_the_lens_reads_values_past_float16s_range_as_it_reads_small_ones():
    def table(scale):
        def vectors(words):
            return scale * torch.stack([planted.code(word) for word in words])

        found = probe(vectors, "generated:isolating:sentences=300", ["upos"], epochs=1)
        return found.layers.select_dtypes("number"), found.ablation.select_dtypes("number")

    for small, large in zip(table(1), table(2**18), strict=True):
        np.testing.assert_allclose(large, small, atol=1e-3)


def test_vectors_that_are_not_cached_need_the_disk_only_if_they_are_large(
    source, tmp_path, monkeypatch
):
    layers, every = source.with_layers([0, 1]), np.arange(sum(map(len, SENTENCES)))
    layers.reproducible = False
    held = StoredVectors(layers, SENTENCES, "residual").fill()
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr("udlens.store.passes.MEMORY_BYTES", 1000)
    spilled = StoredVectors(layers, SENTENCES, "residual").fill()
    assert len(list(tmp_path.glob("scratch/*/rows"))) == 3
    cached = StoredVectors(source.with_layers([0, 1]), SENTENCES, "residual").fill()
    for stored in (held, spilled):
        assert torch.equal(stored.tokens.rows(every), cached.tokens.rows(every))
        assert torch.equal(stored.types.rows(every[:5]), cached.types.rows(every[:5]))
    del spilled, stored
    gc.collect()
    assert not list(tmp_path.glob("scratch/*"))


def test_vectors_that_are_not_cached_stay_in_memory_where_there_is_no_disk(
    source, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr("udlens.store.passes.MEMORY_BYTES", 1000)
    source.reproducible = False
    assert_right(filled(source, SENTENCES), source)
    monkeypatch.setattr("udlens.store.memory.free_host_memory", lambda: 1000)
    with pytest.raises(UdlensError, match="cannot write the cache"):
        filled(source, SENTENCES)


def test_a_disk_that_fills_up_under_the_writer_is_an_error(source, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UdlensError, match="No space.*UDLENS_CACHE"):
        patch.setattr("udlens.store.disk.RowFile.write", full)
        filled(source, SENTENCES)
    assert_right(filled(source, SENTENCES), source)


def test_a_text_is_cut_once_for_a_model_and_its_control(source, monkeypatch):
    cut, usual = [], Transformer.alignments
    monkeypatch.setattr(Transformer, "alignments", lambda t, s: cut.extend(s) or usual(t, s))
    LayerReader(source, control=True).cache([SENTENCES])
    assert len(cut) == len(SENTENCES)


@pytest.mark.parametrize("pooling", ["mean", "first", "last"])
def test_no_vector_depends_on_the_size_of_a_batch(pooling, source, monkeypatch):
    source, text = open_source(TINY_BERT, [1, 2], pooling), [s.forms for s in SENTENCES[:8]]
    source.windows.longest = 12  # so that some words lie in two windows
    expected = source.token_vectors(text)
    monkeypatch.setattr("udlens.runtime.windows.BATCH_PIECES", 1)
    torch.testing.assert_close(source.token_vectors(text), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "line, limit, used, prefix",
    [
        ("0::/job/step", "memory.max", "memory.current", ""),
        ("4:memory:/job/step", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_limit_on_the_hosts_memory_is_heeded(line, limit, used, prefix, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    job = tmp_path / line.split(":")[1] / "job"
    (job / "step").mkdir(parents=True)
    for folder, most in {job: "1000", job / "step": "max"}.items():
        (folder / limit).write_text(most)
        (folder / used).write_text("700\n")
        (folder / "memory.stat").write_text(f"{prefix}active_file 20\n{prefix}inactive_file 30\n")
    monkeypatch.setattr(host_memory, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    assert host_memory.free_host_memory() == 350
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert host_memory.free_host_memory() == 0
