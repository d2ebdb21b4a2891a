"""No score comes from held-out text that copies what a model was trained or chosen on."""

import pytest
from helpers import SMALL_TAGGER, refusal, shared, summary, udlens, write_conllu

from datamodules import TaggerDataModule
from udlens.treebank import load_treebank, read
from udlens.treebank.generated import Language
from udlens.treebank.sentence import FORM

TEXT = [*{tuple(s.forms): s for s in Language().sample("train", 400)}.values()]
TRAIN, DEV, TEST = TEXT[:200], TEXT[200:260], TEXT[260:320]
EDITED = [s.with_columns({FORM: ["edited", *s.forms[1:]]}) for s in TRAIN[:5]]


def folder_of(path, **splits):
    for split, sentences in splits.items():
        write_conllu(path / f"x-{split}.conllu", sentences)
    return path


def wordings(sentences):
    return [tuple(sentence.forms) for sentence in sentences]


@pytest.mark.parametrize(
    "copy", [TRAIN, TRAIN[:3], DEV, TRAIN[5:] + EDITED, TRAIN[:40] + DEV[:40] + TEST]
)
def test_a_test_that_copies_train_or_dev_is_left_out(copy, tmp_path, caplog):
    treebank = load_treebank(folder_of(tmp_path, train=TRAIN, dev=DEV, test=copy))
    assert (len(treebank.train), len(treebank.dev), len(treebank.test)) == (200, 60, 0)
    assert "x-test.conllu are in train or dev too, so test is left out" in caplog.text


def test_a_split_that_repeats_part_of_train_keeps_its_new_sentences(tmp_path, caplog):
    folder = folder_of(tmp_path, train=TRAIN, dev=DEV + TRAIN[:15], test=TRAIN[50:70] + TEST)
    treebank = load_treebank(folder)
    assert wordings(treebank.dev) == wordings(DEV)
    assert wordings(treebank.test) == wordings(TEST)
    assert "15 of the 75 dev sentences" in caplog.text


def test_a_dev_that_copies_train_is_left_out_and_test_stays(tmp_path, caplog):
    treebank = load_treebank(folder_of(tmp_path, train=TRAIN + DEV, dev=DEV, test=TEST))
    assert (len(treebank.train), len(treebank.dev), len(treebank.test)) == (260, 0, 60)
    assert "move the dev file away" in caplog.text


def test_a_few_recurring_sentences_stay(tmp_path, caplog):
    treebank = load_treebank(folder_of(tmp_path, train=TRAIN, dev=DEV, test=TEST + TRAIN[:4]))
    assert len(treebank.test) == 64
    assert not caplog.text


def test_a_lone_file_that_has_its_text_twice_gets_a_dev_of_new_text(tmp_path):
    treebank = load_treebank(write_conllu(tmp_path / "x.conllu", TRAIN * 2))
    assert treebank.dev
    assert not set(wordings(treebank.dev)) & set(wordings(treebank.train))


def test_a_run_has_no_figure_on_a_copied_test(tmp_path):
    folder = folder_of(tmp_path / "data", train=TRAIN[:50], dev=DEV[:10], test=TRAIN[:50])
    options = ["--config=tagger", *SMALL_TAGGER, "--trainer.max_epochs=1", "--pdi.enabled=false"]
    udlens("fit", *options, "--data.treebank", folder, "--run_dir", tmp_path / "run")
    splits = {key.partition("/")[0] for key in summary(tmp_path / "run")}
    assert splits & {"val", "test"} == {"val"}


def test_training_on_a_copied_dev_is_refused(tmp_path, capsys):
    folder = folder_of(tmp_path / "data", train=TRAIN + DEV, dev=DEV, test=TEST)
    options = ["--config=tagger", *SMALL_TAGGER, "--data.treebank", folder]
    assert "no dev sentences" in refusal(capsys, "fit", *options, "--run_dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_one_treebanks_test_in_anothers_train_is_left_out(tmp_path):
    first = folder_of(tmp_path / "first", train=TRAIN, dev=DEV[:30], test=TEST)
    second = folder_of(tmp_path / "second", train=TEST, dev=DEV[30:])
    treebank = TaggerDataModule([str(first), str(second)]).treebank
    assert (len(treebank.dev), len(treebank.test)) == (60, 0)


@pytest.mark.parametrize("name", ["UD_Turkish-IMST", "UD_Vietnamese-VTB"])
def test_real_treebanks_that_share_a_few_sentences_keep_them_all(name):
    folder = shared("ud-2.3") / name
    treebank = load_treebank(folder)
    for split in ("dev", "test"):
        (file,) = folder.glob(f"*-{split}.conllu")
        assert wordings(getattr(treebank, split)) == wordings(read(file))
