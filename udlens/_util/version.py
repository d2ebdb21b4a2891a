"""The release, and the version of what it stores."""

from pathlib import Path

from udlens._util.errors import UdlensError

__version__ = "0.4.0"

#: Of checkpoints and run folders. Raising it needs a migration from every earlier version.
FORMAT_VERSION = 4


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UdlensError(
            f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} "
            f"that udlens {__version__} reads; upgrade udlens"
        )
