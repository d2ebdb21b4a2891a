"""One self-contained page that compares runs, as `udlens report` writes it."""

from udlens.report.writing import write_report

__all__ = ["write_report"]
