"""What the figures, the report and W&B show of sparse dictionaries, and of circuits of features."""

import math
from unittest import mock

import made_up_runs as made_up
import pandas as pd
import pytest
from helpers import refusal
from made_up_runs import TAMIL
from test_report import blocks, column, said, views

from callbacks.study import report_tables
from callbacks.wandb_logger import without_text
from udlens import UdlensError, load_runs
from udlens.circuits.study import TABLES
from udlens.figures import controls_figure, features_figure
from udlens.figures.dictionary import controls_charts, features_chart
from udlens.figures.faithfulness import error_said, faithfulness_charts, top_features_chart
from udlens.lens import CircuitResult, LensResult
from udlens.report.dictionaries import _finding
from udlens.report.images import images
from udlens.results import read_results
from udlens.storage.runs import RunFolder
from udlens.studies import STUDIES

NAME = "sae at layer 4 of model"
ERROR = "error carries 23% of the effect at layer 4 (95% interval 18% to 28%), the largest share"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up.dictionary(tmp_path_factory.mktemp("sparse") / "run", "org/model")


def as_in_a_notebook(rows):
    return pd.DataFrame(rows).to_dict("records")


def test_the_finding_follows_the_paired_intervals(run):
    text = said(run)
    assert f"{NAME} explains 87% of the variance, with 32 of its 65,536 features active" in text
    assert (
        "a mean F1 of 40.0%, clearly above neurons (20.0%), not clearly different from "
        "principal components (38.0%), and clearly below random features (50.0%). From 64, it is "
        "79.4%, not clearly different from neurons (79.1%), principal components (79.3%) and"
    ) in text
    assert text.endswith("The whole layer gives 90.0%.")


def test_figures_that_could_not_be_had_claim_nothing():
    rows = made_up.dictionary_tables()["controls"]
    unsure = [row | {"difference_low": math.nan} for row in rows]
    assert "clearly above" not in _finding("d", made_up.fit(), unsure)
    for unscored in ([], [row | {"f1": math.nan} for row in rows]):
        assert _finding("d", made_up.fit(), unscored).endswith("not scored on held-out lemmas.")


def test_a_label_named_all_is_no_mean_and_a_lead_keeps_its_sign():
    curves, leads = controls_charts("", as_in_a_notebook(made_up.dictionary_tables()["controls"]))
    assert [point.y for point in curves.series[0].points] == pytest.approx(
        [0.4, 0.7, 0.775, 0.79375]
    )
    assert (curves.x.names, curves.levels) == (["1", "4", "16", "64"], {"the whole layer": 0.9})
    assert (leads.y.names[0], leads.y.names[-1]) == ("NOUN (n = 600)", "all (n = 100)")
    ends = [end for series in leads.series for end in series.points[0].x_interval]
    assert ends == pytest.approx([0.15, 0.25, -0.03, 0.07, -0.15, -0.05])


def test_the_best_feature_is_not_chosen_by_its_held_out_scores(run):
    rows = as_in_a_notebook(made_up.dictionary_tables()["top_units"])
    chart = features_chart("", rows)
    assert (len(chart.y.names), chart.y.names[0]) == (11, "NOUN: feature 60000 (n = 40)")
    assert [series.points[0].x for series in chart.series] == [0.5, 0.3]
    assert features_figure([row | {"label": math.nan} for row in rows]) is None
    words = blocks(run)["The words of the best features"]
    assert column(words, "In their sentences")[0].text == f"a [[{TAMIL}]] b | [[c]] {TAMIL}"
    assert column(words, "Feature")[8].text == "3 60008"


def test_the_figures_name_their_model_and_say_when_labels_are_left_out():
    tables = made_up.dictionary_tables(labels=[f"tag{number}" for number in range(50)])
    controls = controls_figure(tables["controls"], tables["dictionary"])
    features = features_figure(tables["top_units"], tables["dictionary"])
    for figure, which in ((controls, "commonest"), (features, "best")):
        assert figure.get_suptitle().startswith("Sparse features of model, from sae at layer 4.")
        assert f"(the 40 {which} of 50)" in " ".join(figure.axes[-1].get_title().split())


def test_the_section_opens_with_the_fit_and_the_lens_takes_none_of_its_tables(run):
    with mock.patch.object(RunFolder, "table", autospec=True, side_effect=RunFolder.table) as read:
        section, *others = views(run)
    assert "tables/units.csv" not in {call.args[1] for call in read.call_args_list}
    assert [own.title for own in others] == ["Runs", "Each run"]
    assert [[cell.text for cell in table.rows[0][1:]] for table in section.blocks] == [
        ["87.00", "65536", "31.6"],
        ["4.00", "4.30", "10.00", "95.00 [94.00, 96.00]"],
    ]
    counts = blocks(run)["Significant features"]
    assert [cell.number for cell in column(counts, "Significant")] == [812, 97]


def test_the_tables_have_the_controls_figures(run):
    found = blocks(run)
    means, singles = found["F1 as a mean over labels"], found["Single units"]
    assert means.full_title == "F1 as a mean over labels: upos at layer 4, dictionary sae"
    assert [cell.text for cell in means.rows[3]] == [
        "random: 1",
        "50.00 [45.00, 55.00]",
        "-10.00 [-15.00, -5.00]",
    ]
    assert means.rows[-1][0].text == "layer: 768"
    assert "over held-out lemmas" in means.caption
    assert [(cell.text, cell.strong) for cell in singles.rows[0][1:]] == [
        ("39.00", False),
        ("19.00", True),
        ("37.00", False),
        ("49.00", True),
    ]


def test_such_runs_are_loaded_and_are_not_compared(run, capsys):
    assert load_runs(run)["dictionary/f1_features/upos/4"].tolist() == [0.4]
    assert "has no scores by sentence" in refusal(capsys, "compare", run, run)


def test_two_dictionaries_that_one_folder_has_held_are_no_seeds(tmp_path):
    for seed, version in enumerate("aab"):
        info, settings = {"task": "dictionary", "dictionary": version}, {"seed_everything": seed}
        made_up.folder(tmp_path / str(seed), "continuous", info, settings=settings)
    first, second, other = (run.signature() for run in read_results([tmp_path]).runs)
    assert first == second != other


def test_a_notebooks_results_draw_what_they_have():
    def frames(tables):
        return {name: pd.DataFrame(rows) for name, rows in tables.items()}

    probed = LensResult(**frames(made_up.dictionary_tables()))
    assert probed.plot().axes[1].get_title() == "upos at layer 4, by label"
    assert "for a label, the surest" in probed.plot_units().get_suptitle()
    for draw in (LensResult.plot, LensResult.plot_units):
        with pytest.raises(UdlensError, match="nothing to draw"):
            draw(LensResult(dictionary=probed.dictionary))
    found = CircuitResult(**frames({name: [] for name in TABLES} | made_up.feature_tables()))
    assert found.plot().axes[0].get_title() == "Top features for nsubj_Number"
    assert found.plot_estimates().axes[0].get_title() == "The top 21 features for nsubj_Number"
    for figure in (found.plot(), found.plot_faithfulness()):
        assert ERROR in " ".join(figure.get_suptitle().split())


def test_the_errors_share_stands_beside_every_faithfulness_of_features(tmp_path):
    section = views(made_up.feature_circuit(tmp_path / "run", "model"))[0]
    (finding,), (pane,) = section.findings, section.panes
    assert "its faithfulness is 0.93" in finding
    assert "Without its error nodes, its faithfulness is 0.73 (95% interval 0.68 to" in finding
    shown = [block for block in pane.blocks if block.title.startswith(("Faith", "Kept", "Lost"))]
    assert len(shown) == 4
    files = [image.paragraphs[0] for block in shown for image in images(block)]
    for text in (finding, pane.note, *files, *(own.caption for own in shown)):
        assert ERROR in text
    assert {cell.text for table in shown[1:] for cell in column(table, "Error")} == {"0.23"}


def test_the_error_stands_out_and_a_share_within_chance_is_not_quoted():
    tables = made_up.feature_tables()
    top = top_features_chart("", as_in_a_notebook(tables["top_features"]))
    errors = [top.y.names[int(point.y)] for point in top.series[1].points]
    assert errors == ["L4 error, prediction", "L2 error, prediction"]
    (chart,) = faithfulness_charts("", tables["faithfulness"], tables["dictionary"])
    assert chart.levels["the error's share"] == 0.23
    assert chart.series[1].points[0].y_interval[0] == pytest.approx(0.75 - 0.07 ** (1 / 16))
    assert error_said([tables["dictionary"][1] | {"error_share_low": math.nan}]).endswith("known.")


@pytest.mark.parametrize(
    ("task", "tables", "drawn", "words"),
    [
        ("dictionary", made_up.dictionary_tables(), ["controls", "features"], ["examples"]),
        ("circuit", made_up.feature_tables(), ["top_features", "faithfulness", "estimates"], []),
    ],
)
def test_wandb_gets_the_figures_and_all_columns_but_the_words(task, tables, drawn, words):
    entry = STUDIES[task]
    report_tables(entry, tables, reporter := mock.Mock())
    assert [call.args[0] for call in reporter.figure.call_args_list] == drawn
    assert all(entry.figures[name].shows_words == (name == "features") for name in drawn)
    lost = {key for own in tables.values() for key in own[0].keys() - without_text(own)[0].keys()}
    assert lost == {"top_words", *words}
