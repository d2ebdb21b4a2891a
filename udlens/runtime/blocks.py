"""The parts of a transformer, found by shape and behaviour, since each family names them anew."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens.runtime.configs import depth_of

#: Runs a short text to the end of one block, with the given edit of what enters that block.
Probe = Callable[[Callable[[Tensor], Tensor] | None], object]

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


def lists_for_text(model: Any) -> list[nn.ModuleList]:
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

    lists = (stack for stack in lists_for_text(model) if len(stack) <= depth)
    return max(lists, key=likeness, default=None)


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


def linear_maps(module: nn.Module) -> list[nn.Module]:
    """A map that an adapter wraps counts as one, with the adapter's own."""
    from transformers.pytorch_utils import Conv1D

    if isinstance(getattr(module, "base_layer", module), nn.Linear | Conv1D):
        return [module]
    return [found for child in module.children() for found in linear_maps(child)]


def _inputs_of_maps(block: nn.Module, run: Callable[[], object]) -> dict[nn.Module, Tensor]:
    """Each linear map's latest input, in the order in which they first ran."""
    seen: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[module] = arguments[0].clone()

    with ExitStack() as hooks:
        for module in linear_maps(block):
            hooks.enter_context(module.register_forward_pre_hook(keep))
        run()
    return seen


def convolves(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv1d) for part in module.modules())


def feed_forward_exit(block: nn.Module, probe: Probe) -> list[nn.Module]:
    """The linear map that reads the block's feed-forward units, which is its last.

    That one must narrow, or else be the last of two or three that follow the attention.
    """
    if any("expert" in name or name.startswith("mixer") for name, _ in block.named_parameters()):
        return []
    if not (seen := _inputs_of_maps(block, partial(probe, None))):
        return []
    last, units = seen.popitem()
    if units.dim() == 3 and len(units) > 1:  # the probe is one sentence, so pieces come first
        return []
    if any(last in child.modules() and convolves(child) for child in block.children()):  # Mamba
        return []
    if last(units).shape[-1] < units.shape[-1]:
        return [last]
    return [last] if {*attention_exit(block, probe)} & {*[*seen][-3:-1]} else []


def feed_forward_output(block: nn.Module, probe: Probe) -> list[nn.Module]:
    """What gives the feed-forward block's output: the mixture of experts, if there is one."""
    mixtures = [module for module in block.children() if hasattr(module, "experts")]
    if not mixtures:
        return feed_forward_exit(block, probe)
    # Any other map after the attention's would be a part of the block that the mixture lacks.
    ran = _inputs_of_maps(block, partial(probe, None))
    others = [module for module in ran if module not in mixtures[0].modules()]
    return mixtures if others and others[-1:] == attention_exit(block, probe) else []


def attention_exit(block: nn.Module, probe: Probe) -> list[nn.Module]:
    """The output projection: the first linear map whose input at a piece depends on another."""
    if convolves(block):  # which mixes them too
        return []

    def moving_the_first(_: nn.Module, __: tuple, output: object) -> Tensor | None:
        """A map that is all zeros, as in a pruned layer, would hand no change on."""
        if not isinstance(output, Tensor):  # as a router's
            return None
        moved = output.flatten(0, -2).clone()
        moved[0] += 1
        return moved.view(output.shape)

    def changing_the_first(states: Tensor) -> Tensor:
        for module in plain:  # only now, since ALBERT's lower layers are the same block
            hooks.enter_context(module.register_forward_hook(moving_the_first))
        return torch.cat([states[:, :1].flip(2), states[:, 1:]], dim=1)

    plain = _inputs_of_maps(block, partial(probe, None))
    with ExitStack() as hooks:
        changed = _inputs_of_maps(block, partial(probe, changing_the_first))
    for place, (module, given) in enumerate(plain.items()):
        if not torch.equal(given.flatten(0, -2)[1:], changed[module].flatten(0, -2)[1:]):
            # The very first differs only if there is noise, and a router has few outputs.
            widths = given.shape[-1], next(iter(plain.values())).shape[-1]
            return [module] if place and module(given).shape[-1] in widths else []
    return []


#: Where in its output a module was seen to give its weights. Looking makes the host wait.
_WEIGHTS_AT = WeakKeyDictionary[nn.Module, int]()


def attention_weights(module: nn.Module, output: object, length: int) -> Tensor | None:
    """[window, head, piece, piece], if a module's output holds such weights beside its vectors."""
    for place, part in enumerate(output[1:] if isinstance(output, tuple) else ()):
        square = isinstance(part, Tensor) and part.dim() == 4 and part.shape[2:] == (length,) * 2
        if square and _WEIGHTS_AT.get(module) == place:
            return part
        # T5's position biases have the same shape.
        if square and part.min() >= 0 and 0 < part.sum(-1).max() < 1.05:
            _WEIGHTS_AT[module] = place
            return part
    return None
