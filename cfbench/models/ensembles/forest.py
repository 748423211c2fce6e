"""The random forest ensemble of the original study."""

from copy import replace
from typing import Any, override

import numpy as np
from pydantic import Field

from cfbench._arrays import FloatArray
from cfbench._runtime.parallel import parallel_map
from cfbench.models.base import Ensemble, EnsembleParameters, Evidence
from cfbench.models.ensembles.trees import PackedTrees, RegressionTree


class RandomForestParameters(EnsembleParameters):
    n_estimators: int = Field(default=50, ge=1, le=10_000, description="the number of trees")
    max_depth: int = Field(default=3, ge=1, le=64, description="the maximum depth of a tree")
    rows_per_leaf: int = Field(
        default=600, ge=1, description="the bootstrap sample has at most this × 2^max_depth rows"
    )


class RandomForestEnsemble(Ensemble[RandomForestParameters]):
    """A random forest on the members' predictions. Its weights are the members' importances."""

    Params = RandomForestParameters
    state_names = ("importances", *PackedTrees._fields)
    tags = replace(Ensemble.tags, fit_imports=("sklearn.tree",))

    @override
    def fit(self, evidence: Evidence, ratings: FloatArray) -> None:
        from sklearn.tree import DecisionTreeRegressor

        features, n_rows = evidence.predictions.astype(np.float32), len(ratings)
        max_depth = self.params.max_depth
        sample_size = min(n_rows, self.params.rows_per_leaf * 2**max_depth)

        # Unlike RandomForestRegressor, this uses the shared core pool and responds to Ctrl-C.
        def fit_tree(tree_index: int) -> Any:
            rng = np.random.RandomState([self.seed, tree_index])
            rows, counts = np.unique(rng.randint(n_rows, size=sample_size), return_counts=True)
            regressor = DecisionTreeRegressor(max_depth=max_depth, random_state=rng)
            return regressor.fit(features[rows], ratings[rows], sample_weight=counts)

        regressors = parallel_map(fit_tree, range(self.params.n_estimators))
        importances = [regressor.feature_importances_ for regressor in regressors]
        self.importances = np.mean(importances, axis=0)
        trees = [_convert_sklearn_tree(regressor.tree_) for regressor in regressors]
        vars(self).update(PackedTrees.from_trees(trees)._asdict())

    @property
    def _trees(self) -> PackedTrees:
        return PackedTrees(*(getattr(self, name) for name in PackedTrees._fields))

    @override
    def predict(self, evidence: Evidence) -> FloatArray:
        return self._trees.sum_predictions(evidence.predictions) / len(self._trees.roots)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        self._trees.validate_structure()

    @override
    def member_weights(self) -> FloatArray:
        return np.asarray(self.importances)


def _convert_sklearn_tree(tree: Any) -> RegressionTree:
    children = np.column_stack([tree.children_left, tree.children_right])
    values = tree.value.ravel()
    return RegressionTree(tree.max_depth, tree.feature, tree.threshold, children, values)
