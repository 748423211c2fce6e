"""Scores by user, item and period, against a pandas reference implementation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfbench
from cfbench.report.breakdowns import (
    QuartileBins,
    compute_ranking_scores_by_activity,
    compute_rmse_by_activity,
    compute_scores_by_period,
)
from cfbench.report.builder import build_report
from cfbench.report.discovery import discover_results
from cfbench.report.document import Plot
from cfbench.report.significance import ReportOptions, compare_models
from tests.support import ROOT

DAY, START_TIMESTAMP, FOLD_COUNT = 86_400, 1_704_067_200, 7  # 2024-01-01 UTC


@pytest.fixture(scope="module")
def backtest(tmp_path_factory):
    """(log, output_directory, result) of a back-test on 40 days with repeats and new ids."""
    output_directory, rng = tmp_path_factory.mktemp("log"), np.random.default_rng(0)
    days = np.append(np.sort(rng.uniform(0, 40, 2999)), 40)
    users, items = (
        (rng.random(3000) ** 2 * (20 + arrival_rate * days)).astype(int) for arrival_rate in (8, 4)
    )
    log = pd.DataFrame({"user": users, "item": items, "timestamp": START_TIMESTAMP + days * DAY})
    log = log.astype({"user": str, "item": str, "timestamp": int})
    log.to_csv(output_directory / "log.csv", index=False)
    config = {
        "data": {"path": output_directory / "log.csv", "feedback": "implicit"},
        "split": {"kind": "temporal", "period": "2d", "folds": FOLD_COUNT},
        "ranking": {"k": [5, 10]},
        "models": ["popular", "rp3beta"],
    }
    return log, output_directory, cfbench.run(config, out=output_directory)


def load_comparisons(directory, *metrics):
    [results] = compare_models(
        ReportOptions(metrics), discover_results([Path(directory)]).run_groups
    )
    return results


def is_in_bin(counts, bin_label):
    bounds = [int(bound.replace(",", "")) for bound in bin_label.replace("cold", "0").split(" to ")]
    return counts.between(bounds[0], bounds[-1])


def compute_relevant_pairs(log, fold):
    cutoff = START_TIMESTAMP + (40 - 2 * (FOLD_COUNT - fold)) * DAY
    train = log[log["timestamp"] <= cutoff].drop_duplicates(["user", "item"])
    train_and_test = log[log["timestamp"] <= cutoff + 2 * DAY].drop_duplicates(["user", "item"])
    test = train_and_test.drop(train.index).assign(fold=fold)
    for side in ("user", "item"):
        test[f"{side}_count"] = test[side].map(train[side].value_counts()).fillna(0)
    return test


def test_ranking_scores_by_user_activity_and_item_popularity_match_pandas(backtest):
    log, output_directory, result = backtest
    pairs = pd.concat([compute_relevant_pairs(log, fold) for fold in range(FOLD_COUNT)])
    lists = pd.read_parquet(result.folders[0] / "lists.parquet")
    by_user, by_item = compute_ranking_scores_by_activity(
        load_comparisons(output_directory, "recall@5").requested_comparisons[0]
    )
    assert by_user.group_labels[0] == by_item.group_labels[0] == "cold"
    assert len(by_user.group_labels) == len(by_item.group_labels) == 5
    for model_index, model_result in enumerate(by_user.model_results):
        model_pairs = pairs.merge(
            lists[lists["model"] == model_result.label], "left", ["fold", "user", "item"]
        )
        model_pairs["is_hit"] = model_pairs["rank"] <= 5
        users = model_pairs.groupby(["fold", "user"])[["is_hit", "user_count"]].mean()
        for breakdown, rows, count_column in [
            (by_user, users, "user_count"),
            (by_item, model_pairs, "item_count"),
        ]:
            bins = [
                rows["is_hit"][is_in_bin(rows[count_column], label)]
                for label in breakdown.group_labels
            ]
            assert sum(map(len, bins)) == len(rows)
            assert breakdown.scores[model_index] == pytest.approx(
                [values.mean() for values in bins]
            )
            assert "; ".join(f"{len(values):,}" for values in bins) in breakdown.note


def test_scores_by_period_equal_the_fold_scores(backtest):
    _, output_directory, result = backtest
    periods = compute_scores_by_period(load_comparisons(output_directory).requested_comparisons[0])
    assert periods.group_labels[::6] == ["2024-01-27 to 2024-01-29", "2024-02-08 to 2024-02-10"]
    expected = result.ranking.query("k == 10").pivot(index="model", columns="fold", values="ndcg")
    labels = [model_result.label for model_result in periods.model_results]
    assert periods.scores == pytest.approx(expected.loc[labels].to_numpy())
    assert [
        header for table in periods.build_tables() for header in table.headers[1:]
    ] == periods.group_labels


def build_plots(directory, *metrics):
    chapter = build_report(discover_results([Path(directory)]), ReportOptions(metrics)).chapters[1]
    blocks = [block for section in chapter.sections for block in section.blocks]
    return {block.name.partition(" ")[2]: block for block in blocks if isinstance(block, Plot)}


@pytest.mark.parametrize("metrics", [(), ("gini",)])
def test_ranking_plots_show_the_mean_scores_times_and_periods(backtest, metrics):
    _, output_directory, result = backtest
    plots = build_plots(output_directory, *metrics)
    means = result.ranking.query("k == 10").groupby("model").mean(numeric_only=True)
    for diversity_metric in ("novelty", "coverage"):
        figure = plots[f"NDCG@10 against {diversity_metric}"].draw_figure()
        names = [text.get_text() for text in figure.legends[0].get_texts()]
        points = np.concatenate([line.get_xydata() for line in figure.axes[0].lines])
        assert points == pytest.approx(means.loc[names, [diversity_metric, "ndcg"]].to_numpy())
    time_labels = plots["time"].draw_figure().axes[0].get_yticklabels()
    assert {text.get_text() for text in time_labels} == {"popular", "rp3beta"}
    assert (
        plots["NDCG@10 by period"].draw_figure().axes[0].get_xticklabels()[0].get_text()
        == "to\n2024-02-10"
    )


@pytest.mark.parametrize("format_name", ["format-1", "format-2"])
def test_older_formats_omit_only_the_plots_that_lack_data(format_name):
    plots = set(build_plots(ROOT / "tests/fixtures" / format_name / "results"))
    assert {"NDCG@10 against coverage", "overfitting", "time"} <= plots
    assert not {"NDCG@10 against novelty", "NDCG@10 by user activity"} & plots


def test_rmse_by_activity_matches_pandas(ratings):
    result = cfbench.run(data=ratings, models=["svd-sgd", "mode"], out="results")
    results = load_comparisons("results")
    breakdowns = compute_rmse_by_activity(
        "", results.rating_reader, results.run_group.get_latest_results()
    )
    test = result.predictions.query("split == 'test'")
    squared_errors = (test["svd-sgd"] - test["rating"]) ** 2
    for side, breakdown in zip(("user", "item"), breakdowns, strict=True):
        bins = [
            squared_errors[is_in_bin(test[f"{side}_count"], label)]
            for label in breakdown.group_labels
        ]
        assert breakdown.scores[0] == pytest.approx([values.mean() ** 0.5 for values in bins])


@given(st.lists(st.integers(0, 3) | st.integers(0, 5000), min_size=1))
def test_quartile_bins_partition_the_rows_and_separate_zero_counts(counts):
    bins, counts = QuartileBins(np.array(counts)), pd.Series(counts)
    assert [is_in_bin(counts, label).sum() for label in bins.labels] == bins.sizes.tolist()
    assert bins.sizes.sum() == len(counts)
    assert bins.sizes.all()
    assert (bins.labels[0] == "cold") == (counts == 0).any()


def test_quartile_bin_edges_are_quantiles_of_the_counts():
    assert QuartileBins(np.arange(100, 2100)).labels == [
        "100 to 599",
        "600 to 1,099",
        "1,100 to 1,599",
        "1,600 to 2,099",
    ]
