"""`udlens score`: what it marks beside a figure, and the errors by group, counted by hand."""

import json

import pytest
from helpers import INPUTS, refusal, udlens, write_conllu

from udlens.analysis.errors import GROUPINGS, Confusion, break_down
from udlens.treebank import Sentence, read
from udlens.treebank.sentence import DEPREL, HEAD, UPOS

TREEBANKS = INPUTS / "treebanks"


def sentence(upos, heads, relations):
    cells = {UPOS: upos.split(), HEAD: heads.split(), DEPREL: relations.split()}
    return Sentence.from_words(["a"] * len(cells[HEAD])).with_columns(cells)


LONG = sentence("V" + " N" * 10, "0" + " 1" * 10, "root" + " obj" * 10)
GOLD = [sentence("D N V N N", "2 3 0 3 _", "det nsubj:pass root obj _"), LONG]
PREDICTED = [sentence("D V V N N", "3 3 0 3 3", "det nsubj root [b]obl obl"), LONG]


@pytest.mark.parametrize(
    "by, expected",
    [
        (
            "relation",
            {"obj": (11, 1, 10 / 11), "root": (2, 1, 1), "det": (1, 0, 0), "nsubj": (1, 1, 1)},
        ),
        ("upos", {"N": (13, 1, 11 / 12), "V": (2, 1, 1), "D": (1, 0, 0)}),
        ("length", {"1-10": (5, 3 / 4, 2 / 4), "11-20": (11, 1, 1)}),
        (
            "distance",
            {
                "root": (2, 1, 1),
                "1": (4, 3 / 4, 2 / 4),
                "2": (1, 1, 1),
                "3-6": (4, 1, 1),
                "7+": (4, 1, 1),
            },
        ),
    ],
)
def test_errors_by_group(by, expected):
    found = break_down(GOLD, PREDICTED, by)
    groups = [(g.name, (g.words, g.scores["uas"], g.scores["las"])) for g in found.groups]
    assert groups == list(expected.items())
    assert sum(group.errors["las"] for group in found.groups) == 2
    assert found.confusions == {
        "relation": [Confusion("obj", "[b]obl", 1)],
        "upos": [Confusion("N", "V", 1)],
    }


@pytest.fixture
def score(capsys, tmp_path):
    def run(gold, predicted, *options):
        files = write_conllu(tmp_path / "gold", gold), write_conllu(tmp_path / "out", predicted)
        udlens("score", *files, *options)
        return capsys.readouterr().out

    return run


def test_words_with_no_gold_head_stay_out(score):
    result = json.loads(score(GOLD, PREDICTED, "--json", "--by=length"))
    assert (result["upos"], result["uas"], result["las"]) == (15 / 16, 14 / 15, 13 / 15)
    assert result["words_with_head"] == 15 and result["errors"]["groups"][0]["errors"]["las"] == 2


@pytest.mark.parametrize("by", GROUPINGS)
def test_the_tables_show_labels_as_they_are(score, by, tmp_path):
    text = score(GOLD, PREDICTED, tmp_path / "gold", "--by", by)
    assert (
        "obj -> [b]obl" in text and "86.67  100.00" in text and "15 words with a gold head" in text
    )


def test_a_copied_column_is_marked_beside_its_figure(score):
    gold = list(read(TREEBANKS / "plain/x-dev.conllu"))
    parsed = [s.with_columns({HEAD: "3 3 0 3 3".split()}) for s in gold]
    marked = [line.split()[0] for line in score(gold, parsed).splitlines() if "copied" in line]
    assert marked == ["UPOS", "UFeats"]
    assert json.loads(score(gold, parsed, "--json"))["copied"] == ["upos", "ufeats"]


def test_feats_without_names_get_no_ufeats(score):
    gold = list(read(TREEBANKS / "feats-without-names/x-dev.conllu"))
    assert "ufeats" not in json.loads(score(gold, gold, "--json"))
    assert score(gold, gold).splitlines()[2].split()[:2] == ["UFeats", "-"]


def test_another_root_label_is_pointed_out(capsys):
    udlens("score", TREEBANKS / "own-root-label/x-dev.conllu", TREEBANKS / "plain/x-dev.conllu")
    output = capsys.readouterr()
    assert "labels its roots ROOT" in output.err and "80.00" in output.out


def test_unfinished_predictions_and_missing_trees_are_refused(capsys, tmp_path):
    files = (TREEBANKS / f"{name}/x-train.conllu" for name in ("plain", "half-annotated"))
    message = refusal(capsys, "score", *files)
    assert "line 16: HEAD is _" in message and "only partly parsed" in message
    tags = write_conllu(tmp_path / "tags", [sentence("N", "_", "_")])
    assert "no trees" in refusal(capsys, "score", tags, tags, "--by=distance")
