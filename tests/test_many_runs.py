"""A series of checkpoints, and probes that are scored on other treebanks."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import agreeing
import made_up_runs
import numpy as np
import pandas as pd
import pytest
import torch
from architectures import tiny_model, tokenizer
from helpers import TINY_BERT, refusal, summary, udlens, wandb_records, write_conllu
from test_report import blocks, said

from udlens import UdlensError
from udlens.lens import ProbeSettings, UnitSettings, compare, judge, probe
from udlens.report.compression import compression_section
from udlens.results import read_results
from udlens.results.across import model_names
from udlens.results.comparison import seed_groups
from udlens.treebank.generated import Language
from udlens.treebank.sentence import DEPREL
from udlens_cli.main import main

QUICK = ["--trainer.max_epochs=2", "--model.tuning_words=0", "--lens.units=false"]


@pytest.fixture
def commands(monkeypatch):
    """A batch's commands run in this process. This lists the activations on the disk after each."""
    seen = []

    def call(command, env, **_):
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            status = main(command[4:])
        store = Path(os.environ["UDLENS_CACHE"], "activations")
        seen.append({path.name for path in store.glob("series-*/*")})
        return status

    monkeypatch.setattr(subprocess, "call", call)
    return seen


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv")


def save(folder, seed):
    model = tiny_model("gpt2", "AutoModelForCausalLM")
    torch.manual_seed(seed)
    torch.nn.init.normal_(model.transformer.wte.weight)
    for part in (model, tokenizer()):
        part.save_pretrained(folder)
    return folder


def test_a_layer_is_judged_by_the_models_own_norm_and_head():
    model, cutter = tiny_model("gpt2", "AutoModelForCausalLM").eval(), tokenizer()
    pairs = [("the otter sleeps", "the otter sleep"), ("otters sleep", "otters sleeps")]
    found = judge(model, pairs, tokenizer=cutter, layers="all")

    @torch.no_grad()
    def score(text, layer):
        ids = torch.tensor([[cutter.bos_token_id, *cutter.encode(text, add_special_tokens=False)]])
        states = model(ids, output_hidden_states=True).hidden_states
        normed = (
            states[layer] if layer == len(states) - 1 else model.transformer.ln_f(states[layer])
        )
        return model.lm_head(normed[0, :-1]).log_softmax(1).gather(1, ids[0, 1:, None]).sum().item()

    overall = found.pair_layers.query("phenomenon == 'all'")
    assert overall.layer.tolist() == [*range(model.config.n_layer + 1)]
    for row in overall.itertuples():
        margins = [score(good, row.layer) - score(bad, row.layer) for good, bad in pairs]
        assert row.margin == pytest.approx(np.mean(margins), abs=1e-4)
        assert found.pairs[f"right layer {row.layer}"].tolist() == [m > 0 for m in margins]
    assert compare(found, found)["at"].tolist() == ["output"] + ["layer"] * len(overall)


def test_a_series_has_each_step_and_holds_one_checkpoints_activations(commands, tmp_path, capsys):
    for step in (100, 20):
        save(tmp_path / f"model/checkpoint-{step}", step)
    bank = write_conllu(tmp_path / "x.conllu", agreeing.treebank(60).train)
    series = ["series", tmp_path / "model", f"--data.treebank={bank}", "--pairs", "--max_pairs=8"]
    series += [*QUICK, "--run_dir", out := tmp_path / "series"]
    udlens(*series)
    assert commands[0] and commands[2] and not commands[0] & commands[2]
    assert not [*Path(os.environ["UDLENS_CACHE"]).glob("activations/series-*")]
    save(tmp_path / "model/checkpoint-3", 3)
    udlens(*series)
    assert len(commands) == 6  # only the new checkpoint was run
    for name, own, kind in (
        ("series", "layers", "probes"),
        ("series_pairs", "pair_layers", "pairs"),
    ):
        whole = table(out, name)
        assert whole.step.unique().tolist() == [3, 20, 100]
        for step, rows in whole.groupby("step"):
            alone = table(out / f"step-{step}" / kind, own)
            pd.testing.assert_frame_equal(
                rows[alone.columns].reset_index(drop=True), alone, check_dtype=False
            )
        assert (out / "figures" / f"{name}.png").stat().st_size > 5000
    assert table(out, "series").groupby("step").loss.sum().nunique() == 3
    drawn = blocks(out)["Minimal pairs by step and layer"].charts[0]
    assert drawn.x.names == ["3", "20", "100"] and len(drawn.points) == 3 * len(drawn.y.names)
    assert len(compare(out / "step-3/pairs", out / "step-100/pairs")) > 2
    assert "was begun with other options" in refusal(capsys, *series, "--model.dropout=0")
    assert "holds something else" in refusal(capsys, *series, "--run_dir", tmp_path / "model")


def test_a_resumed_series_shows_todays_weights_and_pairs_in_the_order_of_the_stages(
    commands, tmp_path, capsys
):
    early = save(tmp_path / "model/stage1-step9000", 1)
    late = save(tmp_path / "model/stage2-step500", 2)
    (pairs := tmp_path / "pairs.csv").write_text("good,bad\nthe otter sleeps,the otter sleep\n")
    out = tmp_path / "new/series"
    series = ["series", tmp_path / "model", "--pairs", pairs, "--run_dir", out]
    for mistake in ("--data.sample_sed=2", "--data.layers=[99]"):
        assert main([*map(str, series), mistake]) == 2
        assert not out.parent.exists()

    def assert_current(runs):
        commands.clear()
        udlens(*series)
        assert len(commands) == runs
        top = table(out, "series_pairs").query("phenomenon == 'all' and layer == layer.max()")
        assert [*zip(top.stage, top.step, strict=True)] == [(1, 9000), (2, 500)]
        margins = [judge(folder, pairs).phenomena.margin[0] for folder in (early, late)]
        assert top.margin.tolist() == pytest.approx(margins, abs=1e-4)

    assert_current(2)
    assert_current(0)
    save(late, 3)
    assert_current(1)
    pairs.write_text("good,bad\notters sleep,otters sleeps\n")
    assert_current(2)
    title = "Minimal pairs by step and layer"
    assert blocks(out)[title].charts[0].x.names == ["1: 9,000", "2: 500"]

    save(tmp_path / "model/stage2-step600", 1)
    assert "step 9,000 of stage 1 and step 600 of stage 2 have the same" in refusal(capsys, *series)
    udlens(*series, "--revisions", late, "stage2-step600")
    assert blocks(out)[title].charts[0].x.names == ["2: 500", "2: 600"]


def test_a_treebanks_options_do_not_reach_pairs_from_files(commands, tmp_path, capsys):
    save(tmp_path / "model/checkpoint-1", 1)
    (pairs := tmp_path / "pairs.csv").write_text("good,bad\nthe otter sleeps,the otter sleep\n")
    bank = write_conllu(tmp_path / "x.conllu", agreeing.treebank(30).train)
    series = ["series", tmp_path / "model", f"--data.treebank={bank}", "--data.skip_faulty=true"]
    series += [*QUICK, "--model.targets=[upos]", "--run_dir", tmp_path / "series"]
    assert "without --pairs" in refusal(capsys, *series, "--max_pairs=5")
    udlens(*series, "--pairs", pairs)
    write_conllu(bank, agreeing.treebank(31).train)
    udlens(*series, "--pairs", pairs)
    assert len(commands) == 3  # the probes alone were trained again


def test_a_matrix_keeps_models_apart_and_its_columns_to_one_test(commands, tmp_path, capsys):
    for number, (name, kind) in enumerate((("a", "isolating"), ("b", "suffixing-fusional"))):
        for split in ("train", "dev", "test"):
            write_conllu(tmp_path / name / f"data/{split}.conllu", Language(kind).sample(split, 12))
        data = [f"--data.treebank={tmp_path / name / 'data'}", "--model.targets=[upos]"]
        data.append(f"--data.embeddings={save(tmp_path / name / 'final', number)}")
        udlens("fit", "--config=lens", *data, *QUICK, "--run_dir", tmp_path / "runs" / name)
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/copy")
    matrix = ["matrix", tmp_path / "runs", "--run_dir"]
    udlens(*matrix, tmp_path / "matrix")
    one, two = "data (version 1)", "data (version 2)"
    assert table(tmp_path / "matrix", "matrix").iloc[:, :3].to_numpy().tolist() == [
        ["a/final", one, one],
        ["a/final", one, two],
        ["b/final", two, one],
        ["b/final", two, two],
    ]
    assert "the model final" not in said(tmp_path / "runs")

    write_conllu(tmp_path / "b/data/test.conllu", Language(kind).sample("test", 11))
    assert f"the test of {two} has changed" in refusal(capsys, *matrix, tmp_path / "new/matrix")
    assert main([*map(str, matrix), str(tmp_path / "new/matrix"), "--trainer.devics=1"]) == 2
    assert not (tmp_path / "new").exists()


def test_models_are_named_by_what_tells_them_apart(tmp_path):
    models = {
        "x/a/final": ("/x/a/final", "1111111"),
        "y/a/final": ("/y/a/final", "2222222"),
        "b/final": ("/x/b/final", None),
        "best (333333)": ("/x/best", "3333333"),
        "best (444444)": ("/x/best", "4444444"),
        "gpt2": ("gpt2", None),
        "x/gpt2": ("/x/gpt2", None),
    }
    for number, (place, revision) in enumerate([*models.values(), ("/copy", "1111111")]):
        changes = {"info": {"revision": revision}, "settings": {"data.embeddings": place}}
        made_up_runs.parser(tmp_path / str(number), beta=number, **changes)
    runs = read_results([tmp_path]).runs
    names = model_names(runs)
    assert [names[run] for run in runs] == [*models, "x/a/final"]
    assert {row[2].text for row in blocks(tmp_path)["LAS"].rows} == {
        f"{name}, layer 1" for name in models
    }


def test_the_source_chooses_the_layer_and_unseen_labels_are_counted(commands, tmp_path, capsys):
    for name, kind in (("one", "isolating"), ("two", "suffixing-agglutinative")):
        for split in ("train", "dev", "test"):
            sentences = Language(kind).sample(split, 50)
            if name == "two":
                relabelled = (
                    [r.replace("punct", "clf") for r in s.column(DEPREL)] for s in sentences
                )
                sentences = [
                    s.with_columns({DEPREL: r}) for s, r in zip(sentences, relabelled, strict=True)
                ]
            write_conllu(tmp_path / name / f"{split}.conllu", sentences)
        data = [f"--data.treebank={tmp_path / name}", f"--data.embeddings={TINY_BERT}"]
        udlens("fit", "--config=lens", *data, *QUICK, "--run_dir", tmp_path / "runs" / name)
    unseen = sum(s.column(DEPREL).count("clf") for s in sentences)
    source = tmp_path / "runs/one"
    stored = torch.load(source / "best.ckpt", weights_only=True)
    stored["state_dict"]["network.best"] = (stored["state_dict"]["network.best"] + 1) % 3
    torch.save(stored, tmp_path / "moved.ckpt")
    for command, prefix, name in (("validate", "val", "layers"), ("test", "test", "test_layers")):
        udlens(
            command,
            "--ckpt_path",
            tmp_path / "moved.ckpt",
            data[0],
            "--run_dir",
            tmp_path / command,
        )
        rows, figures = table(tmp_path / command, name), summary(tmp_path / command)
        assert len(rows) == 6
        best = rows.query("best == 1")
        assert best.layer.tolist() == stored["state_dict"]["network.best"].tolist()
        assert best.score.tolist() == pytest.approx(
            [figures[f"{prefix}/{k}"] for k in ("las", "upos")]
        )
    labels = table(tmp_path / "test", "test_unseen_labels").query("target == 'tree'")
    assert labels.set_index("label").words["clf"] == unseen > 0
    assert figures["test/unseen_words/tree"] == labels.words.sum()
    assert "labels that train lacked" in capsys.readouterr().err

    udlens("matrix", tmp_path / "runs", "--run_dir", tmp_path / "matrix", "--wandb.mode=offline")
    sent = str(wandb_records(tmp_path / "matrix"))
    assert "tables/matrix" in sent and "figures/matrix" in sent
    values = blocks(tmp_path / "matrix")["Probes across treebanks: the values"]
    assert [len(values.behind(row)) for row in values.rows] == [0, 0, 1, 1, 1, 1, 0, 0]
    cells = table(tmp_path / "matrix", "matrix").query("target == 'tree'")
    cells = cells.set_index(["trained_on", "tested_on"])
    assert len(cells) == 4 and len(commands) == 2
    assert cells.score["one", "one"] == summary(source)["test/las"]
    layer = summary(source)["val/best_layer/tree"]
    assert cells.layer["one"].tolist() == [layer] * 2
    assert cells.score["one", "two"] == rows.set_index(["target", "layer"]).score["tree", layer]
    assert cells.unseen_words["one", "two"] == labels.words.sum()
    (scored,) = read_results([tmp_path / "test"]).runs
    assert scored.settings["trainer.max_epochs"] == 2  # which keeps other trainings apart
    assert "with probes from one" in said(tmp_path / "test")
    assert "two treebanks or more" in refusal(capsys, "matrix", source)


def test_a_sweep_of_curves_over_layers_is_one_figure(tmp_path):
    for layer, seed in itertools.product((0, 4, 8), (1, 2)):
        scores = {"curve/score_at_2": 0.5 - abs(layer - 4) / 100 + seed / 1000}
        scores |= {"curve/score_at_5": 0.7 + layer / 100} if layer else {}
        info, settings = {"method": "vib-curve", "layers": [layer]}, {"data.layer": layer}
        path = tmp_path / f"{layer}-{seed}"
        made_up_runs.parser(path, seed=seed, info=info, summary=scores, settings=settings)
    section = compression_section(read_results([tmp_path]).runs)
    (figure,) = (block for block in section.blocks if block.title.startswith("Layers and rates"))
    lines = {
        s.style.name: [(p.x, round(p.y, 4)) for p in s.points] for s in figure.charts[0].series
    }
    assert lines == {
        "2 nats a word": [(0, 0.4615), (4, 0.5015), (8, 0.4615)],
        "5 nats a word": [(4, 0.74), (8, 0.78)],
    }
    assert section.findings[-1].endswith("from layer 4 (at 2 nats) and layer 8 (at 5 nats).")


def test_parsers_on_other_models_in_one_folder_are_no_seeds(tmp_path):
    for seed, revision in enumerate(("1111111", "1111111", "2222222")):
        made_up_runs.parser(tmp_path / str(seed), seed=seed, info={"revision": revision})
    assert [*map(len, seed_groups(read_results([tmp_path]).runs))] == [2, 1]


@pytest.mark.brief
def test_a_notebooks_list_is_of_one_models_probes_with_the_same_options(tmp_path):
    bank, models = agreeing.treebank(30), [save(tmp_path / name, len(name)) for name in ("a", "bb")]

    def probed(model, seed, epochs=1):
        quick = {"probes": ProbeSettings(tuning_words=0), "pdi": UnitSettings(permutations=10)}
        return probe(model, bank, ["upos"], layers=[1], epochs=epochs, seed=seed, **quick)

    first, second, longer = probed(models[0], 1), probed(models[0], 2), probed(models[0], 2, 2)
    assert compare([first, second, first], longer).first_seeds[0] == 2
    for other, cause in ((longer, "epochs"), (probed(models[1], 2), "model")):
        with pytest.raises(UdlensError, match=f"differ in {cause}"):
            compare([first, other], second)


@pytest.mark.brief
def test_a_sweep_of_lenses_does_not_go_on_once_its_model_has_changed(tmp_path, capsys):
    bank = write_conllu(tmp_path / "x.conllu", agreeing.treebank(30).train)
    (file := tmp_path / "sweep.yaml").write_text(
        "command: [udlens, fit, --config, lens, '${args}']\n"
        "method: grid\nparameters: {seed_everything: {values: [1]}}\n"
    )
    sweep = ["sweep", file, "--local", "--run_dir", tmp_path / "sweep", *QUICK]
    sweep += [f"--data.treebank={bank}", f"--data.embeddings={save(tmp_path / 'model', 1)}"]
    udlens(*sweep)
    udlens(*sweep)
    save(tmp_path / "model", 2)
    assert f"the model {tmp_path / 'model'} has changed" in refusal(capsys, *sweep)
