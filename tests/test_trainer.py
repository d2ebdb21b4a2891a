"""Modules, DataModules and callbacks under a user's own Trainer."""

import csv
import json
from pathlib import Path

import pytest
import torch
import wandb
from forks import two_tasks
from helpers import summary, udlens
from lightning import Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from callbacks.annealing import Annealing
from callbacks.checkpoints import Checkpoints
from callbacks.hierarchy import Hierarchy
from callbacks.information_plane import InformationPlane
from callbacks.maps import Maps
from callbacks.pdi import PDI
from callbacks.probes import Probes
from callbacks.reporter import Reporter, WandbOptions
from datamodules import ParserDataModule, TaggerDataModule
from lightning_modules import ParserModule, TaggerModule
from udlens import UdlensError, load
from udlens.bottleneck import Categorical, Clusters, Gaussian, GoldPOS
from udlens.storage.runs import RunFolder
from udlens.treebank.sentence import HEAD

TINY = "generated:suffixing-agglutinative:sentences=100"
SIZES = {"lstm_units": 16, "lstm_layers": 1, "arc_size": 16, "label_size": 8}


def plain(folder, *callbacks, **options):
    defaults = {"max_epochs": 2, "logger": CSVLogger(folder), "enable_progress_bar": False}
    return Trainer(
        callbacks=list(callbacks),
        default_root_dir=folder,
        enable_model_summary=False,
        **defaults | options,
    )


def small_tagger():
    return TaggerModule(forward_units=16, backward_units=16, character_size=16, word_units=16)


def small_parser(bottleneck=None, **options):
    return ParserModule(bottleneck or Gaussian(8, 16), learning_rate=0.01, **SIZES, **options)


def logged(trainer):
    with (Path(trainer.logger.log_dir) / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


ALONE = {
    "pdi": (lambda: PDI(min_count=1, permutations=50), "pdi/untrained_mass", "pdi"),
    "probes": (Probes, "probe/upos_retained", "probes"),
    "maps": (lambda: Maps(("tsne",), 20), "val/las", "map_tsne_token"),
    "plane": (InformationPlane, "val/i_yt", "information_plane"),
    "hierarchy": (Hierarchy, "anneal/k", "hierarchy"),
    "anneal": (lambda: Annealing(beta_min=0.8, max_round_epochs=1), "anneal/splits", "annealing"),
}


@pytest.mark.figures
@pytest.mark.parametrize("name", ALONE)
@pytest.mark.brief
def test_each_callback_works_alone_and_the_result_loads(name, tagger, tmp_path):
    make, key, figure = ALONE[name]
    if name == "pdi":
        module, data, score = small_tagger(), TaggerDataModule(TINY), "val/upos"
    else:
        module = small_parser(Clusters(4, 16) if name in ("hierarchy", "anneal") else None)
        data, score = ParserDataModule(TINY, tagger), "val/las"
    saver = ModelCheckpoint(monitor=score, mode="max")
    trainer = plain(tmp_path, make(), saver, max_epochs=-1 if name == "anneal" else 2)
    trainer.fit(module, datamodule=data)
    keys = {key for row in logged(trainer) for key in row}
    assert {key, score, "train/loss"} <= keys
    assert (Path(trainer.logger.log_dir) / "figures" / f"{figure}.png").exists()
    loaded = type(module).load_from_checkpoint(saver.best_model_path)
    assert loaded.hparams == module.hparams
    (again,) = plain(tmp_path).validate(loaded, datamodule=data, verbose=False)
    assert again[score] == saver.best_model_score


@pytest.mark.parametrize("task", ["tagger", "parser"])
@pytest.mark.brief
def test_the_commands_take_a_plain_checkpoint(task, tagger, tmp_path):
    module = small_tagger() if task == "tagger" else small_parser(Categorical(8, 16))
    data = TaggerDataModule(TINY) if task == "tagger" else ParserDataModule(TINY, tagger)
    trainer = plain(tmp_path, EMAWeightAveraging(decay=0.7))
    trainer.fit(module, datamodule=data)
    path = trainer.checkpoint_callback.best_model_path
    (ours,) = trainer.test(module, datamodule=data, verbose=False)
    udlens("test", "--ckpt_path", path, "--run_dir", tmp_path / "test")
    key = "test/upos" if task == "tagger" else "test/las"
    assert summary(tmp_path / "test")[key] == ours[key]
    predicted = [s for batch in trainer.predict(module, datamodule=data) for s in batch]
    for model in (load(path), module.to_model()):
        assert predicted == [sentence.to_conllu() for sentence in model.stream(data.treebank.test)]


@pytest.mark.brief
def test_one_datamodule_and_one_analysis_serve_several_modules(tagger, discrete, tmp_path):
    data, probes, kept = ParserDataModule(TINY, tagger), Probes(), []
    elsewhere = ParserModule.load_from_checkpoint(discrete)
    labeller = ParserModule(Gaussian(8, 16), learning_rate=0.01, lstm_units=16, targets=["upos"])
    for module in (small_parser(GoldPOS(8)), elsewhere, labeller):
        trainer = plain(tmp_path, probes, max_epochs=1)
        trainer.fit(module, datamodule=data)
        kept.append(trainer.callback_metrics["probe/upos_retained"].item())
        assert data.vocabulary is module.network.vocabulary
    assert kept[0] > 0.9 and len(set(kept)) == 3
    assert elsewhere.network.vocabulary == load(discrete).network.vocabulary


def test_a_checkpoint_brings_its_own_vocabularies(tagger, tmp_path):
    other = "generated:isolating:sentences=100"
    fresh = TaggerModule(character_size=16)
    (ours,) = plain(tmp_path).test(
        fresh, datamodule=TaggerDataModule(other), ckpt_path=tagger / "best.ckpt", verbose=False
    )
    udlens("test", "--ckpt_path", tagger, "--data.treebank", other, "--run_dir", tmp_path / "cli")
    assert ours == summary(tmp_path / "cli")


def test_a_reporter_makes_a_run_folder_and_leaves_the_users_wandb_run_open(tmp_path):
    reporter = Reporter(tmp_path / "run", wandb=WandbOptions(mode="offline"))
    module, data = small_tagger(), TaggerDataModule(TINY)
    with wandb.init(mode="offline", dir=tmp_path) as own:
        trainer = plain(tmp_path, reporter, Checkpoints(), logger=False)
        trainer.fit(module, datamodule=data)
        trainer.test(module, datamodule=data, verbose=False)
        assert wandb.run is own and own.summary["test/upos"] == module.results["test/upos"]
    run = RunFolder(tmp_path / "run")
    assert run.info["finished"] and run.summary["test/upos"] == module.results["test/upos"]
    assert [row["epoch"] for row in run.table("metrics.csv")] == ["1", "2"]
    assert run.config["model"]["word_units"] == 16 and load(run.path).task == "tagger"


@pytest.mark.parametrize("key", ["train/loss", "val/upos", "pdi/mass"])
@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_early_stopping_reads_any_key(key, interval, tmp_path):
    stop = EarlyStopping(key, min_delta=1e6, patience=1)
    analysis = PDI(min_count=1)
    analysis.after_fit = False
    trainer = plain(tmp_path, stop, analysis, max_epochs=5, val_check_interval=interval)
    trainer.fit(small_tagger(), datamodule=TaggerDataModule(TINY))
    assert trainer.current_epoch == 2 * interval


def test_overfit_batches_repeats_the_same_ones(tmp_path):
    seen = []

    class Watched(TaggerModule):
        def training_step(self, batch, batch_idx):
            seen.append(batch.sentence_ids)
            return super().training_step(batch, batch_idx)

    plain(tmp_path, overfit_batches=2).fit(Watched(), datamodule=TaggerDataModule(TINY))
    assert len(seen) == 4 and seen[:2] == seen[2:]


def test_a_limited_validation_is_a_random_sample(tmp_path):
    module, data = small_tagger(), TaggerDataModule("generated:isolating:sentences=4000")
    plain(tmp_path, limit_val_batches=1).validate(module, datamodule=data, verbose=False)
    words = module.by_sentence["words"]
    usual = sum(map(len, data.treebank.dev)) / len(data.treebank.dev)
    assert 0 < (words > 0).sum() < 400
    assert words[words > 0].mean() == pytest.approx(usual, rel=0.15)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"max_epochs": -1, "max_time": "00:00:01:00"}, "no set length"),
        ({"precision": "64-true"}, "float32"),
        ({"limit_train_batches": 0.01}, "leaves none"),
    ],
)
def test_a_trainer_that_would_train_wrongly_is_refused(options, cause, tmp_path):
    with pytest.raises(UdlensError, match=cause):
        plain(tmp_path, **options).fit(small_tagger(), datamodule=TaggerDataModule(TINY))


def test_an_endless_run_is_refused_before_its_embeddings_are_even_opened(tmp_path):
    module = small_parser(Categorical(8, 16), schedule="constant")
    with pytest.raises(UdlensError, match="temperature would never move"):
        plain(tmp_path, max_epochs=-1).fit(module, datamodule=ParserDataModule(TINY, "./none"))


SCRIPT = """
import json, sys
from lightning import Trainer
from datamodules import TaggerDataModule
from lightning_modules import TaggerModule

class Counting(TaggerModule):
    seen = []
    def training_step(self, batch, batch_idx):
        self.seen += batch.sentence_ids if batch.weight else []
        return super().training_step(batch, batch_idx)

module, data = Counting(character_size=8, word_units=16), TaggerDataModule(sys.argv[1])
trainer = Trainer(devices=2, strategy="ddp", accelerator="cpu", max_epochs=1, logger=False)
trainer.fit(module, datamodule=data)
(results,) = trainer.test(module, datamodule=data)
json.dump([module.seen, results], open(f"{trainer.global_rank}.json", "w"))
"""


def test_two_plain_processes_count_every_word_once(treebank, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    two_tasks(treebank, module="train")
    (first, results), (second, _) = (json.loads((tmp_path / f"{r}.json").read_text()) for r in "01")
    assert sorted(first + second) == list(range(300))
    (path,) = tmp_path.glob("checkpoints/*.ckpt")
    module, data = TaggerModule.load_from_checkpoint(path), TaggerDataModule(treebank)
    (alone,) = plain(tmp_path).test(module, datamodule=data, verbose=False)
    assert results == pytest.approx(alone, rel=1e-9)
    assert results["test/words"] == sum(len(s.column(HEAD)) for s in data.treebank.test)


def test_a_seed_repeats_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that it is put back
    weights = []
    for _ in range(2):
        seed_everything(3)
        plain(tmp_path, max_epochs=1).fit(
            module := small_tagger(), datamodule=TaggerDataModule(TINY)
        )
        weights.append(module.network.heads.output.weight)
    assert torch.equal(*weights)
