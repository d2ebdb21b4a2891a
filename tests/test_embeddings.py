"""The embedding sources against their originals, and the cache under bad luck."""

import errno
import json
import os
import shutil
import signal
import threading

import h5py
import numpy as np
import pytest
import torch
from helpers import TINY_BERT, shared
from transformers import AutoModel, AutoTokenizer

from udlens import UdlensError
from udlens.embeddings.cache import CachedVectors
from udlens.embeddings.lookup import open_source, restore_source
from udlens.embeddings.transformer import overlapping_windows
from udlens.treebank.generated import Language
from udlens_cli.sweeps import workers

WORDS = ["The", "unhappiest", "otters", "sleep", "."]
SENTENCES = Language().sample("train", 30)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "layer, pooling", [(0, "mean"), (1, "first"), (2, "last"), ([1, 2], "mean")]
)
def test_vectors_are_the_models_own_hidden_states(layer, pooling):
    model, encoded = (
        AutoModel.from_pretrained(TINY_BERT),
        AutoTokenizer.from_pretrained(TINY_BERT)(
            WORDS, is_split_into_words=True, return_tensors="pt"
        ),
    )
    states = torch.stack(model(**encoded, output_hidden_states=True).hidden_states)[
        np.atleast_1d(layer), 0
    ].mean(0)
    pool = {"mean": lambda x: x.mean(0), "first": lambda x: x[0], "last": lambda x: x[-1]}[pooling]
    pieces = [
        [i for i, owner in enumerate(encoded.word_ids()) if owner == word]
        for word in range(len(WORDS))
    ]
    source = open_source(TINY_BERT, layer, pooling)
    actual = source.token_vectors([["padded"] * 30, WORDS])[30:]
    torch.testing.assert_close(
        actual, torch.stack([pool(states[p]) for p in pieces]), atol=1e-5, rtol=0
    )
    table = model.get_input_embeddings()(encoded["input_ids"][0])
    torch.testing.assert_close(
        source.type_vectors(WORDS), torch.stack([pool(table[p]) for p in pieces])
    )
    assert len(source.network.encoder.layer) == max(1, np.max(layer))


def test_no_word_is_dropped_however_odd_or_late():
    source = open_source(TINY_BERT, 1)
    words = ["\u200b", "[SEP]", *["otter", "sleeps", "unbelievably"] * 330, "last"]
    vectors = source.token_vectors([words])
    assert vectors.shape == (len(words), 128) and vectors.isfinite().all()
    assert not torch.allclose(vectors[-1], source.token_vectors([[*words[:-1], "other"]])[-1])
    assert source.tokenizer.sep_token_id not in source._pieces(["[SEP]"])["[SEP]"]


@pytest.mark.parametrize("length", [1, 8, 9, 12, 13, 100])
def test_windows_keep_each_piece_once_and_with_context(length):
    windows = overlapping_windows(length, 8)
    assert [i for _, first, last in windows for i in range(first, last)] == list(range(length))
    assert all(
        start + 2 * bool(start) <= first and last <= start + 8 for start, first, last in windows
    )


def test_a_local_encoder_may_move_but_not_change(tmp_path):
    for loader in (AutoModel, AutoTokenizer):
        loader.from_pretrained(TINY_BERT).save_pretrained(tmp_path / "here")
    saved = open_source(str(tmp_path / "here"), 1).describe()
    shutil.move(tmp_path / "here", tmp_path / "there")
    with pytest.raises(UdlensError, match="--data.embeddings"):
        restore_source(saved)
    assert restore_source(saved, str(tmp_path / "there")).token_vectors([WORDS]).shape == (5, 128)
    with (tmp_path / "there" / "config.json").open("a") as file:
        file.write(" ")
    with pytest.raises(UdlensError, match="not what the parser was trained on"):
        restore_source(saved, str(tmp_path / "there"))


def test_elmo_matches_tensorflow():
    folder = shared("elmo-tiny")
    words = (folder / "vocab_test.txt").read_text().split()
    with h5py.File(folder / "elmo_token_embeddings.hdf5") as file:
        expected = np.tile(file["embedding"][...], 2)
    ordinary = [i for i, word in enumerate(words) if word not in ("<S>", "</S>")]
    source = open_source(str(folder), 0)
    np.testing.assert_allclose(source.type_vectors(words)[ordinary], expected[ordinary], atol=1e-5)
    np.testing.assert_allclose(
        source.token_vectors([words])[ordinary], expected[ordinary], atol=1e-5
    )
    firsts = [stream[0].split() for stream in json.loads((folder / "sentences.json").read_text())]
    vectors = open_source(str(folder), 2).token_vectors(firsts).split([len(s) for s in firsts])
    for stream, actual in enumerate(vectors):
        with h5py.File(folder / f"lm_embeddings_{stream}.hdf5") as file:
            np.testing.assert_allclose(actual, np.concatenate(file["0"][...], axis=1), atol=1e-5)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    return open_source(TINY_BERT, 1)


def assert_right(vectors, source):
    expected = source.token_vectors([s.forms for s in SENTENCES])
    torch.testing.assert_close(
        torch.cat(list(vectors.tokens.blocks())).float(), expected, atol=5e-3, rtol=0
    )


def test_a_second_run_never_loads_the_encoder(source, monkeypatch):
    first = CachedVectors(source, SENTENCES)
    others = [open_source(TINY_BERT, 2), open_source(TINY_BERT, 1, "last")]
    paths = {CachedVectors(other, SENTENCES).tokens.path for other in others} | {
        CachedVectors(source, SENTENCES[1:]).tokens.path
    }
    assert len(paths - {first.tokens.path}) == 3
    monkeypatch.setattr(type(source), "load", None)
    assert_right(CachedVectors(open_source(TINY_BERT, 1), SENTENCES), source)


def test_two_runs_at_once_fill_it_once(source, monkeypatch):
    calls, compute, results = [], source.token_vectors, []
    source.network.eval()
    monkeypatch.setattr(source, "token_vectors", lambda s: calls.append(1) or compute(s))
    threads = [
        threading.Thread(target=lambda: results.append(CachedVectors(source, SENTENCES)))
        for _ in range(2)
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
        CachedVectors(source, SENTENCES)
    assert not list(tmp_path.rglob("tokens"))
    os.truncate(CachedVectors(source, SENTENCES).tokens.path, 1000)
    assert_right(CachedVectors(source, SENTENCES), source)


def die_while_filling():
    source = open_source(TINY_BERT, 1)
    source.load = torch.nn.Identity
    source.token_vectors = lambda sentences: torch.zeros(sum(map(len, sentences)), 128)
    source.type_vectors = lambda words: os.kill(os.getpid(), signal.SIGKILL)
    CachedVectors(source, SENTENCES)


def test_a_kill_while_filling_is_survived(source, tmp_path):
    process = workers.start(
        die_while_filling, environment=dict(os.environ), output=tmp_path / "log"
    )
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert_right(CachedVectors(source, SENTENCES), source)
