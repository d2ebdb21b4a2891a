"""The report as one HTML file, which stays small and opens fast however many runs it holds.

Only the first pane of each section is laid out at once. The others travel compressed, and the
browser unpacks one when it is chosen.
"""

import base64
import gzip
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from udlens._util.version import __version__
from udlens.figures.vector import javascript, printable, to_pdf
from udlens.figures.vega import specification
from udlens.report import latex
from udlens.report.blocks import Block, Figure, Pane, Section, Table, TagTree, definitions
from udlens.report.each_run import EACH_RUN
from udlens.report.export import Names, csv_text, images
from udlens.report.opening import cautions, findings
from udlens.results import Results
from udlens.results.comparison import contrasts, data_names

#: A chart's PDF takes about 0.2 s and 20 kB, and a map's more. Comparisons get theirs first.
PDF_BYTES = 2_000_000
#: The most that all panes may weigh together, once packed.
PANE_BYTES = 8_000_000


class _Page:
    def __init__(self, sections: Sequence[Section], results: Results) -> None:
        self.sections, self.results = sections, results
        self.pdf_bytes_left, self.pane_bytes_left = PDF_BYTES, PANE_BYTES
        self.data_names = data_names(results.runs)
        names = Names()
        self.anchors = {section.title: names(section.title) for section in sections}
        self.links = {run.name: names(f"run {run.name}") for run in results.runs}
        self.pane_ids = {
            id(pane): self.links[pane.name]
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
            "links": self.links,
            "definitions": definitions,
            "specification": specification,
            "kind": lambda block: type(block).__name__,
        }

    def downloads(self, block: Block, names: Names) -> list[dict[str, str]]:
        """For each table or image of a block, its file's name and contents by format."""
        if isinstance(block, Table):
            return [
                {"name": names(block.title), "csv": csv_text(block), "tex": latex.tabular(block)}
            ]
        files = []
        for title, draw in images(block):
            files.append({"name": names(title)})
            if self.pdf_bytes_left > 0:
                svg = draw()
                files[-1]["pdf"] = base64.b64encode(to_pdf(svg)).decode()
                self.pdf_bytes_left -= len(files[-1]["pdf"])
                files[-1] |= {"svg": svg} if isinstance(block, TagTree) else {}
        return files

    def blocks(self, blocks: Sequence[Block], names: Names) -> Markup:
        template = self.environment.get_template("blocks.html")
        return Markup(
            template.render(blocks=blocks, downloads=partial(self.downloads, names=names))
        )

    def pane(self, pane: Pane, first: bool) -> dict[str, Any]:
        """Its HTML, packed unless it is the first, or neither once the page is full."""
        if first:
            return {"html": self.blocks(pane.blocks, Names())}
        if self.pane_bytes_left <= 0:
            return {}
        html = printable(self.blocks(pane.blocks, Names()))
        packed = base64.b64encode(gzip.compress(html.encode(), mtime=0)).decode()
        self.pane_bytes_left -= len(packed)
        return {"packed": packed}

    def related(self, run: str | None) -> dict[str, str]:
        """The anchors of the other panes that describe a run."""
        return {
            section.title: self.pane_ids[id(pane)]
            for section in self.sections
            for pane in section.panes
            if pane.run == run and section.title != EACH_RUN
        }

    def labels(self) -> dict[str, str]:
        """What sets each run apart, to stand beside its folder's name."""
        labels = {}
        for run, settings in contrasts(self.results.runs).items():
            parts = run.method, self.data_names[run.data] * (len(self.data_names) > 1), settings
            labels[run.name] = ", ".join(part for part in parts if part not in ("", run.name))
        return labels

    def render(self) -> str:
        top = Names()
        bodies = [self.blocks(section.blocks, top) for section in self.sections]
        # Round by round, so that no section is left with nothing when the page fills up.
        turns = sorted(
            ((turn, pane) for section in self.sections for turn, pane in enumerate(section.panes)),
            key=lambda pair: pair[0],
        )
        panes = {
            id(pane): {"id": self.pane_ids[id(pane)], **self.pane(pane, turn == 0)}
            for turn, pane in turns
        }
        blocks = [block for section in self.sections for block in section.blocks]
        blocks += [block for _, pane in turns for block in pane.blocks]
        measures = [
            m for block in blocks if isinstance(block, Table | Figure) for m in block.measures
        ]
        first, *others = self.data_names.values()
        treebank = "" if others else first
        page = self.environment.get_template("page.html").render(
            sections=list(zip(self.sections, bodies, strict=True)),
            anchors=self.anchors,
            content=lambda pane: panes[id(pane)],
            related=self.related,
            each_run=EACH_RUN,
            runs=self.results.runs,
            labels=self.labels(),
            treebank=treebank,
            findings=findings(self.sections, treebank),
            notices=[*cautions(self.results.runs), *self.results.notices],
            glossary=definitions(measures),
            version=__version__,
        )
        head, _, tail = printable(page).rpartition("/* vega */")
        return head + javascript() + tail


def render(sections: Sequence[Section], results: Results) -> str:
    return _Page(sections, results).render()
