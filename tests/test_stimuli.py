"""Reading one's own stimuli, and the published sets of minimal pairs."""

import gzip
import json
from collections import Counter

import pytest
from helpers import shared

from udlens import UdlensError
from udlens.pairs import files


def read(tmp_path, content, name="mine.csv"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return files.read_pairs(files.find_files([tmp_path / name]))


GOOD, BAD = '"Hi," café says.', '"Hi," café say.'
QUOTED = ['"' + text.replace('"', '""') + '"' for text in (GOOD, BAD)]
CLEAN = "sentence_good,sentence_bad\n" + ",".join(QUOTED) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "My pairs\n\nsep=;\nID;Good ;Bad\n;;\n7;" + ";".join(QUOTED) + ";\n",
        "bad, good\n" + ", ".join(QUOTED[::-1]),
        "sen\twrong_sen\n" + "\t".join(QUOTED),
        f"good\tbad\n{GOOD}\t{BAD}\n",
        "\n" + json.dumps({"sentence_good": GOOD, "sentence_bad": BAD}) + "\n\n",
    ],
)
def test_a_file_as_users_save_it(content, tmp_path):
    assert [(p.good, p.bad, p.phenomenon) for p in read(tmp_path, content)] == [(GOOD, BAD, "mine")]


@pytest.mark.parametrize(
    "content, cause",
    [
        ("good,bad\nYes, he is,Yes, he are\n", "line 2: .*4 cells.*quotes"),
        ('good,bad\na,b\n"He is,He are\nShe is",She are\n', "line 3: .*line's end"),
        ("good,bad\na,b\nc\n", "line 3: a pair needs two texts"),
        ("sentence_good,sentence_bad,good,bad\n,He run,runs,run", "line 2: a pair needs"),
        ('{"good": "a \\ud83d", "bad": "a"}', "line 1: .*half of"),
        ("good,bad,good\na,b,c\n", "two columns are called good"),
        ("He is,He are\n", "not a file of pairs"),
        ("good,bad\n", "has no pairs"),
        ("", "has no pairs"),
        ('{"sentence_good": "a", "sentence_bad": "b"}\n{"sentence_good": "a', "line 2: .*JSON"),
        ("good,bad\ncafé,b".encode("latin-1"), "line 2: .*UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_by_line_and_cause(content, cause, tmp_path):
    with pytest.raises(UdlensError, match=cause):
        read(tmp_path, content)


def test_a_count_may_be_missing_as_r_writes_it(tmp_path):
    found = read(tmp_path, "good,bad,distance,attractors\na,b,NA,1\n")
    assert found[0].about == {"attractors": 1}


def test_a_ditto_mark_swallows_no_row(tmp_path):
    assert len(read(tmp_path, 'good\tbad\tnote\na\tb\t"\nc\td\tx\ne\tf\t"\n')) == 3


def test_two_files_phenomena_of_one_name_are_kept_apart(tmp_path):
    for name in ("greek", "hungarian"):
        (tmp_path / f"{name}.csv").write_text(f"uid,phenomenon,good,bad\n1,x,a,b\n2,{name}!,a,b")
    found = files.read_pairs(files.find_files([tmp_path]))
    assert [(pair.language, pair.phenomenon, pair.about["file"]) for pair in found] == [
        (name, phenomenon, name)
        for name in ("greek", "hungarian")
        for phenomenon in ("x", f"{name}!")
    ]
    assert len(files.sample(found, 1, seed=1)) == 4


def test_multiblimps_columns(tmp_path):
    header = "sen wrong_sen phenomenon lang distance attractors num_incongruent_attractors"
    row = ["Es ist", "Es sind", "SV-#", "deu", "-3", "[{'form': 'x'}]", "1"]
    (pair,) = read(tmp_path, header.replace(" ", "\t") + "\n" + "\t".join(row), "deu/data.tsv")
    assert (pair.language, pair.phenomenon) == ("German", "SV-#")
    assert pair.about == {"distance": 3, "attractors": 1, "given_attractors": "[{'form': 'x'}]"}
    with pytest.raises(UdlensError, match="given twice"):
        files.find_files([tmp_path, tmp_path / "deu/data.tsv"])


def test_blimp_as_published():
    found = files.read_pairs(files.find_files([shared("blimp")]))
    assert set(Counter(pair.phenomenon for pair in found).values()) == {1000}
    chosen = files.sample(found, 5, seed=1)
    assert len(chosen) == 15 and chosen == [pair for pair in found if pair in chosen]


def test_every_other_column_is_kept_and_none_takes_a_results_name(tmp_path):
    header = (
        "good,bad,Lang,prefix,sentence_counterfactual,My List,code,margin,given_margin,blind_ngram"
    )
    (pair,) = read(tmp_path, f"{header}\na,b,fr,Hi.,c,2,007,0.5,wide,-1")
    assert (pair.language, pair.prefix, pair.counterfactual) == ("French", "Hi.", "c")
    assert pair.about == {
        "My List": 2,
        "code": "007",
        "given_given_margin": 0.5,
        "given_margin": "wide",
        "blind_ngram": -1.0,
    }


def test_pairs_are_chosen_before_they_are_sampled(tmp_path, caplog):
    found = read(tmp_path, "good,bad,phenomenon,distance\na,b,x,1\nc,d,x,4\ne,f,y,5\ng,h,x,")
    assert [p.good for p in files.sample(found, 1, 1, phenomena=["x"], min_distance=2)] == ["c"]
    assert "1 of 3 pairs give no distance" in caplog.text
    for options, cause in [
        ({"phenomena": ["z"]}, "no pairs for z; choose from x, y"),
        ({"min_distance": 6}, "leaves no pair; give at most 5"),
        ({"min_attractors": 1}, "no pair has a number for its attractors"),
    ]:
        with pytest.raises(UdlensError, match=cause):
            files.sample(found, None, 1, **options)
