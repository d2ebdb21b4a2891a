"""What the report says of the channel, and what W&B gets of it."""

import json
import math
from unittest import mock

import made_up_runs as made_up
import pytest
from test_report import blocks, column, said

from callbacks.study import report_tables
from callbacks.wandb_logger import send_table, without_text
from udlens.report.channel import _finding, channel_section
from udlens.report.csv_tables import csv_text
from udlens.report.detail import Detail
from udlens.results import read_results
from udlens.studies import STUDIES

ONE = {"phenomena": ["nsubj_Number"]}
HEADLINE = "Nats read against nats used: the values"


def texts(table, name):
    return [cell.text for cell in column(table, name)]


def test_the_finding_and_the_tables_have_the_runs_figures(tmp_path):
    run = made_up.channel(tmp_path / "run", "org/model", **ONE)
    text, found = said(run), blocks(run)
    assert "in 98% of pairs. To win back 90% of what it loses at a rate of 0, it needs" in text
    assert "a channel of 3 nats a piece (the median over 5 layers)" in text
    assert "a probe needs 0.9, which is clearly less at 5 layers" in text
    assert "the model needs 210, which is clearly more at 5 layers" in text
    variance = texts(found[HEADLINE], "Variance")
    assert variance[2:] == ["210 [147, > 256]", "> 256 [196, > 256]", "> 256 [245, > 256]"]
    assert ",inf,196,inf," in csv_text(found[HEADLINE])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"read_high": 0.7}, "a probe needs 0.3 [0.21, 0.7], which is not clearly different"),
        (dict.fromkeys(("used", "used_low", "used_high"), math.inf), "a channel of over 256 nats"),
        ({"used_high": math.inf}, "(at layer 0). That is uncertain: its interval has no upper end"),
        ({"used": math.nan}, "That is not clearly better than chance"),
        ({"unedited_accuracy": math.nan}, "by all that it predicts (p)"),
        ({"balanced": 0}, "The pairs are not balanced"),
        ({"scored": "sentence"}, "whole sentences were scored"),
    ],
)
def test_a_finding_claims_only_what_its_intervals_show(changes, expected):
    (row,) = made_up.channel_tables(depth=0)["nats"]
    assert expected in _finding("m", "p", [row | changes])


def test_a_seed_that_never_gets_there_is_not_left_out_of_the_average(tmp_path):
    for seed, scale in enumerate((1, 2, 4)):
        made_up.channel(tmp_path / f"seed-{seed}", "model", seed, scale, depth=1, **ONE)
    found = blocks(tmp_path)
    assert texts(found[HEADLINE], "Used") == ["2 [0.7, 6]", "4 [1.4, 12]"]
    assert texts(found[HEADLINE], "Variance") == ["140 [49, > 256]", "> 256 [98, > 256]"]
    assert texts(found["Read against used, over all layers"], "Variance") == ["> 256"]
    means = [own.name for own in found["Channel runs, over seeds"].columns]
    assert not any("Nats" in name for name in means)


def test_each_setting_has_its_panes_and_a_large_report_has_fewer_layers(tmp_path):
    for name in ("first", "second"):
        made_up.channel(tmp_path / name, name, phenomena=["whole_prediction"])
    (tmp_path / "second/tables/channel.csv").unlink()
    section = channel_section(read_results([tmp_path]).runs, Detail(0.4))
    assert [(pane.name.partition(":")[0], *pane.seeds) for pane in section.panes] == [
        ("All layers", "first"),
        ("Layer 1", "first"),
        ("Layer 3", "first"),
        ("All layers", "second"),
    ]
    assert "90% of the whole prediction's KL" in section.panes[0].blocks[0].caption


def test_wandb_gets_every_column_and_a_line_for_each_curve():
    entry, experiments = STUDIES["channel"], [{"language": "French", "phenomenon": p} for p in "ab"]
    tables = made_up.channel_tables([*experiments, {"phenomenon": "whole_prediction"}])
    tables["left_out"] = [{"reason": "the two sentences are the same", "sentence_good": "secret"}]
    with mock.patch("udlens.figures.usage.plot"):
        report_tables(entry, tables, reporter := mock.Mock())
    assert [call.args[0] for call in reporter.figure.call_args_list] == [*entry.figures]
    tables |= {call.args[0]: call.args[1] for call in reporter.upload.call_args_list}
    lost = {k for rows in tables.values() for k in rows[0].keys() - without_text(rows)[0].keys()}
    assert lost == {"sentence_good"}
    for name, x, y, each in entry.lines:
        places = [(row[each], row[x]) for row in tables[name] if row[y] is not None]
        assert len(places) == len({*places}) > 0
    variance = [row for row in tables["nats_lines"] if row["curve"] == "French a: variance"]
    assert [row["log10_nats"] for row in variance[2:]] == [math.log10(210), None, None]


def test_a_table_for_wandb_is_strict_json():
    send_table(logger := mock.Mock(), "nats", [{"used": n} for n in (2.0, math.inf, math.nan)])
    sent = logger.experiment.log.call_args.args[0]["nats"]
    assert json.dumps(sent.data, allow_nan=False) == '[[2.0], ["Infinity"], [null]]'
