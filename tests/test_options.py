"""Lightning's own options, loggers and callbacks on the command line."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pytest
from helpers import TINY_BERT, TINY_TAGGER, refusal, summary
from lightning import Callback
from lightning.pytorch.loggers import WandbLogger

from udlens._util.errors import UdlensError
from udlens._util.lists import listed
from udlens.storage.runs import RunFolder
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.parsing import ArgumentParser, parse
from udlens_cli.training.request import Request

QUICK = [*TINY_TAGGER, "--pdi.enabled=false", "--data.batch_words=400"]


def by_path(option, path, **arguments):
    return f"--trainer.{option}=" + json.dumps({"class_path": path, "init_args": arguments})


def column(run, key, beside="val/upos"):
    return [float(row[key]) for row in RunFolder(run).table("metrics.csv") if row[beside]]


class Witness(Callback):
    validations, seen = [], {}

    def on_validation_end(self, trainer, pl_module):
        if trainer.state.fn == "fit":
            self.validations.append(trainer.global_step)

    def on_test_end(self, trainer, pl_module):
        self.seen["wandb"] = any(isinstance(x, WandbLogger) for x in trainer.loggers)
        self.seen["test/upos"] = trainer.callback_metrics["test/upos"].item()


def test_another_logger_gets_curves_and_figures_and_callbacks_see_the_test(train, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = by_path("logger", "TensorBoardLogger", save_dir=str(tmp_path))
    monitor = by_path("callbacks+", "LearningRateMonitor", logging_interval="epoch")
    run = train("board", *TINY_TAGGER, board, monitor, "--trainer.callbacks+=test_options.Witness")
    events = EventAccumulator(str(tmp_path / "lightning_logs/version_0")).Reload()
    assert [e.value for e in events.Scalars("train/loss")] == pytest.approx(
        column(run, "train/loss")
    )
    assert {"pdi/mass", "lr-AdamW", "test/upos"} <= set(events.Tags()["scalars"])
    assert "figures/pdi" in events.Tags()["images"]
    assert len(column(run, "lr-AdamW", beside="lr-AdamW")) == 3
    assert Witness.seen == {"wandb": True, "test/upos": summary(run)["test/upos"]}


@pytest.mark.parametrize("interval", [3, 0.5, 9])
def test_each_validation_has_a_row_with_its_own_step(train, interval):
    Witness.validations.clear()
    witness = "--trainer.callbacks=test_options.Witness"
    run = train("steps", *QUICK, f"--trainer.val_check_interval={interval}", witness)
    assert column(run, "step") == Witness.validations and len(Witness.validations) > 2
    assert not isinstance(interval, int) or Witness.validations[:2] == [interval, 2 * interval]


@pytest.mark.parametrize("option", ["limit_train_batches=0.3", "overfit_batches=2"])
def test_the_schedule_ends_with_a_shortened_run(train, option):
    run = train("short", *QUICK, f"--trainer.{option}", epochs=2)
    assert column(run, "train/learning_rate")[-1] == 0
    assert summary(run)["val/words"] > 400


def test_early_stopping_ends_a_run_on_its_best_checkpoint(train):
    stop = by_path("callbacks", "EarlyStopping", monitor="train/loss", min_delta=1e6, patience=1)
    run = train("stopped", *QUICK, stop, epochs=9)
    assert column(run, "epoch") == [1, 2] and "test/upos" in summary(run)


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--trainer.max_epochs=-1", "--trainer.max_time=00:00:01:00"], "no set length"),
        (["--trainer.limit_train_batches=0.001"], "leaves none"),
        (["--trainer.limit_val_batches=0.1"], "leaves none"),
        (["--trainer.strategy=ddp_spawn"], "strategy ddp"),
    ],
)
def test_what_cannot_work_is_refused_before_training(options, cause, treebank, tmp_path, capsys):
    fit = ["fit", *QUICK, "--data.treebank", treebank, "--run_dir", tmp_path / "run"]
    assert cause in refusal(capsys, *fit, *options)
    assert not (tmp_path / "run" / "last.ckpt").exists()


def test_a_monitor_that_is_never_logged_gets_the_keys_that_are(treebank, tmp_path, capsys):
    stop = by_path("callbacks", "EarlyStopping", monitor="val/las")
    fit = ["fit", *QUICK, "--data.treebank", treebank, "--run_dir", tmp_path]
    assert "val/upos" in refusal(capsys, *fit, stop)


def parsed(recipe, *options):
    given = ["--config", recipe, "--data.treebank=generated:isolating", *options]
    return UdlensCLI(Request.parse("fit", [*given, f"--data.embeddings={TINY_BERT}"]), build=False)


def test_a_list_may_be_written_with_commas_or_as_its_one_item(tmp_path):
    lens = parsed(
        "lens", "--data.layers", "0,1", "--model.targets=upos", "--wandb.tags", "2024, no"
    )
    assert lens.datamodule.subject.layers == [0, 1] and lens.model.score_names == ["upos"]
    assert lens.settings["wandb"]["tags"] == ["2024", "no"]
    treebanks = "--data.treebank=generated:isolating,generated:prefixing-fusional"
    curve = parsed(
        "vib-curve", "--model.bottleneck.rates=1,4", "--model.targets=upos,tree", treebanks
    )
    assert curve.settings["model"]["bottleneck"]["init_args"]["rates"] == [1, 4]
    assert curve.model.score_names[:2] == ["upos", "las"] and len(curve.datamodule.parts) == 2
    (tmp_path / "a,b").touch()
    assert listed([tmp_path / "a,b", "c,d"]) == [str(tmp_path / "a,b"), "c", "d"]


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--data.layer 0-3", "has '0-3' where a whole number is due. Write a list as one argument"),
        ("--data.layer 0 1", "1 belongs to no option. Write a list"),
        ("--data.layer [0, 1]", "Write a list as one argument"),
        ("--data.bands 0,1", "Write a list of lists"),
        ("--model.dropout 0,1", "--model.dropout has '0,1' where a number is due"),
        ("--model.bottleneck.size x", "--model.bottleneck.size has 'x' where a whole number"),
        ("--model.bottleneck.sizes 3", "'sizes' is not accepted"),
        ("--data.layer [0,x]", "--data.layer has 'x' where a whole number is due"),
        ("--model.schedule linear", "has 'linear' where one of ['one-cycle', 'constant'] is due"),
        ("--model.bottleneck no.such.Class", "cannot be 'no.such.Class': No module named 'no'"),
        ("--trainer.callbacks no.such.Class", "cannot be 'no.such.Class': No module named 'no'"),
        (
            "--trainer.callbacks+=EarlyStopping --trainer.callbacks.patience=x",
            "--trainer.callbacks.patience has 'x' where a whole number is due",
        ),
        ("--model=3", "--model has '3' where its options are due"),
        ("--model={dropout:[}", "--model is not valid YAML"),
        ("--model.dropout 0", "give --data.treebank"),
    ],
)
def test_a_value_of_the_wrong_type_is_explained_in_plain_words(options, cause, capsys):
    message = refusal(capsys, "fit", "--config=vib-continuous", *options.split())
    assert cause in message and "Union" not in message and "<class" not in message


@pytest.mark.parametrize(
    "config, cause",
    [
        ("model: {dropout: x}", "--model.dropout has 'x' where a number is due"),
        ("model: 3", "own.yaml, --model has '3' where its options are due"),
        ("model:\nbase_epochs: 3", "own.yaml, --model has nothing where its options are due"),
        ("data: {layer: [0, x]}", "--data.layer has 'x' where a whole number is due"),
        ("model: {bottleneck: {init_args: {size: x}}}", "--model.bottleneck.size has 'x' where"),
        (
            "trainer: {callbacks: {class_path: EarlyStopping, init_args: {patience: x}}}",
            "--trainer.callbacks.patience has 'x' where a whole number is due",
        ),
    ],
)
def test_so_is_one_in_a_file(config, cause, tmp_path, capsys):
    (tmp_path / "own.yaml").write_text(config)
    configs = ["--config=vib-continuous", "--config", tmp_path / "own.yaml"]
    assert cause in refusal(capsys, "fit", *configs)


@dataclass(frozen=True)
class Settings:
    names: Sequence[str] | None = None
    layers: Sequence[int] = ()
    kind: Literal["mean", "zero"] = "mean"


def test_the_fields_of_a_dataclass_are_read_like_other_options():
    parser = ArgumentParser()
    parser.add_class_arguments(Settings, "model")
    found = parse(parser, ["--model.names=2.0", "--model.layers=7.0"]).model
    assert (found.names, found.layers) == (["2.0"], [7])
    assert parse(parser, ["--model.names=None"]).model.names is None
    with pytest.raises(UdlensError, match="--model.kind has 'max' where one of"):
        parse(parser, ["--model.kind=max"])
