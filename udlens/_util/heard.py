"""udlens's own warnings, kept for whoever must remember them."""

import logging
from typing import Any, Self

PACKAGES = ("udlens", "udlens_cli", "callbacks", "datamodules", "lightning_modules")
#: These warn of the machine or of a server, and so of nothing that bears on a figure.
_INCIDENTAL = ("udlens_cli.", "callbacks.wandb_logger", "udlens.store.")

_listening: list["Heard"] = []


class Heard:
    """The warnings that are given while it is entered, each once. They are shown as ever."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def __enter__(self) -> Self:
        _listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _listening.remove(self)


def _noting(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record = _usual(*args, **kwargs)
    for heard in _listening:
        name = record.name or ""
        ours = name.partition(".")[0] in PACKAGES and not name.startswith(_INCIDENTAL)
        if ours and record.levelno >= logging.WARNING and record.getMessage() not in heard.warnings:
            heard.warnings.append(record.getMessage())
    return record


# A handler would not do: once a logger has one, Python stops printing its warnings by itself.
_usual = logging.getLogRecordFactory()
logging.setLogRecordFactory(_noting)
