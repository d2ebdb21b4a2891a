"""The parts of a transformer, found by shape and behaviour, since each family names them anew."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens.runtime.hub import depth_of, text_config

#: These have no list of blocks that hooks could follow. Their own `hidden_states` are right.
_WITHOUT_BLOCKS = ("xlm", "flaubert", "funnel", "reformer", "squeezebert")
_TEXT_MODELS = ("thinker", "language_model", "text_model", "text_encoder")
_NOT_FOR_TEXT = re.compile("vision|visual|image|audio|speech")


def text_model(model: Any) -> Any:
    """What reads the text: no head, no decoder after an encoder, and no part for images."""
    if model.config.is_encoder_decoder or type(model).__name__.endswith("T5EncoderModel"):
        inner = model.get_encoder()
    else:
        parts = (getattr(model, name, None) for name in _TEXT_MODELS)
        inner = next((part for part in parts if part is not None), model.base_model)
    return text_model(inner) if inner is not model and hasattr(inner, "base_model") else model


def _lists_for_text(model: Any) -> list[nn.ModuleList]:
    named = (m for name, m in model.named_modules() if not _NOT_FOR_TEXT.search(name))
    return [module for module in named if isinstance(module, nn.ModuleList)]


def block_stack(model: Any) -> nn.ModuleList | None:
    """A text model's largest list with a module for each layer, or else its largest shorter one.

    The list is shorter if it has been cut, or if blocks serve several layers, as ALBERT's does.
    """
    if model.config.model_type in _WITHOUT_BLOCKS:
        return None
    depth = depth_of(model.config, model.name_or_path)

    def likeness(stack: nn.ModuleList) -> tuple[bool, int]:
        return len(stack) == depth or hasattr(stack, "was_cut"), len([*stack.parameters()])

    lists = (stack for stack in _lists_for_text(model) if len(stack) <= depth)
    return max(lists, key=likeness, default=None)


def drop_unused(model: Any, top: int | None) -> None:
    """Remove the text model's blocks above `top`, and all blocks of any other part."""
    if top is None:
        return
    text = text_model(model)
    own, stack = set(_lists_for_text(text)), block_stack(text)
    for module in list(model.modules()):
        if isinstance(module, nn.ModuleList) and module not in own:
            del module[:]
    depth = depth_of(text.config, text.name_or_path)
    if stack is not None and len(stack) == depth:
        del stack[max(1, top) :]
        vars(stack)["was_cut"] = True
        if top < depth:  # or its `hidden_states` would end in the final norm of a middle layer
            text.config.tie_last_hidden_states = False


@torch.no_grad()
def trim(stack: nn.ModuleList, top: int, probe: Callable[[], Tensor]) -> None:
    """Drop the blocks above layer `top`, of a model that is read by its own `hidden_states`.

    Some architectures normalise their last block's output, so a cut stands only if it leaves the
    vectors of a probe sentence unchanged.
    """
    expected = probe()
    for keep in (max(1, top), top + 1):
        dropped = list(stack[keep:])
        del stack[keep:]
        try:
            if torch.equal(probe(), expected):
                return
        except IndexError:  # the model counts its blocks by its config
            pass
        stack.extend(dropped)


def freeze_unused(model: Any, probe: Callable[[], Tensor]) -> set[int]:
    """Freeze the input table and whatever is not in use. Return the ids of all that is in use.

    That is read off the probe's graph, since a backward pass would double the model's memory.
    """
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    table = model.get_input_embeddings().requires_grad_(False)
    with torch.enable_grad():
        waiting, seen = [probe().grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    used = {id(node.variable) for node in seen if hasattr(node, "variable")}
    for parameter in model.parameters():
        parameter.requires_grad_(id(parameter) in used)
    return used | set(map(id, table.parameters()))


def without_layer_drop(model: Any) -> None:
    """A skipped block would leave a layer undefined, and DDP's processes with different graphs."""
    for module in model.modules():
        if getattr(module, "layerdrop", 0):
            module.layerdrop = 0.0


def transformer_in(wrapper: nn.Module) -> Any:
    """The `transformers` model inside whatever PEFT, DDP or `torch.compile` put around it."""
    from transformers import PreTrainedModel

    for module in wrapper.modules():
        if isinstance(module, PreTrainedModel):
            return module
    raise UdlensError(
        f"a {type(wrapper).__name__} holds no transformers model; pass a function from a "
        "sentence's words to their vectors in its place"
    )


def refuse_other_input(kind: Any, config: Any, location: str) -> None:
    if (main := kind.main_input_name) != "input_ids" and text_config(config) is config:
        raise UdlensError(
            f"cannot read {location}: a {config.model_type} model takes {main}, and not text; "
            "choose a language model"
        )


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


@contextmanager
def left_as_found(model: nn.Module) -> Iterator[None]:
    """Run a user's model with no dropout and no graph, and undo what running does to it."""
    parts: list[Any] = list(model.modules())
    modes = {name: part.training for name, part in model.named_modules()}
    unscaled = [part for part in parts if vars(part).get("layers_are_rescaled") is False]  # RWKV
    sparse = [part for part in parts if vars(part).get("attention_type") == "block_sparse"]
    try:
        for part in parts:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        for part in unscaled:
            part.training = True  # in which mode it scales its weights back
            part._rescale_layers()
        for part in sparse[:1]:  # BigBird turns to full attention for a short text, and stays so
            part.set_attention_type("block_sparse")
        for name, part in model.named_modules():
            part.training = modes.get(name, model.training)


@contextmanager
def running_instead(module: nn.Module, call: Callable[..., Any]) -> Iterator[None]:
    """Hand the module's `forward` and its arguments to `call`. Its hooks run as before."""
    own = vars(module).get("forward")  # as `accelerate` sets
    vars(module)["forward"] = partial(call, module.forward)
    try:
        yield
    finally:
        del vars(module)["forward"]
        vars(module).update({"forward": own} if own else {})


@contextmanager
def inputs_of(modules: Sequence[nn.Module]) -> Iterator[dict[nn.Module, Tensor]]:
    """Each module's latest input, in the order in which the modules first ran."""
    seen: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[module] = arguments[0]

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(keep))
        yield seen


def _linear_maps(module: nn.Module) -> list[nn.Module]:
    """A map that an adapter wraps counts as one, with the adapter's own."""
    from transformers.pytorch_utils import Conv1D

    if isinstance(getattr(module, "base_layer", module), nn.Linear | Conv1D):
        return [module]
    return [found for child in module.children() for found in _linear_maps(child)]


@torch.no_grad()
def feed_forward_exit(block: nn.Module, probe: Callable[[], Tensor]) -> nn.Module | None:
    """The linear map that reads the block's feed-forward units: its last, if that one narrows."""
    if any("expert" in name or name.startswith("mixer") for name, _ in block.named_parameters()):
        return None
    with inputs_of(_linear_maps(block)) as seen:
        probe()
    if not seen:
        return None
    last, units = seen.popitem()
    if units.dim() == 3 and len(units) > 1:  # the probe is one sentence, so pieces come first
        return None
    return last if last(units).shape[-1] < units.shape[-1] else None


def attention_weights(output: object, length: int) -> Tensor | None:
    """[window, head, piece, piece], if a module's output holds such weights beside its vectors."""
    for part in output[1:] if isinstance(output, tuple) else ():
        square = isinstance(part, Tensor) and part.dim() == 4 and part.shape[2:] == (length,) * 2
        # T5's position biases have the same shape.
        if square and part.min() >= 0 and 0 < part.sum(-1).max() < 1.05:
            return part
    return None
