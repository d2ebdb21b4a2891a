"""`circuit` against oracles in plain torch, which run each text whole and in float64.

An oracle is a forward pass with *taps*. A tap is given some vectors, [variant, position, node,
unit], and returns those with which the pass goes on. Each node has a gate at each position, which
moves it to its counterfactual: an exact effect opens the gate, and an estimate is the slope in it.
For edges, every reader has a tap of its own, whose nodes are the writers before it.
"""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from itertools import cycle
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from architectures import DEPTH, tiny_model, tokenizer

from udlens.lens import CircuitSettings, circuit

STEPS, EXACT = 3, {"nodes": 9, "neurons": 6, "edges": 40}
ROLES = ("controller", "between", "prediction", "elsewhere")
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2}
#: The embeddings, the blocks, and the last linear map of a block's attention and feed-forward part.
MODULES = {
    "gpt2": ("transformer.drop", "transformer.h", "attn.c_proj", "mlp.c_proj"),
    "llama": ("model.embed_tokens", "model.layers", "self_attn.o_proj", "mlp.down_proj"),
    "phi": ("model.embed_tokens", "model.layers", "self_attn.dense", "mlp.fc2"),
    "gpt_neox": ("gpt_neox.embed_in", "gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "bert": ("bert.embeddings", "bert.encoder.layer", "attention.output.dense", "output.dense"),
}
CUTTER = tokenizer()
CUTTER.add_special_tokens({"mask_token": "<mask>"})


def stimuli():
    """Each letter is a piece. Forms differ in one or in several, and so do their lengths."""
    shapes = cycle(["a {} by {} {} up", "{} at {} {} his", "so one {} of {} {}"])
    nouns = cycle([("man", "men"), ("foot", "feet"), ("it", "we"), ("he", "we"), ("cow", "kye")])
    verbs = cycle([("is", "are"), ("were", "was"), ("has", "had"), ("go", "do")])
    for place in "us me you them all two Al Bo Cy Di Ed Flo".split():
        shape, (noun, other), (good, bad) = next(shapes), next(nouns), next(verbs)
        changed = shape.replace("one", "two").replace("his", "our")
        yield {
            "good": shape.format(noun, place, good),
            "bad": shape.format(noun, place, bad),
            "sentence_counterfactual": changed.format(other, place, good),
        }


PAIRS = pd.DataFrame(stimuli())


class Term(NamedTuple):
    """A text whose log-probabilities of some pieces are added to a margin, or taken from it."""

    ids: list[int]
    others: list[int]
    places: list[int]
    pieces: list[int]
    sign: int
    roles: np.ndarray


def terms_of(pair, masked):
    good, bad, other = (
        [CUTTER.encode(word, add_special_tokens=False) for word in text.split()]
        for text in (pair.good, pair.bad, pair.sentence_counterfactual)
    )
    (target,) = (i for i in range(len(good)) if good[i] != bad[i])
    start = 1 + sum(map(len, good[:target]))
    first = start + len(commonprefix([good[target], bad[target]]))
    for sign, words in ((1, good), (-1, bad)):
        changed = [*other[:target], words[target], *other[target + 1 :]]
        ids, others = (
            np.array([CUTTER.bos_token_id, *np.concatenate(side), CUTTER.eos_token_id])
            for side in (words, changed)
        )
        end = start + len(words[target])
        flags = [old != new for old, new in zip(words, changed, strict=True) for _ in old]
        controller = 1 + np.flatnonzero(flags)
        if not masked:
            places, length = [*range(first - 1, end - 1)], end - 1
            roles = roles_of(length, controller[controller < start], places)
            yield Term(ids[:length], others[:length], places, ids[first:end], sign, roles)
        for place in range(first, end) if masked else ():
            shown = np.stack([ids, others])
            shown[:, place:end] = CUTTER.mask_token_id
            yield Term(*shown, [place], ids[[place]], sign, roles_of(len(ids), controller, [place]))


def roles_of(length, controller, predicting):
    def role(place):
        if place in predicting:
            return "prediction"
        if place in controller:
            return "controller"
        inside = min(*controller, *predicting) < place < max(*controller, *predicting)
        return "between" if inside else "elsewhere"

    return np.array([role(place) for place in range(length)])


def with_hooks(kinds, model, ids, tap):
    """The forward pass of transformers, with taps on these kinds of node."""
    embeddings, blocks, mixer, exit_ = MODULES[model.config.model_type]
    counts = {"head": model.config.num_attention_heads, "mlp": 1}

    def tapped(kind, layer, values):
        if kind not in kinds:
            return values
        by_node = values.unflatten(2, (counts.get(kind, values.shape[2]), -1))
        return tap([(kind, layer, i) for i in range(by_node.shape[2])], by_node).flatten(2)

    with ExitStack() as hooks:
        entry = model.get_submodule(embeddings)
        hooks.enter_context(entry.register_forward_hook(lambda _, args, out: tap(None, out)))
        for n, block in enumerate(model.get_submodule(blocks), 1):
            mixing, leaving = block.get_submodule(mixer), block.get_submodule(exit_)
            for hook in (
                mixing.register_forward_pre_hook(lambda _, a, n=n: tapped("head", n, a[0])),
                leaving.register_forward_pre_hook(lambda _, a, n=n: tapped("neuron", n, a[0])),
                leaving.register_forward_hook(lambda _, a, out, n=n: tapped("mlp", n, out)),
            ):
                hooks.enter_context(hook)
        return model(ids).logits


def projected(kind, block, stream):
    """The queries, keys and values of all heads, each [variant, position, head, unit]."""
    if kind == "gpt2":
        three = block.attn.c_attn(block.ln_1(stream)).chunk(3, -1)
    elif kind == "gpt_neox":
        fused = block.attention.query_key_value(block.input_layernorm(stream))
        return fused.unflatten(-1, (-1, 3, 8)).unbind(-2)
    else:
        maps = (getattr(block.self_attn, f"{letter}_proj") for letter in "qkv")
        three = (linear(block.input_layernorm(stream)) for linear in maps)
    return [own.unflatten(-1, (-1, 8)) for own in three]


def rotated(config, vectors):
    if not (rope := getattr(config, "rope_parameters", None)):
        return vectors
    half = int(4 * rope.get("partial_rotary_factor", 1))
    angles = torch.arange(vectors.shape[1])[:, None] / rope["rope_theta"] ** (
        torch.arange(half) / half
    )
    turned = torch.complex(vectors[..., :half], vectors[..., half : 2 * half]) * (1j * angles).exp()
    return torch.cat([turned.real, turned.imag, vectors[..., 2 * half :]], -1)


def by_hand(model, ids, tap):
    """A decoder with no residual stream: each reader adds up the writers for itself."""
    config, base, length = model.config, model.base_model, ids.shape[1]
    kind, heads = config.model_type, config.num_attention_heads
    group = heads // getattr(config, "num_key_value_heads", heads)
    embedded = model.get_input_embeddings()(ids) + (
        base.wpe.weight[:length] if kind == "gpt2" else 0
    )
    written, biases = {("embedding", 0, 0): tap(None, embedded)}, 0
    ahead = torch.full((length, length), -torch.inf).triu(1)

    def read(*reader):
        names = [(*writer, *reader) for writer in written]
        return tap(names, torch.stack([*written.values()], 2)).sum(2) + biases

    for layer, block in enumerate(model.get_submodule(MODULES[kind][1]), 1):
        queries, keys, values = (
            [projected(kind, block, read(name, layer, i))[part][:, :, i] for i in range(count)]
            for part, (name, count) in enumerate(
                {"query": heads, "key": heads // group, "value": heads // group}.items()
            )
        )
        beside = read("mlp", layer, 0) if kind in ("phi", "gpt_neox") else None
        mixer = block.get_submodule(MODULES[kind][2])
        weights = mixer.weight if kind == "gpt2" else mixer.weight.T
        for head, query in enumerate(queries):
            logits = rotated(config, query) @ rotated(config, keys[head // group]).mT / 8**0.5
            mixed = (logits + ahead).softmax(-1) @ values[head // group]
            written["head", layer, head] = mixed @ weights[8 * head : 8 * head + 8]
        biases = biases + (0 if mixer.bias is None else mixer.bias)
        norm = {"gpt2": "ln_2", "phi": "input_layernorm"}.get(kind, "post_attention_layernorm")
        stream = read("mlp", layer, 0) if beside is None else beside
        written["mlp", layer, 0] = block.mlp(block.get_submodule(norm)(stream))
    last = {"gpt2": "ln_f", "llama": "norm", "phi": "final_layernorm"}.get(kind, "final_layer_norm")
    return model.get_output_embeddings()(base.get_submodule(last)(read("logits", DEPTH, 0)))


class Oracle:
    """Means over some pairs."""

    def __init__(self, forward, pairs, masked):
        self.forward, self.count, self.nodes = forward, len(pairs), {}
        self.terms = [term for pair in pairs.itertuples() for term in terms_of(pair, masked)]
        self.seen = [[self._record(ids) for ids in (t.ids, t.others)] for t in self.terms]

    def _record(self, ids):
        seen = {}

        def tap(names, vectors):
            seen[names and names[0]] = vectors
            self.nodes |= dict.fromkeys(names or ())
            return vectors

        self.forward(torch.tensor(ids)[None], tap)
        return seen

    def _margins(self, term, gates, edit, start):
        """`gates` is [variant, position, node], and `edit` gives the way that an open one goes."""
        columns = {name: column for column, name in enumerate(self.nodes)}

        def tap(names, vectors):
            if names is None:
                return start
            own = gates[:, :, [columns[name] for name in names], None]
            return vectors + own * edit(names[0], vectors)

        logprobs = self.forward(torch.tensor(term.ids).expand(len(gates), -1), tap).log_softmax(2)
        return term.sign * logprobs[:, term.places, term.pieces].sum(1) / self.count

    def patched(self, patches):
        """The margin under each patch, which is a set of nodes and a role."""
        total, nodes = 0, np.array([[n in own for n in self.nodes] for own, _ in patches])
        for term, (own, other) in zip(self.terms, self.seen, strict=True):
            places = np.array([(term.roles == role) | (role == "all") for _, role in patches])
            gates = torch.tensor(places[:, :, None] & nodes[:, None])
            start = own[None].expand(len(gates), -1, -1)
            total += self._margins(term, gates, lambda n, now, to=other: to[n] - now, start)
        return total.numpy()

    def estimates(self):
        """For each role and node, the integrated estimate and the plain one."""
        totals = dict.fromkeys((*ROLES, "all"), 0)
        shares = torch.arange(1, STEPS + 1).double()[:, None, None] / STEPS
        for term, (own, other) in zip(self.terms, self.seen, strict=True):
            gates = torch.zeros(STEPS, len(term.ids), len(self.nodes), requires_grad=True)
            start = shares * own[None] + (1 - shares) * other[None]
            edit = lambda name, _, own=own, other=other: other[name] - own[name]  # noqa: E731
            self._margins(term, gates, edit, start).sum().backward()
            for role in totals:
                totals[role] -= gates.grad[:, (term.roles == role) | (role == "all")].sum(1).numpy()
        return {
            (name, role): (slopes[:, column].mean(), slopes[-1, column])
            for role, slopes in totals.items()
            for column, name in enumerate(self.nodes)
        }


def close(found, expected):
    """To within rounding, of figures that are far from it."""
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    "kind, level",
    [
        *((kind, level) for kind in ("gpt2", "llama", "bert") for level in ("nodes", "neurons")),
        *((kind, "edges") for kind in ("gpt2", "llama", "phi", "gpt_neox")),
    ],
)
def test_scores_exact_effects_and_faithfulness_are_the_oracles(kind, level):
    masked = kind == "bert"
    loader = "AutoModelForMaskedLM" if masked else "AutoModelForCausalLM"
    model = tiny_model(kind, loader, **GROUPED if kind == "llama" else {}).requires_grad_(False)
    for weights in model.parameters():
        weights *= 2.5 if weights.dim() == 2 else 1
    settings = CircuitSettings(levels=[level], steps=STEPS, exact=EXACT[level])
    found = circuit(model, PAIRS, settings=settings, tokenizer=CUTTER)

    kinds = ("head", "mlp") if level == "nodes" else ("neuron",)
    forward = by_hand if level == "edges" else partial(with_hooks, kinds)
    forward = partial(forward, deepcopy(model).double())
    choosing, measuring = (
        Oracle(forward, PAIRS[(found.pairs.part == part).to_numpy()], masked)
        for part in ("choose", "measure")
    )
    if level == "edges":
        columns = [f"{end}_{key}" for end in ("from", "to") for key in ("kind", "layer", "index")]
        table = found.edges.assign(role="all")
    else:
        table, columns = found.nodes, ["kind", "layer", "index"]
    table = table.assign(node=[*table[columns].itertuples(index=False, name=None)])
    assert {*table.node} == {*choosing.nodes}

    estimates = choosing.estimates()
    expected = [estimates[cell] for cell in zip(table.node, table.role, strict=True)]
    close(table[["score", "score_plain"]], expected)

    measured = table.dropna(subset="exact")
    of_kind = table[table.role == "all"].groupby(table.get("kind", "role")).exact
    assert of_kind.count().equals(of_kind.size().clip(upper=EXACT[level]))
    patches = [({row.node}, row.role) for row in measured.itertuples()]
    whole, *margins = choosing.patched([(set(), "all"), *patches])
    close(measured.exact, whole - np.array(margins))

    ranked = sorted(choosing.nodes, key=lambda node: -abs(estimates[node, "all"][0]))
    curve = found.faithfulness
    sets = [{*side} for size in curve["size"] for side in (ranked[size:], ranked[:size])]
    full, empty, *margins = measuring.patched([(own, "all") for own in (set(), {*ranked}, *sets)])
    close(curve[["margin", "margin_empty"]].iloc[0], [full, empty])
    close(curve.faithfulness, (np.array(margins[::2]) - empty) / (full - empty))
    close(curve.lost, (full - np.array(margins[1::2])) / (full - empty))
