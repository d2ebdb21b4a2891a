"""What changes along a sweep of beta: trade-off curves, probes and maps."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from udlens.figures.information import PROBE_NAMES, probes_against_compression, trade_off
from udlens.figures.maps import METHOD_NAMES, side_by_side
from udlens_cli.report.blocks import Image, Section
from udlens_cli.report.collection import (
    SEED,
    Run,
    describe,
    differing,
    grouped,
    seed_groups,
    values_of,
)

BETA = "model.beta"
#: "Moderate" is the most compression that costs no more dev LAS than this.
MODERATE_LOSS = 0.03


def _point(group: list[Run]) -> dict[str, float]:
    keys = {key for run in group for key in run.summary if key.startswith(("val/", "probe/"))}
    return {
        key.partition("/")[2]: fmean(values) for key in keys if (values := values_of(group, key))
    }


def compression_section(runs: Sequence[Run]) -> Section:
    section = Section("Compression")
    groups = seed_groups(
        run for run in runs if "val/i_xt" in run.summary and "anneal/k" not in run.summary
    )
    groups.sort(key=lambda group: group[0].settings[BETA])
    sweeps = [
        s for s in grouped(groups, lambda group: group[0].signature(BETA)).values() if len(s) > 1
    ]
    for (treebank, _), members in grouped(sweeps, lambda sweep: sweep[0][0].data).items():
        named: dict[str, list[list[Run]]] = {}
        for method, alike in grouped(members, lambda sweep: sweep[0][0].method).items():
            keys = differing([sweep[0][0] for sweep in alike], BETA, SEED)
            named |= {f"{method} {describe(sweep[0][0], keys)}".strip(): sweep for sweep in alike}
        curves = {name: [_point(group) for group in sweep] for name, sweep in named.items()}
        note = (
            "A point for each beta, on dev. I(Y;T) rests on a stand-in for H(Y), "
            "which shifts all of a treebank's curves alike."
        )
        section.blocks.append(Image.of(f"Trade-off on {treebank}", trade_off(curves), note))
        if probed := {
            n: rows
            for n, rows in curves.items()
            if any(k in row for row in rows for k in PROBE_NAMES)
        }:
            section.blocks.append(
                Image.of(
                    f"Probes against compression on {treebank}", probes_against_compression(probed)
                )
            )
        for name, sweep in named.items():
            section.blocks += _maps(
                f"{name} on {treebank}", [run for group in sweep for run in group]
            )
    return section


def _maps(name: str, runs: list[Run]) -> list[Image]:
    images = []
    for method, method_name in METHOD_NAMES.items():
        for level in ("token", "type"):
            table = f"map_{method}_{level}"
            mapped = [
                same[0]
                for same in grouped(
                    (r for r in runs if r.table(table)), lambda r: r.settings[BETA]
                ).values()
            ]
            if len(mapped) < 2:
                continue
            least, *between, most = mapped
            cheap = [
                r
                for r in between
                if r.summary["val/las"] >= least.summary["val/las"] - MODERATE_LOSS
            ]
            shown = {"least compression" if least.settings[BETA] else "no compression": least}
            shown |= {"moderate": cheap[-1] if cheap else between[0]} if between else {}
            panels = []
            for label, run in (shown | {"most compression": most}).items():
                rows = run.table(table)
                heading = (
                    f"{label}: β = {run.settings[BETA]:g}, LAS {100 * run.summary['val/las']:.1f}"
                )
                panels.append(
                    (
                        heading,
                        np.array([[float(r["x"]), float(r["y"])] for r in rows]),
                        [r["upos"] for r in rows],
                    )
                )
            images.append(Image.of(f"{method_name} of {level} tags: {name}", side_by_side(panels)))
    return images
