"""The record of what a checkpoint's weights mean, and the migrations from earlier formats.

A checkpoint is a Lightning checkpoint of tensors and primitives with one more entry, `udlens`.
"""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from udlens._util.class_paths import with_todays_paths
from udlens._util.errors import UdlensError
from udlens._util.options import Description
from udlens._util.version import FORMAT_VERSION, check_format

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
    """What finds an embedding source again. A user's own class may add entries."""

    class_path: str
    location: str
    version: str
    layers: list[int]
    pooling: Literal["mean", "first", "last"]
    precision: NotRequired[Literal["32", "bf16"]]
    as_written: NotRequired[bool]
    bands: NotRequired[list[list[int]]]
    #: A transformer's: whether faults of its tokenizer were mended.
    mended: NotRequired[bool]
    #: A transformer's too: see `udlens.embeddings.spec`.
    edition: NotRequired[int]
    language: NotRequired[str]
    usual_language: NotRequired[str]
    #: A hash of how its tokenizer cut a fixed text, and the libraries' versions that did so.
    cut: NotRequired[str]
    cut_by: NotRequired[str]
    device_map: NotRequired[Literal["auto", "balanced", "balanced_low_0", "sequential"]]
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


def migrate(checkpoint: dict[str, Any], path: Path | str = "the checkpoint") -> Record:
    """Bring a whole Lightning checkpoint to today's format, in place, and return its record."""
    record = checkpoint.get(RECORD)
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise UdlensError(f"{path} is not a udlens checkpoint; use one that udlens fit wrote")
    check_format(record["format_version"], Path(path))
    if record["format_version"] == 1:
        _from_format_1(checkpoint, record)
    if record["format_version"] <= 2:
        _from_format_2(checkpoint, record)
    if record["format_version"] <= 3:
        _from_format_3(record)
    record["format_version"] = FORMAT_VERSION
    return checkpoint[RECORD]


def _from_format_1(checkpoint: dict[str, Any], record: dict[str, Any]) -> None:
    """The tree became one head of several, and H(Y) got a model that can be true."""
    record |= {"temperatures": {}, "settled": False}
    options = record.get("config", {}).get("model") or record["settings"]
    checkpoint["hyper_parameters"] = options | checkpoint.get("hyper_parameters", {})
    if record["task"] != "parser":
        return
    if not options.get("bottleneck"):
        checkpoint["hyper_parameters"]["bottleneck"] = record["bottleneck"]
    _spread_keywords(record["bottleneck"]["init_args"])
    record.pop("word_blind", None)
    record["features"] = {}
    tree = {"class_path": "udlens.heads.tree.TreeHead", "init_args": {}}
    record["heads"] = [tree | {"labels": ["root", *record["vocabulary"]["relations"]]}]
    for name in {"state_dict", "current_model_state"} & set(checkpoint):
        checkpoint[name] = {
            key.replace("network.parser.", "network.heads.0.parser.", 1): value
            for key, value in checkpoint[name].items()
        }
    # Old and new information figures must never share a curve.
    callbacks = checkpoint.get("callbacks", {})
    for row in callbacks.get("Reporter", {}).get("history", ()):
        for key in ("val/h_y", "val/i_yt", "anneal/i_yt"):
            row.pop(key, None)
    for row in callbacks.get("Annealing", {}).get("log", ()):
        row.pop("i_yt", None)


def _spread_keywords(options: dict[str, Any]) -> None:
    """Format 1 kept a bottleneck's `*args` and `**kwargs` as two options of those names."""
    if options.get("args") == ():
        del options["args"]
    if isinstance(options.get("kwargs"), dict):
        options |= options.pop("kwargs")


def _from_format_2(checkpoint: dict[str, Any], record: dict[str, Any]) -> None:
    """Bottlenecks got a package of their own, and three entries got plainer names."""
    for holder, key in (
        (record, "bottleneck"),
        (record, "config"),
        (checkpoint, "hyper_parameters"),
    ):
        if key in holder:
            holder[key] = with_todays_paths(holder[key])
    if record.get("task") == "lens":  # whose probes were all regularised alike
        for options in (record["config"].get("model", {}), checkpoint.get("hyper_parameters", {})):
            options["tuning_words"] = 0
    sections = (record.get("config", {}).get(name) or {} for name in ("plane", "curve"))
    record["tightened"] = any(own.get("enabled") and own.get("tighten") for own in sections)
    _rename(record, "survey", "rate_table")
    _rename(checkpoint, "target_rate", "beta_policy")
    for name in {"state_dict", "current_model_state"} & set(checkpoint):
        _rename(checkpoint[name], "network.trust", "network.logit_scale")


def _from_format_3(record: dict[str, Any]) -> None:
    """The lens's probes got whitened directions."""
    if record.get("task") == "lens":
        record["sizes"]["directions"] = 0


def _rename(entries: dict[str, Any], old: str, new: str) -> None:
    if old in entries:
        entries[new] = entries.pop(old)
