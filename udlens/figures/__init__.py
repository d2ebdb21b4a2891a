"""Figures of results, for notebooks and for the files of a run folder.

Each function returns a matplotlib figure, and none of them touches pyplot or a global style. To
make a figure of your own, describe it as a `Chart` and draw it with `plot`.
"""

from udlens.figures.channel import crossed_figure, curves_figure, through_figure
from udlens.figures.chart import Axis, Chart, Point, Series, Style
from udlens.figures.circuit import circuit_figure
from udlens.figures.dictionary import controls_figure, features_figure
from udlens.figures.faithfulness import estimates_figure, faithfulness_figure, overlap_figure
from udlens.figures.grids import matrix_figure, series_figure, series_pairs_figure
from udlens.figures.heads import heads_figure
from udlens.figures.hierarchy import hierarchy_figure
from udlens.figures.information import annealing_curves, information_plane, trade_off
from udlens.figures.judgements import judgement_figure
from udlens.figures.lens import layers_figure, top_units_figure
from udlens.figures.maps import side_by_side, tag_map
from udlens.figures.nats import nats_figure
from udlens.figures.plotting import plot
from udlens.figures.probes import probe_bars
from udlens.figures.units import ablation, activation, ppdi, sorted_pdi
from udlens.figures.usage import interventions_figure, silencing_figure

__all__ = [
    "Axis",
    "Chart",
    "Point",
    "Series",
    "Style",
    "ablation",
    "activation",
    "annealing_curves",
    "circuit_figure",
    "controls_figure",
    "crossed_figure",
    "curves_figure",
    "estimates_figure",
    "faithfulness_figure",
    "features_figure",
    "heads_figure",
    "hierarchy_figure",
    "information_plane",
    "interventions_figure",
    "judgement_figure",
    "layers_figure",
    "matrix_figure",
    "nats_figure",
    "overlap_figure",
    "plot",
    "ppdi",
    "probe_bars",
    "series_figure",
    "series_pairs_figure",
    "side_by_side",
    "silencing_figure",
    "sorted_pdi",
    "tag_map",
    "through_figure",
    "top_units_figure",
    "trade_off",
]
