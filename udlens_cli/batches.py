"""Many runs under one folder, each in a process of its own, so that a stopped batch can go on."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write, locked, read_json, runs_dir, write_json
from udlens.results import Run, read_results
from udlens.storage.runs import Row, RunFolder, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


class Batch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._tables: dict[str, Sequence[Row]] = {}
        self._latest: RunFolder | None = None

    @classmethod
    @contextmanager
    def at(cls, folder: Path | None, command: str, asked: Mapping[str, Any]) -> Iterator["Batch"]:
        """`asked` is all that must stay the same for finished runs to be kept."""
        folder = folder.expanduser() if folder else RunFolder.new(runs_dir(), command).path
        record = folder / f"{command}.json"
        if folder.is_dir() and any(folder.iterdir()) and not record.exists():
            raise UdlensError(f"{folder} holds something else; choose another --run_dir")
        with locked(folder):
            begun = any(RunFolder(f.parent).info.get("finished") for f in folder.rglob("run.json"))
            if begun and (before := read_json(record)) != asked:
                key = next(key for key in asked if before.get(key) != asked[key])
                raise UdlensError(
                    f"{folder} was begun with other {key}, {before.get(key)}; repeat those, or "
                    "choose another --run_dir"
                )
            write_json(record, asked)
            yield (batch := cls(folder))
            if batch._latest:
                from callbacks.wandb_logger import send_joined

                send_joined(folder, command, batch._latest, batch._tables)
        print(f"Results are in {folder}")

    def run(self, name: str, arguments: Sequence[str], **environment: str) -> Run:
        """Run `udlens` with these arguments in a subfolder, unless that has been done."""
        folder = self.folder / name
        if not RunFolder(folder).info.get("finished"):
            shutil.rmtree(folder, ignore_errors=True)
            command = [*arguments, f"--run_dir={folder}"]
            log.info("udlens %s", shlex.join(command))
            status = subprocess.call(
                [sys.executable, "-P", "-m", "udlens_cli", *command],
                env=os.environ | environment,
                stdout=subprocess.DEVNULL,
            )
            if status:
                raise UdlensError(
                    f"{name} failed, as it says above. The runs before it are kept: give the same "
                    f"command with --run_dir {shlex.quote(str(self.folder))} to go on"
                )
        self._latest = RunFolder(folder)
        return read_results([folder], correct=False).runs[0]

    def keep(
        self, name: str, rows: Sequence[Row], draw: Callable[[Sequence[Row]], "Figure"]
    ) -> None:
        """Write a table and its figure. W&B gets them when the batch ends."""
        if rows:
            self._tables[name] = rows
            write_table(self.folder / "tables" / f"{name}.csv", rows)
            with atomic_write(self.folder / "figures" / f"{name}.png") as file:
                draw(rows).savefig(file, format="png")
