"""Train a very small GPT-2 on a treebank's text, and keep checkpoints for `udlens series`.

python -m benchmarks.tiny_model English-EWT tiny-gpt2
"""

import argparse
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from benchmarks.shapes import text_of, tokenizer_of
from udlens._util.fitting import fit, learning_rate_factor
from udlens.treebank import load_treebank

KEPT = (0, 8, 32, 128, 256, 512, 1024, 2048)
BATCH, LENGTH = 16, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", help="only its train is read")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    texts = [*map(text_of, load_treebank(options.treebank).train)]
    tokenizer = tokenizer_of(texts)
    stream = torch.tensor([i for ids in tokenizer(texts)["input_ids"] for i in (0, *ids)])
    torch.manual_seed(1)
    sizes = {"n_positions": LENGTH, "n_embd": 128, "n_layer": 4, "n_head": 4}
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes)
    )
    starts = (stream[:-LENGTH] == 0).nonzero()  # so that a text begins as it does when it is judged

    def loss(_: int) -> torch.Tensor:
        ids = stream[starts[torch.randint(len(starts), (BATCH,))] + torch.arange(LENGTH)]
        return model(ids, labels=ids).loss

    def keep(step: int) -> None:
        if step in KEPT:
            for part in (model, tokenizer):
                part.save_pretrained(options.folder / f"checkpoint-{step}")

    keep(0)
    optimizer, steps = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1), KEPT[-1]
    fit(
        optimizer, loss, [range(steps)], lambda n: learning_rate_factor("one-cycle", n, steps), keep
    )


if __name__ == "__main__":
    main()
