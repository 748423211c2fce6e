"""Reproduction of published results, and the report's comparison with the 2017 study."""

import re
from pathlib import Path

import pandas as pd
import pytest

import cfbench
from cfbench.report import study_comparison
from tests.needs_surprise import ENGINES
from tests.support import ROOT, build_planned_split, get_only_directory

PUBLISHED_ENSEMBLE_RMSE = {
    "ensemble-weighted": 1.3071,
    "ensemble-ridge": 1.3026,
    "ensemble-forest": 1.3048,
}
SURPRISE_BENCHMARK = {
    "svd-sgd": 0.934,
    "svdpp": 0.919,
    "nmf": 0.963,
    "slope-one": 0.946,
    "knn-basic": 0.980,
    "knn-means": 0.951,
    "knn-baseline": 0.931,
    "baseline-als": 0.944,
}


@pytest.mark.parametrize("engine", ENGINES)
def test_champaign_scores_match_the_published_study(cli, find_real_data, engine):
    config = ROOT / "configs/champaign.yaml"
    output = cli("run", config, "--data", find_real_data("champaign.csv"), "--engine", engine).out
    # Eight models are deterministic. A stochastic one can match to four decimals by chance.
    assert (
        int(re.search(r"18 of 18 models agree with the published RMSE, (\d+) to", output)[1]) >= 8
    )
    metrics = pd.read_csv(get_only_directory() / "metrics.csv").set_index(["model", "split"])
    expected = pd.read_csv(find_real_data("../expected/champaign.csv"), index_col="model")
    assert len(expected) == 16
    assert metrics.loc["mode", "n"].to_dict() == {"train": 12_342, "cv": 3_291, "test": 4_938}
    for model, row in expected.iterrows():
        for split in ("train", "test"):
            actual, tolerance = metrics.loc[model, split], row[f"{split}_rmse_tolerance"]
            assert actual["rmse"] == pytest.approx(row[f"{split}_rmse"], abs=tolerance), model
            # R² = 1 − RMSE² / variance, and the variance is about 2.
            assert actual["r2"] == pytest.approx(
                row[f"{split}_r2"], abs=tolerance * actual["rmse"] + 1e-4
            )
    for model, published in PUBLISHED_ENSEMBLE_RMSE.items():
        assert metrics.loc[(model, "test"), "rmse"] == pytest.approx(published, abs=0.004)


def test_published_scores_table_matches_the_expected_file(find_real_data):
    expected = pd.read_csv(find_real_data("../expected/champaign.csv"), index_col="model").drop(
        "nmf-biased"
    )
    for model, row in expected.iterrows():
        assert study_comparison.PUBLISHED_SCORES[model][:3] == tuple(
            row[["test_rmse", "test_r2", "test_rmse_tolerance"]]
        )
    assert {
        model: study_comparison.PUBLISHED_SCORES[model].rmse for model in PUBLISHED_ENSEMBLE_RMSE
    } == PUBLISHED_ENSEMBLE_RMSE
    assert len(study_comparison.PUBLISHED_SCORES) == len(expected) + len(PUBLISHED_ENSEMBLE_RMSE)


def test_only_models_with_the_study_settings_are_compared(cli, find_real_data):
    models = (
        "[mode, baseline-mean, nmf-biased, {name: knn-basic, params: {k: 2}}, ensemble-ridge, "
        "{name: baseline-als, label: als, tune: {grid: {bsl_options.reg_u: 1}}}]"
    )
    for output in (
        cli.run(f"models: {models}", "--data", find_real_data("champaign.csv")).out,
        cli("report", "results").out,
    ):
        table = output.partition("of the 2017 study")[2].partition("\n\n")[0].splitlines()
        assert {line.split()[0]: line.rpartition("  ")[2] for line in table[3:-1]} == {
            "mode": "to 4 decimals",
            "baseline-mean": "not compared: clipped",
            "knn-basic": "not compared: own parameters",
            "als": "not compared: tuned",
            "ensemble-ridge": "not compared: other members",
        }
        assert table[-1].startswith("1 of 1 models agree")
        assert "Clipping moves a prediction" in table[-1]
    assert "Beside the 2017 study" in Path("results/report.html").read_text("utf-8")


def test_multi_seed_run_compares_only_seed_0(cli, find_real_data):
    for output in (
        cli.run(
            "seed: [3, 0]\nmodels: [mode, baseline-als]", "--data", find_real_data("champaign.csv")
        ).out,
        cli("report", "results").out,
    ):
        assert re.search(r"baseline-als +1\.3200 +1\.3200 .* to 4 decimals", output)
        assert "2 of 2 models agree" in output
        assert "Only seed 0 is compared" in output


def test_comparison_is_omitted_for_other_data_scales_and_splits(cli, find_real_data):
    ratings = pd.read_csv(find_real_data("champaign.csv"))
    ratings.to_csv("ratings.csv", index=False)
    ratings.loc[0, "stars"] = 1
    ratings.to_csv("edited.csv", index=False)
    other_data = ["data: edited.csv", "data: {path: ratings.csv, scale: [0, 9]}"]
    for settings in ["seed: 1", "split: {kind: random, train: 0.8, test: 0.2}", *other_data]:
        assert "study" not in cli.run(f"{settings}\nmodels: [mode]").out


def test_comparison_is_omitted_for_synthetic_data(cli):
    cli("init")
    assert "study" not in cli("run", "configs/champaign.yaml", "--models", "mode").out
    assert "2017 study" not in cfbench.write_report("results").read_text("utf-8")


def test_score_outside_the_published_tolerance_is_reported(cli, ratings, monkeypatch):
    [run] = cfbench.run(data="ratings.csv", models=["mode", "normal"], out="results").runs
    monkeypatch.setattr(study_comparison, "STUDY_RATINGS_HASH", run.record.data.hash)
    for model, difference in [("mode", 0.011), ("normal", 0.009)]:
        published_scores = study_comparison.PublishedScores(
            run.get_score(model).mean + difference, 0, rmse_tolerance=0.01
        )
        monkeypatch.setitem(study_comparison.PUBLISHED_SCORES, model, published_scores)
    last_line = cli("report", "results").out.splitlines()[-1]
    assert re.search(
        "1 of 2 models agree .* 0 to four decimals .* It differs for mode.$", last_line
    )


def test_clipped_baseline_mean_matches_the_published_scores(find_real_data):
    row = cfbench.run(
        data=find_real_data("champaign.csv"), models="baseline-mean"
    ).leaderboard.iloc[0]
    assert [row["train_rmse"], row["test_rmse"]] == pytest.approx([0.8211, 1.4235], abs=1e-4)


def test_movielens_scores_match_the_surprise_benchmark(find_real_data):
    result = cfbench.run(ROOT / "configs/movielens-100k.yaml", data=find_real_data("ml-100k.data"))
    scores = result.leaderboard.set_index("model")["test_rmse"]
    assert scores[list(SURPRISE_BENCHMARK)].to_dict() == pytest.approx(
        SURPRISE_BENCHMARK, abs=0.005
    )
    assert scores["co-clustering"] == pytest.approx(0.963, abs=0.01)


def test_lambda_grid_on_champaign_finds_a_plateau_and_an_interior_optimum(find_real_data):
    plateau_result = cfbench.tune(
        "svd-als1", lambda_grid=True, data=find_real_data("champaign.csv")
    )
    assert plateau_result.trials["rmse_mean"].min() == pytest.approx(1.305, abs=0.001)
    assert plateau_result.test_scores["tuned"]["rmse"] == pytest.approx(1.303, abs=0.001)
    assert re.match("Plateau: reg from (7|10) to 1000", plateau_result.advice[0])
    assert "At reg = 20 to 1000: Its factors are practically zero" in plateau_result.advice[0]
    interior_result = cfbench.tune(
        "baseline-regression", lambda_grid=True, data=find_real_data("champaign.csv")
    )
    assert 3 <= interior_result.best_params["reg"] <= 4
    assert not interior_result.advice


@pytest.mark.parametrize(
    "name", ["champaign.csv", "ml-100k.data", "ml-latest-small.csv", "movietweetings-100k.dat"]
)
def test_init_and_run_accept_unmodified_real_datasets(cli, find_real_data, name):
    cli("init", find_real_data(name))
    cli("run", f"configs/{find_real_data(name).stem}.yaml")
    metrics = pd.read_csv(get_only_directory() / "metrics.csv")
    assert metrics.query("split == 'test'")["r2"].min() > 0.08


@pytest.mark.parametrize(("name", "query_count"), [("diginetica", 60_858), ("tmall", 25_898)])
def test_session_splits_have_the_published_number_of_queries(find_real_data, name, query_count):
    train, test = (find_real_data(f"sessions/{name}-{part}.txt.gz") for part in ("train", "test"))
    ranking, data = {"queries": "per-event", "repeats": True}, {"layout": "sequences"}
    split = build_planned_split(train, {"kind": "predefined", "test": test}, ranking, data)
    assert len(split.get_ranking_test_set()) == query_count


def test_repeat_has_the_recall_of_personal_frequency_on_ta_feng(find_real_data):
    path = find_real_data("baskets/ta-feng.csv.gz")
    result = cfbench.run(ROOT / "configs/next-basket.yaml", data=path, models="repeat")
    assert result.ranking.set_index("model")["recall"]["repeat"] == pytest.approx(0.132, abs=0.001)
