"""Text in any script, under a locale that has only ASCII."""

import json
import os

import agreeing
from helpers import process

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
NAME = "எண்_szám"


def test_a_run_prints_and_stores_names_in_any_script(tmp_path):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    pairs = tmp_path / f"{NAME}.csv"
    rows = f"bato runo,bato runi,{NAME}\nbati siti,bati sito,other\n"
    pairs.write_text(f"sentence_good,sentence_bad,UID\n{rows}", "utf-8")
    run, narrow = tmp_path / f"{NAME} run", ASCII | {"PYTHONIOENCODING": "ascii"}
    options = [tmp_path / "model", "--pairs", pairs, "--run_dir", run]
    printed = process("judge", *options, env=os.environ | narrow).stdout
    assert f"judge/accuracy/{NAME}".encode("ascii", "backslashreplace") in printed
    info = json.loads((run / "run.json").read_text("utf-8"))
    assert info["treebank"] == NAME
    assert str(run) in info["command"]
