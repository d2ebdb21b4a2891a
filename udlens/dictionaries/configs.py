"""What a dictionary's config says, in a file or on an object, in the words of SAELens 6."""

import re
from collections.abc import Mapping
from typing import Any

from udlens._util.errors import UdlensError
from udlens.runtime.sites import Kind, Site

_OLD_KEYS = {
    "hook_point": "hook_name",
    "hook_point_head_index": "hook_head_index",
    "activation_fn_str": "activation_fn",
}
#: A block, counted from 0, and a part of it. TransformerLens and transformers both name them so.
_IN_BLOCK = re.compile(r"(?:^|\.)(?:blocks?|layers|h|encoder\.layer)\.(\d+)(?:\.(.+))?$")
_ENTRIES = ("hook_resid_pre", "hook_in")
_PARTS: dict[Kind, tuple[str, ...]] = {
    "residual": (*_ENTRIES, "", "output", "hook_resid_post", "hook_out"),
    "feed_forward": ("mlp.hook_post", "mlp.out.hook_in", "mlp.act"),
    "mlp": ("hook_mlp_out", "mlp.hook_out", "mlp", "mlp.c_proj", "mlp.down_proj"),
    "head": ("attn.hook_z", "attn.o.hook_in", "self_attn.o_proj.input"),
}
#: Their `hook_mlp_out` is after a norm. Gemma 2B is not Gemma 2.
_NORM_AFTER_MLP = re.compile(r"(gemma|olmo|glm|exaone)[- ]?[2-4](?![\db])", re.IGNORECASE)


class Unreadable(UdlensError):
    """A dictionary is sound, but of a kind or for a place that udlens does not read."""


def names_a_module(text: str) -> bool:
    return bool(_IN_BLOCK.search(text)) or text in ("embed_tokens", "embed_in", "wte", "wpe")


class Config:
    def __init__(self, name: str, written: Any) -> None:
        if not isinstance(written, Mapping):
            raise UdlensError(f"the config of {name} is not a table of settings; restore it")
        self.name = name
        self.values = {_OLD_KEYS.get(key, key): value for key, value in written.items()}
        for nested in ("metadata", "activation_fn_kwargs", "model_from_pretrained_kwargs"):
            self.values = self.get(nested, {}) | self.values

    def get(self, key: str, default: Any) -> Any:
        """A setting, which must be of the type of its default."""
        value = self.values.get(key)
        if isinstance(value, float) and type(default) is int and value.is_integer():
            return int(value)  # as a sweep gives it
        if value is not None and type(value) is not type(default):
            raise UdlensError(
                f"the config of {self.name} has {value!r} as its {key}, which must be of type "
                f"{type(default).__name__}; correct it"
            )
        return default if value is None else value

    def refusal(self, what: str) -> Unreadable:
        return Unreadable(
            f"{self.name} {what}, so udlens cannot read it; choose a sparse autoencoder that is "
            "standard, gated, JumpReLU or TopK, as its trainer saved it at the end"
        )

    def check(self) -> None:
        """Refuse what is no code for each single vector of one site."""
        architecture = self.get("architecture", "standard")
        output = self.get("hook_name_out", "") or self.get("hf_hook_point_out", "")
        elsewhere = output not in ("", self._hook())
        if "transcoder" in architecture or self.get("transcode", False) or elsewhere:
            raise self.refusal("is a transcoder")
        if self.get("skip_connection", False):
            raise self.refusal("has a skip connection")
        if re.search("batchtopk|temporal", architecture):
            raise self.refusal(f"is a {architecture} and its features depend on other pieces")

    def _hook(self) -> str:
        hook = self.get("hook_name", "") or self.get("hf_hook_point_in", "")
        return hook.replace("{layer}", str(self.values.get("hook_point_layer")))

    def site(self) -> Site | None:
        if not (hook := self._hook()):
            return None
        found = _IN_BLOCK.search(hook)
        part = found and (found[2] or "")
        kind = next((kind for kind, parts in _PARTS.items() if part in parts), None)
        if not found or not kind:
            place = hook
        elif (head := self.values.get("hook_head_index")) is not None:
            place = f"head {head} alone of {hook}"
        elif part == "hook_mlp_out" and _NORM_AFTER_MLP.search(self.get("model_name", "")):
            place = f"{hook}, after the norm that follows the feed-forward block"
        elif kind == "head" and self.get("fold_value_biases", False):
            place = f"{hook} in a model whose weights were changed by fold_value_biases"
        else:
            return Site(kind, int(found[1]) + (part not in _ENTRIES))
        raise Unreadable(
            f"{self.name} is for {place}, where udlens has no site; choose a dictionary for the "
            "residual stream between blocks, a feed-forward block's units or its output, or all "
            "of a layer's heads"
        )

    def centred(self, site: Site | None) -> bool:
        """TransformerLens centres only what is written to the residual stream."""
        written = site is None or site.kind in ("residual", "mlp")
        return written and self.get("center_writing_weights", False)

    def norm(self) -> str:
        if isinstance(old := self.values.get("normalize_activations"), bool):
            return "expected_average_only_in" if old else "none"
        norm = self.get("normalize_activations", "none")
        if norm not in ("none", "expected_average_only_in", "constant_norm_rescale", "layer_norm"):
            raise self.refusal(f"needs its input normalised by {norm}")
        return norm

    def scale(self, given: float | None) -> float:
        if given is None and self.norm() == "expected_average_only_in":
            raise UdlensError(
                f"{self.name} was trained on scaled vectors (expected_average_only_in), and does "
                "not hold the factor; give it as --dictionary_scale, or as scale in a notebook. It "
                "is the square root of the width over the vectors' mean norm, and SAELens lists it "
                "as norm_scaling_factor"
            )
        return 1.0 if given is None else given
