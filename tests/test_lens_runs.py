"""The lens as an ordinary run: its folder, W&B, resuming, two processes and a plain Trainer."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from forks import two_tasks
from helpers import INPUTS, TINY_BERT, refusal, summary, udlens, wandb_records, write_conllu
from lightning import Callback, Trainer

from callbacks.lens import Lens
from datamodules import LensDataModule
from lightning_modules import LensModule
from udlens.lens import UnitSettings, compare, probe
from udlens.storage.checkpoint import read_checkpoint
from udlens.treebank.generated import Language

OPTIONS = [
    "--config=lens",
    "--model.targets=[misc:Coin, tree]",
    "--model.dropout=0",
    "--model.rank=8",
    "--data.layers=[1, 2, 3]",
    "--data.max_words=1500",
    "--data.max_dev_words=500",
    "--data.batch_words=100",
    "--lens.permutations=500",
    "--trainer.max_epochs=2",
]


class Interrupt(Callback):
    armed = True

    def on_train_batch_start(self, trainer, *_):
        if Interrupt.armed and trainer.current_epoch == 1:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def fit(coins):
    return [
        "fit",
        *OPTIONS,
        f"--data.treebank={coins}",
        f"--data.embeddings=planted.Planted={coins}",
    ]


@pytest.fixture(scope="module")
def run(fit, once):
    return once("lens", lambda folder: udlens(*fit, f"--run_dir={folder}", "--wandb.mode=offline"))


def table(run, name):
    return pd.read_csv(run / "tables" / f"{name}.csv")


def test_a_run_finds_the_planted_layers_and_reports_them(run, tmp_path):
    results, layers = summary(run), table(run, "layers").set_index(["target", "layer"])
    assert [results[f"val/best_layer/{target}"] for target in ("misc:Coin", "tree")] == [2, 3]
    assert results["val/las"] == pytest.approx(layers.score["tree", 3])
    assert results["test/misc:Coin"] > 0.85 and results["test/information/misc:Coin"] > 0.3
    assert 450 < results["val/words"] <= 500
    counts = table(run, "val_sentences").sum()
    assert counts["las"] / counts["words"] == pytest.approx(results["val/las"])
    assert table(run, "units").loc[0, ["layer", "unit"]].tolist() == [2, 5]
    info = json.loads((run / "run.json").read_text())
    assert (info["task"], info["score"], info["finished"]) == ("lens", "misc:Coin", True)
    logged = json.dumps(wandb_records(run))
    for key in ("tables/layers", "figures/layers", "score_by_layer/tree"):
        assert key in logged
    assert "figures/top_units" not in logged  # which shows words of the corpus
    udlens("report", run, "--output", tmp_path / "report.html")
    assert "Lens runs" in (tmp_path / "report.html").read_text()


def test_a_stopped_run_resumes_to_the_same_weights(run, fit, tmp_path, monkeypatch):
    from udlens_cli.main import main

    options = [f"--run_dir={tmp_path}", f"--trainer.callbacks+={__name__}.Interrupt"]
    assert main([*fit, *options, "--lens.enabled=false"]) == 130
    monkeypatch.setattr(Interrupt, "armed", False)
    udlens("fit", f"--ckpt_path={tmp_path}")
    torch.testing.assert_close(read_checkpoint(tmp_path).weights, read_checkpoint(run).weights)


def test_two_processes_give_the_same_table(run, fit, tmp_path):
    options = [f"--run_dir={tmp_path / 'two'}", "--trainer.devices=2", "--lens.units=false"]
    two_tasks(*fit, *options)
    pd.testing.assert_frame_equal(
        table(tmp_path / "two", "layers"), table(run, "layers"), atol=0.01
    )


def test_trained_probes_load_with_their_layers_and_do_not_predict(run, coins, tmp_path, capsys):
    trainer = Trainer(logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    data = LensDataModule(str(coins), max_words=1500, max_dev_words=500)
    (results,) = trainer.test(LensModule.load_from_checkpoint(run), datamodule=data, verbose=False)
    assert results == pytest.approx({key: summary(run)[key] for key in results})
    other = ["validate", f"--ckpt_path={run}", "--data.layers=[2]"]
    assert "--data.layers [1, 2, 3]; keep it" in refusal(capsys, *other)
    assert "annotates nothing" in refusal(capsys, "predict", run, "--input", coins / "dev.conllu")


@pytest.mark.brief
def test_a_plain_trainer_on_a_tagger_with_unequal_layers(train, treebank, tmp_path):
    small = ["--model.forward_units=6", "--model.backward_units=4", "--model.word_units=8"]
    tagger = train("unequal", "--config=tagger", "--pdi.enabled=false", *small, epochs=1)
    data = LensDataModule(str(treebank), str(tagger), control=True, max_words=1500, batch_words=200)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(max_epochs=1, callbacks=[Lens()], default_root_dir=tmp_path, **options)
    trainer.fit(LensModule(["upos"]), datamodule=data)
    assert table(tmp_path, "units").groupby("layer").size().tolist() == [10, 16, 16]
    layers = table(tmp_path, "layers")
    assert (layers.information > 0).all() and (layers.score != layers.control_score).any()


@pytest.mark.brief
def test_the_notebook_gives_the_commands_tables(coins, tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path / "cache"))  # only the command has to fill it
    options = {"layers": [0, 2], "control": True, "max_words": 1200, "max_dev_words": 2500}
    options["max_test_words"] = 200
    udlens(
        "fit",
        "--config=lens",
        f"--data.treebank={coins}",
        f"--data.embeddings={TINY_BERT}",
        *(f"--data.{name}={json.dumps(value)}" for name, value in options.items()),
        "--lens.permutations=100",
        "--seed_everything=7",
        f"--run_dir={tmp_path / 'run'}",
    )
    found = probe(TINY_BERT, coins, seed=7, pdi=UnitSettings(permutations=100), **options)
    tables = {"layers": found.layers, "units": found.units, "unit_ablation": found.ablation}
    tables |= {n: getattr(found, n) for n in ("test_layers", "test_relations", "unit_counts")}
    assert (compare(found, tmp_path / "run").difference == 0).all()
    for name, frame in tables.items():
        assert len(frame) > 1
        pd.testing.assert_frame_equal(table(tmp_path / "run", name), frame, rtol=0, atol=1e-12)
    other = probe(TINY_BERT, coins, ["tree"], seed=np.int64(8), **options).layers
    assert not other.loss.isin(found.layers.loss).any()


TINY_LENS = ["fit", "--config=lens", f"--data.embeddings={TINY_BERT}", "--model.tuning_words=0"]


@pytest.mark.parametrize(
    "rate, steps, cause", [(1e30, -1, "NaN"), (1e30, 1, "NaN"), (1e6, 1, "have diverged")]
)
def test_probes_that_diverge_even_at_the_last_step_are_refused(
    rate, steps, cause, tmp_path, capsys
):
    options = (
        f"--model.learning_rate={rate}",
        f"--trainer.max_steps={steps}",
        f"--run_dir={tmp_path}",
    )
    message = refusal(capsys, *TINY_LENS, f"--data.treebank={INPUTS}/treebanks/plain", *options)
    assert cause in message and not (tmp_path / "tables/layers.csv").exists()


def test_one_dev_sentence_gives_no_interval_of_zero_width(tmp_path, capsys):
    for split, count in (("train", 20), ("dev", 1)):
        write_conllu(tmp_path / f"x-{split}.conllu", Language().sample(split, count))
    run = tmp_path / "run"
    udlens(*TINY_LENS, "--lens.enabled=false", "--data.treebank", tmp_path, "--run_dir", run)
    assert "too few for an interval" in capsys.readouterr().err
    layers = table(run, "layers")
    assert (layers.score_high - layers.score_low > 0.7).all()
    assert layers.filter(regex="(information|beyond_word)_(low|high)").isna().all(axis=None)
    udlens("report", run, "--output", tmp_path / "page.html")
