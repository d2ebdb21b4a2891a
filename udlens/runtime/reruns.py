"""A batch that is laid out once and run many times, with other edits or pieces each time.

In a decoder, what comes before the first change is the same in every run. It is run once, and then
serves as a context. No piece that runs is shared between texts, so each has its own gradient.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from udlens._util.devices import at_once
from udlens.runtime.backbone import Sites
from udlens.runtime.context import after_context
from udlens.runtime.hooks import Edit, Output
from udlens.runtime.packing import Batch
from udlens.runtime.passes import Passes
from udlens.runtime.readout import Readout
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, Texts, ranges, starts_of

R = TypeVar("R")

#: Of context at one time, on a CPU.
_CONTEXT_BYTES = 2**27


@dataclass
class Rerun:
    passes: Passes
    texts: Texts
    batch: Batch
    readout: Readout
    #: The arguments that give the model its context.
    context: Mapping[str, Any]

    @cached_property
    def _inputs(self) -> dict[str, Any]:
        return self.passes.inputs(self.texts, self.batch)

    def with_pieces(self, ids: np.ndarray) -> "Rerun":
        """The same with other pieces, for all texts in order. They begin with the same context."""
        return replace(self, texts=Texts(ids, self.texts.starts))

    def __call__(
        self,
        sites: Sites = (),
        edits: Mapping[Site, Edit] | None = None,
        skipped: int = 0,
        gradients: Sites = (),
        objective: Callable[[Any], Tensor] | None = None,
    ) -> tuple[Tensor, Output]:
        """Each member's sum, and what was read.

        Gradients are those of all the sums together, or else of an `objective` of the logits.
        """
        readout = self.readout
        objective = objective or readout.sums
        with readout.narrowing():
            output = self.passes.backbone.run(
                **self._inputs,
                sites=sites,
                logits=readout.places,
                edits=edits,
                skipped=skipped,
                gradients=gradients,
                objective=(lambda own: objective(own.logits).sum()) if gradients else None,
                **self.context,
            )
        return readout.sums(output.logits), output


def reruns(
    passes: Passes,
    run: Callable[[Rerun], R],
    texts: Texts,
    queries: Queries,
    forks: np.ndarray | None = None,
) -> Iterator[R]:
    """What `run` gives for each batch. Each text has one query, and no change before its fork.

    Memory does not grow with the number of texts, since the context is made for some at a time.
    """
    backbone, every = passes.backbone, np.arange(len(texts))
    forks = np.zeros_like(every) if forks is None else forks
    shares = bool(forks.all() and passes.context_bytes)

    def rerun(before: Callable[[np.ndarray], dict[str, Any]] | None, batch: Batch) -> R:
        own = queries[batch.members]
        readout = Readout(backbone, own, batch, own.are_differences and passes.narrows)
        context = before(batch.context) if before and batch.context.size else {}
        return run(Rerun(passes, texts, batch, readout, context))

    parts = [every]
    if shares:
        room = at_once(passes.context_bytes, backbone.device, _CONTEXT_BYTES)
        parts = np.split(every, np.flatnonzero(np.diff(forks.cumsum() // room)) + 1)
    for part in parts:
        before = _context_of(passes, texts, part, forks[part]) if shares else None
        known = before is not None
        yield from passes.map(partial(rerun, before), texts, every, known, known, part, forks=forks)


def _context_of(
    passes: Passes, texts: Texts, numbers: np.ndarray, forks: np.ndarray
) -> Callable[[np.ndarray], dict[str, Any]] | None:
    """From places among all pieces to the arguments with which a pass sees them, if they fit."""
    _, pieces = ranges(texts.starts[numbers], forks)
    if not (context := passes.context(Texts(texts.ids[pieces], starts_of(forks)))):
        return None
    # Padding may stand for any piece.
    return lambda places: after_context(
        passes.backbone, context, pieces.searchsorted(places).clip(max=len(pieces) - 1)
    )
