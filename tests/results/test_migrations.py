"""Results directories of every released format can be reported."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
FORMATS_1_AND_2 = [FORMAT_1, FORMAT_1.with_name("format-2")]
FORMAT_3 = FORMAT_1.with_name("format-3")


@pytest.mark.parametrize("format_directory", FORMATS_1_AND_2, ids=lambda path: path.name)
def test_format_1_and_2_results_are_reported(cli, format_directory):
    shutil.copytree(format_directory / "results", "results")
    completed = cli("report", "results")
    assert "1 run, 1 tuning" in completed.err
    assert "Left out" not in completed.err
    metrics = pd.read_csv(next(format_directory.glob("results/ratings-*/metrics.csv")))
    for rmse in metrics.query("split == 'test'")["rmse"]:
        assert f"{rmse:.4f}" in completed.out


@pytest.mark.parametrize("report_format", ["html", "md", "latex"])
def test_format_3_results_are_reported_in_full(cli, report_format):
    shutil.copytree(FORMAT_3 / "results", "results")
    completed = cli("report", "results", "--format", report_format)
    assert "2 runs, 2 tunings" in completed.err
    assert "Left out" not in completed.err
    metrics = pd.read_csv(next(FORMAT_3.glob("results/ratings-*/metrics.csv")))
    ranking = pd.read_csv(next(FORMAT_3.glob("results/events-*/ranking.csv")))
    rmse = metrics.query("split == 'test'").groupby("model")["rmse"].mean()
    ndcg = ranking.query("k == 3").groupby("model")["ndcg"].mean()
    for score in [*rmse, *ndcg]:
        assert f"{score:.4f}" in completed.out
