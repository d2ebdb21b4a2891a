"""No command loses a file: each is pointed at all that a user keeps, and then at its own output."""

import gzip
import json
import shutil
import tarfile
from pathlib import Path

import agreeing
import pytest
from helpers import QUICK_TAGGER, refusal, udlens, write_conllu
from made_up_runs import RELEASED
from safetensors.numpy import save_file

from udlens.treebank import Sentence, read
from udlens.treebank.sentence import HEAD, UPOS

STORED = RELEASED.parent / "format-2"
STIMULI = "good,bad\nthe otter sleeps,the otter sleep\n"
SWEEP = """
command: [udlens, fit, --config, tagger, --data.treebank, bank, '${args}']
method: grid
parameters: {model.dropout: {values: [0]}}
"""
#: The commands that write one file, with the ending of a name that they accept.
TO_A_FILE = {
    "pairs": ("pairs bank.tar.gz --output", ".jsonl"),
    "predict": ("predict tagger --input text.txt --output", ".conllu"),
    "predict --tags": ("predict discrete --tags text.tags --output", ".conllu"),
    "embed": ("embed discrete --input text.txt --output", ".conllu.gz"),
    "embed tags": ("embed discrete --input text.txt --output", ".tags"),
    "embed tensors": ("embed discrete --input text.txt --output", ".safetensors"),
    "compare": ("compare continuous discrete --output", ".csv"),
    "report": ("report tagger --output", ".html"),
}
KEPT = [
    "bank.tar.gz",
    "bank/train.conllu",
    "bank/README.md",
    "gold.conllu",
    "gold.conllu.gz",
    "text.txt",
    "stimuli.csv",
    "stimuli.jsonl",
    "model.safetensors",
    "tagger/best.ckpt",
    "tagger/run.json",
    "tagger/config.yaml",
    "tagger/metrics.csv",
    "tagger/tables/test_sentences.csv",
]
#: The commands that write to a folder, with a file there that each would replace.
TO_A_FOLDER = [
    ("judge gpt2 --pairs out/tables/pairs.csv --run_dir", "tables/pairs.csv"),
    ("judge gpt2 --pairs stimuli.csv --run_dir", "tables/pairs.csv"),
    (f"fit {' '.join(QUICK_TAGGER)} --run_dir", "tables/val_sentences.csv"),
    (f"fit {' '.join(QUICK_TAGGER)} --run_dir", "metrics.csv"),
    ("validate --ckpt_path tagger --run_dir", "figures/pdi.png"),
    ("test --ckpt_path tagger --run_dir", "tables/test_sentences.csv"),
    ("report tagger --export", "runs.csv"),
    ("report tagger --export", "tables.tex"),
    ("report tagger --export", "taggers.csv"),
    ("series steps --pairs stimuli.csv --run_dir", "tables/series_pairs.csv"),
    ("series steps --pairs stimuli.csv --run_dir", "series.json"),
    ("matrix lens other-lens --run_dir", "tables/matrix.csv"),
    ("sweep sweep.yaml --local --run_dir", "ranking.csv"),
    ("sweep sweep.yaml --local --run_dir", "trial-001/stimuli.csv"),
    ("demo --quick --run_dir", "report.html"),
    ("demo --quick --model gpt2 --treebank bank --run_dir", "result.png"),
    ("demo --quick --model gpt2 --treebank bank --run_dir", "pairs/tables/pairs.csv"),
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for run in ("tagger", "discrete", "continuous", "lens"):
        shutil.copytree(STORED / run, run)
    info = shutil.copytree(Path("lens"), Path("other-lens")) / "run.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"treebank": "Other"}))
    gold = write_conllu(Path("gold.conllu"), [*read(STORED / "input.conllu")][:4])
    Path("gold.conllu.gz").write_bytes(gzip.compress(gold.read_bytes()))
    Path("text.txt").write_text("".join(" ".join(s.forms) + "\n" for s in read(gold)))
    write_conllu(Path("bank/train.conllu"), agreeing.treebank(60).train)
    Path("bank/README.md").write_text("# Summary\n\nA treebank.\n")
    with tarfile.open("bank.tar.gz", "w:gz") as archive:
        archive.add("bank")
    Path("stimuli.csv").write_text(STIMULI)
    Path("stimuli.jsonl").write_text('{"sentence_good": "a cat", "sentence_bad": "a cats"}\n')
    save_file({}, "model.safetensors", {"format": "pt"})
    Path("steps/checkpoint-1").mkdir(parents=True)
    Path("steps/checkpoint-1/config.json").write_text("{}")
    Path("sweep.yaml").write_text(SWEEP)
    udlens("embed", "discrete", "--input=text.txt", "--output=text.tags")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", TO_A_FILE)
def test_an_output_replaces_its_own_earlier_one_and_nothing_else(name, capsys):
    command, ending = TO_A_FILE[name][0].split(), TO_A_FILE[name][1]
    targets = [*map(Path, KEPT)]
    for number, kept in enumerate(KEPT):
        targets += [Path(f"symbolic-{number}{ending}"), Path(f"hard-{number}{ending}")]
        targets[-2].symlink_to(kept)
        targets[-1].hardlink_to(kept)
    before = contents()
    for target in targets:
        message = refusal(capsys, *command, target)
        assert target.name in message or target.name in KEPT
    assert contents() == before

    udlens(*command, own := Path("tagger", f"own{ending}"))
    written, file = own.read_bytes(), own.stat().st_ino
    udlens(*command, own)
    assert own.stat().st_ino != file
    assert own.read_bytes() == written


@pytest.mark.parametrize(("command", "kept"), TO_A_FOLDER)
def test_no_folder_of_results_loses_a_users_file(command, kept, capsys):
    Path("out", kept).parent.mkdir(parents=True)
    Path("out", kept).write_text(STIMULI)
    before = contents()
    assert "out" in refusal(capsys, *command.split(), "out")
    assert contents() == before


def test_a_demo_with_an_idle_release_is_refused_before_it_has_a_folder(capsys):
    assert "--release" in refusal(capsys, "demo", "--quick", "--release=2.12")
    assert not Path("runs").exists()


def test_an_export_goes_beside_a_paper_and_over_an_earlier_export():
    Path("paper").mkdir()
    Path("paper/main.tex").write_text("mine")
    udlens("report", "tagger", "--export=paper")
    udlens("report", "tagger", "discrete", "--export=paper")
    assert "discrete" in Path("paper/runs.csv").read_text()
    assert Path("paper/main.tex").read_text() == "mine"


def test_a_users_conllu_may_gain_annotation_and_never_lose_any(capsys):
    gold = [*read("gold.conllu")]
    for given in ("gold.conllu", "gold.conllu.gz", "bank/train.conllu"):
        assert "may be gold" in refusal(
            capsys, "predict", "discrete", "--input", given, "--output=gold.conllu"
        )
    assert [*read("gold.conllu")] == gold

    bare = [Sentence.from_words(s.forms).with_columns({HEAD: s.column(HEAD)}) for s in gold]
    mine = write_conllu(Path("mine.conllu"), bare)
    mine.write_bytes(b"# mine\r" + mine.read_bytes().replace(b"_\n", b"_ \n").replace(b"\n", b"\r"))
    write_conllu(Path("first.conllu"), [next(read(mine))])
    assert f"line {len(bare[0]) + 3} " in refusal(
        capsys, "predict", "tagger", "--input=first.conllu", "--output", mine
    )
    udlens("predict", "tagger", "--input", mine, "--output", mine)
    assert "_" not in next(read(mine)).column(UPOS)
    refusal(capsys, "predict", "discrete", "--input", mine, "--output", mine)
    assert [s.heads for s in read(mine)] == [s.heads for s in gold]


def test_predictions_are_replaced_by_any_others_until_a_person_corrects_them(capsys):
    output = Path("parsed.conllu")
    udlens("predict", "tagger", "discrete", "--input=gold.conllu", "--output", output)
    udlens(*(again := ["predict", "tagger", "--input=text.txt", "--output", output]))
    assert set(next(read(output)).column(HEAD)) == {"_"}
    write_conllu(output, [s.with_columns({UPOS: ["X"] * len(s)}) for s in read(output)])
    assert "may be gold" in refusal(capsys, *again)


def test_a_prediction_from_another_machine_can_be_repeated():
    output = "out.conllu"
    udlens("predict", "tagger", "--input", STORED / "input.conllu", "--output=plain.conllu")
    shutil.copy("plain.conllu", output)
    udlens(
        "predict", "tagger", "--input", STORED / "input.conllu", "--output", output, "--confidences"
    )
    assert "UposProb" in Path(output).read_text()
