"""Models from files: only what is used, over several devices, adapted, and refused."""

import json
import shutil

import httpx
import peft
import pytest
import torch
import transformers
from architectures import DEPTH, saved, tiny_model, tokenizer
from helpers import SMALL_PARSER, refusal, summary
from huggingface_hub import errors
from safetensors.torch import load_file, save_file

from udlens import UdlensError, load
from udlens.embeddings import open_source
from udlens.embeddings.lookup import restore_source
from udlens.lens import activations
from udlens.results.comparison import seed_groups
from udlens.results.run import Run
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.runs import RunFolder

SENTENCES = [["Otters", "sleep", "."], ["a", "longer", "sentence", "here"]]
QUICK = ["--config=iden", "--inspection.enabled=false", *SMALL_PARSER]
FEW = "--data.treebank=generated:isolating:sentences=30"


def assert_same(first, second):
    torch.testing.assert_close(first.vectors, second.vectors, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "bart", "gemma3"])
def test_only_the_blocks_in_use_are_read_and_no_gradient_is_taken(kind, tmp_path, monkeypatch):
    folder, held = saved(tiny_model(kind), tmp_path), []
    finish = transformers.PreTrainedModel._finalize_model_loading

    def spy(model, *arguments):
        held.extend(name for name, _ in model.named_parameters() if "layers." in name)
        return finish(model, *arguments)

    monkeypatch.setattr(transformers.PreTrainedModel, "_finalize_model_loading", staticmethod(spy))
    monkeypatch.setattr(torch.autograd, "backward", None)
    network = open_source(folder, [0, 1], precision="bf16").network
    assert {p.dtype for p in network.parameters()} == {torch.bfloat16}
    assert len(held) == len([*network.layers[0].parameters()]) and len(network.layers) == 1


def test_weights_that_are_missing_or_of_another_shape_are_refused_if_they_are_used(tmp_path):
    folder = saved(tiny_model("bert"), tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["encoder.layer.2.output.dense.weight"], weights["pooler.dense.weight"]
    weights["encoder.layer.1.output.dense.bias"] = torch.zeros(3)
    save_file(weights, tmp_path / "model.safetensors")
    assert activations(folder, SENTENCES, [1]).vectors[1].isfinite().all()
    with pytest.raises(UdlensError, match=r"layer.1.output.dense.bias has the shape \(3,\)"):
        activations(folder, SENTENCES, [2])
    del weights["encoder.layer.1.output.dense.bias"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UdlensError, match="lacks some of its encoder's weights"):
        activations(folder, SENTENCES, [2])


@pytest.fixture
def little_memory(monkeypatch):
    """Room for the embeddings and a block or so, which leaves the rest on the disk."""
    for module in ("transformers.integrations.accelerate", "accelerate.utils.modeling"):
        monkeypatch.setattr(f"{module}.get_max_memory", lambda *_: {"cpu": 30_000})


def test_a_model_that_is_too_large_is_spread(little_memory, tmp_path):
    folder = saved(tiny_model("llama"), tmp_path)
    whole, spread = (open_source(folder, DEPTH, device_map=m) for m in (None, "auto"))
    for first, second in ((whole, spread), (whole.randomised(), spread.randomised())):
        assert {p.device.type for p in second.network.parameters()} == {"cpu", "meta"}
        with torch.no_grad():
            torch.testing.assert_close(*(s.token_vectors(SENTENCES) for s in (first, second)))
    assert whole.key() == spread.key()


def test_the_command_spreads_a_model_and_its_checkpoint_does_too(
    little_memory, train, tmp_path, capsys
):
    options = [*QUICK, FEW, f"--data.embeddings={saved(tiny_model('llama'), tmp_path)}"]
    options += ["--data.layer=3", "--data.encoder_device_map=auto"]
    parser = load(train("spread", *options, epochs=1))
    assert len(parser.annotate(["a", "b"])) == 2
    assert any(p.is_meta for p in parser.source.network.parameters())
    tuned = ["--model.finetune=true", "--run_dir", tmp_path / "run"]
    assert "cannot be fine-tuned" in refusal(capsys, "fit", *options, *tuned)


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_fine_tuning_survives_layer_drop_and_keeps_float32_weights(precision, train, tmp_path):
    model = tiny_model("opt", layerdrop=0.9)
    options = [f"--data.embeddings={saved(model, tmp_path)}", "--data.layer=2", FEW]
    options += ["--model.finetune=true", f"--data.encoder_precision={precision}"]
    run = train("tuned", *QUICK, *options, epochs=1)
    assert {w.dtype for k, w in read_checkpoint(run).weights.items() if "encoder_" in k} == {
        torch.float32
    }
    tuned = load(run).source
    for ours, theirs in zip(tuned.network.decoder.layers, model.decoder.layers[:2], strict=True):
        assert 0 < (ours.fc1.weight - theirs.fc1.weight).abs().max() < 1e-2
    assert summary(run)["val/las"] >= 0


def adapted(folder, kind="llama", loader="AutoModelForCausalLM", grow=0, **options):
    """An adapter that changes the model, with the folder of its base."""
    base = saved(tiny_model(kind, loader), folder / "base")
    model = getattr(transformers, loader).from_pretrained(base)
    tokens = tokenizer()
    if grow:
        tokens.add_tokens([f"<{i}>" for i in range(grow)] + ["Otters"])
        model.resize_token_embeddings(len(tokens), mean_resizing=False)
    targets = ["query", "dense"] if kind == "bert" else "all-linear"
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False, **options)
    model = peft.get_peft_model(model, config).eval()
    model.save_pretrained(folder / "adapter", save_embedding_layers=bool(grow))
    if grow:
        tokens.save_pretrained(folder / "adapter")
    return model, tokens


@pytest.mark.parametrize(
    "options",
    [
        {"task_type": "CAUSAL_LM"},
        {"task_type": "CAUSAL_LM", "grow": 30},
        {"kind": "bert", "loader": "AutoModelForMaskedLM"},
        {"kind": "bert", "loader": "AutoModelForTokenClassification", "task_type": "TOKEN_CLS"},
        {"kind": "t5", "loader": "AutoModelForSeq2SeqLM", "task_type": "SEQ_2_SEQ_LM"},
        {"loader": "AutoModel", "task_type": "FEATURE_EXTRACTION", "modules_to_save": ["norm"]},
    ],
)
def test_an_adapter_is_applied_alone_beside_its_base_and_in_memory(options, tmp_path):
    model, tokens = adapted(tmp_path, **options)
    in_memory = activations(model, SENTENCES, tokenizer=tokens)
    units = activations(model, SENTENCES, stream="feed_forward", tokenizer=tokens)
    with model.disable_adapter():
        muted = activations(model, SENTENCES, tokenizer=tokens)
    assert not torch.allclose(in_memory.vectors[1], muted.vectors[1], atol=1e-2)
    both = shutil.copytree(tmp_path / "base", tmp_path / "both")
    shutil.copytree(tmp_path / "adapter", both, dirs_exist_ok=True)
    with_config = shutil.copytree(
        both, tmp_path / "config", ignore=lambda *_: ["model.safetensors"]
    )
    for folder in (tmp_path / "adapter", both, with_config):
        assert_same(
            activations(restore_source(open_source(folder).describe()), SENTENCES), in_memory
        )
    merged = model.merge_and_unload()
    assert_same(activations(merged, SENTENCES, tokenizer=tokens), in_memory)
    assert_same(activations(merged, SENTENCES, stream="feed_forward", tokenizer=tokens), units)


def test_an_adapter_follows_its_base_and_is_refused_if_it_does_not_fit(tmp_path):
    adapted(tmp_path, task_type="CAUSAL_LM")
    folder = tmp_path / "adapter"
    before, settings = open_source(folder).key(), folder / "adapter_config.json"
    saved(tiny_model("llama", "AutoModelForCausalLM", rms_norm_eps=0.1), tmp_path / "base")
    assert open_source(folder).key() != before
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"task_type": None}))
    with pytest.raises(UdlensError, match="adapter"):
        activations(folder, SENTENCES)
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(UdlensError, match="is a PEFT adapter.*base_model_name_or_path"):
        open_source(folder)


@pytest.mark.parametrize(
    "config, cause",
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "learned prompts"),
        (peft.LoraConfig(task_type="CAUSAL_LM", alora_invocation_tokens=[5]), "by the input"),
    ],
)
def test_an_adapter_that_works_around_the_model_is_refused(config, cause, tmp_path):
    base = saved(tiny_model("llama", "AutoModelForCausalLM"), tmp_path / "base")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(tmp_path / "adapter")
    for given, options in ((tmp_path / "adapter", {}), (model, {"tokenizer": tokenizer()})):
        with pytest.raises(UdlensError, match=cause):
            activations(given, SENTENCES, **options)


def hub_error(kind, status):
    return kind("no", response=httpx.Response(status, request=httpx.Request("GET", "http://x")))


def test_a_gated_model_is_called_gated(monkeypatch):
    def download(*_, **__):
        raise hub_error(errors.GatedRepoError, 401)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(UdlensError, match="^maker/closed is gated. Ask for access.*HF_TOKEN"):
        open_source("maker/closed")


def test_an_adapter_on_the_hub_is_found_by_its_own_config(tmp_path, monkeypatch):
    adapted(tmp_path, task_type="CAUSAL_LM")
    commit = (tmp_path / "adapter").rename(tmp_path / ("a" * 40))
    asked = []

    def download(name, file, revision):
        asked.append(revision)
        if not (commit / file).exists():
            raise hub_error(errors.RemoteEntryNotFoundError, 404)
        return str(commit / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    source = open_source("maker/lora")
    assert source.depth == DEPTH and source.transformer.files.base.location == str(
        tmp_path / "base"
    )
    assert restore_source(source.describe()).version == source.version and asked[-1] == "a" * 40


def test_a_recipes_reading_is_for_new_weights_and_runs_say_which_they_had(train, tmp_path, capsys):
    options = [*QUICK, FEW, f"--data.embeddings={saved(tiny_model('bert'), tmp_path / 'bert')}"]
    words = train("words", *options, epochs=1)
    whole = train("whole", *options, "--data.as_written=true", "--seed_everything=2", epochs=1)
    again = train("again", *options, "--init_from", whole, epochs=1)
    readings = [RunFolder(run).info["reading"] for run in (words, whole, again)]
    assert readings == ["word by word", "whole text", "whole text"]
    assert len(seed_groups(Run(run.name, [RunFolder(run)]) for run in (words, whole))) == 2
    changed = ["--data.as_written=false", "--run_dir", tmp_path / "run"]
    assert "trained with --data.as_written True" in refusal(
        capsys, "test", "--ckpt_path", whole, *changed
    )
