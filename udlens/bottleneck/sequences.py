"""What is learned of the order of a finished bottleneck's tags, and kept in its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from udlens.bottleneck.curve import position_of
from udlens.bottleneck.sequence_prior import Encoded, SequencePrior
from udlens.bottleneck.trigrams import Trigrams, trigram_counts
from udlens.bottleneck.variational import VariationalBottleneck
from udlens.storage.record import Record


@dataclass
class TagSequences:
    prior: SequencePrior | None = None
    #: The `trigram_counts` of train's `likeliest` and `sampled` tags, at `each_setting`.
    counts: dict[str, list[Tensor]] = field(default_factory=dict)

    @classmethod
    def read(cls, record: Record) -> Self:
        weights = record["sequence_prior"]
        return cls(SequencePrior(weights) if weights else None, record["tag_counts"])

    def record(self) -> Record:
        weights = self.prior.weights if self.prior else None
        return {"sequence_prior": weights, "tag_counts": self.counts}

    @torch.no_grad()
    def count(self, bottleneck: VariationalBottleneck, batches: Sequence[Encoded]) -> None:
        lengths = [length for batch in batches for length in batch.layout.lengths]
        self.counts = {"likeliest": [], "sampled": []}
        for setting in bottleneck.each_setting():
            for kind, tables in self.counts.items():
                ids = []
                for batch in batches:
                    code = batch.codes[setting]
                    assert code.noise is not None
                    tags = bottleneck.sample(code, code.noise) if kind == "sampled" else code.value
                    ids.append(tags.argmax(1))
                sentences = map(Tensor.tolist, torch.cat(ids).cpu().split(lengths))
                tables.append(torch.from_numpy(trigram_counts(sentences)))

    def trigrams(self, bottleneck: VariationalBottleneck, sampled: bool = False) -> Trigrams:
        """A new model for one file, from the counts nearest to where a curve stands."""
        if not (tables := self.counts.get("sampled" if sampled else "likeliest")):
            return Trigrams(bottleneck.size, np.empty((0, 4)))
        nearest = tables[round(position_of(bottleneck) * (len(tables) - 1))]
        return Trigrams(bottleneck.size, nearest.cpu().numpy())
