"""A model is known by its weights and by how it cuts text, and by nothing else in its folder."""

import hashlib
import json
import os

import pytest
import torch
import transformers
from architectures import saved, tiny_model, tokenizer
from helpers import udlens
from tokenizers import normalizers

from udlens import UdlensError
from udlens.embeddings.lookup import former_keys, open_source, restore_source
from udlens.embeddings.source import same_source, short_hash
from udlens.storage.runs import RunFolder
from udlens.store.vectors import StoredVectors
from udlens.treebank import Sentence

STRAYS = "notes.txt README.md trainer_state.json optimizer.bin model-old.safetensors".split()
TEXT = [Sentence.from_words(["Quiet", "OTTERS", "sleep"])]


@pytest.fixture
def folder(tmp_path):
    saved(tiny_model("gpt2", "AutoModelForCausalLM"), tmp_path)
    return tmp_path


def released_version(folder):
    suffixes = (".json", ".safetensors", ".bin", ".model", ".txt")
    files = (file for file in sorted(folder.iterdir()) if file.suffix in suffixes)
    digests = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(digests).hexdigest()


def released_record(source, version):
    kept = {name: value for name, value in source.describe().items() if not name.startswith("cut")}
    return kept | {"version": version, "mended": True}


def cut_otherwise(monkeypatch, normalizer):
    """As another version of transformers does, from the very same files."""
    load = transformers.AutoTokenizer.from_pretrained

    def changed(*arguments, **options):
        (found := load(*arguments, **options)).backend_tokenizer.normalizer = normalizer
        return found

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", changed)


def stored(source):
    return torch.cat([*StoredVectors(source, TEXT).fill().tokens.blocks()]).float()


def test_stray_files_change_nothing(folder):
    source = open_source(folder)
    record, key = source.describe(), source.key()
    for name in STRAYS:
        (folder / name).write_text("mine")
    assert open_source(folder).key() == restore_source(record).key() == key


def test_each_file_that_is_read_counts(tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path, max_shard_size=10_000)
    tokenizer().save_pretrained(tmp_path)
    (tmp_path / "bpe.codes").write_text("")
    files, versions = sorted(tmp_path.iterdir()), {open_source(tmp_path).version}
    assert len([file for file in files if file.suffix == ".safetensors"]) > 1
    for file in files:
        file.write_bytes(file.read_bytes() + b" ")
        versions.add(open_source(tmp_path).version)
    assert len(versions) == len(files) + 1


@pytest.mark.parametrize("added", [[], STRAYS, [f"log-{i}.txt" for i in range(40)]])
def test_a_released_checkpoint_still_finds_its_folder(added, folder):
    (folder / "training_args.bin").write_text("there from the start")
    record = released_record(open_source(folder), released_version(folder))
    for name in added:
        (folder / name).write_text(name)
        os.utime(folder / name, (4e9, 4e9) if len(added) > len(STRAYS) else (0, 0))
    assert same_source(restore_source(record).describe(), record)
    (weights := folder / "model.safetensors").write_bytes(weights.read_bytes()[:-1] + b"!")
    with pytest.raises(UdlensError, match="not what the parser was trained on"):
        restore_source(record)


def test_a_released_checkpoint_still_finds_its_adapter(tmp_path):
    from peft import LoraConfig, get_peft_model

    model, base, adapter = tiny_model("llama"), tmp_path / "base", tmp_path / "adapter"
    model.name_or_path = saved(model, base)
    get_peft_model(model, LoraConfig(target_modules=["q_proj"])).save_pretrained(adapter)
    (adapter / "trainer_state.json").write_text("{}")
    both = hashlib.sha256(f"{released_version(adapter)} {released_version(base)}".encode())
    record = released_record(open_source(adapter), both.hexdigest())
    (base / "notes.txt").write_text("mine")
    assert restore_source(record).version == record["version"]


def test_the_key_that_a_released_run_recorded_is_recognised(folder):
    options = {"as_written": True, "edition": 3}
    kind = "udlens.embeddings.transformer.TransformerSource"
    plain = short_hash([kind, released_version(folder), [1, 2], "mean", options])
    (folder / "notes.txt").write_text("mine")
    assert plain in former_keys(open_source(folder, [1, 2]))
    assert short_hash([plain, [[1], [2]]]) in former_keys(open_source(folder, bands=[[1], [2]]))
    assert plain not in former_keys(open_source(folder, [1]))


@pytest.mark.parametrize("change", [normalizers.Lowercase(), normalizers.Replace("Qui", "qu")])
def test_vectors_are_made_again_when_the_same_files_give_other_pieces(change, folder, monkeypatch):
    before = stored(open_source(folder))
    cut_otherwise(monkeypatch, change)
    source = open_source(folder)
    with torch.no_grad():
        expected = source.token_vectors([TEXT[0].forms])
    torch.testing.assert_close(stored(source), expected, atol=5e-3, rtol=5e-3)
    assert (before - expected).abs().max() > 0.05


@pytest.mark.parametrize("as_written", [True, False])
def test_a_checkpoint_refuses_other_pieces_than_it_was_trained_on(as_written, folder, monkeypatch):
    source = open_source(folder, as_written=as_written)
    record, key = source.describe() | {"cut_by": "transformers==5.0.0"}, source.key()
    assert same_source(restore_source(record).describe(), record)
    cut_otherwise(monkeypatch, normalizers.Lowercase())
    assert open_source(folder, as_written=as_written).key() != key
    with pytest.raises(UdlensError, match="other pieces.*trained with transformers==5.0.0"):
        restore_source(record)


def test_a_released_sweep_goes_on_with_its_model(folder, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    (work / "p.csv").write_text("good,bad\nan ox,an oxen\n")
    command = ["udlens", "fit", "--config=judge", f"--data.embeddings={folder}", "${args}"]
    seeds = {"seed_everything": {"values": [1]}}
    metric = {"name": "judge/accuracy", "goal": "maximize"}
    content = {"method": "grid", "metric": metric, "command": command, "parameters": seeds}
    (work / "sweep.yaml").write_text(json.dumps(content))
    sweep = ["sweep", work / "sweep.yaml", "--local", f"--run_dir={work / 'sweep'}"]
    udlens(*sweep, f"--data.pairs={work / 'p.csv'}")
    source, trial = open_source(folder, [0, 1, 2, 3]), RunFolder(work / "sweep" / "trial-001")
    released = restore_source(released_record(source, released_version(folder))).key()
    assert trial.info["vectors"] == source.key() != released
    trial.update("info", {"vectors": released})
    udlens(*sweep, f"--data.pairs={work / 'p.csv'}")
