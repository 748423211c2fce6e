import re

import numpy as np
import pytest

from cfbench.metrics.registry import METRICS
from cfbench.report.discovery import discover_results
from cfbench.report.significance import ReportOptions, compare_models
from tests.report.helpers import build_report_from, get_conclusions, get_main_cells


def test_observed_bootstrap_scores_equal_the_reported_scores(two_dataset_run):
    metrics = [*METRICS, "map@3", "precision@3"]
    for results in compare_models(
        ReportOptions(metrics), discover_results([two_dataset_run[0]]).run_groups
    ):
        assert len(results.requested_comparisons) == len(metrics)
        for comparison in results.requested_comparisons:
            expected = [
                model_result.get_score(comparison.metric).mean
                for model_result in comparison.model_results
            ]
            assert comparison.bootstrap_scores.observed == pytest.approx(expected, abs=1e-12)
            assert (
                np.isnan(comparison.bootstrap_scores.compute_intervals()).any()
                != METRICS[comparison.metric.partition("@")[0]].is_per_user
            )


def test_ties_are_relative_to_the_best_or_the_reference_model(two_dataset_run):
    def get_tied_models(*report_options):
        cells = get_main_cells(build_report_from(two_dataset_run[0], ["rmse"], *report_options))
        return {
            model
            for (dataset_name, _, model), cell in cells.items()
            if dataset_name == "A" and cell.superscript
        }

    assert get_tied_models() in ({"twin"}, {"baseline-regression"})
    assert get_tied_models("twin") == {"baseline-regression"}
    assert not get_tied_models("mode") & {"twin", "baseline-regression", "mode"}
    report = build_report_from(two_dataset_run[0], [], "twin")
    assert re.search(
        r"twin, is better than \w+ and \w+; tied with baseline", get_conclusions(report)
    )
    assert "≈ Tied with twin" in report.main_table.caption
    assert (
        "RMSE, which popular lacks"
        in build_report_from(two_dataset_run[0], [], "popular").main_table.caption
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--metrics", "rmse,ndgc"], "Did you mean 'ndcg'"),
        (["--metrics", "ndcg@7"], "has 3, 10"),
        (["--reference", "twni"], "Did you mean 'twin'"),
    ],
)
def test_unknown_metric_cutoff_or_reference_is_rejected(cli, two_dataset_run, options, expected):
    assert expected in cli.run_refused("report", two_dataset_run[0], *options)
