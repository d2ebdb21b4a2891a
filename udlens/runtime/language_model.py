"""A decoder or a masked model with its head: the log-probabilities of pieces, edited or not.

A pass can be paused at a layer and resumed many times with other vectors there, and the layers
below do not run again. Results stay on the device, and the host waits only in `fetch`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from udlens._util.devices import CPU, evaluating_on, own_random_state
from udlens._util.errors import UdlensError
from udlens.runtime import shortcuts
from udlens.runtime.backbone import Backbone
from udlens.runtime.kernels import fast_kernels
from udlens.runtime.passes import Passes, Paused, Replacements, TextEdit
from udlens.runtime.sites import Site
from udlens.runtime.texts import Queries, Texts, ranges, starts_of
from udlens.runtime.transformer import Transformer
from udlens.runtime.windows import Windows


class LanguageModel:
    """The model is loaded when it is first run."""

    def __init__(self, transformer: Transformer, device: torch.device = CPU) -> None:
        self._bound_for = device
        self.transformer, self.name, self.depth = transformer, transformer.name, transformer.depth
        if transformer.config.is_encoder_decoder or transformer.config.model_type == "xlnet":
            raise UdlensError(
                f"{self.name} is an encoder-decoder or XLNet, whose scores udlens cannot "
                "compute; give a decoder or a masked language model, such as GPT-2 or BERT"
            )

    @cached_property
    def windows(self) -> Windows:
        return self.transformer.load_with_head(self._bound_for)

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
            stack.enter_context(fast_kernels(self.backbone.text))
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

    def require_edits(self) -> None:
        if self.backbone.own_states:
            raise UdlensError(f"udlens cannot edit the layers of {self.name}; choose another model")

    def require_gradients(self, other_cure: str = "") -> None:
        if any(weights.is_inference() for weights in self.backbone.model.parameters()):
            raise UdlensError(
                f"{self.name} was made in inference mode, so no gradient can pass through it; load "
                f"it outside torch.inference_mode(){other_cure}"
            )

    @property
    def longest(self) -> int:
        """The most pieces that a text may have, without the special ones."""
        return self.windows.longest - len(self.prefix) - len(self.suffix)

    def tells_apart(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Whether two texts differ in more than the unknown piece, which stands for any text."""
        if (unknown := self._unknown) in first or unknown in second:
            first, second = ([i for i in text if i != unknown] for text in (first, second))
        return first != second

    @cached_property
    def _unknown(self) -> int | None:
        return self.transformer.tokenizer.unk_token_id

    def queries(
        self,
        sentences: Texts,
        numbers: np.ndarray,
        firsts: np.ndarray,
        lasts: np.ndarray,
        whole: bool = False,
    ) -> tuple[Texts, Queries, np.ndarray]:
        """What gives the log-probabilities of some spans of pieces, one piece after the other.

        Each span is in the sentence of its number. A decoder sees the pieces before each, and a
        masked model also those after the span. Each query has a text of its own, with the special
        pieces, and the last array has its span. `whole`: the sentences have those pieces already.
        """
        prefix, suffix = ([], []) if whole else (self.prefix, self.suffix)
        start = len(prefix)
        spans, scored = ranges(firsts, lasts - firsts)
        pieces = sentences.ids[sentences.starts[numbers[spans]] + scored]
        if self.masked:
            counts, lengths = np.ones_like(spans), sentences.lengths[numbers[spans]]
        else:
            spans, counts, lengths = np.arange(len(numbers)), lasts - firsts, lasts - 1
        starts = starts_of(start + lengths + len(suffix))
        ids = np.empty(starts[-1], np.int64)
        ids[starts[:-1, None] + np.arange(start)] = prefix
        ids[starts[1:, None] - np.arange(len(suffix), 0, -1)] = suffix
        _, given = ranges(sentences.starts[numbers[spans]], lengths)
        ids[ranges(starts[:-1] + start, lengths)[1]] = sentences.ids[given]
        if self.masked:
            _, hidden = ranges(starts[:-1] + start + scored, lasts[spans] - scored)
            ids[hidden] = self.transformer.tokenizer.mask_token_id
        places = scored + (start if self.masked else start - 1)
        queries = Queries(np.arange(len(spans)), counts, places, pieces, np.ones_like(places))
        return Texts(ids, starts), queries, spans

    @cached_property
    def passes(self) -> Passes:
        return Passes(self.windows, self.masked, (len(self.prefix), len(self.suffix)))

    def logprobs(self, texts: Texts, queries: Queries) -> Tensor:
        """[query], in float64."""
        return self.passes.score(texts, queries)

    def pause(
        self, texts: Texts, layer: int, earlier: Paused | None = None, for_edits: bool = False
    ) -> Paused:
        """Run the texts up to a layer, from an earlier pause of theirs if there is one.

        `for_edits`: also keep what spares a decoder the pieces before an edit, if that fits.
        """
        earlier = earlier if earlier and earlier.texts is texts else None
        start = earlier if earlier and earlier.layer <= layer else None
        context = earlier.context if earlier else self.passes.context(texts) if for_edits else None
        return Paused(texts, layer, self.passes.states(texts, layer, start), context)

    def resume(
        self,
        paused: Paused,
        queries: Queries,
        replaced: Replacements | None = None,
        edits: Mapping[Site, TextEdit] | None = None,
        variants: np.ndarray | None = None,
    ) -> Tensor:
        """[query], in float64. They have a gradient if the replacing vectors have one.

        `variants` has a number for each query, by which `edits` can treat them differently.
        """
        return self.passes.score(paused.texts, queries, paused, replaced, edits, variants)

    def fetch(self, logprobs: Tensor) -> np.ndarray:
        found = logprobs.cpu().numpy()
        if not np.isfinite(found).all():
            raise UdlensError(
                f"{self.name} gave probabilities that are not numbers; check its weights, or "
                "load it in float32 or bfloat16"
            )
        return found
