"""Earlier run folders, whose `run.json` left unsaid what their release always did."""

from udlens.storage.runs import FILES, RunFolder

#: The `reading` of a run from before format 3, which did not record one.
UNRECORDED_READING = "of an earlier release"


def migrate_run(folder: RunFolder) -> None:
    """Complete a valid folder's `info` in memory, for reading. It must not be written back."""
    info = folder.info
    tagger = info["task"] == "tagger"
    info["score"] = info.get("score") or ("upos" if tagger else "las")
    info[FILES] = _implied_files(folder) | (info.get(FILES) or {})
    info["targets"] = info.get("targets") or ["upos" if tagger else "tree"]
    if info["task"] == "lens":
        info.setdefault("whitening", False)
    if "embeddings" in folder.config.get("data", {}):
        info.setdefault("reading", UNRECORDED_READING)


def _implied_files(folder: RunFolder) -> dict[str, int]:
    """The tables whose rows can be counted from the rest of a run that recorded no files."""
    info, files = folder.info, {}
    if isinstance(pairs := folder.summary.get("judge/pairs"), int):
        files["tables/pairs.csv"] = pairs
    if info["task"] == "lens":
        analysed = folder.config.get("lens", {}).get("enabled") and "val/words" in folder.summary
        for file, due in (("tables/layers.csv", analysed), ("tables/test_layers.csv", False)):
            if due or (folder.path / file).exists():
                files[file] = len(info.get("layers") or ()) * len(info.get("targets") or ())
    return files
