"""The memory that `probe` takes for a dictionary of 65,536 features on 50,000 words.

    python -m benchmarks.dictionary_memory English-EWT

The figure includes the dictionary's weights. Memory is read as Linux reports it.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.shapes import text_of, thin
from udlens.lens import probe
from udlens.treebank import load_treebank

FEATURES, WORDS, DEV = 65_536, 50_000, 5000


def megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def save_dictionary(folder: Path, width: int, k: int) -> None:
    """A TopK of random directions, which are so many that the best of them add up to any vector."""
    directions, vectors = torch.randn(FEATURES, width), torch.randn(64, width)
    largest, places = (vectors @ directions.T).topk(k)
    decoded = (largest[:, None] @ directions[places])[:, 0]
    weights = {
        "W_enc": directions.T.contiguous(),
        "W_dec": directions * (decoded * vectors).sum() / decoded.square().sum(),
        "b_enc": torch.zeros(FEATURES),
        "b_dec": torch.zeros(width),
    }
    folder.mkdir()
    save_file(weights, folder / "sae_weights.safetensors")
    config = {"architecture": "topk", "k": k, "hook_name": "blocks.0.hook_resid_post"}
    (folder / "cfg.json").write_text(json.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--k", type=int, default=64)
    options = parser.parse_args()
    treebank, shape = load_treebank(options.treebank), thin(options.width, 1)
    # Large weights mix in the context, and a tokenizer that has seen little cuts words small.
    shape.sizes["initializer_range"] = 0.3
    with tempfile.TemporaryDirectory() as scratch:
        texts, folder = [*map(text_of, treebank.train[:20])], Path(scratch, "dictionary")
        model = shape.save(Path(scratch, "model"), texts, "cpu")
        save_dictionary(folder, options.width, options.k)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
        before = megabytes("VmRSS")
        units = probe(
            model,
            treebank,
            dictionary=folder,
            max_words=WORDS - DEV,
            max_dev_words=DEV,
            device="cpu",
        ).units
    print(
        f"{len(units):,} features fire, {units.words.sum() / 1e6:.1f} million times in all. "
        f"The peak is {megabytes('VmHWM') - before:.0f} MB over the {before:.0f} MB before."
    )


if __name__ == "__main__":
    main()
