"""Label targets, several targets, several treebanks, and what one target's tags keep of another."""

import json
from collections import Counter

import numpy as np
import pytest
from helpers import INPUTS, NO_TREE, SMALL_TAGS, refusal, summary, udlens, write_conllu

from udlens import load, load_runs
from udlens.analysis.languages import tags_by_language
from udlens.data.sharding import TrainingShards
from udlens.storage.runs import RunFolder
from udlens.treebank import load_treebank, read
from udlens.treebank.joined import repeats_by_temperature
from udlens.treebank.sentence import DEPREL, FEATS, HEAD, MISC, UPOS, XPOS
from udlens.treebank.targets import Target

FIRST = "generated:suffixing-agglutinative:sentences=150"
SECOND = "generated:isolating:seed=2:sentences=50"


def test_a_target_changes_only_its_own_value():
    sentence = next(read(INPUTS / "clean.conllu"))
    sentence = sentence.with_columns(
        {FEATS: ["Number=Sing|Tense=Past"] * len(sentence), MISC: ["Z=1|NE=B|A=2"] * len(sentence)}
    )
    for name, value, column, cell in [
        ("feats:NumType", "Ord", FEATS, "Number=Sing|NumType=Ord|Tense=Past"),
        ("feats:Number", "_", FEATS, "Tense=Past"),
        ("misc:NE", "I", MISC, "Z=1|A=2|NE=I"),
        ("xpos", "NN", XPOS, "NN"),
    ]:
        written = Target.named(name).write(sentence, [value] * len(sentence))
        assert set(written.column(column)) == {cell}
        assert set(Target.named(name).read(written)) == {value}
        assert written.with_columns({column: sentence.column(column)}) == sentence


def test_labels_train_without_trees_and_predict_their_own_figures(
    train, treebank, on_tagger, tmp_path
):
    for file in treebank.iterdir():
        sentences = [
            s.with_columns({HEAD: "_" * len(s), DEPREL: "_" * len(s), XPOS: s.column(DEPREL)})
            .with_misc("Long", (len(form) > 7 for form in s.forms))
            .with_named("CLASS", [tag[0] for tag in s.column(UPOS)])
            for s in list(read(file))[:100]
        ]
        text = "".join(s.to_conllu() for s in sentences).splitlines(keepends=True)
        lines = [text[0], *(line for line in text[1:] if "global.columns" not in line)]
        (tmp_path / file.name).write_text("".join(lines))
    targets = ["upos", "feats", "xpos", "misc:Long", "column:CLASS"]
    options = [f"--model.targets={json.dumps(targets)}", f"--data.treebank={tmp_path}", *NO_TREE]
    run = train("labels", "--config=vib-continuous", *on_tagger, *SMALL_TAGS, *options)
    figures, gold = summary(run), list(read(tmp_path / "toy-ud-dev.conllu"))
    predicted = list(load(run).stream(gold, confidences=True))
    for name in targets:
        truth, guess = (
            [v for s in side for v in Target.named(name).read(s)] for side in (gold, predicted)
        )
        assert figures[f"val/{name}"] == pytest.approx(np.mean(np.equal(truth, guess)))
        assert 0 <= figures[f"val/i_yt/{name}"] <= figures[f"val/h_y/{name}"]
    assert figures["val/upos"] > 0.6 and "val/las" not in figures and "val/ufeats" in figures
    (token, _) = load(run).annotate(["a", "b"], confidences=True)
    assert token["class"] and token["xpos"] and {"Long", "UposProb"} <= set(token["misc"])


def test_tags_for_one_attribute_drop_an_independent_one(train, on_tagger, discrete):
    """In the generated language, a verb's tense is drawn apart from every number."""
    options = ["--config=vib-discrete", "--config=transfer", *on_tagger, *SMALL_TAGS]
    options += ["--model.beta=0.2", "--data.layer=0", "--transfer.epochs=3"]
    options += ['--transfer.targets=["feats:Tense", "feats:Number", "feats:Mood", "tree"]']
    run = train("tense", *options, *NO_TREE, "--model.targets=feats:Number", epochs=8)
    figures, dev = summary(run), load_treebank(RunFolder(run).config["data"]["treebank"]).dev
    assert figures["transfer/feats:Number"] > 0.9 and figures["transfer/feats:Number_kept"] > 0.6
    assert figures["val/i_yt"] <= figures["val/i_xt"] and "transfer/feats:Mood" not in figures
    # Which words have a number says something of the tree, and no more than the rate.
    h_tree = summary(discrete)["val/h_y"]
    assert 0.05 < figures["transfer/tree_kept"] <= figures["val/i_xt"] / h_tree
    tags = [tag for tags in load(run).stream_tags(dev) for tag in tags.ids]
    tenses = [value for s in dev for value in Target.named("feats:Tense").read(s)]
    verbs = Counter(pair for pair in zip(tags, tenses, strict=True) if pair[1] != "_")
    by_tag = sum(max(verbs[tag, tense] for tense in set(tenses)) for tag in set(tags))
    blind = Counter(tense for tense in tenses if tense != "_").most_common(1)[0][1]
    assert by_tag <= blind + 0.1 * verbs.total()


def test_several_treebanks_are_scored_apart_and_together(train, on_tagger, tmp_path, capsys):
    both = f"--data.treebank={json.dumps([FIRST, SECOND])}"
    options = ["--config=vib-discrete", "--config=languages", *on_tagger, *SMALL_TAGS]
    run = train("both", *options, both, epochs=2)
    figures = summary(run)
    words = [figures[f"test/words/{name}"] for name in (FIRST, SECOND)]
    scores = [figures[f"test/las/{name}"] for name in (FIRST, SECOND)]
    assert figures["test/las"] == pytest.approx(np.average(scores, weights=words))
    udlens("test", "--ckpt_path", run, "--data.treebank", SECOND, "--run_dir", tmp_path)
    for key in ("las", "h_y", "i_xt"):
        assert summary(tmp_path)[f"test/{key}"] == pytest.approx(figures[f"test/{key}/{SECOND}"])
    assert len(RunFolder(run).table("tables/tag_languages.csv")) == figures["languages/tags"]
    twice = f"--data.treebank={json.dumps([FIRST, FIRST])}"
    assert "list each once" in refusal(capsys, "fit", *options, twice)


def test_an_unseen_treebank_gets_no_notice_of_splits_that_go_unused(discrete, tmp_path, capsys):
    other = load_treebank(SECOND)
    write_conllu(tmp_path / "data/x-train.conllu", other.train)
    write_conllu(tmp_path / "data/x-test.conllu", other.test)
    capsys.readouterr()
    udlens("test", "--ckpt_path", discrete, "--data.treebank", tmp_path / "data")
    assert "dev" not in capsys.readouterr().err.replace(str(tmp_path), "")


@pytest.mark.parametrize("temperature, share", [(1, 0.1), (2, 0.25), (1e9, 0.5)])
def test_treebanks_are_drawn_by_temperature(temperature, share):
    repeats = np.repeat(repeats_by_temperature([4500, 500], temperature), [900, 100])
    shards = TrainingShards([5] * 1000, 50, 1, lambda: 3, repeats=repeats)
    drawn = np.array([i for shard in shards for i in shard.sentence_ids])
    assert len(drawn) == 1000 and (drawn >= 900).mean() == pytest.approx(share, abs=0.02)


def test_a_large_treebank_does_not_own_a_tag_by_its_size():
    rows = tags_by_language({"big": np.array([0] * 90 + [1] * 10), "small": np.array([0, 2])})
    assert [(row["tag"], row["owner"]) for row in rows] == [(0, ""), (2, "small"), (1, "big")]
    assert rows[0]["share"] == pytest.approx(0.7) and rows[0]["big"] == pytest.approx(0.9 / 1.4)


@pytest.mark.brief
def test_the_annotator_predicts_its_own_figures(train, on_tagger, treebank, tmp_path, capsys):
    options = ["--config=annotator", *on_tagger, "--data.bands=[[0], [1, 2]]"]
    run = train("annotator", *options, "--model.character_units=8", epochs=2)
    gold, output = treebank / "toy-ud-dev.conllu", tmp_path / "out.conllu"
    udlens("predict", run, "--input", gold, "--output", output)
    capsys.readouterr()
    udlens("score", gold, output, "--json")
    scores = json.loads(capsys.readouterr().out)
    assert all(scores[key] == summary(run)[f"val/{key}"] > 0.5 for key in ("upos", "ufeats", "las"))
    assert load_runs(run).method.tolist() == ["annotator"]
    assert load(run).network.features.mix.abs().sum() > 0


@pytest.mark.parametrize(
    "targets, cause",
    [
        ("lemma", "no target 'lemma'"),
        ("[upos, upos]", "only once"),
        ("upos,upos", "only once"),
        ("feats:case", "has Case, Degree, Number, Tense; did you mean feats:Case?"),
        ("misc:Gloss", "has Gloss in MISC"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(targets, cause, on_tagger, treebank, capsys):
    fit = ["fit", "--config=iden", *on_tagger, *NO_TREE, "--data.treebank", treebank]
    assert cause in refusal(capsys, *fit, f"--model.targets={targets}")
