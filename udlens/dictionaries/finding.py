"""The dictionaries in a folder, or in a repository on the Hugging Face hub."""

import glob
import os
import posixpath
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from udlens._util.errors import UdlensError
from udlens.dictionaries.formats import WEIGHT_FILES, Saved
from udlens.runtime.hub import asking_the_hub

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/([^@]*))?(?:@(.+))?")
_BESIDE_WEIGHTS = ("cfg.json", "config.json", "runner_cfg.json", "sparsity.safetensors")


def anchored(given: str) -> str:
    """A name that works from any folder. No link is followed, since a path may name the site."""
    path = os.path.abspath(os.path.expanduser(given))
    return path if given and os.path.exists(path) else given


def find(given: str) -> list[Saved]:
    """From a folder, one of its files, or `owner/repository/folder@revision`."""
    fetch: Callable[[PurePosixPath], Path | None]
    if os.path.exists(anchored(given)):
        local = Path(anchored(given))
        start, fetch = PurePosixPath(local.as_posix()), _on_disk
        folder = local if local.is_dir() else local.parent
        pattern = "**" if local.is_dir() else "*"
        found = (folder / file for file in glob.glob(pattern, root_dir=folder, recursive=True))
        files = [PurePosixPath(file.as_posix()) for file in found if file.is_file()]
    elif named := _HUB_NAME.fullmatch(given):
        start = PurePosixPath(named[1], named[2] or "")
        files, fetch = _on_hub(given, named[1], named[3])
    else:
        raise UdlensError(f"there is no dictionary at {given!r}; give its folder or its hub name")
    if start in files and start.name in _BESIDE_WEIGHTS:
        start = start.parent
    inside = sorted(file for file in files if file.is_relative_to(start))
    weights = [f for f in inside if f.name in WEIGHT_FILES or (f == start and f.suffix == ".npz")]
    # A folder that is a dictionary may also hold its checkpoints.
    weights = [file for file in weights if file.parent == start] or weights
    if not weights:
        held = ", ".join(file.name for file in inside[:4]) or "no file"
        raise UdlensError(
            f"{given} holds no dictionary (it has {held}); udlens reads a folder with one of "
            f"{', '.join(WEIGHT_FILES)}, as SAELens, sparsify and Gemma Scope save them. It reads "
            "no pickle and no crosscoder"
        )

    def beside(file: PurePosixPath, name: str) -> Path | None:
        return fetch(PurePosixPath(posixpath.normpath(file.parent / name)))

    return [Saved(_name(file, start), file, partial(beside, file)) for file in weights]


def _name(weights: PurePosixPath, start: PurePosixPath) -> str:
    """A hub's name in full, and a folder's from the one that was given, or from its layer's."""
    folder = weights.parent if weights.name in WEIGHT_FILES else weights
    if not folder.is_absolute():
        return str(folder)
    from_layer = re.search(r"layer_\d+/width_.*|[^/]+/seed\d+$", str(folder))
    own = folder.relative_to(start.parent) if folder.is_relative_to(start) else folder.name
    return max(str(own), from_layer[0] if from_layer else "", key=len)


def _on_disk(file: PurePosixPath) -> Path | None:
    return Path(file) if Path(file).is_file() else None


def _on_hub(
    given: str, repository: str, revision: str | None
) -> tuple[list[PurePosixPath], Callable[[PurePosixPath], Path | None]]:
    """The files of one commit, and a way to download each. What is cached needs no network."""
    import huggingface_hub as hub

    asking = partial(asking_the_hub, f"the dictionary {given!r}", repository)
    with asking(), hub.utils.disable_progress_bars():
        # This lists the files, and fetches none.
        commit = Path(
            hub.snapshot_download(repository, revision=revision, ignore_patterns="*")
        ).name
        tree = hub.get_cached_repo_tree(repository, revision=commit)
    paths = {PurePosixPath(repository, file.path): file.path for file in tree}

    def fetch(file: PurePosixPath) -> Path | None:
        if file not in paths:
            return None
        with asking():
            return Path(hub.hf_hub_download(repository, paths[file], revision=commit))

    return list(paths), fetch
