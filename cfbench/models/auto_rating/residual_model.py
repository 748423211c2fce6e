"""A model of the base predictions' errors on held-out rows: ridge regression, then boosted trees.

The ridge penalty and the number of trees are selected by cross-validation. Its folds are grouped by
user, because one user's errors are correlated.
"""

from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cfbench._arrays import Array, FloatArray
from cfbench._runtime.parallel import parallel_map, raise_if_cancelled
from cfbench.errors import ModelError
from cfbench.models.auto_rating.features import ResidualFeatures
from cfbench.models.ensembles.linear import compute_weighted_sum
from cfbench.models.ensembles.trees import PackedTrees, RegressionTree

_N_FOLDS = 3
_RIDGE_PENALTIES = np.logspace(2, 7, 11)  # In rows, since each feature has a mean square of 1.
_MIN_ROWS_FOR_TREES = 3000
_N_VERIFICATION_ROWS = 200  # The extracted trees are compared with scikit-learn on these rows.
_BOOSTING_PARAMS: dict[str, Any] = {
    "learning_rate": 0.1,
    "max_iter": 150,
    "max_depth": 6,
    "max_leaf_nodes": 16,
    "min_samples_leaf": 100,
    "l2_regularization": 500,
    "max_features": 0.3,
    "max_bins": 63,
    "early_stopping": False,
}


class ResidualModel(NamedTuple):
    """A correction to the base predictions: `weights` on the linear features, plus `trees`."""

    weights: FloatArray
    trees: PackedTrees | None

    @classmethod
    def fit(
        cls, features: ResidualFeatures, ratings: FloatArray, user_indices: Array, seed: int
    ) -> ResidualModel:
        """Fit the weights to the errors of the base predictions, and the trees to what remains.

        Trees are fitted only if there are tree features, and enough rows in every fold.
        """
        folds = user_indices % _N_FOLDS
        residuals = ratings - features.base_predictions
        weights = _fit_ridge(features.linear_features, residuals, folds)
        min_fold_size = np.bincount(folds, minlength=_N_FOLDS).min()
        if not features.tree_features.shape[1] or min_fold_size < _MIN_ROWS_FOR_TREES / _N_FOLDS:
            return cls(weights, None)
        residuals -= features.linear_features @ weights
        return cls(weights, _fit_boosted_trees(features.tree_features, residuals, folds, seed))

    def predict(self, features: ResidualFeatures) -> FloatArray:
        """Return `features.base_predictions` plus the corrections."""
        corrections = compute_weighted_sum(features.linear_features, self.weights)
        predictions = features.base_predictions + corrections
        if self.trees:
            predictions += self.trees.sum_predictions(features.tree_features)
        return predictions

    def get_state(self) -> dict[str, Any]:
        """Return the values to save, by name."""
        return {"weights": self.weights, **(self.trees._asdict() if self.trees else {})}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> ResidualModel:
        """Restore a model from `get_state`'s result. Raise ValueError if its trees are invalid."""
        trees = None
        if "roots" in state:
            trees = PackedTrees(*(state[name] for name in PackedTrees._fields))
            trees.validate_structure()
        return cls(state["weights"], trees)


def _fit_ridge(features: FloatArray, targets: FloatArray, folds: Array) -> FloatArray:
    """Return ridge regression weights, with the penalty cross-validated over each row's `folds`.

    There is no intercept: the mean error of held-out rows is noise, or drift that may not persist.
    """
    scales = np.sqrt(np.square(features).mean(axis=0))
    scales[scales <= 1e-9 * scales.max()] = np.inf
    scaled, identity = features / scales, np.eye(len(scales))
    fold_sums = [
        (scaled[mask].T @ scaled[mask], targets[mask] @ scaled[mask])
        for mask in (folds == fold for fold in range(_N_FOLDS))
    ]
    gram, moments = map(sum, zip(*fold_sums, strict=True))

    def compute_held_out_loss(penalty: float) -> float:
        """Return the sum of the held-out squared errors, up to a constant."""
        fits = (np.linalg.solve(gram - g + penalty * identity, moments - m) for g, m in fold_sums)
        return float(sum(w @ g @ w - 2 * w @ m for w, (g, m) in zip(fits, fold_sums, strict=True)))

    penalty = min(_RIDGE_PENALTIES, key=compute_held_out_loss)
    return np.asarray(np.linalg.solve(gram + penalty * identity, moments) / scales)


def _fit_boosted_trees(
    features: Array, targets: FloatArray, folds: Array, seed: int
) -> PackedTrees | None:
    """Fit one boosted model per held-out fold, and return their mean as one set of trees.

    Each model is truncated to the tree count that minimises the total held-out loss. If that count
    is 0, return None.
    """
    from sklearn.ensemble import HistGradientBoostingRegressor

    target_std = float(targets.std()) or 1.0
    losses = np.zeros((_N_FOLDS, _BOOSTING_PARAMS["max_iter"] + 1))

    def fit_fold(fold: int) -> list[RegressionTree]:
        """Fit trees on the other folds, and record this fold's loss after each in `losses`."""
        is_held_out = folds == fold
        model = HistGradientBoostingRegressor(random_state=seed, **_BOOSTING_PARAMS)
        with threadpool_limits(1, "openmp"):
            model.fit(features[~is_held_out], targets[~is_held_out] / target_std)
            trees = _extract_trees(model, features[:_N_VERIFICATION_ROWS])
        trees = [tree._replace(values=target_std / _N_FOLDS * tree.values) for tree in trees]
        held_out_rows = np.ascontiguousarray(features[is_held_out])
        residuals = targets[is_held_out]
        losses[fold, 0] = residuals @ residuals
        for tree_count, tree in enumerate(trees, 1):
            raise_if_cancelled()
            residuals -= _N_FOLDS * PackedTrees.from_trees([tree]).sum_predictions(held_out_rows)
            losses[fold, tree_count] = residuals @ residuals
        return trees

    trees_by_fold = parallel_map(fit_fold, range(_N_FOLDS))
    best_count = int(losses.sum(axis=0).argmin())
    if not best_count:
        return None
    return PackedTrees.from_trees([tree for trees in trees_by_fold for tree in trees[:best_count]])


def _extract_trees(model: Any, validation_rows: Array) -> list[RegressionTree]:
    """Read the trees of a fitted HistGradientBoostingRegressor from its private attributes.

    Raises:
        ModelError: If they cannot be read, or disagree with `model.predict(validation_rows)`.
    """
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        trees = [_convert_tree(predictor.nodes) for [predictor] in model._predictors]
        tree_sums = PackedTrees.from_trees(trees).sum_predictions(validation_rows)
        # The difference must be constant: it is the model's intercept.
        if np.ptp(model.predict(validation_rows) - tree_sums) < 1e-6:
            return trees
    raise ModelError(
        f"scikit-learn {version('scikit-learn')} stores its boosted trees in a format that `auto` "
        "cannot read. Upgrade cfbench, or run `pip install 'scikit-learn==1.10.*'`"
    )


def _convert_tree(nodes: Array) -> RegressionTree:
    """Convert scikit-learn's structured array of `nodes` to a `RegressionTree`."""
    children = np.column_stack([nodes["left"], nodes["right"]]).astype(np.int64)
    children[nodes["is_leaf"] == 1] = -1
    depth = int(nodes["depth"].max())
    return RegressionTree(
        depth, nodes["feature_idx"], nodes["num_threshold"], children, nodes["value"]
    )
