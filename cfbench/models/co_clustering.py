"""Rating prediction by co-clustering users and items."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, CsrArrays, FloatArray, IndexArray
from cfbench._compute.jit import jit_kernel
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel, track_progress
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.models.base import EpochModel, Parameters
from cfbench.models.factorization.base import create_n_epochs_field
from cfbench.tuning.space import Range

# The cluster index and the mean rating of each user, or of each item.
type ClusterArrays = tuple[IndexArray, FloatArray]


class CoClusteringParameters(Parameters):
    """The parameters of co-clustering."""

    n_cltr_u: int = Field(default=3, ge=1, le=1000, description="the number of user clusters")
    n_cltr_i: int = Field(default=3, ge=1, le=1000, description="the number of item clusters")
    n_epochs: int = create_n_epochs_field(20)


class CoClustering(EpochModel[CoClusteringParameters]):
    """The co-cluster's mean, plus the user's and the item's offsets from their cluster's mean.

    Clusters are assigned as in k-means (George and Merugu, 2005). It predicts μ if the user or the
    item is unknown.
    """

    Params = CoClusteringParameters
    tags = replace(
        EpochModel.tags,
        surprise_class="CoClustering",
        predicts_in_pieces=True,
        search_space={"n_cltr_u": Range(1, 12), "n_cltr_i": Range(1, 12), "n_epochs": Range(5, 40)},
    )
    state_names = (
        "mean",
        "user_means",
        "item_means",
        "user_cluster",
        "item_cluster",
        "cocluster_offsets",
    )

    @override
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        params, by_user, by_item = self.params, ratings.by_user, ratings.by_item
        rng = np.random.RandomState(self.seed)
        self.user_cluster = rng.randint(params.n_cltr_u, size=ratings.n_users, dtype=np.int32)
        self.item_cluster = rng.randint(params.n_cltr_i, size=ratings.n_items, dtype=np.int32)
        self.mean = ratings.mean
        self.user_means = by_user.compute_row_means()
        self.item_means = by_item.compute_row_means()
        users, items = (self.user_cluster, self.user_means), (self.item_cluster, self.item_means)
        user_blocks = partition_by_cost(by_user.row_lengths * params.n_cltr_u, 1e6)
        item_blocks = partition_by_cost(by_item.row_lengths * params.n_cltr_i, 1e6)
        self._update_cocluster_offsets(ratings)
        for n_epochs in counts:
            for _ in track_progress(n_epochs):
                offsets = self.cocluster_offsets
                run_blocks_parallel(
                    user_blocks, _assign_clusters, by_user.arrays, users, items, offsets
                )
                offsets = np.ascontiguousarray(offsets.T)
                run_blocks_parallel(
                    item_blocks, _assign_clusters, by_item.arrays, items, users, offsets
                )
                self._update_cocluster_offsets(ratings)
            yield

    def _update_cocluster_offsets(self, ratings: Ratings) -> None:
        """Set each co-cluster's offset to its mean minus its user and item clusters' means."""
        shape = (self.params.n_cltr_u, self.params.n_cltr_i)
        by_user = ratings.by_user
        cocluster_indices = by_user.broadcast_rows(self.user_cluster * np.intp(shape[1]))
        cocluster_indices += self.item_cluster.take(by_user.others)
        counts, totals = (
            np.bincount(cocluster_indices, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (None, by_user.values)
        )

        def compute_means(axis: int | tuple[()]) -> Array:
            """Average over the co-clusters along `axis`. An empty cluster gets the global mean."""
            count, total = counts.sum(axis, keepdims=True), totals.sum(axis, keepdims=True)
            return np.where(count > 0, total / np.maximum(count, 1), self.mean)

        self.cocluster_offsets = compute_means(()) - compute_means(1) - compute_means(0)

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        user_clusters = self.user_cluster.take(pairs.users, mode="clip")
        item_clusters = self.item_cluster.take(pairs.items, mode="clip")
        means = lookup(self.user_means, pairs.users) + lookup(self.item_means, pairs.items)
        estimates = self.cocluster_offsets[user_clusters, item_clusters] + means
        return np.where(pairs.known, estimates, self.mean)

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        cluster_scores = self.cocluster_offsets[:, self.item_cluster] + self.item_means
        scores = cluster_scores[self.user_cluster.take(users, mode="clip")]
        scores += lookup(self.user_means, users)[:, None]
        scores[users < 0] = self.mean
        return np.asarray(scores)


@jit_kernel
def _assign_clusters(
    start: int,
    stop: int,
    by_x: CsrArrays,
    x_arrays: ClusterArrays,
    y_arrays: ClusterArrays,
    offsets: FloatArray,
) -> None:
    """Assign each x in [start, stop), in place, to the first cluster with the least squared error.

    x is the users and y the items, or the reverse. `by_x` has a row of ratings per x, and `offsets`
    is the co-cluster offsets, with a row per cluster of x.
    """
    indptr, y_indices, ratings = by_x
    x_clusters, x_means = x_arrays
    y_clusters, y_means = y_arrays
    for x in range(start, stop):
        min_error = np.inf
        for cluster in range(len(offsets)):
            squared_error = 0.0
            for entry in range(indptr[x], indptr[x + 1]):
                y = y_indices[entry]
                error = ratings[entry] - (offsets[cluster, y_clusters[y]] + x_means[x] + y_means[y])
                squared_error += error * error
            if squared_error < min_error:
                min_error, x_clusters[x] = squared_error, cluster
