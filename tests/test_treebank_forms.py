"""Treebanks as people have them: other layouts, archives, odd labels, and faulty sentences."""

import gzip
import logging
import shutil
import tarfile
import zipfile

import pytest
import yaml
from helpers import INPUTS, shared, write_conllu

from udlens._util.errors import FormatError, UdlensError
from udlens.storage.runs import read_yaml
from udlens.treebank import Sentence, load_treebank
from udlens.treebank.archive import MAX_UNPACKED_BYTES, read_archive
from udlens.treebank.generated import Language
from udlens.treebank.gold import check_tags, check_text, check_trees, warn_of_other_roots
from udlens.treebank.reader import parse_text, read
from udlens.treebank.scoring import has_ufeats
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, UNKNOWN_HEAD, UPOS, fingerprint
from udlens.treebank.vocabulary import Vocabulary

TREEBANKS = INPUTS / "treebanks"
PLAIN = TREEBANKS / "plain"
TRAIN = (PLAIN / "x-train.conllu").read_bytes()


@pytest.fixture
def warnings(monkeypatch):
    """The messages that the core logs as warnings."""
    seen, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: seen.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("udlens"), "handlers", [handler])
    return seen


def check(sentences):
    check_text(sentences)
    check_tags(sentences)
    check_trees(sentences)


def essence(location, **options):
    """All that training sees of a treebank."""
    treebank = load_treebank(location, check=check, **options)
    splits = treebank.train, treebank.dev, treebank.test
    return Vocabulary.of(treebank.train), [
        ([s.rows() for s in x], fingerprint(x, True)) for x in splits
    ]


def sentence(**columns):
    numbers = {"head": HEAD, "deprel": DEPREL, "feats": FEATS, "upos": UPOS}
    cells = {numbers[name]: values.split() for name, values in columns.items()}
    return Sentence.from_words(["a"] * len(next(iter(cells.values())))).with_columns(cells)


@pytest.mark.parametrize(
    "folder", ["conll-extension", "empty-last-cells", "lettered-parts", "extra-columns", "plus"]
)
def test_other_layouts_are_the_plain_treebank(folder, warnings):
    assert essence(TREEBANKS / folder) == essence(PLAIN) and not warnings


def test_the_fingerprints_of_stored_runs_stand():
    train = load_treebank(PLAIN).train
    assert (fingerprint(train), fingerprint(train, annotation=True)) == (
        "07b3ed3fd01b84f1c31771c019592ce5",
        "f14febad4f08a0cb8ad00baeee8d1b86",
    )


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize(
    "root, base", [(PLAIN, "."), (TREEBANKS, "plain"), (INPUTS, "treebanks/plus")]
)
def test_an_archive_is_its_folder(format, root, base, tmp_path):
    archive = shutil.make_archive(tmp_path / "UD_Toy", format, root, base)
    assert essence(archive) == essence(PLAIN) and load_treebank(archive).name == "Toy"


def zipped(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_an_archive_from_a_mac_with_the_treebank_s_sources(tmp_path):
    files = {f"UD/{file.name}.gz": gzip.compress(file.read_bytes()) for file in PLAIN.iterdir()}
    files |= {"__MACOSX/UD/._x-dev.conllu": b"\0", "UD/not-to-release/x-dev.conllu": TRAIN}
    assert essence(zipped(tmp_path / "x.zip", files)) == essence(PLAIN)
    with pytest.raises(FormatError, match=r"x.zip.UD.a.conllu, line 1"):
        load_treebank(zipped(tmp_path / "x.zip", {"UD/a.conllu": "1\ta"}))


@pytest.mark.parametrize(
    "name, kind, size, cause",
    [
        ("../x-train.conllu", tarfile.REGTYPE, 0, "points outside"),
        ("{folder}/x-train.conllu", tarfile.REGTYPE, 0, "points outside"),
        ("x-train.conllu", tarfile.SYMTYPE, 0, "as a link"),
        ("x-train.conllu", tarfile.REGTYPE, MAX_UNPACKED_BYTES + 1, "limit of 1 GB"),
    ],
)
def test_an_unsafe_archive_is_refused_and_nothing_is_written(name, kind, size, cause, tmp_path):
    member = tarfile.TarInfo(name.format(folder=tmp_path))
    member.type, member.size, member.linkname = kind, size, "elsewhere"
    (tmp_path / "in").mkdir()
    (tmp_path / "in/x.tar").write_bytes(member.tobuf() + bytes(10240))
    with pytest.raises(UdlensError, match=cause):
        load_treebank(tmp_path / "in/x.tar")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in", "x.tar"]


@pytest.mark.parametrize(
    "content", [bytes(5000), gzip.compress(bytes(5000), mtime=0)], ids=["bare", "gzip"]
)
def test_the_unpacked_size_counts_a_gzip_inside(content, tmp_path):
    with pytest.raises(UdlensError, match="limit"):
        read_archive(zipped(tmp_path / "x.zip", {"x.conllu": content}), bool, limit=4000)


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
def test_a_cut_archive_is_never_read_as_a_smaller_treebank(format, tmp_path):
    archive = tmp_path / shutil.make_archive(tmp_path / "x", format, PLAIN)
    whole = archive.read_bytes()
    if format == "tar":
        with tarfile.open(archive) as tar:
            ends = [member.offset for member in tar]
    else:
        ends = [0, len(whole) // 2, len(whole) - 4]
    for end in ends:
        archive.write_bytes(whole[:end])
        with pytest.raises(UdlensError, match="cannot unpack"):
            load_treebank(archive)


def test_documents_are_joined_and_split_by_seed(tmp_path):
    treebank = load_treebank(TREEBANKS / "documents")
    assert (len(treebank.train), len(treebank.dev), treebank.test) == (5, 1, [])
    assert "all 3 are joined" in treebank.note
    assert (
        len(
            {load_treebank(TREEBANKS / "documents", split_seed=n).dev[0].lines[0] for n in range(9)}
        )
        > 1
    )
    shutil.copytree(TREEBANKS / "documents", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "river.conllu", tmp_path / "river-parsed.conllu")
    with pytest.raises(UdlensError, match="same words"):
        load_treebank(tmp_path)


def test_folders_may_name_the_splits(tmp_path):
    for split, name in (("train", "herons"), ("train", "river"), ("dev", "boats")):
        write_conllu(
            tmp_path / split / f"{name}.conllx", read(TREEBANKS / f"documents/{name}.conllu")
        )
    treebank = load_treebank(tmp_path)
    assert [s.forms[0] for s in treebank.dev] == ["Small", "A"] and len(treebank.train) == 4
    with pytest.raises(UdlensError, match="give one treebank's folder"):
        load_treebank(TREEBANKS)


def test_other_formats_beside_conllu_are_left_with_a_warning(tmp_path, warnings):
    shutil.copytree(PLAIN, tmp_path, dirs_exist_ok=True)
    (tmp_path / "x-test.conll").write_bytes(TRAIN)
    assert essence(tmp_path) == essence(PLAIN) and "x-test.conll is not read" in warnings[0]


def test_a_file_that_is_left_out_is_named(tmp_path, warnings):
    for place in (
        TREEBANKS / "deeper-test",
        shutil.make_archive(tmp_path / "x", "zip", TREEBANKS / "deeper-test"),
    ):
        assert not load_treebank(place).test
        assert "heldout/x-test.conllu is not read" in warnings.pop()
    folder = shutil.copytree(PLAIN, tmp_path / "x")
    names = ["a/b/c/x-test.conllu", "x-test.conllu.txt", ".git/x.conllu", "x-dev.conllu.gz"]
    for name in (*names, *(f"not-to-release/{n}-train.conllu" for n in range(11))):
        write_conllu(folder / name, [])
    assert essence(folder) == essence(PLAIN)
    (warning,) = warnings
    assert f"{names[0]}, the 11 files under not-to-release/, {names[1]} are not read" in warning


def test_a_stray_file_is_not_trained_on(tmp_path):
    folder = TREEBANKS / "stray-file"
    for place in (folder, shutil.make_archive(tmp_path / "x", "gztar", folder)):
        with pytest.raises(UdlensError, match="example.conllu, .* data/x-dev.conllu, data/x-train"):
            load_treebank(place)


def test_a_copied_part_is_refused_even_if_it_was_cut_or_edited(tmp_path, warnings):
    with pytest.raises(UdlensError, match="x-dev-v1.conllu and .*x-dev-v2.conllu have the same"):
        load_treebank(TREEBANKS / "copied-part")
    text = [Sentence.from_words([f"word{n}"]) for n in range(60)]
    write_conllu(tmp_path / "x-train-a.conllu", text[:30])
    write_conllu(tmp_path / "x-train-b.conllu", text[15:35])
    with pytest.raises(UdlensError, match="same words in 15 sentences"):
        load_treebank(tmp_path)
    write_conllu(tmp_path / "x-train-b.conllu", text[27:])
    assert len(load_treebank(tmp_path).lone) == 63 and not warnings


def test_a_copy_is_found_though_a_third_document_shares_a_sentence_with_it(tmp_path):
    for name, words in {"herons": "xy", "otters": "xz", "river": "xy"}.items():
        write_conllu(tmp_path / f"{name}.conllu", [Sentence.from_words([word]) for word in words])
    with pytest.raises(UdlensError, match="herons.conllu and .*river.conllu have the same words"):
        load_treebank(tmp_path)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_second_member_of_one_name_is_named(tmp_path, warnings):
    archive = shutil.make_archive(tmp_path / "x", "zip", PLAIN)
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("x-train.conllu", TRAIN)
    assert essence(archive) == essence(PLAIN) and "x-train.conllu twice" in warnings[0]
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("./x-dev.conllu", TRAIN)
    with pytest.raises(UdlensError, match="two different files called x-dev.conllu"):
        load_treebank(archive)


@pytest.mark.parametrize(
    "format, name",
    [("gztar", "x.tar (1).gz"), ("gztar", "x.gz"), ("tar", "x.tar.gz"), ("zip", "x.zip.1")],
)
def test_an_archive_is_known_by_its_content(format, name, tmp_path):
    archive = shutil.move(shutil.make_archive(tmp_path / "made", format, PLAIN), tmp_path / name)
    assert essence(archive) == essence(PLAIN)


def test_the_root_s_label_is_learned():
    plain, own = (essence(TREEBANKS / name)[0] for name in ("plain", "own-root-label"))
    assert (plain.root, own.root, own.base_relations[0]) == ("root", "ROOT", "ROOT")
    assert own.relations == plain.relations and plain.lacks(own) == {"root label": 1}
    assert Vocabulary.from_dict(own.to_dict()) == own
    released = {key: value for key, value in plain.to_dict().items() if key != "root"}
    assert Vocabulary.from_dict(released) == plain


def test_a_root_label_that_also_joins_words_is_one_relation(warnings):
    clause = sentence(head="2 0", deprel="Sb Pred")
    assert Vocabulary.of([clause]).relations == ["Sb"]
    prague = [clause, clause, sentence(head="2 0 2", deprel="Pred Coord Pred")]
    vocabulary = Vocabulary.of(prague)
    assert vocabulary.relations == vocabulary.base_relations == ["Pred", "Sb"]
    warn_of_other_roots(prague, vocabulary.root)
    assert "1 root arcs have another label than Pred" in warnings[0]


def test_half_annotated_trees_are_taken_with_a_notice(warnings):
    treebank = load_treebank(TREEBANKS / "half-annotated", check=check)
    assert treebank.train[2].heads == [2, 0, UNKNOWN_HEAD, UNKNOWN_HEAD, 2]
    assert len(warnings) == 1 and "2 of 17 words have no HEAD" in warnings[0]
    check_trees([sentence(head="_ 1 _", deprel="_ a _")])
    for heads, cause in (("2 1 _", "cycle"), ("0 _ 0", "single root"), ("_ _ _", "every word")):
        with pytest.raises(FormatError, match=cause):
            check_trees([sentence(head=heads, deprel="a a a")])


@pytest.mark.parametrize(
    "folder, warning",
    [
        (
            "feats-without-names",
            "x-train.conllu, line 2: FEATS 'def' has an entry that is not Name=Value",
        ),
        ("feats-repeated", "x-train.conllu, line 22: FEATS 'Number=Sing|Number=Plur'"),
    ],
)
def test_odd_feats_are_named_by_line(folder, warning, warnings):
    load_treebank(TREEBANKS / folder, check=check)
    assert warning in warnings[0]


@pytest.mark.parametrize(
    "feats, scored",
    [("_ _", True), ("Case=Nom Case=Acc x", True), ("Case=Nom sg|m", False), ("case=nom _", False)],
)
def test_ufeats_is_withheld_where_it_would_see_nothing(feats, scored):
    assert has_ufeats([sentence(feats=feats)]) == scored


def test_identifiers_in_feats_are_left_out(warnings):
    vocabulary = Vocabulary.of([sentence(feats=f"Case=Nom|Id={n}") for n in range(501)])
    assert vocabulary.features == {"Case": ["_", "Case=Nom"]}
    assert "Id in FEATS has 501 values" in warnings[0]


@pytest.mark.parametrize("column, limit", [("upos", 2000), ("feats", 2000), ("deprel", 500)])
def test_too_many_labels_are_refused_even_when_skipping(column, limit, tmp_path):
    usual = {"upos": "X", "head": "0", "deprel": "root"}
    sentences = [sentence(**usual | {column: f"x{n}"}) for n in range(limit + 1)]
    write_conllu(tmp_path / "train.conllu", sentences)
    write_conllu(tmp_path / "dev.conllu", sentences[:1])
    with pytest.raises(FormatError, match=f"limit of {limit}"):
        load_treebank(tmp_path, skip_faulty=True, check=check)


def test_a_faulty_sentence_is_refused_unless_skipped(warnings):
    with pytest.raises(FormatError, match="x-train.conllu, line 11.*single root.*data.skip_faulty"):
        essence(TREEBANKS / "several-roots")
    treebank = load_treebank(TREEBANKS / "several-roots", skip_faulty=True, check=check)
    assert [s.forms[1] for s in treebank.train] == ["otters", "eat", "river"]
    assert len(treebank.skipped) == 1 and "line 11" in treebank.skipped[0]
    assert len(warnings) == 1 and "skipped: 1." in warnings[0]
    assert essence(PLAIN, skip_faulty=True) == essence(PLAIN)


def test_skipping_takes_unreadable_sentences_and_leaves_the_split_alone(tmp_path):
    sentences = Language().sample("train", 40)
    sentences[3] = sentence(head="2 1", deprel="a a", upos="X X")
    sentences[4] = sentence(head="0 1", deprel="root a")  # no UPOS is no fault of the sentence's
    file = write_conllu(tmp_path / "x.conllu", sentences)
    file.write_bytes(b"# global.columns\n1\tshort\n2\trows\n\n" + file.read_bytes() + b"# end\n")
    with pytest.raises(FormatError, match="line 2.*2 columns.*skip_faulty"):
        load_treebank(file)
    for_tags, for_trees = (
        load_treebank(file, skip_faulty=True, check=c) for c in (check_tags, check)
    )
    assert (len(for_tags.skipped), len(for_trees.skipped), len(for_trees.lone)) == (2, 3, 39)
    assert for_trees.dev == [s for s in for_tags.dev if s.heads != [2, 1]]


def test_skipping_cannot_cure_a_whole_file():
    for name, cause in (
        ("refused/spaces-for-tabs", "no sound"),
        ("kept/unannotated", "every word"),
    ):
        with pytest.raises(UdlensError, match=cause):
            load_treebank(INPUTS / f"{name}.conllu", skip_faulty=True, check=check)


@pytest.mark.parametrize(
    "text, warning",
    [
        ((INPUTS / "text/paragraph.txt").read_text("utf-8"), "'sleep,' is read as one word"),
        ((INPUTS / "text/no-break-spaces.txt").read_text("utf-8"), "NO-BREAK SPACE"),
        ("Otters sleep.\n" * 300, "does not look tokenised"),
        ("水獭睡觉。河很安静。", "does not look tokenised"),
        ("Dr. Otter paid 1,000 or 10\u00a0000 , etc. in the U.S. .\n10\u00a0000\nYes !", None),
        ("Mr. Otter sleeps\nno marks at all", None),
    ],
    ids=range(6),
)
def test_raw_prose_gets_one_warning(text, warning, warnings):
    assert len(list(parse_text(text.split("\n")))) == len(text.strip().split("\n"))
    assert [warning in message and "tokeniser" in message for message in warnings] == [True] * bool(
        warning
    )


def test_real_treebanks_as_text_are_not_taken_for_prose(warnings):
    for file in shared("ud-2.3").glob("*/*-test.conllu"):
        assert list(parse_text(" ".join(s.forms) for s in read(file)))
    assert not warnings


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
ALIAS_CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a: " + "[" * 5000 + "]" * 5000, "line 1: the nesting passes the limit"),
        ("".join(" " * n + "a:\n" for n in range(600)), "line 33: the nesting"),
        (ALIAS_CHAIN, "nesting"),
        ("a: &a {b: *a}", "nesting"),
        (ALIAS_BOMB, "aliases expand"),
        ("a: " + "x" * 10**6, "limit of 1,000,000"),
        ("a: 2024-13-01", "not valid YAML"),
        ("a: *b", "line 1: not valid YAML"),
    ],
    ids=range(8),
)
def test_unbounded_yaml_is_refused(text, cause, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UdlensError, match=cause):
        read_yaml(tmp_path / "config.yaml")


def test_yaml_anchors_still_work(tmp_path):
    text = "a: &shared {size: &n 3}\nb: {<<: *shared, c: [*n, *n]}\n"
    (tmp_path / "config.yaml").write_text(text)
    assert read_yaml(tmp_path / "config.yaml") == yaml.safe_load(text)
