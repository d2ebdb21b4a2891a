"""A decoder or a masked model with its head: the log-probabilities of pieces, edited or not.

A pass can be paused at a layer and resumed many times with other vectors there, and the layers
below do not run again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import evaluating_on, own_random_state
from udlens._util.errors import UdlensError
from udlens.runtime import shortcuts
from udlens.runtime.backbone import Backbone
from udlens.runtime.hooks import Edit, Output
from udlens.runtime.packing import Tree, mask_of, origins_of, pack
from udlens.runtime.sites import Site
from udlens.runtime.transformer import Transformer
from udlens.runtime.windows import Windows

R = TypeVar("R")

#: Positions that predict, each with a piece.
Asked = tuple[tuple[int, int], ...]
#: Given where a batch has the text's own pieces, [row, piece], what to do at a site.
TextEdit = Callable[[Tensor], Edit]


class Query(NamedTuple):
    """A text with its special pieces, and the pieces whose log-probabilities are to be summed."""

    ids: tuple[int, ...]
    asked: Asked


class Resumption(NamedTuple):
    """One of a paused pass's texts, by number, and what is asked of it."""

    text: int
    asked: Asked
    #: Pieces whose log-probabilities are subtracted.
    against: Asked = ()
    #: The position whose vector is replaced, and which of the given vectors replaces it.
    replaced: tuple[int, int] | None = None


@dataclass
class Paused:
    """The residual stream of some texts at one layer."""

    texts: Sequence[tuple[int, ...]]
    layer: int
    #: [piece, unit], for all texts in order.
    states: Tensor

    @cached_property
    def starts(self) -> np.ndarray:
        return np.array([*accumulate(map(len, self.texts), initial=0)])

    def at(self, texts: Sequence[int] | np.ndarray, places: Sequence[int] | np.ndarray) -> Tensor:
        """The vectors at one place of each of these texts."""
        return self.states[torch.from_numpy(self.starts[texts] + places).to(self.states.device)]


class LanguageModel:
    """The model is loaded when it is first run."""

    def __init__(self, transformer: Transformer) -> None:
        self.transformer, self.name, self.depth = transformer, transformer.name, transformer.depth
        if transformer.config.is_encoder_decoder or transformer.config.model_type == "xlnet":
            raise UdlensError(
                f"{self.name} is an encoder-decoder or XLNet, whose scores udlens cannot "
                "compute; give a decoder or a masked language model, such as GPT-2 or BERT"
            )

    @cached_property
    def windows(self) -> Windows:
        return self.transformer.load_with_head()

    @property
    def backbone(self) -> Backbone:
        return self.windows.backbone

    @contextmanager
    def running(self, device: torch.device | str) -> Iterator[None]:
        """Every other method is called in here. A model in memory stays where and as it is."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))  # a learned edit needs gradients
            stack.enter_context(own_random_state())
            self.transformer.move(self.backbone.model, device)
            stack.enter_context(self.transformer.running())
            stack.enter_context(evaluating_on(self.backbone.device))
            for weights in self.backbone.model.parameters():
                if weights.requires_grad and not weights.is_inference():
                    stack.callback(weights.requires_grad_(False).requires_grad_, True)
            self.prefix, self.suffix = self._special_pieces()
            yield

    @cached_property
    def masked(self) -> bool:
        """Whether it fills in masks. If not, it predicts each piece from the earlier ones."""
        return shortcuts.sees_ahead(self.backbone)

    def _special_pieces(self) -> tuple[list[int], list[int]]:
        tokenizer, aligner = self.transformer.tokenizer, self.transformer.aligner
        if not self.masked:
            ends = (tokenizer.bos_token_id, tokenizer.eos_token_id)
            if start := aligner.prefix or [i for i in ends if i is not None][:1]:
                return start, []
        elif tokenizer.mask_token_id is not None:
            return aligner.prefix, aligner.suffix
        kind, token = ("sees a whole text", "mask") if self.masked else ("is a decoder", "start")
        raise UdlensError(
            f"{self.name} {kind}, but its tokenizer has no {token} token; give it its own "
            "tokenizer, or choose another model"
        )

    @property
    def longest(self) -> int:
        """The most pieces that a text may have, without the special ones."""
        return self.windows.longest - len(self.prefix) - len(self.suffix)

    def tells_apart(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Whether two texts differ in more than the unknown piece, which stands for any text."""
        unknown = self.transformer.tokenizer.unk_token_id
        known = [[piece for piece in text if piece != unknown] for text in (first, second)]
        return known[0] != known[1]

    def query(self, pieces: Sequence[int], first: int, last: int) -> list[Query]:
        """What gives the log-probability of `pieces[first:last]`, one after the other.

        A decoder sees the pieces before each. A masked model also sees those from `last` on.
        """
        ids, start = (*self.prefix, *pieces, *self.suffix), len(self.prefix)
        span = range(start + first, start + last)
        if not self.masked:
            return [Query(ids[: span.stop - 1], tuple((i - 1, ids[i]) for i in span))]
        mask = (self.transformer.tokenizer.mask_token_id,)
        return [
            Query(ids[:i] + mask * (span.stop - i) + ids[span.stop :], ((i, ids[i]),)) for i in span
        ]

    def logprobs(self, queries: Sequence[Query]) -> Tensor:
        """[query], in float64."""
        jobs = [Resumption(i, query.asked) for i, query in enumerate(queries)]
        return self._score([query.ids for query in queries], jobs)

    def pause(
        self, texts: Sequence[tuple[int, ...]], layer: int, earlier: Paused | None = None
    ) -> Paused:
        """Run the texts up to a layer, from an earlier pause of theirs if there is one."""
        site, found = Site("residual", layer), dict[int, Tensor]()
        start = earlier if earlier and earlier.layer <= layer else None

        def run(rows: Sequence[Tree]) -> None:
            edits = (
                {Site("residual", start.layer): _giving(start.at(*_split(rows)))} if start else {}
            )
            output = self._run(texts, rows, start, edits, sites=[site])
            for row, states in zip(rows, output.activations[site], strict=True):
                found.update({text: states[path] for text, path in row.paths.items()})

        self._each_batch(texts, run)
        return Paused(texts, layer, torch.cat([found[text] for text in range(len(texts))]))

    def resume(
        self,
        paused: Paused,
        jobs: Sequence[Resumption],
        vectors: Tensor | None = None,
        edits: Mapping[Site, TextEdit] | None = None,
    ) -> Tensor:
        """[job]: log-probabilities in float64, which have a gradient if `vectors` have one."""
        return self._score([paused.texts[job.text] for job in jobs], jobs, paused, vectors, edits)

    def _score(
        self,
        texts: Sequence[tuple[int, ...]],
        jobs: Sequence[Resumption],
        paused: Paused | None = None,
        vectors: Tensor | None = None,
        edits: Mapping[Site, TextEdit] | None = None,
    ) -> Tensor:
        device = self.backbone.device
        # An edited piece is another piece, which no id stands for.
        keys = [
            (*ids[: at[0]], -1 - at[1], *ids[at[0] + 1 :]) if (at := job.replaced) else ids
            for ids, job in zip(texts, jobs, strict=True)
        ]
        numbers, lengths = np.array([job.text for job in jobs]), np.array([*map(len, texts)])

        def changes(rows: Sequence[Tree], paused: Paused) -> dict[Site, Edit]:
            owners, places = _split(rows)
            states = paused.at(numbers[owners], places)
            if vectors is not None:
                chosen = -1 - _gather(keys, rows).to(device)
                states = torch.where(chosen[..., None] < 0, states, vectors[chosen.clamp(min=0)])
            own = (places >= len(self.prefix)) & (places < lengths[owners] - len(self.suffix))
            made = {s: edit(torch.from_numpy(own).to(device)) for s, edit in (edits or {}).items()}
            entry = Site("residual", paused.layer)
            return made | {entry: _giving(made[entry](states) if entry in made else states)}

        def run(rows: Sequence[Tree]) -> tuple[list[int], Tensor]:
            width = max(map(len, rows))
            owners, nodes, pieces, signs = zip(
                *(
                    (job, number * width + path[place], piece, sign)
                    for number, row in enumerate(rows)
                    for job, path in row.paths.items()
                    for sign, own in ((1.0, jobs[job].asked), (-1.0, jobs[job].against))
                    for place, piece in own
                ),
                strict=True,
            )
            distinct, where = (torch.from_numpy(a) for a in np.unique(nodes, return_inverse=True))
            edited = changes(rows, paused) if paused else {}
            logits: Any = self._run(texts, rows, paused, edited, logits=distinct).logits
            where, asked = where.to(device), torch.tensor(pieces, device=device)
            terms = logits[where, asked] - logits.logsumexp(1)[where]
            return [*owners], terms * torch.tensor(signs, device=device)

        owners, terms = zip(*self._each_batch(keys, run), strict=True)
        summed = torch.tensor([job for own in owners for job in own], device=device)
        total = torch.zeros(len(jobs), dtype=torch.float64, device=device)
        total = total.index_add(0, summed, torch.cat(terms).double())
        if not total.isfinite().all():
            raise UdlensError(
                f"{self.name} gave probabilities that are not numbers; check its weights, or "
                "load it in float32 or bfloat16"
            )
        return total

    @cached_property
    def _row_size(self) -> int:
        return 0 if self.masked else min(self.windows.longest, shortcuts.tree_size(self.backbone))

    @cached_property
    def _skips(self) -> bool:
        return shortcuts.can_skip(self.backbone)

    def _each_batch(
        self, keys: Sequence[tuple[int, ...]], run: Callable[[Sequence[Tree]], R]
    ) -> list[R]:
        """A text that is too long for a tree needs the model's own mask, so it is run apart."""
        rows = pack(keys, self._row_size)

        def batches(own: list[Tree]) -> list[R]:
            found = self.windows.map(lambda batch: run([own[i] for i in batch]), [*map(len, own)])
            return [result for _, result in found]

        longer = [row for row in rows if len(row) > self._row_size]
        return batches([row for row in rows if len(row) <= self._row_size]) + batches(longer)

    def _run(
        self,
        texts: Sequence[tuple[int, ...]],
        rows: Sequence[Tree],
        paused: Paused | None,
        edits: Mapping[Site, Edit],
        **wanted: Any,
    ) -> Output:
        ids, mask = _gather(texts, rows), mask_of(rows)
        if mask.dim() == 2:  # some models count positions by which pieces are padding
            ids = ids.masked_fill(mask == 0, self.windows.pad)
        skipped = paused.layer if paused and self._skips else 0
        return self.backbone.run(ids, mask, edits=edits, skipped=skipped, **wanted)


def _split(rows: Sequence[Tree]) -> tuple[np.ndarray, np.ndarray]:
    """[row, node] twice: the texts and the positions that the nodes come from."""
    origins = origins_of(rows)
    return origins[..., 0], origins[..., 1]


def _gather(texts: Sequence[tuple[int, ...]], rows: Sequence[Tree]) -> Tensor:
    return torch.tensor([[texts[t][p] for t, p in row] for row in origins_of(rows).tolist()])


def _giving(states: Tensor) -> Edit:
    return lambda _: states
