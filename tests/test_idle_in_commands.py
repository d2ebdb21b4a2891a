"""The commands that train nothing refuse idle options too, and give advice that can be followed."""

import json
from pathlib import Path

import agreeing
import made_up_runs
import pytest
from helpers import INPUTS, refusal, udlens, write_conllu
from released import record

from udlens_cli.main import main

TAGGER = Path(record.__file__).parent / "format-2/tagger"
CLEAN = INPUTS / "clean.conllu"


@pytest.mark.parametrize(
    "command",
    [
        "pairs generated:isolating:sentences=30 --release=2.12",
        f"score {CLEAN} {CLEAN} --permutations=50",
        f"predict {TAGGER} --input={CLEAN} --data.embeddings=moved",
        f"predict {TAGGER} --tags=x.tags --data.embeddings=moved",
        f"predict {TAGGER} --tags=x.tags --format=text",
        "series model --data.treebank=x --max_pairs=5",
    ],
)
def test_an_idle_option_is_refused(command, capsys):
    assert command.split()[-1].partition("=")[0] in refusal(capsys, *command.split())


def test_a_killed_judge_is_not_told_to_resume(tmp_path, capsys):
    runs = [made_up_runs.judge(tmp_path / name, name, len(name)) for name in ("a", "other")]
    info = json.loads((runs[1] / "run.json").read_text())
    (runs[1] / "run.json").write_text(json.dumps(info | {"finished": False}))
    assert "has not finished; run it again in a new folder" in refusal(capsys, "compare", *runs)


@pytest.mark.brief
def test_a_series_keeps_a_treebanks_options_from_its_files_of_pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("subprocess.call", lambda command, **_: main(command[4:]))
    for part in agreeing.planted():
        part.save_pretrained("model/checkpoint-1")
    write_conllu(Path("x.conllu"), agreeing.treebank(40).train)
    Path("pairs.csv").write_text("sentence_good,sentence_bad\nbato runo,bato runi\n")
    data = ["--data.treebank=x.conllu", "--data.skip_faulty=true", "--pairs=pairs.csv"]
    quick = ["--trainer.max_epochs=1", "--model.tuning_words=0", "--lens.units=false"]
    udlens("series", "model", *data, *quick, "--run_dir=series")
    runs = [json.loads(file.read_text()) for file in Path("series").glob("*/*/run.json")]
    assert [run["started_by"].split()[1] for run in runs] == ["series", "series"]
    assert "torch" in json.loads(Path("series/series.json").read_text())["versions"]
