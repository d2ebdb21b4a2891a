"""Many runs under one folder, each in a process of its own, so that a stopped batch can go on."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from udlens._util.errors import UdlensError
from udlens._util.files import atomic_write, locked, read_json, runs_dir, write_json
from udlens._util.tables import Row
from udlens._util.version import __version__
from udlens.results import Run, read_results
from udlens.results.across import MADE_FROM
from udlens.storage.provenance import provenance
from udlens.storage.runs import RunFolder, finished_runs, write_table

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
    def at(
        cls, folder: Path | None, command: str, asked: Mapping[str, Any], **noted: Any
    ) -> Iterator["Batch"]:
        """`asked` is all that must stay the same for it to go on. `noted` is only recorded."""
        named = folder.expanduser() if folder else runs_dir()
        made = [path for path in (named, *named.parents) if not path.exists()]
        if not folder:
            made.insert(0, named := RunFolder.new(named, command).path)
        batch, record = cls(named), named / f"{command}.json"
        batch._check(record, asked)
        try:
            with locked(named):
                with batch._recorded(record, {**asked, **noted, **provenance()}):
                    yield batch
                if batch._latest:
                    from callbacks.wandb_logger import send_joined

                    send_joined(named, command, batch._latest, batch._tables)
        except UdlensError:
            for path in made:
                with suppress(OSError):  # it holds runs
                    path.rmdir()
            raise
        print(f"Results are in {named}")

    @property
    def _begun(self) -> bool:
        return any(finished_runs(self.folder))

    @property
    def _has_runs(self) -> bool:
        """Finished ones, or a stopped study."""
        return any(self.folder.rglob("run.json"))

    def _check(self, record: Path, asked: Mapping[str, Any]) -> None:
        before = read_json(record) if record.exists() else None
        if not (isinstance(before, dict) and before.keys() >= asked.keys()):
            if self.folder.is_file() or any(self.folder.glob("*")):
                raise UdlensError(f"{self.folder} holds something else; choose another --run_dir")
        elif self._begun and (changed := [key for key in asked if before[key] != asked[key]]):
            raise UdlensError(
                f"{self.folder} was begun with other {changed[0]}, {before[changed[0]]}; repeat "
                "those, or choose another --run_dir"
            )

    @contextmanager
    def _recorded(self, record: Path, content: Mapping[str, Any]) -> Iterator[None]:
        """A new batch that is refused before it has a result leaves no file."""
        new = not record.exists()
        write_json(record, content)
        try:
            yield
        except UdlensError:
            if new and not self._has_runs:
                record.unlink()
                (self.folder / ".lock").unlink(missing_ok=True)
            raise

    def run(
        self, name: str, arguments: Sequence[str], made_from: str | None = None, **environment: str
    ) -> Run:
        """Run `udlens` with these arguments in a subfolder, unless that has been done.

        `made_from` is a hash of what the run reads. A run that read something else is done again.
        """
        folder = self.folder / name
        earlier = RunFolder(folder)
        if not earlier.finished or earlier.info.get(MADE_FROM) != made_from:
            if earlier.finished:
                log.info("%s is not from today's model, data or udlens, and is replaced.", name)
            # A stopped study goes on from its finished jobs, unless what it reads has changed.
            note, asked = folder / ".asked.json", [[*arguments], made_from, __version__]
            if not (earlier.is_stopped_study and note.exists() and read_json(note) == asked):
                self.discard(name)
                write_json(note, asked)
            command = [*arguments, f"--run_dir={folder}"]
            log.info("udlens %s", shlex.join(command))
            if subprocess.call(
                [sys.executable, "-P", "-m", "udlens_cli", *command],
                env=os.environ | environment,
                stdout=subprocess.DEVNULL,
            ):
                if not RunFolder(folder).is_stopped_study:
                    self.discard(name)
                again = shlex.quote(str(self.folder))
                kept = (
                    f". What is done is kept: give the same command with --run_dir {again} to go on"
                )
                raise UdlensError(
                    f"{name} failed, as it says above{kept if self._has_runs else ''}"
                )
            note.unlink()
            if made_from:
                RunFolder(folder).update("info", {MADE_FROM: made_from})
        self._latest = RunFolder(folder)
        return read_results([folder], correct=False).runs[0]

    def discard(self, name: str) -> None:
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        if folder.parent != self.folder:
            with suppress(OSError):  # it holds another run
                folder.parent.rmdir()

    def keep(
        self, name: str, rows: Sequence[Row], draw: Callable[[Sequence[Row]], "Figure"]
    ) -> None:
        """Write a table and its figure. W&B gets them when the batch ends."""
        if rows:
            self._tables[name] = rows
            write_table(self.folder / "tables" / f"{name}.csv", rows)
            with atomic_write(self.folder / "figures" / f"{name}.png") as file:
                draw(rows).savefig(file, format="png")
