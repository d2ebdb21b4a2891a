"""nnsight and TransformerLens on a GPT-2, for a task that a JSON file gives. Prints JSON.

A case is a sentence's pieces up to its prediction, its counterfactual's, and the good and the bad
piece. Results are means over the cases, keyed as udlens names its nodes and edges. Neither peer
computes a gradient for a weight, or more than the two logits that a margin needs.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nnsight import NNsight
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import (
    EdgeAttributionConfig,
    Node,
    attribution_patch,
    cache_activation_and_gradient,
)
from transformers import AutoModelForCausalLM

KINDS = {"embed": "embedding", "attn_head_out": "head", "mlp_out": "mlp", "mlp_in": "mlp"}
KINDS |= {"q_input": "query", "k_input": "key", "v_input": "value", "logits": "logits"}
#: A bit at a time, values to add up by name.
Terms = Iterator[Iterable[tuple[str, float]]]
Margin = Callable[[Tensor], Tensor]


def _margin(last: tuple[Tensor, Tensor], direction: Tensor, final: Tensor) -> Tensor:
    return (final[last] * direction).sum()


def batches(cases: list, size: int, output: Tensor) -> Iterator[tuple[Tensor, Tensor, Margin]]:
    """Of like lengths, each with the sum of its margins as a function of the last vectors."""
    cases = sorted(cases, key=lambda case: len(case[0]))
    for start in range(0, len(cases), size):
        *sides, good, bad = map(list, zip(*cases[start : start + size], strict=True))
        ids, others = (
            torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, side)], batch_first=True)
            for side in sides
        )
        last = torch.arange(len(ids)), torch.tensor([len(text) - 1 for text in sides[0]])
        direction = (output[good] - output[bad]).detach()
        yield ids, others, partial(_margin, last, direction)


@torch.no_grad()
def exact(plain: Any, cases: list, size: int) -> Terms:
    model = NNsight(plain.transformer)
    heads, width = plain.config.n_head, plain.config.n_embd // plain.config.n_head
    for ids, others, margin in batches(cases, size, plain.lm_head.weight):
        kept = []
        with model.trace(input_ids=others, use_cache=False):
            for block in model.h:
                kept.append((block.attn.c_proj.input, block.mlp.output))
        whole = margin(plain.transformer(ids, use_cache=False)[0])
        for layer, (mixed, written) in enumerate(kept):
            for head in range(heads + 1):
                units = slice(head * width, (head + 1) * width)
                with model.trace(input_ids=ids, use_cache=False):
                    if head < heads:
                        model.h[layer].attn.c_proj.input[..., units] = mixed[..., units]
                    else:
                        model.h[layer].mlp.output = written
                    final = model.ln_f.output.save()
                name = f"head {layer + 1} {head}" if head < heads else f"mlp {layer + 1} 0"
                yield [(name, float(whole - margin(final)))]


def _name(node: Node) -> str:
    if node.kind in ("embed", "logits"):
        return KINDS[node.kind]
    return f"{KINDS[node.kind]} {node.layer + 1} {node.head or 0}"


def _without_logits(bridge: Any) -> Callable[[Margin], Callable[[Tensor], Tensor]]:
    """The output layer is given no position, and a metric reads what would have entered it."""
    seen = {}

    def keep(final: Tensor, hook: Any) -> Tensor:
        seen["final"] = final
        return final[:, :0]

    bridge.add_hook("unembed.hook_in", keep)
    return lambda margin: lambda logits: margin(seen["final"])


def estimated(bridge: Any, metric: Callable, level: str, cases: list, size: int) -> Terms:
    """Its own function, which runs one pair at a time whatever it is given.

    It takes the gradient on the second text, so that is the sentence, and the sign is turned.
    """
    for ids, others, margin in batches(cases, 1, bridge.W_E):
        found = attribution_patch(bridge, others, ids, metric(margin), EdgeAttributionConfig(level))
        if level == "node":
            yield (
                (_name(n), -score) for n, score in found.node_scores.items() if n.kind != "embed"
            )
        else:
            yield ((" > ".join(map(_name, e)), -score) for e, score in found.edge_scores.items())


def batched(bridge: Any, metric: Callable, cases: list, size: int) -> Terms:
    """The faster way to the nodes' scores: its cache of gradients, for a batch at a time."""
    for ids, others, margin in batches(cases, size, bridge.W_E):
        with torch.no_grad():
            other = cache_activation_and_gradient(bridge, others, metric(margin), None, False)
        own = cache_activation_and_gradient(bridge, ids, metric(margin))
        for layer in range(bridge.cfg.n_layers):
            for kind, hook in {"head": "attn.hook_z", "mlp": "hook_mlp_out"}.items():
                name = f"blocks.{layer}.{hook}"
                terms = (own.activations[name] - other.activations[name]) * own.gradients[name]
                scores = terms.sum((0, 1, -1)).view(-1).tolist()
                yield [(f"{kind} {layer + 1} {i}", score) for i, score in enumerate(scores)]


def main(task: dict[str, Any]) -> dict[str, Any]:
    torch.set_num_threads(1)
    plain = AutoModelForCausalLM.from_pretrained(task["model"]).eval()
    bridge = TransformerBridge.boot_transformers(task["model"], device="cpu").eval()
    metric, cases, found = _without_logits(bridge), task["cases"], {}
    ways = {
        "exact": partial(exact, plain),
        "nodes": partial(estimated, bridge, metric, "node"),
        "batched": partial(batched, bridge, metric),
        "edges": partial(estimated, bridge, metric, "edge"),
    }
    for name, way in ways.items():
        list(way([min(cases, key=lambda case: len(case[0]))], 1))  # to warm up
        means, seconds, started = defaultdict[str, float](float), 0.0, time.process_time()
        for terms in way(cases, task["batch"]):
            seconds += time.process_time() - started  # adding up is not the peer's work
            for key, value in terms:
                means[key] += value / len(cases)
            started = time.process_time()
        found[name] = seconds, means
    return found


if __name__ == "__main__":
    print("\nRESULT", json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
