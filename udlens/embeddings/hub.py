"""A Hugging Face model's files: where they are, and loading them with none of their own code."""

from pathlib import Path
from typing import Any

import torch

from udlens._util.errors import UdlensError, first_line


def hub_config(name: str, revision: str | None) -> Path:
    """The model's config file, whose folder is named after the revision."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        return Path(
            cached
            if isinstance(cached, str)
            else hf_hub_download(name, "config.json", revision=revision)
        )
    except Exception as error:  # the hub client raises its HTTP library's errors too
        raise UdlensError(
            f"cannot find the encoder {name!r}, as a folder or on the Hugging Face hub "
            f"({first_line(error)}). Check the name and the network, or give a folder with "
            "--data.embeddings"
        ) from None


def pretrained(loader: str, location: str, revision: str | None, **options: object) -> Any:
    """`transformers.<loader>.from_pretrained`, which never prompts and fails in one message."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pinned = {"revision": revision} if revision else {}
    try:
        return getattr(transformers, loader).from_pretrained(
            location, trust_remote_code=False, **pinned, **options
        )
    except Exception as error:  # each weight and tokenizer format raises its own kind
        if "trust_remote_code" in str(error):
            raise UdlensError(
                f"{location} needs code of its own, which udlens never runs; choose a model that "
                "transformers has built in, or load it in an EmbeddingSource of yours"
            ) from None
        part = "the tokenizer of" if loader == "AutoTokenizer" else "the encoder"
        raise UdlensError(f"cannot load {part} {location}: {first_line(error)}") from None


def trained_model(location: str, revision: str | None, config: Any) -> tuple[Any, set[int]]:
    """The encoder, and the ids of the parameters that its files did not hold."""
    loader = _loader(config)
    model, report = pretrained(
        loader, location, revision, dtype=torch.float32, output_loading_info=True
    )
    unloaded = {id(p) for name, p in model.named_parameters() if name in report["missing_keys"]}
    return _encoder_of(model), unloaded


def untrained_model(config: Any) -> Any:
    """The encoder as it was before training, from the current random state."""
    import transformers

    loader = getattr(transformers, _loader(config))
    return _encoder_of(loader.from_config(config, dtype=torch.float32, trust_remote_code=False))


def _loader(config: Any) -> str:
    """`AutoModel` would give a T5 that was saved without its decoder a random one."""
    encoder_only = any(name.endswith("T5EncoderModel") for name in config.architectures or ())
    return "AutoModelForTextEncoding" if encoder_only else "AutoModel"


def _encoder_of(model: Any) -> Any:
    has_wrapper = model.config.is_encoder_decoder or type(model).__name__.endswith("T5EncoderModel")
    return model.get_encoder() if has_wrapper else model
