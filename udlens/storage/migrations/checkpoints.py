"""Earlier checkpoints, brought to today's format one step at a time."""

from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens._util.version import FORMAT_VERSION, check_format
from udlens.storage.migrations.configs import migrate_config
from udlens.storage.record import RECORD, Record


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
        _from_format_3(checkpoint, record)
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
    """Three entries got plainer names, and a parser got models of its tags' sequences."""
    if record.get("task") == "lens":  # whose probes were all regularised alike
        given = record["config"].get("model", {}), checkpoint.get("hyper_parameters", {})
        for options in (*given, record["settings"]):
            options["tuning_words"] = 0
    sections = (record.get("config", {}).get(name) or {} for name in ("plane", "curve"))
    record["tightened"] = any(own.get("enabled") and own.get("tighten") for own in sections)
    if record.get("task") == "parser":
        record |= {"sequence_prior": None, "tag_counts": {}}
    _rename(record, "survey", "rate_table")
    _rename(checkpoint, "target_rate", "beta_policy")
    for name in {"state_dict", "current_model_state"} & set(checkpoint):
        _rename(checkpoint[name], "network.trust", "network.logit_scale")


def _from_format_3(checkpoint: dict[str, Any], record: dict[str, Any]) -> None:
    """Bottlenecks lost their earlier paths, probes got whitening, and parsers `own_forms`."""
    places = (record, "bottleneck"), (record, "config"), (checkpoint, "hyper_parameters")
    for holder, key in places:
        if key in holder:
            holder[key] = migrate_config(holder[key])
    if record.get("task") == "lens":
        record["sizes"]["directions"] = 0
    if record.get("task") == "parser":
        record["features"]["own_forms"] = False
    # Under 16-mixed AdamW was not fused, which a state that is loaded would make it again.
    for state in checkpoint.get("optimizer_states", ()):
        for group in state["param_groups"]:
            group.update({"fused": True} if group.get("fused") is False else {})


def _rename(entries: dict[str, Any], old: str, new: str) -> None:
    if old in entries:
        entries[new] = entries.pop(old)
