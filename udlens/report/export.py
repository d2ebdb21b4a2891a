"""Every table and figure as a file."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from udlens._util.files import atomic_write, write_text
from udlens.figures.vector import to_pdf
from udlens.report import latex
from udlens.report.blocks import Section, Table
from udlens.report.csv_tables import csv_text
from udlens.report.images import Image, images
from udlens.results import Run, tidy_rows
from udlens.storage.outputs import RUNS, check_folder_for, check_output, has_content
from udlens.storage.runs import write_table

#: In bytes. File systems allow 255, of which a number, a suffix and a temporary name take some.
_LONGEST_NAME = 200


@dataclass
class Names:
    """Gives each title a name that is safe for a file or a link, and that no other title has."""

    taken: set[str] = field(default_factory=set)

    def __call__(self, title: str) -> str:
        spelled = unicodedata.normalize("NFKD", title.replace("β", "beta")).lower()
        kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in spelled)
        plain = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", kept)  # Latin letters lose their accents
        whole = unicodedata.normalize("NFC", "-".join(plain.split())).encode() or b"item"
        if len(whole) > _LONGEST_NAME:  # its end is what tells a figure's charts apart
            whole = whole[: _LONGEST_NAME // 2] + b"--" + whole[-_LONGEST_NAME // 2 :]
        name = stem = whole.decode(errors="ignore")
        number = 1
        while name in self.taken:
            number += 1
            name = f"{stem}--{number}"
        self.taken.add(name)
        return name


def _placed(sections: Sequence[Section], folder: Path) -> dict[Path, Table | Image]:
    """Each table and each image, by the path of its files without their endings.

    Comparisons lie at the top, and what describes one run lies in a folder of its own.
    """
    homes, top = [], Names({"runs", "tables"})
    for section in sections:
        parent, panes = folder / Names()(section.title), Names()
        homes.append((folder, top, section.blocks))
        homes += [(parent / panes(pane.name), Names(), pane.blocks) for pane in section.panes]
    return {
        home / names(item.title if isinstance(item, Table) else item.name): item
        for home, names, blocks in homes
        for block in blocks
        for item in ([block] if isinstance(block, Table) else images(block))
    }


def check_destination(folder: Path, sections: Sequence[Section] = ()) -> None:
    """Files are replaced only in an earlier export, which is known by its table of runs."""
    if has_content(folder / "runs.csv"):
        check_output(folder / "runs.csv", RUNS)
        return
    files = [
        path.with_suffix(ending)
        for path, item in _placed(sections, Path()).items()
        for ending in ((".csv", ".tex") if isinstance(item, Table) else (".svg", ".pdf"))
    ]
    check_folder_for(folder, ["tables.tex", *files])


def export(sections: Sequence[Section], runs: Sequence[Run], folder: Path) -> None:
    write_table(folder / "runs.csv", tidy_rows(runs))
    comparisons: dict[str, Table] = {}
    for path, item in tqdm(_placed(sections, folder).items(), "Exporting", disable=None):
        if isinstance(item, Table):
            write_text(path.with_suffix(".csv"), csv_text(item))
            write_text(path.with_suffix(".tex"), latex.tabular(item))
            if path.parent == folder:
                comparisons[path.name] = item
        else:
            write_text(path.with_suffix(".svg"), svg := item.svg())
            with atomic_write(path.with_suffix(".pdf")) as file:
                file.write(to_pdf(svg))
    write_text(folder / "tables.tex", latex.document(comparisons))
