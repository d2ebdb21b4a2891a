"""`udlens report`: one self-contained page that compares runs."""

from pathlib import Path

from udlens.report import write_report
from udlens_cli.main import Parser


def report(arguments: list[str]) -> None:
    parser = Parser("report")
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="searched for runs at any depth"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="the page (default: report.html)",
    )
    parser.add_argument(
        "--export",
        type=Path,
        metavar="FOLDER",
        help="also write every table as CSV and LaTeX, and every figure as PDF and SVG",
    )
    options = parser.parse_intermixed_args(arguments)
    write_report(options.folders, options.output, options.export)
    print(options.output)
    if options.export:
        print(options.export)
