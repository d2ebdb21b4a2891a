"""The hooks of one pass, in which each site is edited, read, and marked for its gradient.

What is read is reduced inside the hook, so no more of a layer outlives it than was asked for. The
hooks count the blocks that have run, as ALBERT repeats one, and ignore any other thread's pass.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from udlens.runtime import blocks
from udlens.runtime.sites import KINDS, Kind, Site

if TYPE_CHECKING:
    from udlens.runtime.backbone import Backbone

#: From a site's activations, in float32, to those that the model goes on with.
Edit = Callable[[Tensor], Tensor]
#: From a site's activations or their gradient, as the model holds them, to what is kept. That must
#: be a new tensor, since the model may go on to change its own in place.
Reducer = Callable[[Tensor], Tensor]

#: These pad a batch further, on the right, to whole windows of attention.
_SELF_PADDING = ("longformer", "led", "big_bird", "bigbird_pegasus", "pegasus_x")
_PIECES_FIRST = ("xlnet",)


@dataclass
class Output:
    activations: dict[Site, Tensor] = field(default_factory=dict)
    #: Of the objective, with respect to the activations that the model went on with.
    gradients: dict[Site, Tensor] = field(default_factory=dict)
    #: Computed in float32: [window, piece, symbol], or [place, symbol] if asked for at some places.
    logits: Tensor | None = None


class Enough(Exception):
    """Ends a pass that has reached its last site."""


@dataclass
class Hooks:
    backbone: "Backbone"
    #: [window, piece].
    shape: torch.Size
    reducers: Mapping[Site, Reducer]
    edits: Mapping[Site, Edit]
    gradients: Mapping[Site, Reducer]
    to_the_end: bool

    def __post_init__(self) -> None:
        self.output, self.narrowed, self.visited = Output(), False, set[Site]()
        self._thread, self._finished_blocks = get_ident(), 0
        wanted = {*self.reducers, *self.edits, *self.gradients}
        self._sites = {s for s in wanted if s.kind != "residual" or not self.backbone.own_states}
        # Added at each marked site. Its gradient passes them all, and is stored in no weight.
        device = self.backbone.device
        self._zero = torch.zeros((), device=device, requires_grad=True) if self.gradients else None

    def attach(self, stack: ExitStack, skipped: int, places: Tensor | None) -> None:
        backbone, every = self.backbone, list(self.backbone.stack or ())
        # Finding a module runs the model, so all are found before any hook is there.
        hooked = [(m, s.kind) for s in sorted(self._sites) if s.layer for m in backbone.modules(s)]
        for module, kind in dict.fromkeys(hooked):
            if (takes := KINDS[kind].takes) == "input":
                stack.enter_context(module.register_forward_pre_hook(partial(self._input, kind)))
            else:
                hook = self._output if takes == "output" else self._weights
                stack.enter_context(module.register_forward_hook(partial(hook, kind)))
        for block in dict.fromkeys(every):
            stack.enter_context(block.register_forward_pre_hook(self._entering, with_kwargs=True))
            stack.enter_context(block.register_forward_hook(self._leaving))
        for block in dict.fromkeys(every[:skipped]):
            stack.enter_context(blocks.running_instead(block, partial(self._skipping, skipped)))
        if places is not None:
            last = backbone.model.get_output_embeddings()
            stack.enter_context(last.register_forward_pre_hook(partial(self._narrowing, places)))

    def backward(self, objective: Tensor) -> None:
        """Fill in the gradients. The output then holds no graph."""
        assert self._zero is not None
        torch.autograd.grad(objective, self._zero)
        output = self.output
        output.activations = {site: kept.detach() for site, kept in output.activations.items()}
        output.logits = None if output.logits is None else output.logits.detach()

    def _here(self, kind: Kind) -> Site | None:
        """The site of that kind in the block that is running, if this pass wants it."""
        site = Site(kind, self._finished_blocks + 1)
        return site if site in self._sites and get_ident() == self._thread else None

    def _input(self, kind: Kind, _: nn.Module, args: tuple) -> tuple | None:
        return (self._visit(site, args[0]), *args[1:]) if (site := self._here(kind)) else None

    def _output(self, kind: Kind, _: nn.Module, __: tuple, output: Any) -> Any:
        return self._visit_first(site, output) if (site := self._here(kind)) else None

    def _weights(self, kind: Kind, module: nn.Module, _: tuple, output: object) -> None:
        if (site := self._here(kind)) and site not in self.output.activations:
            weights = blocks.attention_weights(module, output, self.shape[1])
            if weights is not None:
                self._keep(site, weights)

    def _entering(self, _: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        site = Site("residual", 0)
        if self._finished_blocks or site not in self._sites or get_ident() != self._thread:
            return args, kwargs
        if args:
            return (self._visit(site, args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": self._visit(site, kwargs["hidden_states"])}

    def _leaving(self, _: nn.Module, __: tuple, output: Any) -> None:
        if get_ident() == self._thread:
            self._finished_blocks += 1
            self.backbone.extras = None if isinstance(output, Tensor) else len(output) - 1

    def _skipping(self, skipped: int, forward: Callable, *args: Any, **kwargs: Any) -> Any:
        if get_ident() != self._thread or self._finished_blocks >= skipped:
            return forward(*args, **kwargs)
        states, extras = args[0] if args else kwargs["hidden_states"], self.backbone.extras
        return states if extras is None else (states, *[None] * extras)

    def _narrowing(self, places: Tensor, _: nn.Module, args: tuple) -> tuple | None:
        """The head can cost as much as all blocks together, so it gets only what is wanted."""
        if get_ident() != self._thread or not args or args[0].shape[:-1] != self.shape:
            return None
        self.narrowed = True
        return (args[0].flatten(0, 1)[places.to(args[0].device)][None], *args[1:])

    def _visit_first(self, site: Site, output: Any) -> Any:
        """A module may return other things after its vectors."""
        if isinstance(output, Tensor):
            return self._visit(site, output)
        return type(output)([self._visit_first(site, output[0]), *output[1:]])

    def _visit(self, site: Site, native: Tensor) -> Tensor:
        """Takes and returns a site's activations in the model's own layout."""
        if site.kind != "residual" and self._view(site, native).shape[:2] != self.shape:
            return native  # such as one of several chunks, so the site counts as missed
        self.visited.add(site)
        if site in self.edits:
            native = native.clone()  # an earlier site or another branch may hold the original
            view = self._view(site, native)
            view.copy_(self.edits[site](self.backbone.copy(view)))
        if self._zero is not None and site in self.gradients:
            native = native + self._zero.to(native.device)
            native.register_hook(partial(self._keep_gradient, site))
        if site in self.reducers:
            self._keep(site, self._view(site, native))
        return native

    def _view(self, site: Site, native: Tensor) -> Tensor:
        """In the shape that `KINDS` gives."""
        family, (count, length) = self.backbone.text.config.model_type, self.shape
        view = native.transpose(0, 1) if family in _PIECES_FIRST else native
        if view.dim() == 2:  # some models flatten the windows
            view = view.unflatten(0, (count, -1))
        if family in _SELF_PADDING:
            view = view[:, :length]
        if KINDS[site.kind].by_head:
            view = view.unflatten(2, (self.backbone.heads(site.layer), -1))
        return view

    def _keep(self, site: Site, activations: Tensor) -> None:
        self.output.activations[site] = self.reducers[site](activations)
        if not self.to_the_end and len(self.output.activations) == len(self.reducers):
            raise Enough

    def _keep_gradient(self, site: Site, gradient: Tensor) -> None:
        self.output.gradients[site] = self.gradients[site](self._view(site, gradient))
