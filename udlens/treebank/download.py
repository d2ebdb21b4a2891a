"""Fetching a Universal Dependencies treebank by name and release into the user's cache."""

import hashlib
import logging
import os
import re
import sys
from functools import partial
from pathlib import Path

from udlens._util.errors import UdlensError
from udlens._util.files import cache_dir, fill_once, read_json, write_json
from udlens.treebank.archive import DamagedArchive, read_archive

log = logging.getLogger(__name__)

DEFAULT_RELEASE = "2.3"
DEFAULT_BASE_URL = "https://github.com/UniversalDependencies"
RETRIES = 2
TIMEOUT_SECONDS = 30
#: A repository also holds the sources of its treebank.
MAX_REPOSITORY_BYTES = 4 * 10**9
_KEPT = re.compile(r"[\w.-]+\.conllu(\.gz)?|(README|LICENSE)[\w.]*")
_FOLDER_HINT = "Or pass a folder of .conllu files: --data.treebank path/to/UD_Name"


def download(name: str, release: str = DEFAULT_RELEASE, base_url: str | None = None) -> Path:
    """The folder of treebank `name` (such as Tamil-TTB), fetched on first use."""
    title, url, folder = _locate(name, release, base_url)
    return fill_once(folder, partial(_fetch_with_retries, url, title), _is_whole)


def names_release(locations: str | list[str] | None) -> bool:
    """Whether any of some treebanks' own `location`s is a UD name, and so has a release.

    The others are absolute paths and generated languages.
    """
    own = locations if isinstance(locations, list) else [locations or ""]
    return any(re.fullmatch(r"[\w-]+", str(location)) for location in own)


def is_downloaded(name: str, release: str = DEFAULT_RELEASE, base_url: str | None = None) -> bool:
    """Whether `download` would need no network."""
    *_, folder = _locate(name.removeprefix("UD_"), release, base_url)
    return _is_whole(folder)


def _locate(name: str, release: str, base_url: str | None) -> tuple[str, str, Path]:
    """What messages call a treebank, its URL, and its folder in the cache."""
    release = release.removeprefix("r")
    if not re.fullmatch(r"[0-9]+\.[0-9]+", release):
        raise UdlensError(f"{release!r} is not a UD release; give one such as {DEFAULT_RELEASE}")
    base = (base_url or os.environ.get("UDLENS_UD_URL") or DEFAULT_BASE_URL).rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise UdlensError(f"the base URL {base!r} must start with https:// or http://")
    mirror = "" if base == DEFAULT_BASE_URL else "-" + hashlib.sha256(base.encode()).hexdigest()[:8]
    folder = cache_dir() / "treebanks" / f"r{release}{mirror}" / f"UD_{name}"
    return f"{name} (UD {release})", f"{base}/UD_{name}/archive/refs/tags/r{release}.tar.gz", folder


def _is_whole(folder: Path) -> bool:
    """An interrupted copy of the cache leaves a file either short, or with blocks of zeros."""
    try:
        sizes = read_json(folder / "sizes.json")
        sized = all((folder / name).stat().st_size == size for name, size in sizes.items())
        return sized and not any(b"\0" in file.read_bytes() for file in folder.glob("*.conllu"))
    except (OSError, UdlensError):
        return False


def _fetch_with_retries(url: str, title: str, folder: Path) -> None:
    """GitHub publishes no hash and often no length, so only unpacking shows a download whole."""
    import pooch
    import requests

    fetch = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=2**16, timeout=TIMEOUT_SECONDS)

    def attempt(url: str, file: str, _: object) -> None:
        """Pooch tries again after a ValueError or an error of requests."""
        try:
            fetch(url, file, None)
            _unpack(Path(file), title, folder)
        except requests.HTTPError as error:
            if error.response.status_code == 404:
                raise UdlensError(
                    f"there is no folder or treebank {title} at {url}; "
                    f"check the name and --data.release. {_FOLDER_HINT}"
                ) from None
            raise ValueError(f"HTTP {error.response.status_code}") from None
        except (DamagedArchive, requests.exceptions.ChunkedEncodingError):
            raise ValueError("the download was cut or damaged") from None
        except requests.RequestException as error:
            raise ValueError(f"no answer ({type(error).__name__})") from None

    log.info("Downloading %s from %s", title, url)
    archive = folder / "archive.tar.gz"
    try:
        pooch.core.stream_download(url, archive, None, attempt, retry_if_failed=RETRIES)
    except ValueError as error:
        raise UdlensError(
            f"cannot download {title} from {url}: {error}. Check the network. {_FOLDER_HINT}"
        ) from None
    archive.unlink()


def _unpack(archive: Path, title: str, folder: Path) -> None:
    """Keep the data, licence and credits at the repository's root, by base name alone."""

    def is_kept(path: Path) -> bool:
        return len(path.parts) == 2 and bool(_KEPT.fullmatch(path.name))

    contents = read_archive(archive, is_kept, MAX_REPOSITORY_BYTES)
    sizes = {path.name: (folder / path.name).write_bytes(data) for path, data in contents.items()}
    if not any(".conllu" in name for name in sizes):
        raise UdlensError(f"{title} has no .conllu files; try another --data.release")
    write_json(folder / "sizes.json", sizes)
