"""From a batch's logits to the sums of log-probabilities that its queries ask for."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from udlens._util.transfers import to_device
from udlens.runtime import head
from udlens.runtime.backbone import Backbone
from udlens.runtime.packing import Batch
from udlens.runtime.texts import Queries


class Readout:
    """`queries` has one for each member. `narrow`: from the logits of the asked pieces alone."""

    def __init__(self, backbone: Backbone, queries: Queries, batch: Batch, narrow: bool) -> None:
        self._backbone, self._count, device = backbone, len(queries), backbone.device
        #: The places in the flattened rows at which logits are needed, rising.
        self.slots, rows = np.unique(
            batch.slots[queries.owners, queries.places], return_inverse=True
        )
        pieces, columns = np.unique(queries.pieces, return_inverse=True)
        self._pieces = to_device(pieces, device) if narrow else None
        columns = columns if narrow else queries.pieces
        self._terms = to_device(np.stack([rows, columns, queries.signs, queries.owners]), device)

    @cached_property
    def places(self) -> Tensor:
        """The slots, on the device."""
        return to_device(self.slots, self._backbone.device)

    def narrowing(self) -> AbstractContextManager[None]:
        """What the pass is run in."""
        narrow = self._pieces
        return nullcontext() if narrow is None else head.only(self._backbone.model, narrow)

    def sums(self, logits: Any) -> Tensor:
        """[member], in float64, from [slot, symbol]."""
        rows, columns = self._terms[:2]
        return self._total(
            (logits.log_softmax(1) if self._pieces is None else logits)[rows, columns]
        )

    def summed(self, values: Tensor) -> Tensor:
        """The same of any figure for each [slot]."""
        return self._total(values[self._terms[0]])

    def _total(self, terms: Tensor) -> Tensor:
        signs, owners = self._terms[2:]
        signed = terms.double() * signs
        return signed.new_zeros(self._count).index_add(0, owners, signed)
