"""Which sections a report has, in what order, and where it is written."""

import logging
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from udlens._util.errors import UdlensError
from udlens.report.detail import Detail
from udlens.results import Run, read_results
from udlens.storage.outputs import PAGE, check_output, open_output
from udlens.studies import STUDIES

if TYPE_CHECKING:
    from udlens.report.blocks import Section

log = logging.getLogger(__name__)


def sections(runs: Sequence[Run], detail: Detail | None = None) -> list["Section"]:
    """The views that these runs support. The first one's first block is the main figure."""
    from udlens.report import (
        batches,
        characters,
        compression,
        differences,
        each_run,
        inspection,
        maps,
        methods,
        overview,
        targets,
        units,
    )
    from udlens.report.blocks import Figure
    from udlens.report.sources import sources_of

    detail = detail or Detail()
    found = [
        compression.compression_section(runs),
        *(resolve_name(entry.section)(runs, detail) for entry in STUDIES.values()),
        differences.differences_section(runs),
        batches.series_section(runs),
        batches.matrix_section(runs),
        targets.targets_section(runs),
        overview.runs_section(runs),
        methods.methods_section(runs),
        characters.character_section(runs),
        overview.curves_section(runs),
        maps.maps_section(runs, detail),
        units.explorer_section(runs, detail),
        inspection.tag_tree_section(runs),
        inspection.dictionary_section(runs),
        inspection.errors_section(runs, detail),
        each_run.each_run_section(runs, detail),
    ]
    found = [section for section in found if section.blocks or section.panes]
    sources = sources_of(runs)
    for section in found:
        section.name_sources(sources)
    leads = [s for s in found if isinstance(s.every_block[0], Figure)]
    return sorted(found, key=lambda section: not (leads and section is leads[0]))


def write_report(
    folders: Sequence[str | Path], output: str | Path, export: str | Path | None = None
) -> None:
    """Compare the runs under some folders on one HTML page, which needs no server or network.

    Args:
        folders: Searched for runs at any depth.
        output: The page's file.
        export: A folder to get every table as CSV and LaTeX, and every figure as PDF and SVG.
    """
    output, export = Path(output), Path(export) if export else None
    kind, packing = mimetypes.guess_type(output.name)
    if packing or (kind and "html" not in kind):
        raise UdlensError(
            f"--output {output} would hold HTML under another format's name; give a name that "
            "ends in .html, and use --export FOLDER for PDF, SVG, LaTeX and CSV"
        )
    check_output(output, PAGE)
    from udlens.report import export as exporting
    from udlens.report.page import Page

    if export:
        exporting.check_destination(export)
    results = read_results(folders)
    detail = Detail.for_page(len(results.runs))
    whole = shown = sections(results.runs, detail)
    if export:
        whole = shown if detail == Detail() else sections(results.runs)
        exporting.check_destination(export, whole)
    with open_output(output, PAGE) as file:
        file.write(Page(shown, results).render().encode())
    for notice in results.notices:
        log.warning("%s", notice)
    if export:
        exporting.export(whole, results.runs, export)
