"""Folders that one of pytest's workers makes, and all of them read."""

import shutil

from filelock import FileLock

_made = {}


def made_once(folder, fill):
    """It is filled in place, since a run remembers where it is."""
    done = folder.with_name(f"{folder.name}.done")
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            done.touch()
    _made.setdefault(folder, _files(folder))
    return folder


def _files(folder):
    """But for W&B's, whose service may still be writing its logs."""
    files = [*folder.glob("*.*"), *folder.glob("tables/*"), *folder.glob("figures/*")]
    return {file: file.stat().st_mtime_ns for file in files}


def changed_folders():
    """Those that were written to since they were made, or since the last call."""
    changed = {folder: now for folder in _made if (now := _files(folder)) != _made[folder]}
    _made.update(changed)
    return list(changed)
