"""What the report says of circuits, and what W&B gets of them."""

import math
from unittest import mock

import made_up_runs as made_up
import pytest
from test_report import blocks, column, said

from callbacks.study import report_tables
from callbacks.wandb_logger import without_text
from udlens import load_runs
from udlens.figures.usage import by_phenomenon
from udlens.report.circuits import _finding, _overlap_finding, circuits_section
from udlens.report.writing import sections
from udlens.results import read_results
from udlens.storage.runs import RunFolder
from udlens.studies import STUDIES


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up.circuit(tmp_path_factory.mktemp("circuit") / "run", "org/model", size=6)


def test_the_findings_and_tables_have_the_runs_figures(run):
    text, found = said(run), blocks(run)
    assert "has 6 of 198 heads and feed-forward blocks. On 40 pairs" in text
    assert "is 0.93 (95% interval 0.88 to 0.98), and that of random sets is 0.00." in text
    assert "a faithfulness of 0.60 on each other's pairs, and 0.20 with random heads" in text
    assert "in 2 of 2 cases" in text
    edges = found["Top edges"]
    assert column(edges, "Edge")[0].text == "embedding to MLP 1"
    assert [cell.text for cell in column(edges, "Exact effect")[::3][:2]] == [
        "3.00 [2.95, 3.05]",
        "-0.50 [-0.55, -0.45]",
    ]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "random sets is 0.20. Patching the circuit"),
        ({}, "takes away 80% of the effect, and patching random sets 50%."),
        ({"random_high": 0.8}, "not clearly better"),
        ({"faithfulness_low": math.nan}, "no circuit of m for p is shown to be faithful"),
        ({"chosen": 0}, "no circuit of m for p is shown to be faithful"),
    ],
)
def test_a_finding_claims_only_what_its_intervals_show(changes, expected):
    row = {"level": "nodes", "size": 4, "total": 9, "chosen": 1, "pairs": 8, "lost": 0.8}
    row |= {"faithfulness": 0.9, "faithfulness_low": 0.7, "faithfulness_high": 1.1}
    row |= {"random": 0.2, "random_high": 0.3, "lost_random": 0.5}
    (text,) = _finding("m", "p", [row | changes, row | {"level": "edges"}])
    assert expected in text


def test_a_finding_names_the_layers_searched_and_knows_when_no_p_can_be_small():
    tables = made_up.circuit_tables([{"phenomenon": "a"}, {"phenomenon": "b"}])
    (text,) = _finding("m", "a", tables["faithfulness"], [2, 5])
    assert "heads and feed-forward blocks in layers 2 and 5. On 40 pairs" in text
    for sets, expected in ((18, "18 random sets are too few"), (19, "in 2 of 2 cases")):
        assert expected in _overlap_finding("m", by_phenomenon(tables["overlap"]), sets)[0]


def test_each_pane_has_its_finding_which_tells_runs_of_one_model_apart(tmp_path):
    for name in ("first", "second"):
        made_up.circuit(tmp_path / name, "model", size=2)
    section = circuits_section(read_results([tmp_path]).runs, None)
    assert len({*section.findings}) == len(section.findings) == 6
    assert section.panes[2].note.startswith("The circuit of model (run second) for French")


def test_the_long_tables_are_never_read(run):
    with mock.patch.object(RunFolder, "table", autospec=True, side_effect=RunFolder.table) as read:
        load_runs(run)
        sections(read_results([run]).runs)
    files = {call.args[1] for call in read.call_args_list}
    assert "tables/circuit.csv" in files
    assert files.isdisjoint({"tables/nodes.csv", "tables/edges.csv"})


def test_wandb_gets_every_figure_and_the_leading_rows_with_no_words():
    experiments = [{"language": "French", "phenomenon": name} for name in "ab"]
    tables = made_up.circuit_tables(experiments, size=4, masked=True)
    kinds = [("head", 900), ("neuron", 3), ("neuron", 900)]
    tables["nodes"] = [{"kind": kind, "role": "all", "rank": rank} for kind, rank in kinds]
    tables["edges"] = [{"to_kind": "key", "to_heads": "0 1", "rank": rank} for rank in (1, 9000)]
    report_tables(STUDIES["circuit"], tables, reporter := mock.Mock())
    assert [call.args[0] for call in reporter.figure.call_args_list] == [
        name for name in STUDIES["circuit"].figures if name != "top_features"
    ]
    sent = {call.args[0]: call.kwargs["upload"] for call in reporter.table.call_args_list}
    assert sent["nodes"] == [tables["nodes"][1], tables["nodes"][0]]
    assert sent["edges"] == tables["edges"][:1]
    lost = {
        key for rows in tables.values() for key in rows[0].keys() - without_text(rows)[0].keys()
    }
    assert lost == {"top_words"}
