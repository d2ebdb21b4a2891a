"""Tiny dictionaries that sae-lens or sparsify saves, with what that package makes of fixed vectors.

The tests hold udlens to them. Run it in each package's own environment:

    python benchmarks/peers/dictionaries.py (sae_lens | sparsify) tests/dictionaries
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

WIDTH, FEATURES = 4, 9
Made = Iterator[tuple[str, Tensor, Tensor]]


def randomised(coder: Any) -> Any:
    """So that no bias is 0, no threshold is the same, and no row has a norm of 1."""
    for weight in coder.parameters():
        weight.data.normal_()
    return coder


def by_sae_lens(out: Path, vectors: Tensor) -> Made:
    import sae_lens
    from sae_lens.saes.sae import SAEMetadata

    def new(kind: str, **settings: Any) -> Any:
        metadata = SAEMetadata(hook_name="blocks.1.hook_resid_post", model_name="tiny")
        config = getattr(sae_lens, f"{kind}SAEConfig")
        config = config(d_in=WIDTH, d_sae=FEATURES, metadata=metadata, **settings)
        return randomised(getattr(sae_lens, f"{kind}SAE")(config))

    def used(name: str, scale: float = 1.0) -> tuple[str, Tensor, Tensor]:
        sae = sae_lens.SAE.load_from_disk(out / name, dtype="float32")
        features = sae.encode(vectors * scale)
        return name, features, sae.decode(features) / scale

    for name, sae in {
        "standard": new("Standard"),
        "unshifted": new("Standard", apply_b_dec_to_input=False),
        "layer-norm": new("Standard", normalize_activations="layer_norm"),
        "constant-norm": new("JumpReLU", normalize_activations="constant_norm_rescale"),
        "gated": new("Gated"),
        "jumprelu": new("JumpReLU"),
        "topk": new("TopK", k=5),
        "topk-rescaled": new("TopK", k=3, rescale_acts_by_decoder_norm=True),
        "bfloat16": new("Gated", dtype="bfloat16"),
    }.items():
        sae.save_model(out / name)
        yield used(name)

    sae = new("BatchTopKTraining", k=3)
    sae.topk_threshold.fill_(0.7)
    sae.save_inference_model(out / "batchtopk")
    yield used("batchtopk")

    from sae_lens.training.activation_scaler import ActivationScaler

    sae = new("TopKTraining", k=3, normalize_activations="expected_average_only_in")
    sae.save_model(out / "checkpoint")
    ActivationScaler(0.4).save(str(out / "checkpoint" / "activation_scaler.json"))
    yield used("checkpoint", scale=0.4)

    old: dict[str, dict[str, Any]] = {
        "old": {"hook_point": "blocks.2.hook_resid_pre", "normalize_activations": False},
        "old-topk": {
            "hook_name": "blocks.1.hook_resid_post",
            "architecture": "standard",
            "activation_fn_str": "topk",
            "activation_fn_kwargs": {"k": 2},
        },
    }
    for name, settings in old.items():
        new("Standard").save_model(out / name)
        settings |= {"d_in": WIDTH, "d_sae": FEATURES, "dtype": "torch.float32"}
        (out / name / "cfg.json").write_text(json.dumps(settings))
        yield used(name)

    yield from gemma_scopes(out, vectors, new("JumpReLU").state_dict())


def gemma_scopes(out: Path, vectors: Tensor, weights: dict[str, Tensor]) -> Made:
    """Their makers have no saver, so sae-lens's loaders are handed these files as the hub's."""
    from sae_lens import SAE
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def download(repo_id: str, filename: str, subfolder: str = "", **_: Any) -> Path:
        return out / repo_id / subfolder / filename

    first = "gemma-scope-2b-pt-res", "layer_1/width_16k/average_l0_4"
    second = "gemma-scope-2-1b-pt", "resid_post/layer_1_width_16k_l0_small"
    for place in (first, second):
        out.joinpath(*place).mkdir(parents=True, exist_ok=True)
    arrays: dict[str, Any] = {key: weight.numpy() for key, weight in weights.items()}
    np.savez(out.joinpath(*first, "params.npz"), **arrays)
    lowered = {key.lower(): weight for key, weight in weights.items()}
    save_file(lowered, out.joinpath(*second, "params.safetensors"))
    written = {"architecture": "jump_relu", "model_name": "gemma-3-1b-pt"}
    written["hf_hook_point_in"] = "model.layers.1.output"
    out.joinpath(*second, "config.json").write_text(json.dumps(written))
    for place, load in (
        (first, loaders.gemma_2_sae_huggingface_loader),
        (second, loaders.gemma_3_sae_huggingface_loader),
    ):
        with patch.multiple(
            loaders,
            hf_hub_download=download,
            get_safetensors_tensor_shapes=lambda *_: {"w_enc": [WIDTH, FEATURES]},
        ):
            config, state, _ = load(*place, cfg_overrides={"d_in": WIDTH, "d_sae": FEATURES})
        sae = SAE.from_dict(loaders.handle_config_defaulting(config))
        sae.load_state_dict(state)
        features = sae.encode(vectors)
        yield place[0], features, sae.decode(features)


def by_sparsify(out: Path, vectors: Tensor) -> Made:
    from sparsify import SparseCoder, SparseCoderConfig

    for activation in ("topk", "groupmax"):
        config = SparseCoderConfig(activation=activation, num_latents=FEATURES, k=3)
        folder = out / f"sparsify-{activation}" / "layers.1"
        randomised(SparseCoder(WIDTH, config)).save_to_disk(folder)
        coder = SparseCoder.load_from_disk(folder)
        largest, places, every = coder.encode(vectors)
        features = torch.zeros_like(every).scatter(1, places, largest)
        yield folder.parent.name, features, coder.decode(largest, places)


@torch.no_grad()
def main(package: str, out: Path) -> None:
    torch.manual_seed(0)
    vectors = 2 * torch.randn(8, WIDTH) + 0.5
    vectors[-1] = 0
    expected = {"vectors": vectors}
    make = {"sae_lens": by_sae_lens, "sparsify": by_sparsify}[package]
    for name, features, decoded in make(out, vectors):
        expected |= {f"{name}.features": features, f"{name}.decoded": decoded}
    save_file(expected, out / f"{package}.safetensors")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
