"""Finding circuits: a planted one, the pairs that serve, intervals, overlap and architectures."""

import logging
from itertools import combinations, product

import agreeing
import numpy as np
import pandas as pd
import pytest
import torch
from architectures import tiny_model
from helpers import refusal, shared, summary, udlens, write_conllu
from test_language_models import with_mask

from udlens import UdlensError
from udlens.circuits.edges import Edges
from udlens.circuits.levels import Units
from udlens.circuits.overlap import shared_columns
from udlens.circuits.patching import EVERYTHING, NOTHING, Patch, Patcher
from udlens.circuits.planning import plan
from udlens.lens import CircuitSettings, circuit
from udlens.lens import pairs as mine
from udlens.lens.given import contrast_inputs, given_pairs
from udlens.runtime.sites import Site
from udlens.runtime.wiring import Unwired, wiring_of
from udlens.stats.spans import Span
from udlens.usage.locating import locate

SMALL = {"phenomena": ["nsubj_Number"], "max_pairs": 40, "exact": 6}
STEMS = ["".join(own) for own in product("bdfgk", "ao", "tm")]


def written(between="x y", after=" z", **more):
    """Pairs for the tokenizer that has a piece for each character."""
    return [
        {
            "good": f"a {stem}o {between} ro{after}",
            "bad": f"a {stem}o {between} ri{after}",
            "sentence_counterfactual": f"a {stem}i {between} ro{after}",
            **more,
        }
        for stem in STEMS
    ]


def opened(kind, pairs, model=None, **settings):
    loader = "AutoModelForMaskedLM" if "bert" in kind else "AutoModelForCausalLM"
    model = model or tiny_model(kind, loader, **settings)
    return contrast_inputs(model, None, pairs, None, 64, {}, 1, "cpu", with_mask())


def planned(inputs, most=20):
    return plan(inputs.model, inputs.pairs, None, most, 1)


@pytest.fixture(scope="module")
def found():
    model, tokenizer = agreeing.planted_circuit()
    return circuit(
        model, agreeing.treebank(), tokenizer=tokenizer, settings=CircuitSettings(**SMALL)
    )


def members(rows, *columns):
    return {*rows[rows.in_circuit == 1][[*columns]].itertuples(index=False, name=None)}


def test_exactly_the_planted_circuit_is_found(found):
    nodes = {("mlp", 1, 0), ("head", 2, 2), ("mlp", 3, 0), ("neuron", 1, 3), ("neuron", 3, 5)}
    assert members(found.nodes, "kind", "layer", "index") == nodes
    ends = "from_kind from_layer from_index to_kind to_layer to_index to_heads".split()
    assert members(found.edges, *ends) == {
        ("embedding", 0, 0, "mlp", 1, 0, ""),
        ("mlp", 1, 0, "value", 2, 1, "2 3"),
        ("head", 2, 2, "mlp", 3, 0, ""),
        ("mlp", 3, 0, "logits", 3, 0, ""),
    }
    chosen = found.faithfulness[found.faithfulness.chosen == 1]
    assert chosen["size"].tolist() == [3, 2, 4]
    np.testing.assert_allclose(chosen[["faithfulness", "lost"]], 1, atol=0.03)
    assert chosen.random.abs().max() < 0.1


def test_each_planted_node_acts_in_its_role(found):
    rows = found.nodes[(found.nodes.in_circuit == 1) & (found.nodes.role != "all")]
    acting = rows[rows.score.abs() > 0.1].set_index(["kind", "layer"]).role.to_dict()
    late = dict.fromkeys([("head", 2), ("mlp", 3), ("neuron", 3)], "prediction")
    assert acting == {("mlp", 1): "controller", ("neuron", 1): "controller", **late}
    by_role = found.nodes.pivot(index=["kind", "layer", "index"], columns="role", values="score")
    np.testing.assert_allclose(by_role.pop("all"), by_role.sum(axis=1), atol=1e-5)
    # It attends evenly to the start, the noun, and one adverb or two.
    assert 1 / 4 < found.top_heads.to_controller[0] < 1 / 3


def test_a_chain_s_every_link_has_the_whole_effect(found):
    pairs = found.pairs[found.pairs.part == "choose"]
    whole = (pairs.margin - pairs.margin_counterfactual).mean()
    links = found.circuit.query("in_circuit == 1 and role == 'all'")
    assert whole > 2
    np.testing.assert_allclose(links[["exact", "score"]], whole, rtol=0.05)
    assert (links.exact_low < links.exact).all()
    assert found.estimates.pearson.min() > 0.99
    measured = found.nodes[found.nodes.role == "all"].groupby("kind").exact.count()
    assert measured.to_dict() == {"head": 6, "mlp": 3, "neuron": 6}


def test_the_command_gives_the_notebook_s_tables(found, tmp_path):
    for part in agreeing.planted_circuit():
        part.save_pretrained(tmp_path / "model")
    bank = agreeing.treebank()
    for split in ("train", "dev"):
        write_conllu(tmp_path / f"bank/x-{split}.conllu", getattr(bank, split))
    options = ["--phenomena", "nsubj_Number", "--max_pairs=40", "--model.exact=6"]
    run = tmp_path / "run"
    udlens(
        "circuit", tmp_path / "model", "--treebank", tmp_path / "bank", *options, "--run_dir", run
    )
    for name in ("nodes", "edges", "faithfulness"):
        stored, here = pd.read_csv(run / f"tables/{name}.csv"), getattr(found, name)
        numbers = here.select_dtypes("number").columns
        np.testing.assert_allclose(stored[numbers], here[numbers], atol=1e-6)
    assert summary(run)["circuit/size/nsubj_Number"] == 3
    about = pd.read_csv(run / "tables/circuit.csv").loc[0, ["model", "searched"]]
    assert about.tolist() == ["model", "1 2 3"]


def test_pairs_with_no_counterfactual_are_refused(capsys, tmp_path):
    for part in agreeing.planted():
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "x.csv").write_text("good,bad\nbato now runo,bato now runi\n")
    said = refusal(capsys, "circuit", tmp_path / "model", "--pairs", tmp_path / "x.csv")
    assert "1 as sentence_counterfactual is missing" in said


@pytest.mark.parametrize(
    "kind, pair, roles",
    [
        # <s> ▁ a ▁ b a t o ▁ x ▁ y ▁ r, and then in a masked model <mask> ▁ z </s>
        ("gpt2", written()[0], "3330000011111" + "2"),
        ("bert", written()[0], "33300000111111" + "2333"),
        # A word that agrees with the controller, before it or after the target.
        (
            "gpt2",
            written()[0] | {"sentence_counterfactual": "e bati x y ro q"},
            "3000000011111" + "2",
        ),
        (
            "bert",
            written()[0] | {"sentence_counterfactual": "a bati x y ro q"},
            "33300000111111" + "2003",
        ),
    ],
)
def test_the_role_of_each_piece(kind, pair, roles):
    inputs = opened(kind, [pair, *written()[1:]])
    with inputs.running():
        (experiment,), _ = planned(inputs)
    (own,) = (own for own in experiment.members if own.case.pair.line == 1)
    assert "".join(map(str, own.roles[0])) == roles


@pytest.mark.parametrize(
    "counterfactual, reason",
    [
        ("a batis x y ro z", "more pieces, or fewer"),
        ("an bat x y ro z", None),  # the two changed words are side by side
        ("a batis x  ro z", "more pieces, or fewer"),
        ("a bato x y ri z", "changes nothing but the target"),
        ("", "sentence_counterfactual is missing"),
    ],
)
def test_a_counterfactual_that_cannot_serve_is_left_out(counterfactual, reason):
    inputs = opened(
        "gpt2", [written()[0] | {"sentence_counterfactual": counterfactual}, *written()[1:]]
    )
    with inputs.running():
        _, left = planned(inputs)
    assert [reason in row["reason"] for row in left] == ([True] if reason else [])


def test_no_sentence_both_chooses_and_measures():
    """A decoder sees no difference between sentences that differ only after the target."""
    other_way = [
        {"good": p["good"].replace("o", "i"), "bad": p["sentence_counterfactual"]}
        | {"sentence_counterfactual": p["bad"]}
        for p in written(after=" w")
        if "a" in p["good"][2:]
    ]
    pairs = [*written(), *written(after=" q"), *other_way, *written(phenomenon="other")]
    inputs = opened("gpt2", pairs)
    with inputs.running():
        (first, second), _ = planned(inputs, 100)

    def stems(part):
        return {own.case.pair.good[2:5] for own in part.members}

    assert len(first.members) == 50
    assert not stems(first.choosing) & stems(first.measuring)
    assert stems(second.unseen_by(first)) == stems(second.measuring) - stems(first.choosing)


def test_variants_of_a_sentence_leave_room_for_the_others():
    inputs = opened("gpt2", written()[:12] * 4)
    with inputs.running():
        (experiment,), _ = planned(inputs, 12)
    assert (experiment.choosing.sentences, experiment.measuring.sentences) == (6, 6)


def test_an_id_that_all_pairs_share_is_named_as_a_cause():
    inputs = opened("gpt2", written(pair_id=1))
    with inputs.running(), pytest.raises(UdlensError, match="share a pair_id"):
        planned(inputs)


@pytest.mark.parametrize("form", "是有")
def test_with_no_spaces_a_change_may_touch_either_form_of_the_target(form):
    pair = {"good": "猫狗是人", "bad": "猫狗有人", "sentence_counterfactual": f"猫羊{form}人"}
    assert locate(*given_pairs([pair]), any_change=True).counterfactual == [(1, 2, "羊")]


@pytest.mark.parametrize("wrong", [{"steps": 2.0}, {"exact": -1}, {"max_pairs": None}])
def test_a_count_must_be_one(wrong):
    with pytest.raises(UdlensError, match="give a whole number"):
        CircuitSettings(**wrong)


def test_a_circuit_that_cannot_be_measured_on_other_pairs_says_so(caplog):
    """The second phenomenon has twelve of the first one's sentences."""
    pairs = [*written(phenomenon="first"), *written(phenomenon="second")[:12]]
    settings = CircuitSettings(levels=["nodes"], steps=1, exact=0, random_sets=1)
    model = tiny_model("gpt2", "AutoModelForCausalLM")
    overlap = circuit(model, pairs, tokenizer=with_mask(), settings=settings).overlap
    assert "second" not in {*overlap.query("circuit_phenomenon == 'first'").phenomenon}
    assert "The circuit for first is not measured on second" in caplog.text


WIRED = {
    "gpt2": {},
    "llama": {"num_attention_heads": 4},
    "qwen3": {"num_attention_heads": 4},
    "phi3": {"num_attention_heads": 4, "head_dim": 4},
    "gpt_neox": {},
    "gptj": {},
    "falcon": {},
    "bloom": {},
    "opt": {},
    "mixtral": {},
    "llama4_text": {},
    "modernbert": {},
}


@pytest.mark.parametrize("kind", WIRED)
def test_a_node_s_edges_add_up_to_the_node(kind):
    """In their scores, and when all of them are patched. This holds in any wiring."""
    inputs = opened(kind, written(), **WIRED[kind])
    with inputs.running():
        model, layers, part = inputs.model, [1, 2, 3], planned(inputs, 12)[0][0].choosing
        nodes = Patcher(model, Units("nodes", model.backbone, ("head", "mlp"), layers), part)
        edges = Patcher(model, Edges(model.backbone, layers), part)
        writers = [
            *zip(*(edges.level.labels[f"from_{k}"] for k in nodes.level.labels), strict=True)
        ]
        leaving = [
            [i for i, own in enumerate(writers) if own == node]
            for node in zip(*nodes.level.labels.values(), strict=True)
        ]
        scores, expected = edges.scores(2)[:, 0], nodes.scores(2).sum(1)
        patched = edges.margins([*map(Patch, leaving), EVERYTHING])
        alone = nodes.margins([Patch([node]) for node in range(len(leaving))])
    summed = np.stack([scores[:, own].sum(1) for own in leaving], 1)
    np.testing.assert_allclose(summed, expected, atol=2e-3 * np.abs(expected).max())
    np.testing.assert_allclose(patched[:-2], alone[:-1], atol=2e-5)
    np.testing.assert_allclose(patched[-2], patched[-1], atol=2e-5)


def test_an_adapter_s_weights_count_in_the_edges():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["v_proj", "o_proj"], init_lora_weights=False)
    model, scores = peft.get_peft_model(tiny_model("llama", "AutoModelForCausalLM"), config), []
    for own in (lambda: model, model.merge_and_unload):
        inputs = opened("llama", written(), own().eval())
        with inputs.running():
            level, part = Edges(inputs.model.backbone, [1, 2, 3]), planned(inputs)[0][0].choosing
            scores.append(Patcher(inputs.model, level, part).scores(1))
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("kind, parallel", [("gpt_neox", True), ("gptj", True), ("gpt2", False)])
@pytest.mark.parametrize("scale", [0, 1e4])
def test_the_wiring_is_found_however_much_the_heads_write(kind, parallel, scale):
    inputs = opened(kind, written())
    with inputs.running():
        backbone = inputs.model.backbone
        for weights in backbone.modules(Site("head", 1))[0].parameters():
            weights *= scale
        wiring = wiring_of(backbone)[0]
    assert wiring.parallel == parallel
    assert isinstance(wiring.second_norm, torch.nn.LayerNorm)


def compiled_by_block(model):
    for block in model.model.layers:
        block.compile(backend="eager")
    return model


@pytest.mark.parametrize("change", [torch.nn.Module.double, compiled_by_block])
def test_how_a_model_is_held_changes_no_score(change):
    model, scores = tiny_model("llama", "AutoModelForCausalLM"), []
    settings = CircuitSettings(max_pairs=12, steps=1, exact=1)
    for own in (lambda same: same, change):
        found = circuit(own(model), written(), tokenizer=with_mask(), settings=settings)
        scores.append(np.sort([*found.nodes.score, *found.edges.score]))
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("kind", ["bert", "gemma2", "olmo2", "granite"])
def test_a_model_whose_stream_is_no_plain_sum_has_no_edges(kind):
    inputs = opened(kind, written(), **({"residual_multiplier": 0.5} if kind == "granite" else {}))
    with inputs.running(), pytest.raises(Unwired):
        Edges(inputs.model.backbone, [1, 2, 3])


def test_a_level_that_a_model_lacks_is_left_out_unless_it_is_asked_for():
    model, options = tiny_model("bert", "AutoModelForMaskedLM"), {"tokenizer": with_mask()}
    found = circuit(model, written(), layers=[2], settings=CircuitSettings(exact=0), **options)
    assert found.edges.empty
    assert {*found.nodes.layer} == {2}
    assert {*found.nodes.role} == {"all", "controller", "between", "prediction", "elsewhere"}
    with pytest.raises(UdlensError, match="no circuit of edges"):
        circuit(model, written(), settings=CircuitSettings(levels=["edges"]), **options)


def test_neither_batches_nor_shortcuts_change_a_figure(monkeypatch):
    pairs = [own | {"bad": own["bad"][:-2] + "s z"} for own in written("x" * 40)[:7]] + written()[
        7:
    ]
    found = []
    for shortcuts in (True, False):
        inputs = opened("llama", pairs)
        if shortcuts:
            monkeypatch.setattr("udlens.runtime.reruns._CONTEXT_BYTES", 20_000)
            monkeypatch.setattr("udlens.runtime.passes._LONGEST_IN_A_TREE", 50)
        with inputs.running():
            model, part = inputs.model, planned(inputs)[0][0].choosing
            if not shortcuts:
                vars(model.passes).update(tree_size=0, skips=False, narrows=False)
            assert bool(model.passes.context_bytes) == shortcuts
            patcher = Patcher(
                model, Units("nodes", model.backbone, ("head", "mlp"), [1, 2, 3]), part
            )
            patches = [NOTHING, Patch([7]), Patch([3], role=1), Patch(4), Patch(4, kept=True)]
            found.append((patcher.scores(3), patcher.margins(patches)))
    for first, second in zip(*found, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


def scored(model):
    """The scores of nodes and edges, and the margins under a patch of either."""
    inputs = contrast_inputs(model, None, written(), None, 64, {}, 1, "auto", with_mask())
    with inputs.running():
        backbone, part = inputs.model.backbone, planned(inputs)[0][0].choosing
        levels = Units("nodes", backbone, ["head", "mlp"], [1, 2, 3]), Edges(backbone, [1, 2, 3])
        patchers = [Patcher(inputs.model, level, part) for level in levels]
        found = [(own.scores(2), own.margins([Patch([4]), Patch(5)])) for own in patchers]
    return np.concatenate([figures.ravel() for two in found for figures in two])


@pytest.mark.parametrize("backward", [False, True])
def test_a_batch_that_does_not_fit_is_split(backward, monkeypatch):
    monkeypatch.setattr("udlens.runtime.packing._WIDTH", 16)
    model, refused = tiny_model("llama", "AutoModelForCausalLM"), []
    expected = scored(model)

    def fail(_):
        refused.append(backward)
        raise torch.OutOfMemoryError

    def limited(_, __, output):
        if len(output) > 2 and output.requires_grad:
            output.register_hook(fail) if backward else fail(output)

    model.model.layers[1].mlp.register_forward_hook(limited)
    np.testing.assert_allclose(scored(model), expected, atol=1e-5)
    assert refused


def test_a_model_that_heeds_nothing_has_no_circuit(caplog):
    model, tokenizer = agreeing.planted_circuit()
    with torch.no_grad():
        model.lm_head.weight[:, agreeing.CARRIED] = 0
        model.model.layers[1].self_attn.v_proj.weight[:, 8:].normal_()
        model.model.layers[1].self_attn.o_proj.weight[8:, 1:10].normal_()
    settings = CircuitSettings(**SMALL, levels=["nodes"])
    with caplog.at_level(logging.WARNING):
        found = circuit(model, agreeing.treebank(), tokenizer=tokenizer, settings=settings)
    assert found.nodes.score.abs().max() > 0
    assert not found.nodes.in_circuit.any()
    assert found.faithfulness.faithfulness_low.isna().all()
    assert "no more than chance" in caplog.text


@pytest.mark.parametrize("count", [8, 40])
def test_the_interval_of_faithfulness_covers(count):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        whole = rng.gamma(3, 2, count)
        kept = whole * rng.normal(0.8, 0.3, count) + rng.normal(0, 1, count)
        found = Span(whole, np.zeros(count), range(count)).columns("f", kept)
        covered.append(not (found["f_low"] > 0.8 or found["f_high"] < 0.8))
    assert 0.93 < np.mean(covered) < 0.998


@pytest.mark.parametrize("count, chance", [(6, 0.1), (15, 0.05), (15, 0.95), (50, 0.02), (50, 0.3)])
def test_the_interval_of_random_sets_covers_where_one_node_carries_all(count, chance):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        whole = rng.gamma(6, 1, count)
        drawn = whole * (rng.random(count) < chance)
        found = Span(whole, np.zeros(count), range(count)).columns("f", drawn, drawn=True)
        covered.append(not (found["f_low"] > chance or found["f_high"] < chance))
    assert np.mean(covered) > 0.94


def test_distilgpt2_carries_number_in_a_few_nodes():
    settings = CircuitSettings(["nsubj_Number"], ["nodes"], exact=0)
    mined = mine(shared("ud-recent/UD_English-ParTUT")).query("relation == 'nsubj'")
    found = circuit("distilbert/distilgpt2", mined, settings=settings)
    at_24 = found.faithfulness.set_index("size").loc[24]
    assert at_24.total == 78
    assert at_24.faithfulness >= 0.9
    assert at_24.random_high < 0.2
    assert found.top_heads[["layer", "index"]].values[:3].tolist() == [[6, 10], [4, 4], [5, 10]]


def test_the_chance_of_shared_heads_is_that_of_enumeration():
    inputs = opened("llama", written(), num_attention_heads=4)
    with inputs.running():
        level = Units("nodes", inputs.model.backbone, ("head", "mlp"), [1, 2])
    first, second = np.array([0, 1, 4, 5]), np.array([1, 2, 3, 4, 5, 9])
    draws = product(combinations(range(4), 3), range(5, 9))
    counts = np.array([len({0, 1, 5} & {*low, high}) for low, high in draws])
    assert shared_columns(level, first, second) == pytest.approx(
        {
            "shared_heads": 2,
            "shared_by_chance": counts.mean(),
            "shared_p_value": (counts >= 2).mean(),
        }
    )


def test_a_circuit_serves_only_what_shares_its_head():
    """Gender gets a path of its own, through the same blocks and another head."""
    model, tokenizer = agreeing.planted_circuit()
    low, middle, top = model.model.layers
    with torch.no_grad():
        for weights in (model.model.embed_tokens.weight, model.lm_head.weight):
            weights[:, 7:10] = 0
        for block in model.model.layers:
            block.mlp.up_proj.weight[:, 7:10] = block.mlp.down_proj.weight[7:10] = 0
        low.mlp.up_proj.weight[0, agreeing.GENDER] = low.mlp.down_proj.weight[7, 0] = 1
        middle.self_attn.v_proj.weight[1, 7], middle.self_attn.o_proj.weight[8, 11] = 1, 10
        top.mlp.up_proj.weight[0, 8], top.mlp.down_proj.weight[9, 0] = 1, 8
        model.lm_head.weight[:, 9] = model.model.embed_tokens.weight[:, agreeing.GENDER]
    pairs = [
        {"good": f"{noun}o {adverb} runo", "bad": f"{noun}o {adverb} run{ending}", "language": "xx"}
        | {"sentence_counterfactual": f"{noun}{ending} {adverb} runo", "phenomenon": name}
        for name, ending, adverbs in [
            ("number", "i", ["now", "here"]),
            ("number again", "i", ["often", "now now"]),
            ("gender", "a", ["here here", "now here"]),
        ]
        for noun, adverb in product(agreeing.NOUNS, adverbs)
    ]
    settings = CircuitSettings(levels=["nodes"], exact=0, random_sets=8)
    overlap = circuit(model, pairs, tokenizer=tokenizer, settings=settings).overlap
    same = overlap.phenomenon.str[0] == overlap.circuit_phenomenon.str[0]
    assert len(overlap) == 9
    np.testing.assert_allclose(overlap.faithfulness, same, atol=0.05)
    apart = overlap.phenomenon != overlap.circuit_phenomenon
    assert overlap.shared_heads[apart].tolist() == same[apart].tolist()
    assert (overlap.shared_by_chance[apart] == 1 / 4).all()
    assert (overlap.random[same] < 0.7).all()
