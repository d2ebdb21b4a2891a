"""SVG and PDF files, and the JavaScript that draws the same charts in a page.

All three come from vl-convert, which carries Vega and needs neither a browser nor the network.
"""

import base64
import io
import re
import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import matplotlib
import vl_convert
from matplotlib.figure import Figure
from PIL import Image

from udlens._util.errors import UdlensError
from udlens._util.files import cache_dir, cached_bytes
from udlens.figures.chart import Chart
from udlens.figures.style import literal
from udlens.figures.vega import FONTS, specification

SVG = "http://www.w3.org/2000/svg"
FONT_FOLDER = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
#: Latin, Greek, Cyrillic and punctuation, whose letters need no shaping.
_SIMPLE_LETTERS = [*range(0x20, 0x180), *range(0x384, 0x460), *range(0x2013, 0x2027), 0x2212]
#: In kB, as ulimit counts.
_ADDRESS_SPACE = 80_000_000
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
ElementTree.register_namespace("", SVG)
ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")


def printable(text: str) -> str:
    """Without the control characters that no SVG file may hold."""
    return _NOT_XML.sub("\ufffd", text)


def _require_address_space(task: str, cure: str) -> None:
    """Vega runs in V8, which reserves 64 GB of addresses, and aborts the process if it cannot."""
    if sys.platform != "linux":
        return
    import resource

    if 0 < (limit := resource.getrlimit(resource.RLIMIT_AS)[0] // 1024) < _ADDRESS_SPACE:
        raise UdlensError(
            f"ulimit -v is {limit}, and {task} needs {_ADDRESS_SPACE}, though it uses little "
            f"memory; raise that limit, or {cure}"
        )


def chart_svg(chart: Chart) -> str:
    _require_address_space("exporting charts", "download them with the page's buttons")
    return printable(vl_convert.vegalite_to_svg(specification(chart), allowed_base_urls=[]))


def figure_svg(figure: Figure) -> str:
    """A matplotlib figure, with its text kept as text."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        unsaid = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawn := io.StringIO(), format="svg", metadata=unsaid)
    return ElementTree.tostring(ElementTree.fromstring(drawn.getvalue()), "unicode")


def _wrapped(text: str, ems: float) -> list[str]:
    """By the widths of DejaVu Sans, which is wider than the fonts that may take its place."""
    glyphs, lines = page_font()["glyphs"], [""]
    for word in re.findall(r" ?(?:\S{1,30}(?!\S)|\S{0,24}[-+/_]|\S{25})", " ".join(text.split())):
        if sum(glyphs.get(letter, (0, 1000))[1] for letter in lines[-1] + word) > 1020 * ems:
            lines.append("")
        lines[-1] = (lines[-1] + word).lstrip()
    return lines


def captioned(svg: str, title: str, paragraphs: Sequence[str]) -> str:
    """Between its title and its caption, so that it can be understood alone.

    `files.js` does the same for the report's downloads.
    """
    drawing = ElementTree.fromstring(svg)
    unit = "pt" if drawing.attrib["width"].endswith("pt") else ""
    width, height = (float(drawing.attrib[side].removesuffix(unit)) for side in ("width", "height"))
    size = min(11, width / 36) if unit else 11
    width = max(width, 36 * size)

    def lines(text: str, size: float) -> list[str]:
        return _wrapped(printable(text), min(70, width / size))

    above, step, bottom = lines(title, 1.25 * size), 1.3 * size, height
    top = -step * (1.2 * len(above) + 0.8)
    texts = ElementTree.SubElement(drawing, f"{{{SVG}}}g", {"font-family": FONTS, "fill": "#222"})
    placed = [(line, 1.25 * size, top + 1.2 * step * n) for n, line in enumerate(above, 1)]
    for paragraph in filter(None, paragraphs):
        bottom += 0.4 * step
        placed += [(line, size, bottom := bottom + step) for line in lines(paragraph, size)]
    bottom += 0.6 * step
    for line, points, y in placed:
        place = {"x": "4", "y": f"{y:.1f}", "font-size": f"{points:.1f}"}
        ElementTree.SubElement(texts, f"{{{SVG}}}text", place).text = line
    paper = f"M0 {top:.0f}H{width:.0f}V{bottom:.0f}H0Z"
    drawing.insert(0, ElementTree.Element(f"{{{SVG}}}path", d=paper, fill="#fff"))
    drawing.attrib |= {"width": f"{width:.0f}{unit}", "height": f"{bottom - top:.0f}{unit}"}
    drawing.set("viewBox", f"0 {top:.0f} {width:.0f} {bottom - top:.0f}")
    return ElementTree.tostring(drawing, "unicode")


def picture_svg(png: bytes) -> str:
    width, height = Image.open(io.BytesIO(png)).size
    size = f'width="{width}" height="{height}"'
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<svg xmlns="{SVG}" {size}><image {size} href="{source}"/></svg>'


def to_pdf(svg: str) -> bytes:
    """With TrueType fonts embedded. A character that no font has is spelled by its name."""
    _register_fonts()
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        if element.text and not element.text.isascii():
            element.text = literal(element.text, None)[0]
    return vl_convert.svg_to_pdf(ElementTree.tostring(root, "unicode"))


@cache
def _register_fonts() -> None:
    """`literal` counts on matplotlib's own fonts too."""
    vl_convert.register_font_directory(str(FONT_FOLDER))


@cache
def page_font() -> dict[str, Any]:
    """What a page embeds in the PDFs that it makes: a font, and each letter's glyph and width."""
    from fontTools import subset, ttLib

    font = ttLib.TTFont(FONT_FOLDER / "DejaVuSans.ttf", recalcTimestamp=False)
    options = subset.Options(hinting=False, drop_tables=["GSUB", "GPOS", "GDEF", "MATH", "FFTM"])
    cutter = subset.Subsetter(options)
    cutter.populate(unicodes=_SIMPLE_LETTERS)
    cutter.subset(font)
    font.save(file := io.BytesIO())
    glyphs = {
        chr(code): [font.getGlyphID(name), 1000 * font["hmtx"][name][0] // font["head"].unitsPerEm]
        for code, name in font.getBestCmap().items()
    }
    return {"file": base64.b64encode(file.getvalue()).decode(), "glyphs": glyphs}


@cache
def javascript() -> str:
    """Vega, Vega-Lite and Vega-Embed in one script. Bundling takes seconds, so it is cached."""

    def bundle() -> bytes:
        cure = "run udlens report once where there is none: its cache then serves under any limit"
        _require_address_space("preparing the page's charts", cure)
        return vl_convert.javascript_bundle().encode()  # type: ignore[call-arg]

    file = cache_dir() / "charts" / version("vl-convert-python") / "vega.js"
    return cached_bytes(file, bundle).decode()
