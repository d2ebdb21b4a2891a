"""The interface of everything that turns words into vectors."""

import copy
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from udlens._util.batching import power_of_two, within_memory
from udlens._util.class_paths import class_path
from udlens._util.devices import free_memory, own_random_state
from udlens._util.errors import UdlensError
from udlens.runtime.sites import Stream
from udlens.runtime.spec import INCIDENTAL, Pooling, Precision, ReadingSpec
from udlens.storage.record import SourceRecord
from udlens.text.alignment import Alignment
from udlens.text.pieces import Pieces
from udlens.text.spacing import Words

Layer = int | list[int] | None
Bands = list[list[int]]

#: A value that is read takes about this many bytes, in all the forms that it has at one time.
_BYTES_IN_FLIGHT = 8
_MOST_WORDS = 2**16


class EmbeddingSource(ABC):
    """Contextual and context-free vectors for words.

    Making a source must be cheap: the network is loaded on first use, which a run that finds its
    vectors in the cache never reaches.
    """

    #: Whether the vectors were trained on UPOS and FEATS, which probes would then partly measure.
    supervised: bool = False
    #: Whether the type vectors are free of context. If not, nothing is measured against them.
    has_types: bool = True
    #: What `open_source` sets after making the source. Only a transformer heeds the last two.
    bands: Bands | None = None
    precision: Precision = "32"
    as_written: bool = False
    #: If set, the network has the trained one's architecture and random weights from this seed.
    random_seed: int | None = None
    #: Whether `version` decides the vectors. If not, they are computed anew for every use.
    reproducible: bool = True
    #: Where stored values are clipped, which only a checkpoint of an earlier release asks for.
    _largest_value = torch.inf
    #: A network that a user may have changed in memory, which takes the place of a loaded one.
    _borrowed: nn.Module | None = None

    def __init_subclass__(cls) -> None:
        # A parent's fast `band_vectors` knows nothing of a child's own `token_vectors`.
        if "token_vectors" in vars(cls) and "band_vectors" not in vars(cls):
            cls.band_vectors = EmbeddingSource.band_vectors  # type: ignore[method-assign]

    def __init__(self, location: str, layer: Layer = None, pooling: Pooling = "mean") -> None:
        self.location, self.pooling = location, pooling
        #: `version` identifies the weights wherever they lie: a hub revision or a hash.
        self.version, self.depth = self.identify()
        self.layers = self.check_layers(self.default_layers(self.depth) if layer is None else layer)
        self._network: nn.Module | None = None

    @abstractmethod
    def identify(self) -> tuple[str, int]:
        """The version of the weights, and the number of the top layer."""

    @abstractmethod
    def load(self) -> nn.Module:
        """Build the network. Parameters that fine-tuning must not touch have no gradient."""

    @abstractmethod
    def token_vectors(self, sentences: Sequence[Words]) -> Tensor:
        """[word, feature] for all words in order: the mean over `self.layers`."""

    @abstractmethod
    def type_vectors(self, words: Words) -> Tensor:
        """[word, feature], with no context."""

    def band_vectors(self, sentences: Sequence[Words], bands: Bands) -> list[Tensor]:
        """For each band of `self.layers`, [word, feature]: the mean over its layers.

        This takes a pass for each band. Override it to make one pass.
        """
        if bands == [self.layers]:
            return [self.token_vectors(sentences)]
        if self.network.training:
            raise UdlensError(
                f"{class_path(type(self))} cannot be fine-tuned in several bands; "
                "give it a band_vectors method, or use one band"
            )
        singles = [copy.copy(self) for _ in bands]  # which share the loaded network
        for single, band in zip(singles, bands, strict=True):
            single.layers = band
        vectors = [single.token_vectors(sentences) for single in singles]
        if any(not torch.equal(vectors[0], other) for other in vectors[1:]):
            return vectors
        # The class has built its layers into its network, so each band needs one of its own.
        return [self._loaded_for(band).token_vectors(sentences) for band in bands]

    def _loaded_for(self, band: list[int]) -> "EmbeddingSource":
        saved = self.describe() | {"layers": band}
        single = self._restored_as(ReadingSpec.of_record(saved), saved, None)
        single.random_seed = self.random_seed
        single.move_to(self.device)
        return single

    def feed_forward_vectors(self, sentences: Sequence[Words]) -> list[Tensor]:
        """For each of `self.layers`, [word, unit]: the hidden units of its feed-forward block."""
        raise UdlensError(
            f"{self.location} has no feed-forward blocks that udlens can read; "
            "use the residual stream"
        )

    def find_unknown(self, words: Words) -> list[bool]:
        """For each word, whether the source reads it, or a part of it, as an unknown symbol."""
        return [False] * len(words)

    def alignments(self, sentences: Sequence[Words]) -> list[Alignment]:
        """Each sentence's pieces, and those of each word. A source of whole words gives none."""
        return []

    def _pieces(self, sentences: Sequence[Words]) -> list[Pieces]:
        return [Pieces.of(cut) for cut in self.alignments(sentences)]

    def default_layers(self, depth: int) -> list[int]:
        return [min(1, depth)]

    def check_layers(self, layer: int | list[int]) -> list[int]:
        """Layers whose mean can be taken, in order."""
        layers = sorted({layer} if isinstance(layer, int) else set(layer))
        if not layers or layers[0] < 0 or layers[-1] > self.depth:
            raise UdlensError(
                f"{self.location} has no layer {layer}; choose --data.layer from 0 to {self.depth}"
            )
        return layers

    def with_layers(self, layers: Iterable[int]) -> Self:
        """A copy that is ready to give bands of these layers."""
        other = copy.copy(self)
        other.layers = sorted({self.check_layers(layer)[0] for layer in layers})
        other.unload()
        return other

    def _serves(self, layers: list[int]) -> bool:
        """Whether the network that was loaded for `self.layers` can give these too."""
        return layers == self.layers

    def randomised(self, seed: int = 0) -> Self:
        """A copy with random weights, as a control for what training gave."""
        other = self.with_layers(self.layers)
        other.random_seed, other._borrowed = seed, None
        return other

    @torch.no_grad()
    def load_random(self) -> nn.Module:
        """The network with each tensor's entries shuffled, which keeps nothing but its scale."""
        network = copy.deepcopy(self.load())
        weights = [w for w in network.state_dict().values() if w.is_floating_point()]
        if not weights:
            raise UdlensError(f"{self.location} has no weights to randomise; leave the control out")
        for tensor in weights:
            tensor.copy_(tensor.flatten()[torch.randperm(tensor.numel())].view(tensor.shape))
        return network

    @property
    def network(self) -> Any:
        if self._network is None:
            # Loading must not draw from the run's random stream: a warm cache would skip the draw.
            with torch.inference_mode(False), own_random_state(self.random_seed):
                load = self.load if self.random_seed is None else self.load_random
                self._network = load().eval() if self._borrowed is None else self._borrowed
        return self._network

    @property
    def device(self) -> torch.device:
        held = (p for p in self.network.parameters() if not p.is_meta)  # and not left on the disk
        return next(held, torch.empty(0)).device

    def move_to(self, device: torch.device | str) -> None:
        """Load the network if need be, and put it on a device, unless it has a place of its own."""
        with within_memory(self.location):
            self.network.to(device)

    def trainable_parameters(self) -> list[nn.Parameter]:
        """Make the network ready for fine-tuning, and return what that may change."""
        return [p for p in self.network.parameters() if p.requires_grad]

    def unload(self) -> None:
        self._network = None

    def key(self) -> str:
        """Equal for two sources only when they give the same vectors."""
        parts: list[object] = [class_path(type(self)), self.version, self.layers, self.pooling]
        if options := self.key_options():
            parts.append(options)
        return short_hash(parts)

    def key_options(self) -> dict[str, object]:
        """What else decides the vectors, unless it is at its default."""
        options = self._options()
        return options if self.random_seed is None else options | {"random": self.random_seed}

    def _options(self) -> dict[str, object]:
        options = {"precision": self.precision, "as_written": self.as_written}
        return {k: v for k, v in options.items() if v != getattr(EmbeddingSource, k)}

    def describe(self) -> SourceRecord:
        """What a checkpoint keeps to find this source again: tensors and primitives only."""
        record = {
            "class_path": class_path(type(self)),
            "location": self.location,
            "version": self.version,
            "layers": self.layers,
            "pooling": self.pooling,
        }
        return cast(SourceRecord, record | self._options())

    @classmethod
    def restore(cls, saved: SourceRecord, location: str | None) -> "EmbeddingSource":
        return cls(location or saved["location"], saved["layers"], saved["pooling"])

    @classmethod
    def _opened_as(cls, spec: ReadingSpec, location: str, layer: Layer) -> "EmbeddingSource":
        return cls(location, layer, spec.pooling)._told(spec)

    @classmethod
    def _restored_as(
        cls, spec: ReadingSpec, saved: SourceRecord, location: str | None
    ) -> "EmbeddingSource":
        return cls.restore(saved, location)._told(spec)

    def _told(self, spec: ReadingSpec) -> Self:
        """A default is left unset, since a user's class may have its own use for the name."""
        for name, value in spec.record().items():
            if hasattr(EmbeddingSource, name):
                setattr(self, name, value)
        return self


def band_means(states: Sequence[Tensor], bands: Bands) -> list[Tensor]:
    return [torch.stack([states[layer] for layer in band]).mean(0) for band in bands]


def read_layers(
    source: EmbeddingSource, sentences: Sequence[Words], stream: Stream
) -> list[Tensor]:
    """[word, unit] for each of the source's layers."""
    if stream == "feed_forward":
        return source.feed_forward_vectors(sentences)
    return source.band_vectors(sentences, [[layer] for layer in source.layers])


def words_at_once(device: torch.device, widths: Sequence[int]) -> int:
    """How many words a device should be given in one call, for layers of these widths.

    It is 0 on a CPU, where few keep memory flat, and while the widths are not known.
    """
    if device.type == "cpu" or not all(widths):
        return 0
    fitting = free_memory(device) // (2 * _BYTES_IN_FLIGHT * sum(widths))
    return min(_MOST_WORDS, power_of_two(fitting))


def clipped(source: EmbeddingSource, vectors: Tensor) -> Tensor:
    """The vectors themselves, unless the source is one that a checkpoint knew only as clipped."""
    largest = source._largest_value
    return vectors if largest == torch.inf else vectors.clamp(-largest, largest)


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def same_source(first: SourceRecord | None, second: SourceRecord | None) -> bool:
    """Whether two descriptions are of the same vectors, wherever their sources lie."""
    if first is None or second is None:
        return first is second
    # `tagger` is a copy of weights that `version` covers.
    incidental = {"location", "revision", "tagger", "cut_by", *INCIDENTAL}
    return all(first.get(key) == second.get(key) for key in {*first, *second} - incidental)
