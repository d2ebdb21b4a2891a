"""What a model's config says of the part that reads text."""

from typing import Any

from udlens._util.errors import UdlensError

DEPTH_KEYS = ("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers")


def text_config(config: Any) -> Any:
    """The part of a config that describes what reads the text: of an encoder-decoder, the first."""
    for name in ("encoder", "text_encoder", "thinker_config", "text_config", "llm_config"):
        if hasattr(inner := getattr(config, name, None), "model_type"):
            return text_config(inner)
    return config


def depth_of(config: Any, location: str) -> int:
    depths = (getattr(text_config(config), key, None) for key in DEPTH_KEYS)
    if depth := next((depth for depth in depths if isinstance(depth, int)), None):
        return depth
    raise UdlensError(f"{location} is not a text encoder: its config names no layers")


def is_decoder(config: Any) -> bool:
    from transformers.models.auto import modeling_auto as auto

    kinds = {config.model_type, text_config(config).model_type}
    masked = kinds & {*auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "xlnet"}
    causal = bool(kinds & set(auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)) and not masked
    return getattr(config, "is_decoder", False) or (causal and not config.is_encoder_decoder)


def refuse_other_input(kind: Any, config: Any, location: str) -> None:
    if (main := kind.main_input_name) != "input_ids" and text_config(config) is config:
        raise UdlensError(
            f"cannot read {location}: a {config.model_type} model takes {main}, and not text; "
            "choose a language model"
        )
