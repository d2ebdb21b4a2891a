"""The report command, and the page put together."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from udlens import UdlensError, __version__
from udlens.files import write_text
from udlens.runs import find_runs
from udlens_cli.main import Parser
from udlens_cli.report.collection import Run, collect

if TYPE_CHECKING:
    from udlens_cli.report.blocks import Section


def report(arguments: list[str]) -> None:
    parser = Parser("report")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="searched for runs at any depth"
    )
    parser.add_argument("--output", type=Path, default=Path("report.html"), metavar="FILE")
    options = parser.parse_intermixed_args(arguments)
    write_report(options.folders, options.output)
    print(options.output)


def sections(runs: Sequence[Run]) -> list["Section"]:
    from udlens_cli.report.characters import character_section
    from udlens_cli.report.compression import compression_section
    from udlens_cli.report.methods import methods_section
    from udlens_cli.report.overview import curves_section, runs_section

    views = (runs_section, character_section, methods_section, compression_section, curves_section)
    return [section for view in views if (section := view(runs)).blocks]


def write_report(folders: Sequence[Path], output: Path) -> None:
    found = find_runs(folders)
    if not found:
        raise UdlensError(
            f"there is no run under {', '.join(map(str, folders))}; "
            "give folders that udlens fit wrote"
        )
    import jinja2

    from udlens_cli.report.blocks import Image

    runs = collect(found)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "page"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    images = [
        [Image.of(name, path.read_bytes()) for name, path in run.figures().items()] for run in runs
    ]
    page = environment.get_template("page.html").render(
        sections=sections(runs), runs=runs, images=images, version=__version__
    )
    write_text(output, page)
