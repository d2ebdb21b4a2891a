"""Every sentence in is a sentence out, byte for byte, or a refusal by line and cause."""

import gzip
from itertools import repeat

import pytest
from helpers import INPUTS, shared
from hypothesis import given
from hypothesis import strategies as st

from udlens._util.errors import FormatError
from udlens.treebank import Sentence, read
from udlens.treebank.decoding import MAX_LINE_CHARACTERS
from udlens.treebank.gold import check_trees
from udlens.treebank.reader import parse_conllu
from udlens.treebank.sentence import HEAD, MAX_SENTENCE_WORDS, MAX_WORD_CHARACTERS, MISC

CLEAN = (INPUTS / "clean.conllu").read_bytes()
#: Faults that leave the meaning plain, with the number of words in each sentence.
READABLE = {
    "columns-format-minimal": [2],
    "extra-empty-line": [1, 1],
    "misplaced-comment-mid": [6],
    "misplaced-comment": [2, 5, 5],
    "misplaced-empty-node-2": [6],
    "missing-final-line": [1],
    "mwt-nonempty-field": [6],
    "non-unix-newline": [2, 5, 5],
    "pseudo-empty-line": [1, 1],
    "seemingly-empty-line": [1, 1],
    "trailing-tab": [1],
    "unicode-normalization": [1],
}


def rewritten(path):
    return "".join(sentence.to_conllu() for sentence in read(path)).encode()


def test_real_treebanks_and_valid_cases_round_trip():
    files = [*shared("ud-2.3").glob("*/*.conllu"), *shared("conllu-cases").glob("valid/*")]
    assert len(files) > 30
    for file in files:
        assert rewritten(file) == file.read_bytes(), file


def test_each_invalid_case_is_read_rightly_or_refused_by_line():
    files = sorted(shared("conllu-cases").glob("invalid-level1/*"))
    assert len(files) > 30
    for file in files:
        lines = [line.rstrip(b"\r\t") for line in file.read_bytes().split(b"\n")]
        if file.stem in READABLE:
            assert [len(sentence) for sentence in read(file)] == READABLE[file.stem]
            assert list(filter(None, rewritten(file).split(b"\n"))) == [
                line for line in lines if line.strip()
            ]
        else:
            with pytest.raises(FormatError) as refusal:
                rewritten(file)
            assert (
                refusal.value.source == str(file)
                and lines[refusal.value.line - 1]
                and refusal.value.cause
            )


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.decode().encode(name) for name in ("utf-16-le", "utf-16-be", "utf-32")),
        ("\ufeff" + CLEAN.decode().replace("\n", "\r\n")).encode("utf-16-be"),
        gzip.compress(CLEAN.decode().encode("utf-16"), mtime=0),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b"\r\r\n"),
        CLEAN.replace(b"# sent_id", b"\xef\xbb\xbf# sent_id"),
    ],
    ids=range(8),
)
def test_other_encodings_and_line_endings(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert rewritten(tmp_path / "file") == CLEAN


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "cut.conllu.gz").write_bytes(gzip.compress(CLEAN)[:-12])
    with pytest.raises(FormatError, match="gzip"):
        rewritten(tmp_path / "cut.conllu.gz")


FORMS = st.text(
    st.characters(codec="utf-8", exclude_characters="\t\n\x00"), min_size=1, max_size=12
)


@given(st.lists(st.lists(FORMS, min_size=1, max_size=6), min_size=1, max_size=4))
def test_any_unicode_forms_round_trip(tmp_path_factory, sentences):
    path = tmp_path_factory.getbasetemp() / "unicode.conllu"
    path.write_bytes(
        "".join(Sentence.from_words(words).to_conllu() for words in sentences).encode()
    )
    assert [sentence.forms for sentence in read(path)] == sentences
    assert rewritten(path) == path.read_bytes()


@pytest.mark.parametrize(
    "text, forms",
    [
        ("a  b\tc\n\n10\u00a0000 x\u2028y\n", [["a", "b", "c"], ["10\u00a0000", "x\u2028y"]]),
        ("# hashtags are words\nok\n", [["#", "hashtags", "are", "words"], ["ok"]]),
        (
            "1 of the ten words in this line is short\n",
            ["1 of the ten words in this line is short".split()],
        ),
        (CLEAN.decode(), [["The", "otters", "sleep", "."], ["A", "café", "opened"]]),
    ],
)
def test_text_is_told_from_conllu(text, forms, tmp_path):
    (tmp_path / "input.txt").write_bytes(text.encode())
    assert [sentence.forms for sentence in read(tmp_path / "input.txt", "auto")] == forms


def test_limits_are_above_real_use_and_named_when_passed(tmp_path):
    assert min(MAX_SENTENCE_WORDS, MAX_WORD_CHARACTERS) >= 1000
    for words in (["a"] * (MAX_SENTENCE_WORDS + 1), ["a" * (MAX_WORD_CHARACTERS + 1)]):
        rows = "".join(f"{i}\t{word}" + "\t_" * 8 + "\n" for i, word in enumerate(words, 1))
        for text in (rows, " ".join(words)):
            (tmp_path / "long").write_text(text)
            with pytest.raises(FormatError, match="limit"):
                list(read(tmp_path / "long", "auto"))


def rows_of(count):
    return [f"{word}\tw{word}".encode() + b"\t_" * 8 for word in range(1, count + 1)]


@pytest.mark.parametrize("words", [1, 255, 256, 257, 512, 1000])
def test_sentences_keep_their_lines_wherever_a_read_or_a_run_of_rows_ends(words, tmp_path):
    text = b"\n".join([b"# a", *rows_of(words), b"", b""]) * 3
    (tmp_path / "file").write_bytes(text)
    found = [(len(s), s.error(words - 1, "").line) for s in read(tmp_path / "file")]
    assert found == [(words, (words + 2) * number - 1) for number in (1, 2, 3)]
    assert rewritten(tmp_path / "file") == text


@pytest.mark.parametrize(
    "changes, fault",
    [
        ({2: b"3\ta" + b"\t_" * 7, 3: b"_\t4\ta" + b"\t_" * 8}, "line 7.*9 columns"),
        ({1: b"7\ta" + b"\t_" * 8, 2: b"3\ta"}, "line 6.*word 2 comes next"),
        ({1: b"2\ta", 3: b"\xff"}, "line 6.*2 columns"),
        ({1: b"\xff", 3: b"4\ta"}, "line 6.*UTF-8"),
        ({300: b"\0"}, "line 305.*NUL"),
        ({300: b"x" * MAX_LINE_CHARACTERS}, "line 305.*limit"),
    ],
    ids=range(6),
)
def test_the_first_fault_is_named_after_the_sound_sentences(changes, fault, tmp_path):
    faulty = [changes.get(place, row) for place, row in enumerate(rows_of(400))]
    (tmp_path / "file").write_bytes(b"\n".join([*rows_of(3), b"", *faulty]))
    sentences = read(tmp_path / "file")
    assert next(sentences).forms == ["w1", "w2", "w3"]
    with pytest.raises(FormatError, match=fault):
        next(sentences)


def test_endless_wrong_rows_are_refused_by_the_first():
    with pytest.raises(FormatError, match=r"line 1: .*no tabs"):
        next(parse_conllu(repeat("not a row")))


@pytest.mark.parametrize(
    "heads, cause",
    [("0 0", "single root"), ("0 x", "HEAD is 'x'"), ("0 2", "cycle"), ("0 -1", "HEAD is")],
)
def test_gold_must_be_a_tree(heads, cause):
    with pytest.raises(FormatError, match=f"line 2.*{cause}"):
        check_trees([Sentence.from_words(["a", "b"]).with_columns({HEAD: heads.split()})])


def test_a_misc_entry_is_replaced_and_the_rest_kept():
    sentence = Sentence.from_words(["a", "b"]).with_columns({MISC: ["Tag=1|Gloss=a=b", "_"]})
    assert sentence.with_misc("Tag", [7, 8]).column(MISC) == ["Gloss=a=b|Tag=7", "Tag=8"]
