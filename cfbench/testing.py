"""Common checks that every model must pass. To run them on a plug-in with pytest:

from cfbench.testing import ModelChecks

class TestMyModel(ModelChecks):
    model = "my_module:MyModel"
"""

import tempfile
import unittest
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import cfbench
from cfbench._arrays import FloatArray, IntArray
from cfbench.config.data import DataSettings
from cfbench.config.experiment import RankingSettings
from cfbench.config.split import KFoldSplit, RatioSplit
from cfbench.data.loading import load_dataset
from cfbench.datasets.synthetic_ratings import DatasetShape, generate_ratings
from cfbench.experiment.plan import ExperimentPlan
from cfbench.metrics.rating import compute_r2
from cfbench.models import registry
from cfbench.models.base import BaseRecommender
from cfbench.models.fitting import fit_model
from cfbench.models.scoring.factory import create_scorer
from cfbench.models.spec import ModelSpec
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import EMPTY_ROWS, SplitRows, split_randomly
from cfbench.splitting.validation import Validation

# The members that an ensemble under test gets, unless its `params` list others.
_ENSEMBLE_MEMBERS = ["baseline-regression", "knn-baseline"]
_LABEL = "subject"  # The label of the model under test.


def make_example_ratings(seed: int = 0) -> pd.DataFrame:
    """Generate 1,500 ratings from 1 to 5, sparse enough that a split has cold users.

    Args:
        seed: The random seed. Equal seeds give equal tables.

    Returns:
        A table with the columns user and item (strings), rating, and time (Unix seconds).
    """
    users, items, values = generate_ratings(DatasetShape(1500, 300, 80), seed)
    frame = pd.DataFrame({"user": users, "item": items, "rating": values.astype(float)})
    days = np.random.RandomState(seed).randint(5, size=len(frame)) + users
    return frame.astype({"user": str, "item": str}).assign(time=1_400_000_000 + 86_400 * days)


class ModelChecks:
    """The checks that every built-in model passes, as test methods for pytest to collect.

    Subclass it under a name that starts with `Test`, and set `model`. It works for a `Model`, a
    `Ranker`, an `Ensemble` or a Surprise class, on small generated data. A check that does not
    apply to the model is skipped.

    Attributes:
        model: A model name that an experiment file would accept. The module of `module:Class` may
            be in the working directory.
        params: The model's parameters. An ensemble's `members` default to baseline-regression and
            knn-baseline.
        ranking: Keys of the experiment's `ranking` that a model that only ranks requires, such as
            `{"repeats": True}`.
        unknown_user_tolerance: The limit on the absolute difference between the mean prediction
            for unknown users and the mean rating, on a scale of 1 to 5.
    """

    model: ClassVar[str]
    params: ClassVar[dict[str, Any]] = {}
    ranking: ClassVar[dict[str, Any]] = {}
    unknown_user_tolerance: ClassVar[float] = 0.25

    def _build_config(self, clip: bool = True) -> dict[str, Any]:
        """Return an experiment with the model under test and, for an ensemble, its members."""
        entry = {"name": self.model, "label": _LABEL, "params": self.params, "clip": clip}
        if not issubclass(registry.find_model_class(self.model, [Path.cwd()]), cfbench.Ensemble):
            return {"models": [entry]}
        entry["params"] = {"members": _ENSEMBLE_MEMBERS, **self.params}
        return {"models": [*_ENSEMBLE_MEMBERS, entry]}

    def _build_spec(self) -> ModelSpec:
        return ExperimentPlan.from_config(self._build_config(), "unused").specs[_LABEL]

    def _fit_recommender(self, ratings: pd.DataFrame, clip: bool = True) -> cfbench.Recommender:
        return cfbench.fit(_LABEL, config=self._build_config(clip), data=ratings)

    def _run_experiment(
        self, ratings: pd.DataFrame, clip: bool = True, **options: Any
    ) -> cfbench.RunResult:
        """Evaluate the model on a random split. If it only ranks, every test row is relevant."""
        gives_ratings = self._build_spec().tags.gives_ratings
        ranking = None if gives_ratings else {"relevant": -1e9, **self.ranking}
        config = {**self._build_config(clip), "split": "random", "ranking": ranking}
        result = cfbench.run(config, data=ratings, **options)
        assert not result.failures, result.failures
        return result

    def _compute_output(
        self, ratings: pd.DataFrame, clip: bool = True, **options: Any
    ) -> pd.DataFrame:
        """Return a table whose `_LABEL` column has the predictions, or else the listed items."""
        result = self._run_experiment(ratings, clip, **options)
        if result.lists is None:
            return result.predictions
        return result.lists[result.lists["model"] == _LABEL].rename(columns={"item": _LABEL})

    def _compute_accuracy(self, ratings: pd.DataFrame) -> float:
        """Return the R² of unclipped predictions, or log(NDCG) if the model only ranks."""
        result = self._run_experiment(ratings, clip=False)
        if result.ranking is None:
            predictions = result.predictions
            return compute_r2(predictions["rating"].to_numpy(), predictions[_LABEL].to_numpy())
        return float(np.log(result.ranking.set_index("model")["ndcg"][_LABEL]))

    def _rejects_ratings(self, ratings: pd.DataFrame) -> bool:
        """Return whether the model's `validate_ratings` raises ModelError for `ratings`."""
        model = self._build_spec().build_model(seed=0)
        try:
            if isinstance(model, BaseRecommender):
                model.validate_ratings(_build_split(ratings, np.arange(len(ratings))).train)
        except cfbench.ModelError:
            return True
        return False

    def test_unknown_users_and_items_get_finite_predictions(self) -> None:
        """Check pairs whose user, item or both are not in the training rows."""
        pairs = pd.DataFrame({"user": ["new", "0", "new"], "item": ["0", "new", "new"]})
        recommender = self._fit_recommender(make_example_ratings())
        assert np.isfinite(recommender.predict(pairs)["prediction"]).all()

    def test_predictions_are_deterministic_across_job_counts(self) -> None:
        """Check that one seed gives identical output with one job and with the default number."""
        serial = self._compute_output(make_example_ratings(), seed=3, jobs=1)
        parallel = self._compute_output(make_example_ratings(), seed=3, jobs=None)
        assert_frame_equal(serial, parallel, check_exact=True)

    def test_predictions_are_batch_invariant(self) -> None:
        """Check that a pair's prediction depends neither on the other pairs nor on their order."""
        recommender, pairs = self._fit_recommender(make_example_ratings()), _make_example_pairs()
        all_predictions = recommender.predict(pairs)["prediction"].to_numpy()
        subset_predictions = recommender.predict(pairs[::-3])["prediction"].to_numpy()
        _assert_scores_equal(self._build_spec(), all_predictions[::-3], subset_predictions)

    def test_refit_resets_state(self) -> None:
        """Check that a second `fit` on other data gives the same predictions as a new instance."""
        spec = self._build_spec()
        refitted, fresh = spec.build_model(seed=0), spec.build_model(seed=0)
        if isinstance(refitted, cfbench.Ensemble):
            # Two data sets, each with two members' predictions and then the ratings as columns.
            tables = np.random.default_rng(0).normal(size=(2, 200, 3)).cumsum(axis=2)
            evidence = [cfbench.Evidence(table[:, :2], *np.ones((2, 200))) for table in tables]
            for model, index in [(refitted, 0), (refitted, 1), (fresh, 1)]:
                model.fit(evidence[index], tables[index, :, 2])
            assert_array_equal(refitted.predict(evidence[0]), fresh.predict(evidence[0]))
            return
        larger = _build_split(make_example_ratings(), np.arange(1500))
        smaller = _build_split(make_example_ratings(), np.arange(700, 1400))
        for model, split in [(refitted, larger), (refitted, smaller), (fresh, smaller)]:
            fit_model(model, split.train, Validation.from_split(split))
        assert_array_equal(_predict_split(refitted, smaller), _predict_split(fresh, smaller))

    def test_constant_ratings_are_predicted_without_clipping(self) -> None:
        """Check that ratings that are all 4, or all 0, are predicted to within 0.1.

        The tolerance allows for a penalty on the intercept, as baseline-regression has. A model
        that only ranks must produce lists.
        """
        for rating in (4.0, 0.0):
            output = self._compute_output(make_example_ratings().assign(rating=rating), clip=False)
            assert len(output)
            if "rating" in output:
                assert np.abs(output[_LABEL] - rating).max() < 0.1

    def test_fit_on_single_rating(self) -> None:
        """Check that a fit on one rating predicts finite values, and recommends the one item.

        An ensemble may raise InputError instead, since it has no cv rows.
        """
        ratings = make_example_ratings()[:1]
        try:
            recommender = self._fit_recommender(ratings, clip=False)
        except cfbench.InputError as error:
            lacks_cv_rows = self._build_spec().is_ensemble and "too few ratings" in str(error)
            if not lacks_cv_rows:
                raise
        else:
            assert np.isfinite(recommender.predict(_make_example_pairs())["prediction"]).all()
            assert recommender.recommend("new")["item"].tolist() == ratings["item"].tolist()

    def test_accuracy_is_stable_across_rating_scales(self) -> None:
        """Check that rescaling the ratings lowers R², or log(NDCG), by less than 0.3.

        Ratings from 1 to 5 are compared with the scales 0 to 1, 0 to 10, 0 to 100 and -10 to 10,
        and binary ratings of 1 or 5 with 0 or 1. `validate_ratings` may reject negative ratings.
        """
        ratings = make_example_ratings()
        if not self._build_spec().tags.gives_ratings:
            # Give four groups of users disjoint items, so that popularity alone scores worse.
            ratings["item"] += "-" + (ratings["user"].astype(int) % 4).astype(str)
        normalized = (ratings["rating"] - 1) / 4
        all_scales = [(0, 1), (0, 10), (0, 100), (-10, 10)]
        for values, scales in [(normalized, all_scales), (normalized.round(), all_scales[:1])]:
            min_accuracy = self._compute_accuracy(ratings.assign(rating=1 + 4 * values)) - 0.3
            for low, high in scales:
                rescaled = ratings.assign(rating=low + (high - low) * values)
                if not (low < 0 and self._rejects_ratings(rescaled)):
                    assert self._compute_accuracy(rescaled) > min_accuracy, f"scale {low} to {high}"

    def test_unknown_users_are_predicted_near_the_mean(self) -> None:
        """Check that the mean prediction for unknown users is within `unknown_user_tolerance`.

        Known and unknown items are checked separately, with and without a time column. Most of the
        predicted ids are unknown, and the least active training user and item are outliers.
        """
        users, items, values = generate_ratings(DatasetShape(3000, 100, 130, 20, 0.5, 0.5), seed=0)
        known = pd.DataFrame({"user": users, "item": items, "rating": values})
        outliers = pd.DataFrame({"user": [-1, 0], "item": [0, -1], "rating": 1})
        ratings = pd.concat([known, outliers]).assign(time=1_400_000_000 + 600 * np.arange(3002))
        recommender = self._fit_recommender(ratings, clip=False)
        is_new_user, is_new_item = users > 9, items > 39
        unknown = known.assign(user=users + 1000 * is_new_user, item=items + 1000 * is_new_item)
        for pairs in (unknown, unknown.assign(time=1_500_000_000)):
            predictions = recommender.predict(pairs)["prediction"]
            assert np.isfinite(predictions).all()
            # A constant prediction, such as the mode, is not an estimate of the mean.
            if recommender.spec.tags.gives_ratings and predictions.nunique() > 1:
                means = predictions[is_new_user].groupby(is_new_item[is_new_user]).mean()
                assert np.abs(means - values.mean()).max() < self.unknown_user_tolerance

    def test_incremental_epochs_match_separate_fits(self) -> None:
        """Check that each stage of `fit_epochs` matches a separate fit with that many epochs.

        It is skipped for a model without the `fits_by_epoch` tag.
        """
        if not (spec := self._build_spec()).tags.fits_by_epoch:
            # pytest honours SkipTest too, so this module need not import pytest.
            raise unittest.SkipTest("the model does not define fit_epochs")
        split = _build_split(make_example_ratings(), np.arange(1000))
        model = spec.build_model(seed=0)
        for n_epochs, _ in zip([0, 1, 4], model.fit_epochs(split.train, [0, 1, 3]), strict=True):
            reference = spec.with_params({"n_epochs": n_epochs}, location="").build_model(seed=0)
            fit_model(reference, split.train, Validation.from_split(split))
            assert_array_equal(_predict_split(model, split), _predict_split(reference, split))

    def test_predictions_do_not_leak_test_ratings(self) -> None:
        """Check that changing the test rows' ratings does not change the predictions.

        For a model that only ranks, most test items are changed too, and its lists must not change.
        """
        ratings, modified = make_example_ratings(), make_example_ratings()
        test_rows = split_randomly(np.arange(len(ratings)), RatioSplit(), seed=0).test
        is_test = ratings.index.isin(test_rows)
        modified["rating"] = ratings["rating"].mask(is_test, 9.5 - 2 * ratings["rating"])
        if not self._build_spec().tags.gives_ratings:
            # A quarter keep their ids, since some relevant items must be in train.
            is_renamed = is_test & (np.arange(len(ratings)) % 4 > 0)
            modified["item"] = ratings["item"].mask(is_renamed, "new" + ratings["item"])
        before, after = self._compute_output(ratings), self._compute_output(modified)
        if "rating" in before:
            assert (before["rating"] != after["rating"]).sum() == len(test_rows)
        assert len(before)
        assert_array_equal(before[_LABEL], after[_LABEL])

    def test_recommendations_match_top_k_unrated_predictions(self) -> None:
        """Check that `recommend` lists the distinct unrated items that `predict` scores highest."""
        ratings = make_example_ratings()
        recommender = self._fit_recommender(ratings, clip=False)
        users, columns = [*ratings["user"].unique()[:30], "new"], ["user", "item"]
        pairs = pd.MultiIndex.from_product([users, ratings["item"].unique()], names=columns)
        unrated = pairs.difference(pd.MultiIndex.from_frame(ratings[columns])).to_frame(index=False)
        predictions = recommender.predict(unrated).set_index(columns)["prediction"]
        recommendations = recommender.recommend(users, n=7)
        assert list(recommendations["user"].unique()) == users
        for user, top_k in recommendations.groupby("user"):
            expected = predictions.loc[str(user)]
            _assert_scores_equal(recommender.spec, top_k["score"], expected[top_k["item"]])
            assert_allclose(top_k["score"], expected.nlargest(7), rtol=1e-5, atol=1e-5)
            assert top_k["item"].is_unique

    def test_save_and_load_preserve_predictions(self) -> None:
        """Check that a saved and reloaded model gives identical predictions and recommendations.

        It registers a plug-in under its `model` name, and is skipped for Surprise and Cornac.
        """
        recommender, spec = self._fit_recommender(make_example_ratings()), self._build_spec()
        if spec.name not in registry.BUILT_IN_MODELS:
            cfbench.register(spec.name, spec.model_class)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model")
            try:
                recommender.save(path)
            except cfbench.InputError:
                if spec.engine == "native":
                    raise
                assert not path.exists()
                raise unittest.SkipTest(f"the {spec.engine} engine cannot save") from None
            loaded = cfbench.load(path)
        pairs = _make_example_pairs()
        assert_frame_equal(recommender.predict(pairs), loaded.predict(pairs), check_exact=True)
        assert_frame_equal(recommender.recommend(n=3), loaded.recommend(n=3), check_exact=True)


def _build_split(ratings: pd.DataFrame, train_rows: IntArray) -> Split:
    """Return a split of `ratings` with `train_rows` as train, and all other rows as test."""
    dataset = load_dataset(DataSettings(path=Path("example")), frame=ratings)
    test_rows = np.setdiff1d(np.arange(len(dataset)), train_rows)
    protocol = EvaluationProtocol(dataset, KFoldSplit(), RankingSettings(), seed=0)
    return Split(protocol, SplitRows(train_rows, EMPTY_ROWS, test_rows))


def _predict_split(model: Any, split: Split) -> FloatArray:
    """Return the unclipped predictions of `model` for the pairs of `split`."""
    return create_scorer(model, split.train).predict(split.pairs)


def _assert_scores_equal(spec: ModelSpec, actual: Any, expected: Any) -> None:
    """Assert exact equality, except for a Ranker, whose rounding can depend on the batch size."""
    if issubclass(registry.adapt_model_class(spec.model_class), cfbench.Ranker):
        assert_allclose(actual, expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())
    else:
        assert_array_equal(actual, expected)


def _make_example_pairs() -> pd.DataFrame:
    """Return pairs that are in `make_example_ratings()`, are not in it, or have unknown users."""
    unknown = make_example_ratings(seed=2)[:20].assign(user=lambda frame: "new" + frame["user"])
    pairs = pd.concat([make_example_ratings()[:100], make_example_ratings(seed=1)[:200], unknown])
    return pairs.drop(columns="rating")
