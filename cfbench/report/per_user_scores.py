"""Per-user and bootstrap scores from the runs' Parquet files, read one model at a time."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array, FloatArray, IntArray
from cfbench._io.arrow import to_numpy
from cfbench.metrics.bootstrap import ClusterBootstrap, pad_missing_resamples
from cfbench.metrics.ranking import Hits
from cfbench.metrics.registry import get_metric
from cfbench.report.model_result import ModelResult
from cfbench.results.reader import RunDirectory

_KEY_COLUMNS = ["user", "seed", "fold"]
_RATING_COLUMNS = [*_KEY_COLUMNS, "split", "rating", "user_count", "item_count"]


class RatingOutputReader:
    """Reads the test rows of predictions.parquet, for `run` and the runs in its `RunGroup`."""

    def __init__(self, run: RunDirectory) -> None:
        self._table = run.read_output("predictions", _RATING_COLUMNS)
        parts = self._table["split"].dictionary_encode().combine_chunks()
        self._is_test = to_numpy(parts.indices) == parts.dictionary.to_pylist().index("test")
        self.ratings = self._select_test_rows(self._table["rating"])

    def _select_test_rows(self, column: pa.ChunkedArray) -> Array:
        return np.asarray(to_numpy(column)[self._is_test])

    def get_train_counts(self, entity: str) -> IntArray:
        """Return the number of training ratings of each test row's `entity`: "user" or "item"."""
        return self._select_test_rows(self._table[f"{entity}_count"])

    def read_predictions(self, model_result: ModelResult) -> FloatArray:
        table = model_result.run.read_output("predictions", [model_result.label])
        return self._select_test_rows(table.column(0))

    @cached_property
    def _bootstrap(self) -> ClusterBootstrap:
        return _create_bootstrap(self._table, self._is_test)

    def compute_bootstrap_scores(self, model_result: ModelResult, metric: str) -> FloatArray:
        """Return a model's observed test score, followed by its score in each resample."""
        bootstrap, predictions = self._bootstrap, self.read_predictions(model_result)
        return bootstrap.resample_rating_metric(metric, self.ratings, predictions)


class RankingOutputReader:
    """Reads hits.parquet, for runs that made their lists for the same users."""

    def __init__(self) -> None:
        self._bootstrap: ClusterBootstrap | None = None

    def compute_bootstrap_scores(self, model_result: ModelResult, metric: str) -> FloatArray:
        """Return a model's observed score, followed by its score in each resample.

        `metric` includes its cutoff, as in "ndcg@10". The resampled scores are NaN if it is not a
        mean over users, or if the run has no hits.parquet.
        """
        run = model_result.run
        if not run.has_output("hits") or not get_metric(metric).is_per_user:
            return pad_missing_resamples(model_result.get_score(metric).mean)
        if self._bootstrap is None:
            self._bootstrap = _create_bootstrap(run.read_output("hits", _KEY_COLUMNS), slice(None))
        return self._bootstrap.resample_mean(compute_per_user_scores(model_result, metric))


def compute_per_user_scores(model_result: ModelResult, metric: str) -> FloatArray:
    """Score each row of hits.parquet. `metric` includes its cutoff, as in "ndcg@10"."""
    k = int(metric.partition("@")[2])
    table = model_result.run.read_output("hits", ["n_relevant", model_result.label])
    rank_lists = table.column(1).combine_chunks()
    ranks = to_numpy(rank_lists.flatten())
    rows = np.repeat(np.arange(len(table)), np.diff(to_numpy(rank_lists.offsets)))
    hit_mask = np.zeros((len(table), k), bool)
    hit_mask[rows[ranks <= k], ranks[ranks <= k] - 1] = True
    return np.asarray(get_metric(metric).compute(Hits(hit_mask, to_numpy(table.column(0)), k)))


def read_integer_column(run: RunDirectory, output_name: str, column: str) -> IntArray:
    return to_numpy(run.read_output(output_name, [column]).column(0))


def _create_bootstrap(table: pa.Table, rows: Array | slice) -> ClusterBootstrap:
    """Create a bootstrap over the users in `rows` of `table`, which has the `_KEY_COLUMNS`."""
    user_keys = to_numpy(table["user"].dictionary_encode().combine_chunks().indices)
    split_keys = to_numpy(table["seed"]) << 16 | to_numpy(table["fold"])
    return ClusterBootstrap(_factorize_keys(user_keys[rows]), _factorize_keys(split_keys[rows]))


def _factorize_keys(keys: Array) -> Array:
    """Replace each key by its index among the sorted distinct keys."""
    return np.asarray(np.unique(keys, return_inverse=True)[1])
