"""What a layer's width and axes cost its probes, though they change nothing that it holds.

python -m benchmarks.width English-EWT
"""

import sys
from collections.abc import Callable
from functools import cache
from zlib import crc32

import torch
from torch import Tensor

from udlens.embeddings import open_source
from udlens.lens import ProbeSettings, probe

MODEL, WIDTH, NOISE = "google/bert_uncased_L-2_H-128_A-2", 128, 640
#: From a sentence's layers [layer, word, unit] and its noise, to what is probed.
Change = Callable[[Tensor, Tensor], Tensor]


def rotation(size: int) -> Tensor:
    return torch.linalg.qr(torch.randn(size, size)).Q


def main(treebank: str) -> None:
    torch.manual_seed(1)
    mixing = rotation(WIDTH + NOISE)
    skewed = rotation(WIDTH) * torch.logspace(0, -2, WIDTH) @ rotation(WIDTH)
    changes: dict[str, Change] = {
        "as it is": lambda layers, _: layers,
        "640 units of noise": lambda layers, noise: torch.cat([layers, noise], 2),
        "the same, rotated": lambda layers, noise: torch.cat([layers, noise], 2) @ mixing,
        "condition number 100": lambda layers, _: layers @ skewed,
        "noise alone": lambda layers, noise: torch.stack([layers[0], noise[1, :, :WIDTH]]),
    }
    source = open_source(MODEL, bands=[[0], [2]])

    @cache
    @torch.no_grad()
    def read(words: tuple[str, ...]) -> Tensor:
        return source.token_vectors([words]).view(len(words), 2, WIDTH).transpose(0, 1)

    for name, change in changes.items():

        def vectors(words: list[str], change: Change = change) -> Tensor:
            seeded = torch.Generator().manual_seed(crc32(" ".join(words).encode()))
            return change(read(tuple(words)), torch.randn(2, len(words), NOISE, generator=seeded))

        for tuning_words in (ProbeSettings.tuning_words, 0):
            row = probe(
                vectors,
                treebank,
                ["tree"],
                layers=[1],
                max_words=10_000,
                max_dev_words=10_000,
                max_test_words=0,
                probes=ProbeSettings(tuning_words=tuning_words),
            ).layers.iloc[0]
            figures = f"LAS {100 * row.score:.1f}, beyond the word {row.beyond_word_uncut:.2f}"
            print(f"{name}, tuning_words={tuning_words}: {figures}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
