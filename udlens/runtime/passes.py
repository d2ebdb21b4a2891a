"""A language model's passes over many texts, by whichever shortcuts the model allows.

The host only lays out batches and queues them. It reads nothing back, so it never waits.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.batching import within_memory
from udlens._util.devices import free_memory
from udlens._util.transfers import to_device
from udlens.runtime import shortcuts
from udlens.runtime.context import Context, read_context, tree_logits
from udlens.runtime.hooks import Edit
from udlens.runtime.packing import Batch, Layout
from udlens.runtime.readout import Readout
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, Texts, ranges, starts_of
from udlens.runtime.windows import Windows

R = TypeVar("R")

#: What to do at a site, given the variant of each piece of a batch, [row, piece]. That is -1 for
#: padding and special pieces.
TextEdit = Callable[[Tensor], Edit]

#: A longer text might reach past a window of attention that no trial on a short one shows.
_LONGEST_IN_A_TREE = 160
#: On a CPU a context may take as many bytes as the model's weights, or else as this.
_CONTEXT_BYTES = 2**28


@dataclass
class Paused:
    """The residual stream of some texts at one layer."""

    texts: Texts
    layer: int
    #: [piece, unit], for all texts in order, in the model's own precision.
    states: Tensor
    context: Context | None = None

    def at(self, texts: np.ndarray, places: np.ndarray) -> Tensor:
        """The vectors at one place of each of these texts, in float32."""
        return self.states[to_device(self.texts.starts[texts] + places, self.states.device)].float()


class Replacements(NamedTuple):
    """For each query, a vector that takes the place of one of the model's own."""

    #: Its position, or -1 if nothing is replaced.
    places: np.ndarray
    #: The pause's, or one above it.
    layers: np.ndarray
    #: [query, unit].
    vectors: Tensor


class Passes:
    """`special` counts the special pieces before a text and after it."""

    def __init__(self, windows: Windows, masked: bool, special: tuple[int, int]) -> None:
        self.windows, self.backbone = windows, windows.backbone
        self.masked, self.special = masked, special

    @cached_property
    def tree_size(self) -> int:
        return 0 if self.masked else min(self.windows.longest, shortcuts.tree_size(self.backbone))

    @cached_property
    def skips(self) -> bool:
        return shortcuts.can_skip(self.backbone)

    @cached_property
    def context_bytes(self) -> int:
        return shortcuts.context_bytes(self.backbone) if self.tree_size and self.skips else 0

    @cached_property
    def narrows(self) -> bool:
        return shortcuts.can_narrow(self.backbone)

    def states(self, texts: Texts, layer: int, start: Paused | None) -> Tensor:
        """[piece, unit] at a layer."""
        site, device = Site("residual", layer), self.backbone.device

        def read(batch: Batch) -> list[Tensor]:
            edits = {Site("residual", start.layer): self._entering(batch, start)} if start else {}
            sites = {site: lambda states: states.to(device, copy=True)}
            output = self.backbone.run(
                **self.inputs(texts, batch), sites=sites, edits=edits, skipped=self.skipped(start)
            )
            return [output.activations[site].flatten(0, 1)]

        return self._by_piece(texts, read)[0]

    def context(self, texts: Texts) -> Context | None:
        """None if the model takes none, or if it would crowd the batches out of the memory."""
        backbone, device = self.backbone, self.backbone.device
        weights = sum(part.nbytes for part in backbone.model.parameters())
        room = max(weights, _CONTEXT_BYTES) if device.type == "cpu" else free_memory(device) // 3
        if not 0 < self.context_bytes * len(texts.ids) <= room:
            return None

        def read(batch: Batch) -> list[Tensor]:
            return [
                part for two in read_context(backbone, **self.inputs(texts, batch)) for part in two
            ]

        parts = self._by_piece(texts, read)
        return [*zip(parts[::2], parts[1::2], strict=True)]

    def _by_piece(self, texts: Texts, read: Callable[[Batch], list[Tensor]]) -> list[Tensor]:
        """What `read` gives for the flattened rows of each batch, for all pieces in order."""
        wholes: list[Tensor] = []

        def run(batch: Batch) -> None:
            found = read(batch)
            if not wholes:
                with within_memory(self.backbone.name):
                    wholes.extend([x.new_empty(len(texts.ids), *x.shape[1:]) for x in found])
            members, places = ranges(0, texts.lengths[batch.members])
            index = np.stack(
                [texts.starts[batch.members][members] + places, batch.slots[members, places]]
            )
            on_device = to_device(index, self.backbone.device)
            for whole, part in zip(wholes, found, strict=True):
                pieces, slots = on_device.to(part.device)
                whole[pieces] = part[slots]

        list(self.map(run, texts, np.arange(len(texts))))
        return wholes

    def score(
        self,
        texts: Texts,
        queries: Queries,
        paused: Paused | None = None,
        replaced: Replacements | None = None,
        edits: Mapping[Site, TextEdit] | None = None,
        variants: np.ndarray | None = None,
    ) -> Tensor:
        """[query]. Each batch's gradient is taken at once, so that no graph outlives its batch."""
        device, lengths = self.backbone.device, texts.lengths[queries.texts]
        context = paused.context if paused and not edits else None
        forks = queries.first_places if context else lengths
        if replaced:
            forks = np.where(replaced.places < 0, forks, np.minimum(forks, replaced.places))
        learns = bool(replaced and replaced.vectors.requires_grad and torch.is_grad_enabled())
        given = replaced.vectors.detach() if replaced else None
        narrow = queries.are_differences and self.narrows

        def changes(batch: Batch, paused: Paused, vectors: Tensor | None) -> dict[Site, Edit]:
            steps = {Site("residual", paused.layer): [self._entering(batch, paused)]}
            if replaced and vectors is not None:
                places, layers = replaced.places[batch.members], replaced.layers[batch.members]
                for layer in np.unique(layers).tolist():
                    own = np.flatnonzero((layers == layer) & (places >= 0))
                    index = to_device(np.stack([batch.slots[own, places[own]], own]), device)
                    steps.setdefault(Site("residual", layer), []).append(
                        partial(_put, vectors, *index)
                    )
            for site, edit in (edits or {}).items():
                ends = lengths[batch.owners] - self.special[1]
                inside = batch.filled & (batch.places >= self.special[0]) & (batch.places < ends)
                kinds = np.where(inside, 0 if variants is None else variants[batch.owners], -1)
                steps.setdefault(site, []).append(edit(to_device(kinds, device)))
            return {site: partial(_in_turn, own) for site, own in steps.items()}

        def run(batch: Batch) -> tuple[Tensor, ...]:
            members = to_device(batch.members, device)
            vectors = given[members].requires_grad_(learns) if given is not None else None
            edited = changes(batch, paused, vectors) if paused else {}
            sums = self._sums(texts, queries[batch.members], batch, paused, edited, narrow)
            if vectors is None or not learns:
                return members, sums
            return members, sums.detach(), *torch.autograd.grad(sums.sum(), vectors)

        found = self.map(run, texts, queries.texts, bool(context), forks=forks, variants=variants)
        members, *results = map(torch.cat, zip(*found, strict=True))
        total, *slopes = (torch.empty_like(part).index_copy_(0, members, part) for part in results)
        if replaced and learns:
            total = total + ((replaced.vectors - replaced.vectors.detach()) * slopes[0]).sum(1)
        return total

    def terms(self, texts: Texts, queries: Queries, among: np.ndarray) -> Tensor:
        """[term, column]: its log-probability, and that of any piece `among` some in its place.

        With no such pieces, there is no second column.
        """
        device, starts = self.backbone.device, starts_of(queries.counts)
        group = to_device(among, device) if len(among) else None

        def run(batch: Batch) -> tuple[Tensor, Tensor]:
            own = queries[batch.members]
            slots, rows = np.unique(batch.slots[own.owners, own.places], return_inverse=True)
            output = self.backbone.run(**self.inputs(texts, batch), logits=to_device(slots, device))
            logits: Any = output.logits
            _, numbers = ranges(starts[batch.members], own.counts)
            terms = to_device(np.stack([rows, own.pieces, numbers]), device)
            logprobs = logits.log_softmax(1)
            columns = [logprobs[terms[0], terms[1]]]
            if group is not None:  # whose sum may be rounded to over 1
                columns.append(logprobs.index_select(1, group).logsumexp(1).clamp(max=0)[terms[0]])
            return terms[2], torch.stack(columns, dim=1).double()

        numbers, found = map(torch.cat, zip(*self.map(run, texts, queries.texts), strict=True))
        return torch.empty_like(found).index_copy_(0, numbers, found)

    def _sums(
        self,
        texts: Texts,
        queries: Queries,
        batch: Batch,
        paused: Paused | None,
        edits: Mapping[Site, Edit],
        narrow: bool,
    ) -> Tensor:
        """[member]. `narrow`: from the logits of the asked pieces alone."""
        backbone, readout = self.backbone, Readout(self.backbone, queries, batch, narrow)
        inputs = self.inputs(texts, batch)
        inputs.update(edits=edits, skipped=self.skipped(paused))
        with readout.narrowing():
            if paused and batch.subtrees is not None and self.context_bytes:
                inputs.update(slots=readout.slots, context=paused.context, pieces=batch.context)
                return readout.sums(tree_logits(backbone, **inputs))
            return readout.sums(backbone.run(**inputs, logits=readout.places).logits)

    def map(
        self,
        run: Callable[[Batch], R],
        texts: Texts,
        numbers: np.ndarray,
        has_context: bool = False,
        trees: bool = True,
        only: np.ndarray | None = None,
        **sharing: np.ndarray | None,
    ) -> Iterator[R]:
        """What `run` gives for each batch, of all members or `only` of some."""

        def run_rows(layout: Layout, rows: Sequence[int]) -> R:
            return run(layout.batch(rows))

        # The context and the nodes that run are each padded, and together they must still fit.
        largest = self.tree_size // (2 if has_context else 1) if trees else 0
        # A text that is too long for a tree needs the model's own mask, so it is run apart.
        wanted = np.arange(len(numbers)) if only is None else only
        fits = texts.lengths[numbers[wanted]] <= min(largest, _LONGEST_IN_A_TREE)
        for members, size in ((wanted[fits], largest), (wanted[~fits], 0)):
            if len(members):
                layout = Layout(texts, members, numbers, size, has_context=has_context, **sharing)
                for _, result in self.windows.map(partial(run_rows, layout), layout.widths):
                    yield result

    def inputs(self, texts: Texts, batch: Batch) -> dict[str, Any]:
        ids, device = texts.ids[batch.pieces], self.backbone.device
        if batch.subtrees is None:  # some models count positions by which pieces are padding
            ids = np.where(batch.filled, ids, self.windows.pad)
        return {"ids": to_device(ids, device), "mask": batch.mask(device)}

    def skipped(self, paused: Paused | None) -> int:
        """How many blocks need not run after a pause."""
        return paused.layer if paused and self.skips else 0

    def _entering(self, batch: Batch, paused: Paused) -> Edit:
        states = paused.states[to_device(batch.pieces, paused.states.device)].float()
        return lambda _: states


def _put(vectors: Tensor, slots: Tensor, taken: Tensor, states: Tensor) -> Tensor:
    return states.flatten(0, 1).index_copy(0, slots, vectors[taken]).view_as(states)


def _in_turn(edits: list[Edit], states: Tensor) -> Tensor:
    for edit in edits:
        states = edit(states)
    return states
