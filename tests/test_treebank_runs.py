"""The odd treebanks through `fit`, `predict` and `score`. Their reading is tested by itself."""

import json
import shutil

import pytest
import torch
from helpers import (
    INPUTS,
    NO_TREE,
    SMALL_PARSER,
    SMALL_TAGGER,
    refusal,
    summary,
    udlens,
    write_conllu,
)

from udlens.storage.checkpoint import read_checkpoint
from udlens.treebank import Sentence, read
from udlens.treebank.sentence import DEPREL, FEATS, FORM, HEAD, UPOS

TREEBANKS = INPUTS / "treebanks"
PARSER = ["--config=gold-pos", *SMALL_PARSER]


@pytest.fixture(scope="module")
def fit(train):
    def run(treebank, *options, epochs=2):
        return train("run", *options, f"--data.treebank={TREEBANKS / treebank}", epochs=epochs)

    return run


@pytest.fixture(scope="module")
def plain(fit):
    return fit("plain", *PARSER)


def info(run):
    return json.loads((run / "run.json").read_text())


def weights(run):
    return torch.load(run / "best.ckpt", weights_only=True)["state_dict"]


def predict(model, file, *options):
    output = model.parent / "out.conllu"
    udlens("predict", model, "--input", file, "--output", output, *options)
    return output


def score(capsys, gold, predicted):
    capsys.readouterr()
    udlens("score", gold, predicted, "--json")
    return json.loads(capsys.readouterr().out)


def test_an_archive_of_conllu_plus_gives_the_plain_model(fit, plain, tmp_path):
    run = fit(shutil.make_archive(tmp_path / "plus", "zip", TREEBANKS, "plus"), *PARSER)
    torch.testing.assert_close(weights(run), weights(plain), rtol=0, atol=0)
    assert summary(run)["val/las"] == summary(plain)["val/las"]
    assert info(run)["fingerprints"] == info(plain)["fingerprints"]


@pytest.mark.parametrize("file", ["plus/x-dev.conllup", "extra-columns/x-dev.conllu"])
def test_predict_keeps_the_file_s_columns(plain, file, capsys):
    trees = list(read(predict(plain, TREEBANKS / "plain/x-dev.conllu")))
    given = list(read(TREEBANKS / file))
    expected = [
        s.with_columns({HEAD: tree.column(HEAD), DEPREL: tree.column(DEPREL)})
        for s, tree in zip(given, trees, strict=True)
    ]
    output = predict(plain, TREEBANKS / file)
    assert [s.lines for s in read(output)] == [s.lines for s in expected]
    result = score(capsys, TREEBANKS / file, output)
    assert result["las"] == summary(plain)["val/las"] and "upos" in result["copied"]
    for sentence in read(predict(plain, TREEBANKS / file, "--confidences")):
        assert all(cell.startswith("HeadProb=") for cell in sentence.named("MISC"))


@pytest.mark.parametrize(
    "folder, name, labels",
    [("plus", "ZOO:KIND", {"animal", "other"}), ("extra-columns", "12", {"yes", "no"})],
)
def test_a_named_column_is_a_target(fit, folder, name, labels):
    run = fit(folder, *PARSER, *NO_TREE, f'--model.targets=["column:{name}"]')
    (gold,) = (TREEBANKS / folder).glob("x-dev.*")
    right, given = (
        [label for s in read(file) for label in s.named(name)]
        for file in (gold, predict(run, TREEBANKS / "plain/x-dev.conllu"))
    )
    accuracy = sum(a == b for a, b in zip(right, given, strict=True)) / len(right)
    assert set(given) <= labels and summary(run)[f"val/column:{name}"] == accuracy


def test_a_treebank_s_own_root_label(fit, plain, capsys):
    run, gold = fit("own-root-label", *PARSER), TREEBANKS / "own-root-label/x-dev.conllu"
    output = predict(run, gold)
    assert [s.column(DEPREL)[s.heads.index(0)] for s in read(output)] == ["ROOT", "ROOT"]
    las = score(capsys, gold, output)["las"]
    assert las == summary(run)["val/las"] == summary(plain)["val/las"] > 0


def test_half_annotated_trees_train_and_score(fit, tmp_path, capsys):
    train = shutil.copy(TREEBANKS / "half-annotated/x-train.conllu", tmp_path / "train.conllu")
    reworded = [s.with_columns({FORM: [form.upper() for form in s.forms]}) for s in read(train)]
    write_conllu(tmp_path / "dev.conllu", reworded)
    run, gold = fit(tmp_path, *PARSER, epochs=12), tmp_path / "dev.conllu"
    assert "2 of 17 words have no HEAD" in capsys.readouterr().err
    result = score(capsys, gold, predict(run, gold))
    assert result["words_with_head"] == 15 and result["uas"] > 0.8
    assert (result["uas"], result["las"]) == (summary(run)["val/uas"], summary(run)["val/las"])


def test_a_run_counts_the_sentences_that_it_skips(fit, plain, tmp_path, capsys):
    faulty = f"--data.treebank={TREEBANKS / 'several-roots'}"
    message = refusal(capsys, "fit", *PARSER, faulty, "--run_dir", tmp_path / "run")
    assert "x-train.conllu, line 11" in message and "--data.skip_faulty" in message
    run = fit("several-roots", *PARSER, "--data.skip_faulty=true", epochs=1)
    assert capsys.readouterr().err.count("sentences skipped: 1") == 1
    assert (info(run)["skipped"], info(plain)["skipped"]) == (1, 0)
    assert info(run)["fingerprints"]["train"] != info(plain)["fingerprints"]["train"]


def test_documents_train_with_a_notice(fit, capsys):
    assert "val/las" in summary(fit("documents", *PARSER, epochs=1))
    assert "names a split, so all 3 are joined" in capsys.readouterr().err


def test_a_tagger_has_no_ufeats_for_feats_without_names(fit, capsys):
    results = summary(fit("feats-without-names", *SMALL_TAGGER, epochs=1))
    assert "not Name=Value" in capsys.readouterr().err
    assert "val/upos" in results and "val/ufeats" not in results


@pytest.fixture(scope="module")
def identifiers(tmp_path_factory):
    """A treebank with a new Id in the FEATS of every word."""
    folder = tmp_path_factory.mktemp("identifiers")
    cases, tags = ["Nom", "Acc"] * 5, ["NOUN", "PRON"] * 5
    sentences = [
        Sentence.from_words([*cases[:-1], f"w{n}"]).with_columns(
            {UPOS: tags, FEATS: [f"Case={case}|Id={n}.{i}" for i, case in enumerate(cases)]}
        )
        for n in range(62)
    ]
    write_conllu(folder / "train.conllu", sentences[:60])
    write_conllu(folder / "dev.conllu", sentences[60:])
    return folder


@pytest.mark.parametrize("recipe", [SMALL_TAGGER, [*PARSER, *NO_TREE, "--model.targets=[feats]"]])
def test_identifiers_in_feats_are_neither_learned_nor_written(fit, identifiers, recipe, capsys):
    run = fit(identifiers, *recipe)
    assert capsys.readouterr().err.count("Id in FEATS has 600 values") == 1
    cells = {c for s in read(predict(run, identifiers / "dev.conllu")) for c in s.column(FEATS)}
    assert cells <= {"Case=Nom", "Case=Acc"} and summary(run)["val/ufeats"] >= 0.5


@pytest.mark.parametrize("name", ["paragraph", "no-break-spaces"])
def test_predict_warns_of_raw_prose(tagger, name, capsys):
    udlens("predict", tagger, "--input", INPUTS / f"text/{name}.txt")
    output = capsys.readouterr()
    assert f"{name}.txt, line 1" in output.err and "tokeniser" in output.err
    assert output.out.startswith("1\tThe")


def test_a_deeply_nested_config_is_refused(tmp_path, capsys):
    (tmp_path / "deep.yaml").write_text("model: " + "{a: " * 2000 + "}" * 2000)
    assert "nesting" in refusal(
        capsys, "fit", "--config=tagger", "--config", tmp_path / "deep.yaml"
    )


def test_scoring_warns_of_a_root_label_that_the_model_lacks(plain, tmp_path, capsys):
    other = f"--data.treebank={TREEBANKS / 'own-root-label'}"
    udlens("validate", "--ckpt_path", plain / "best.ckpt", other, "--run_dir", tmp_path / "run")
    assert "2 root arcs have another label than root" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["tagger", "gold-pos"])
def test_any_recipe_reads_only_as_many_words_as_it_is_told(recipe, train):
    caps = ["--data.max_words=300", "--data.max_dev_words=100", "--data.max_test_words=0"]
    run = train("capped", f"--config={recipe}", *caps, epochs=1)
    results, saved = summary(run), read_checkpoint(run)
    assert 70 < results["val/words"] <= 100 and "test/words" not in results
    assert 30 < len(saved.vocabulary.words) <= 300 and saved.record["step"] <= 3
