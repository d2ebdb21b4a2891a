"""`--dictionary` in the commands, and under a plain Trainer."""

import json

import lightning
import pandas as pd
import planted_features as planted
import pytest
from helpers import refusal, summary, udlens, write_conllu
from planted_features import signs

from datamodules import DictionaryDataModule
from lightning_modules import DictionaryModule
from udlens.features.study import FeatureStudy
from udlens.lens import load_dictionary
from udlens_cli.main import main

PROBE = ["probe", "model", "--treebank", "bank", "--max_words=600", "--model.permutations=20"]


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    for part in planted.model():
        part.save_pretrained(tmp_path / "model")
    for split in ("train", "dev"):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", getattr(planted.treebank(), split))
    monkeypatch.chdir(tmp_path)


def test_several_by_any_path_are_resumed_and_run_again_from_elsewhere(
    tmp_path, monkeypatch, capsys
):
    signs().save(tmp_path / "one, [0]")
    signs().save(tmp_path / "store/x1", "blocks.1.hook_resid_post")
    (tmp_path / "link").symlink_to("store/x1")
    run, done, own = tmp_path / "run", [], FeatureStudy.run

    def stopping(study, job):
        done.append(job)
        if done == [0, 1]:
            raise KeyboardInterrupt
        return own(study, job)

    monkeypatch.setattr(FeatureStudy, "run", stopping)
    assert main([*PROBE, "--dictionary", "link", "one, [0]", "--run_dir", str(run)])
    monkeypatch.chdir("bank")
    resume = ["fit", "--ckpt_path", run / "last.ckpt"]
    signs(more=1).save(tmp_path / "one, [0]")
    assert "the dictionary has changed" in refusal(capsys, *resume)
    signs().save(tmp_path / "one, [0]")
    udlens(*resume)
    assert done == [0, 1, 1]
    assert pd.read_csv(run / "tables/dictionary.csv").dictionary.tolist() == ["one, [0]", "link"]
    udlens("fit", "--config", run / "config.yaml", "--run_dir", tmp_path / "again")
    assert summary(tmp_path / "again") == summary(run)


def test_a_stream_is_the_dictionary_s_site_or_is_refused(tmp_path, capsys):
    signs(8).save(tmp_path / "units", "blocks.1.mlp.hook_post")
    signs().save(tmp_path / "layer")
    command = [*PROBE, "--stream", "feed_forward", "--run_dir", "run", "--dictionary"]
    assert "no dictionary for the feed_forward site" in refusal(capsys, *command, "layer")
    assert "no effect" in refusal(capsys, *command, "layer", "--dictionary_site", "residual")
    udlens(*command, "units")
    assert pd.read_csv("run/tables/dictionary.csv").site.tolist() == ["feed_forward"]


@pytest.mark.parametrize("command", ["probe", "circuit"])
def test_the_help_names_what_a_dictionary_may_need(command, capsys):
    with pytest.raises(SystemExit):
        udlens(command, "--help")
    assert "--dictionary_centre true" in capsys.readouterr().out
    assert "give --dictionary too" in refusal(capsys, command, *PROBE[1:4], "--dictionary_scale=2")


def test_a_plain_trainer_logs_an_object_by_name():
    module = DictionaryModule(dictionary=load_dictionary(signs(), layer=0), permutations=20)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    trainer.validate(module, DictionaryDataModule("bank", embeddings="model", max_words=600))
    assert module.results["dictionary/variance_explained/0"] == pytest.approx(1)
    assert json.loads(json.dumps(module.hparams))["dictionary"] == ["Dictionary"]
