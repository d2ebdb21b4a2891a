"""Lightning's own options, loggers and callbacks on the command line."""

import json

import pytest
from helpers import TINY_TAGGER, refusal, summary
from lightning import Callback
from lightning.pytorch.loggers import WandbLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from udlens.storage.runs import RunFolder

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
