"""Fetching a Universal Dependencies treebank by name and release into the user's cache."""

import gzip
import hashlib
import http.client
import logging
import os
import re
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from pathlib import Path, PurePosixPath

from udlens.errors import UdlensError
from udlens.files import cache_dir, fill_once, read_json, write_json

log = logging.getLogger(__name__)

DEFAULT_RELEASE = "2.3"
DEFAULT_BASE_URL = "https://github.com/UniversalDependencies"
ATTEMPTS = 3
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 30
_KEPT = re.compile(r"[\w.-]+\.conllu(\.gz)?|(README|LICENSE)[\w.]*")
_FOLDER_HINT = "Or pass a folder of .conllu files: --data.treebank path/to/UD_Name"


def download(name: str, release: str = DEFAULT_RELEASE, base_url: str | None = None) -> Path:
    """The folder of treebank `name` (such as Tamil-TTB), fetched on first use."""
    release = release.removeprefix("r")
    if not re.fullmatch(r"[0-9]+\.[0-9]+", release):
        raise UdlensError(f"{release!r} is not a UD release; give one such as {DEFAULT_RELEASE}")
    base = (base_url or os.environ.get("UDLENS_UD_URL") or DEFAULT_BASE_URL).rstrip("/")
    if not base.startswith(("http://", "https://")):
        raise UdlensError(f"the base URL {base!r} must start with https:// or http://")
    url = f"{base}/UD_{name}/archive/refs/tags/r{release}.tar.gz"
    mirror = "" if base == DEFAULT_BASE_URL else "-" + hashlib.sha256(base.encode()).hexdigest()[:8]
    return fill_once(
        cache_dir() / "treebanks" / f"r{release}{mirror}" / f"UD_{name}",
        lambda folder: _fetch_with_retries(url, f"{name} (UD {release})", folder),
        _is_whole,
    )


def _is_whole(folder: Path) -> bool:
    try:
        sizes = read_json(folder / "sizes.json")
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, UdlensError):
        return False


def _fetch_with_retries(url: str, title: str, folder: Path) -> None:
    archive = folder / "archive.tar.gz"
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _fetch(url, title, archive)
            _unpack(archive, title, folder)
            return
        except urllib.error.HTTPError as error:
            if error.code == 404:
                raise UdlensError(
                    f"there is no folder or treebank {title} at {url}; "
                    f"check the name and --data.release. {_FOLDER_HINT}"
                ) from None
            cause = f"HTTP {error.code}"
        except urllib.error.URLError as error:
            cause = str(error.reason)
        except (
            ConnectionError,
            TimeoutError,
            http.client.HTTPException,
            EOFError,
            gzip.BadGzipFile,
            tarfile.TarError,
            zlib.error,
        ):
            cause = "the download was cut or damaged"
        if attempt < ATTEMPTS:
            log.info("Download failed (%s); trying again.", cause)
            time.sleep(RETRY_SECONDS * attempt)
    raise UdlensError(
        f"cannot download {title} from {url}: {cause}. Check the network. {_FOLDER_HINT}"
    )


def _fetch(url: str, title: str, archive: Path) -> None:
    from tqdm import tqdm

    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        archive.open("wb") as file,
    ):
        size = int(response.headers.get("Content-Length") or 0)
        with tqdm.wrapattr(file, "write", total=size or None, desc=title) as counted:
            shutil.copyfileobj(response, counted)
        if file.tell() < size:
            raise EOFError


def _unpack(archive: Path, title: str, folder: Path) -> None:
    """Keep the data, licence and credits at the repository's root, by base name alone."""
    with gzip.open(archive) as stream:  # only the checksum at the end shows that nothing is missing
        while stream.read(2**20):
            pass
    sizes = {}
    with tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts
            if member.isfile() and len(parts) == 2 and _KEPT.fullmatch(parts[1]):
                content = tar.extractfile(member)
                assert content is not None
                with (folder / parts[1]).open("wb") as file:
                    shutil.copyfileobj(content, file)
                sizes[parts[1]] = member.size
    archive.unlink()
    if not any(".conllu" in name for name in sizes):
        raise UdlensError(f"{title} has no .conllu files; try another --data.release")
    write_json(folder / "sizes.json", sizes)
