"""One model's layers, and its top units."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from udlens.figures.style import BLUE, GREY, ORANGE, canvas, literal, title
from udlens.treebank.targets import TREE

Rows = Sequence[Mapping[str, Any]]

_PANELS = {
    "score": "accuracy",
    "information": "usable information, nats a word",
    "beyond_word": "beyond the word, nats a word",
}
_SHOWN_UNITS = 12


def _by_target(rows: Rows) -> dict[str, list[Mapping[str, Any]]]:
    grouped: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        grouped.setdefault(row["target"], []).append(row)
    return grouped


def layers_figure(rows: Rows) -> Figure:
    """A row of panels for each target, with 95% intervals as bands."""
    targets = _by_target(rows)
    figure, axes = canvas(len(targets), len(_PANELS), size=(3.8, 2.9))
    panels = iter(axes)
    for target, own in targets.items():
        columns = {name: [row[name] for row in own] for name in own[0]}
        layers = columns["layer"]
        for name, label in _PANELS.items():
            axis = next(panels)
            low, high = columns[f"{name}_low"], columns[f"{name}_high"]
            axis.fill_between(layers, low, high, color=BLUE, alpha=0.25, linewidth=0)
            axis.plot(layers, columns[name], "o-", color=BLUE, markersize=3, label="the layer")
            if control := columns.get(f"control_{name}"):
                axis.plot(layers, control, "s-", color=ORANGE, markersize=3, label="random weights")
            axis.set(xlabel="layer", ylabel="LAS" if (name, target) == ("score", TREE) else label)
            axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            title(axis, target)
            if name == "score":
                axis.axhline(own[0]["word_score"], color=GREY, linestyle=":", label="word alone")
                axis.yaxis.set_major_formatter(PercentFormatter(1))
            else:
                axis.set_ylim(0, max(1.05 * axis.get_ylim()[1], 0.01))
    axes[0].legend(frameon=False, fontsize=8)
    return figure


def top_units_figure(rows: Rows) -> Figure:
    """Each target's top units at their best layers, with their words. `rows` is best first."""
    targets = _by_target(rows)
    figure, axes = canvas(len(targets), 1, size=(9.5, 3.6))
    for axis, (target, own) in zip(axes, targets.items(), strict=True):
        # The residual stream carries a unit through many layers, which would fill the list.
        firsts: dict[int, Mapping[str, Any]] = {}
        for row in own:
            firsts.setdefault(row["unit"], row)
        best = list(firsts.values())[:_SHOWN_UNITS]
        excesses = [row["excess"] for row in best]
        axis.barh(range(len(best)), excesses, color=BLUE)
        axis.set_yticks(range(len(best)), [f"layer {r['layer']}, unit {r['unit']}" for r in best])
        for place, row in enumerate(best):
            text, font = literal(f"{row['side']} on {row['label']}: {row['top_words']}")
            beside = axis.get_yaxis_transform()
            axis.text(1.02, place, text, transform=beside, va="center", fontsize=8, **font)
        axis.invert_yaxis()
        axis.tick_params(labelsize=8)
        axis.set_xlabel("PDI over its null, nats")
        title(axis, target)
    return figure
