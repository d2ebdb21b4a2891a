"""Taking out of a loaded model whatever will not be read, and freezing what will not be trained."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from udlens.runtime.blocks import block_stack, lists_for_text, text_model
from udlens.runtime.configs import depth_of


def drop_unused(model: Any, top: int | None) -> None:
    """Remove the text model's blocks above `top`, and all blocks of any other part."""
    if top is None:
        return
    text = text_model(model)
    own, stack = set(lists_for_text(text)), block_stack(text)
    for module in list(model.modules()):
        if isinstance(module, nn.ModuleList) and module not in own:
            del module[:]
    depth = depth_of(text.config, text.name_or_path)
    if stack is not None and len(stack) == depth:
        del stack[max(1, top) :]
        vars(stack)["was_cut"] = True
        if top < depth:  # or its `hidden_states` would end in the final norm of a middle layer
            text.config.tie_last_hidden_states = False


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
