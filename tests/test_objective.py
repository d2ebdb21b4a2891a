"""The assembled loss against its formula, and the parts that users write themselves."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from helpers import SMALL_PARSER, refusal, udlens
from lightning import Trainer
from torch.distributions import Normal, kl_divergence

from datamodules import ParserDataModule
from lightning_modules import ParserModule
from udlens import UdlensError, load
from udlens.bottleneck import (
    MLP,
    Bottleneck,
    Code,
    Gaussian,
    GoldPOS,
    InputSizes,
    VariationalBottleneck,
)
from udlens.bottleneck.network import ParserNetwork
from udlens.data.examples import ParserExamples
from udlens.heads import TreeHead
from udlens.storage.runs import RunFolder
from udlens.treebank.generated import Language
from udlens.treebank.vocabulary import Vocabulary


def trees(length):
    def reaches_root(heads, word):
        for _ in heads:
            word = word and heads[word - 1]
        return word == 0

    for heads in itertools.product(range(length + 1), repeat=length):
        if heads.count(0) == 1 and all(reaches_root(heads, w + 1) for w in range(length)):
            yield heads


@pytest.mark.parametrize(
    "beta, gamma, gated",
    [(0.0, None, False), (0.3, 0.1, False), (2.0, None, False), (0.3, 0.1, True)],
)
def test_the_loss_and_its_gradient_follow_the_formula(beta, gamma, gated):
    """p and q descend the objective; r and s descend their own KLs at full weight."""
    sample = Language().sample("train", 100)
    sentence, vocabulary = next(s for s in sample if len(s) == 4), Vocabulary.of(sample)
    torch.manual_seed(0)
    tags = Gaussian(3, 5, gated=gated)
    module = ParserModule(tags, beta, gamma, lstm_units=4, arc_size=4, label_size=3)
    module.trainer = SimpleNamespace(global_step=0)
    head = TreeHead.of(vocabulary)
    network = module.network = ParserNetwork(
        vocabulary, InputSizes(6, 6, 0), module.bottleneck, module.settings, [head]
    ).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    if gated:
        torch.nn.init.normal_(tags.gates.log_odds, std=0.05)
    openness = tags.gates() if gated else torch.ones(3)
    batch = ParserExamples([sentence], vocabulary, None).batch([0])
    inputs, layout = batch.inputs, batch.inputs.layout
    inputs.words, inputs.types, inputs.form_ids = *torch.randn(2, 4, 6), torch.arange(4)
    torch.manual_seed(1)
    loss, reported = module.summed_loss(batch)
    loss.backward()

    def normal(code):
        return Normal(code.value, code.scale)

    torch.manual_seed(1)
    p, s = normal(network.encode(inputs)), normal(network.encode_types(inputs))
    r = normal(tags.distribution(tags.prior[None] * openness.detach().repeat(2)))
    (scores,) = network.outputs(p.loc + p.scale * torch.randn(4, 3), layout)
    weights = {heads: scores.arcs[0, heads, [1, 2, 3, 4]].sum() for heads in trees(4)}
    gold_heads, relations, _ = batch.gold.ids.t()
    labels = head.parser.labels(scores, gold_heads, layout)
    log_q = weights[tuple(sentence.heads)] - torch.stack([*weights.values()]).logsumexp(0)
    log_q += sum(labels[i, relations[i]] for i in range(4) if sentence.heads[i])
    rate, context = kl_divergence(p, r).sum(), kl_divergence(p, s).sum()
    objective = -log_q + beta * rate + (beta if gamma is None else gamma) * context
    assert reported.item() == pytest.approx(objective.item(), rel=1e-5)
    price = len(sentence) * 0.001 * (1 - openness).sum()
    bounds = {id(parameter) for parameter in network.bottleneck.bound_parameters()}
    for parameter in network.parameters():
        own = rate + context if id(parameter) in bounds else objective + price
        (expected,) = torch.autograd.grad(own, parameter, retain_graph=True)
        torch.testing.assert_close(parameter.grad, expected, rtol=1e-3, atol=1e-4)


class UnitNoise(VariationalBottleneck):
    """It has no `for_training`, and hands options on by `**kwargs`."""

    draws = []

    def __init__(self, **kwargs):
        super().__init__(**{"size": 4, "hidden_size": 8, "dropout": 0.0} | kwargs)

    def build(self, sizes):
        self.build_encoders(sizes, self.size)
        return self.size

    def distribution(self, outputs):
        return Code(outputs)

    def kl(self, p, q):
        return (p.value - q.value).square().sum(1) / 2

    def sample(self, code, uniform):
        self.draws.append(self.training)
        return code.value + torch.special.ndtri(uniform)


def test_a_users_variational_bottleneck_trains_with_noise_and_loads(train, on_tagger):
    own = ["--model.bottleneck=test_objective.UnitNoise", "--model.bottleneck.dict_kwargs.size=5"]
    run = train("own", "--config=parser", *on_tagger, *own, epochs=1)
    assert any(UnitNoise.draws) and load(run).tags(["a"]).vectors.shape == (1, 5)
    assert ParserModule.load_from_checkpoint(run).bottleneck.options == {"size": 5}


def test_options_are_those_of_the_outermost_constructor():
    class Narrow(MLP):
        def __init__(self, width=3, **kwargs):
            super().__init__(width, **kwargs)

    class Mixin(Bottleneck):
        """It has no constructor, so it must not come between its subclass and MLP's."""

    class Mixed(Mixin, MLP):
        pass

    assert Mixed(5).options == {"size": 5, "hidden_size": 512, "dropout": 0.1}
    assert Narrow(dropout=0.2).options == {"width": 3, "dropout": 0.2}
    with pytest.raises(UdlensError, match="cannot hold"):
        ParserModule(Narrow(hidden_size=torch.tensor(3)))


@pytest.mark.parametrize(
    "options",
    [
        "iden --model.beta=0.1",
        "vib-curve --model.beta_warmup=0.1",
        "anneal --model.beta=0.1",
        "vib-discrete --model.target_rate=1 --model.beta=0.1",
        "vib-curve --model.select_by=objective",
        "gold-pos --model.input_dropout=0.2",
        "iden --model.label_layers=0",
        "iden --model.targets=upos --model.arc_size=8",
        "iden --model.mix_bands=true",
    ],
)
def test_an_option_that_nothing_reads_is_refused(options, treebank, capsys):
    said = refusal(capsys, "fit", f"--data.treebank={treebank}", "--config", *options.split())
    assert f"{options.split()[-1].partition('=')[0]} would have no effect" in said


@pytest.mark.brief
def test_python_refuses_one_too_but_a_stored_runs_config_may_have_it(short_test, tmp_path):
    module, trainer = ParserModule(GoldPOS(), beta=0.1), Trainer(max_steps=1, logger=False)
    with pytest.raises(UdlensError, match="beta would have no effect"):
        trainer.fit(module, ParserDataModule(str(short_test)))
    options = [f"--data.treebank={short_test}", "--trainer.max_steps=1", *SMALL_PARSER]
    udlens("fit", "--config=gold-pos", *options, "--run_dir", tmp_path / "old")
    config = tmp_path / "old" / "config.yaml"
    config.write_text(config.read_text().replace("beta: 0.001", "beta: 0.1"))
    udlens("fit", "--config", config, "--run_dir", tmp_path / "new")
    assert RunFolder(tmp_path / "new").config["model"]["beta"] == 0.1
