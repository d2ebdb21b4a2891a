"""What a model uses: judgements, interventions and silenced units, from a notebook and as runs."""

from collections import Counter
from dataclasses import replace

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from agreeing import NUMBER, planted
from architectures import WIDTH, tiny_model
from helpers import refusal, shared, udlens, wandb_records, write_conllu
from lightning import Trainer
from scipy.stats import binomtest
from test_language_models import with_a_hook, with_mask

from datamodules import JudgeDataModule
from lightning_modules import CausalModule, JudgeModule
from udlens import UdlensError, load_runs
from udlens.embeddings import LoadingSpec
from udlens.embeddings.lookup import open_language_model
from udlens.embeddings.source import short_hash
from udlens.jobs import Inputs, mined_pairs
from udlens.lens import EditSettings, intervene, judge, pairs
from udlens.stats.intervals import amount_columns, by_sentence, share_interval
from udlens.storage.runs import at_layer
from udlens.treebank import Treebank, load_treebank
from udlens.usage.cases import CONTROLLER, PREDICTION
from udlens.usage.edits import METHODS
from udlens.usage.interventions import Interventions
from udlens.usage.margins import PausedCases, Treatment

QUICK = {"max_pairs": 40, "das_steps": 30, "das_learning_rate": 0.1, "silenced": [0.02]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The planted model's folder, and its treebank's."""
    folder, bank = tmp_path_factory.mktemp("agreeing"), agreeing.treebank()
    for part in planted():
        part.save_pretrained(folder / "model")
    for split in ("train", "dev"):
        write_conllu(folder / "bank" / f"x-{split}.conllu", getattr(bank, split))
    return folder / "model", folder / "bank"


@pytest.fixture(scope="module")
def found():
    model, tokenizer = planted()
    return intervene(
        model, agreeing.treebank(), tokenizer=tokenizer, settings=EditSettings(**QUICK)
    )


def test_the_probe_finds_both_features_and_the_edits_only_the_one_in_use(found):
    table = found.interventions.query("position == 'controller' and layer < 2")
    used, unused = (table[table.feature == feature] for feature in ("Number", "Gender"))
    assert set(table.method) == set(METHODS) and (table.readable == 1).all()
    assert (used.unedited_accuracy == 1).all() and (used.control_accuracy > 0.9).all()
    flips, erased = used[used.method != "erase"], used[used.method == "erase"]
    # The margin is odd in Number, so a flip takes twice the margin away, and erasure all of it.
    assert (flips.accuracy == 0).all()
    assert (flips.effect / flips.unedited_margin)[flips.method != "das"].between(1.9, 2.1).all()
    assert (erased.effect / erased.unedited_margin).between(0.9, 1.1).all()
    assert unused.effect.abs().max() < 0.01 * used.effect.min()


def test_a_part_of_a_run_gives_its_rows_of_the_whole(found):
    (model, tokenizer), settings = planted(), EditSettings(["nsubj_Gender"], **QUICK)
    part = intervene(model, agreeing.treebank(), layers=[1], tokenizer=tokenizer, settings=settings)
    for name in ("interventions", "silencing"):
        rows = getattr(found, name).query("layer == 1 and feature == 'Gender'")
        pd.testing.assert_frame_equal(getattr(part, name), rows.reset_index(drop=True), atol=1e-5)


def test_a_mined_file_gives_the_tables_of_its_treebank(files, tmp_path):
    (model, bank), settings = files, EditSettings(**QUICK | {"das_steps": 2})
    udlens("pairs", bank, "--output", file := tmp_path / "pairs.jsonl")
    mined = intervene(model, treebank=bank, layers=[1], settings=settings)
    read = intervene(model, bank, pairs=file, layers=[1], settings=settings)
    assert len(mined.silencing) == 2
    for name in ("interventions", "silencing", "pairs", "left_out"):
        pd.testing.assert_frame_equal(getattr(read, name), getattr(mined, name), check_exact=True)


def test_every_figure_of_an_edit_follows_from_the_rows_of_its_pairs(found):
    def with_interval(name, values, clusters):
        sums, counts = by_sentence(clusters, values.to_numpy()[:, None])
        if values.dtype == bool:
            low, high = share_interval(sums[:, 0], counts)
            return {name: values.mean(), f"{name}_low": low, f"{name}_high": high}
        ends = amount_columns(name, sums, counts, least=-np.inf)
        return {key: value[0] for key, value in ends.items()} | {name: values.mean()}

    for row in found.interventions.to_dict("records"):
        own = found.pairs[found.pairs.phenomenon == row["phenomenon"]]
        edited, control, read = (
            own[at_layer(f"{name}_{row['position']}", row["layer"])]
            for name in (row["method"], f"{row['method']}_control", "read")
        )
        before = own.margin_arbitrary if row["method"] == "das" else own.margin
        counted = control[before > 0] if row["method"] == "das" else control
        expected = {"pairs": len(own), "control_accuracy": (counted > 0).mean()}
        expected |= {"unedited_accuracy": (own.margin > 0).mean()}
        expected |= {"unedited_margin": own.margin.mean(), "layer": row["layer"], "depth": 2}
        expected |= own[["same_position", "several_pieces"]].mean().to_dict()
        for name, values in {
            "accuracy": edited > 0,
            "readable": read == 1,
            "effect": own.margin - edited,
            "control_effect": before - control,
            "net_effect": own.margin - edited - (before - control),
        }.items():
            expected |= with_interval(name, values, own.cluster.tolist())
        numbers = {name: cell for name, cell in row.items() if not isinstance(cell, str)}
        assert numbers == pytest.approx(expected, abs=1e-4)


def test_layers_that_share_a_job_give_what_each_gives_alone(found):
    (model, tokenizer), bank = planted(), agreeing.treebank()
    study = planned(model, bank, tokenizer, **QUICK)
    with study.model.running("cpu"):
        edits, _, silenced = study.run((0, [0, 1, 2]))
    for name, rows in {"interventions": edits, "silencing": silenced}.items():
        alone = getattr(found, name).query("feature == 'Number'").reset_index(drop=True)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), alone, atol=1e-4)


def test_a_search_that_diverges_is_not_reported_as_no_effect():
    model, tokenizer = planted()
    settings = EditSettings(methods=["das"], max_pairs=40, das_steps=2, das_learning_rate=1e30)
    with pytest.raises(UdlensError, match="diverged"):
        intervene(model, agreeing.treebank(), layers=[1], tokenizer=tokenizer, settings=settings)


def test_the_feature_moves_from_the_controller_to_the_prediction(found):
    means = found.interventions.query("feature == 'Number' and method == 'means'")
    by_place = means.pivot(index="position", columns="layer", values="accuracy")
    assert by_place.to_numpy().tolist() == [[0, 0, 1], [1, 1, 0]]
    assert means.query("position == 'controller' and layer == 2").effect.abs().item() < 1e-5


def test_silencing_the_top_unit_matters_only_where_it_is_used(found):
    used, unused = (found.silencing.query(f"feature == '{f}'") for f in ("Number", "Gender"))
    assert used.units.iloc[0] == str(NUMBER) and used.silenced.iloc[0] == 1
    assert (used.effect / used.unedited_margin).iloc[0] == pytest.approx(1, abs=0.1)
    assert used.control_effect.iloc[0] < 0.2 * used.effect.iloc[0]
    assert unused.effect.abs().max() < 0.01 * used.effect.iloc[0]


def test_the_figures(found):
    read, *_ = found.plot().axes[0].lines
    assert read.get_ydata().tolist() == [1, 1]  # nothing reads the controller at the top layer
    assert len(found.plot().axes) == 6
    assert len(found.plot_silencing().axes) == 2
    for figure in (found.plot(), found.plot_silencing()):
        figure.draw_without_rendering()


def test_a_pair_that_is_left_out_is_named_by_its_sentence_unless_it_has_a_file():
    (mined, *_) = mined_pairs([agreeing.treebank()])
    assert mined.place == f"sentence {mined.about['sent_id']}"
    assert replace(mined, source="mine.csv", line=7).place == "mine.csv, line 7"


def planned(model, bank, tokenizer, **settings):
    source, opened = open_language_model(LoadingSpec(), model, tokenizer)
    with opened.running("cpu"):
        inputs = Inputs(
            source, torch.device("cpu"), opened, pairs=mined_pairs([bank]), ranked_on=[bank]
        )
        return Interventions(inputs, EditSettings(**settings))


@pytest.mark.parametrize("dev, folds", [(10, 3), (150, 1)])
def test_nothing_is_measured_on_a_sentence_that_it_was_fitted_on(dev, folds):
    bank, (model, tokenizer) = agreeing.treebank(dev=dev), planted()
    # Each sentence is there twice, and a decoder reads the same of those that differ in their verb.
    twice = Treebank("twice", "twice", bank.train * 2 + bank.dev, bank.dev)
    study = planned(model, twice, tokenizer, max_pairs=60, folds=3)
    for experiment in study.experiments:
        assert len(experiment.folds) == folds and len({*experiment.held}) == 60
        for fold in experiment.folds:
            fitted, held = (
                {mark for i in part for mark in experiment.cases[i].marks} for part in fold
            )
            assert not fitted & held
            assert [experiment.labels[part].mean() for part in fold] == [0.5, 0.5]


def spelt(kind, verbs=(("goes", "go"),)):
    """A model that reads letters, on English in which one form begins with the other."""
    loader = "AutoModelForMaskedLM" if kind == "bert" else "AutoModelForCausalLM"
    texts = [
        f"{noun}{s} {noun} NOUN Number={number} 3 nsubj; so so ADV _ 3 advmod;"
        f"{verb} {lemma} VERB Number={number} 0 root; on on ADV _ 3 advmod"
        for noun in agreeing.NOUNS
        for singular, lemma in verbs
        for s, number, verb in (("", "Sing", singular), ("s", "Plur", lemma))
    ]
    return tiny_model(kind, loader), Treebank("t", "t", agreeing.sentences(*texts), []), with_mask()


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_the_margin_of_forms_in_several_pieces(kind):
    model, bank, cutter = spelt(kind)
    study = planned(model, bank, cutter)
    (experiment,) = study.experiments
    number = next(i for i, c in enumerate(experiment.cases) if c.located.forms[0] == "bat")

    def ids(text):
        return [cutter.bos_token_id, *cutter.convert_tokens_to_ids(list(text))]

    def logprob(text, place, edited):
        """Of the piece at `place`, which like any other capital is masked."""
        shown = ids(text.lower())
        given = [cutter.mask_token_id if c.isupper() else shown[i + 1] for i, c in enumerate(text)]
        given = [shown[0], *given, cutter.eos_token_id]
        # Where a masked model has been given the first piece, there is no prediction to edit.
        edited = -1 if kind == "bert" and edited == 10 and place > 9 else edited
        found = with_a_hook(study.model, given, 1, edited, vector)
        return found[place + (kind == "bert"), shown[place + 1]]

    if kind == "gpt2":  # with the piece after the word, or "go" would always beat "goes"
        good, bad = [("▁bat▁so▁goes▁", i) for i in (10, 11, 12)], [("▁bat▁so▁go▁", 10)]
    else:
        good = [(f"▁bat▁so▁{verb}▁on", 9 + i) for i, verb in enumerate(["gOES", "goES", "goeS"])]
        bad = [("▁bat▁so▁gO▁on", 9)]
    cases, vector = np.array([number]), 5 * torch.randn(WIDTH)
    edits = [
        Treatment(cases, at, lambda h, _: vector.expand_as(h)) for at in (CONTROLLER, PREDICTION)
    ]
    with study.model.running("cpu"):
        paused = study.model.pause(experiment.texts, 1, for_edits=True)
        found = PausedCases(study.model, experiment, [paused]).margins([Treatment(cases), *edits])
        # No edit, the subject's last piece, and what predicts the first piece that differs.
        for margin, place in zip(found, (-1, 4, 10), strict=True):
            sums = [sum(logprob(*term, place) for term in side) for side in (good, bad)]
            assert margin.item() == pytest.approx((sums[0] - sums[1]).item(), abs=1e-5)
    assert len({round(margin.item(), 4) for margin in found}) == 3
    # The number of masks does not give the value away.
    assert len({case.texts[0].ids[-6:] for case in experiment.cases}) == 1


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
@pytest.mark.parametrize("most, several", [(20, 0), (60, 0.5)])
def test_forms_in_several_pieces_serve_only_where_others_are_too_few(kind, most, several, caplog):
    (experiment,) = planned(
        *spelt(kind, [("goes", "go"), ("dot", "don")]), max_pairs=most
    ).experiments
    assert experiment.several_pieces == pytest.approx(several, abs=0.02 * bool(several))
    assert ("differ in several pieces" in caplog.text) == bool(several)


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_a_model_in_memory_is_left_as_it_was(kind):
    model, bank, cutter = spelt(kind)
    bank.train += agreeing.treebank(200).train
    settings = EditSettings(["nsubj_Number"], das_steps=2, max_pairs=20, stream="feed_forward")
    state, weights = torch.get_rng_state(), {k: v.clone() for k, v in model.state_dict().items()}
    with torch.inference_mode():
        result = intervene(model.train(), bank, layers=[0, 2], settings=settings, tokenizer=cutter)
    assert result.interventions.notna().all(axis=None) and result.silencing.layer.tolist() == [2]
    assert result.silencing.effect.abs().item() > 0 and torch.equal(state, torch.get_rng_state())
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_a_model_that_was_made_in_inference_mode():
    with torch.inference_mode():
        model, tokenizer = planted()
    given = pd.DataFrame({"good": ["bato now runo"], "bad": ["bato now runi"], "x": [np.ones(2)]})
    assert judge(model, given, tokenizer=tokenizer).accuracy == 1
    with pytest.raises(UdlensError, match="inference mode"):
        intervene(model, agreeing.treebank(), tokenizer=tokenizer)
    assert all(weights.requires_grad for weights in model.parameters())


def test_a_module_needs_its_own_kind_of_data(files):
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    data = JudgeDataModule(treebank=files[1], embeddings=str(files[0]), max_pairs=3)
    trainer.validate(module := JudgeModule(), datamodule=data)
    assert module.results["judge/pairs"] == len(module.tables["pairs"]) == 6
    with pytest.raises(UdlensError, match="CausalDataModule"):
        trainer.validate(CausalModule(), datamodule=data)


def test_a_studys_pairs_are_filtered_and_keep_their_treebanks_apart(files, tmp_path):
    other = write_conllu(tmp_path / "other.conllu", agreeing.treebank(60).train)
    chosen = {"phenomena": ["nsubj_Number"], "min_distance": 3, "max_pairs": 4}
    data = JudgeDataModule(treebank=[files[1], other], **chosen)
    assert {(p.phenomenon, p.about["distance"]) for p in data.pairs} == {("nsubj_Number", 3)}
    assert [*Counter(pair.language for pair in data.pairs).values()] == [4, 4]
    assert data.locations()["treebank"] == [str(files[1]), str(other)]


def test_a_fingerprint_covers_the_prefix_and_the_language(tmp_path):
    def fingerprint(column, *cells):
        rows = "".join(f"a b,a c,{cell}\n" for cell in cells)
        (file := tmp_path / "pairs.csv").write_text(f"good,bad,{column}\n{rows}")
        return JudgeDataModule(str(file)).fingerprints()["pairs"]

    released = short_hash([("pairs", "a b", "a c")])
    assert fingerprint("note", "so") == fingerprint("prefix", "") == released
    assert fingerprint("prefix", "so") != released
    # A language names results only if there are several.
    assert fingerprint("language", "fr") == released
    assert fingerprint("language", "fr", "ru") != fingerprint("language", "fr", "fr")


def test_pairs_that_come_in_clumps_count_as_their_sentences():
    hits = np.arange(200) < 150
    clumped = share_interval(*by_sentence(np.arange(800) // 4, hits.repeat(4)))
    assert clumped == pytest.approx(tuple(binomtest(150, 200).proportion_ci()))


def test_judgements_are_broken_down(caplog):
    model, tokenizer = planted()
    records = [
        {"good": "bato now runo", "bad": "bato now runi", "distance": 2, "value_good": "Sing"},
        {"good": "dato now runo", "bad": "dato now runi", "distance": 3, "value_good": "Sing"},
        {"good": "bato runi now", "bad": "bato runo now", "distance": 4, "value_good": "Plur"},
        {"good": "x", "bad": "y", "UID": "tie"},
    ]
    found = judge(model, pd.DataFrame(records), tokenizer=tokenizer)
    np.testing.assert_array_equal(found.pairs.right, [1, 1, 0, np.nan])
    assert found.accuracy == 2 / 3
    np.testing.assert_array_equal(found.phenomena.accuracy, [2 / 3, np.nan])
    assert found.phenomena.accuracy_balanced[0] == 0.5
    assert "1 of 4 pairs cannot be judged" in caplog.text
    by_distance = found.breakdown.query("phenomenon == 'all' and by == 'distance'")
    assert by_distance[["group", "accuracy"]].values.tolist() == [["2", 1], ["3 to 4", 0.5]]
    assert len(found.plot().axes) == 2


def test_both_are_ordinary_runs(files, found, tmp_path, monkeypatch):
    (model, bank), runs = files, tmp_path / "runs"
    udlens("pairs", bank, "--output", tmp_path / "pairs.jsonl")
    monkeypatch.setenv("WANDB_MODE", "offline")
    udlens("judge", model, "--pairs", tmp_path / "pairs.jsonl", "--run_dir", runs / "judge")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    options = [f"--model.{name}={value}" for name, value in QUICK.items()]
    data = [f"--data.embeddings={model}", f"--data.treebank={bank}"]
    udlens("fit", "--config=causal", *data, *options, "--run_dir", runs / "causal")

    judged = judge(model, pairs(bank))
    pd.testing.assert_frame_equal(pd.read_csv(runs / "judge/tables/pairs.csv"), judged.pairs)
    table = pd.read_csv(runs / "causal/tables/interventions.csv")
    pd.testing.assert_frame_equal(table, found.interventions, atol=1e-6)
    loaded = load_runs(runs).set_index("task")
    assert loaded.finished.all() and loaded["judge/accuracy"]["judge"] == judged.accuracy
    assert loaded["judge/accuracy/nsubj_Number"]["judge"] == 1
    assert "judge/accuracy" in (sent := str(wandb_records(runs / "judge"))) and "phenomena" in sent
    udlens("report", runs, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "the grammatical sentence" in page and "it leaves 0% right" in page
    assert "dev chose" not in page and ">Dev<" not in page


def test_a_sweep_ranks_studies(files, tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "method: grid\nmetric: {name: judge/pairs, goal: maximize}\n"
        "command: [udlens, fit, --config=judge, '${args}']\n"
        "parameters: {data.max_pairs: {values: [2, 3]}}\n"
    )
    data = [f"--data.embeddings={files[0]}", f"--data.treebank={files[1]}"]
    for _ in ("first", "again"):
        udlens("sweep", tmp_path / "sweep.yaml", "--local", "--run_dir", tmp_path / "sweep", *data)
    assert pd.read_csv(tmp_path / "sweep/ranking.csv")["judge/pairs"].tolist() == [6, 4]


def test_refusals_leave_no_run(files, tmp_path, capsys):
    (model, bank), run = files, ["--run_dir", tmp_path / "run"]
    causal = ["fit", "--config=causal", f"--data.embeddings={model}", f"--data.treebank={bank}"]
    for arguments, cause in (
        ([*causal, "--model.phenomena=[nsubj_Case]"], "nsubj_Number"),
        ([*causal, "--data.layers=[3]"], "0 to 2"),
        ([*causal, "--model.silenced=[5]"], "between 0 and 1"),
        ([*causal, "--data.max_words=2"], "gives no pairs"),
        ([*causal, "--data.treebank=generated:isolating:sentences=30"], "no agreement"),
        (["judge", model], "give --pairs"),
        (["judge", "--pairs", bank, "--wandb.mode", "disabled", model], "MODEL before"),
        (["judge", model, "--pairs", bank], "run udlens pairs first"),
        (["judge", model, "--pairs", tmp_path / "none.csv"], "no file"),
    ):
        assert cause in refusal(capsys, *arguments, *run)
    assert not (tmp_path / "run").exists()
    with pytest.raises(UdlensError, match="too few pairs"):
        intervene(model, agreeing.treebank(size=18, dev=2))


def test_distilgpt2_uses_the_number_of_english_subjects():
    bank, model = load_treebank(shared("ud-recent/UD_English-ParTUT")), "distilbert/distilgpt2"
    subjects = pairs(bank, max_words=12).query("relation == 'nsubj'")
    assert judge(model, subjects).accuracy >= 0.9
    settings = EditSettings(["nsubj_Number"], ["means"], silenced=[])
    table = intervene(model, bank, layers=[1], settings=settings).interventions
    flip = table[table.position == "controller"].iloc[0]
    assert flip.accuracy < 0.4 and flip.control_accuracy > 0.85 and flip.readable > 0.95
