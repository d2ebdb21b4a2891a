"""A language model's head in float32, whatever precision its weights are held in.

bfloat16 rounds a logit near -80 to half a nat, which is more than many a pair's margin. So the
head's operations are widened as they run. The model is not changed, and a table of logits' weights
is widened a few rows at a time. Where only some pieces' logits matter, only their rows are used.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from udlens._util.precision import full_precision
from udlens.runtime import blocks, kernels

_HALF = (torch.bfloat16, torch.float16)
#: What heads call, beside `linear`, that does not take tensors of two precisions.
_UNMIXED = (torch.matmul, Tensor.matmul, functional.layer_norm)
_WEIGHTS_AT_ONCE = 2**24


@contextmanager
def in_float32(model: Any, device: torch.device) -> Iterator[None]:
    """Widen what comes after the text model, for as long as this lasts."""

    def widened(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with full_precision(device), _Through(_widening):
            return forward(*args, **kwargs)

    with ExitStack() as stack:
        for part in _parts_beside(model, blocks.text_model(model)):
            stack.enter_context(blocks.running_instead(part, widened))
        yield


@contextmanager
def only(model: Any, pieces: Tensor) -> Iterator[None]:
    """Have the head give the logits of these pieces alone, in this order, in this thread."""
    last, thread = model.get_output_embeddings(), get_ident()

    def narrowing(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Each map onto the whole vocabulary, and so an adapter's too."""
        if func is functional.linear and len(args[1]) == len(last.weight):
            rows = pieces.to(args[1].device)
            args = (args[0], *(None if part is None else part[rows] for part in args[1:]))
        return func(*args, **kwargs)

    def narrowed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with _Through(narrowing) if get_ident() == thread else nullcontext():
            return forward(*args, **kwargs)

    with blocks.running_instead(last, narrowed):
        yield


def _parts_beside(module: nn.Module, text: nn.Module) -> Iterator[nn.Module]:
    """The largest modules that lie outside the text model, and do not hold it."""
    for child in module.children() if module is not text else ():
        if text in child.modules():
            yield from _parts_beside(child, text)
        elif child not in text.modules():
            yield child


class _Through(TorchFunctionMode):
    """Hands each of torch's functions that is called, with its arguments, to `call`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call = call

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self._call(func, *args, **kwargs or {})


def _widening(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if func is functional.linear:
        return _linear(*args, **kwargs)
    if func in _UNMIXED:
        return func(*map(_wide, args), **{name: _wide(arg) for name, arg in kwargs.items()})
    return func(*args, **kwargs)


def _wide(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in _HALF else value


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dtype not in _HALF:
        return kernels.linear(_wide(input), weight, _wide(bias))
    if input.dtype == weight.dtype and not (input.is_cpu or input.requires_grad):
        # Where it can, a GPU multiplies halves exactly and sums in float32, at the halves' speed.
        with suppress(RuntimeError):
            logits = torch.mm(input.flatten(0, -2), weight.t(), out_dtype=torch.float32)
            logits = logits.unflatten(0, input.shape[:-1])
            return logits if bias is None else logits.add_(bias)

    def product(states: Tensor, rows: Tensor) -> Tensor:
        return functional.linear(states, rows.float())

    # A learned edit's backward pass widens the rows again, so that its graph need not keep them.
    states = _wide(input)
    parts = [
        checkpoint(product, states, rows, use_reentrant=False, preserve_rng_state=False)
        for rows in weight.split(max(1, _WEIGHTS_AT_ONCE // weight.shape[1]))
    ]
    logits = torch.cat(parts, dim=-1)
    return logits if bias is None else logits + bias
