"""Reading a network that is already loaded, with whatever a user has done to it."""

from collections.abc import Iterable

import torch
from torch import nn

from udlens._util.errors import UdlensError
from udlens.embeddings.source import EmbeddingSource


def borrowing(source: EmbeddingSource, network: nn.Module) -> EmbeddingSource:
    """A copy that runs this network as it is. No hash would show a hook, so nothing is cached."""
    other = source.with_layers(source.layers)
    other._borrowed, other.reproducible = network, False
    return other


def with_edits(source: EmbeddingSource, layers: Iterable[int]) -> EmbeddingSource:
    """`source.with_layers`, keeping whatever a user has done to a network that is loaded."""
    other = source.with_layers(layers)
    if source._network is None or not source.reproducible:
        return other
    if source._serves(other.layers):
        return borrowing(other, source._network.eval())
    fresh = source.with_layers(source.layers).network
    if _structure(fresh) != _structure(source.network):
        raise UdlensError(
            f"the network of {source.location} was rebuilt or hooked in memory, and it was loaded "
            f"only for layers {source.layers}; open it with all the layers that you want to read, "
            "or pass the model itself, with tokenizer="
        )
    original = fresh.state_dict()
    held = {k: v for k, v in source.network.state_dict().items() if not v.is_meta}
    if edits := {k: v for k, v in held.items() if not torch.equal(v.cpu(), original[k].cpu())}:
        other.network.load_state_dict(edits, strict=False)
        return borrowing(other, other.network)
    return other


def _structure(network: nn.Module) -> tuple[object, ...]:
    """The shapes of its weights, and how many hooks it has beside those that transformers adds."""
    hooks = [
        hook
        for module in network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        if not getattr(hook, "__module__", "").startswith("transformers.")
    ]
    return {name: value.shape for name, value in network.state_dict().items()}, len(hooks)
