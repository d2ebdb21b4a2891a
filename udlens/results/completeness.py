"""What a finished run's folder must hold, so that an interrupted copy is noticed."""

from udlens.storage.runs import FILES, RunFolder


def expected_files(folder: RunFolder) -> dict[str, int]:
    """Each file's path in the folder, with the number of rows that were written, or 0 for JSON."""
    if not folder.info.get("finished"):
        return {}
    recorded = folder.info.get(FILES) or {}
    counted = {file: rows for file, rows in recorded.items() if isinstance(rows, int)}
    return {"summary.json": 0} | _implied(folder) | counted


def _implied(folder: RunFolder) -> dict[str, int]:
    """For the runs of earlier releases, which recorded no files."""
    info, files = folder.info, {}
    if isinstance(pairs := folder.summary.get("judge/pairs"), int):
        files["tables/pairs.csv"] = pairs
    if info["task"] == "lens":
        analysed = folder.config.get("lens", {}).get("enabled") and "val/words" in folder.summary
        for file, due in (("tables/layers.csv", analysed), ("tables/test_layers.csv", False)):
            if due or (folder.path / file).exists():
                files[file] = len(info.get("layers") or ()) * len(info.get("targets") or ())
    return files
