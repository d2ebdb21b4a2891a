"""The tree of tags that annealing grew."""

from typing import Any

from matplotlib.figure import Figure

from udlens.figures.style import GREY, canvas, literal, upos_colour

#: Across the figure, from 0 to 1: where the leaves end, and where each column of text begins.
_LEAVES = 0.26
_COLUMNS = {"path": 0.275, "words": 0.375, "UPOS": 0.425, "relation": 0.525, "typical words": 0.665}


def leaves(node: dict[str, Any]) -> list[dict[str, Any]]:
    return [leaf for child in node["children"] for leaf in leaves(child)] or [node]


def _top(shares: dict[str, float]) -> str:
    return "".join(f"{label} {share:.0%}" for label, share in list(shares.items())[:1])


def hierarchy_figure(tree: dict[str, Any]) -> Figure:
    """Draw the `tables/hierarchy.json` of an annealed run, to see what its tags stand for.

    It is a dendrogram with each split's beta. A leaf has its path, share, UPOS, relation and words.
    """
    final = leaves(tree)
    depth = max(1, *(len(leaf["path"]) for leaf in final))
    figure, (axis,) = canvas(size=(10.5, 0.5 + 0.2 * len(final)))
    rows = iter(range(len(final)))

    def draw(node: dict[str, Any]) -> tuple[float, float]:
        if not node["children"]:
            row = next(rows)
            colour = upos_colour(next(iter(node["upos"]), ""))
            axis.plot(_LEAVES, row, "o", markersize=5, color=colour, zorder=3)
            cells = (
                node["path"] or "all",
                f"{node['share']:.1%}",
                _top(node["upos"]),
                _top(node["relations"]),
                "  ".join(node["words"][:6]) or "(no dev word)",
            )
            for x, cell in zip(_COLUMNS.values(), cells, strict=True):
                text, properties = literal(cell, 52 if x > 0.6 else 19)
                axis.text(x, row, text, va="center", fontsize=8, clip_on=True, **properties)
            return _LEAVES, row
        x = 0.03 + 0.23 * len(node["path"]) / depth
        (left, top), (right, bottom) = (draw(child) for child in node["children"])
        axis.plot([left, x, x, right], [top, top, bottom, bottom], color=GREY, linewidth=0.9)
        middle = (top + bottom) / 2
        axis.text(x - 0.002, middle, f"{node['beta']:.2g}", ha="right", va="bottom", fontsize=6)
        return x, middle

    draw(tree)
    for heading, x in ({"splits, with their beta": 0.0} | _COLUMNS).items():
        axis.text(x, -1.1, heading, va="center", fontsize=8, fontweight="bold")
    axis.set(xlim=(0, 1), ylim=(len(final) - 0.4, -1.7))
    axis.axis("off")
    return figure
