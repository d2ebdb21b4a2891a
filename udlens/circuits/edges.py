"""Edges: what one node wrote to the residual stream, as one reader of that stream gets it.

The writers are the embedding, the heads and the feed-forward blocks. The readers are each query,
key and value, the feed-forward blocks and the logits. To patch an edge is to give its reader the
stream with that one writer's part taken from the counterfactual, before the reader's norm.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from udlens._util.fitting import trainable
from udlens._util.transfers import to_device
from udlens.circuits.levels import EMBEDDING, Activations, Backward, Forward, Level, Patched
from udlens.runtime.backbone import Backbone
from udlens.runtime.sites import Site
from udlens.runtime.texts import ranges, starts_of
from udlens.runtime.wiring import Unwired, Wiring, in_this_thread, wiring_of

#: A reader's kind, its index, and the heads that it serves.
_Name = tuple[str, int, str]


class _Readers(NamedTuple):
    """Those that one module feeds. Each has an edge from each of the first so many writers."""

    layer: int
    #: A map of the attention's, the norm before the feed-forward block, or None for the logits.
    module: nn.Module | None
    names: list[_Name]
    writers: int


class Edges(Level):
    """Those into the given layers. The logits count as part of the last."""

    name, by_role = "edges", False

    def __init__(self, backbone: Backbone, layers: list[int]) -> None:
        self._backbone, self._wirings = backbone, wiring_of(backbone)
        every = range(1, backbone.depth + 1)
        self.sites = [EMBEDDING, *(Site(kind, n) for n in every for kind in ("head", "mlp"))]
        counts = [backbone.heads(site.layer) if site.kind == "head" else 1 for site in self.sites]
        starts = starts_of(counts).tolist()
        self._writers = dict(zip(self.sites, map(slice, starts, starts[1:]), strict=True))
        self._top = Site("residual", backbone.depth)
        self._read_in(every)
        self._check()
        self._read_in(layers)

    def _read_in(self, layers: Iterable[int]) -> None:
        self._readers = [group for layer in layers for group in self._readers_in(layer)]
        starts = starts_of([len(own.names) * own.writers for own in self._readers]).tolist()
        self._edges = [*map(slice, starts, starts[1:])]
        readers = [(own.layer, *name, own.writers) for own in self._readers for name in own.names]
        to_layer, to_kind, to_index, to_heads, fed = map(np.array, zip(*readers, strict=True))
        reader, writer = ranges(0, fed)
        site, index = ranges(0, np.array([own.stop - own.start for own in self._writers.values()]))
        kinds = np.array(["embedding", *(own.kind for own in self.sites[1:])])
        self.labels = {
            "from_kind": kinds[site[writer]],
            "from_layer": np.array([own.layer for own in self.sites])[site[writer]],
            "from_index": index[writer],
            "to_kind": to_kind[reader],
            "to_layer": to_layer[reader],
            "to_index": to_index[reader],
            "to_heads": to_heads[reader],
        }

    def _readers_in(self, layer: int) -> Iterator[_Readers]:
        wiring, heads = self._wirings[layer - 1], self._writers[Site("head", layer)]
        for module, own in zip(wiring.maps, wiring.readers, strict=True):
            names: list[_Name] = [
                (kind, served[0] // len(served), " ".join(map(str, served))) for kind, served in own
            ]
            yield _Readers(layer, module, names, heads.start)
        written = heads.start if wiring.parallel else heads.stop
        yield _Readers(layer, wiring.second_norm, [("mlp", 0, "")], written)
        if layer == self._top.layer:
            yield _Readers(layer, None, [("logits", 0, "")], heads.stop + 1)

    def _written(self, site: Site, vectors: Tensor) -> Tensor:
        """[writer, position, unit]: what these activations add to the stream, without a bias."""
        vectors = vectors.flatten(0, 1)
        if site.kind != "head":
            return vectors[None]
        wiring = self._wirings[site.layer - 1]
        weights = wiring.weights[wiring.exit].to(vectors).t().unflatten(0, (-1, wiring.unit))
        return vectors.transpose(0, 1) @ weights

    def untouched_layers(self, nodes: np.ndarray) -> int:
        return 0

    def scorer(self, differences: Activations, roles: Tensor) -> Callable[[Backward], Tensor]:
        @cache
        def written() -> Tensor:
            return torch.cat([self._written(site, differences[site]) for site in self.sites])

        def score(backward: Backward) -> Tensor:
            scores = [
                slopes.to(roles).flatten(1) @ written()[: group.writers].flatten(1).t()
                for group, slopes in self._slopes(backward)
            ]
            return torch.cat([own.flatten() for own in scores])[None]

        return score

    def _slopes(self, backward: Backward) -> Iterator[tuple[_Readers, Tensor]]:
        """Each group with [reader, position, unit]: the margin's gradient at what each reads."""
        streams, found = dict[nn.Module, Tensor](), dict[nn.Module, Tensor]()

        def marked(module: nn.Module, values: Tensor) -> Tensor:
            values = values.view_as(values)  # so that no other branch adds to its gradient
            values.register_hook(lambda slope: found.update({module: slope.flatten(0, -2)}))
            return values

        def before(norm: nn.Module, args: tuple) -> tuple:
            streams[norm] = args[0].detach().flatten(0, -2)
            return marked(norm, args[0]), *args[1:]

        with self._hooked(before, lambda module, _, output: marked(module, output)):
            sites = {EMBEDDING: torch.sum, self._top: self._backbone.copy}
            top = backward(sites).gradients[self._top]
        through_attention: Any = 0
        for group in self._readers:
            wiring = self._wirings[group.layer - 1]
            if group.module is None:
                yield group, top.flatten(0, 1)[None]
            elif group.module is wiring.second_norm:
                yield group, found[group.module].float()[None] - through_attention
                through_attention = 0
            else:
                slopes = _before_norm(
                    wiring, group.module, streams[wiring.norm], found[group.module]
                )
                if wiring.second_norm is wiring.norm:
                    through_attention = through_attention + slopes.sum(0)
                yield group, slopes

    def _hooked(self, before_norm: Callable[..., Any], after_map: Callable[..., Any]) -> ExitStack:
        hooks = ExitStack()
        for layer in {group.layer for group in self._readers}:
            wiring = self._wirings[layer - 1]
            for norm in {wiring.norm, wiring.second_norm}:
                hooks.enter_context(norm.register_forward_pre_hook(in_this_thread(before_norm)))
            for module in wiring.maps:
                hooks.enter_context(module.register_forward_hook(in_this_thread(after_map)))
        return hooks

    def margins(self, run: Forward, others: Activations, patched: Patched) -> Tensor:
        return self._run(run, others, patched)[0]

    def _run(self, run: Forward, others: Activations, patched: Patched) -> tuple[Tensor, Any]:
        chosen, streams = patched.chosen.flatten(), dict[nn.Module, Tensor]()
        sets, width = to_device(patched.sets, chosen.device), others[EMBEDDING].shape[2]
        #: What each writer would add to the stream by changing to its counterfactual.
        gaps = chosen.new_empty(
            self._readers[-1].writers + 1, len(chosen), width, dtype=torch.float
        )
        # Where one norm serves both, the attention must undo a shift for the feed-forward block.
        shared = {own for w in self._wirings if w.norm is w.second_norm for own in w.maps}
        groups = {
            group.module: (group, edges)
            for group, edges in zip(self._readers, self._edges, strict=True)
            if group.module in shared or patched.sets[:, edges].any()
        }

        def write(site: Site, own: Tensor) -> Tensor:
            gap = others[site].float() - own.to(gaps)
            if self._writers[site].stop <= len(gaps):
                gaps[self._writers[site]] = self._written(site, gap)
            return gap.square().sum()

        def shifted(module: nn.Module | None, stream: Tensor) -> Tensor:
            """[position, reader, unit]."""
            group, edges = groups[module]
            taken = sets[:, edges][chosen].view(len(chosen), -1, group.writers).float()
            shifts = taken @ gaps[: group.writers].transpose(0, 1)
            return shifts.to(stream.device).add_(stream.reshape(-1, 1, width)).to(stream.dtype)

        def before(norm: nn.Module, args: tuple) -> tuple | None:
            streams[norm] = args[0]
            return (shifted(norm, args[0]).view_as(args[0]), *args[1:]) if norm in groups else None

        def after(module: nn.Module, args: tuple, output: Tensor) -> Tensor | None:
            if module not in groups:
                return None
            wiring = self._wirings[groups[module][0].layer - 1]
            read = wiring.norm.forward(shifted(module, streams[wiring.norm])).float()
            changes = read.sub_(args[0].reshape(-1, 1, width)).transpose(0, 1)
            added = changes @ wiring.weights[module].to(read).unflatten(0, (-1, wiring.unit)).mT
            return output + added.transpose(0, 1).reshape(output.shape).to(output.dtype)

        edits = {self._top: lambda own: shifted(None, own).view_as(own)} if None in groups else {}
        with self._hooked(before, after):
            return run(sites={site: partial(write, site) for site in self.sites}, edits=edits)

    def _check(self) -> None:
        """The stream must be the sum of what was written, and the readers all that read it."""
        backbone = self._backbone
        own, other = (
            torch.tensor([backbone.probe_ids(0, 1) + backbone.probe_ids(i)]) for i in (9, 10)
        )

        def run(ids: Tensor, **options: Any) -> tuple[Any, Any]:
            return None, backbone.run(ids, torch.ones_like(ids), logits=True, **options)

        first, second = (
            run(i, sites=[*self.sites, self._top])[1].activations for i in (own, other)
        )
        gaps = {site: second[site] - first[site] for site in first}
        summed = torch.cat([self._written(site, gaps[site]) for site in self.sites]).sum(0)
        tolerance = 2 * backbone.noise
        if (summed - gaps[self._top][0]).norm() > tolerance * gaps[self._top].norm():
            raise Unwired("its heads and blocks are not simply added to the residual stream")
        chosen = to_device(torch.zeros_like(own), backbone.device)
        everything = Patched(np.ones((1, len(self)), bool), chosen)
        left = self._run(partial(run, own), second, everything)[1].activations
        before = sum(gaps[site].square().sum() for site in self.sites[1:])
        if sum(left[site] for site in self.sites[1:]) > tolerance**2 * before:
            raise Unwired("its blocks read more than the residual stream")


def _before_norm(wiring: Wiring, module: nn.Module, stream: Tensor, slopes: Tensor) -> Tensor:
    """From the gradient at a map's output to each of its readers' part of that at the stream."""
    weights = wiring.weights[module].to(slopes.device).float().unflatten(0, (-1, wiring.unit))
    after = slopes.float().unflatten(1, (-1, wiring.unit)).transpose(0, 1) @ weights
    with trainable():
        given = stream.expand_as(after).clone().requires_grad_()
        normed = wiring.norm.forward(given)
        return torch.autograd.grad(normed, given, after.to(normed.dtype))[0].float()
