"""Run folders as results: a `Run` for each set of weights, and what each logged key means."""

from udlens._util.measure import Measure
from udlens.results.collection import Results, read_results
from udlens.results.measures import measure
from udlens.results.run import Run
from udlens.results.table import load_runs, tidy_rows

__all__ = ["Measure", "Results", "Run", "load_runs", "measure", "read_results", "tidy_rows"]
