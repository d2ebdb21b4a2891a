"""What a user brings: a model in memory, ready-made vectors, or a source of their own."""

import copy

import conllu
import numpy as np
import planted
import pytest
import torch
from architectures import saved, tiny_model, tokenizer
from helpers import INPUTS, summary
from safetensors.torch import save_file

from udlens import UdlensError
from udlens._util.files import cache_dir
from udlens.embeddings import EmbeddingSource, open_source
from udlens.embeddings.lookup import restore_source
from udlens.lens import activations, probe
from udlens.treebank import load_treebank, read

SENTENCES = [["Otters", "sleep", "."], ["a", "longer", "sentence", "here"]]
TREEBANK = "generated:isolating:sentences=40"


def table(model, **options):
    return probe(model, TREEBANK, ["tree"], epochs=1, **options).layers


def state_of(model):
    flags = [
        (m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
    ]
    weights = [(p.requires_grad, p.grad, p.dtype, p.tolist()) for p in model.parameters()]
    return flags, weights, model.config.to_dict()


@pytest.mark.brief
def test_a_model_in_memory_is_probed_as_its_files_are_and_is_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "cache"))
    model, tokens = tiny_model("gpt2", "AutoModelForCausalLM"), tokenizer()
    expected = table(saved(model, tmp_path), layers=[0, 2])
    model.train().transformer.h[0].eval().requires_grad_(False)
    before, cutting = copy.deepcopy(state_of(model)), tokens.backend_tokenizer.to_str()
    found = table(model, layers=[0, 2], tokenizer=tokens, control=True)
    assert table(model, layers=[0, 2], tokenizer=tokens).equals(expected)
    assert not np.allclose(found.control_information, found.information)
    assert state_of(model) == before and tokens.backend_tokenizer.to_str() == cutting
    assert not tokens.split_special_tokens
    assert not (cache_dir() / "scratch").exists()


def test_no_change_to_a_model_in_memory_is_missed():
    model = tiny_model("gpt2")
    source = open_source(model, tokenizer=tokenizer())
    losses = [table(source, layers=[1]).loss.item()]
    model.h[0].mlp.c_proj.weight.data.zero_()
    losses.append(table(source, layers=[1]).loss.item())
    with model.h[0].register_forward_hook(lambda *io: io[2].roll(1, 1)):
        losses.append(table(source, layers=[1]).loss.item())
    assert len(set(losses)) == 3 and table(source, layers=[1]).loss.item() == losses[1]


def test_a_model_in_memory_keeps_its_precision():
    model, ids = tiny_model("llama").bfloat16(), torch.tensor([tokenizer()("ab")["input_ids"]])
    found = activations(model, [["ab"]], [1], pooling="last", tokenizer=tokenizer()).vectors[1]
    own = model(ids, output_hidden_states=True).hidden_states[1][:, -2]
    assert found.dtype == torch.float32 and torch.equal(found, own.float())


@pytest.mark.brief
def test_weights_edited_in_an_open_source_are_used_and_never_cached(tmp_path):
    model = tiny_model("bert")
    source = open_source(folder := saved(model, tmp_path), 1)
    plain = table(folder)
    assert source.network is not None and table(source).equals(plain)
    for network in (model, source.network):
        network.encoder.layer[0].output.dense.weight.data.zero_()
    assert table(source).equals(table(model, tokenizer=tokenizer()))
    assert not table(source).equals(plain) and table(folder).equals(plain)


def test_an_open_source_is_not_loaded_again_and_keeps_its_hooks(tmp_path, monkeypatch):
    source = open_source(saved(tiny_model("bert"), tmp_path), 2)
    source.network.encoder.layer[0].register_forward_hook(lambda *io: 0 * io[2])
    with pytest.raises(UdlensError, match="hooked in memory"):
        activations(source, SENTENCES, [3])
    monkeypatch.setattr(type(source), "load", None)
    found = activations(source, SENTENCES, np.arange(2))
    assert found.vectors[0].any() and not found.vectors[1].any()


@pytest.mark.parametrize("kind, options", [("rwkv", {"rescale_every": 1}), ("big_bird", {})])
def test_a_model_that_changes_itself_as_it_runs_is_put_back(kind, options):
    model = tiny_model(kind, **options).train()
    before = copy.deepcopy(state_of(model)), str(model)
    activations(model, SENTENCES, tokenizer=tokenizer())
    assert (state_of(model), str(model)) == before


def test_activations_take_a_file_a_split_or_words():
    source, file = open_source(tiny_model("bert"), tokenizer=tokenizer()), INPUTS / "clean.conllu"
    found = activations(source, file, [0, 2])
    assert list(found.vectors) == [0, 2] and found.words == [list(s.forms) for s in read(file)]
    assert torch.equal(found.vectors[2], activations(source, read(file)).vectors[2])
    written = INPUTS / "written" / "contraction.conllu"
    token_lists = activations(source, conllu.parse(written.read_text()), [0])
    assert token_lists.alignments == activations(source, written, [0]).alignments
    bank = load_treebank(TREEBANK)
    for text, split in ((bank, None), (TREEBANK, "dev"), (bank.dev, None)):
        assert activations(source, text, [0], split=split).words == [s.forms for s in bank.dev]
    listed = activations(source, SENTENCES, [1])
    assert listed.pieces[0] == tokenizer()("Otters sleep .", add_special_tokens=False)["input_ids"]
    assert [len(part) for part in listed.by_sentence(1)] == [3, 4]


@pytest.mark.parametrize(
    "text, options, cause",
    [
        (SENTENCES, {"tokenizer": None}, "needs its tokenizer"),
        (["Otters sleep"], {}, "a list of words, not as one string"),
        ([], {}, "no sentences"),
        ([["a"], []], {}, "at least one word"),
        (SENTENCES, {"layers": [4]}, "0 to 3"),
        (SENTENCES, {"layers": [0], "stream": "attention"}, "layer 0 has no attention"),
        (SENTENCES, {"stream": "logits"}, "no stream 'logits'"),
        (SENTENCES, {"pooling": "max"}, "no pooling 'max'"),
        (SENTENCES, {"split": "dev"}, "leave it out"),
    ],
)
def test_mistakes_are_refused(text, options, cause):
    with pytest.raises(UdlensError, match=cause):
        activations(tiny_model("bert"), text, **{"tokenizer": tokenizer()} | options)


def two_layers(words):
    """The word alone, and then with its neighbour."""
    alone = torch.stack([planted.code(word) for word in words])
    return torch.stack([alone, alone + alone.roll(1, 0)])


@pytest.mark.parametrize("suffix, between", [(".safetensors", "\t"), (".npz", " ")])
def test_vectors_in_a_file_give_what_their_function_gives(suffix, between, train, tmp_path, caplog):
    bank, file = load_treebank(TREEBANK), tmp_path / f"vectors{suffix}"
    text = [s.forms for s in bank.train + bank.dev + bank.test]
    if suffix == ".safetensors":
        text += [[word] for words in text for word in words]
        save_file({between.join(words): two_layers(words) for words in text}, file)
    else:
        np.savez(file, **{between.join(words): two_layers(words).numpy() for words in text})
    found, expected = table(file), table(two_layers)
    np.testing.assert_allclose(
        found.select_dtypes("number"), expected.select_dtypes("number"), atol=2e-3
    )
    assert "no arrays for single words" not in caplog.text  # the lowest layer has no context
    assert torch.equal(activations(file, text[:1]).vectors[1], two_layers(text[0])[1])
    options = ["--config=lens", f"--data.treebank={TREEBANK}", "--model.targets=[tree]"]
    run = train("ready", *options, f"--data.embeddings={file}", epochs=1)
    assert summary(run)["val/las"] == pytest.approx(found.score.max())
    with pytest.raises(UdlensError, match="no array for 'Otters sleep .'"):
        activations(file, SENTENCES)


def test_ready_vectors_of_the_wrong_kind_are_refused(tmp_path):
    with pytest.raises(UdlensError, match=r"shape \(3, 4\) for 'a'.*no special tokens"):
        open_source(lambda words: np.zeros((len(words) + 2, 4)))
    with pytest.raises(UdlensError, match=r"shape \(3, 3\).*give \(1, 3, 1\)"):
        activations(lambda words: np.zeros((len(words), len(words))), SENTENCES)
    with pytest.raises(UdlensError, match="must take any words"):
        open_source(lambda words: {}[tuple(words)])
    for name in ("cut.npz", "cut.safetensors"):
        (tmp_path / name).write_bytes(b"PK\x03\x04 and no more")
        with pytest.raises(UdlensError, match="cannot read the arrays"):
            open_source(tmp_path / name)


def test_a_function_may_give_a_list_of_layers_in_a_buffer_that_it_uses_again():
    buffer = torch.empty(2, 9, planted.WIDTH)
    found = activations(lambda w: [*buffer[:, : len(w)].copy_(two_layers(w))], SENTENCES, 1)
    assert torch.equal(found.vectors[1], torch.cat([two_layers(words)[1] for words in SENTENCES]))


class Counted(EmbeddingSource):
    """Layer k is k + 1 times the word's code."""

    loads = 0

    def identify(self):
        return self.location, 5

    def load(self):
        type(self).loads += 1
        return torch.nn.Identity()

    def type_vectors(self, words):
        return self.network(torch.stack([planted.code(word) for word in words]))

    def token_vectors(self, sentences):
        words = [word for sentence in sentences for word in sentence]
        return self.type_vectors(words) * (1 + sum(self.layers) / len(self.layers))


class BuiltIn(Counted):
    """Its layers are fixed when it is loaded."""

    def load(self):
        self.factor = 1 + sum(self.layers) / len(self.layers)
        return torch.nn.Identity()

    def token_vectors(self, sentences):
        words = [word for sentence in sentences for word in sentence]
        return self.type_vectors(words) * self.factor


def test_a_source_of_ones_own_is_loaded_once_in_a_run(train):
    options = [f"--data.embeddings={__name__}.Counted=once", "--lens.units=false"]
    Counted.loads = 0
    train("own", "--config=lens", *options, "--model.targets=[upos]", epochs=1)
    assert Counted.loads == 1


@pytest.mark.parametrize("kind", [Counted, BuiltIn])
def test_each_layer_of_ones_own_source_is_that_layer(kind):
    found = activations(kind("any"), [["word"]])
    for layer, vectors in found.vectors.items():
        torch.testing.assert_close(vectors[0], (1 + layer) * planted.code("word"))


class Particular(Counted):
    """It has its own use for the names of a transformer's options."""

    precision = "fp16"

    def describe(self):
        return super().describe() | {"pooling": "max", "device_map": "cpu"}


def test_a_source_of_ones_own_may_record_what_no_transformer_would():
    record = open_source(f"{__name__}.Particular=any").describe()
    assert restore_source(record).describe() == record
