"""The record of what a checkpoint's weights mean.

A checkpoint is a Lightning checkpoint of tensors and primitives with one more entry, `udlens`.
"""

from typing import Any, Literal, NotRequired, TypedDict

from udlens._util.options import Description

RECORD = "udlens"


class HeadRecord(Description):
    labels: list[str]


class DataRecord(TypedDict):
    """What the weights were trained on."""

    train: str | None  # fingerprints
    val: str | None
    #: That of the words alone, for a treebank that came as one split.
    lone_text: str | None
    embeddings: NotRequired[str]


class SourceRecord(TypedDict):
    """What finds a source again. Its `ReadingSpec` adds entries, as may a user's class."""

    class_path: str
    location: str
    version: str
    layers: list[int]
    pooling: Literal["mean", "first", "last"]
    bands: NotRequired[list[list[int]]]
    #: A transformer's: whether faults of its tokenizer were mended.
    mended: NotRequired[bool]
    #: A transformer's too: see `EDITION` in `udlens.runtime.transformer`.
    edition: NotRequired[int]
    usual_language: NotRequired[str]
    #: A hash of how its tokenizer cut a fixed text, and the libraries' versions that did so.
    cut: NotRequired[str]
    cut_by: NotRequired[str]
    #: The commit of an adapter on the hub, whose `version` covers its base model too.
    revision: NotRequired[str]
    #: A tagger's own record and weights.
    tagger: NotRequired[dict[str, Any]]
    #: What the lens reads of it.
    lens: NotRequired["LensRecord"]


class LensRecord(TypedDict):
    layers: list[int]
    stream: Literal["residual", "feed_forward"]
    control: bool


class RateRecord(TypedDict):
    rates: list[float]
    temperatures: list[dict[str, list[float]]]


class Record(TypedDict, total=False):
    format_version: int
    task: str
    # What rebuilds the network.
    vocabulary: dict[str, Any]
    settings: dict[str, Any]
    sizes: dict[str, Any]
    features: dict[str, int]
    bottleneck: Description
    heads: list[HeadRecord]
    finetune: bool
    source: SourceRecord | None
    temperatures: dict[str, list[float]]
    #: Whether all that is fitted to frozen weights, after training, has been fitted to these.
    settled: bool
    #: The value in force, which annealing moves.
    beta: float
    #: A curve model's rates and temperatures: see `udlens.bottleneck.rates`.
    rate_table: RateRecord | None
    #: Tensors that are fitted to a finished bottleneck's tags: see `udlens.bottleneck.sequences`.
    sequence_prior: dict[str, Any] | None
    tag_counts: dict[str, list[Any]]
    #: Whether the run read I(Y;T) with the transition model too, as later evaluations then do.
    tightened: bool
    # Where the weights came from.
    data: DataRecord
    config: dict[str, Any]
    run_id: str
    #: Which start of that run made them. Copies of a run share its id, but no later start.
    start: str
    origin: dict[str, str]
    step: int
    epoch: int
    #: In place of weights, a study has a hash of each thing that its finished jobs depend on.
    study: dict[str, Any]
