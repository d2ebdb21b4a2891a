"""One loaded transformer, and the one call that runs it.

Layer 0 is what enters the first block, and layer k is what leaves block k, before any final norm.
Hooks on the blocks read those, since a model's own `hidden_states` count and normalise in ways that
differ between families. The hooks last for one pass, which ends at the last site that is wanted.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

import torch
from torch import Tensor, nn

from udlens._util.errors import UdlensError
from udlens._util.fitting import trainable
from udlens._util.transfers import to_device
from udlens.runtime import blocks, head
from udlens.runtime.configs import depth_of
from udlens.runtime.hooks import Edit, Enough, Hooks, Output, Reducer
from udlens.runtime.masks import masks_unseen
from udlens.runtime.sites import KINDS, Site

#: With a reducer for each, or else each is copied whole, in float32.
Sites = Mapping[Site, Reducer] | Iterable[Site]
#: Which windows may share a batch without changing each other's vectors.
Batching = Literal["any", "equal", "alone"]

_PROBE_PIECES = 7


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
        self._modules: dict[Site, Sequence[nn.Module]] = {}
        self._heads: dict[int, int] = {}
        #: How many other things a block returns after the residual stream. None: it is no tuple.
        self.extras: int | None = None

    @property
    def table(self) -> Any:
        """The embeddings of the pieces."""
        return self.text.get_input_embeddings()

    @property
    def width(self) -> int:
        """Of the residual stream or of the embeddings, whichever is the wider."""
        return max(self.table.weight.shape[1], getattr(self.text.config, "hidden_size", 0))

    @property
    def device(self) -> torch.device:
        """Where inputs go, and where activations come back."""
        weight = self.table.weight
        return torch.device("cpu") if weight.is_meta else weight.device

    def copy(self, activations: Tensor) -> Tensor:
        return activations.to(self.device, torch.float32, copy=True)

    def run(
        self,
        ids: Tensor,
        mask: Tensor,
        sites: Sites = (),
        logits: bool | Tensor = False,
        edits: Mapping[Site, Edit] | None = None,
        skipped: int = 0,
        gradients: Sites = (),
        objective: Callable[[Output], Tensor] | None = None,
        **inputs: Any,
    ) -> Output:
        """One batch: `ids` and `mask` are [window, piece], padded on the right.

        A site that is both edited and asked for comes back as edited.

        Args:
            mask: For a decoder it may be [window, piece, piece that it sees], which makes a tree.
            logits: Whether to give them, or the places in the flattened `ids` at which to.
            skipped: This many blocks do not run, as an edit replaces all that they would give.
            gradients: The sites at which to read the gradient of `objective`.
            objective: From the pass's activations and logits to one number.
            inputs: Further arguments of the model's own call.
        """
        reducers, gradients, edits = self._reducers(sites), self._reducers(gradients), edits or {}
        self._check(logits is not False, [*edits, *gradients])
        # Texts that have a context share only the pieces in it, which do not run.
        shares = mask.dim() == 3 and mask.shape[1] == mask.shape[2]
        if bool(gradients) != bool(objective) or (gradients and shares):
            raise ValueError("gradients need an objective, and texts that share no piece")
        top = Site("residual", self.depth) in reducers
        whole = logits is not False or self.own_states or top or bool(gradients)
        hooks = Hooks(self, ids.shape, reducers, edits, gradients, to_the_end=whole)
        with trainable() if gradients else nullcontext(), suppress(Enough):
            # The caller's may be inference tensors, which no graph takes.
            self._forward(hooks, ids.clone(), mask.clone(), logits, skipped, **inputs)
            self._refuse_missed(reducers.keys() - hooks.output.activations.keys())
            if objective:
                hooks.backward(objective(hooks.output))
            unreached = gradients.keys() - hooks.output.gradients.keys()
            self._refuse_missed(edits.keys() - hooks.visited | unreached)
        return hooks.output

    def _refuse_missed(self, sites: set[Site]) -> None:
        if sites:
            raise UdlensError(f"{self.name} has no {min(sites)} that udlens can read")

    def _reducers(self, sites: Sites) -> Mapping[Site, Reducer]:
        return sites if isinstance(sites, Mapping) else dict.fromkeys(sites, self.copy)

    def _check(self, logits: bool, changed: Sequence[Site]) -> None:
        if logits and self.model.get_output_embeddings() is None:
            raise UdlensError(
                f"{self.name} has no language-model head, and so gives no logits; load it with "
                "AutoModelForCausalLM or AutoModelForMaskedLM"
            )
        if any(KINDS[site.kind].takes == "weights" or self.own_states for site in changed):
            raise UdlensError(f"udlens cannot edit {self.name} at {', '.join(map(str, changed))}")

    def _forward(
        self,
        hooks: Hooks,
        ids: Tensor,
        mask: Tensor,
        logits: bool | Tensor,
        skipped: int,
        **inputs: Any,
    ) -> None:
        places = to_device(logits, self.device) if isinstance(logits, Tensor) else None
        predicts = logits is not False
        model = self.model if predicts else self.text
        attends = any(site.kind == "attention" for site in hooks.reducers)
        unhooked = [s for s in hooks.reducers if s.kind == "residual" and self.own_states]
        named = inspect.signature(model.forward).parameters
        wanted = {"use_cache": False, "output_attentions": attends}
        options: dict[str, Any] = {name: value for name, value in wanted.items() if name in named}
        if unhooked:
            options["output_hidden_states"] = True
        with ExitStack() as stack:
            hooks.attach(stack, skipped, places)
            stack.enter_context(self._arithmetic())
            if predicts:
                stack.enter_context(head.in_float32(self.model, self.device))
            if self.device.type != "cpu":
                stack.enter_context(masks_unseen())
            if attends:
                stack.enter_context(self._eager_attention())
            options = self._masking(mask) | options | inputs
            given = model(input_ids=to_device(ids, self.device), **options)
        if predicts:
            found = given.get("prediction_logits", given.get("logits")).to(self.device)
            if places is not None:  # a head that is not called as a module has given all
                found = found[0] if hooks.narrowed else found.flatten(0, 1)[places]
            hooks.output.logits = found.float()
        for site in unhooked:
            hooks.output.activations[site] = hooks.reducers[site](given.hidden_states[site.layer])

    def _masking(self, mask: Tensor) -> dict[str, Tensor]:
        mask = to_device(mask, self.device)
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

    def modules(self, site: Site) -> Sequence[nn.Module]:
        """Those that are hooked for a site. One that the model lacks is refused."""
        hooking = KINDS[site.kind]
        if site not in self._modules and self.stack:
            block = self.stack[min(site.layer, len(self.stack)) - 1]  # ALBERT has one for all

            def probe(edit: Edit | None) -> None:
                edits = {Site("residual", site.layer - 1): edit} if edit else {}
                self._run_short(Site("residual", site.layer), edits)

            if hooking.by_head:
                self.heads(site.layer)
            with torch.no_grad(), self._arithmetic():
                self._modules[site] = hooking.find(block, probe)
        if not self._modules.get(site):
            raise UdlensError(
                f"{self.name} has no {hooking.part} that udlens can read at layer {site.layer}; "
                "use the residual stream"
            )
        return self._modules[site]

    @torch.no_grad()
    def heads(self, layer: int) -> int:
        """How many attention heads a layer has."""
        if layer not in self._heads:
            self._heads[layer] = self._run_short(Site("attention", layer)).shape[1]
        return self._heads[layer]

    def _run_short(self, site: Site, edits: Mapping[Site, Edit] | None = None) -> Tensor:
        ids = torch.tensor([self.probe_ids(0)])
        return self.run(ids, torch.ones_like(ids), [site], edits=edits).activations[site]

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
