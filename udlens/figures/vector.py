"""SVG and PDF files, and the JavaScript that draws the same charts in a page.

All three come from vl-convert, which carries Vega and needs neither a browser nor the network.
"""

import base64
import io
import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import vl_convert
from matplotlib.figure import Figure
from PIL import Image

from udlens._util.files import cache_dir, fill_once, is_writable
from udlens.figures.chart import Chart
from udlens.figures.style import literal
from udlens.figures.vega import specification

SVG = "http://www.w3.org/2000/svg"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
ElementTree.register_namespace("", SVG)
ElementTree.register_namespace("xlink", "http://www.w3.org/1999/xlink")


def printable(text: str) -> str:
    """Without the control characters that no SVG file may hold."""
    return _NOT_XML.sub("\ufffd", text)


def chart_svg(chart: Chart) -> str:
    return printable(vl_convert.vegalite_to_svg(specification(chart), allowed_base_urls=[]))


def figure_svg(figure: Figure) -> str:
    """A matplotlib figure, with its text kept as text."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawn := io.StringIO(), format="svg", metadata={"Date": None})
    return ElementTree.tostring(ElementTree.fromstring(drawn.getvalue()), "unicode")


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
    vl_convert.register_font_directory(str(Path(matplotlib.get_data_path()) / "fonts" / "ttf"))


@cache
def javascript() -> str:
    """Vega, Vega-Lite and Vega-Embed in one script. Bundling takes seconds, so it is cached."""
    bundle: Callable[..., str] = vl_convert.javascript_bundle  # its stub lacks the defaults

    def fill(folder: Path) -> None:
        (folder / "vega.js").write_text(bundle(), encoding="utf-8")

    home = cache_dir() / "charts" / version("vl-convert-python")
    if not home.is_dir() and not is_writable(home.parent):
        return bundle()
    folder = fill_once(home, fill, lambda folder: (folder / "vega.js").exists())
    return (folder / "vega.js").read_text(encoding="utf-8")
