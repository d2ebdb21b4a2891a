"""From a model's files to its text model in memory, with no more of it than will be used."""

import copy
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from udlens._util.errors import UdlensError
from udlens._util.files import Scratch, read_json
from udlens.runtime import blocks, hub
from udlens.runtime.configs import is_decoder, text_config
from udlens.runtime.hub import ADAPTER_CONFIG, ModelFiles
from udlens.runtime.pruning import drop_unused
from udlens.runtime.spec import DeviceMap, Precision

DTYPES: dict[Precision, torch.dtype] = {
    "32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
#: An adapter names its modules by their paths in the class that it was trained on.
_ADAPTED_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}


def model_class(config: Any, location: str, loader: str | None = None) -> Any:
    """The class that `loader` would choose, or else one that generates text. Unset: no head."""
    import transformers

    # `AutoModel` would give a T5 that was saved without its decoder a random one.
    encoder_only = any(name.endswith("T5EncoderModel") for name in config.architectures or ())
    usual = "AutoModelForTextEncoding" if encoder_only else "AutoModel"
    for name in (loader or usual, "AutoModelForCausalLM", "AutoModelForMultimodalLM"):
        if type(config) in (classes := getattr(transformers, name)._model_mapping):
            found = classes[type(config)]
            return found[0] if isinstance(found, tuple | list) else found
    raise UdlensError(
        f"cannot read {location}, a {config.model_type} model: transformers has no plain model "
        "of that kind; load it yourself, and pass its text model in a notebook"
    )


def load_trained(
    files: ModelFiles,
    config: Any,
    dtype: torch.dtype,
    top: int | None = None,
    device_map: DeviceMap | None = None,
    adapt: bool = True,
) -> tuple[Any, set[int]]:
    """The text model up to block `top`, and the ids of the parameters that no file held."""
    adapted = files.has(ADAPTER_CONFIG)
    if adapted and adapt:
        model, missing = _load_adapted(
            _adapted_class(files, config), files, config, dtype, device_map
        )
        drop_unused(model, top)
    else:
        kind = model_class(config, files.location)
        model, missing = _load_used(kind, files, config, dtype, device_map, top)
    return blocks.text_model(model), missing


def load_with_head(
    files: ModelFiles, config: Any, dtype: torch.dtype, device_map: DeviceMap | None
) -> Any:
    """The language model, with no blocks for images. One whose head would be random is refused."""
    loader = "AutoModelForCausalLM" if is_decoder(config) else "AutoModelForMaskedLM"
    kind = model_class(config, files.location, loader)
    if files.has(ADAPTER_CONFIG):
        model, missing = _load_adapted(kind, files, config, dtype, device_map, whole=True)
    else:
        top = None if text_config(config) is config else files.depth()
        model, missing = _load_used(kind, files, config, dtype, device_map, top)
    if lacking := [name for name, weights in model.named_parameters() if id(weights) in missing]:
        raise UdlensError(
            f"{files.location} has no trained {lacking[0]}, so it cannot predict words; give a "
            "model that was saved with its language-model head"
        )
    return model.requires_grad_(False)


def load_untrained(
    kind: Any, config: Any, dtype: torch.dtype, top: int | None, device_map: DeviceMap | None = None
) -> Any:
    """The text model as it was before training, from the current random state."""
    # All of it is drawn, so that a block's weights do not depend on how many are kept.
    model = kind._from_config(config, dtype=dtype)
    drop_unused(model, top)
    model = blocks.text_model(model)
    if device_map:
        from accelerate import dispatch_model, infer_auto_device_map

        whole = model._no_split_modules
        places = infer_auto_device_map(model, no_split_module_classes=list(whole or ()))
        scratch = Scratch()
        model = dispatch_model(model, places, offload_dir=scratch.path)
        model.udlens_scratch = scratch
    return model


def _load_used(
    kind: Any,
    files: ModelFiles,
    config: Any,
    dtype: torch.dtype,
    device_map: DeviceMap | None,
    top: int | None,
) -> tuple[Any, set[int]]:
    """Through a subclass that drops blocks as it is built, so that their weights are never read.

    Lowering the config's number of layers would change the models that scale by their depth.
    """

    def build(model: Any, config: Any) -> None:
        kind.__init__(model, config)
        drop_unused(model, top)
        kept = dict(model.named_parameters(remove_duplicate=False))
        tied = model.all_tied_weights_keys.items()
        model.all_tied_weights_keys = {a: b for a, b in tied if a in kept and b in kept}

    # transformers finds a class's weight conversions and attention kernels by its name and module.
    lean = type(kind.__name__, (kind,), {"__init__": build, "__module__": kind.__module__})
    model, missing = _load(lean, files, config, dtype, device_map)
    model.__class__ = kind
    return model, missing


def _load(
    kind: Any, files: ModelFiles, config: Any, dtype: torch.dtype, device_map: DeviceMap | None
) -> tuple[Any, set[int]]:
    location, revision = files.location, files.revision
    beside_adapter = files.has(ADAPTER_CONFIG)
    scratch = Scratch() if device_map or beside_adapter else None
    with hub.loading("the encoder", location):
        if scratch and beside_adapter:
            location, revision = str(_without_adapter(files, scratch.path)), None
        model, report = kind.from_pretrained(
            location,
            revision=revision or "main",
            config=_config_for(kind, config),
            dtype=dtype,
            device_map=device_map,
            offload_folder=scratch and scratch.path / "offloaded",
            use_kernels=False,  # which would fetch code from the hub
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # whose own error points to a report that is not shown
        )
    for name, saved, expected in report["mismatched_keys"]:
        if _ids_of(model, [name]) & set(map(id, blocks.text_model(model).parameters())):
            raise UdlensError(
                f"the weights of {files.location} do not fit its config: {name} has the shape "
                f"{tuple(saved)}, and not {tuple(expected)}; save the two together again"
            )
    if device_map:  # weights that were left on the disk are read from there at every pass
        blocks.text_model(model).udlens_scratch = scratch
    unfit = [name for name, *_ in report["mismatched_keys"]]
    return model, _ids_of(model, {*report["missing_keys"], *unfit})


def _config_for(kind: Any, config: Any) -> Any:
    """The language model of a Qwen 3.5 or a Llama 4 takes only the text's part of its config."""
    if kind.config_class is not config.sub_configs.get("text_config"):
        return config
    text = copy.deepcopy(config.text_config)
    if quantised := getattr(config, "quantization_config", None):
        text.quantization_config = quantised
    return text


def _ids_of(model: Any, names: Collection[str]) -> set[int]:
    return {id(p) for name, p in model.named_parameters(remove_duplicate=False) if name in names}


def _without_adapter(files: ModelFiles, folder: Path) -> Path:
    """Links to all files but the adapter's, which transformers would apply with no check."""
    if files.revision:
        from huggingface_hub import snapshot_download

        patterns = ["*.json", *hub.WEIGHT_FILES]
        snapshot_download(files.location, revision=files.revision, allow_patterns=patterns)
        if not hub.has_weights(files.folder):
            raise UdlensError(
                f"{files.location} has a PEFT adapter and a model's config, but no model; "
                "download it with `hf download`, and give that folder"
            )
    for file in files.folder.iterdir():
        if file.name != ADAPTER_CONFIG:
            (folder / file.name).symlink_to(file)
    return folder


def _adapted_class(files: ModelFiles, config: Any) -> Any:
    import transformers

    settings = read_json(files.folder / ADAPTER_CONFIG)
    named = (settings.get("auto_mapping") or {}).get("base_model_class", "")
    return getattr(transformers, named, None) or model_class(
        config, files.location, _ADAPTED_CLASSES.get(settings.get("task_type"))
    )


def _load_adapted(
    kind: Any,
    files: ModelFiles,
    config: Any,
    dtype: torch.dtype,
    device_map: DeviceMap | None,
    whole: bool = False,
) -> tuple[Any, set[int]]:
    import peft

    model, missing = _load(kind, files.weights, config, dtype, device_map)
    pinned = {"revision": files.revision} if files.revision else {}
    with hub.loading("the adapter", files.location):
        adapter = peft.PeftConfig.from_pretrained(files.location, **pinned)
        refuse_wrapping(adapter, files.location)
        weights = peft.load_peft_weights(files.location, device="cpu", **pinned)
        if rows := _saved_rows(model, weights):
            model.resize_token_embeddings(rows, mean_resizing=False)
        # Another task's head is never run, and its number of labels is not recorded.
        heads = set() if whole else _heads_of(model)
        adapter.task_type = adapter.base_model_name_or_path = None
        adapter.modules_to_save = [n for n in adapter.modules_to_save or () if n not in heads]
        wrapped = peft.get_peft_model(model, adapter)
        own = {k: v for k, v in weights.items() if k.split(".")[2] not in heads}
        report = peft.set_peft_model_state_dict(wrapped, own)
    lacking = [k for k in report.missing_keys if ".default" in k and k.split(".")[2] not in heads]
    if strays := [*lacking, *report.unexpected_keys]:
        raise UdlensError(
            f"the adapter {files.location} does not fit {files.weights.location} as a "
            f"{kind.__name__}, at {strays[0]}; correct its {ADAPTER_CONFIG}, or load it yourself "
            "and pass it in a notebook"
        )
    return model, missing


def refuse_wrapping(adapter: Any, location: str) -> None:
    """Some adapters do their work around the model, in PEFT's own `forward`, which is not run."""
    invoked = getattr(adapter, "alora_invocation_tokens", None)
    routed = bool(invoked) or adapter.peft_type in ("XLORA", "POLY")
    if adapter.is_prompt_learning or routed:
        does = "switches its weights by the input" if routed else "adds learned prompts to the text"
        raise UdlensError(
            f"{location} is a PEFT adapter that {does}, which udlens cannot read; choose one that "
            "only changes the model's layers, such as plain LoRA"
        )


def _heads_of(model: Any) -> set[str]:
    """The names of the children that the text model has no part in."""
    text = blocks.text_model(model)
    used = {text, text.get_input_embeddings()}
    outside = (name for name, child in model.named_children() if used.isdisjoint(child.modules()))
    return set() if text is model else set(outside)


def adapted_rows(files: ModelFiles, config: Any) -> int | None:
    """The size of the table of embeddings that an adapter brings, with no model loaded."""
    import peft

    with hub.loading("the adapter", files.location):
        weights = peft.load_peft_weights(files.location, device="cpu", revision=files.revision)
        with torch.device("meta"):
            model = _adapted_class(files, config)._from_config(copy.deepcopy(config))
    return _saved_rows(model, weights)


def _saved_rows(model: Any, adapter: dict[str, torch.Tensor]) -> int | None:
    """An adapter that was trained with added tokens holds a larger table of embeddings."""
    table = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is table)
    suffixes = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
    names = (f"base_model.model.{path}.{suffix}" for suffix in suffixes)
    return next((len(adapter[name]) for name in names if name in adapter), None)
