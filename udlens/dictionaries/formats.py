"""The files of SAELens, sparsify and Gemma Scope. Nothing in them is ever unpickled."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from udlens._util.devices import cpu_by_default
from udlens._util.errors import UdlensError, first_line
from udlens._util.files import hash_files, read_json
from udlens.dictionaries.autoencoder import Autoencoder
from udlens.dictionaries.configs import Config, names_a_module
from udlens.dictionaries.dictionary import Dictionary

SAELENS, SPARSIFY = "sae_weights.safetensors", "sae.safetensors"
WEIGHT_FILES = (SAELENS, SPARSIFY, "params.npz", "params.safetensors")

#: Gemma Scope names the part in its repository's name, and Gemma Scope 2 in a folder's.
_GEMMA_PART = re.compile(
    r"gemma-scope-\d+b-\w+-(res|mlp|att|transcoder)"
    r"|/(resid_post|attn_out|mlp_out|transcoder|crosscoder|clt)(?:_all)?/layer_"
)
_GEMMA_HOOKS = {
    **dict.fromkeys(("residual", "res", "resid_post"), "hook_resid_post"),
    **dict.fromkeys(("head", "att", "attn_out"), "attn.hook_z"),
    **dict.fromkeys(("mlp", "mlp_out"), "hook_mlp_out"),
}
_SAELENS_NAMES = {
    "w_enc": "W_enc",
    "w_dec": "W_dec",
    "encoder.bias": "b_enc",
    "finetuning_scaling_factor": "scaling_factor",
}


@dataclass(frozen=True)
class Saved:
    """One dictionary's files, on the disk or on the hub."""

    name: str
    weights: PurePosixPath
    #: A file by its path from the folder of the weights, if there is one. It may download it.
    fetch: Callable[[str], Path | None]

    def config(self, kind: str) -> Config:
        """With no weights read. `kind` serves for Gemma Scope if its path names none."""
        if self.weights.name == SAELENS:
            return Config(self.name, self._json("cfg.json"))
        if self.weights.name == SPARSIFY:
            return self._sparsify_config()
        return self._gemma_config(kind)

    def _json(self, file: str, needed: bool = True) -> Any:
        path = self.fetch(file)
        if needed and not path:
            raise UdlensError(f"{self.name} has no {file} beside its {self.weights.name}; add it")
        return read_json(path) if path else {}

    def _sparsify_config(self) -> Config:
        config = Config(self.name, self._json("cfg.json"))
        folder = self.weights.parent
        if re.fullmatch(r"seed\d+", folder.name):
            folder = folder.parent
        config.values["architecture"] = config.get("activation", "topk")
        if names_a_module(folder.name):
            config.values["hook_name"] = folder.name
            # Early versions say only here that they trained transcoders.
            run = Config(self.name, self._json("../config.json", needed=False))
            config.values.setdefault("transcode", run.get("transcode", False))
        return config

    def _gemma_config(self, kind: str) -> Config:
        path = str(self.weights)
        named = [first or second for first, second in _GEMMA_PART.findall(path)]
        part = named[-1] if named else kind
        values = {"architecture": "jumprelu", "apply_b_dec_to_input": False}
        if part in ("transcoder", "crosscoder", "clt"):
            values["architecture"] = part
        if block := re.search(r"/layer_(\d+)[/_]width_[^/]*/([^/]*/)?[^/]*$", path):
            values["hook_name"] = f"blocks.{block[1]}.{_GEMMA_HOOKS.get(part, part)}"
        elif "/embedding/width_" in path:
            values["hook_name"] = "hook_embed"
        if self.weights.suffix != ".npz" and not (named and block):
            written = Config(self.name, self._json("config.json", needed=not block)).values
            values |= {key: written.get(key) for key in ("hf_hook_point_in", "hf_hook_point_out")}
            if values["hf_hook_point_in"]:
                values.pop("hook_name", None)
        return Config(self.name, values | {"model_name": "Gemma 2 or 3"})

    def read(self, config: Config, scale: float | None) -> Dictionary:
        if scale is None and config.norm() == "expected_average_only_in":
            scaler = Config(self.name, self._json("activation_scaler.json", needed=False))
            scale = scaler.get("scaling_factor", 0.0) or None  # as a checkpoint has
        scale, settings = config.scale(scale), _settings(config)
        file = self.fetch(self.weights.name)
        assert file
        with torch.inference_mode(False), cpu_by_default():
            weights = _folded(config, _tensors(file, self.name))
        features, width = weights["encoder"].shape
        if (settings["k"] or 1) > features or features % settings["groups"]:
            raise config.refusal(f"has {features} features and a k of {config.get('k', 0)}")
        rescales = config.get("rescale_acts_by_decoder_norm", False)
        digest = hashlib.sha256(f"{hash_files([file])} {settings} {rescales}".encode()).hexdigest()
        codec = Autoencoder(**weights, **settings)
        return Dictionary(self.name, codec, None, width, digest, scale=scale)


def _settings(config: Config) -> dict[str, Any]:
    architecture, function = config.get("architecture", "standard"), config.get("activation_fn", "")
    if architecture not in ("standard", "gated", "jumprelu", "topk", "groupmax"):
        raise config.refusal(f"has the architecture {architecture!r}")
    if function not in ("", "relu", "topk"):
        raise config.refusal(f"has the activation function {function!r}")
    if config.get("signed", False):
        raise config.refusal("is a signed TopK")
    k, groups = None, 1
    if architecture in ("topk", "groupmax") or function == "topk":
        if (k := config.get("k", 0)) < 1:
            raise config.refusal("is a TopK with no k of 1 or more")
        if architecture == "groupmax":
            k, groups = 1, k
    shifts = config.get("apply_b_dec_to_input", True)
    return {"k": k, "groups": groups, "shifts": shifts, "norm": config.norm()}


def _tensors(file: Path, name: str) -> dict[str, Tensor]:
    """In float32, with the names and axes of SAELens."""
    try:
        with file.open("rb") as stream:
            if stream.read(23) == b"version https://git-lfs":
                raise ValueError("it is only a Git LFS pointer, which `git lfs pull` replaces")
        if file.suffix == ".safetensors":
            found = load_file(file, backend="pread")  # since a mapped file may yet be rewritten
        else:
            with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
                found = {key: torch.from_numpy(array) for key, array in arrays.items()}
    except Exception as error:  # each format raises kinds of its own
        raise UdlensError(
            f"cannot read {file} ({first_line(error)}); copy or download it again"
        ) from None
    tensors = {}
    for key in list(found):
        tensor = found.pop(key)
        # A sum needs no tensor as large as the weights, and any NaN or infinity reaches it.
        if not tensor.is_floating_point() or not (tensor := tensor.float()).sum().isfinite():
            raise UdlensError(
                f"the {key} of {name} has values that are NaN, infinite or not floating-point; "
                "choose another checkpoint"
            )
        if key == "encoder.weight" and tensor.dim() == 2:
            key, tensor = "W_enc", tensor.T
        elif key == "log_threshold":
            key, tensor = "threshold", tensor.exp()
        tensors[_SAELENS_NAMES.get(key, key)] = tensor
    return tensors


def _check_shapes(config: Config, tensors: dict[str, Tensor]) -> None:
    architecture = config.get("architecture", "standard")
    own = {"gated": ["b_gate", "b_mag", "r_mag"], "jumprelu": ["b_enc", "threshold"]}
    by_feature = own.get(architecture, ["b_enc"]) + list({"scaling_factor"} & tensors.keys())
    names = {"W_enc", "W_dec", "b_dec", *by_feature}
    if missing := sorted(names - tensors.keys()):
        raise config.refusal(f"is a {architecture} with no {' or '.join(missing)}")
    if others := sorted(tensors.keys() - names):
        raise config.refusal(f"is a {architecture} with {' and '.join(others)} as well")
    width = config.get("d_in", 0) or tensors["b_dec"].numel()
    features = config.get("d_sae", 0) or tensors[by_feature[0]].numel()
    shapes = {"W_enc": [width, features], "W_dec": [features, width], "b_dec": [width]}
    for key, tensor in tensors.items():
        if list(tensor.shape) != (shape := shapes.get(key, [features])):
            raise config.refusal(f"has a {key} of shape {list(tensor.shape)} and not {shape}")


def _folded(config: Config, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The weights of an `Autoencoder`. They are changed in place, so that each is held once."""
    _check_shapes(config, tensors)
    encoder, decoder = tensors["W_enc"].T, tensors["W_dec"]
    bias = tensors["b_mag" if "b_mag" in tensors else "b_enc"]
    threshold = tensors.get("threshold", torch.zeros_like(bias))
    if "r_mag" in tensors:  # The gate opens just where the magnitude passes a threshold.
        gain = tensors["r_mag"].exp()
        encoder *= gain[:, None]
        threshold = bias - gain * tensors["b_gate"]
    if config.get("rescale_acts_by_decoder_norm", False):
        norms = decoder.norm(dim=1)
        encoder *= norms[:, None]
        bias *= norms
        decoder /= norms.masked_fill(norms == 0, 1)[:, None]
    if (factors := tensors.get("scaling_factor")) is not None:
        if not config.get("finetuning_scaling_factor", True) and (factors != 1).any():
            raise config.refusal("has a scaling_factor that its config denies")
        decoder *= factors[:, None]
    return {
        "encoder": encoder,
        "decoder": decoder,
        "encoder_bias": bias,
        "decoder_bias": tensors["b_dec"],
        "threshold": threshold.relu(),
    }
