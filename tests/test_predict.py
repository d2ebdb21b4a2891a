"""`predict`, `embed`, `score` and the Python API, with both models."""

import copy
import gzip
import json
import shutil
import subprocess
import sys

import conllu
import numpy as np
import pytest
import torch
from helpers import COMMAND, INPUTS, assert_single_root_tree, refusal, summary, udlens, write_conllu
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from test_reader import FORMS

from udlens import UdlensError, load
from udlens.treebank import Sentence, read
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, MISC, UPOS

PREDICTED = {"tagger": (UPOS, FEATS), "parser": (HEAD, DEPREL)}
REFUSED = {
    "latin-1": (9, "UTF-8"),
    "no-blank-line-between": (5, "blank line"),
    "short-row": (4, "7 columns"),
    "spaces-for-tabs": (3, "tabs"),
}
REFUSED_AS_GOLD = {
    "cycle": (3, "cycle"),
    "head-out-of-range": (4, "out of range"),
    "text-withheld": (1, "withheld"),
}


def inputs(*kinds):
    return pytest.mark.parametrize(
        "file", sorted(f for kind in kinds for f in (INPUTS / kind).iterdir()), ids=lambda f: f.name
    )


@pytest.fixture(params=["tagger", "parser"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def predict(tmp_path):
    def run(file, *arguments):
        udlens("predict", *arguments, "--input", file, "--output", tmp_path / "out.conllu")
        return (tmp_path / "out.conllu").read_bytes()

    return run


@inputs("same")
def test_files_as_tools_save_them_give_the_clean_output(model, predict, file):
    assert predict(file, model) == predict(INPUTS / "clean.conllu", model)


@inputs("kept", "refused-as-gold")
def test_everything_unpredicted_is_kept(model, predict, file):
    before, after = (
        data.decode().split("\n") for data in (file.read_bytes(), predict(file, model))
    )
    for old, new in zip(before, after, strict=True):
        old, new = old.split("\t"), new.split("\t")
        if old[0].isdigit():
            assert new[PREDICTED[model.name][0]] != "_"
            for column in PREDICTED[model.name]:
                old[column] = new[column]
        assert old == new


@inputs("refused")
def test_a_refused_file_leaves_the_output_alone(model, file, tmp_path, capsys):
    udlens("predict", model, "--input", INPUTS / "clean.conllu", "--output", tmp_path / "out")
    precious = (tmp_path / "out").read_text()
    message = refusal(capsys, "predict", model, "--input", file, "--output", tmp_path / "out")
    line, cause = REFUSED[file.stem]
    assert f"{file}, line {line}: " in message and cause in message
    assert [f.read_text() for f in tmp_path.iterdir()] == [precious]


@inputs("refused-as-gold")
def test_faulty_gold_is_refused(parser, file, tmp_path, capsys):
    line, cause = REFUSED_AS_GOLD[file.stem]
    run = f"--run_dir={tmp_path / 'run'}"
    for arguments in (
        ["fit", "--config=vib-continuous", f"--data.treebank={file}", run],
        ["test", f"--ckpt_path={parser}", f"--data.treebank={file}", run],
        ["score", file, file],
    ):
        message = refusal(capsys, *arguments)
        assert f"{file}, line {line}: " in message and cause in message
    assert not (tmp_path / "run").exists()


def test_a_tagger_needs_text_but_no_trees(tmp_path, capsys):
    fit = [
        "fit",
        "--config=tagger",
        "--trainer.max_epochs=1",
        f"--run_dir={tmp_path}",
        "--data.treebank",
    ]
    assert "withheld" in refusal(capsys, *fit, INPUTS / "refused-as-gold/text-withheld.conllu")
    udlens(*fit, INPUTS / "refused-as-gold/cycle.conllu")
    errors = capsys.readouterr().err
    assert errors.count("PDI is skipped") == 1 and "1 train and 1 dev" in errors
    assert "pdi/mass" not in summary(tmp_path) and summary(tmp_path)["pdi/word_types"] == 0


def test_summary_score_and_the_official_scorer_agree(
    tagger, parser, treebank, predict, tmp_path, capsys
):
    """On gold with subtypes, language-specific features and labels that train never had."""
    from udtools import udeval

    sentences = list(read(treebank / "toy-ud-test.conllu"))
    for i, (column, change) in enumerate(
        [
            (DEPREL, "{}:sub"),
            (DEPREL, "x{}"),
            (UPOS, "X"),
            (FEATS, "Abbr=Yes"),
            (FEATS, "{}|Zzz=1"),
            (FEATS, "Case=Voc"),
        ]
        * 5
    ):
        values = [change.format(v).removeprefix("_|") for v in sentences[i].column(column)]
        sentences[i] = sentences[i].with_columns({column: values})
    gold = write_conllu(tmp_path / "gold.conllu", sentences)
    predict(gold, tagger, parser)
    official = udeval.evaluate(
        *(udeval.load_conllu_file(str(f), {}) for f in (gold, tmp_path / "out.conllu"))
    )
    capsys.readouterr()
    udlens("score", gold, tmp_path / "out.conllu", gold, "--json")
    ours = json.loads(capsys.readouterr().out)
    for run, names in ((tagger, ["UPOS", "UFeats"]), (parser, ["UAS", "LAS"])):
        udlens(
            "test",
            "--ckpt_path",
            run / "best.ckpt",
            "--data.treebank",
            gold,
            "--run_dir",
            tmp_path / run.name,
        )
        for name in names:
            assert 0.2 < official[name].f1 < 1
            assert (
                summary(tmp_path / run.name)[f"test/{name.lower()}"]
                == ours[name.lower()]
                == pytest.approx(official[name].f1, abs=1e-12)
            )
    assert ours["other/las"] == 1 and ours["p/las"] < 0.001


def test_score_refuses_other_words(capsys):
    assert "words differ" in refusal(
        capsys, "score", INPUTS / "clean.conllu", INPUTS / "kept/odd-forms.conllu"
    )


def test_a_pipe_answers_at_once_and_needs_no_training_packages(tagger, discrete, tmp_path):
    for name in ("callbacks", "datamodules", "lightning_modules", "lightning", "wandb", "umap"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    command = [*COMMAND, "predict", tagger, discrete, "--buffer_words=1"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=tmp_path, text=True
    ) as pipe:
        pipe.stdin.write("otters sleep\n")
        pipe.stdin.flush()
        rows = [pipe.stdout.readline().split("\t") for _ in range(2)]
        pipe.stdin.close()
    assert pipe.returncode == 0 and all(row[UPOS] != "_" and row[HEAD].isdigit() for row in rows)
    shadowed = subprocess.run(
        [*COMMAND, "fit", "--config=tagger"], cwd=tmp_path, capture_output=True, text=True
    )
    assert shadowed.returncode == 2 and "callbacks.py shadows" in shadowed.stderr


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from udlens_cli.main import main; main(['--help']); assert not "
        "{'torch', 'numpy'} & set(sys.modules)"
    )
    assert (
        b"predict"
        in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    )


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_an_empty_input_never_replaces_an_output(command, discrete, tmp_path, capsys):
    (tmp_path / "in").write_text("\n")
    arguments = command, discrete, "--input", tmp_path / "in", "--output", tmp_path / "out"
    udlens(*arguments)
    assert "in has no sentences" in capsys.readouterr().err and not (tmp_path / "out").read_text()
    (tmp_path / "out").write_text("earlier")
    assert "out is left as it was" in refusal(capsys, *arguments)
    assert (tmp_path / "out").read_text() == "earlier"


def test_confidences_empty_input_and_gzip_output(tagger, parser, predict, tmp_path):
    (tmp_path / "empty.conllu").touch()
    assert predict(tmp_path / "empty.conllu", tagger, parser) == b""
    once = predict(INPUTS / "clean.conllu", tagger, parser, "--confidences")
    # In place, and no key twice.
    assert predict(tmp_path / "out.conllu", tagger, parser, "--confidences") == once
    misc = conllu.parse(once.decode())[0][2]["misc"]
    assert misc.pop("SpaceAfter") == "No" and list(misc) == [
        "UposProb",
        "FeatsProb",
        "HeadProb",
        "DeprelProb",
    ]
    assert all(0 < float(value) <= 1 for value in misc.values())
    udlens("predict", tagger, "--input", INPUTS / "clean.conllu", "--output", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == predict(
        INPUTS / "clean.conllu", tagger
    )


def test_the_longest_sentence_and_word_are_annotated(tagger, parser, predict, tmp_path):
    (tmp_path / "long.txt").write_text("short one\n" + " ".join(["x" * 2000] + ["word"] * 999))
    predict(tmp_path / "long.txt", tagger, parser)
    _, sentence = read(tmp_path / "out.conllu")
    assert len(sentence) == 1000 and "_" not in sentence.column(UPOS)
    assert_single_root_tree(sentence.heads)


@pytest.fixture(scope="module")
def loaded(tagger, parser):
    return load(tagger), load(parser)


@settings(max_examples=40)
@given(st.lists(st.lists(FORMS, min_size=1, max_size=9), min_size=1, max_size=4))
def test_any_text_gets_a_tree_that_does_not_depend_on_its_batch(loaded, sentences):
    tagger, parser = loaded
    for words, tree, tags in zip(
        sentences, parser.annotate(sentences), parser.stream_tags(sentences), strict=True
    ):
        assert [token["form"] for token in tree] == words
        assert_single_root_tree([token["head"] for token in tree])
        assert all((token["head"] == 0) == (token["deprel"] == "root") for token in tree)
        np.testing.assert_allclose(tags.vectors, parser.tags(words).vectors, atol=2e-3)
    assert tagger.annotate(sentences) == [tagger.annotate(words) for words in sentences]


def test_real_sentences_get_the_same_tree_alone(loaded, treebank):
    sentences = [s.forms for s in read(treebank / "toy-ud-dev.conllu")]
    assert loaded[1].annotate(sentences) == [loaded[1].annotate(words) for words in sentences]


def test_token_lists_come_back_whole(loaded, predict, tagger, parser):
    file = INPUTS / "kept/multiword-and-empty-nodes.conllu"
    (tokens,) = conllu.parse(file.read_text())
    original = copy.deepcopy(tokens)
    result = loaded[1].annotate(loaded[0].annotate(tokens, confidences=True), confidences=True)
    assert tokens == original and result.metadata == original.metadata
    assert [result] == conllu.parse(predict(file, tagger, parser, "--confidences").decode())


def test_the_api_gives_activations_and_refuses_misuse(loaded):
    activations = loaded[0].activations(["otters", "http://x"])
    assert activations.spellings == ["otters", "URL"] and [
        a.shape for a in activations.characters
    ] == [(6, 128), (3, 128)]
    assert [layer.shape for layer in activations.layers] == [(2, 128)] * 3
    assert loaded[0].annotate([]) == []
    for wrong in ("one string", [["a"], "b"], [[]], ["a\tb"], [["a", 3]]):
        with pytest.raises(UdlensError):
            loaded[0].annotate(wrong)


def test_embed_writes_vectors_with_a_word_index(parser, tmp_path, capsys):
    file = INPUTS / "clean.conllu"
    udlens("embed", parser, "--input", file, "--output", tmp_path / "tags.safetensors")
    saved = load_file(tmp_path / "tags.safetensors")
    assert saved["sentence"].tolist() == [0, 0, 0, 0, 1, 1, 1] and saved["word"].tolist() == [
        1,
        2,
        3,
        4,
        1,
        2,
        3,
    ]
    assert bytes(saved["forms"]).decode().split("\n")[4:7] == ["A", "café", "opened"]
    np.testing.assert_allclose(
        saved["vectors"][4:], load(parser).tags(["A", "café", "opened"]).vectors, atol=2e-3
    )
    assert ".safetensors" in refusal(
        capsys, "embed", parser, "--input", file, "--output", tmp_path / "tags.conllu"
    )


def test_embed_puts_discrete_tags_in_misc(discrete, tmp_path):
    udlens(
        "embed", discrete, "--input", INPUTS / "clean.conllu", "--output", tmp_path / "tags.conllu"
    )
    _, sentence = read(tmp_path / "tags.conllu")
    assert sentence.column(MISC) == [
        f"Tag={tag}" for tag in load(discrete).tags(sentence.forms).ids
    ]


def test_a_checkpoint_moved_alone_predicts_the_same(
    train, tagger, on_tagger, treebank, predict, tmp_path
):
    shutil.copytree(tagger, tmp_path / "source", symlinks=True)
    run = train(
        "moved", "--config=iden", *on_tagger, f"--data.embeddings={tmp_path / 'source'}", epochs=1
    )
    before = predict(treebank / "toy-ud-dev.conllu", run)
    shutil.move(run / "best.ckpt", tmp_path / "alone.ckpt")
    shutil.rmtree(tmp_path / "source")
    assert predict(treebank / "toy-ud-dev.conllu", tmp_path / "alone.ckpt") == before
    udlens("validate", "--ckpt_path", tmp_path / "alone.ckpt", "--run_dir", tmp_path / "again")
    assert summary(tmp_path / "again")["val/las"] == summary(run)["val/las"]


def test_bad_checkpoints_are_named(tagger, tmp_path, capsys):
    whole = (tagger / "best.ckpt").read_bytes()
    middle = len(whole) // 2
    (tmp_path / "cut").write_bytes(whole[:middle])
    (tmp_path / "flipped").write_bytes(whole[:middle] + bytes(4000) + whole[middle + 4000 :])
    torch.save({"state_dict": {}}, tmp_path / "foreign")
    torch.save(Sentence.from_words(["pickled"]), tmp_path / "pickled")
    saved = torch.load(tagger / "best.ckpt", weights_only=True)
    saved["udlens"]["format_version"] += 1
    torch.save(saved, tmp_path / "newer")
    causes = {
        "cut": "cut",
        "flipped": "damaged",
        "foreign": "not a udlens",
        "pickled": "not a udlens",
        "newer": "upgrade",
        "missing": "no checkpoint",
    }
    for name, cause in causes.items():
        assert cause in refusal(
            capsys, "predict", tmp_path / name, "--input", INPUTS / "clean.conllu"
        ).replace(str(tmp_path / name), "")
