"""CoNLL-U Plus, columns past the tenth and empty cells: read by name, and written back whole."""

import pytest
from helpers import INPUTS
from hypothesis import given
from hypothesis import strategies as st

from udlens._util.errors import FormatError, UdlensError
from udlens.treebank import read
from udlens.treebank.reader import parse_conllu, parse_text
from udlens.treebank.sentence import COLUMNS, FORM, HEAD, ID, LEMMA, MISC, UPOS, fingerprint

ROW = "1\tOtters\totter\tNOUN\t_\t_\t0\troot\t_\t_"
SECOND = "2\t.\t.\tPUNCT\t_\t_\t1\tpunct\t_\t_"
PLAIN_HEADER = "# global.columns = " + " ".join(COLUMNS)


def parsed(*lines):
    return list(parse_conllu("\n".join(lines).split("\n")))


def written(sentences):
    return "".join(sentence.to_conllu() for sentence in sentences)


CELLS = st.one_of(
    st.sampled_from(["_", "#", "# a = b", "1", "1-2", "a b"]),
    st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r\x00\ufeff"), min_size=1),
).filter(str.strip)
OWN_NAMES = st.from_regex(r"[A-Z]{1,4}:[A-Z]{1,4}", fullmatch=True)


@st.composite
def plus_files(draw):
    """A file's column names, its text, and each sentence as a table of its words."""
    others = [name for name in COLUMNS if name != "FORM"]
    names = draw(st.lists(st.sampled_from(others) | OWN_NAMES, unique=True, min_size=1))
    names = draw(st.permutations(["FORM", *names]))
    lines, tables = ["# global.columns = " + " ".join(names)], []
    for length in draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)):
        lines += draw(st.lists(st.sampled_from(["# text = a b", "#"]), max_size=2))
        table = {name: draw(st.lists(CELLS, min_size=length, max_size=length)) for name in names}
        table["ID"] = [str(number) for number in range(1, length + 1)]
        rows = [[table[name][word] for name in names] for word in range(length)]
        if "ID" in names and draw(st.booleans()):
            rows.insert(0, [f"1-{length}" if name == "ID" else "#" for name in names])
            rows.append([f"{length}.1" if name == "ID" else "_" for name in names])
        lines += [*("\t".join(row) for row in rows), ""]
        tables.append(table)
    return names, "\n".join(lines) + "\n", tables


@given(plus_files(), st.sampled_from(COLUMNS[2:]) | OWN_NAMES)
def test_any_columns_in_any_order_round_trip(tmp_path_factory, file, target):
    names, text, tables = file
    path = tmp_path_factory.getbasetemp() / "plus.txt"
    path.write_bytes(text.encode())
    sentences = list(read(path, "auto"))
    assert written(sentences) == text
    for sentence, table in zip(sentences, tables, strict=True):
        assert sentence.forms == table["FORM"]
        for column, name in enumerate(COLUMNS):
            assert sentence.column(column) == table.get(name, ["_"] * len(sentence))

    changed = written(s.with_named(target, ["new"] * len(s)) for s in sentences)
    assert changed.count("\n") == text.count("\n")
    for sentence, table in zip(parsed(changed), tables, strict=True):
        assert sentence.columns.names == tuple(dict.fromkeys([*names, target]))
        for name in sentence.columns.names:
            assert sentence.named(name) == (
                ["new"] * len(sentence) if name == target else [c.strip(" ") for c in table[name]]
            )


@pytest.mark.parametrize("sentences", [parsed(ROW, "", ROW), list(parse_text(["a", "b"]))])
def test_a_new_column_brings_one_header(sentences):
    changed = [s.with_named("A:B", ["x"]).with_named("C:D", ["y"]) for s in sentences]
    text = written(changed)
    assert text.startswith(f"{PLAIN_HEADER} A:B C:D\n1\t") and text.count("global") == 1
    assert [s.named("c:d") for s in parsed(text)] == [["y"], ["y"]]
    assert changed[0].error(0, "").line == 1


def test_named_columns_count_in_a_fingerprint_only_when_asked_for():
    plus = list(read(INPUTS / "treebanks/plus/x-dev.conllup"))
    other = [s.with_named("ZOO:KIND", ["x"] * len(s)) for s in plus]
    assert plus[0].named("ZOO:KIND") == ["other"] * 5
    assert fingerprint(plus, True) == fingerprint(other, True)
    assert fingerprint(plus, True, ["ZOO:KIND"]) != fingerprint(other, True, ["ZOO:KIND"])
    with pytest.raises(UdlensError, match="no column ZOO:AGE, only ID FORM UPOS"):
        plus[0].named("ZOO:AGE")


def test_columns_past_the_tenth_go_by_number_and_may_differ_between_sentences():
    token = "1-2\tOtters." + "\t_" * 8
    text = f"{token}\n{ROW}\ta\t\n{SECOND}\t\tb\n\n{ROW}\t\t\n\n{ROW}\tc\n\n"
    sentences = parsed(text)
    assert written(sentences) == text
    assert [s.named("11") for s in sentences] == [["a", "_"], ["_"], ["c"]]
    assert sentences[0].with_misc("A", "xy").lines[1] == ROW[:-1] + "A=x\ta\t"


def test_an_empty_optional_cell_is_no_value():
    (sentence,) = parsed("1\tOtters\t\tNOUN\t\t\t0\troot\t\t \t")
    assert sentence.lines == [ROW.replace("\totter", "\t_")]


@pytest.mark.parametrize(
    "header",
    [
        PLAIN_HEADER,
        PLAIN_HEADER.lower().replace("upos", "upostag"),
        PLAIN_HEADER + " PARSEME:MWE",
        "# global.columns = ID FORM NER",
        PLAIN_HEADER + "\n",
    ],
)
def test_plain_rows_under_a_plain_or_outdated_header(header):
    (sentence,) = parsed(header, ROW, SECOND)
    assert sentence.rows() == [ROW, SECOND] and sentence.lines[0] == header.strip()
    assert sentence.error(1, "").line == 3 + header.count("\n")


def test_joined_files_each_keep_their_header():
    one, two = parsed(
        "# global.columns = FORM UPOS", "a\tX", "", "# global.columns = HEAD FORM", "0\tb"
    )
    assert [one.column(c) for c in (ID, FORM, UPOS, LEMMA)] == [["1"], ["a"], ["X"], ["_"]]
    assert [two.column(c) for c in (FORM, HEAD, MISC)] == [["b"], ["0"], ["_"]]


@pytest.mark.parametrize(
    "lines, fault",
    [
        (["# global.columns = ID UPOS", "1\tX"], "line 1.*no FORM"),
        (["# global.columns = ID FORM form", "1\ta\tb"], "line 1.*twice"),
        (["# global.columns = ID FORM A", "1\ta\tb", "2\ta"], "line 3.*2 columns.*names 3"),
        (["# global.columns = ID FORM", "1\ta\tb"], "line 2.*3 columns.*names 2"),
        (["# global.columns = FORM ID", "a\t2"], "line 2.*word 1 comes next"),
        ([ROW, SECOND + "\tx"], "line 2.*11 columns.*has 10"),
        ([ROW.replace("Ott", "Ott\t")], "line 1.*HEAD is not the seventh"),
        ([ROW.replace("\totter", "") + "\t"], "HEAD is not the seventh"),
        (["1\ta\ta\ta\tDT\tDT\t_\t_\t0\t0\tROOT\tROOT\t_\t_"], "HEAD is not the seventh"),
        ([ROW.replace("NOUN", "")], "UPOS column is empty"),
        ([ROW + "\tx" * 991], "limit of 1000"),
    ],
)
def test_rows_that_could_be_misread_are_refused(lines, fault):
    with pytest.raises(FormatError, match=fault):
        parsed(*lines)
