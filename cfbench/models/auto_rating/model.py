"""The `auto` model: bayesian-mf, plus residual models fitted on its out-of-fold predictions."""

import math
from collections.abc import Mapping
from copy import replace
from itertools import islice
from typing import Any, NamedTuple, override

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray
from cfbench._runtime.parallel import begin_stage, parallel_map, partition_by_size, track_progress
from cfbench.data.interactions import Pairs, Ratings
from cfbench.models.auto_rating.features import (
    TIME_INVARIANT_COLUMNS,
    MemberModels,
    ResidualFeatures,
)
from cfbench.models.auto_rating.residual_model import ResidualModel
from cfbench.models.base import Model, Parameters, get_substate, nest_states
from cfbench.models.baselines.biases import BaselineRegression
from cfbench.models.bayesian_mf.model import BayesianMf, BayesianParameters
from cfbench.models.fitting import fit_model
from cfbench.models.tags import Tags
from cfbench.splitting.split import Split
from cfbench.splitting.validation import Validation

# The number of folds is _FOLD_BUDGET / the number of training rows, within these bounds.
_MIN_FOLDS, _MAX_FOLDS, _FOLD_BUDGET = 5, 10, 4e5
_TEMPORAL_FOLDS = 3
_MAX_HELD_OUT_ROWS = 200_000  # Per fold, unless the folds are time-based.
_SUFFICIENT_HELD_OUT_ROWS = 180_000  # No further fold is used once this many rows are held out.
_MIN_TRAINING_ROWS = 50  # With fewer, no residual model is fitted.
# The final fit's sweep count is _SWEEP_BUDGET / the number of training rows, within these bounds.
_MIN_SWEEPS, _MAX_SWEEPS, _SWEEP_BUDGET = 200, 800, 8e7
_FOLD_SWEEPS = 100
_PAIRS_PER_BLOCK = 500_000

# Each kind of pair has its own residual model. These strings are keys in saved files.
_WITHOUT_TIME = "timeless"
_WITHIN_TRAINING_PERIOD = "timed"
_AFTER_TRAINING_PERIOD = "future"


class _FoldExamples(NamedTuple):
    """The held-out rows of one validation split, as training examples for the residual models."""

    features_by_kind: dict[str, ResidualFeatures]
    ratings: FloatArray
    user_indices: IndexArray


class AutoRating(Model[Parameters]):
    """bayesian-mf, plus corrections that are learned on validation rows.

    The corrections use the user's residuals on very similar items and at nearby times, and each
    user's and item's rating statistics. Pairs after the training period get only the time-invariant
    corrections, with weights that are fitted on a temporal validation split. It has no parameters.
    """

    tags = Tags(uses_times=True, is_blend=True, fit_imports=("sklearn.ensemble",))

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        return 2 * BayesianMf().memory_needed(n_users, n_items, n_ratings) + 100 * n_ratings

    @override
    def fit(self, ratings: Ratings) -> None:
        n_rows, validation = len(ratings), self.validation
        n_folds, n_used_folds = self._choose_fold_counts(n_rows)

        def run_job(index: int) -> _FoldExamples | None:
            """Fit `self.members` if `index` is 0. Otherwise return fold `index - 1`'s examples."""
            if not index:
                n_sweeps = int(np.clip(_SWEEP_BUDGET / n_rows, _MIN_SWEEPS, _MAX_SWEEPS))
                # A longer chain does not help on later rows, whose distribution may have drifted.
                n_sweeps = _MIN_SWEEPS if validation.split_kind == "temporal" else n_sweeps
                self.members = self._fit_members(ratings, validation, n_sweeps)
            elif "test" in (split := next(validation.splits(n_folds, index - 1))).part_slices:
                return self._build_fold_examples(split)
            return None

        begin_stage("stage 1 of 2: fitting members", is_composite=True)
        # At most two jobs run at once, so that peak memory does not grow with the core count.
        folds = list(filter(None, parallel_map(run_job, range(1 + n_used_folds), max_threads=2)))
        begin_stage("stage 2 of 2: learning corrections", is_composite=True)
        self.residual_models = {}
        for kind in list(folds[0].features_by_kind) if folds else []:
            fields = zip(*(fold.features_by_kind.pop(kind) for fold in folds), strict=True)
            self.residual_models[kind] = ResidualModel.fit(
                ResidualFeatures(*map(np.concatenate, fields)),
                np.concatenate([fold.ratings for fold in folds]),
                np.concatenate([fold.user_indices for fold in folds]),
                self.seed,
            )

    def _choose_fold_counts(self, n_rows: int) -> tuple[int, int]:
        """Return the number of folds to divide `n_rows` into, and the number of them to use."""
        n_folds = max_used_folds = int(np.clip(_FOLD_BUDGET / n_rows, _MIN_FOLDS, _MAX_FOLDS))
        if not self.validation.is_time_based:
            n_folds = max(n_folds, math.ceil(n_rows / _MAX_HELD_OUT_ROWS))
        elif self.validation.split_kind == "temporal":
            n_folds = _TEMPORAL_FOLDS
        fold_sizes = islice(self.validation.iter_fold_sizes(n_folds), max_used_folds)
        is_used = np.cumsum([0, *fold_sizes])[:-1] < _SUFFICIENT_HELD_OUT_ROWS
        return n_folds, int(is_used.sum()) if n_rows >= _MIN_TRAINING_ROWS else 0

    def _fit_members(self, ratings: Ratings, validation: Validation, n_sweeps: int) -> MemberModels:
        """Fit bayesian-mf, with `n_sweeps` sweeps, and baseline-regression on `ratings`."""
        params = BayesianParameters(n_sweeps=n_sweeps, burn_in=min(n_sweeps // 4, 60))
        members = MemberModels(BayesianMf(params, self.seed), BaselineRegression(), ratings)
        fit_model(members.bayesian, ratings, validation)
        members.baseline.fit(ratings)
        return members

    def _build_fold_examples(self, split: Split) -> _FoldExamples:
        """Fit members on `split.train`, and compute the features of the held-out rows."""
        members = self._fit_members(split.train, Validation.from_split(split), _FOLD_SWEEPS)
        kinds = [_WITHOUT_TIME]
        if self.validation.split_kind == "temporal":
            kinds = [_AFTER_TRAINING_PERIOD]
        elif members.has_timestamps:
            kinds.append(_WITHIN_TRAINING_PERIOD)
        rows = np.r_[split.test]
        pairs = split.pairs.select_rows(rows)
        if held_out := split.held_out_histories:
            history = split.train.replace_histories(held_out.queries.histories)
            members = members.fold_in_history(history)
            rows, pairs = held_out.select_pairs(split.pairs, rows)
        features_by_kind = {
            kind: _compute_features(members, pairs, kind, include_tree_features=kind == kinds[-1])
            for kind in kinds
        }
        user_indices = split.dataset.user_indices[split.rows[rows]]
        return _FoldExamples(features_by_kind, split.ratings[rows], user_indices)

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        has_time = is_future = np.zeros(len(pairs), bool)
        if pairs.times is not None and self.members.has_timestamps:
            has_time = ~np.isnan(pairs.times)
            is_future = pairs.times > self.members.bayesian.max_train_timestamp
        predictions = np.empty(len(pairs))
        masks = {
            _WITHOUT_TIME: ~has_time,
            _WITHIN_TRAINING_PERIOD: has_time & ~is_future,
            _AFTER_TRAINING_PERIOD: is_future,
        }
        for kind, mask in masks.items():
            rows = np.flatnonzero(mask)
            # Sort by item, because each block computes the similarities of all its items.
            rows = rows[np.argsort(pairs.items[rows], kind="stable")]
            blocks = partition_by_size(len(rows), _PAIRS_PER_BLOCK)
            for index in track_progress(len(blocks)):
                block = rows[slice(*blocks[index])]
                predictions[block] = self._predict_block(pairs.select_rows(block), kind)
        return predictions

    def _predict_block(self, pairs: Pairs, kind: str) -> FloatArray:
        """Predict `pairs`, which are all of one `kind`, with a residual model if one applies."""
        pairs = replace(pairs, times=None) if kind == _WITHOUT_TIME else pairs
        # The model for later pairs has only time-invariant corrections, so it suits any pair.
        kind = kind if kind in self.residual_models else _AFTER_TRAINING_PERIOD
        if (model := self.residual_models.get(kind)) is None:
            return self.members.bayesian.predict(pairs)
        return model.predict(_compute_features(self.members, pairs, kind, bool(model.trees)))

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        return self.replaced(members=self.members.fold_in_history(history))

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        return self.members.bayesian.similarities(items, train)

    @override
    def get_state(self) -> dict[str, Any]:
        members, train = self.members, self.members.train
        columns = {name: getattr(train, name) for name in ("users", "items", "values", "times")}
        return nest_states(
            train={**columns, "scale": np.array(train.scale)},
            bayesian=members.bayesian.get_state(),
            baseline=members.baseline.get_state(),
            **{kind: model.get_state() for kind, model in self.residual_models.items()},
        )

    @override
    def set_state(self, state: Mapping[str, Any], n_users: int, n_items: int) -> None:
        train_state = get_substate(state, "train")
        train_state["scale"] = tuple(train_state["scale"])
        train = Ratings(**train_state, n_users=n_users, n_items=n_items)
        train.by_user.validate_structure(n_users, n_items)
        train.by_item.validate_structure(n_items, n_users)
        self.members = MemberModels(BayesianMf(), BaselineRegression(), train)
        for name in ("bayesian", "baseline"):
            getattr(self.members, name).set_state(get_substate(state, name), n_users, n_items)
        self.residual_models = {
            kind: ResidualModel.from_state(substate)
            for kind in (_WITHOUT_TIME, _WITHIN_TRAINING_PERIOD, _AFTER_TRAINING_PERIOD)
            if (substate := get_substate(state, kind))
        }


def _compute_features(
    members: MemberModels, pairs: Pairs, kind: str, include_tree_features: bool
) -> ResidualFeatures:
    """Compute the features of `pairs` for the residual model of `kind`."""
    if kind != _AFTER_TRAINING_PERIOD:
        has_time = kind == _WITHIN_TRAINING_PERIOD
        pairs = pairs if has_time else replace(pairs, times=None)
        return members.compute_features(pairs, has_time, include_tree_features)
    # Only the features that describe a user's own preferences generalise to later rows.
    features = members.compute_features(
        pairs, include_temporal_features=False, include_tree_features=False
    )
    columns = features.linear_features[:, TIME_INVARIANT_COLUMNS]
    return features._replace(linear_features=np.where(pairs.known[:, None], columns, 0))
