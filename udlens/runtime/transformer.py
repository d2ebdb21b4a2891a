"""A transformer as a spec reads it: its tokenizer, its text's pieces, and its network on demand.

It holds no weights. Whoever loads a network keeps it, so one of these serves the trained model, its
random control and the same model with its head.
"""

import copy
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import torch

from udlens._util.batching import is_out_of_memory, within_memory
from udlens._util.devices import CPU
from udlens._util.errors import UdlensError, first_line
from udlens._util.precision import full_precision
from udlens.runtime import hub, loading, pruning
from udlens.runtime.backbone import Backbone
from udlens.runtime.configs import is_decoder, refuse_other_input, text_config
from udlens.runtime.identity import PROBE, cutting_libraries, hash_pieces
from udlens.runtime.spec import INCIDENTAL, Precision, ReadingSpec
from udlens.runtime.windows import LONGEST_WINDOW, Windows, longest_window
from udlens.storage.record import SourceRecord
from udlens.text.aligner import Aligner
from udlens.text.alignment import Alignment
from udlens.text.faults import CURES, FAULTS, Fault, find_faults
from udlens.text.languages import choose_code, is_another, language_codes, pieces_around
from udlens.text.spacing import Words
from udlens.text.special_tokens import leave_out_added
from udlens.text.whole_text import TextAligner
from udlens.text.word_by_word import WordAligner

log = logging.getLogger(__name__)

#: Raised whenever the same model and text would give other vectors, since checkpoints must go on
#: getting the old ones. `OldReading` gives those.
EDITION = 3
_NOT_IN_KEY = {"mended", "cut_by", "revision", *INCIDENTAL}


def _named(precision: Precision) -> str:
    return str(loading.DTYPES[precision]).removeprefix("torch.")


class Transformer:
    """`saved` is the record of a checkpoint that was trained on it."""

    #: Where stored values are clipped.
    largest_value = torch.inf
    _own_states, _longest_window = False, LONGEST_WINDOW

    def __init__(
        self, files: hub.ModelFiles, spec: ReadingSpec, saved: SourceRecord | None = None
    ) -> None:
        self.files, self.name, self.version = files, files.location, files.version
        self.spec, self.saved = replace(spec, as_written=spec.as_written is not False), saved
        #: That of the text that it was trained on, which serves for a text that names none.
        self.usual_language = saved.get("usual_language") if saved else None
        self._marks: dict[str | None, tuple[list[int], list[int]]] = {}

    def trained_on(self, language: str | None) -> Self:
        other = copy.copy(self)
        other.usual_language, other._marks = language, {}
        return other

    def bound_for(self, device: torch.device) -> Self:
        """A copy whose precision, unless one was asked for, is the usual one on that device."""
        other, saved = copy.copy(self), self.files.precision() if device.type != "cpu" else "32"
        other.spec = replace(self.spec, encoder_precision=self.spec.encoder_precision or saved)
        return other

    @property
    def precision(self) -> Precision:
        return self.spec.encoder_precision or "32"

    # What it is known by.

    @cached_property
    def depth(self) -> int:
        return self.files.depth()

    @cached_property
    def cut(self) -> str | None:
        """A hash of how it cuts a fixed text."""
        return hash_pieces(self.aligner.align([PROBE]))

    def record(self) -> dict[str, object]:
        """What a checkpoint keeps to read it in the same way again."""
        known = {
            "usual_language": self.usual_language,
            "cut": self.cut,
            "cut_by": self.cut and cutting_libraries(),
            "revision": self.files.base and self.files.revision,  # which `version` then is not
        }
        given = {name: value for name, value in known.items() if value}
        return {"mended": True, "edition": EDITION} | self.spec.record() | given

    def key(self) -> dict[str, object]:
        """All that decides its activations on a text, but for its files."""
        deciding = {name: v for name, v in self.record().items() if name not in _NOT_IN_KEY}
        return {"mends": self.mends} | deciding if self.mends else deciding

    # The text.

    @cached_property
    def config(self) -> Any:
        config = self.files.config()
        refuse_other_input(loading.model_class(config, self.name), config, self.name)
        return config

    @cached_property
    def tokenizer(self) -> Any:
        return self.files.tokenizer(config=self.config)

    @cached_property
    def faults(self) -> list[Fault]:
        return find_faults(self.tokenizer, is_decoder(self.config))

    @property
    def mends(self) -> list[Fault]:
        """The faults that bear on this way of reading."""
        of_single_words = ("spaces", "text") if self.spec.as_written else ()
        return [fault for fault in self.faults if fault not in of_single_words]

    def _refuse_unmendable(self) -> None:
        for fault in CURES.keys() & self.mends:
            raise UdlensError(f"cannot read {self.name}: {FAULTS[fault]}; {CURES[fault]}")

    @cached_property
    def aligner(self) -> Aligner:
        self._refuse_unmendable()
        tokenizer, space = self.tokenizer, " " if "spaces" in self.mends else ""
        aligner = TextAligner(tokenizer) if self.spec.as_written else WordAligner(tokenizer, space)
        self._mend_start(aligner)
        leave_out_added(tokenizer, self._table_rows())
        aligner.keep_specials_as_text()
        return aligner

    def _mend_start(self, aligner: Aligner) -> None:
        if "start" in self.mends:
            text, tokenizer = text_config(self.config), self.tokenizer
            starts = tokenizer.bos_token_id, getattr(text, "bos_token_id", None)
            ids = (i for i in (*starts, tokenizer.eos_token_id) if i is not None)
            aligner.start_with([i for i in ids if i < self._vocabulary_size()])

    def _vocabulary_size(self) -> int:
        return getattr(text_config(self.config), "vocab_size", None) or len(self.tokenizer)

    def _table_rows(self) -> int:
        rows = self._vocabulary_size()
        if len(self.tokenizer) > rows and self.files.has(hub.ADAPTER_CONFIG):
            return loading.adapted_rows(self.files, self.config) or rows
        return rows

    def alignments(self, sentences: Sequence[Words]) -> list[Alignment]:
        found = self.aligner.align(sentences)
        if "language" not in self.mends:
            return found
        named = [getattr(words, "language", None) or self.usual_language for words in sentences]
        return [
            replace(alignment, prefix=prefix, suffix=suffix)
            for alignment, (prefix, suffix) in zip(found, map(self._marked, named), strict=True)
        ]

    def _marked(self, named: str | None) -> tuple[list[int], list[int]]:
        """The special pieces around a text of this language, among which is its code."""
        if named not in self._marks:
            codes, example = language_codes(self.tokenizer), self.tokenizer.src_lang
            code = choose_code(codes, self._asked_for(named, codes), named, example)
            self._marks[named] = pieces_around(self.tokenizer, code)
        return self._marks[named]

    def _asked_for(self, named: str | None, codes: list[str]) -> str | None:
        """What a checkpoint was told of its own treebank says nothing of another language's."""
        asked, usual = self.spec.language, self.usual_language
        inherited = self.saved and asked == self.saved.get("language")
        return None if inherited and named and usual and is_another(named, usual, codes) else asked

    # The network.

    def load(
        self,
        layers: list[int],
        random: bool = False,
        tuned: bool = False,
        device: torch.device = CPU,
    ) -> Windows:
        """The text model, as far as `layers` need it. `random`: with untrained weights."""
        self._refuse_unmendable()
        precision = "32" if self._is_mixed(tuned) else self.precision
        log.info("Loading %s in %s", self.name, _named(precision))
        model, missing = self._load(loading.DTYPES[precision], layers[-1], random)
        pruning.without_layer_drop(model.eval())
        self.move(model, device)  # before it is tried, which takes a CPU long for a large model
        windows = self.examine(model, layers[-1], tuned)
        if missing & self._used(windows.backbone, layers):
            raise UdlensError(f"{self.name} lacks some of its encoder's weights; fetch it again")
        return windows

    def load_with_head(self, device: torch.device = CPU) -> Windows:
        """The whole model, which predicts pieces."""
        self._refuse_unmendable()
        log.info("Loading %s in %s", self.name, _named(self.precision))
        dtype, spread = loading.DTYPES[self.precision], self.spec.encoder_device_map
        model = loading.load_with_head(self.files, self.config, dtype, spread)
        self.move(model, device)
        with within_memory(self.name), full_precision(device):
            return self.examine(model.eval(), self.depth)

    def _is_mixed(self, tuned: bool) -> bool:
        """Weights that are trained stay in float32, since 16 bits would round their steps away."""
        return tuned and self.precision != "32"

    def _load(self, dtype: torch.dtype, top: int | None, random: bool) -> tuple[Any, set[int]]:
        config, spread = self.config, self.spec.encoder_device_map
        if random:
            kind = loading.model_class(config, self.name)
            return loading.load_untrained(kind, config, dtype, top, spread), set()
        return loading.load_trained(self.files, config, dtype, top, spread)

    def _used(self, backbone: Backbone, layers: list[int]) -> set[int]:
        """The ids of the parameters that these layers need. Any others are frozen."""
        model = backbone.model
        if self.spec.encoder_device_map:  # a graph would hold every weight that a pass fetches
            return {id(p) for name, p in model.named_parameters() if "pooler" not in name}
        return pruning.freeze_unused(model, partial(backbone.probe, layers))

    def examine(self, model: Any, top: int, tuned: bool = False) -> Windows:
        """Refuse a model that does not turn piece ids alone into a vector for each piece."""
        with self._refusing(), self.running():
            backbone = Backbone(model, self.name, self._own_states)
            rows = len(backbone.table.weight)
            backbone.autocast = self._is_mixed(tuned)
            backbone.examine(top)
        self._check_table(rows)
        longest = longest_window(backbone.text.config, self.tokenizer, self._longest_window)
        pad = self.tokenizer.pad_token_id or 0
        return Windows(backbone, longest, pad if pad < rows else 0)

    def _check_table(self, rows: int) -> None:
        if self.tokenizer.vocab_size > rows:
            raise UdlensError(
                f"cannot read {self.name}: its tokenizer has more pieces than its {rows} "
                "embeddings; give the model its own tokenizer"
            )

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each architecture objects in its own way
            if is_out_of_memory(error):
                raise
            cure = (
                "choose one that looks its pieces up in a table and needs no other input, such as "
                "BERT, XLM-R, T5 or GPT-2"
            )
            if self.precision != "32":
                cure = f"give --data.encoder_precision 32, or {cure}"
            raise UdlensError(
                f"cannot read {self.name}, a {self.config.model_type} model "
                f"({first_line(error)}); {cure}"
            ) from None

    def move(self, network: torch.nn.Module, device: torch.device | str) -> None:
        """Unless it is spread over devices."""
        if not self.spec.encoder_device_map:
            with within_memory(self.name):
                network.to(device)

    def running(self) -> AbstractContextManager[object]:
        """What is set up around each pass."""
        return nullcontext()
