"""What the tagger and the parser send to the device, and how often they wait for it."""

from functools import partial

import pytest
import torch
from helpers import DEVICE, ON_DEVICE, udlens
from lightning import Trainer
from spies import MeterSteps

from callbacks import Analysis
from datamodules import ParserDataModule, TaggerDataModule, loaders
from lightning_modules import ParserModule, TaggerModule
from udlens._util.staggering import staggered
from udlens.analysis.inspection import inspect
from udlens.bottleneck import PCA, Gaussian, refitting, sequence_prior, tag_words
from udlens.bottleneck.finished import fit_sequences
from udlens.bottleneck.temperatures import fit_temperatures
from udlens.data import examples
from udlens.networks.matrix_tree import arc_marginals, checked_later
from udlens.storage.runs import RunFolder, read_yaml
from udlens_cli import recipes

pytestmark = pytest.mark.gpu

RECIPES = [
    name
    for name in recipes.names(recipes.RECIPES)
    if read_yaml(recipes.find_config(name))["task"] in ("tagger", "parser")
]
#: A step's operations. A recipe that needs more than the usual is listed.
USUAL_OPERATIONS = 600
OPERATIONS = {"tagger": 170, "annotator": 720, "vib-curve": 1000, "vib-curve-discrete": 650}
#: Its recurrent dropout takes a step for each word.
OPERATIONS_A_WORD = {"tagger-paper": 200}
#: Indices and gold ids. A stored vector, even of the tests' 32 units, would add 64 bytes a word.
BYTES_A_WORD, BYTES_A_CHARACTER = 100, 60
TREEBANK = "generated:suffixing-agglutinative:sentences=80"


def assert_steps_keep_to_the_budget(run, operations, a_word=0):
    counts, steps = MeterSteps.found[run]
    sentences = [words for step in steps for words in step]
    forms = [form for words in sentences for form in words]
    info, model = RunFolder(run).info, RunFolder(run).config["model"]
    trees = info["task"] == "parser" and "tree" in info["targets"] and model["loss"] == "tree"
    # The tree loss asks which sentences need the exact method, and that is all that comes back.
    waited_in = {line.partition(":")[0] for line in counts.waited_at}
    assert waited_in <= {"udlens.networks.matrix_tree"}, counts.waited_at
    assert counts.waits == (len(steps) if trees else 0)
    assert counts.bytes_out == (8 * len(sentences) if trees else 0)
    spells = info["task"] == "tagger" or model["character_units"] or model["finetune"]
    characters = sum(len(form) + 2 for form in forms) if spells else 0
    assert counts.bytes_in <= BYTES_A_WORD * len(forms) + BYTES_A_CHARACTER * characters
    assert counts.operations <= operations * len(steps) + a_word * len(forms)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_of_each_recipe(recipe, trained, metered):
    operations = OPERATIONS.get(recipe, USUAL_OPERATIONS)
    assert_steps_keep_to_the_budget(trained(recipe), operations, OPERATIONS_A_WORD.get(recipe, 0))


def test_steering_to_a_rate_and_scaling_a_loss_never_wait(small, metered, tmp_path):
    options = ["--model.target_rate=1", "--model.loss=head", "--trainer.precision=16-mixed"]
    options += ["--data.batch_words=100", "--trainer.enable_progress_bar=true"]
    options += ["--trainer.callbacks+=spies.MeterSteps", "--trainer.limit_train_batches=5"]
    udlens(*small("vib-discrete"), *ON_DEVICE, *options, "--run_dir", tmp_path)
    counts, steps = MeterSteps.found[tmp_path]
    assert len(steps) == 5  # one of which reads the rate on dev
    assert not counts.waited_at


def batches_of(words, monkeypatch):
    for module in (loaders, examples):
        monkeypatch.setattr(module, "EVALUATION_WORDS", words)


def trainer_with(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(accelerator=DEVICE, devices=1, enable_model_summary=False, **quiet, **options)


@pytest.fixture
def parser_on_device(trained, encoder, metered):
    module = ParserModule.load_from_checkpoint(trained("vib-continuous"))
    data = ParserDataModule(TREEBANK, str(encoder))
    trainer_with().validate(module, data, verbose=False)
    return module.to(DEVICE).eval()


@pytest.mark.parametrize("recipe", ["tagger", "annotator"])
def test_a_validation_waits_no_more_for_more_batches(recipe, trained, metered, monkeypatch):
    kind, data = ParserModule, ParserDataModule(TREEBANK)
    if recipe == "tagger":
        kind, data = TaggerModule, TaggerDataModule(TREEBANK)
    module, waits, batches, results = kind.load_from_checkpoint(trained(recipe)), [], [], []
    for words in (2000, 2000, 30):  # the first fills the store
        batches_of(words, monkeypatch)
        with metered() as counts:
            results += (trainer := trainer_with()).validate(module, data, verbose=False)
        waits.append(counts.waits)
        batches += trainer.num_val_batches
    assert batches[2] > batches[1] + 3
    assert waits[2] <= waits[1]
    assert results[2] == pytest.approx(results[1], abs=1e-5)


def test_analyses_wait_no_more_for_more_batches(parser_on_device, metered, monkeypatch):
    network, dev = parser_on_device.network, parser_on_device.examples("dev")
    batches_of(30, monkeypatch)
    assert len([*dev.sample()]) > 4
    for analyse in (tag_words, inspect):
        with metered() as counts:
            analyse(network, dev)
        assert counts.waits <= 5  # for the copies of the last batch


def test_the_search_for_temperatures_waits_only_as_it_ends(parser_on_device, metered):
    with metered() as counts:
        found = fit_temperatures(
            parser_on_device.network, parser_on_device.examples("dev").sample()
        )
    assert found == parser_on_device.network.temperatures
    assert counts.waits <= 6


def test_refits_wait_no_more_for_more_rounds(parser_on_device, metered, monkeypatch):
    network, (train, dev) = (
        parser_on_device.network,
        map(parser_on_device.examples, ("train", "dev")),
    )
    found = []
    for rounds in (1, 3):
        monkeypatch.setattr(refitting, "_ROUNDS", rounds)
        monkeypatch.setattr(sequence_prior, "_MAX_EPOCHS", rounds)
        with metered() as counts:
            refitting.refit_bounds(network, train, dev)
            fit_sequences(network, train)
        found.append(counts)
    assert found[1].operations > 1.5 * found[0].operations
    assert found[1].waits == found[0].waits <= 14  # a solve, and the prior's weights in and out


def test_scaling_and_pca_bring_back_no_vector(encoder, metered):
    module, data = ParserModule(PCA(4), lstm_layers=1), ParserDataModule(TREEBANK, str(encoder))
    trainer_with(max_steps=1, limit_val_batches=0).fit(module, data)
    vectors = data.vectors("train")
    with metered() as counts:
        module.network.calibrate(vectors)
    width = vectors.tokens.shape[1]
    assert vectors.tokens.device.type == DEVICE
    assert counts.bytes_out <= 8 * width * (width + 4)  # the covariance, two means and two scales


def test_a_plain_trainers_analysis_refits_on_the_device(encoder):
    class Noting(Analysis):
        def analyse(self, module, data, reporter):
            places.append((module.device.type, module.settled))

    places, module = [], ParserModule(Gaussian(4, 8), lstm_layers=1, lstm_units=8)
    trainer = trainer_with(max_steps=1, limit_val_batches=0, callbacks=[Noting()])
    trainer.fit(module, ParserDataModule(TREEBANK, str(encoder)))
    assert places == [(DEVICE, True)]
    assert module.device.type == "cpu"


def test_a_doubtful_sentence_that_is_checked_later_is_still_exact():
    scores = torch.zeros(2, 4, 4)
    scores[0, 2, 3] = scores[0, 3, 2] = 200  # a cycle, which the determinant cannot resolve
    lengths, calls = torch.tensor([3, 3]), []

    def marginals(rows):
        calls.append(rows)
        return arc_marginals(scores[rows].to(DEVICE), lengths[rows].to(DEVICE))

    found = staggered(checked_later(partial(marginals, rows)) for rows in ([0, 1], [1]))
    assert calls == [[0, 1], [1], [0, 1]]
    torch.testing.assert_close(found[0].cpu(), arc_marginals(scores, lengths))
    assert found[0][0, :, 1:].sum(0).tolist() == pytest.approx([1, 1, 1])
