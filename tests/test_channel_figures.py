"""The figures of a channel, drawn from made-up tables."""

import json
import math

import made_up_runs as made_up
import pandas as pd
import pytest

from udlens import UdlensError
from udlens.figures import crossed_figure, curves_figure, nats_figure, through_figure
from udlens.figures.nats import nats_chart
from udlens.figures.vega import specification
from udlens.lens import ChannelResult

NAMES = [{"language": "French", "phenomenon": name} for name in ("a", "b", "whole_prediction")]


def tables(*given, **options):
    """As a notebook has them, with NaN in the cells that do not apply."""
    made = made_up.channel_tables(*given, **options)
    return {name: pd.DataFrame(rows).to_dict("records") for name, rows in made.items()}


def titles(figure):
    return [" ".join(axis.get_title().split()) for axis in figure.axes if axis.get_title()]


def caption(figure):
    return " ".join(figure.get_suptitle().split())


def test_the_curves_are_the_tables_figures_on_an_axis_that_shows_0():
    rows = tables(NAMES[::2], depth=32)["channel"]
    figure = curves_figure(rows, [{"treebank": "French-GSD"}])
    assert titles(figure)[::5] == [
        "Layer 5: French a (100 pairs)",
        "Layer 27: French whole_prediction (50 sentences)",
    ]
    assert "model on French-GSD." in caption(figure)
    assert "of the 33 that were measured: 5, 16, 27." in caption(figure)
    for axis, name, key in ((1, "a", "accuracy"), (4, "whole_prediction", "kl")):
        own = [r for r in rows if (r["phenomenon"], r["layer"]) == (name, 16)]
        expected = [[r["rate"], r[key]] for r in own if r["fitted_to"] == "behaviour"]
        assert figure.axes[axis].lines[0].get_xydata().tolist() == expected
        assert figure.axes[axis].get_xscale() == "symlog"
        assert figure.axes[axis].get_xlim()[0] == 0
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert "95% interval over sentences, with the channel's noise" in legend


def test_layers_can_be_chosen_and_two_models_are_not_averaged():
    rows = tables(depth=1)["channel"]
    figure = curves_figure([*rows, *(row | {"model": "other"} for row in rows)], layers=[0])
    assert titles(figure) == [f"Layer 0: {m}, nsubj_Number (100 pairs)" for m in ("model", "other")]
    with pytest.raises(UdlensError, match="layer 7 was not measured; choose from 0, 1"):
        curves_figure(rows, layers=[7])


def test_what_is_not_reached_or_not_known_is_never_drawn_as_a_value():
    rows = tables(depth=5)["nats"]
    rows[2] |= dict.fromkeys(("read", "read_low", "read_high"), math.nan)
    chart = nats_chart("p", rows)
    drawn = [(s.style.name[:4], s.mark, [round(p.x) for p in s.points]) for s in chart.series]
    assert drawn == [
        ("used", "line", [0, 1, 2, 3, 4, 5]),
        ("read", "line", [0, 1]),
        ("read", "line", [3, 4, 5]),
        ("cont", "arrows", [3, 4, 5]),
        ("cont", "line", [0, 1, 2]),
    ]
    assert {point.y for point in chart.series[3].points} == {256}
    spec = json.loads(json.dumps(specification(chart), allow_nan=False))
    said = {row["said"].removesuffix(" nats a piece") for row in spec["datasets"]["points"]}
    assert {"210 [147, > 256]", "> 256 [196, > 256]", "> 256"} <= said


def test_a_behaviour_with_nothing_to_bring_back_says_so():
    gaps = dict.fromkeys(("used", "read", "variance"), math.nan)
    rows = [r | gaps if r["phenomenon"] == "a" else r for r in tables(NAMES[:2], depth=0)["nats"]]
    assert titles(nats_figure(rows)) == [
        "French a: too little is lost at rate 0 to tell",
        "French b (100 pairs)",
    ]


def test_the_legend_shows_a_line_even_where_no_rate_is_enough():
    figure = nats_figure([row | {"used": math.inf} for row in tables()["nats"]])
    assert figure.legends[0].legend_handles[0].get_linestyle() == "-"


def test_long_titles_beside_long_names_stay_in_the_figure():
    names = [{"phenomenon": f"plural_subject_verb_agreement_{number}"} for number in range(2)]
    figure = crossed_figure(tables(names)["crossed"])
    figure.draw_without_rendering()
    assert figure.axes[1].title.get_window_extent().x1 <= figure.bbox.x1


def test_what_else_gets_through_is_drawn_at_one_layer():
    made = tables(NAMES[:2])
    through, crossed = through_figure(made["through"]), crossed_figure(made["crossed"], layer=0)
    assert titles(through)[-1] == "Layer 2: feats:Number through French b (2,000 words)"
    assert [line.get_ydata()[0] for line in through.axes[0].lines[2:]] == [0.9, 0.2]
    axis, rows = crossed.axes[0], made["crossed"][:2]
    assert [tick.get_text() for tick in axis.get_yticklabels()] == [
        f"French b: rate {rate}" for rate in (1, 16)
    ]
    dots = [line.get_xdata().tolist() for line in axis.lines]
    for key in ("accuracy", "own_accuracy", "variance_accuracy", "unedited_accuracy"):
        assert [row[key] for row in rows] in dots


def test_a_notebooks_result_draws_each_figure_or_says_why_not():
    made = made_up.channel_tables(depth=2) | {"pairs": [{"file": "mine.csv"}]}
    result = ChannelResult(**{k: pd.DataFrame(made.get(k)) for k in ChannelResult.__annotations__})
    assert caption(result.plot()).startswith("Read against used: model on mine.csv.")
    assert [title[:7] for title in titles(result.plot_curves([2, 0]))] == ["Layer 2", "Layer 0"]
    assert titles(result.plot_through(0))[0].startswith("Layer 0: upos")
    with pytest.raises(UdlensError, match="several phenomena or languages"):
        result.plot_crossed()
    result.crossed = pd.DataFrame(made_up.channel_tables(NAMES[:2])["crossed"])
    assert titles(result.plot_crossed(4)) == [f"Layer 4: French {p} (100 pairs)" for p in "ab"]
