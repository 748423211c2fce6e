import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import cfbench
from cfbench.config.split import RatioSplit
from cfbench.splitting import split
from cfbench.splitting.splitters import split_randomly
from tests.support import get_only_directory

TUNE_ARGUMENTS = ("tune", "--data", "ratings.csv")


def test_trial_scores_match_scikit_learn_cross_validation(ratings):
    train, _ = train_test_split(ratings, test_size=0.4, random_state=0)
    model = make_pipeline(
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        FunctionTransformer(lambda x: np.column_stack([np.ones(len(x)), x])),
        Ridge(alpha=2, fit_intercept=False),
    )
    scoring = "neg_root_mean_squared_error"
    expected = -cross_val_score(
        model, train[["user", "item"]], train["rating"], cv=3, scoring=scoring
    )
    config = {"models": [{"name": "baseline-regression", "clip": False}]}
    [trial] = cfbench.tune(
        "baseline-regression", grid={"reg": [2]}, folds=3, config=config, data=ratings
    ).trials.iloc
    assert [trial["rmse_mean"], trial["rmse_std"]] == pytest.approx(
        [expected.mean(), expected.std(ddof=1)]
    )


@pytest.mark.parametrize("split", ["{kind: random}", "{kind: kfold, folds: 4}", "{kind: temporal}"])
def test_best_yaml_reproduces_the_score_from_any_working_directory(
    cli, ratings, monkeypatch, split
):
    entry = "{name: svd-sgd, label: mine, params: {n_factors: 4}}"
    Path("e.yaml").write_text(f"data: ratings.csv\nseed: [5, 6]\nsplit: {split}\nmodels: [{entry}]")
    completed = cli(
        "tune", "svd-sgd", "--config", "e.yaml", "--lambda-grid", "--param", "n_epochs=5,30"
    )
    assert "only the first data file, seed and fold" in completed.err
    directory = get_only_directory(pattern="tune-mine-ratings-*").absolute()
    trials = pd.read_csv(directory / "trials.csv")
    assert list(trials)[:6] == [
        "round",
        "n_epochs",
        "reg_all",
        "train_rmse",
        "rmse_mean",
        "rmse_std",
    ]
    assert (trials["round"] == 1).sum() == 10
    assert 0.02 in trials["reg_all"].tolist()  # The untuned value.
    assert {path.name for path in directory.glob("*.png")} == {"n_epochs.png", "reg_all.png"}
    monkeypatch.chdir(directory.parent)
    [score] = cfbench.run(directory / "best.yaml").leaderboard["test_rmse"]
    assert score == json.loads((directory / "run.json").read_text())["test_scores"]["tuned"]["rmse"]
    assert f"{score:.4f}" in completed.out


@pytest.mark.parametrize(
    "search",
    [{}, {"lambda_grid": True}, {"trials": 14}, {"grid": {"n_epochs": [1, 9]}, "metric": "ndcg"}],
)
def test_held_out_ratings_do_not_affect_the_search(ratings, search):
    perturbed = ratings.copy()
    rows = split_randomly(np.arange(len(ratings)), RatioSplit(), seed=0)
    perturbed.loc[np.concatenate([rows.cv, rows.test]), "rating"] = 11.5
    before, after = (cfbench.tune("svd-sgd", data=data, **search) for data in (ratings, perturbed))
    pd.testing.assert_frame_equal(before.trials, after.trials, check_exact=True)
    assert before.test_scores != after.test_scores


def test_nested_parameters_can_be_searched(cli, ratings):
    grid = [
        "--param",
        "sim_options.name=msd,cosine",
        "--param",
        "sim_options.user_based=true,false",
    ]
    out = cli(*TUNE_ARGUMENTS, "knn-baseline", *grid, "--metric", "r2").out
    trials = pd.read_csv(get_only_directory() / "trials.csv")
    assert trials["rmse_mean"].nunique() == 4
    assert f"sim_options.name = {trials['sim_options.name'][trials['r2_mean'].idxmax()]}" in out


def test_diverged_trial_is_recorded_and_the_search_continues(cli, ratings):
    assert (
        "failed: the fit diverged"
        in cli(*TUNE_ARGUMENTS, "svd-sgd", "--param", "lr_all=9,0.005").out
    )
    failed, succeeded = pd.read_csv(get_only_directory() / "trials.csv").iloc
    assert np.isnan(failed["rmse_mean"])
    assert succeeded["rmse_mean"] > 0
    assert (
        "all 1 trials failed"
        in cli(*TUNE_ARGUMENTS, "svd-sgd", "--param", "lr_all=9", status=1).err
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["knn-basic", "--lambda-grid"], "`grid` (--param) can search its k, min_k"),
        (["mode", "--lambda-grid"], "Models with a λ: baseline-regression"),
        (["slope-one", "--trials", 3], "no ranges"),
        (["ensemble-ridge", "--lambda-grid"], "tune its members"),
        (["slope-one"], "no ranges"),
        (["svd-sgd", "--trials", 0], "trials"),
        (["svd-sgd", "--trials", 3, "--lambda-grid"], "either"),
        (["svd-sgd", "--param", "n_factors"], "NAME=V1,V2"),
        (["svd-sgd", "--param", "n_factors=1,x"], "integer"),
        (["svd-sgd", "--param", "reg_all=1", "--lambda-grid"], "already searches"),
        (["svd-sgd", "--lambda-grid", "--folds", 1], "folds"),
        (["svd-sgd", "--lambda-grid", "--metric", "auc"], "ndcg"),
        (["svd-sgd", "--lambda-grid", "--metric", "rmse@3"], "only a ranking metric"),
    ],
)
def test_invalid_arguments_are_rejected(cli, ratings, arguments, expected):
    assert expected in cli.run_refused(*TUNE_ARGUMENTS, *arguments)


def test_missing_data_error_suggests_init(cli):
    assert "cfbench init" in cli.run_refused("tune", "svd-als1", "--lambda-grid")


def test_run_tunes_within_each_split(ratings):
    entry = {"name": "baseline-regression", "tune": {"lambda_grid": True}}
    result = cfbench.run({"seed": [0, 1, 2], "models": [entry]}, data=ratings)
    scores = result.metrics.query("split == 'test'")["rmse"]
    for fit, score in zip(result.runs[0].models[entry["name"]].fits, scores, strict=True):
        standalone = cfbench.tune(entry["name"], lambda_grid=True, data=ratings, seed=fit.seed)
        assert (fit.best_params, fit.trial_count) == (standalone.best_params, 15)
        assert score == standalone.test_scores["tuned"]["rmse"]


def test_folds_are_built_once(ratings, monkeypatch):
    calls, enable_cache = [], split.enable_cache
    monkeypatch.setattr(
        split, "enable_cache", lambda *arguments: calls.append(1) or enable_cache(*arguments)
    )
    cfbench.tune("baseline-als", lambda_grid=True, data=ratings)
    assert len(calls) == 3 + 1


@pytest.mark.parametrize("name", ["svd-als2", "svdpp", "nmf", "co-clustering"])
def test_epoch_grid_scores_match_separate_fits(ratings, name):
    epochs, options = [6, 0, 2], {"data": ratings, "metric": "ndcg"}
    combined = cfbench.tune(name, grid={"n_epochs": epochs}, **options).trials
    separate = [cfbench.tune(name, grid={"n_epochs": [n]}, **options).trials for n in epochs]
    pd.testing.assert_frame_equal(
        combined, pd.concat(separate, ignore_index=True), check_exact=True
    )


class StepParameters(cfbench.Parameters):
    n_epochs: int = 1
    step: float = 0.1


def test_epoch_model_is_fitted_once_per_fold_and_divergence_fails_one_trial(ratings):
    fits = []

    class IncrementalModel(cfbench.EpochModel):
        Params = StepParameters

        def fit_epochs(self, ratings, counts):
            self.level = 0
            fits.append(list(counts))
            for count in counts:
                self.level += self.params.step * count
                yield

        def predict(self, pairs):
            return np.full(len(pairs), self.level)

    cfbench.register("incremental", IncrementalModel)
    result = cfbench.tune("incremental", grid={"n_epochs": [35, 10, 900]}, data=ratings)
    assert sorted(fits) == sorted([[10, 25, 865]] * 3 + [[1, 34]])
    assert result.trials["error"].notna().tolist() == [False, False, True]


def test_only_a_lambda_grid_with_a_random_split_uses_three_fold_cv(ratings):
    def describe_validation(split, **search):
        config = {"split": split, "models": "baseline-als"}
        tuned = cfbench.tune("baseline-als", config=config, data=ratings, **search)
        return tuned.tuning.record.search.validation

    assert describe_validation("random", lambda_grid=True) == "3-fold cross-validation inside train"
    assert describe_validation("random", trials=2) == "validation on 3 held-out tenths of train"
    assert (
        describe_validation("temporal", lambda_grid=True)
        == "validation on the latest 3 tenths of train"
    )


def test_numpy_scalars_and_arrays_are_accepted_as_arguments(ratings):
    grid = {"n_factors": np.arange(2, 4), "reg_all": np.float64(0.5), "biased": [np.True_]}
    options = {"data": ratings, "seed": np.int64(1), "folds": np.int32(2), "jobs": np.int64(1)}
    best = cfbench.tune("svd-sgd", grid=grid, **options).best_params
    assert (best["reg_all"], best["biased"]) == (0.5, True)
    model = cfbench.fit("svd-sgd", data=ratings, params={"n_factors": np.int64(3)})
    assert len(model.recommend(np.int64(0), n=np.int64(2))) == 2
    result = cfbench.run(data=ratings, models=np.array(["mode", "normal"]), seed=np.arange(2))
    assert len(result.timings) == 4
    with pytest.raises(cfbench.InputError, match="expected a file path, got '3'"):
        cfbench.run({"data": {"path": 3}, "models": "mode"})


def test_tune_true_reports_a_boundary_optimum_for_a_ranking_only_model(cli, ratings):
    class NoisyPopularity(cfbench.Model):
        Params, gives_ratings = StepParameters, False
        search_space = {"step": cfbench.Range(-1.0, 1.0), "n_epochs": (1,)}

        def fit(self, ratings):
            noise = np.random.default_rng(0).normal(0, ratings.item_counts.std(), ratings.n_items)
            self.scores = self.params.step * ratings.item_counts + 3 * noise

        def predict(self, pairs):
            return cfbench.lookup(self.scores, pairs.items)

    cfbench.register("mixed", NoisyPopularity)
    assert "step (high)" in cli.run("models: [{name: mixed, tune: true}]").out
