"""One loaded transformer, and the one call that runs it.

Layer 0 is what enters the first block, and layer k is what leaves block k, before any final norm.
Hooks on the blocks read those, since a model's own `hidden_states` count and normalise in ways that
differ between families. The hooks last for one pass, which ends at the last site that is wanted.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any, Literal

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens.runtime import blocks, head
from udlens.runtime.hub import depth_of
from udlens.runtime.sites import Site

#: From a site's activations to those that the model goes on with.
Edit = Callable[[Tensor], Tensor]
#: Which windows may share a batch without changing each other's vectors.
Batching = Literal["any", "equal", "alone"]

#: These pad a batch further, on the right, to whole windows of attention.
_SELF_PADDING = ("longformer", "led", "big_bird", "bigbird_pegasus", "pegasus_x")
_PIECES_FIRST = ("xlnet",)
_PROBE_PIECES = 7


@dataclass
class Output:
    #: In float32: [window, piece, unit], or for attention [window, head, from piece, to piece].
    activations: dict[Site, Tensor] = field(default_factory=dict)
    #: Computed in float32: [window, piece, symbol], or [place, symbol] if asked for at some places.
    logits: Tensor | None = None


class _Enough(Exception):
    """Ends a pass that has reached its last site."""


class Backbone:
    """`model` is any `transformers` model. It is never changed, and runs in the mode that it is in.

    With `own_states`, the residual stream is the model's `hidden_states`, whatever those hold.
    """

    def __init__(self, model: Any, name: str, own_states: bool = False) -> None:
        self.model, self.name = model, name
        self.text = blocks.text_model(model)
        self.stack = blocks.block_stack(self.text)
        self.depth = depth_of(self.text.config, name)
        # The large DeBERTas add a convolution to the first block's output, outside any block.
        between = any(name == "encoder.conv" for name, _ in self.text.named_modules())
        self.own_states = own_states or self.stack is None or between
        self.batching: Batching = "any"
        #: Whether it runs in mixed precision. If not, it runs in its own, or in its caller's.
        self.autocast = False
        self._exits: dict[int, nn.Module | None] = {}
        #: How many other things a block returns after the residual stream. None: it is no tuple.
        self.extras: int | None = None

    @property
    def table(self) -> Any:
        """The embeddings of the pieces."""
        return self.text.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        """Where inputs go, and where activations come back."""
        weight = self.table.weight
        return torch.device("cpu") if weight.is_meta else weight.device

    def run(
        self,
        ids: Tensor,
        mask: Tensor,
        sites: Iterable[Site] = (),
        logits: bool | Tensor = False,
        edits: Mapping[Site, Edit] | None = None,
        skipped: int = 0,
    ) -> Output:
        """One batch: `ids` and `mask` are [window, piece], padded on the right.

        A site that is both edited and asked for comes back as edited.

        Args:
            mask: For a decoder it may be [window, piece, piece that it sees], which makes a tree.
            logits: Whether to give them, or the places in the flattened `ids` at which to.
            skipped: This many blocks do not run, as an edit replaces all that they would give.
        """
        sites, edits = set(sites), edits or {}
        kinds = {site.kind for site in (*sites, *edits)}
        places = logits if isinstance(logits, Tensor) else None
        logits = logits is not False
        if logits and self.model.get_output_embeddings() is None:
            raise UdlensError(
                f"{self.name} has no language-model head, and so gives no logits; load it with "
                "AutoModelForCausalLM or AutoModelForMaskedLM"
            )
        if any(site.kind == "attention" or self.own_states for site in edits):
            raise UdlensError(f"udlens cannot edit {self.name} at {', '.join(map(str, edits))}")
        model, own_states = self.model if logits else self.text, self.own_states and bool(sites)
        named = inspect.signature(model.forward).parameters
        wanted = {"use_cache": False, "output_attentions": "attention" in kinds}
        options: dict[str, object] = {
            name: value for name, value in wanted.items() if name in named
        }
        if own_states:
            options["output_hidden_states"] = True
        whole = logits or own_states or Site("residual", self.depth) in sites
        watch = _Watch(self, ids.shape, sites, edits, to_the_end=whole)
        with ExitStack() as hooks, suppress(_Enough):
            watch.attach(hooks, skipped, places)
            hooks.enter_context(self._arithmetic())
            if logits:
                hooks.enter_context(head.in_float32(self.model, self.device))
            if "attention" in kinds:
                hooks.enter_context(self._eager_attention())
            given = model(input_ids=ids.to(self.device), **self._masking(mask), **options)
            if logits:
                found = given.get("prediction_logits", given.get("logits")).to(self.device)
                if places is not None:  # a head that is not called as a module has given all
                    found = found[0] if watch.narrowed else found.flatten(0, 1)[places]
                watch.output.logits = found.float()
            for site in sites if own_states else ():
                if site.kind == "residual":
                    watch.output.activations[site] = given.hidden_states[site.layer]
        if missed := sites - watch.output.activations.keys():
            raise UdlensError(f"{self.name} has no {min(missed)} that udlens can read")
        return watch.output

    def _masking(self, mask: Tensor) -> dict[str, Tensor]:
        mask = mask.to(self.device)
        if mask.dim() == 2:
            return {"attention_mask": mask}
        dtype = self.table.weight.dtype
        hidden = (~mask[:, None]).to(dtype) * torch.finfo(dtype).min
        return {"attention_mask": hidden, "position_ids": mask.sum(2) - 1}

    def _arithmetic(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16) if self.autocast else nullcontext()

    @contextmanager
    def _eager_attention(self) -> Iterator[None]:
        """Fused kernels give no weights."""
        config = self.text.config
        before, config._attn_implementation = config._attn_implementation, "eager"
        try:
            yield
        finally:
            config._attn_implementation = before

    def feed_forward_exit(self, layer: int) -> nn.Module:
        """The linear map that reads this layer's feed-forward units."""
        if layer not in self._exits and self.stack:
            block = self.stack[min(layer, len(self.stack)) - 1]  # ALBERT has one for all layers
            with self._arithmetic():
                self._exits[layer] = blocks.feed_forward_exit(block, partial(self.probe, [layer]))
        if (found := self._exits.get(layer)) is None:
            raise UdlensError(
                f"{self.name} has no feed-forward blocks that udlens can read; "
                "use the residual stream"
            )
        return found

    def probe_ids(self, first: int, count: int = _PROBE_PIECES) -> list[int]:
        """Ordinary pieces, as special ones stand at either end of the table."""
        rows = len(self.table.weight)
        return [(rows // 3 + first + i) % rows for i in range(count)]

    def probe(self, layers: Iterable[int], *windows: tuple[list[int], int]) -> Tensor:
        """[layer, piece, unit] for a short text. `windows` have their ids and unmasked length."""
        windows = windows or ((self.probe_ids(0), _PROBE_PIECES),)
        ids, lengths = map(torch.tensor, zip(*windows, strict=True))
        mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
        sites = [Site("residual", layer) for layer in layers]
        found = self.run(ids, mask, sites).activations
        if any(found[site].shape[:-1] != ids.shape for site in sites):
            raise ValueError("its layers do not have one vector for each piece")
        return torch.cat([found[site][0, :_PROBE_PIECES] for site in sites], dim=1).float()

    @torch.no_grad()
    def examine(self, top: int) -> None:
        """Find out how the model must be run, up to layer `top`. Its own errors pass through."""
        try:
            self._find_batching(top)
        except RuntimeError:
            if self.autocast or self.table.weight.dtype != torch.bfloat16:
                raise
            self.autocast = True  # some, such as XLNet, make tensors in float32 whatever they hold
            self._find_batching(top)

    @property
    def _ulp(self) -> float:
        return torch.finfo(torch.bfloat16 if self.autocast else self.table.weight.dtype).eps

    @property
    def noise(self) -> float:
        """How far, beside their size, the same vectors may differ in batches of two shapes."""
        return max(8 * self._ulp, 1e-3)

    @property
    def rounding(self) -> float:
        """The same for batches of one shape, which round alike, and so show even a small leak.

        Experts are the exception, since the other pieces decide how many rows each multiplies.
        """
        routed = any("expert" in name for name, _ in self.text.named_parameters())
        return 2 * (self._ulp if routed else torch.finfo(torch.float32).eps)

    def _find_batching(self, top: int) -> None:
        """Try whether padding, or another window of the batch, reaches a window's vectors."""
        size, layers = _PROBE_PIECES, [top]
        text, alone = self.probe_ids(0), self.probe(layers)
        first, second = (
            self.probe(layers, (text + self.probe_ids(i), size), (self.probe_ids(i, 14), 14))
            for i in (20, 40)
        )
        largest = alone.abs().max()
        rounding, noise = self.rounding * largest, self.noise * largest
        if (first - second).abs().max() > rounding or (first - alone).abs().max() > noise:
            beside = self.probe(layers, (text, size), (self.probe_ids(20), size))
            self.batching = "equal" if (beside - alone).abs().max() <= noise else "alone"


class _Watch:
    """The hooks of one pass. They count the blocks that have run, as ALBERT repeats one."""

    def __init__(
        self,
        backbone: Backbone,
        shape: torch.Size,
        sites: set[Site],
        edits: Mapping[Site, Edit],
        to_the_end: bool,
    ) -> None:
        self.backbone, self.shape, self.sites, self.edits = backbone, shape, sites, edits
        self.to_the_end, self.thread = to_the_end, get_ident()
        self.output, self.finished_blocks, self.narrowed = Output(), 0, False

    def attach(self, hooks: ExitStack, skipped: int, places: Tensor | None) -> None:
        backbone, stack = self.backbone, self.backbone.stack or ()
        every = {*self.sites, *self.edits}
        exits = {backbone.feed_forward_exit(s.layer) for s in every if s.kind == "feed_forward"}
        for module in exits:
            hooks.enter_context(module.register_forward_pre_hook(self._units))
        if any(site.kind == "attention" for site in every):
            for module in {inner for block in stack for inner in block.modules()}:
                hooks.enter_context(module.register_forward_hook(self._attention))
        for block in dict.fromkeys(stack):
            hooks.enter_context(block.register_forward_pre_hook(self._entering, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(self._leaving))
        for block in dict.fromkeys(list(stack)[:skipped]):
            hooks.enter_context(blocks.running_instead(block, partial(self._skipping, skipped)))
        if places is not None:
            last = backbone.model.get_output_embeddings()
            hooks.enter_context(last.register_forward_pre_hook(partial(self._narrowing, places)))

    def _skipping(self, skipped: int, forward: Callable, *args: Any, **kwargs: Any) -> Any:
        if get_ident() != self.thread or self.finished_blocks >= skipped:
            return forward(*args, **kwargs)
        states, extras = args[0] if args else kwargs["hidden_states"], self.backbone.extras
        return states if extras is None else (states, *[None] * extras)

    def _narrowing(self, places: Tensor, _: nn.Module, args: tuple) -> tuple | None:
        """The head can cost as much as all blocks together, so it gets only what is wanted."""
        if get_ident() != self.thread or not args or args[0].shape[:-1] != self.shape:
            return None
        self.narrowed = True
        return (args[0].flatten(0, 1)[places][None], *args[1:])

    def _entering(self, _: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        site = Site("residual", 0)
        if self.finished_blocks or not self._concerns(site):
            return args, kwargs
        if args:
            return (self._visit(site, args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": self._visit(site, kwargs["hidden_states"])}

    def _leaving(self, _: nn.Module, __: tuple, output: Any) -> Any:
        self.finished_blocks += get_ident() == self.thread
        self.backbone.extras = None if isinstance(output, Tensor) else len(output) - 1
        if not self._concerns(site := Site("residual", self.finished_blocks)):
            return None
        return self._visit_first(site, output)

    def _visit_first(self, site: Site, output: Any) -> Any:
        """A block may return other things after the residual stream."""
        if isinstance(output, Tensor):
            return self._visit(site, output)
        return type(output)([self._visit_first(site, output[0]), *output[1:]])

    def _units(self, _: nn.Module, args: tuple) -> tuple | None:
        site = Site("feed_forward", self.finished_blocks + 1)
        return (self._visit(site, args[0]), *args[1:]) if self._concerns(site) else None

    def _attention(self, _: nn.Module, __: tuple, output: object) -> None:
        site = Site("attention", self.finished_blocks + 1)
        if self._concerns(site) and site not in self.output.activations:
            weights = blocks.attention_weights(output, self.shape[1])
            if weights is not None:
                self._keep(site, weights)

    def _concerns(self, site: Site) -> bool:
        hooked = site.kind != "residual" or not self.backbone.own_states
        return hooked and get_ident() == self.thread and (site in self.sites or site in self.edits)

    def _visit(self, site: Site, native: Tensor) -> Tensor:
        """Edit and keep a site's activations, and return them in the model's own layout."""
        family, (count, length) = self.backbone.text.config.model_type, self.shape
        if site in self.edits:
            native = native.clone()  # an earlier site or another branch may hold the original
        view = native.transpose(0, 1) if family in _PIECES_FIRST else native
        if view.dim() == 2:  # some models flatten the windows
            view = view.unflatten(0, (count, -1))
        if family in _SELF_PADDING:
            view = view[:, :length]
        if site in self.edits:
            view.copy_(self.edits[site](self._plain(view)))
        if site in self.sites:
            self._keep(site, view)
        return native

    def _plain(self, activations: Tensor) -> Tensor:
        """A copy, as the model may go on to change the original in place."""
        return activations.to(self.backbone.device, torch.float32, copy=True)

    def _keep(self, site: Site, activations: Tensor) -> None:
        self.output.activations[site] = self._plain(activations)
        if not self.to_the_end and len(self.output.activations) == len(self.sites):
            raise _Enough
