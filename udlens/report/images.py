"""The pictures of a block as files, each with all that a reader needs who has nothing else."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from udlens.figures.chart import Chart
from udlens.figures.vector import captioned, chart_svg
from udlens.report.blocks import Block, Drawing, Explorer, Figure, Table, definitions
from udlens.report.terms import explained, jargon_in


@dataclass
class Image:
    #: What its file is named after.
    name: str
    title: str
    credit: str
    #: Its caption, and then each term that needs explaining.
    paragraphs: list[str]
    #: Draws it as SVG, with none of those.
    draw: Callable[[], str]

    def svg(self) -> str:
        return captioned(self.draw(), self.title, [self.credit, *self.paragraphs])


def images(block: Block) -> list[Image]:
    if isinstance(block, Table):
        return []
    if isinstance(block, Figure):
        return [_of_chart(block, chart) for chart in block.charts]
    title, credit = block.full_title, block.credit_for()
    if isinstance(block, Explorer):
        title, paragraphs = block.chart.title, _paragraphs(block.about, credit, {})
        return [Image(title, title, credit, paragraphs, partial(chart_svg, block.chart))]
    draw = (lambda: block.svg) if isinstance(block, Drawing) else block.draw
    paragraphs = _paragraphs(block.caption, f"{title} {credit}", {})
    return [Image(block.title, title, credit, paragraphs, draw)]


def _paragraphs(caption: str, labels: str, measures: Mapping[str, str]) -> list[str]:
    terms = explained(
        jargon_in(f"{labels} {caption} {' '.join(measures.values())}"), dict(measures)
    )
    return [caption, *(f"{term}: {meaning}" for term, meaning in terms.items())]


def _of_chart(figure: Figure, chart: Chart) -> Image:
    runs = [run for own in chart.series for point in own.points for run in point.runs or own.runs]
    runs += [run for level in chart.levels for run in figure.levels_from.get(level, ())]
    first, *parts = re.split("[:,] ", figure.full_title)
    whole = ", ".join([first, *(part for part in parts if part not in chart.title)])
    title = f"{whole}: {chart.title}"
    axes = [axis for axis in (chart.colour, chart.y, chart.x) if axis]
    labels = [title, *(style.name for style in chart.styles)]
    labels += [text for axis in axes for text in (axis.measure.axis, *axis.names)]
    credit, measures = figure.credit_for(runs), definitions(axis.measure for axis in axes)
    paragraphs = _paragraphs(figure.caption_of([chart]), " ".join([*labels, credit]), measures)
    name = f"{figure.title}: {chart.title}"
    return Image(name, title, credit, paragraphs, partial(chart_svg, chart))
