"""Every option acts, or is refused."""

import inspect
import shutil
from pathlib import Path

import pytest
import yaml
from agreeing import planted
from helpers import QUICK_TAGGER, TINY_BERT, refusal, summary, udlens, write_conllu
from lightning import Trainer
from released import record

from callbacks import Probes
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens import UdlensError
from udlens.storage.runs import RunFolder, flatten
from udlens.treebank.generated import Language
from udlens_cli import recipes
from udlens_cli.training.lightning_cli import UdlensCLI
from udlens_cli.training.request import Request
from udlens_cli.training.rules import rules

RELEASED = Path(record.__file__).parent / "format-2"
GENERATED = "--data.treebank=generated:isolating:sentences=60"
#: The options that act in every run that has them. Each of the others must have a rule.
ALWAYS = {
    "trainer": """
        accelerator strategy devices num_nodes plugins logger profiler enable_progress_bar
        enable_autolog_hparams deterministic benchmark inference_mode
    """,
    "data": """
        treebank pairs max_pairs phenomena min_distance min_attractors max_scored_length
        max_dev_words layers stream control
    """,
}
COMMANDS = {
    "tagger": f"fit --config=tagger {GENERATED}",
    "parser": f"fit --config=vib-continuous {GENERATED} --data.embeddings={RELEASED / 'tagger'}",
    "gold-pos": f"fit --config=gold-pos {GENERATED}",
    "lens": f"fit --config=lens {GENERATED} --data.embeddings={TINY_BERT}",
    "attention": f"fit --config=lens --data.stream=attention {GENERATED}",
    "dictionary": f"fit --config=lens --model.dictionary=sae {GENERATED}",
    "causal": f"fit --config=causal {GENERATED}",
    "mined": f"judge model {GENERATED}",
    "judge": "judge model --pairs pairs.csv",
    "edited": "intervene model --pairs pairs.csv",
    "circuit": "circuit model --pairs pairs.csv --levels edges",
    "validate": f"validate --ckpt_path={RELEASED / 'continuous'} {GENERATED}",
    "test": f"test --ckpt_path={RELEASED / 'tagger'} {GENERATED}",
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def checked(command):
    name, *arguments = command.split()
    cli = UdlensCLI(Request.parse(name, arguments), build=False)
    cli.refuse_idle_options()
    return cli


@pytest.mark.parametrize(
    "recipe",
    ["tagger", "iden", "lens", "lens --data.stream=attention", "causal", "circuit", "judge"],
)
def test_no_option_of_the_trainer_or_of_the_data_is_left_undecided(recipe):
    cli = checked(f"fit --config={recipe} {GENERATED}")
    assert set(cli.settings["trainer"]) == set(inspect.signature(Trainer).parameters)
    ruled = {option for rule in rules(cli) for option in rule.options}
    for section, always in ALWAYS.items():
        undecided = [name for name in cli.settings[section] if f"{section}.{name}" not in ruled]
        assert set(undecided) <= set(always.split())


@pytest.mark.parametrize(
    "command, option",
    [
        ("judge", "trainer.max_steps=5"),
        ("judge", "trainer.limit_val_batches=0"),
        ("judge", "trainer.precision=bf16-mixed"),
        ("judge", "data.max_words=10"),
        ("judge", "data.skip_faulty=true"),
        ("judge", "data.sample_seed=2"),
        ("judge", "data.num_workers=3"),
        ("judge", "scale_batch=true"),
        ("mined", "data.release=2.12"),
        ("causal", "trainer.max_time=00:00:01:00"),
        ("causal", "trainer.fast_dev_run=true"),
        ("causal", "model.methods=[means] model.das_steps=3"),
        ("causal", "model.silenced=[] model.stream=feed_forward"),
        ("edited", "model.ranking_words=500"),
        ("edited", "model.silenced=[0.1]"),
        ("edited", "data.max_words=10"),
        ("edited", "model.silenced=[] data.treebank=x"),
        ("edited", "methods=means model.das_steps=3"),
        ("circuit", "model.random_sets=5"),
        ("circuit", "data.treebank=x"),
        ("attention", "lens.units=false"),
        ("attention", "data.batch_words=50"),
        ("attention", "data.max_test_words=50"),
        ("attention", "trainer.max_epochs=2"),
        ("validate", "trainer.limit_val_batches=1"),
        ("validate", "trainer.max_epochs=77"),
        ("validate", "data.max_test_words=50"),
        ("validate", "hierarchy.enabled=true"),
        ("validate", "anneal.enabled=true"),
        ("test", "data.batch_words=77"),
        ("test", "trainer.limit_test_batches=1"),
        ("tagger", "trainer.barebones=true"),
        ("tagger", "trainer.enable_checkpointing=false"),
        ("tagger", "trainer.use_distributed_sampler=false"),
        ("tagger", "trainer.log_every_n_steps=1"),
        ("tagger", "trainer.max_epochs=9 trainer.min_epochs=3"),
        ("tagger", "trainer.max_epochs=2 trainer.max_time=01:00:00:00 trainer.min_epochs=3"),
        ("tagger", "trainer.gradient_clip_val=0 trainer.gradient_clip_algorithm=value"),
        ("tagger", "run_dir=here trainer.default_root_dir=there"),
        ("tagger", "data.batch_words=50 scale_batch=true"),
        ("tagger", "data.split_seed=2"),
        ("tagger", "data.base_url=mirror"),
        ("tagger", "data.sampling_temperature=1"),
        ("tagger", "pdi.enabled=false pdi.bins=4"),
        ("lens", "base_epochs=5"),
        ("lens", "data.language=ta"),
        ("lens", "lens.units=false lens.bins=3"),
        ("parser", "data.encoder_precision=bf16"),
        ("parser", "model.encoder_learning_rate=0.1"),
        ("parser", "languages.enabled=true"),
        ("parser", "maps.points=100"),
        ("gold-pos", "data.layer=3"),
    ],
)
def test_an_idle_option_is_refused_by_name(command, option, tmp_path, capsys):
    options = [f"--{own}" for own in option.split()]
    message = refusal(capsys, *COMMANDS[command].split(), *options)
    assert f"{options[-1].partition('=')[0]} would have no effect" in message
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command, config, option",
    [
        ("judge", {"trainer": {"max_steps": 5}}, "trainer.max_steps"),
        ("attention", {"model": {"rank": 4}}, "model.rank"),
        ("parser", {"probes": {"stemmer": "lemma"}}, "probes.stemmer"),
        ("parser", "hierarchy", "hierarchy.enabled"),
        ("causal", "weight-averaging", "trainer.callbacks"),
    ],
)
def test_so_is_one_in_a_config(command, config, option, capsys):
    if isinstance(config, dict):
        Path("own.yaml").write_text(yaml.safe_dump(config))
        config = "own.yaml"
    message = refusal(capsys, *COMMANDS[command].split(), f"--config={config}")
    assert f"--{option} would have no effect" in message


@pytest.mark.parametrize("recipe", recipes.names(recipes.RECIPES))
def test_each_recipe_goes_with_the_fragment_for_gpus(recipe):
    cli = checked(f"fit --config={recipe} --config=multi-gpu {GENERATED}")
    assert not cli.idle_sections()


def test_an_option_acts_where_its_condition_holds(tmp_path):
    write_conllu(tmp_path / "lone.conllu", Language("isolating").sample("train", 30))
    for split in ("train", "test"):
        write_conllu(tmp_path / f"bank/{split}.conllu", Language("isolating").sample(split, 30))
    for treebank in ("lone.conllu", "bank"):
        command = f"fit --config=tagger --data.treebank={treebank} --data.split_seed="
        first, second = (checked(command + seed).datamodule.fingerprints() for seed in "23")
        assert first["val"] != second["val"]
    overridden = checked(f"{COMMANDS['tagger']} --base_epochs=3 --trainer.max_epochs=2")
    assert overridden.settings["trainer"]["max_epochs"] == 2
    both = f"fit --config=circuit --data.pairs=pairs.csv {GENERATED} --model.random_sets=5"
    assert checked(both).settings["model"]["random_sets"] == 5


@pytest.mark.brief
def test_the_root_folder_gets_the_run_and_the_fewest_epochs_are_kept(tmp_path):
    quick = [option for option in QUICK_TAGGER if "max_epochs" not in option]
    options = ["--trainer.default_root_dir=root", "--base_epochs=1", "--trainer.min_epochs=4"]
    udlens("fit", *quick, *options)
    (run,) = (tmp_path / "root").iterdir()
    assert len(RunFolder(run).table("metrics.csv")) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["root"]


@pytest.mark.brief
@pytest.mark.parametrize("option", ["limit_val_batches=0", "fast_dev_run=true"])
def test_a_run_that_is_cut_short_has_the_folder_that_it_names(option, tmp_path, capsys):
    udlens("fit", *QUICK_TAGGER, f"--trainer.{option}")
    folder = Path(capsys.readouterr().out.rpartition("Results are in ")[2].strip())
    assert summary(folder)["val/words"] > 0


@pytest.mark.parametrize("run", sorted(path.parent.name for path in RELEASED.glob("*/config.yaml")))
def test_a_copy_of_a_stored_config_is_taken_as_it_is(run):
    stored = flatten(yaml.safe_load((RELEASED / run / "config.yaml").read_text()))
    shutil.copy(RELEASED / run / "config.yaml", "copy.yaml")
    moved = f"--data.embeddings={RELEASED / 'tagger'}" * ("data.embeddings" in stored)
    settings = flatten(checked(f"fit --config=copy.yaml {moved}").settings)
    assert settings["trainer.max_epochs"] == stored["trainer.max_epochs"]


def test_a_stored_config_with_an_idle_option_still_repeats_its_run(tmp_path, capsys):
    for part in planted():
        part.save_pretrained(tmp_path / "model")
    Path("pairs.csv").write_text("sentence_good,sentence_bad\nbato runo,bato runi\n")
    udlens(*COMMANDS["judge"].split(), "--run_dir=first")
    config = RunFolder(tmp_path / "first").config
    config["trainer"] |= {"max_steps": 5, "limit_val_batches": 0}
    Path("first/config.yaml").write_text(yaml.safe_dump(config))
    udlens("fit", "--config=first/config.yaml", "--run_dir=again")
    assert "--trainer.max_steps has no part in this run" in capsys.readouterr().err
    assert summary(tmp_path / "again") == summary(tmp_path / "first")


def test_a_sweep_refuses_only_what_no_trial_can_use(capsys, monkeypatch):
    sweep = ["sweep", "layer", "--local", GENERATED]
    assert "limit_test_batches" in refusal(capsys, *sweep, "--trainer.limit_test_batches=1")
    content = yaml.safe_load(recipes.find_sweep("layer").read_text())
    Path("own.yaml").write_text(yaml.safe_dump(content | {"early_terminate": {"min_iter": 3}}))
    assert "needs the W&B server" in refusal(capsys, "sweep", "own.yaml", "--local")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep1")
    assert not checked(f"{COMMANDS['gold-pos']} --data.layer=7").datamodule.with_vectors


def test_a_finished_run_does_not_take_an_analysis_by_resuming(tmp_path, capsys):
    udlens("fit", *QUICK_TAGGER, "--run_dir=run")
    assert "udlens validate" in refusal(capsys, "fit", "--ckpt_path=run", "--config=pdi")


def test_a_trainer_refuses_an_analysis_that_has_no_train(tmp_path):
    write_conllu(tmp_path / "lone.conllu", Language("isolating").sample("test", 9))
    module = ParserModule.load_from_checkpoint(RELEASED / "continuous")
    trainer = Trainer(logger=False, callbacks=[Probes()])
    with pytest.raises(UdlensError, match="Probes would have no effect"):
        trainer.validate(module, datamodule=ParserDataModule("lone.conllu"))


def test_judge_refuses_a_second_model(capsys):
    options = [*COMMANDS["judge"].split(), "--data.embeddings=other"]
    assert "--data.embeddings is given in two ways" in refusal(capsys, *options)
