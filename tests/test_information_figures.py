"""What the figures of the information plane claim, read back from their artists."""

import io

import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from scipy import stats

from udlens.figures import style
from udlens.figures.information import annealing_curves, information_plane, trade_off
from udlens.figures.lens import top_units_figure


def row(i_xt, i_yt, score="las", **more):
    bounds = {"i_xt": i_xt, "i_context": i_xt / 2, "i_yt": i_yt, "h_y": 2.0}
    interval = {"i_yt_low": i_yt - 0.1, "i_yt_high": i_yt + 0.2}
    return bounds | interval | {score: 0.9, f"{score}_sampled": i_yt / 3} | more


OLD = {"i_xt": 1.0, "i_context": 0.5, "i_yt": 4.0, "las": 0.8, "epoch": 0, "beta": 1.0, "k": 2}


def curves(axis):
    lines = [line for line in axis.lines if line.get_marker() != "None"]
    return [line.get_xydata().round(6).tolist() for line in lines]


def shaded(axis, x, y):
    (region,) = [c for c in axis.collections if isinstance(c, PolyCollection)]
    return region.get_paths()[0].contains_point((x, y))


def bars(axis):
    """The ends of the horizontal bars and of the vertical ones."""
    return [np.array(lines.get_segments()) for lines in axis.containers[0].lines[2]]


def key(figure):
    figure.savefig(io.BytesIO())
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_plane_shades_what_theory_forbids_and_scores_sampled_tags():
    figure = trade_off({"a": [row(1, 0.6), row(6, 1.5)]})
    rate, context, score, _ = figure.axes
    assert shaded(rate, 0.5, 0.6) and shaded(rate, 5, 2.1) and shaded(context, 1, 2.1)
    assert not (shaded(rate, 0.7, 0.6) or shaded(rate, 5, 1.9) or shaded(context, 0.5, 0.6))
    assert [list(line.get_ydata()) for line in rate.lines[1:]] == [[2, 2]]
    assert "upper bound" in rate.get_xlabel() and "estimate" in rate.get_ylabel()
    assert curves(score) == [[[1, 0.2], [6, 0.5]]] and "sampled" in score.get_ylabel()
    np.testing.assert_allclose(bars(rate)[1][:, :, 1], [[0.5, 0.8], [1.4, 1.7]])
    assert "95% interval over sentences" in key(figure)


def test_seeds_of_one_beta_make_one_point_with_both_kinds_of_noise():
    values = [1.0, 1.1, 1.5]
    figure = trade_off({"a": [row(3, value, beta=0.1, seed=i) for i, value in enumerate(values)]})
    assert curves(figure.axes[0]) == [[[3, 1.2]]]
    seeds = stats.ttest_1samp(values, 0).confidence_interval().high - 1.2
    expected = 1.2 - np.hypot(seeds, 0.1), 1.2 + np.hypot(seeds, 0.2)
    np.testing.assert_allclose(bars(figure.axes[0])[1][0, :, 1], expected)
    sizes = trade_off({"a": [row(3, value, beta=0.1, seed=1) for value in values]})
    assert len(curves(sizes.axes[0])[0]) == 3


def test_train_and_format_1_figures_have_curves_of_their_own():
    new = row(3, 1.2, train_i_xt=4.0, train_i_yt=1.8, train_las_sampled=0.7)
    figure = trade_off({"a": [new, OLD]})
    assert curves(figure.axes[0]) == [[[3, 1.2]], [[4, 1.8]], [[1, 4]]]
    assert curves(figure.axes[2]) == [[[3, 0.4]], [[4, 0.7]]]
    assert {"held out", "format 1: I(Y;T) is too high"} < set(key(figure))


@pytest.mark.parametrize(
    "draw",
    [information_plane, annealing_curves, lambda rows, *score: trade_off({"a": rows}, *score)],
)
def test_old_rows_are_marked_and_any_target_is_named_as_it_is(draw):
    old = draw([OLD])
    assert "format 1: I(Y;T) is too high" in key(old) and "mean" in old.axes[2].get_ylabel()
    figure = draw([row(3, 1.2, r"misc:$\x$", epoch=0, beta=1.0, k=2)], r"misc:$\x$")
    assert "H(Y) (upper bound)" in key(figure)
    assert figure.axes[2].get_ylabel().startswith(r"misc:$\x$ accuracy")


def test_rows_from_a_notebook_may_hold_numpy_numbers_and_gaps():
    rows = [row(np.float32(1), np.float32(0.5)), row(2, 1.0) | {"i_yt": None}, row(np.nan, 1.0)]
    assert curves(trade_off({"a": rows}).axes[0]) == [[[1, 0.5]]]


def test_curves_on_other_data_each_have_their_entropy():
    figure = trade_off({"a": [row(1, 0.6)], "b": [row(2, 0.6, h_y=1.0)]})
    assert [line.get_ydata()[0] for line in figure.axes[0].lines[2:]] == [2, 1]
    assert "H(Y) of b" in key(figure) and not shaded(figure.axes[0], 1.9, 1.5)


@pytest.mark.filterwarnings("error")
def test_long_words_in_a_script_with_no_font_leave_room_for_the_bars(monkeypatch):
    monkeypatch.setattr(style, "_family_for", lambda c: "DejaVu Sans" if c.isascii() else None)
    unit = {"target": "upos", "layer": 1, "unit": 7, "excess": 0.1, "side": "high", "label": "X"}
    figure = top_units_figure([unit | {"top_words": "பெங்களூரில் " * 8}])
    figure.savefig(io.BytesIO())
    (axis,) = figure.axes
    assert axis.get_position().width > 0.25 and axis.texts[0].get_text().endswith("…")
    assert axis.texts[0].get_window_extent().x1 < figure.bbox.x1
