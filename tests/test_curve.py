"""One model for a range of rates, and one trained to a chosen rate."""

import csv
import math

import numpy as np
import pytest
import torch
from forks import two_tasks
from helpers import NO_TREE, SMALL_TAGS, refusal, summary, udlens, wandb_records
from lightning import Callback, Trainer
from safetensors.numpy import load_file

import udlens as api
from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens._util.errors import UdlensError
from udlens.bottleneck import CategoricalCurve, GaussianCurve, InputSizes, steering
from udlens.bottleneck.curve import Dial, position_for_step
from udlens.bottleneck.rates import RateTable
from udlens.storage.runs import RunFolder
from udlens.treebank import read
from udlens_cli.main import main

TINY_CURVE = [
    *SMALL_TAGS,
    "--model.lstm_units=16",
    "--data.batch_words=60",
    "--model.input_dropout=0.1",
    "--curve.points=6",
]
WORDS = ["ka", "dobi", "mu"]


def table(run, name="curve"):
    with (run / "tables" / f"{name}.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def curve(train_once, on_tagger):
    return train_once(
        "curve",
        "--config=vib-curve",
        *on_tagger,
        *TINY_CURVE,
        "--model.bottleneck.components=8",
        "--model.bottleneck.rates=[1,5]",
        "--inspection.enabled=false",
        "--config=probes",
        "--probes.train_words=600",
        "--config=maps",
        "--maps.methods=[tsne]",
        "--maps.points=40",
        "--curve.analysed_points=2",
        "--wandb.mode=offline",
        epochs=6,
    )


@pytest.fixture(scope="module")
def dev(treebank):
    return treebank / "toy-ud-dev.conllu"


def test_a_dial_interpolates_as_numpy_does():
    knots = torch.randn(6)
    for position in (0, 0.13, 0.4, 0.99, 1):
        expected = np.interp(position, np.linspace(0, 1, 6), knots.numpy())
        assert Dial(position).read(knots).item() == pytest.approx(expected, abs=1e-6)


def test_any_twenty_steps_visit_every_tenth_of_the_curve():
    for first in (0, 7, 123_456):
        tenths = {int(10 * position_for_step(step)) for step in range(first, first + 20)}
        assert tenths == set(range(10))


@pytest.mark.parametrize("power", [0.2, 0.6])
def test_steering_settles_a_lagging_power_law_at_its_exact_beta(power):
    level, rate = steering.first_level(torch.tensor(3.0)), torch.tensor(0.1)
    for _ in range(2000):
        missed = steering.miss(rate, 3.0)
        beta = steering.steered_beta(level, missed)
        level = steering.next_level(level, missed, 1, 2000)
        rate += (2 * beta**-power - rate) / 50
    assert beta.item() == pytest.approx(1.5 ** (-1 / power), rel=0.01)


def test_a_survey_finds_a_rate_between_its_points_and_past_a_plateau():
    assert RateTable([8, 4, 2], []).position_of(math.sqrt(8)) == pytest.approx(0.75)
    uneven = RateTable([3.0, 3.2, 2.0, 2.1, -0.001], [])
    assert uneven.span == (0.001, 3.2)
    assert [uneven.position_of(rate) for rate in uneven.span] == [1, 0.25]


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: GaussianCurve(rates=[5, 1]), "a lowest and a highest"),
        (lambda: GaussianCurve(rates=[0, 1]), "above 0"),
        (lambda: GaussianCurve(rates=[1, math.inf]), "finite"),
        (lambda: CategoricalCurve(size=2), "raise size"),
    ],
)
def test_an_impossible_range_is_refused(make, cause):
    with pytest.raises(UdlensError, match=cause):
        make()


def test_late_in_training_the_heads_read_hard_tags_with_a_soft_gradient():
    bottleneck = CategoricalCurve(8, 4, hard_share=0.25)
    bottleneck.build(InputSizes(5, 5, 3))
    code = bottleneck.encode(torch.randn(20, 5))
    early, late = (bottleneck.for_training(code, progress) for progress in (0.7, 0.8))
    assert early.amax(1).mean() < 0.95 and set(late.unique().tolist()) == {0, 1}
    assert torch.autograd.grad(late[:, 0].sum(), code.value)[0].any()


def test_one_run_draws_a_curve_that_theory_allows(curve):
    rows = table(curve)
    rates = [row["i_xt"] for row in rows]
    # This language has no use for 5 nats, so the top of the curve is flat.
    assert rates[1:] == sorted(rates[1:], reverse=True) and rates[0] > 1.9 and rates[-1] < 1.4
    assert rows[-1]["i_yt"] == max(rows[-1]["i_yt_parser"], rows[-1]["i_yt_transitions"])
    assert rows[0]["las_sampled"] > rows[-1]["las_sampled"] + 0.1
    assert rows[0]["beta"] < rows[-1]["beta"]
    for row in rows:
        assert 0 <= row["i_yt"] <= min(row["h_y"], row["i_xt"])
        assert 2 ** row["i_xt_bits"] == pytest.approx(math.exp(row["i_xt"]))
    for key in ("beta", "i_xt", "i_context", "las", "las_sampled"):
        assert rows[0][key] == pytest.approx(summary(curve)[f"val/{key}"], abs=1e-5)


def test_probes_maps_and_wandb_follow_the_curve(curve):
    kept = [row.get("probe/upos_retained") for row in table(curve)]
    assert kept[0] > kept[5] and kept[1:5] == [None] * 4
    assert (curve / "figures" / "map_tsne_token_point5.png").exists()
    logged = str(wandb_records(curve))
    for key in ("curve/las_sampled/knot5", "charts/curve_i_yt_in_training", "tables/curve"):
        assert key in logged


def test_validate_and_predict_work_at_the_rate_asked_for(curve, dev, tmp_path):
    udlens("validate", "--ckpt_path", curve, "--rate", 1.7, "--run_dir", tmp_path / "run")
    results = summary(tmp_path / "run")
    assert results["val/i_xt"] == pytest.approx(1.7, rel=0.02)
    assert RunFolder(tmp_path / "run").info["rate"] == 1.7

    udlens("predict", curve, "--rate", 1.7, "--input", dev, "--output", tmp_path / "out.conllu")
    pairs = zip(read(dev), read(tmp_path / "out.conllu"), strict=True)
    attached = np.concatenate([np.equal(gold.heads, guess.heads) for gold, guess in pairs])
    assert attached.mean() == pytest.approx(results["val/uas"])
    assert api.load(curve, rate=1.7).network.bottleneck.beta == results["val/beta"]


def test_embed_and_python_agree_at_a_rate_and_leave_the_model_as_it_was(curve, dev, tmp_path):
    udlens("embed", curve, "--rate", 2, "--input", dev, "--output", tmp_path / "t.safetensors")
    model, words = api.load(curve), next(read(dev)).forms
    highest, at_two = model.tags(words).vectors, model.tags(words, rate=2).vectors
    written = load_file(tmp_path / "t.safetensors")["vectors"][: len(words)]
    np.testing.assert_allclose(written, at_two, atol=5e-3)
    assert np.abs(highest - at_two).max() > 0.1
    assert np.array_equal(model.tags(words).vectors, highest)
    loaded = api.load(curve, rate=2)
    assert loaded.annotate(words, True) == model.annotate(words, True, rate=2)
    assert model.rates[1] == pytest.approx(max(row["i_xt"] for row in table(curve)), rel=0.05)


def test_a_rate_that_the_model_lacks_is_refused(curve, discrete, tagger, dev, tmp_path, capsys):
    lowest, highest = api.load(curve).rates
    span = f"{lowest:.3g} to {highest:.3g} nats"
    for rate in (0.01, 99, "nan", -1):
        assert span in refusal(capsys, "predict", curve, f"--rate={rate}", "--input", dev)
    elsewhere = ["--run_dir", tmp_path / "run"]
    assert span in refusal(capsys, "test", "--ckpt_path", curve, "--rate=99", *elsewhere)
    assert not (tmp_path / "run").exists()
    assert "vib-curve" in refusal(capsys, "embed", discrete, "--rate=1", "--input", dev)
    assert "vib-curve" in refusal(capsys, "predict", tagger, "--rate=1", "--input", dev)
    same_folder = ["--ckpt_path", curve, "--run_dir", curve]
    assert "another --run_dir" in refusal(capsys, "validate", *same_folder, "--rate=2")
    for printed in (f"{lowest:.3g}", f"{highest:.3g}"):
        assert len(api.load(curve, rate=float(printed)).annotate(WORDS)) == len(WORDS)


class StopAfterAnEpoch(Callback):
    armed = True

    def on_train_epoch_start(self, trainer, module):
        if self.armed and trainer.current_epoch == 1:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    "recipe",
    [
        ["--config=vib-curve-discrete", "--model.targets=[upos]", "--curve.points=2", *NO_TREE],
        ["--config=vib-discrete", "--model.target_rate=1"],
    ],
)
@pytest.mark.brief
def test_steering_resumes_exactly(recipe, train, on_tagger, short_test, tmp_path, monkeypatch):
    options = [*on_tagger, *recipe, *SMALL_TAGS, "--inspection.enabled=false"]
    whole = train("whole", *options, epochs=2)
    stopping = f"--trainer.callbacks={__name__}.StopAfterAnEpoch"
    place = [f"--data.treebank={short_test}", f"--run_dir={tmp_path}"]
    assert main(["fit", *options, *place, "--trainer.max_epochs=2", stopping]) == 130
    monkeypatch.setattr(StopAfterAnEpoch, "armed", False)
    udlens("fit", "--ckpt_path", tmp_path / "last.ckpt")
    for key in ("val/beta", "val/i_xt", "test/h_y_given_t"):
        assert summary(tmp_path)[key] == summary(whole)[key]
    if "--curve.points=2" in recipe:
        assert table(tmp_path) == table(whole) and "upos_sampled" in table(whole)[0]


@pytest.mark.brief
def test_two_processes_train_a_curve_that_one_reads_alike(on_tagger, short_test, tmp_path):
    options = ["--config=vib-curve", *on_tagger, *SMALL_TAGS, "--curve.points=2"]
    options += ["--curve.tighten=false", "--inspection.enabled=false", "--trainer.max_epochs=2"]
    two = ["--trainer.devices=2", "--trainer.accelerator=cpu", f"--run_dir={tmp_path / 'two'}"]
    two_tasks("fit", *options, *two, f"--data.treebank={short_test}")
    lowest = table(tmp_path / "two")[-1]
    one = [f"--rate={lowest['i_xt']}", f"--run_dir={tmp_path / 'one'}"]
    udlens("validate", "--ckpt_path", tmp_path / "two", *one)
    for key in ("i_xt", "las_sampled", "h_y_given_t"):
        assert summary(tmp_path / "one")[f"val/{key}"] == pytest.approx(lowest[key], rel=1e-4)


@pytest.mark.parametrize("recipe, rate", [("vib-continuous", 3.0), ("vib-discrete", 1.2)])
def test_a_run_lands_on_its_target_rate(recipe, rate, train, on_tagger):
    options = [*on_tagger, *TINY_CURVE[:-1], "--trainer.check_val_every_n_epoch=100"]
    options += ["--inspection.enabled=false", "--plane.enabled=false"]
    run = train("target", f"--config={recipe}", f"--model.target_rate={rate}", *options, epochs=6)
    assert summary(run)["val/i_xt"] == pytest.approx(rate, rel=0.1)


@pytest.mark.brief
def test_gates_shut_only_where_the_rate_is_dear(train, on_tagger):
    options = ["--config=vib-continuous", *on_tagger, "--model.bottleneck.hidden_size=32"]
    options += ["--data.batch_words=60", "--trainer.check_val_every_n_epoch=100"]
    options += ["--model.bottleneck.size=64", "--inspection.enabled=false"]
    cheap, dear = (train("gates", *options, f"--model.beta={beta}") for beta in (0.0001, 0.1))
    assert (api.load(cheap).network.bottleneck.gates() > 0.5).all()
    assert 1 <= (api.load(dear).network.bottleneck.gates() > 0.5).sum() <= 16


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--config=vib-discrete", "--model.target_rate=5"], "128 tags hold under 4.85"),
        (["--config=vib-continuous", "--model.target_rate=0"], "above 0"),
        (["--config=mlp", "--model.target_rate=2"], "no rate to steer"),
        (["--config=vib-curve", "--model.target_rate=2"], "--rate after training"),
        (["--config=anneal", "--model.target_rate=2"], "annealing sets beta"),
        (["--config=vib-continuous", "--curve.enabled=true"], "no curve"),
    ],
)
def test_options_that_contradict_steering_are_refused(options, cause, treebank, on_tagger, capsys):
    assert cause in refusal(capsys, "fit", *options, *on_tagger, f"--data.treebank={treebank}")


def test_a_subclass_may_add_a_sum_and_a_figure(discrete, on_tagger, treebank):
    class Counting(ParserModule):
        def measure(self, batch):
            return super().measure(batch) | {"twice": 2 * batch.inputs.layout.sizes}

        def summarise(self, totals):
            results = super().summarise(totals)
            return results | {"errors": (1 - results["las"]) * totals["words"]}

    embeddings = on_tagger[-1].partition("=")[2]
    trainer = Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    data = ParserDataModule(str(treebank), embeddings)
    (results,) = trainer.validate(Counting.load_from_checkpoint(discrete), data, verbose=False)
    saved = summary(discrete)
    assert results["val/twice"] == 2
    assert results["val/errors"] == pytest.approx((1 - saved["val/las"]) * saved["val/words"])


def test_scores_at_round_rates_are_read_off_the_table(curve):
    rows, results = table(curve), summary(curve)
    above = min((row for row in rows if row["i_xt"] > 2), key=lambda row: row["i_xt"])
    below = max((row for row in rows if row["i_xt"] < 2), key=lambda row: row["i_xt"])
    share = math.log(2 / below["i_xt"]) / math.log(above["i_xt"] / below["i_xt"])
    expected = share * above["las_sampled"] + (1 - share) * below["las_sampled"]
    assert results["curve/score_at_2"] == pytest.approx(expected)
    assert "curve/score_at_10" not in results
