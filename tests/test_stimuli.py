"""Reading one's own stimuli, and the published sets of minimal pairs."""

import csv
import datetime
import gzip
import json
import struct
import tracemalloc
import zipfile
from collections import Counter

import openpyxl
import pandas as pd
import pytest
from helpers import INPUTS, shared

from udlens import UdlensError
from udlens.lens.given import given_pairs
from udlens.pairs import files
from udlens.pairs.columns import language_name
from udlens.storage.runs import table_text

STIMULI = INPUTS / "stimuli"
with open(STIMULI / "plain.csv", encoding="utf-8") as plain:
    HEADER, *PLAIN = csv.reader(plain)


def seen(pairs):
    return [[pair.phenomenon, pair.good, pair.bad] for pair in pairs]


def groups(pairs):
    return [(pair.language, pair.phenomenon) for pair in pairs]


def read(tmp_path, content, name="mine.csv"):
    (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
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
        ('good,bad,note\na,b,"\nc,d,x\ne,f,"\n', "line 2: .*line's end"),
        ('good\tbad\n"a ""b"""\tc\n"No," I say.\td', "line 3: .*put quotes"),
        ("phenomenon,good,bad\nx,a,b\n〃,c,d", "line 3: .*ditto mark"),
        ("phenomenon,good,bad\nx,a,b\ny,Good,Bad", "line 3: this second header"),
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


@pytest.mark.parametrize(
    "name",
    [
        *(f"same/{file.name}" for file in sorted((STIMULI / "same").iterdir())),
        "refused/second-header.csv",
    ],
)
def test_a_linguists_table_gives_what_the_plain_one_does(name):
    assert seen(given_pairs(STIMULI / name)) == PLAIN
    assert seen(given_pairs(pd.read_csv(STIMULI / name))) == PLAIN


@pytest.mark.parametrize(
    "name, cause", [("formula-errors", "'#VALUE!'"), ("unquoted-comma", "put quotes")]
)
def test_a_misread_row_is_refused(name, cause):
    with pytest.raises(UdlensError, match=f"{name}.csv, line 2: .*{cause}"):
        given_pairs(STIMULI / f"refused/{name}.csv")


@pytest.mark.parametrize(
    "good, bad",
    [("", mark) for mark in ("*", "* ", "**", "?", "??", "*?", "?/*", "#", "%", "(*)", "＊", "✗ ")]
    + [("✓", ""), ("✓ ", "*"), ("?", "*"), ("?", "??"), ("%", "*")],
)
def test_a_mark_before_a_sentence_is_not_scored(good, bad):
    record = {"good": f"{good}Is it?", "bad": f"{bad}Are it?", "segmented_bad": f"{bad}Are it ?"}
    (pair,) = given_pairs([record | {"sentence_counterfactual": "*Is they?"}])
    assert (pair.good, pair.bad, pair.counterfactual) == ("Is it?", "Are it?", "Is they?")
    assert pair.about == {"segmented_bad": "Are it ?"}


@pytest.mark.parametrize(
    "good, bad",
    [
        ("* It is new.", "* It are new."),
        ("#1 is new.", "#1 are new."),
        ("*Jaws* is new*.", "*Jaws* are new*."),
        ("The % rose.", "% the rose."),
        ("¿Es él?", "¿Son él?"),
    ],
)
def test_a_sign_that_both_sentences_have_is_text(good, bad):
    assert seen(given_pairs([(good, bad), (good, f"*{bad}")])) == [["pairs", good, bad]] * 2


@pytest.mark.parametrize(
    "good, bad, cause",
    [
        ("*It are.", "It is.", "good sentence is marked"),
        ("?It is.", "It are.", "good sentence is marked"),
        ("It is.", "It *are.", "inside"),
        ("It is.", "It ?are.", "inside"),
        ("It is.", "It are.*", "inside"),
        ("a. It is.", "b. *It are.", "inside"),
        ("It is/*are.", "It *are/is here.", "inside"),
        ("Is it?", "*Are/is it?", "inside"),
        ("That he left is odd.", "*(That) he left is odd.", "inside"),
        *(
            ("It is.", error, "spreadsheet's error")
            for error in "#N/A|#DIV/0!|#¡VALOR!|#NOM ?|#ЗНАЧ!|#ÉRTÉK!|Err:502|####|=A2&B2".split(
                "|"
            )
        ),
        *(
            ("It is.", cell, "no sentence")
            for cell in (0, 1.5, False, datetime.date(2024, 3, 1), "0", "01/03/2024", "FALSE", "NA")
        ),
    ],
)
def test_a_cell_that_is_no_plain_sentence_is_refused(good, bad, cause):
    with pytest.raises(UdlensError, match=f"line 2: .*{cause}"):
        given_pairs([("a", "b"), (good, bad)])


def test_after_a_prefix_any_text_may_follow(tmp_path):
    found = read(tmp_path, "prefix,good,bad\n2 + 2 =,4,5\nThe film was,good,bad\nIt is,.,?")
    assert [(pair.good, pair.bad) for pair in found] == [("4", "5"), ("good", "bad"), (".", "?")]


def test_a_prefix_that_the_sentences_repeat_is_not_read_twice(tmp_path, caplog):
    (pair,) = read(tmp_path, "prefix,good,bad\nThe keys,The keys are.,The keys is.\n")
    assert (pair.prefix, pair.about) == ("", {"given_prefix": "The keys"})
    assert "begin with their prefix" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "good,bad,note,source\nWell, he sings.,Well, he sing.",
        "good, bad, note, source\nWell, he sings., Well, he sing.",
        "good,bad,note,source\nSome 1,000 dogs bark.,Some 1,000 dogs barks.",
        "good,bad,note\nThen he sings.,Then, he sing.",
        "good;bad;note;source\nI ran; he sings.;I ran; he sing.",
        "phenomenon,good,bad,note\nagreement, long,He sings.,He sing.",
    ],
)
def test_an_unquoted_comma_is_refused_though_the_cells_fit(content, tmp_path):
    with pytest.raises(UdlensError, match="line 2: .*put quotes"):
        read(tmp_path, content)


def test_stray_spaces_and_notes_are_no_unquoted_comma(tmp_path):
    (pair,) = read(tmp_path, "good,bad,note,note\nhe sings, he sing, easy,short")
    assert (pair.bad, pair.about) == ("he sing", {"note": "easy", "note 4": "short"})
    assert read(tmp_path, "good,bad,old_good,old_bad\nhe sings,he sing,he sings,he sang")
    (pair,) = read(tmp_path, ",good,bad,\n0,he sings,he sing,check this")
    assert pair.about == {"column 1": 0, "column 4": "check this"}


def test_which_blanks_are_filled_from_above(tmp_path, caplog):
    rows = "x,long,odd,Hi.,a,b\n,,,,c,d\ny,short,rare,Ho.,e,f\n,,,,g,h"
    found = read(tmp_path, f"phenomenon,condition,note,prefix,good,bad\n{rows}")
    assert [(p.phenomenon, p.about["condition"], p.about.get("note"), p.prefix) for p in found] == [
        ("x", "long", "odd", "Hi."),
        ("x", "long", None, ""),
        ("y", "short", "rare", "Ho."),
        ("y", "short", None, ""),
    ]
    assert "have no prefix; if its cells were merged" in caplog.text
    found = read(tmp_path, "phenomenon,good,bad\nx,a,b\nx,c,d\n,e,f")
    assert [pair.phenomenon for pair in found] == ["x", "x", "mine"]
    assert "line 4: 1 of the rows have no phenomenon" in caplog.text
    found = read(tmp_path, "phenomenon,good,bad\nx,,\n,a,b\ny,,\n,c,d")
    assert [pair.phenomenon for pair in found] == ["x", "y"]


def test_a_blank_that_is_no_merged_cell_stays_one(tmp_path):
    found = read(tmp_path, "condition,good,bad\nlong,a,b\n,c,d\nlong,e,f\n,g,h")
    assert [pair.about.get("condition") for pair in found] == ["long", None] * 2
    records = [{"good": "a", "bad": "b", "phenomenon": "x"}, {"good": "c", "bad": "d"}]
    found = read(tmp_path, "\n".join(map(json.dumps, records)), "pairs.jsonl")
    assert groups(found) == groups(given_pairs(records)) == [("", "x"), ("", "pairs")]


def test_a_row_is_no_header_for_having_the_words_good_and_bad(tmp_path):
    rows = "It is good.,It is bad.,good,bad\nI am.,I is.,am,is"
    found = read(tmp_path, f"good,bad,word_good,word_bad\n{rows}")
    assert [pair.good for pair in found] == ["It is good.", "I am."]


def test_pairs_above_the_header_are_not_lost_in_silence(tmp_path, caplog):
    assert len(read(tmp_path, "My pairs\nHe is.,He are.\ngood,bad\na,b")) == 1
    assert "line 2: 1 of the rows stand above the header" in caplog.text


def test_a_stimulus_need_not_look_like_prose():
    given = [("None", "Nones"), ("(())", "(()("), ("#MeToo", "#MeTo"), ("1 0 1", "1 1 0")]
    assert [(pair.good, pair.bad) for pair in given_pairs(given)] == given


@pytest.mark.parametrize("mark", "*?#")
def test_a_pair_of_word_orders_loses_its_mark(mark):
    assert given_pairs([("Did he go?", f"{mark}He did go")])[0].bad == "He did go"


def test_names_that_differ_slightly_are_kept_apart_with_a_warning(tmp_path, caplog):
    rows = ["French,long gap", "fra,long\xa0 gap", "fr,Long gap."]
    found = read(tmp_path, "language,phenomenon,good,bad\n" + "".join(f"{r},a,b\n" for r in rows))
    assert groups(found) == [("French", name) for name in ("long gap", "long gap", "Long gap.")]
    assert "'long gap' and 'Long gap.' are kept apart" in caplog.text


def test_a_second_header_in_other_words_is_no_pair(tmp_path):
    with pytest.raises(UdlensError, match="line 3: this second header"):
        read(tmp_path, "phenomenon,good,bad\nx,a,b\nphenomenon,right,wrong\ny,c,d")


def test_named_distances_are_kept(tmp_path, caplog):
    found = read(tmp_path, "good,bad,distance\na,b,1\nc,d,far\n")
    assert [pair.about for pair in found] == [{"given_distance": "1"}, {"given_distance": "far"}]
    assert "line 3: distance is 'far'" in caplog.text


def test_a_runs_own_table_is_read_back(tmp_path):
    row = {
        "language": "French",
        "phenomenon": "x",
        "sentence_good": "- Oui",
        "sentence_bad": "- Ou",
    }
    row |= {"margin": -0.5, "right layer 2": 0, "category": "c", "paradigm": "x", "file": "a"}
    (pair,) = read(tmp_path, table_text([row]))
    assert (pair.language, pair.phenomenon, pair.good) == ("French", "x", "- Oui")
    assert pair.about == {
        "given_margin": -0.5,
        "given_right layer 2": 0,
        "category": "c",
        "paradigm": "x",
        "file": "a",
    }


def test_a_table_joined_from_two_is_not_filled_in(tmp_path):
    found = read(tmp_path, "id,good,bad\n1,a,b\n2,c,d\n,e,f")
    assert [pair.about for pair in found] == [{"pair_id": "1"}, {"pair_id": "2"}, {}]
    rows = "new,new,x,1,2,a,b\nold,old,,1,2,c,d"
    found = read(tmp_path, f"language,file,category,judged,margin,good,bad\n{rows}")
    assert [(p.language, p.about.get("category")) for p in found] == [("new", "x"), ("old", None)]


def test_a_dataframes_index_and_types_are_kept():
    frame = pd.DataFrame({"phenomenon": ["x"], "good": "a", "bad": "b", "n": 2, "easy": True})
    (pair,) = given_pairs(frame.set_index("phenomenon"))
    assert (pair.phenomenon, pair.about) == ("x", {"n": 2, "easy": True})


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book, tmp_path):
    book.save(tmp_path / "mine.xlsx")
    return given_pairs(tmp_path / "mine.xlsx")


def test_a_workbook_gives_what_its_table_does(tmp_path, caplog):
    shifted = [[], [None, "My pairs"], *([None, *row] for row in (HEADER, *PLAIN))]
    book = workbook(notes=[["=1+1", "To do"]], old=[HEADER, PLAIN[0]], empty=[], pairs=shifted)
    book["pairs"]["XFD1"] = "stray"
    book["old"].sheet_state = "hidden"
    for cells in ("B2:D2", "B4:B6", "B7:B8"):
        book["pairs"].merge_cells(cells)
    found = saved(book, tmp_path)
    assert seen(found) == PLAIN
    assert (found[0].source.endswith("mine.xlsx, sheet pairs"), found[0].line) == (True, 4)
    assert "hidden or with no header, and not read: notes, old." in caplog.text


def test_any_column_of_a_workbook_may_be_merged(tmp_path):
    rows = [["item", "phenomenon", "prefix", "good", "bad"], [1, "x", "Hi.", "a", "b"]]
    book = workbook(one=[*rows, [2, None, None, None, "c"], [3, None, None, "d", "e"]])
    for column in "BCD":
        book["one"].merge_cells(f"{column}2:{column}3")
    assert [
        (p.about["pair_id"], p.phenomenon, p.prefix, p.good) for p in saved(book, tmp_path)
    ] == [
        ("1", "x", "Hi.", "a"),
        ("2", "x", "Hi.", "a"),
        ("3", "mine", "", "d"),
    ]


def as_ods(path, rows):
    def cell(text):
        inside = f"<text:p>{text}</text:p>"
        return f'<table:table-cell office:value-type="string">{inside}</table:table-cell>'

    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="one">{table}</table:table>')


def as_xls(path, rows):
    """BIFF8 records in a compound file. The cells A3 and A4 are merged."""

    def record(kind, layout="", *values, text=""):
        body = struct.pack(f"<{layout}", *values) + text.encode("utf-16-le")
        return struct.pack("<HH", kind, len(body)) + body

    def entry(name, kind, child, start, size):
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, -1, -1, child, start, size
        return struct.pack("<64sHBx3i36xiQ", *fields)

    stream = record(0x809, "HH12x", 0x600, 5) + record(0x85, "IHBB", 42, 0, 3, 1, text="one")
    stream += record(0x0A) + record(0x809, "HH12x", 0x600, 16)
    for y, row in enumerate(rows):
        for x, text in enumerate(row):
            stream += record(0x204, "4HB", y, x, 0, len(text), 1, text=text)
    stream += record(0xE5, "5H", 1, 2, 3, 0, 0) + record(0x0A)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10i", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0, 0
    )
    chains = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    folder = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    sectors = header.ljust(512, b"\xff"), chains.ljust(512, b"\xff"), folder.ljust(512, b"\0")
    path.write_bytes(b"".join(sectors) + stream.ljust(4096, b"\0"))


@pytest.mark.parametrize("name, write, merged", [("a.ods", as_ods, ()), ("a.xls", as_xls, [2])])
def test_the_other_kinds_of_workbook(name, write, merged, tmp_path):
    rows = [["", *row[1:]] if k in merged else row for k, row in enumerate(PLAIN)]
    write(tmp_path / name, [HEADER, *rows])
    found = given_pairs(tmp_path / name)
    assert seen(found) == PLAIN and [pair.line for pair in found] == [2, 3, 4, 5, 6]


def test_each_sheet_counts_as_a_file(tmp_path):
    table = [["good", "bad"], ["a", "b"]]
    assert groups(saved(workbook(x=table, y=table), tmp_path)) == [("", "x"), ("", "y")]
    table = [HEADER, PLAIN[0]]
    found = saved(workbook(Greek=table, Irish=table), tmp_path)
    assert groups(found) == [("Greek", "agreement"), ("Irish", "agreement")]


@pytest.mark.parametrize(
    "row, cause",
    [
        (["=A2", "=B2"], "a formula has no value"),
        (["#REF!", "#REF!"], "spreadsheet's error"),
        (["a", datetime.date(2024, 3, 1)], "no sentence"),
    ],
)
def test_a_workbooks_fault_is_refused_by_sheet_and_row(row, cause, tmp_path):
    with pytest.raises(UdlensError, match=f"sheet one, line 3: .*{cause}"):
        saved(workbook(one=[["good", "bad"], ["a", "b"], row]), tmp_path)


@pytest.mark.parametrize(
    "name, line, cause",
    [
        ("corpus.csv.gz", "Some text, and more.", "not a file of pairs"),
        ("corpus.jsonl.gz", '{"text": "Some text."}', "not a file of pairs"),
        ("data.xlsx", "<row/>", "holds 60 MB"),
        ("corpus.zip", "Some text.", "Unpack an archive"),
    ],
)
def test_a_huge_wrong_file_is_refused_in_little_memory(name, line, cause, tmp_path):
    content = f"{line}\n".encode() * (60 * 10**6 // (len(line) + 1))
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(content, 1))
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            file.writestr("xl/worksheets/sheet1.xml", content)
    tracemalloc.start()
    try:
        with pytest.raises(UdlensError, match=cause):
            files.read_pairs([tmp_path / name])
        assert tracemalloc.get_traced_memory()[1] < 2 * 10**6
    finally:
        tracemalloc.stop()


def test_a_damaged_workbook_is_refused(tmp_path):
    saved(workbook(one=[HEADER, *PLAIN]), tmp_path)
    with pytest.raises(UdlensError, match="cannot read .* as a workbook"):
        read(tmp_path, (tmp_path / "mine.xlsx").read_bytes()[:2000], "cut.xlsx")


def test_the_published_sets_keep_their_grouping():
    found = given_pairs(STIMULI / "formats")
    assert [(p.language, p.phenomenon, p.about.get("category")) for p in found] == [
        *[("", "like-clams", None)] * 2,
        *[("Russian", "adposition_government", "Government")] * 2,
        ("Chinese", "anaphor_gender", "anaphor"),
        ("Chinese", "Plural", "Anaphor"),
    ]
    assert (found[1].good, found[1].bad) == ("la voisine chante", "la voisine chantent")
    assert found[3].good == "Он пришёл без шапки."


def test_clams_by_its_folders(tmp_path):
    for folder in ("fr_evalset", "ru_evalset"):
        read(tmp_path, "True\ta\nFalse\tb\nFalse\tc\n", f"{folder}/simple_agrmt.txt")
    found = given_pairs(tmp_path)
    assert [(p.language, p.good, p.bad) for p in found] == [
        (language, "a", bad) for language in ("French", "Russian") for bad in "bc"
    ]
    assert {pair.phenomenon for pair in found} == {"simple_agrmt"}


@pytest.mark.parametrize(
    "content, cause",
    [
        ("False\tb\nTrue\ta", "line 1: a False line comes first"),
        ("True\ta\nTrue\tb\nFalse\tc", "line 1: a True line has no False"),
        ("True\ta\nFalse\tb\nTrue\tc", "line 3: a True line has no False"),
        ("source_sentence,target_sentence\nHello.,Bonjour.", "not a file of pairs"),
    ],
)
def test_what_only_looks_like_a_published_set_is_refused(content, cause, tmp_path):
    with pytest.raises(UdlensError, match=cause):
        read(tmp_path, content)


def test_no_file_of_a_folder_goes_unread_in_silence(tmp_path, caplog):
    read(tmp_path, "good\tbad\na\tb", "a/b/c/deep.txt")
    for name in ("notes.txt", "more.parquet", "README.md", "~$open.xlsx"):
        (tmp_path / name).write_text("Some text.")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert seen(given_pairs(tmp_path)) == [["deep", "a", "b"]]
    assert "are not read: more.parquet, notes.txt." in caplog.text


def test_folders_name_the_languages_where_the_files_names_repeat(tmp_path, caplog):
    for name in ("de/x.csv", "de/y.csv", "fr/x.csv"):
        read(tmp_path, "good,bad\na,b", name)
    assert groups(given_pairs(tmp_path)) == [("de", "x"), ("de", "y"), ("fr", "x")]
    for name in ("mined/x.csv", "own/x.csv"):
        read(tmp_path, "good,bad,lang\na,b,fra", name)
    assert groups(given_pairs(tmp_path))[3:] == [("French", "x")] * 2
    assert "--by file splits: French x." in caplog.text


def test_a_language_has_one_name():
    assert {*map(language_name, "fr fra fre FR French french français".split())} == {"French"}
    assert language_name("grc") == language_name("Ancient_Greek") == "Ancient Greek"
    assert language_name("hbs") == "Serbo-Croatian"
    apart = ["French learners", "Old French", "Mon", "L2", "qqq", "Brazilian Portuguese"]
    apart += ["de-1901", "en-x-learner", "New", "ELL"]
    assert [*map(language_name, apart)] == apart
