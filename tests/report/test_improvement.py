from dataclasses import replace

import numpy as np
import pytest

from cfbench.metrics.bootstrap import BootstrapScores
from cfbench.report.discovery import discover_results
from cfbench.report.improvement import Improvement, compute_improvement
from cfbench.report.latex import format_table_file
from cfbench.report.significance import ReportOptions, compare_models
from tests.report.helpers import build_report_from
from tests.support import ROOT


def get_footer(directory, metrics, reference=None):
    """Return the last row's label, its cells for the first data set, and the table's caption."""
    table = build_report_from(directory, metrics, reference).main_table
    [[label, *cells]] = table.subtables[0].footer_rows
    return (
        label.text,
        [cell.text + cell.superscript for cell in cells[: len(metrics)]],
        table.caption,
    )


def test_improvement_is_positive_if_the_reference_is_better(two_dataset_run):
    directory, result = two_dataset_run
    scores = result.leaderboard.query("data == 'Z'").set_index("model")
    rmse, ndcg, gini = (scores[column] for column in ("test_rmse", "ndcg@10", "gini@10"))
    label, cells, caption = get_footer(directory, ["rmse", "ndcg", "gini"], "normal")
    assert label == "Improv."
    assert cells[0] == f"{1 - rmse['normal'] / rmse['twin']:+.1%}*"
    assert cells[0].startswith("-")
    assert cells[1].rstrip("*") == f"{ndcg['normal'] / ndcg.drop('normal').max() - 1:+.1%}"
    assert cells[2] == f"{1 - gini['normal'] / gini.drop('normal').min():+.1%}"
    assert "normal over the best other single model (baseline-regression for RMSE" in caption
    assert "The improvement in Gini@10 has no test." in caption


def test_column_without_the_reference_has_no_improvement(two_dataset_run):
    _, cells, _ = get_footer(two_dataset_run[0], ["rmse", "ndcg"], "popular")
    assert cells[0] == "–"
    assert "%" in cells[1]


def test_without_a_reference_the_best_is_compared_with_the_second_best(two_dataset_run):
    label, cells, caption = get_footer(two_dataset_run[0], ["rmse"])
    assert (label, cells) == ("Best vs. 2nd", ["0%"])
    assert "over the second best (twin)" in caption
    assert "correction for all pairs of models" in caption


@pytest.mark.parametrize(
    ("baseline_score", "gain", "expected"),
    [
        (0.5, 0.016, "+3.2%"),
        (0.9, -0.0009, "-0.10%"),
        (0, 0.1, "Δ +0.1000"),
        (-0.2, 0.1, "Δ +0.1000"),
    ],
)
def test_nonpositive_baseline_gives_an_absolute_difference(baseline_score, gain, expected):
    assert Improvement("", baseline_score, gain, True, False).to_cell().text == expected


def test_ensembles_are_not_baselines_and_format_1_lists_are_untested():
    directory = ROOT / "tests/fixtures/format-1/results"
    _, cells, caption = get_footer(directory, ["ndcg"])
    assert "*" not in cells[0]
    assert "ensemble" not in caption.partition("Best vs. 2nd")[2]
    assert "The improvement in NDCG@10 has no test." in caption


def test_significance_is_corrected_for_the_baselines_that_were_not_selected(two_dataset_run):
    """A t statistic of 2.1 is significant alone, but not among three independent baselines."""
    run_groups = discover_results([two_dataset_run[0]]).run_groups
    options = ReportOptions(["rmse"], "baseline-regression")
    [comparison] = compare_models(options, run_groups[:1])[0].requested_comparisons
    observed = np.array([0, 2.1, 5, 5])
    resamples = observed + np.random.default_rng(0).normal(size=(2000, 4)) * [0, 1, 1, 1]
    for model_count, expected in [(2, True), (4, False)]:
        scores = BootstrapScores(observed[:model_count], resamples[:, :model_count])
        assert (
            compute_improvement(replace(comparison, bootstrap_scores=scores)).is_significant
            is expected
        )


def test_every_format_has_the_row_below_the_models(two_dataset_run):
    table = build_report_from(two_dataset_run[0], ["rmse"], "mode").main_table
    number = table.subtables[0].footer_rows[0][1].text.strip("-%")
    assert f"\\midrule\nImprov. & $-${number}\\%\\rlap" in format_table_file(table)
    assert f"| Improv. | -{number}% * |" in table.subtables[0].to_markdown().splitlines()[-1]
