"""A run folder: its files, written by the reporter and read by reports and sweeps."""

import csv
import io
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from udlens._util.errors import UdlensError
from udlens._util.files import read_json, write_json, write_text
from udlens._util.safe_yaml import MAX_SIZE, parse_yaml
from udlens._util.tables import Row
from udlens._util.version import check_format
from udlens.storage.migrations.configs import migrate_config
from udlens.studies import STUDIES

AT_LAYER = " layer "
#: The key under which `run.json` counts the rows of each table that the run wrote.
FILES = "files"
#: The key under which it lists the warnings that the run was given about its data and its model.
WARNINGS = "warnings"
_KEY_PREFIXES = {"pdi": "pdi/", "probes": "probe/", "transfer": "transfer/"}
_FORMULA_STARTS = ("=", "+", "-", "@")
_OWN_FILES = ("run.json", "config.yaml", "summary.json", "metrics.csv", "best.ckpt", "last.ckpt")


@dataclass
class RunFolder:
    path: Path

    @classmethod
    def new(cls, parent: Path, name: str) -> "RunFolder":
        """Create a folder that no other run has, even one that starts in the same second."""
        stem = time.strftime("%Y%m%d-%H%M%S-") + "".join(c if c.isalnum() else "-" for c in name)
        number = 1
        while True:
            path = parent / (stem if number == 1 else f"{stem}-{number}")
            try:
                path.mkdir(parents=True)
                return cls(path)
            except FileExistsError:
                number += 1

    @property
    def best(self) -> Path:
        return self.path / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def is_stopped_study(self) -> bool:
        """Whether it holds a run that trains nothing, and that can go on from its finished jobs."""
        entry = STUDIES.get(self.info.get("task", "")) if self.last.exists() else None
        return bool(entry and entry.study)

    @property
    def occupied(self) -> bool:
        return any((self.path / name).exists() for name in _OWN_FILES)

    @cached_property
    def info(self) -> dict[str, Any]:
        """`run.json`: which run this is, on what data, and whether it has finished."""
        info = self._read("run.json", {})
        check_format(info.get("format_version", 0), self.path)
        return info

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self._read("summary.json", {})

    @cached_property
    def config(self) -> dict[str, Any]:
        return migrate_config(read_yaml(self.path / "config.yaml"))

    @property
    def finished(self) -> bool:
        return bool(self.info.get("finished"))

    @property
    def warnings(self) -> list[str]:
        return [str(warning) for warning in self.info.get(WARNINGS) or ()]

    @property
    def files(self) -> dict[str, int]:
        """What it must hold once it has finished, so that an interrupted copy is noticed.

        Each file's path in the folder has the number of rows that were written, or 0 for JSON.
        """
        if not self.finished:
            return {}
        recorded = (self.info.get(FILES) or {}).items()
        return {"summary.json": 0} | {file: n for file, n in recorded if isinstance(n, int)}

    def document(self, name: str) -> Any:
        return self._read(f"tables/{name}.json", None)

    def table(self, name: str) -> list[dict[str, str]]:
        """The rows of a CSV file under the folder, or none if it is missing."""
        if not (self.path / name).exists():
            return []
        with (self.path / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def _read(self, name: str, default: Any) -> Any:
        return read_json(self.path / name) if (self.path / name).exists() else default

    def update(self, name: str, values: Row) -> None:
        """Add to `info` or `summary`, in memory and on disk."""
        current = getattr(self, name)
        current.update(values)
        write_json(self.path / ("run.json" if name == "info" else "summary.json"), current)


def finished_runs(folder: Path) -> Iterator[RunFolder]:
    """At any depth. Another tool's `run.json` has no `config.yaml` beside it."""
    runs = (RunFolder(file.parent) for file in folder.rglob("run.json"))
    return (run for run in runs if (run.path / "config.yaml").exists() and run.finished)


def read_yaml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = parse_yaml(file.read(MAX_SIZE + 1), str(path))
    if not isinstance(content, dict):
        raise UdlensError(f"{path} must be a YAML mapping of options")
    return content


def at_layer(name: str, layer: int) -> str:
    """What a table with a column for each layer calls one of them."""
    return f"{name}{AT_LAYER}{layer}"


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted option names, with each tuple as a list, as in YAML."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = list(value) if isinstance(value, tuple) else value
    return flat


def with_analyses(config: Row, later: Row) -> dict[str, Any]:
    """A run's settings, once a later evaluation has replaced the figures of some analyses."""
    return config | {k: v for k, v in later.items() if isinstance(v, dict) and v.get("enabled")}


def without_replaced(summary: Row, later: Row) -> dict[str, Any]:
    """Drop all figures of the analyses that a later config runs again: it may give fewer."""
    again = tuple(p for name, p in _KEY_PREFIXES.items() if later.get(name, {}).get("enabled"))
    return {key: value for key, value in summary.items() if not key.startswith(again)}


def columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def write_table(path: Path, rows: Sequence[Row]) -> None:
    write_text(path, table_text(rows))


def _guarded(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value[:1] in _FORMULA_STARTS:
        return "'" + value
    return "" if isinstance(value, float) and math.isnan(value) else value


def csv_lines(lines: Iterable[Iterable[Any]], separator: str = ",") -> str:
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(
        map(_guarded, line) for line in lines
    )
    return text.getvalue()


def csv_field(value: Any) -> str:
    """One cell as `table_text` writes it."""
    return csv_lines([[value, ""]]).removesuffix(",\n")


def table_text(rows: Sequence[Row]) -> str:
    columns = columns_of(rows)
    return csv_lines([columns, *(map(row.get, columns) for row in rows)])


def unguarded(text: str) -> str:
    """A cell of `table_text` as the text that it stands for."""
    return text[1:] if text[:1] == "'" and text[1:2] in _FORMULA_STARTS else text
