"""Figures of results, for notebooks and for the files of a run folder.

Each function returns a matplotlib figure, and none of them touches pyplot or a global style. To
make a figure of your own, describe it with `chart` and draw it with `plotting`.
"""

__all__ = ["chart", "hierarchy", "information", "lens", "maps", "plotting", "probes", "units"]
