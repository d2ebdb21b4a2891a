"""Word vectors from any Hugging Face encoder or decoder: its text, its backbone, and pooling."""

import logging
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from udlens._util.batching import is_out_of_memory
from udlens._util.errors import UdlensError, first_line
from udlens.embeddings.source import Bands, EmbeddingSource, Words
from udlens.embeddings.spec import EDITION, DeviceMap, Spec
from udlens.runtime import blocks, hub, loading
from udlens.runtime.backbone import Backbone
from udlens.runtime.identity import PROBE, cutting_libraries, hash_pieces
from udlens.runtime.sites import Site, choose_layers
from udlens.runtime.windows import Windows, longest_window
from udlens.storage.record import SourceRecord
from udlens.text.alignment import Alignment, pool, pool_attention
from udlens.text.languages import choose_code, is_another, language_codes
from udlens.text.pieces import FAULTS, Fault, WordTokenizer, find_faults, special_pieces
from udlens.text.special_tokens import SpecialsAsText, leave_out_added
from udlens.text.whole_text import TextTokenizer

log = logging.getLogger(__name__)

_CURES: dict[Fault, str] = {
    "vocabulary": "save the model's tokenizer beside its weights",
    "text": "choose another model",
}


class TransformerSource(EmbeddingSource):
    """`location` is a folder, a hub name, or `name@revision`, of a model or of a PEFT adapter."""

    as_written = True
    #: These three are explained in `Spec`.
    edition = EDITION
    language: str | None = None
    usual_language: str | None = None
    #: How `accelerate` spreads the model over the devices. Unset: it goes whole to one.
    device_map: DeviceMap | None = None
    #: Whether it is loaded whole, as a language model that predicts pieces.
    with_head = False
    #: The checkpoint's description that it was restored from.
    _saved: SourceRecord | None = None
    _tuned = False
    _cutter: WordTokenizer | None = None
    _windows: Windows | None = None

    def identify(self) -> tuple[str, int]:
        self.files = hub.ModelFiles.find(self.location)
        self.location, self.is_local = self.files.location, self.files.revision is None
        # A subclass may read files of its own there.
        plain = type(self) is TransformerSource
        version = self.files.version if plain else next(self.files.wider_versions())
        return version, self.files.depth()

    def default_layers(self, depth: int) -> list[int]:
        """Syntax is strongest a little above the middle: layers 5 to 9 of 12."""
        return list(range(max(1, round(depth * 5 / 12)), max(1, round(depth * 9 / 12)) + 1))

    @property
    def _spec(self) -> Spec:
        reading = (self.precision, self.as_written, self.language, self.usual_language)
        return Spec(self.files, *reading, self.random_seed, self.edition)

    def key_options(self) -> dict[str, object]:
        found = {"mends": self._mends()}, self._spec.options(), {"cut": self._cut}
        given = {name: value for part in found for name, value in part.items() if value}
        return super().key_options() | given

    def describe(self) -> SourceRecord:
        more = {
            "mended": self.edition > 1,
            "device_map": self.device_map,
            "revision": self.files.base and self.files.revision,  # which `version` then is not
            "cut": self._cut,
            "cut_by": self._cut and cutting_libraries(),
        }
        given = {name: value for name, value in more.items() if value}
        return cast(SourceRecord, super().describe() | given | self._spec.options())

    @classmethod
    def restore(cls, saved: SourceRecord, location: str | None) -> EmbeddingSource:
        if location is None and not Path(saved["location"]).is_absolute():
            location = f"{saved['location']}@{saved.get('revision', saved['version'])}"
        source = cls(location or saved["location"], saved["layers"], saved["pooling"])
        source.read_as(saved)
        if source.edition == 1 and source.version == saved["version"] and source.faults:
            log.warning(
                "This model was trained on a wrong reading of %s: %s. It goes on reading text "
                "that way; train it again for better results.",
                source.location,
                "; ".join(FAULTS[fault] for fault in source.faults),
            )
        return source

    def read_as(self, saved: SourceRecord) -> None:
        """Read text and model as they were read when a checkpoint was trained."""
        self._saved = saved
        if saved["version"] != self.version and saved["version"] in self.files.wider_versions():
            self.version = saved["version"]
        self.edition = saved.get("edition", 2 if saved.get("mended") else 1)
        self.as_written, self.device_map = bool(saved.get("as_written")), saved.get("device_map")
        self.language, self.usual_language = saved.get("language"), saved.get("usual_language")
        if self._spec.outdated:
            self._largest_value = torch.finfo(torch.float16).max

    # The text.

    @cached_property
    def config(self) -> Any:
        config = self.files.config()
        blocks.refuse_other_input(loading.model_class(config, self.location), config, self.location)
        return config

    @cached_property
    def tokenizer(self) -> Any:
        files, config = self.files, self.config
        if files.base and not any(map(files.has, ("tokenizer_config.json", "tokenizer.json"))):
            files = files.base
        options = {"add_prefix_space": True} if self._spec.outdated else {"config": config}
        return hub.pretrained(
            "AutoTokenizer", files.location, files.revision, split_special_tokens=True, **options
        )

    @cached_property
    def faults(self) -> list[Fault]:
        faults = find_faults(self.tokenizer, self.config)
        return [fault for fault in faults if not (self._spec.outdated and fault == "language")]

    @property
    def _cut(self) -> str | None:
        """A hash of how it cuts a fixed text. A checkpoint from before format 4 has none."""
        earlier = self._spec.outdated or (self._saved and "cut" not in self._saved)
        if earlier or "vocabulary" in self.faults:
            return None
        return hash_pieces(self.word_tokenizer.align([PROBE], self.as_written))

    def _mends(self) -> list[Fault]:
        if self.edition == 1:
            return []
        of_single_words = ("spaces", "text") if self._spec.whole_text else ()
        mends = [fault for fault in self.faults if fault not in of_single_words]
        for fault in _CURES.keys() & mends:
            raise UdlensError(f"cannot read {self.location}: {FAULTS[fault]}; {_CURES[fault]}")
        return mends

    @property
    def word_tokenizer(self) -> WordTokenizer:
        kind = TextTokenizer if self._spec.whole_text else WordTokenizer
        if self._cutter is None or type(self._cutter) is not kind:
            mends = self._mends()
            cutter = kind(self.tokenizer, self.config, mends)
            if not self._spec.outdated:
                leave_out_added(self.tokenizer, self._table_rows())
                cutter.specials = SpecialsAsText(self.tokenizer)
            self._cutter = cutter
        return self._cutter

    def _table_rows(self) -> int:
        rows = getattr(hub.text_config(self.config), "vocab_size", None) or len(self.tokenizer)
        if len(self.tokenizer) > rows and self.files.has(hub.ADAPTER_CONFIG):
            return len(self._runner.backbone.table.weight)  # an adapter may bring a larger table
        return rows

    def alignments(self, sentences: Sequence[Words]) -> list[Alignment]:
        found = self.word_tokenizer.align(sentences, self.as_written)
        if "language" not in self._mends():
            return found
        named = [getattr(words, "language", None) or self.usual_language for words in sentences]
        return [
            replace(alignment, prefix=prefix, suffix=suffix)
            for alignment, (prefix, suffix) in zip(found, map(self._marks, named), strict=True)
        ]

    @cached_property
    def _marks_by_language(self) -> dict[str | None, tuple[list[int], list[int]]]:
        return {}

    def _marks(self, named: str | None) -> tuple[list[int], list[int]]:
        """The special pieces around a text of this language, among which is its code."""
        if named not in self._marks_by_language:
            tokenizer, default = self.tokenizer, self.tokenizer.src_lang
            codes = language_codes(tokenizer)
            tokenizer.src_lang = choose_code(codes, self._asked_for(named, codes), named, default)
            self._marks_by_language[named] = special_pieces(tokenizer)
            tokenizer.src_lang = default
        return self._marks_by_language[named]

    def _asked_for(self, named: str | None, codes: list[str]) -> str | None:
        """What a checkpoint was told of its own treebank says nothing of another language's."""
        saved, usual = self._saved, self.usual_language
        if saved is None or self.language != saved.get("language"):
            return self.language
        if "cut" not in saved and not (self.language or named):
            log.warning(
                "This model was trained when a text that named no language was read as %s, and it "
                "goes on reading so. If that is wrong, train it again with --data.language.",
                self.tokenizer.src_lang,
            )
            return self.tokenizer.src_lang
        return None if named and usual and is_another(named, usual, codes) else self.language

    def find_unknown(self, words: Words) -> list[bool]:
        return self.word_tokenizer.find_unknown(words)

    # The model.

    def load(self) -> nn.Module:
        log.info("Loading %s", self.location)
        spec, config, top = self._spec, self.config, self.layers[-1]
        self._mends()
        dtype = torch.float32 if self._mixed_precision else loading.DTYPES[spec.precision]
        if self.with_head:
            model = loading.load_with_head(spec.files, config, dtype, self.device_map)
            return self._examine(model.eval()).model
        # A subclass may read the model's own `hidden_states`, whose last entry a cut would change.
        whole = spec.outdated or type(self) is not TransformerSource
        kept, missing = None if whole else top, set[int]()
        if spec.random_seed is None:
            model, missing = loading.load_trained(
                spec.files, config, dtype, kept, self.device_map, adapt=not spec.outdated
            )
        else:
            kind = loading.model_class(config, self.location)
            model = loading.load_untrained(kind, config, dtype, kept, self.device_map)
        blocks.without_layer_drop(model.eval())
        backbone = self._examine(model)
        probe = partial(backbone.probe, self.layers)
        if spec.outdated and backbone.stack is not None:
            blocks.trim(backbone.stack, top, probe)
        if self.device_map:  # a graph would hold every weight that is fetched for the pass
            used = {id(p) for name, p in model.named_parameters() if "pooler" not in name}
        else:
            used = blocks.freeze_unused(model, probe)
        if missing & used:
            raise UdlensError(
                f"{self.location} lacks some of its encoder's weights; fetch it again"
            )
        return model

    def load_random(self) -> nn.Module:
        return self.load()

    def _examine(self, model: Any) -> Backbone:
        """Refuse a model that does not turn piece ids alone into a vector for each piece."""
        spec, tokenizer = self._spec, self.tokenizer
        try:
            backbone = Backbone(model, self.location, own_states=spec.outdated)
            rows = len(backbone.table.weight)
            backbone.autocast = self._mixed_precision
            backbone.examine(self.layers[-1])
        except Exception as error:  # each architecture objects in its own way
            if is_out_of_memory(error):
                raise
            cure = (
                "give --data.encoder_precision 32"
                if self.precision == "bf16" and re.search("(?i)bfloat16|dtype", str(error))
                else "choose one that looks its pieces up in a table and needs no other input, "
                "such as BERT, XLM-R, T5 or GPT-2"
            )
            raise UdlensError(
                f"cannot read {self.location}, a {self.config.model_type} model "
                f"({first_line(error)}); {cure}"
            ) from None
        if self.edition > 1 and tokenizer.vocab_size > rows:
            raise UdlensError(
                f"cannot read {self.location}: its tokenizer has more pieces than its {rows} "
                "embeddings; give the model its own tokenizer"
            )
        longest = longest_window(backbone.text.config, tokenizer, spec.outdated)
        pad = tokenizer.pad_token_id or 0
        self._windows = Windows(backbone, longest, pad if pad < rows else 0)
        return backbone

    @property
    def _runner(self) -> Windows:
        """What runs the network, which a subclass's `load` may have wrapped."""
        network = self.network
        if self._windows is None or self._windows.backbone.text not in network.modules():
            self._examine(blocks.transformer_in(network))
        assert self._windows is not None
        return self._windows

    def unload(self) -> None:
        super().unload()
        self._windows = None

    def _serves(self, layers: list[int]) -> bool:
        return layers[-1] <= self.layers[-1]

    def move_to(self, device: torch.device | str) -> None:
        if not self.device_map:
            super().move_to(device)

    def trainable_parameters(self) -> list[nn.Parameter]:
        if self.device_map:
            raise UdlensError(
                "a model that is spread over devices cannot be fine-tuned; "
                "leave out --data.encoder_device_map"
            )
        if self.precision == "bf16" and not self._tuned:
            self._tuned = True
            self.unload()
        return super().trainable_parameters()

    @property
    def _mixed_precision(self) -> bool:
        """Weights that are trained stay in float32, since bfloat16 would round their steps away."""
        return self.precision == "bf16" and (self._tuned or self._spec.outdated)

    def _running(self) -> AbstractContextManager[object]:
        """What a subclass sets up around each pass."""
        return nullcontext()

    # The vectors.

    def _word_vectors(self, sentences: Sequence[Words], groups: list[list[Site]]) -> list[Tensor]:
        """For each group, [word, unit]: the mean over its sites."""
        windows, alignments = self._runner, self.alignments(sentences)
        with self._running():
            pieces = windows.vectors(alignments, groups)
        starts = accumulate((len(alignment.pieces) for alignment in alignments), initial=0)
        places = [
            [start + place for place in own]
            for alignment, start in zip(alignments, starts, strict=False)
            for own in alignment.word_pieces
        ]
        return [pool(vectors, places, self.pooling) for vectors in pieces]

    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        return self._word_vectors(sentences, [[Site("residual", i) for i in self.layers]])[0]

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        return self._word_vectors(sentences, [[Site("residual", i) for i in b] for b in bands])

    def feed_forward_vectors(self, sentences: Sequence[Words]) -> list[Tensor]:
        layers = choose_layers("feed_forward", self.layers, self.depth, self.location)
        return self._word_vectors(sentences, [[Site("feed_forward", i)] for i in layers])

    def attends_to(self, sentences: Sequence[Words]) -> list[bool]:
        """Whether each sentence fits one window, as `attention` needs."""
        sizes = (len(s.prefix) + len(s.pieces) + len(s.suffix) for s in self.alignments(sentences))
        return [size <= self._runner.longest for size in sizes]

    def attention(self, sentences: Sequence[Words], own_pieces: bool = True) -> list[list[Tensor]]:
        """For each sentence and each of `self.layers`, [head, from word, to word].

        Without `own_pieces`, what a word gives its own is left out, even if another shares them.
        """
        windows, alignments = self._runner, self.alignments(sentences)
        with self._running():
            found = windows.attention(alignments, self.layers)
        return [
            [pool_attention(weights, alignment.word_pieces, own_pieces) for weights in layers]
            for alignment, layers in zip(alignments, found, strict=True)
        ]

    def _pieces(self, words: Words) -> dict[str, list[int]]:
        return self.word_tokenizer.words(words)

    def type_vectors(self, words: Words) -> Tensor:
        backbone, pieces = self._runner.backbone, self._pieces(words)
        table, device = backbone.table, backbone.device
        ids = torch.tensor([piece for word in words for piece in pieces[word]], device=device)
        ends = [*accumulate((len(pieces[word]) for word in words), initial=0)]
        with self._running():
            vectors = table(ids).to(device, torch.float32)
        return pool(vectors, [*map(range, ends, ends[1:])], self.pooling)
