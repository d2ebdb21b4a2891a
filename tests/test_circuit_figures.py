"""The figures of a circuit, drawn from made-up tables."""

import math
from itertools import combinations

import made_up_runs as made_up
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from udlens import UdlensError
from udlens.figures import circuit_figure, estimates_figure, faithfulness_figure, overlap_figure
from udlens.figures.circuit_layout import Panel
from udlens.figures.faithfulness import faithfulness_charts, overlap_chart
from udlens.lens import CircuitResult


def node(kind, layer, index, rank, **scores):
    row = {"phenomenon": "p", "kind": kind, "layer": layer, "index": index, "depth": 6}
    row |= {"rank": rank, "in_circuit": int(rank < 5)}
    scores["all"] = sum(scores.values())
    return [row | {"role": role, "score": score} for role, score in scores.items()]


def edge(rank, source, kind, layer, heads=None):
    row = dict(zip(("from_kind", "from_layer", "from_index"), source, strict=True))
    row |= {"to_kind": kind, "to_layer": layer, "to_heads": heads}
    return row | {"phenomenon": "p", "rank": rank, "score": 1 / rank, "in_circuit": int(rank < 9)}


NODES = [
    *node("mlp", 1, 0, 1, controller=4.0, between=0.1, prediction=0.0),
    *node("head", 6, 10, 2, controller=0.0, between=0.0, prediction=2.0),
    *node("mlp", 3, 0, 3, controller=1.0, between=0.0, prediction=-0.5),
    *node("head", 6, 11, 4, controller=0.0, between=0.0, prediction=0.3),
    *node("head", 2, 0, 5, controller=0.2, between=0.0, prediction=0.0),
]


def texts(figure):
    return [text.get_text() for axis in figure.axes for text in axis.texts]


def test_a_node_of_the_circuit_stands_in_each_role_with_a_real_share():
    panel = Panel(NODES, [])
    assert {(box.name, box.role): box.score for box in panel.boxes} == {
        ("MLP 1", "controller"): 4.0,
        ("L6 H10", "prediction"): 2.0,
        ("MLP 3", "controller"): 1.0,
        ("MLP 3", "prediction"): -0.5,
        ("L6 H11", "prediction"): 0.3,
    }
    bands = {band.name: band for band in panel.bands}
    assert [*bands] == ["1", "2", "3", "4–5", "6"]
    for box in panel.boxes:
        assert bands[str(box.layer)].bottom < box.y < bands[str(box.layer)].top
        assert panel.columns[box.role][0] < box.x < panel.columns[box.role][1]
    assert {"−0.50", "+4.00"} <= {*texts(circuit_figure(NODES))}


@pytest.mark.parametrize(
    ("searched", "bands"),
    [("1 3 5 6", {"2": False, "4": False, "5": True}), (6.0, {"2": False, "4–5": False})],
)
def test_the_figure_names_its_model_and_the_layers_that_were_not_searched(searched, bands):
    rows = [row | {"model": "gpt2", "searched": searched} for row in NODES]
    assert bands.items() <= {band.name: band.searched for band in Panel(rows, []).bands}.items()
    assert {"gpt2: p", "not searched"} <= {*texts(circuit_figure(rows))}
    assert "not searched" not in texts(circuit_figure(NODES))


@pytest.mark.parametrize(
    ("low", "said"),
    [
        (0.88, "On 40 other pairs, the circuit alone keeps 93% of the effect (95% interval 88% to"),
        (math.nan, "It is not shown to be faithful"),
    ],
)
def test_the_figure_says_how_faithful_its_circuit_is(low, said):
    rows = made_up.circuit_tables([{"phenomenon": "p"}], size=4)["faithfulness"]
    rows = [row | {"faithfulness_low": low} for row in rows]
    assert said in " ".join(texts(circuit_figure(NODES, [], rows)))


@pytest.mark.parametrize(("exact", "shown"), [(1.1, "+2.00"), (0.9, "+2.00†"), (-3, "+2.00†")])
def test_a_score_that_the_exact_effect_refutes_is_marked(exact, shown):
    rows = [row | {"exact": exact} for row in node("head", 6, 10, 1, prediction=2.0)]
    assert shown in texts(circuit_figure(rows))


def test_an_arrow_has_the_exact_effect_where_that_was_measured():
    edges = [edge(1, ("mlp", 1, 0), "mlp", 3) | {"exact": 0.1}, edge(2, ("mlp", 3, 0), "logits", 6)]
    assert [arrow.score for arrow in Panel(NODES, edges).arrows] == [0.5, 0.1]


def test_no_arrow_stands_for_an_edge_with_no_effect_or_outside_the_circuit():
    edges = [
        edge(1, ("mlp", 1, 0), "mlp", 3) | {"exact": 0.01},
        edge(9, ("mlp", 3, 0), "logits", 6),
    ]
    assert Panel(NODES, edges).arrows == []


def test_only_a_key_or_a_value_crosses_from_one_role_to_another():
    edges = [
        edge(1, ("mlp", 1, 0), "value", 6, "9 10 11"),
        edge(2, ("mlp", 3, 0), "query", 6, "10"),
        edge(3, ("mlp", 1, 0), "query", 6, "10"),
        edge(4, ("head", 2, 0), "key", 6, "10"),
        edge(5, ("head", 6, 10), "logits", 6),
    ]
    drawn = [
        (a.source.name, a.source.role, a.kind, a.target.name) for a in Panel(NODES, edges).arrows
    ]
    assert drawn == [
        ("MLP 1", "controller", "value", "L6 H10"),
        ("MLP 1", "controller", "value", "L6 H11"),
        ("MLP 3", "prediction", "query", "L6 H10"),
        ("L6 H10", "prediction", "logits", "logits"),
    ]
    assert [text for text in texts(circuit_figure(NODES, edges)) if text in "QKV"] == [*"VVQ"]


@pytest.mark.parametrize(
    ("depth", "size", "masked"), [(2, 5, False), (2, 60, True), (48, 5, True), (48, 60, False)]
)
def test_no_labels_overlap_and_the_figure_fits_a_column(depth, size, masked):
    names = [{"language": made_up.TAMIL, "phenomenon": made_up.HOSTILE}]
    tables = made_up.circuit_tables(names, depth, size, masked)
    figure = circuit_figure(tables["circuit"], tables["top_edges"], tables["faithfulness"])
    renderer = FigureCanvasAgg(figure).get_renderer()
    labels = [
        (t.get_text(), t.get_window_extent(renderer).padded(-2)) for t in figure.axes[0].texts
    ]
    assert [(a, b) for (a, x), (b, y) in combinations(labels, 2) if x.overlaps(y)] == []
    assert [t for t, box in labels if figure.bbox.count_contains(box.corners()) < 4] == []
    assert figure.get_figwidth() < 3.4
    assert figure.get_figheight() < 9
    said = " ".join(texts(figure))
    assert ("All 5 nodes" if size == 5 else "of the 60 nodes") in said
    assert ("Only the top" in said) == (size == 60)


def test_a_line_has_its_interval_even_below_0_and_its_circuit_is_ringed():
    nodes, *_ = faithfulness_charts("p", made_up.circuit_tables()["faithfulness"])
    kept, random, _, _ = nodes.series
    assert [(p.x, p.y) for p in kept.points if p.ringed] == [(16, pytest.approx(0.93))]
    assert random.points[0].y_interval == pytest.approx((-0.05, 0.05), abs=1e-5)


def test_a_circuit_is_listed_under_where_it_was_measured():
    rows = made_up.circuit_tables([{"phenomenon": "a"}, {"phenomenon": "b"}])["overlap"]
    chart = overlap_chart("b", [row for row in rows if row["phenomenon"] == "b"])
    circuits, chance, _ = ({chart.y.names[round(p.y)]: p.x for p in s.points} for s in chart.series)
    assert (circuits, chance) == ({"a": 0.6, "its own": 0.93}, {"a": 0.2, "its own": 0.2})


def test_shares_of_an_effect_within_chance_are_not_drawn():
    tables = made_up.circuit_tables([{"phenomenon": "a"}, {"phenomenon": "b"}])
    curve, overlap = (
        [row | {"faithfulness_low": math.nan} for row in tables[name] if row["phenomenon"] == "a"]
        for name in ("faithfulness", "overlap")
    )
    for chart in (*faithfulness_charts("a", curve), overlap_chart("a", overlap)):
        assert chart.title.startswith("No clear effect")
        assert chart.series == []
    assert estimates_figure(NODES) is None


@pytest.mark.filterwarnings("error:constrained_layout")
def test_long_names_leave_room_for_the_overlap():
    rows = made_up.circuit_tables([{"phenomenon": name * 90} for name in "ab"])["overlap"]
    figure = overlap_figure(rows)
    figure.draw_without_rendering()
    assert min(axis.bbox.width for axis in figure.axes) > 2 * figure.dpi


@pytest.mark.parametrize(
    ("draw", "names", "panels"),
    [
        (circuit_figure, ["circuit", "top_edges"], 2),
        (faithfulness_figure, ["faithfulness"], 6),
        (estimates_figure, ["circuit"], 1),
        (overlap_figure, ["overlap"], 2),
    ],
)
def test_an_experiment_with_no_figures_leaves_the_others_drawn(draw, names, panels):
    tables = made_up.circuit_tables([{"phenomenon": "a"}, {"phenomenon": "b", "language": "x"}])
    frames = [pd.DataFrame(tables[name]) for name in names]
    for frame in frames:
        figures = frame.filter(regex="^(score|exact|faithfulness|random|lost)").columns
        frame.loc[frame.phenomenon == "b", figures] = math.nan
    figure = draw(*(frame.to_dict("records") for frame in frames))
    figure.draw_without_rendering()
    assert len(figure.axes) == panels


def test_a_notebooks_result_draws_its_estimates_and_overlap_or_says_why_not():
    def result(*phenomena):
        tables = made_up.circuit_tables([{"phenomenon": name} for name in phenomena], size=4)
        names = CircuitResult.__annotations__
        return CircuitResult(**{name: pd.DataFrame(tables.get(name, [])) for name in names})

    both, alone = result("a", "b"), result("a")
    assert [axis.get_title()[-5:] for axis in both.plot_estimates().axes] == ["for a", "for b"]
    names = [tick.get_text() for tick in both.plot_overlap().axes[0].get_yticklabels()]
    assert names == ["its own", "b"]
    alone.circuit["exact"], alone.overlap = math.nan, pd.DataFrame()
    with pytest.raises(UdlensError, match="no node was measured exactly"):
        alone.plot_estimates()
    with pytest.raises(UdlensError, match="several phenomena or languages"):
        alone.plot_overlap()
