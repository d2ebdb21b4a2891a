"""H(Y) is fitted beside training, and no figure shows whether it was."""

import multiprocessing
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from filelock import FileLock
from forks import two_tasks
from helpers import SMALL_PARSER, SMALL_TAGS, refusal, udlens
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from callbacks import Analysis
from datamodules import ParserDataModule
from lightning_modules import ParserModule, backlog
from udlens.bottleneck import GoldPOS
from udlens.entropy import beside, classifier, label_model, tree_model
from udlens.heads import TreeHead
from udlens.treebank import Treebank
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary
from udlens_cli.sweeps import workers

TRAIN = Language().sample("train", 30)
VOCABULARY = Vocabulary.of(TRAIN)
FORTY = "generated:isolating:sentences=40"


def fittings():
    labels = [[len(form) for form in sentence.forms] for sentence in TRAIN]
    return [tree_model(TRAIN, VOCABULARY.relations).fitting, label_model(labels).fitting]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_a_process_fits_the_very_same_weights(tmp_path, monkeypatch):
    here = fittings()
    for fitting in here:
        fitting.classifier()
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    monkeypatch.setattr(beside, "WORDS_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(classifier, "fit", lambda *_: pytest.fail("this process fitted"))
    files = [fitting.file for fitting in fittings()]
    beside.fit_beside(fittings(), cores=1)
    assert beside.under_way(files)
    wait_until(lambda: not beside.under_way(files))
    assert [file.read_bytes() for file in files] == [fitting.file.read_bytes() for fitting in here]


@pytest.mark.parametrize(
    "cores, worth, cached, started",
    [(2, 1, False, True), (1, 1, False, False), (2, 20_000, False, False), (2, 1, True, False)],
)
def test_a_process_needs_a_spare_core_and_enough_to_do(
    cores, worth, cached, started, tmp_path, monkeypatch
):
    begun, heads, treebanks = [], [TreeHead.of(VOCABULARY)], [Treebank("toy", "", TRAIN, TRAIN)]
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    monkeypatch.setattr(beside, "WORDS_WORTH_A_PROCESS", worth)
    monkeypatch.setattr(beside, "_start", begun.append)
    monkeypatch.setattr(backlog, "usable_cores", lambda: cores)
    monkeypatch.setattr(backlog.torch, "get_num_threads", lambda: 1)
    for fitting in backlog.blind_fittings(heads, treebanks) if cached else ():
        fitting.classifier()
    backlog.Backlog().begin(Trainer(accelerator="cpu", logger=False), heads, treebanks)
    assert [len(share) for share in begun] == ([2] if started else [])  # train, and its quarter


def _begin_and_stay(number_file):
    beside.WORDS_WORTH_A_PROCESS = 1
    beside.fit_beside(fittings()[:1], cores=1)
    (process,) = beside._started.values()
    number_file.write_text(f"{process.pid}\n")
    multiprocessing.parent_process().join()


def _is_running(number):
    try:
        return "zombie" not in Path(f"/proc/{number}/status").read_text()
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads /proc")
def test_the_process_ends_with_a_trial_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("UDLENS_CACHE", str(tmp_path))
    entry, number_file = fittings()[0].file.parent, tmp_path / "number"
    with FileLock(f"{entry}.lock"):  # so that it cannot end by finishing
        options = {"environment": dict(os.environ), "output": tmp_path / "output"}
        trial = workers.start(_begin_and_stay, number_file, **options)
        wait_until(lambda: number_file.exists() and number_file.read_text().endswith("\n"))
        number = int(number_file.read_text())
        assert _is_running(number)
        os.kill(trial.pid, signal.SIGKILL)
        wait_until(lambda: not _is_running(number))


class UsersAnalysis(Analysis):
    def analyse(self, module, data, reporter):
        reporter.summarise({"mine": module.results["val/i_yt"]})


@pytest.mark.parametrize(
    "callback, waits",
    [
        (EarlyStopping("val/las"), False),
        (UsersAnalysis(), False),
        (EarlyStopping("val/i_yt"), True),
        (ModelCheckpoint(filename="{val/h_y_given_t:.2f}"), True),
        (LambdaCallback(on_train_epoch_end=lambda *_: None), True),
    ],
)
def test_a_validation_waits_if_anything_may_read_the_figures(callback, waits, monkeypatch):
    monkeypatch.setattr(beside, "under_way", lambda files: True)
    trainer = SimpleNamespace(callbacks=[callback], lightning_module=ParserModule())
    trainer.should_stop, trainer.strategy = False, Trainer(accelerator="cpu", logger=False).strategy
    assert backlog.Backlog().goes_on_without(trainer) != waits


@pytest.mark.brief
@pytest.mark.parametrize("recipe", ["vib-discrete", "vib-curve"])
def test_a_run_ends_the_same_whenever_the_fit_ends(
    recipe, on_tagger, tmp_path, monkeypatch, capsys
):
    fit = ["fit", f"--config={recipe}", *on_tagger, *SMALL_TAGS, "--trainer.max_epochs=3"]
    fit += [f"--data.treebank={FORTY}", "--inspection.enabled=false"]
    if recipe == "vib-curve":
        fit += ["--trainer.check_val_every_n_epoch=2", "--curve.points=2"]
    early, late = tmp_path / "early", tmp_path / "late"
    udlens(*fit, "--run_dir", early)

    def fail_in_the_last_epoch(module):
        if module.current_epoch == 2:
            raise OSError(12, "Cannot allocate memory")
        usual(module)

    usual = ParserModule.on_train_epoch_start
    monkeypatch.setattr(beside, "under_way", lambda files: True)
    with monkeypatch.context() as patch:
        patch.setattr(ParserModule, "on_train_epoch_start", fail_in_the_last_epoch)
        refusal(capsys, *fit, "--run_dir", late)
    columns = pd.read_csv(late / "metrics.csv").columns
    assert "val/las" in columns
    assert not columns.str.contains("i_yt|h_y").any()

    udlens("fit", "--ckpt_path", late)
    assert "val/i_yt" in pd.read_csv(late / "metrics.csv").columns
    for file in [early / "metrics.csv", early / "summary.json", *early.glob("tables/*")]:
        assert (late / file.relative_to(early)).read_text() == file.read_text()


@pytest.mark.brief
def test_a_plain_trainer_that_stops_early_gets_every_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(beside, "under_way", lambda files: True)
    module, logger = ParserModule(GoldPOS(8), lstm_units=8, lstm_layers=1), CSVLogger(tmp_path)
    never_better = EarlyStopping("val/las", min_delta=1, patience=1, mode="max")
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "log_every_n_steps": 1}
    trainer = Trainer(
        accelerator="cpu", max_epochs=9, callbacks=never_better, logger=logger, **quiet
    )
    trainer.fit(module, ParserDataModule(FORTY))
    rows = pd.read_csv(Path(logger.log_dir, "metrics.csv"))
    scored, late = (rows.dropna(subset=key) for key in ("val/las", "val/h_y_given_t"))
    assert late.index.min() > scored.index.max()
    assert late[["epoch", "step"]].values.tolist() == scored[["epoch", "step"]].values.tolist()
    assert late["val/h_y_given_t"].tolist() == pytest.approx(scored["val/objective"].tolist())
    assert trainer.callback_metrics["val/i_yt"] == module.results["val/i_yt"]


def test_two_processes_agree_to_go_on_without_it(tmp_path):
    fit = ["fit", "--config=gold-pos", *SMALL_PARSER, f"--data.treebank={FORTY}"]
    fit += ["--trainer.max_epochs=2", "--trainer.devices=2", "--trainer.accelerator=cpu"]
    first, _ = two_tasks(
        *fit, "--trainer.callbacks+=spies.StillFitting", "--run_dir", tmp_path / "r"
    )
    epochs = [line for line in first.splitlines() if line.startswith("Epoch")]
    assert ["val/i_yt" in line for line in epochs] == [False, True]
    assert pd.read_csv(tmp_path / "r/metrics.csv")["val/i_yt"].notna().tolist() == [True, True]
