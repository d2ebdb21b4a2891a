"""Record what a release stores: `python record.py KIND FOLDER`, with that release importable.

| KIND          | what goes into FOLDER                                                       |
|---------------|-----------------------------------------------------------------------------|
| `runs`        | Tiny runs on a generated language, their predictions, and a stopped copy    |
| `transformer` | The same on a transformer, with a text that tells its readings apart        |
| `sweep`       | A local sweep that has run one of its trials, and a sweep of every recipe   |

Runs remember FOLDER, so give a neutral one, such as /tmp/format-2, and move it here afterwards.
"""

import os
import random
import shutil
import signal
import sys
from pathlib import Path

LANGUAGE = "generated:suffixing-agglutinative:sentences=60"
TAGGER = (
    "--config=tagger --model.character_size=8 --model.forward_units=8 --model.backward_units=4 "
    "--model.word_units=6 --model.word_layers=1 --pdi.min_count=1 --pdi.permutations=50 "
    "--data.batch_words=60 --trainer.max_epochs=6"
)
SMALL = (
    "--model.lstm_units=8 --model.lstm_layers=1 --model.arc_size=8 --model.label_size=4 "
    "--model.learning_rate=0.02 --data.batch_words=60 --trainer.max_epochs=6"
)
TAGS = "--model.bottleneck.size=6 --model.bottleneck.hidden_size=8"
PARSER = f"--data.embeddings=tagger {SMALL} {TAGS}"
DISCRETE = f"{PARSER} --model.bottleneck.embedding_size=8"
LENS = "--config=lens --data.batch_words=60"
RUNS = {
    1: {
        "tagger": TAGGER,
        "continuous": f"--config=vib-continuous {PARSER}",
        "discrete": f"--config=vib-discrete {DISCRETE} --config=weight-averaging",
        "annealed": f"--config=anneal {DISCRETE} --data.epoch_words=2000 --anneal.beta_min=0.1 "
        "--trainer.max_epochs=-1",
    }
}
RUNS[2] = RUNS[1] | {
    "curve": f"--config=vib-curve {PARSER} --model.bottleneck.components=4 --curve.points=3 "
    "--model.bottleneck.rates=[1,4] --trainer.check_val_every_n_epoch=2",
    "steered": f"--config=vib-continuous {PARSER} --model.target_rate=2",
    "labels": f"--config=vib-continuous {PARSER} --model.targets=[upos,feats,deprel]",
    "lens": f"{LENS} --data.embeddings=tagger --model.targets=[tree,upos] --model.rank=4 "
    "--data.control=true --lens.permutations=50 --trainer.max_epochs=6",
}
RUNS[3] = RUNS[2]

BERT = "--data.embeddings=google/bert_uncased_L-2_H-128_A-2"
MLP = f"--config=mlp {SMALL} {TAGS}"
TRANSFORMER_RUNS = {
    1: {
        "words": f"{MLP} {BERT} --data.layer=[0,2]",
        "decoder-words": f"{MLP} --data.embeddings=decoder --data.layer=2",
    }
}
TRANSFORMER_RUNS[2] = TRANSFORMER_RUNS[1] | {
    "written": f"{MLP} {BERT} --data.layer=1 --data.pooling=last --data.as_written=true",
    "decoder-written": f"{MLP} --data.embeddings=decoder --data.layer=2 --data.as_written=true",
    "lens": f"{LENS} {BERT} --model.targets=[upos] --data.layers=[0,2] --data.control=true "
    "--lens.units=false --trainer.max_epochs=6",
}
TRANSFORMER_RUNS[3] = TRANSFORMER_RUNS[2]

SWEEP = """\
method: grid
metric: {name: val/las, goal: maximize}
parameters:
  seed_everything: {values: [1, 2]}
command: [udlens, fit, --config=vib-continuous, '${args}']
"""
SWEEP_OPTIONS = [f"--data.treebank={LANGUAGE}", *PARSER.split(), "--trainer.max_epochs=2"]


def predictions(runs):
    """The name of each stored prediction, with the run and the options that made it."""
    found = {name: [name] for name in runs if name != "lens"}
    return found | ({"curve-at-a-rate": ["curve", "--rate=1.5"]} if "curve" in runs else {})


def written_sentence(rng):
    """One with multiword tokens, capitals, accents, and words with no space between them."""
    subject, place = rng.sample(["Zoë", "McAllister", "NASA", "Anna", "O'Brien", "Łukasz"], 2)
    token, first, second = rng.choice(
        [("don't", "do", "n't"), ("cannot", "can", "not"), ("won't", "will", "not")]
    )
    verb = rng.choice(["send", "re-read", "unpack", "see"])
    noun = rng.choice(["e-mails", "cafés", "PDFs", "letters"])
    number, end = rng.choice(["3.5", "20", "1,000"]), rng.choice(["!", ".", "..."])
    rows = [
        ("1", subject, "PROPN", "4", "nsubj", "_"),
        ("2-3", token, "_", "_", "_", "_"),
        ("2", first, "AUX", "4", "aux", "_"),
        ("3", second, "PART", "4", "advmod", "_"),
        ("4", verb, "VERB", "0", "root", "_"),
        ("5", number, "NUM", "6", "nummod", "SpaceAfter=No"),
        ("6", "kg", "NOUN", "7", "compound", "_"),
        ("7", noun, "NOUN", "4", "obj", "SpaceAfter=No"),
    ]
    if rng.random() < 0.6:
        rows[-1] = (*rows[-1][:-1], "_")
        rows += [
            ("8-9", "del", "_", "_", "_", "_"),
            ("8", "de", "ADP", "10", "case", "_"),
            ("9", "el", "DET", "10", "det", "_"),
            ("10", place, "PROPN", "7", "nmod", "SpaceAfter=No"),
        ]
    rows.append((str(int(rows[-1][0]) + 1), end, "PUNCT", "4", "punct", "_"))
    tokens = [row for row in rows if row[0] not in ("2", "3") and row[1] not in ("de", "el")]
    text = "".join(row[1] + (" " if row[5] == "_" else "") for row in tokens).strip()
    lines = ("\t".join([*row[:2], "_", row[2], "_", "_", *row[3:5], "_", row[5]]) for row in rows)
    return "\n".join([f"# text = {text}", *lines, "\n"])


def save_decoder(conllu):
    """A GPT-2 with random weights. Unlike the BERT, its pieces show spaces and capitals."""
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    texts = [line.removeprefix("# text = ") for line in conllu.splitlines() if line[:1] == "#"]
    pieces, end = ByteLevelBPETokenizer(), "<|endoftext|>"
    pieces.train_from_iterator(texts, vocab_size=320, special_tokens=[end])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, bos_token=end, eos_token=end
    )
    tokenizer.save_pretrained("decoder")
    sizes = {"vocab_size": len(tokenizer), "n_positions": 64, "n_embd": 8, "n_layer": 2}
    config = GPT2Config(**sizes, n_head=2, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    torch.manual_seed(0)
    GPT2LMHeadModel(config).save_pretrained("decoder")


def udlens(*arguments):
    from udlens_cli.main import main

    return main(list(arguments))


def record_runs(runs, treebank):
    from lightning_modules import UDModule

    for name, options in runs.items():
        assert not udlens(
            "fit", f"--data.treebank={treebank}", f"--run_dir={name}", *options.split()
        )
    for name, arguments in predictions(runs).items():
        streams = ["--input=input.conllu", f"--output={name}.conllu"]
        assert not udlens("predict", *arguments, "--confidences", *streams)

    def stop_in_the_third_epoch(module, outputs, batch, batch_idx):
        if module.current_epoch == 2 and batch_idx == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    UDModule.on_train_batch_end = stop_in_the_third_epoch
    for name, options in runs.items():
        udlens("fit", f"--data.treebank={treebank}", f"--run_dir=stopped-{name}", *options.split())
    for name in runs:  # to keep the fixtures small
        Path(name, "last.ckpt").unlink()


def generated(number):
    from udlens.treebank import load_treebank

    Path("input.conllu").write_text("".join(s.to_conllu() for s in load_treebank(LANGUAGE).test))
    record_runs(RUNS[number], LANGUAGE)


def transformer(number):
    rng = random.Random(0)
    Path("treebank").mkdir()
    for split, count in (("train", 24), ("dev", 8), ("test", 8)):
        text = "".join(written_sentence(rng) for _ in range(count))
        Path(f"treebank/en_written-ud-{split}.conllu").write_text(text, "utf-8")
    shutil.copy("treebank/en_written-ud-test.conllu", "input.conllu")
    save_decoder(Path("treebank/en_written-ud-train.conllu").read_text("utf-8"))
    record_runs(TRANSFORMER_RUNS[number], "treebank")
    for stopped in Path().glob("stopped-decoder-*"):
        shutil.rmtree(stopped)


def sweep(number):
    from udlens_cli.recipes import FRAGMENTS, RECIPES, names
    from udlens_cli.sweeps.definition import Sweep
    from udlens_cli.sweeps.search import Search

    shutil.copytree(Path(__file__).parent / f"format-{number}" / "tagger", "tagger")
    Path("seeds.yaml").write_text(SWEEP)
    assert not udlens(
        "sweep", "seeds.yaml", "--local", "--run_dir=seeds", "--count=1", *SWEEP_OPTIONS
    )
    shutil.rmtree("tagger")
    for extra in (*Path().rglob("*.ckpt"), *Path().rglob("*.log")):
        extra.unlink()
    configs = ", ".join(names(RECIPES) + names(FRAGMENTS))
    Path("recipes.yaml").write_text(
        f"method: grid\nparameters:\n  config: {{values: [{configs}]}}\n"
        "command: [udlens, fit, '${args}']\n"
    )
    Search(Sweep(Path("recipes.yaml"), [], []), Path("recipes"), None).save()


def record(kind, folder):
    try:
        from udlens._util.version import FORMAT_VERSION
    except ImportError:
        from udlens.version import FORMAT_VERSION

    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ["WANDB_MODE"] = "disabled"
    {"runs": generated, "transformer": transformer, "sweep": sweep}[kind](FORMAT_VERSION)
    for extra in (*Path().rglob("figures"), *Path().rglob("wandb")):
        shutil.rmtree(extra)
    for extra in (*Path().rglob(".*lock"), *Path().rglob("activations.json")):
        extra.unlink()


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]).resolve())
