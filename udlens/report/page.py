"""The report as one HTML file, which stays small and opens fast however many runs it holds.

Only the first pane of each section is laid out at once. The others travel compressed, and the
browser unpacks one when it is chosen.
"""

import base64
import gzip
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from udlens._util.direction import is_right_to_left
from udlens._util.version import __version__
from udlens.figures.vector import javascript, page_font, printable, to_pdf
from udlens.figures.vega import specification
from udlens.report import latex
from udlens.report.blocks import Block, Drawing, Figure, Pane, Section, Table, TagTree, definitions
from udlens.report.csv_tables import csv_columns
from udlens.report.each_run import EACH_RUN
from udlens.report.experiments import MINED, data_of, experiments, is_invented
from udlens.report.export import Names
from udlens.report.images import images
from udlens.report.opening import cautions, findings
from udlens.report.sources import HEADINGS, credit, sources_of
from udlens.report.terms import Glossary, explained
from udlens.results import Results
from udlens.results.across import model_names
from udlens.results.comparison import contrasts, data_names, repeats

#: The most for the PDFs that the page cannot make itself: those of tag trees and of pictures.
PDF_BYTES = 2_000_000
#: The most that all panes may weigh together, once packed.
PANE_BYTES = 8_000_000


class Page:
    def __init__(self, sections: Sequence[Section], results: Results) -> None:
        self.sections, self.results = sections, results
        self.pdf_bytes_left, self.pane_bytes_left = PDF_BYTES, PANE_BYTES
        self.data_names = data_names(results.runs)
        self.data = dict.fromkeys(name.removeprefix(MINED) for name in self.data_names.values())
        names = Names()
        self.anchors = {section.title: names(section.title) for section in sections}
        self.links = {run.name: names(f"run {run.name}") for run in results.runs}
        self.pane_ids = {
            pane: self.links[pane.name]
            if section.title == EACH_RUN
            else names(f"{section.title} {pane.name}")
            for section in sections
            for pane in section.panes
        }
        self.environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent / "assets"),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        compact = {"separators": (",", ":"), "ensure_ascii": False}
        self.environment.policies["json.dumps_kwargs"] = compact
        self.environment.globals |= {
            "runs": results.runs,
            "links": self.links,
            "is_right_to_left": is_right_to_left,
            "definitions": definitions,
            "specification": specification,
            "kind": lambda block: type(block).__name__,
        }

    def downloads(self, block: Block, names: Callable[[str], str]) -> list[dict[str, Any]]:
        """For each table or image of a block, its file's name and what the page makes it from."""
        runs: dict[str, Any] = {"runs": block.runs, "against": block.against}
        if isinstance(block, Table):
            tex = asdict(latex.layout(block))
            return [{"name": names(block.title), "csv": csv_columns(block), "tex": tex} | runs]
        runs["levels"] = block.levels_from if isinstance(block, Figure) else {}
        files = [
            {"name": names(own.name), "title": own.title, "paragraphs": own.paragraphs} | runs
            for own in images(block)
        ]
        if isinstance(block, TagTree) or (isinstance(block, Drawing) and "<image " in block.svg):
            files[0]["left_out"] = self.pdf_bytes_left <= 0
            if self.pdf_bytes_left > 0:
                svg = images(block)[0].svg()
                files[0]["pdf"] = base64.b64encode(to_pdf(svg)).decode()
                self.pdf_bytes_left -= len(files[0]["pdf"])
                if isinstance(block, TagTree):
                    files[0]["svg"] = svg
        return files

    def blocks(self, blocks: Sequence[Block], names: Callable[[str], str]) -> Markup:
        template = self.environment.get_template("blocks.html")
        return Markup(
            template.render(blocks=blocks, downloads=partial(self.downloads, names=names))
        )

    def pane(self, pane: Pane, first: bool) -> dict[str, Any]:
        """Its HTML, packed unless it is the first, or neither once the page is full."""
        if not first and self.pane_bytes_left <= 0:
            return {}
        names = Names()
        html = self.blocks(pane.blocks, lambda title: names(f"{pane.name} {title}"))
        if first:
            return {"html": html}
        packed = base64.b64encode(gzip.compress(printable(html).encode(), mtime=0)).decode()
        self.pane_bytes_left -= len(packed)
        return {"packed": packed}

    def related(self, run: str | None) -> dict[str, str]:
        """The anchor of each other section's first pane that describes a run."""
        return {
            section.title: self.pane_ids[pane]
            for section in self.sections
            for pane in reversed(section.panes)
            if run in pane.runs and section.title != EACH_RUN
        }

    def labels(self) -> dict[str, str]:
        """What sets each run apart, to stand beside its folder's name."""
        labels, models = {}, model_names(self.results.runs)
        for run, settings in contrasts(self.results.runs).items():
            what = models[run] if run.is_study or run.task == "lens" else run.method
            parts = what, self.data_names[run.data] if len(self.data) > 1 else "", settings
            labels[run.name] = ", ".join(part for part in parts if part not in ("", run.name))
        return labels

    def render(self) -> str:
        top = Names()
        bodies = [self.blocks(section.blocks, top) for section in self.sections]
        # Round by round, so that no section is left with nothing when the page fills up.
        panes = {
            pane: {"id": self.pane_ids[pane], **self.pane(pane, turn == 0)}
            for turn, own in enumerate(zip_longest(*(section.panes for section in self.sections)))
            for pane in filter(None, own)
        }
        blocks = [block for section in self.sections for block in section.every_block]
        measures = [
            m for block in blocks if isinstance(block, Table | Figure) for m in block.measures
        ]
        runs, glossary = self.results.runs, Glossary()
        first, *others = self.data
        sources = sources_of(runs)
        treebank = "" if others else first
        page = self.environment.get_template("page.html").render(
            sections=list(zip(self.sections, bodies, strict=True)),
            anchors=self.anchors,
            content=panes.get,
            related=self.related,
            each_run=EACH_RUN,
            labels=self.labels(),
            subject="an invented language" if treebank and is_invented(runs[0]) else treebank,
            data=" ".join(data_of(runs)),
            experiments=experiments(runs),
            findings=findings(self.sections, treebank),
            notices=[*cautions(runs), *self.results.notices],
            glossary=glossary,
            prose=_prose,
            with_measures=partial(explained, measures=definitions(measures)),
            repeats=[[run.name for run in same] for same in repeats(runs) if len(same) > 1],
            sources=sources,
            credit=lambda pane: credit([sources[name] for name in pane.runs], HEADINGS[:2]),
            latex=latex.STYLE,
            font=page_font(),
            version=__version__,
        )
        head, _, tail = printable(page).rpartition("/* vega */")
        return head + javascript() + tail


def _prose(section: Section) -> list[str]:
    """The words of a section, in which a term may stand for the first time."""
    blocks = [*section.blocks, *(block for pane in section.panes[:1] for block in pane.blocks)]
    legends = [style.name for b in blocks if isinstance(b, Figure) for style in b.legend]
    tables = [block for block in blocks if isinstance(block, Table) and not block.folded]
    headings = [column.name for table in tables for column in table.columns if not column.switch]
    captions = [f"{block.title} {block.caption}" for block in blocks]
    captions += [b.caption_of(b.charts) for b in blocks if isinstance(b, Figure)]
    return [section.intro, *captions, *legends, *headings]
