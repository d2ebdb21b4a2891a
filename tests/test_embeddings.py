"""The embedding sources against their originals."""

import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from helpers import TINY_BERT, shared
from transformers import AutoModel, AutoTokenizer

from udlens import UdlensError
from udlens.embeddings.lookup import open_source, restore_source
from udlens.text.alignment import overlapping_windows

WORDS = ["The", "unhappiest", "otters", "sleep", "."]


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
    assert (
        source.transformer.tokenizer.sep_token_id
        not in source.transformer.aligner.words(["[SEP]"])["[SEP]"]
    )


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
