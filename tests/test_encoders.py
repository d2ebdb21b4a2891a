"""What each kind of encoder is really fed: real tokenizers, with tiny random weights."""

import json
import shutil

import many_langs
import numpy as np
import pytest
import torch
import transformers
from helpers import TINY_BERT
from huggingface_hub import hf_hub_download

from udlens import UdlensError
from udlens.embeddings.lookup import open_source, restore_source
from udlens.embeddings.source import EmbeddingSource, short_hash
from udlens.embeddings.transformer import TransformerSource
from udlens.runtime.old_reading import reading_of
from udlens.store.vectors import StoredVectors
from udlens.text.spacing import SpacedWords
from udlens.treebank import Sentence

WORDS = ["The", "otters", "sleep", "soundly", "."]
SIZES = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
BERT = SIZES | {"intermediate_size": 12}
T5 = {"d_model": 8, "num_layers": 3, "num_heads": 2, "d_kv": 4, "d_ff": 12, "vocab_size": 32128}
MODERN = BERT | {"vocab_size": 50368}
#: The tokenizer's home and files, the model's class and sizes, and the faults of a plain reading.
KINDS = {
    "wordpiece": (TINY_BERT, ["vocab.txt"], "BertModel", BERT, []),
    "sentencepiece": ("google-t5/t5-small", ["spiece.model"], "T5EncoderModel", T5, []),
    "bytes": (None, [], "T5Model", T5 | {"vocab_size": 384}, ["spaces"]),
    "byte-level": (
        "answerdotai/ModernBERT-base",
        ["tokenizer.json", "tokenizer_config.json"],
        "ModernBertModel",
        MODERN,
        ["spaces"],
    ),
    "decoder": ("openai-community/gpt2", ["tokenizer.json"], "GPT2Model", SIZES, ["start"]),
}


def save_model(folder, name, sizes):
    kind = getattr(transformers, name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**sizes)).eval()
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """For each kind, its folder and its encoder."""
    made = {}
    for kind, (home, files, name, sizes, _) in KINDS.items():
        folder = tmp_path_factory.mktemp(kind)
        model = save_model(folder, name, sizes)
        for file in files:
            shutil.copyfile(hf_hub_download(home, file), folder / file)
        if home is None:
            transformers.ByT5Tokenizer().save_pretrained(folder)
        made[kind] = str(folder), model.get_encoder() if "T5" in name else model
    return made


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def fed(source, words):
    """The ids that reach the encoder, and the words' vectors."""
    seen = []
    table = source.network.get_input_embeddings()
    with table.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0].tolist())):
        vectors = source.token_vectors([words])
    return seen[0], vectors


def text_of(source, words):
    return source.transformer.tokenizer.decode(
        fed(source, words)[0], skip_special_tokens=True, clean_up_tokenization_spaces=False
    ).strip()


def released(source, **more):
    """The source as a checkpoint of the first release records it, or with `mended` the second."""
    keys = ("class_path", "location", "version", "layers", "pooling")
    return restore_source({key: EmbeddingSource.describe(source)[key] for key in keys} | more)


@pytest.mark.parametrize("kind", KINDS)
def test_an_encoder_is_fed_the_sentence_and_a_released_one_what_it_knows(kind, encoders, caplog):
    folder, model = encoders[kind]
    source = open_source(folder, 2, "last")
    assert text_of(source, WORDS[:4]).lower() == "the otters sleep soundly"
    ids, vectors = fed(source, WORDS)
    if kind == "decoder":
        assert ids[0] == source.transformer.tokenizer.bos_token_id
    states = model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    last_piece = -1 if kind == "decoder" else -2
    torch.testing.assert_close(vectors[-1], states[2][0, last_piece], atol=1e-5, rtol=1e-4)

    faults = KINDS[kind][-1]
    old_key = short_hash([source.describe()["class_path"], source.version, [2], "last"])
    second = released(source, mended=True)
    assert second.transformer.faults == faults and (second.key() == old_key) == (not faults)
    assert restore_source(source.describe()).key() == source.key() != second.key()
    assert fed(open_source(folder, 2, as_written=False), WORDS)[0] == fed(second, WORDS)[0]
    assert "wrong reading" not in caplog.text
    spaced = released(source, mended=True, as_written=True)
    assert len({reading_of(s.describe()) for s in (source, second, spaced)}) == 3
    old = released(source)
    assert old.key() == restore_source(old.describe()).key() == old_key
    assert ("wrong reading" in caplog.text) == bool(faults)
    if faults == ["spaces"]:
        assert text_of(old, WORDS) == "Theotterssleepsoundly."
    else:
        assert fed(old, WORDS)[0] == fed(second, WORDS)[0][len(faults) :]


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_a_released_checkpoint_keeps_its_top_layer_and_its_mixed_precision(precision, encoders):
    folder, model = encoders["decoder"]
    source = released(open_source(folder, 3, "last"), mended=True, precision=precision)
    ids, vectors = fed(source, WORDS)
    with torch.autocast("cpu", enabled=precision == "bf16"):
        normed = model(input_ids=torch.tensor([ids])).last_hidden_state
    torch.testing.assert_close(vectors[-1], normed[0, -1].float())
    trained = {name for name, p in source.network.named_parameters() if p.requires_grad}
    assert trained == {name for name, _ in model.named_parameters()} - {"wte.weight"}
    assert source.network.dtype == torch.float32 and source.windows.backbone.batching == "any"
    assert source.feed_forward_vectors([WORDS])[0].shape == (5, 32)


@pytest.mark.parametrize("kind", KINDS)
def test_words_as_written_and_in_bands(kind, encoders):
    folder, model = encoders[kind]
    words = SpacedWords(["otters", "can", "not", "(", "yet", ")", "."], [1, 0, 1, 0, 0, 0, 1])
    source = open_source(folder, bands=[[0], [3, 2], [2]])
    spaced = "otters cannot ( yet )." if kind == "wordpiece" else "otters cannot (yet)."
    assert text_of(source.inner, words) == spaced
    assert text_of(released(source.inner, mended=True, as_written=True), words) == spaced
    apart = open_source(folder, as_written=False)
    assert text_of(apart, words).startswith("otters can not ( yet )")
    singles = [open_source(folder, band) for band in source.bands]
    expected = torch.cat([single.token_vectors([WORDS, words]) for single in singles], dim=1)
    torch.testing.assert_close(source.token_vectors([WORDS, words]), expected)


def test_spacing_comes_from_words_and_multiword_tokens():
    rows = ["1-2 don't", "1 do", "2 n't", "3-4 del !", "3 de", "4 el", "5 ( !", "5.1 x", "6 a"]
    lines = [
        "\t".join([*row.split()[:2], *"_" * 7, "A=B|SpaceAfter=No" if "!" in row else "_"])
        for row in rows
    ]
    words = SpacedWords.of(Sentence(lines, [1, 2, 4, 5, 6, 8], ["do", "n't", "de", "el", "(", "a"]))
    assert words.spaces == [False, True, True, False, False, True]


def test_each_option_has_its_own_cache_and_survives_a_checkpoint(encoders):
    folder = encoders["decoder"][0]
    options = [{}, {"as_written": False}, {"precision": "bf16"}, {"bands": [[1], [2]]}]
    options.append({"bands": [[2], [1]], "as_written": False, "precision": "bf16"})
    sources = [open_source(folder, **option) for option in options]
    keys = [source.key() for source in sources]
    assert len(set(keys)) == len(keys)
    assert [restore_source(json.loads(json.dumps(s.describe()))).key() for s in sources] == keys
    exact, rounded = (sources[i].token_vectors([WORDS]) for i in (0, 2))
    assert rounded.dtype == torch.float32 and 0 < (exact - rounded).abs().max() < 0.01
    apart = Sentence.from_words(WORDS)
    joined = apart.with_misc("SpaceAfter", ["No"] * 5)
    for source, count in zip(sources[:2], (2, 1), strict=True):
        caches = [StoredVectors(source, [sentence]).fill() for sentence in (apart, joined)]
        assert len({next(c.tokens.blocks()).numpy().tobytes() for c in caches}) == count
    for wrong in ({"bands": []}, {"bands": [[9]]}, {"bands": [[1]], "layer": 1}, {"precision": 16}):
        with pytest.raises(UdlensError):
            open_source(folder, **wrong)


@pytest.mark.parametrize(
    "kind, reader",
    [
        ("wordpiece", "encoder.layer.1.output.dense"),
        ("sentencepiece", "block.1.layer.1.DenseReluDense.wo"),
        ("byte-level", "layers.1.mlp.Wo"),
        ("decoder", "h.1.mlp.c_proj"),
    ],
)
def test_feed_forward_units_are_the_blocks_own(kind, reader, encoders):
    folder, model = encoders[kind]
    source, seen = open_source(folder, [1, 2], "first"), []
    with model.get_submodule(reader).register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        model(input_ids=torch.tensor([fed(source, WORDS)[0]]))
    units = source.feed_forward_vectors([WORDS, WORDS * 2])[1]
    torch.testing.assert_close(units[0], seen[0][0, len(source.transformer.aligner.prefix)])


def test_feed_forward_units_in_another_layout_are_refused(encoders, tmp_path):
    save_model(tmp_path, "XLNetModel", {"d_model": 8, "n_layer": 2, "n_head": 2, "d_inner": 12})
    transformers.AutoTokenizer.from_pretrained(encoders["wordpiece"][0]).save_pretrained(tmp_path)
    with pytest.raises(UdlensError, match="no feed-forward block that udlens can read"):
        open_source(str(tmp_path)).feed_forward_vectors([WORDS, WORDS[:2]])


@pytest.mark.parametrize("kind", ["sentencepiece", "decoder"])
def test_random_weights_follow_their_seed(kind, encoders):
    source = open_source(encoders[kind][0])
    controls = [source, source.randomised(1), source.randomised(1), source.randomised(2)]
    assert len({s.token_vectors([WORDS]).numpy().tobytes() for s in controls}) == 3
    assert len({s.key() for s in controls}) == 3


def test_a_subclass_is_read_through_its_own_token_vectors(encoders):
    class Doubled(TransformerSource):
        def token_vectors(self, sentences):
            return 2 * super().token_vectors(sentences)

    folder = encoders["wordpiece"][0]
    plain, doubled = (
        kind(folder, [1, 2]).band_vectors([WORDS], [[1], [2]])
        for kind in (TransformerSource, Doubled)
    )
    torch.testing.assert_close(doubled, [2 * layer for layer in plain])
    assert not Doubled(folder).reproducible  # since it may read any other file


@pytest.mark.parametrize("name, sizes", [("BertModel", BERT), ("GPT2Model", SIZES)])
def test_a_folder_with_no_tokenizer_is_refused(name, sizes, tmp_path, caplog):
    save_model(tmp_path, name, sizes)
    source = open_source(str(tmp_path))
    with pytest.raises(UdlensError, match="no tokenizer files.*save the model's tokenizer"):
        source.key()
    if name == "BertModel":
        assert released(source).token_vectors([WORDS]).shape == (5, 8)
        assert "every word is unknown" in caplog.text


def test_what_cannot_be_read_is_refused_and_nothing_prompts(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("a prompt"))
    save_model(tmp_path / "canine", "CanineModel", BERT | {"num_hash_buckets": 64})
    transformers.CanineTokenizer().save_pretrained(tmp_path / "canine")
    wordpiece = transformers.AutoTokenizer.from_pretrained(encoders["wordpiece"][0])
    for kind, name, sizes in (
        ("xmod", "XmodModel", {}),
        ("small", "BertModel", {"vocab_size": 3000}),
    ):
        save_model(tmp_path / kind, name, BERT | sizes)
        wordpiece.save_pretrained(tmp_path / kind)
    (tmp_path / "custom").mkdir()
    custom = {"model_type": "mine", "n_layers": 2, "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "custom" / "config.json").write_text(json.dumps(custom))
    causes = {
        "canine": "a canine model",
        "xmod": "a xmod model .*language",
        "small": "more pieces than its 3000 embeddings",
        "custom": "code of its own",
    }
    for kind, cause in causes.items():
        with pytest.raises(UdlensError, match=cause):
            StoredVectors(open_source(str(tmp_path / kind)), [Sentence.from_words(WORDS)]).fill()


def test_many_unknown_words_are_warned_of_even_from_the_cache(encoders, caplog):
    source = open_source(encoders["wordpiece"][0])
    StoredVectors(source, [Sentence.from_words(WORDS)]).fill()
    assert "unknown" not in caplog.text
    for _ in range(2):
        StoredVectors(source, [Sentence.from_words(["ⲛⲟⲩⲧⲉ", "ⲛⲟⲩⲧⲉ", "ⲣⲱⲙⲉ", "."])]).fill()
    assert caplog.text.count("75% of the words are unknown") == 2


@pytest.mark.parametrize("word_size", [0, 2])
def test_elmo_for_many_langs_matches_its_makers_package(word_size, tmp_path):
    expected = np.array(json.loads(many_langs.ORACLE.read_text())[str(word_size)])
    folder = many_langs.write_model(tmp_path, word_size)
    if word_size:  # as in the published folders
        (folder / "cnn_50_100_512_4096_sample.json").unlink()
    source = restore_source(open_source(str(folder), [0, 1, 2]).describe())
    layers = source.band_vectors(many_langs.SENTENCES, [[0], [1], [2]])
    np.testing.assert_allclose(torch.stack(layers), expected, atol=2e-4)
    words = [word for sentence in many_langs.SENTENCES for word in sentence]
    np.testing.assert_allclose(source.type_vectors(words), expected[0], atol=1e-5)
    assert source.find_unknown(["vidra", "x€"]) == [False, True]
    (folder / "encoder.pkl").write_bytes((folder / "encoder.pkl").read_bytes()[:500])
    with pytest.raises(UdlensError, match="cut or do not match"):
        open_source(str(folder)).token_vectors([words])
    (folder / "char.dic").unlink()
    with pytest.raises(UdlensError, match="has no char.dic"):
        open_source(str(folder))
