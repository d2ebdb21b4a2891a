"""minicons and nnsight on a task that a JSON file gives. Prints their time and results as JSON."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch


def with_minicons(task: dict[str, Any]) -> dict[str, Any]:
    from minicons import scorer

    masked, texts = task["masked"], task["texts"]
    model = (scorer.MaskedLMScorer if masked else scorer.IncrementalLMScorer)(task["model"], "cpu")
    # Its masked scorer calls the tokenizer by a name that transformers 5 has dropped.
    model.tokenizer.batch_encode_plus = model.tokenizer.__call__
    options = {"PLL_metric": "within_word_l2r"} if masked else {"bos_token": True}
    scores, started = [], time.perf_counter()
    for start in range(0, len(texts), task["batch"]):
        batch = texts[start : start + task["batch"]]
        scores += model.sequence_score(batch, reduction=lambda x: x.sum(0).item(), **options)
    return {"seconds": time.perf_counter() - started, "results": scores}


@torch.no_grad()
def with_nnsight(task: dict[str, Any]) -> dict[str, Any]:
    """Add each shift at each layer of a GPT-2. Only the last position reaches the head."""
    from nnsight import NNsight
    from transformers import AutoModelForCausalLM

    plain = AutoModelForCausalLM.from_pretrained(task["model"]).eval()
    model, cases, shifts = NNsight(plain.transformer), task["cases"], torch.tensor(task["shifts"])
    margins = torch.zeros(len(plain.transformer.h), len(shifts), len(cases))
    started = time.perf_counter()
    for start in range(0, len(cases), task["batch"]):
        texts, edited, good, bad = zip(*cases[start : start + task["batch"]], strict=True)
        ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, texts)], batch_first=True)
        rows, last = torch.arange(len(ids)), [len(text) - 1 for text in texts]
        for layer in range(len(margins)):
            for number, shift in enumerate(shifts):
                with model.trace(input_ids=ids, use_cache=False):
                    model.h[layer].input[rows, list(edited)] += shift
                    final = model.ln_f.output.save()
                logits = plain.lm_head(final[rows, last])
                found = logits[rows, list(good)] - logits[rows, list(bad)]
                margins[layer, number, start : start + len(ids)] = found
    return {"seconds": time.perf_counter() - started, "results": margins.flatten().tolist()}


if __name__ == "__main__":
    run = {"minicons": with_minicons, "nnsight": with_nnsight}[sys.argv[1]]
    print("\nRESULT", json.dumps(run(json.loads(Path(sys.argv[2]).read_text()))))
