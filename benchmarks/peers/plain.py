"""What a researcher would write with `transformers` alone, on batches sorted by length."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

BATCH = 256


def _batches(tokenizer: Any, texts: list[str], device: str) -> Iterator[tuple[Tensor, Tensor]]:
    start = tokenizer.bos_token_id
    rows = sorted(([start, *ids] for ids in tokenizer(texts)["input_ids"]), key=len)
    for first in range(0, len(rows), BATCH):
        batch = tokenizer.pad({"input_ids": rows[first : first + BATCH]}, return_tensors="pt")
        yield batch["input_ids"].to(device), batch["attention_mask"].to(device)


def _states(model: Any, ids: Tensor, mask: Tensor, _: int) -> Tensor:
    """Every layer, and nothing is done with them."""
    return model.base_model(ids, mask, output_hidden_states=True).hidden_states[-1][:, 0, 0]


def _decoded(model: Any, ids: Tensor, mask: Tensor, _: int) -> Tensor:
    logits = model(ids, attention_mask=mask, use_cache=False).logits[:, :-1].float()
    return (logits.log_softmax(2).gather(2, ids[:, 1:, None])[..., 0] * mask[:, 1:]).sum(1)


def _masked(model: Any, ids: Tensor, mask: Tensor, mask_id: int) -> Tensor:
    """Each place is masked in turn, and the head runs at that place alone."""
    total = torch.zeros(len(ids), device=ids.device)
    for place in range(1, ids.shape[1]):
        hidden = ids.clone()
        hidden[:, place] = mask_id
        logits = model.lm_head(model.base_model(hidden, mask)[0][:, place]).float()
        total += logits.log_softmax(1).gather(1, ids[:, place, None])[:, 0] * mask[:, place]
    return total


@torch.no_grad()
def main(arguments: list[str]) -> None:
    job, folder, texts, device = arguments
    masked = transformers.AutoConfig.from_pretrained(folder).model_type == "xlm-roberta"
    kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(folder, dtype=torch.float32 if device == "cpu" else "auto")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    run = _states if job == "states" else _masked if masked else _decoded
    # The clock starts at the first pass, and udlens too cuts its text after that.
    model.to(device).get_input_embeddings()(torch.zeros(1, dtype=torch.long, device=device))
    batches = _batches(tokenizer, json.loads(Path(texts).read_text()), device)
    torch.cat([run(model, ids, mask, tokenizer.mask_token_id) for ids, mask in batches]).cpu()
