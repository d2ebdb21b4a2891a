"""`fit`, `validate` and `test`: run folders, W&B, baselines, analyses and refusals."""

import csv
import json
import shutil

import pytest
import torch
import yaml
from helpers import (
    INPUTS,
    SMALL_PARSER,
    SMALL_TAGGER,
    SMALL_TAGS,
    TINY_BERT,
    TINY_TAGGER,
    refusal,
    shared,
    summary,
    udlens,
    wandb_records,
    write_conllu,
)

from callbacks.wandb_logger import wandb_logged_in
from lightning_modules import TaggerModule
from udlens import load
from udlens.bottleneck import Bottleneck, Code
from udlens.storage.checkpoint import read_checkpoint
from udlens.storage.runs import flatten
from udlens.treebank import read
from udlens.treebank.sentence import DEPREL, UPOS
from udlens_cli.sweeps import workers


def history(run):
    with (run / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def scored(run, gold, tmp_path, capsys):
    udlens("predict", run, "--input", gold, "--output", tmp_path / "out.conllu")
    capsys.readouterr()
    udlens("score", gold, tmp_path / "out.conllu", "--json")
    return json.loads(capsys.readouterr().out)


def test_the_tagger_learns_and_reports_its_best_epoch(tagger):
    figures, rows = summary(tagger), history(tagger)
    assert (
        figures["test/upos"] > 0.9
        and figures["test/f1/Case"] > 0.5
        and figures["test/upos_unseen"] > 0.7
    )
    assert (
        figures["val/upos"]
        == max(row["val/upos"] for row in rows)
        == rows[figures["best_epoch"] - 1]["val/upos"]
    )
    assert all({"pdi/mass", "pdi/head_forwardness"} <= set(row) for row in rows)
    assert figures["pdi/mass_excess"] == pytest.approx(
        figures["pdi/mass"] - figures["pdi/mass_null"]
    )
    assert (
        figures["pdi/mass_excess"] > figures["pdi/untrained_excess"]
        and figures["pdi/significant_units"] > 0
    )
    assert {path.stem for path in (tagger / "figures").iterdir()} == {
        "pdi",
        "ppdi",
        "activation",
        "ablation",
    }
    with (tagger / "tables/ablation.csv").open() as file:
        curve = [float(row["highest_first"]) for row in csv.DictReader(file)]
    assert curve[0] == figures["val/upos"] and curve[-1] < 0.5


@pytest.mark.parametrize("name", ["tagger", "parser"])
def test_wandb_gets_what_the_run_folder_has(name, request):
    run = request.getfixturevalue(name)
    records = wandb_records(run)

    def of(kind):
        return [record[kind] for record in records if record["type"] == kind]

    config = yaml.safe_load((run / "config.yaml").read_text())
    assert flatten(config).items() <= flatten(of("run")[0]["config"]["update"]).items()
    logged = [record["item"] for record in of("history")]
    for row, sent in zip(history(run), logged, strict=False):
        assert row == pytest.approx({key: sent[key] for key in row})
    final = {
        key: value for record in of("summary") for key, value in record.get("update", {}).items()
    }
    assert summary(run) == pytest.approx({key: final[key] for key in summary(run)})
    for path in (run / "figures").iterdir():
        sent = any(key.startswith(f"figures/{path.stem}") for key in logged[-1])
        assert sent != path.stem.startswith("activation")  # which shows words of the corpus
    if name == "parser":
        assert {"val/i_yt", "val/i_xt", "val/i_context", "val/las", "val/las_sampled"} <= set(
            logged[0]
        )
        charts = {key for record in of("config") for key in record["update"]}
        assert {
            "_wandb.visualize.charts/i_yt_vs_i_xt",
            "_wandb.visualize.charts/las_vs_i_xt",
        } <= charts


def test_with_no_login_wandb_goes_offline_in_one_line(train, monkeypatch, capsys, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    run = train("offline", *TINY_TAGGER, "--pdi.enabled=false", epochs=1)
    assert capsys.readouterr().err.count("W&B is offline (not logged in)") == 1 and wandb_records(
        run
    )
    (tmp_path / "netrc").write_text("machine api.wandb.ai login user password " + "0" * 40)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    # In another process, because a login lasts, and no later test may go online.
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
    assert workers.call(wandb_logged_in)


@pytest.mark.parametrize("recipe", ["iden", "pca", "mlp", "gold-pos", "finetune"])
@pytest.mark.brief
def test_each_baseline_predicts_its_own_figures(
    recipe, train, treebank, on_tagger, tmp_path, capsys
):
    extra = {
        "pca": ["--model.bottleneck.size=16"],
        "finetune": [f"--data.embeddings={TINY_BERT}", "--data.layer=1"],
    }
    reading = SMALL_PARSER if recipe == "gold-pos" else on_tagger
    run = train(recipe, f"--config={recipe}", *reading, *extra.get(recipe, []), epochs=2)
    assert "val/i_xt" not in summary(run) and summary(run)["val/las"] > 0.1
    assert (
        scored(run, treebank / "toy-ud-dev.conllu", tmp_path, capsys)["las"]
        == summary(run)["val/las"]
    )
    if recipe == "gold-pos":
        assert "reads UPOS" in refusal(
            capsys, "predict", run, "--input", INPUTS / "kept/unannotated.conllu"
        )
    if recipe == "finetune":
        first = next(p for p in load(run).source.network.parameters() if p.requires_grad)
        source = load(run).source
        source.unload()
        assert not torch.equal(
            first, next(p for p in source.network.parameters() if p.requires_grad)
        )


@pytest.mark.brief
def test_a_frozen_parser_can_go_on_with_its_encoder_unfrozen(parser, train):
    options = ["--model.finetune=true", "--model.learning_rate=1e-9"]
    run = train("thawed", f"--init_from={parser}", *options, "--trainer.max_steps=1", epochs=1)
    frozen, thawed = load(parser), load(run)
    before, after = (
        next(p for p in model.source.network.parameters() if p.requires_grad)
        for model in (frozen, thawed)
    )
    assert 0 < (before - after).abs().max() < 1e-3
    (thawed_head,), (frozen_head,) = thawed.network.heads, frozen.network.heads
    torch.testing.assert_close(thawed_head.parser.label, frozen_head.parser.label)


class FirstFeatures(Bottleneck):
    def __init__(self, size: int = 3):
        super().__init__()
        self.size = size

    def build(self, sizes):
        return self.size

    def encode(self, words):
        return Code(words[:, : self.size])


def test_a_users_bottleneck_on_elmo_and_ud_v1_labels(train, treebank, tmp_path):
    sentences = [
        s.with_columns(
            {
                DEPREL: [r.replace("obj", "dobj") for r in s.column(DEPREL)],
                UPOS: [u.replace("CCONJ", "CONJ") for u in s.column(UPOS)],
            }
        )
        for s in read(treebank / "toy-ud-train.conllu")
    ]
    own = [
        "--model.bottleneck=test_fit.FirstFeatures",
        "--model.bottleneck.size=5",
        f"--data.embeddings={shared('elmo-tiny')}",
    ]
    run = train(
        "own",
        "--config=iden",
        "--config=probes",
        *SMALL_PARSER,
        *own,
        f"--data.treebank={write_conllu(tmp_path / 'v1.conllu', sentences)}",
        epochs=1,
    )
    assert load(run).tags(["a", "b"]).vectors.shape == (2, 5) and "probe/transitivity" in summary(
        run
    )


@pytest.mark.figures
@pytest.mark.parametrize(
    "options",
    [
        ["--config=units/128-0"],
        ["--config=units/0-128", "--pdi.measure=max_abs_diff"],
        ["--config=tagger-paper"],
    ],
)
def test_other_taggers_learn(train, options):
    figures = summary(
        train(
            "other",
            *([] if "paper" in options[0] else SMALL_TAGGER),
            *options,
            "--pdi.min_count=3",
            epochs=2,
        )
    )
    assert figures["val/upos"] > 0.6
    if "units" in options[0]:
        assert figures["pdi/head_forwardness"] == (options[0] == "--config=units/128-0")


@pytest.mark.parametrize("recipe", ["tagger", "vib-discrete"])
@pytest.mark.brief
def test_mixed_precision_and_weight_averaging_report_what_predict_gives(
    recipe, train, on_tagger, treebank, tmp_path, capsys
):
    options = (
        SMALL_TAGGER
        if recipe == "tagger"
        else [
            "--config=vib-discrete",
            *on_tagger,
            *SMALL_TAGS,
            "--model.loss=head",
            "--model.samples=2",
        ]
    )
    run = train(
        "mixed",
        *options,
        "--config=weight-averaging",
        "--trainer.precision=bf16-mixed",
        "--trainer.limit_train_batches=10",
        epochs=2,
    )
    key = "upos" if recipe == "tagger" else "las"
    assert (
        scored(run, treebank / "toy-ud-dev.conllu", tmp_path, capsys)[key]
        == summary(run)[f"val/{key}"]
        == max(row[f"val/{key}"] for row in history(run))
    )


def test_a_high_beta_compresses_and_warm_up_epochs_are_not_chosen(train, on_tagger):
    options = ["--config=vib-continuous", *on_tagger, *SMALL_TAGS, "--inspection.enabled=false"]
    free, tight = (
        train("free", *options, "--model.beta=0"),
        train("tight", *options, "--model.beta=3", "--model.beta_warmup=0.8"),
    )
    assert (
        summary(tight)["val/i_xt"] < 0.2 * summary(free)["val/i_xt"]
        and summary(tight)["val/i_yt"] < summary(free)["val/i_yt"]
    )
    assert summary(tight)["best_epoch"] == 3


@pytest.mark.figures
@pytest.mark.brief
def test_analyses_give_the_same_figures_later(train, on_tagger, tmp_path, capsys, monkeypatch):
    analyses = ["--config=probes", "--config=maps", "--maps.points=60", "--maps.methods=[tsne]"]
    run = train("analysed", "--config=vib-discrete", *on_tagger, *SMALL_TAGS, *analyses, epochs=2)
    assert "partly measure" in capsys.readouterr().err
    threads = torch.get_num_threads()
    # UMAP takes over a minute to compile its loops, and seconds to interpret them on a few points.
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    udlens(
        "test",
        "--ckpt_path",
        run / "best.ckpt",
        "--run_dir",
        tmp_path,
        *analyses,
        "--maps.methods=[umap]",
        "--maps.points=16",
    )
    assert torch.get_num_threads() == threads
    later = summary(tmp_path)
    assert {"probe/upos_retained", "probe/tense", "probe/stem_error"} <= set(
        later
    ) and later.items() <= summary(run).items()
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {
        "probes",
        "map_umap_token",
        "map_umap_type",
    }


def test_an_analysis_may_join_its_own_run_but_nothing_else_may(
    discrete, tagger, treebank, tmp_path, capsys
):
    run = shutil.copytree(discrete, tmp_path / "run")
    before = summary(run)
    test = ["test", "--ckpt_path", run / "best.ckpt", "--run_dir", run]
    assert "other data" in refusal(capsys, *test, "--data.treebank", treebank / "toy-ud-dev.conllu")
    assert "already holds" in refusal(capsys, "test", "--ckpt_path", tagger, "--run_dir", run)
    assert "already holds" in refusal(
        capsys, "fit", "--config=tagger", "--data.treebank", treebank, "--run_dir", run
    )
    assert summary(run) == before
    udlens(*test, "--config=probes")
    assert before.items() < summary(run).items()
    assert yaml.safe_load((run / "config.yaml").read_text())["probes"]["enabled"]


def test_runs_get_new_folders_and_a_config_repeats_a_run(discrete, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    udlens("fit", "--config", discrete / "config.yaml")
    udlens("validate", "--ckpt_path", discrete)
    again, validated = sorted(map(summary, (tmp_path / "runs").iterdir()), key=len, reverse=True)
    assert again == summary(discrete) and validated.items() < again.items()


def test_a_new_run_can_start_from_anothers_weights(train, tagger):
    run = train(
        "further",
        f"--init_from={tagger}",
        "--data.treebank=generated:suffixing-agglutinative:sentences=100",
        "--model.learning_rate=0.0001",
        epochs=1,
    )
    assert summary(run)["val/upos"] > 0.9
    assert read_checkpoint(run).record["run_id"] != read_checkpoint(tagger).record["run_id"]


def test_a_nan_loss_stops_the_run_and_keeps_the_best(treebank, tmp_path, monkeypatch, capsys):
    sound = TaggerModule.summed_loss
    monkeypatch.setattr(
        TaggerModule,
        "summed_loss",
        lambda m, b: [x * (torch.nan if m.current_epoch else 1) for x in sound(m, b)],
    )
    assert "NaN" in refusal(
        capsys, "fit", *TINY_TAGGER, "--data.treebank", treebank, "--run_dir", tmp_path
    )
    for name in ("best.ckpt", "last.ckpt"):
        checkpoint = read_checkpoint(tmp_path / name)
        assert checkpoint.record["epoch"] == 1 and all(
            w.isfinite().all() for w in checkpoint.weights.values()
        )


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--config=tager", "Recipes: anneal"),
        ("--config=tagger --model.forward_unit=3", "did you mean --model.forward_units"),
        ("--config=tagger --model.beta=1", "unknown option model.beta"),
        ("--config=tagger --model.forward_units=many", "model.forward_units"),
        ("--config=tagger --model.forward_units=0 --model.backward_units=0", "both 0"),
        ("--config=tagger --config=probes", "different tasks"),
        ("--config=iden --probes.train_words=50", "probes is off"),
        ("--config=anneal --config=weight-averaging", "averaged"),
        ("--config=tagger --trainer.precision=16-true", "float32"),
        ("--config=tagger --config=multi-gpu", "trainer's options"),
        ("--config=tagger --data.treebank=no/such", "no treebank at"),
        ("--config=vib-continuous --model.beta=-1", "beta is -1"),
        ("--config=vib-continuous --model.bottleneck.size=0", "size is 0"),
        (f"--config=iden --data.embeddings={TINY_BERT} --data.layer=7", "from 0 to 2"),
        ("--config=iden --data.embeddings=./nowhere", "no embeddings at"),
        ("--config=vib-discrete --anneal.enabled=true", "Clusters"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(options, cause, treebank, tmp_path, capsys):
    assert cause in refusal(
        capsys, "fit", "--data.treebank", treebank, "--run_dir", tmp_path / "run", *options.split()
    )
    assert not (tmp_path / "run").exists()


def test_an_option_that_a_checkpoint_would_overrule_is_refused(
    tagger, parser, treebank, tmp_path, capsys
):
    assert "--model.beta is 0.001" in refusal(
        capsys, "test", "--ckpt_path", parser, "--model.beta=0.5"
    )
    assert "fit no others" in refusal(capsys, "test", "--ckpt_path", parser, "--data.layer=0")
    assert "split_seed" in refusal(capsys, "validate", "--ckpt_path", tagger, "--data.split_seed=2")
    resume = ["fit", "--ckpt_path", tagger / "last.ckpt"]
    assert "--init_from" in refusal(capsys, *resume, "--model.learning_rate=0.1")
    assert "not what this run began with" in refusal(
        capsys, *resume, "--data.treebank", treebank / "toy-ud-dev.conllu"
    )
    assert "weights only" in refusal(capsys, "fit", "--ckpt_path", tagger / "best.ckpt")
    assert "do not fit" in refusal(
        capsys, "fit", "--init_from", tagger, "--model.forward_units=8", "--run_dir", tmp_path
    )


def test_a_repeated_analysis_leaves_no_stale_figure_and_a_finished_run_is_left_alone(
    tagger, tmp_path
):
    run = shutil.copytree(tagger, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    udlens("validate", "--ckpt_path", run, "--run_dir", run, "--config=pdi", "--pdi.min_count=200")
    figures = summary(run)
    assert [key for key in figures if key.startswith("pdi/")] == ["pdi/word_types"]
    udlens("fit", "--ckpt_path", run / "last.ckpt")
    assert summary(run) == figures


@pytest.mark.parametrize("limit", ["--trainer.max_steps=25", "--trainer.check_val_every_n_epoch=5"])
def test_the_last_weights_are_always_validated(train, limit):
    run = train("last", *TINY_TAGGER, "--pdi.enabled=false", limit, epochs=2)
    assert (
        summary(run)["best_epoch"] == 2 and summary(run)["val/upos"] == history(run)[-1]["val/upos"]
    )


def test_other_weights_on_a_new_alphabet_get_a_warning(train, tagger, capsys):
    train("new", f"--init_from={tagger}", f"--data.treebank={INPUTS / 'clean.conllu'}", epochs=1)
    assert "keeps its vocabularies, which lack" in capsys.readouterr().err
