"""Figures of a tagger's character units."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from udlens.analysis.pdi import Discrimination, head
from udlens.figures.style import BLUE, GREY, ORANGE, PALETTE, canvas, literal, title, visible

_COLOURS = {"forward": BLUE, "backward": ORANGE}
_MAX_CHARACTERS = 40


def direction(unit: int, forward_units: int) -> str:
    return "forward" if unit < forward_units else "backward"


def _direction_keys() -> list[Patch]:
    return [Patch(color=colour, label=name) for name, colour in _COLOURS.items()]


def sorted_pdi(result: Discrimination, name: str) -> Figure:
    figure, (axis,) = canvas(size=(7.5, 3.4))
    order = np.argsort(-result.pdi, kind="stable")
    axis.bar(
        range(len(order)),
        result.pdi[order],
        0.85,
        color=[_COLOURS[direction(u, result.forward_units)] for u in order],
    )
    # Sorting lifts the top of pure noise too, so each shuffle is sorted in the same way.
    null = axis.plot(-np.sort(-result.null, axis=1).mean(0), color="black", label="tags shuffled")
    half = axis.axvline(
        len(head(result.pdi)) - 0.5, color="black", linestyle=":", label="half the mass"
    )
    keys = [*_direction_keys(), *null, half]
    figure.legend(handles=keys, frameon=False, ncols=4, fontsize=9, loc="outside lower center")
    axis.set(xlabel="units, by PDI", ylabel="PDI, nats", xlim=(-1, len(order)))
    masses = f"mass {result.mass:.1f}, shuffled {result.mass_null:.1f}"
    title(axis, f"{name[:34]}: {masses}, excess {result.mass_excess:.1f}")
    return figure


def ppdi(values: np.ndarray, forward_units: int, pair: Sequence[str]) -> Figure:
    figure, (axis,) = canvas(size=(7.5, 3.0))
    axis.bar(
        range(len(values)),
        values,
        0.85,
        color=[_COLOURS[direction(u, forward_units)] for u in range(len(values))],
    )
    figure.legend(handles=_direction_keys(), frameon=False, fontsize=9, loc="outside right upper")
    axis.set(xlabel="unit", ylabel="PPDI", xlim=(-1, len(values)))
    title(axis, f"Mean base measure on {pair[0]} minus that on {pair[1]}")
    return figure


def activation(word: str, values: np.ndarray, unit: int, forward_units: int) -> Figure:
    figure, (axis,) = canvas(size=(7.5, 3.0))
    side, shown = direction(unit, forward_units), word[:_MAX_CHARACTERS]
    axis.axhline(0, color=GREY, linewidth=0.6)
    axis.plot(values[: len(shown)], marker=">" if side == "forward" else "<", color=_COLOURS[side])
    labels = [literal(visible(character)) for character in shown]
    axis.set_xticks(range(len(shown)), [text for text, _ in labels], parse_math=False)
    for tick, (text, properties) in zip(axis.get_xticklabels(), labels, strict=True):
        tick.set(
            fontsize=15 if len(text) <= 2 else 8, rotation=0 if len(text) <= 6 else 30, **properties
        )
    axis.set(ylabel="activation", ylim=(-1.05, 1.05), xlim=(-0.5, len(shown) - 0.5))
    covered = literal(word)[0] == word
    title(axis, f"Unit {unit} ({side}) along {word if covered else 'a word'}")
    return figure


def ablation(curve: Sequence[Mapping[str, float]]) -> Figure:
    figure, (axis,) = canvas(size=(5.5, 3.4))
    columns = {key: [row[key] for row in curve] for key in curve[0]}
    axis.fill_between(
        columns["silenced"],
        columns["random_min"],
        columns["random_max"],
        color=GREY,
        alpha=0.25,
        linewidth=0,
    )
    for key, label, colour in (
        ("highest_first", "highest PDI first", PALETTE[4]),
        ("lowest_first", "lowest PDI first", PALETTE[2]),
        ("random", "random (mean and range)", GREY),
    ):
        axis.plot(
            columns["silenced"], columns[key], marker="o", markersize=3, color=colour, label=label
        )
    axis.set(xlabel="units silenced", ylabel="dev UPOS accuracy")
    axis.legend(frameon=False, fontsize=9)
    return figure
