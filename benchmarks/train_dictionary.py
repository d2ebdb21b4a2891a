"""Trains a small TopK dictionary for a GPT-2 model with sae-lens, on the text of CoNLL-U files.

Run it in an environment that has sae-lens, with `python -P`, so that the files beside it shadow no
module. It does not import udlens.
"""

import argparse
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from sae_lens.training.sae_trainer import SAETrainer
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

TEXT = "# text = "


def texts_of(files: list[Path]) -> list[str]:
    lines = (line for file in files for line in file.read_text("utf-8").splitlines())
    return [line.removeprefix(TEXT) for line in lines if line.startswith(TEXT)]


@torch.no_grad()
def read_vectors(name: str, layer: int, texts: list[str]) -> Tensor:
    """[piece, unit]. Each text follows the start token, whose own vector is left out."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    model.h, model.ln_f = model.h[:layer], torch.nn.Identity()
    rows = sorted(([tokenizer.bos_token_id, *ids] for ids in tokenizer(texts).input_ids), key=len)
    return torch.cat(
        [
            model(ids, use_cache=False).last_hidden_state[:, 1:].flatten(0, 1)
            for _, same_length in groupby(rows, len)
            for ids in torch.tensor([*same_length]).split(64)
        ]
    )


def train(sae: Any, vectors: Tensor, steps: int, batch: int, rate: float) -> None:
    def batches() -> Iterator[Tensor]:
        while True:
            yield from (vectors[rows] for rows in torch.randperm(len(vectors)).split(batch)[:-1])

    # The trainer scales the vectors to this mean norm, and folds that into the weights at the end.
    scale = vectors.shape[1] ** 0.5 / vectors.norm(dim=1).mean()
    sae.b_dec.data = vectors.mean(0) * scale
    settings = SAETrainerConfig(
        total_training_samples=steps * batch,
        train_batch_size_samples=batch,
        lr=rate,
        lr_end=rate / 10,
        lr_warm_up_steps=steps // 50,
        lr_decay_steps=steps // 4,
        dead_feature_window=100,
        n_batches_for_norm_estimate=100,
    )
    SAETrainer(settings, sae, batches()).fit()


@torch.no_grad()
def describe(sae: Any, vectors: Tensor) -> str:
    error, firings = torch.zeros(()), torch.zeros(sae.cfg.d_sae)
    for some in vectors.split(2048):
        features = sae.encode(some)
        error += (sae.decode(features) - some).square().sum()
        firings += features.count_nonzero(0)
    explained = 1 - error / (vectors - vectors.mean(0)).square().sum()
    return (
        f"On {len(vectors)} held-out pieces, it explains {explained:.3f} of the variance with "
        f"{firings.sum() / len(vectors):.1f} features on, and {(firings == 0).sum()} never fire."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--layer", type=int, default=3, help="the number of blocks below it")
    parser.add_argument("--features", type=int, default=4096)
    parser.add_argument("--k", type=int, default=32)
    parser.add_argument("--steps", type=int, default=4000, help="of 512 pieces each")
    given = parser.parse_args()

    torch.manual_seed(0)
    texts = texts_of(given.files)
    held_out = read_vectors(given.model, given.layer, texts[::20])
    del texts[::20]
    vectors = read_vectors(given.model, given.layer, texts)
    metadata = SAEMetadata(
        model_name=given.model,
        hook_name=f"blocks.{given.layer - 1}.hook_resid_post",
        model_from_pretrained_kwargs={"center_writing_weights": False},
        prepend_bos=True,
    )
    config = TopKTrainingSAEConfig(
        d_in=vectors.shape[1],
        d_sae=given.features,
        k=given.k,
        normalize_activations="expected_average_only_in",
        metadata=metadata,
    )
    sae = TopKTrainingSAE(config)
    train(sae, vectors, given.steps, batch=512, rate=1e-3)
    sae.save_inference_model(given.out)
    print(f"Trained on {len(vectors)} pieces. {describe(sae, held_out)}")


if __name__ == "__main__":
    main()
