"""What opening a model adds to a process's peak memory, against the size of its weights.

    python -m benchmarks.loading HuggingFaceTB/SmolLM2-135M

Each way of opening it runs in a process of its own, in bf16, and reads one sentence. Imports are
not counted, and the tokenizer is.
"""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import transformers

from udlens.embeddings import open_source

WORDS = ["The", "otters", "sleep", "."]


def plain(name: str) -> None:
    tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(WORDS), return_tensors="pt")
    transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16)(**tokens)


def all_layers(name: str) -> None:
    open_source(name, open_source(name).depth, precision="bf16").token_vectors([WORDS])


def default_layers(name: str) -> None:
    open_source(name, precision="bf16").token_vectors([WORDS])


def empty_model(name: str) -> torch.nn.Module:
    with torch.device("meta"):
        return transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(name))


def added_bytes(way: Callable[[str], None], name: str) -> int:
    empty_model(name)  # which imports the model's code
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with torch.no_grad():
        way(name)
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def main(name: str) -> None:
    weights = 2 * sum(p.numel() for p in empty_model(name).parameters())
    print(f"{name} has {weights / 1e6:.0f} MB of weights in bf16")
    for way in (plain, all_layers, default_layers):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            added = process.submit(added_bytes, way, name).result()
        print(f"{way.__name__:<16}{added / 1e6:6.0f} MB  {added / weights:.2f} times")


if __name__ == "__main__":
    main(sys.argv[1])
