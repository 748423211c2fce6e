"""Bayesian personalised ranking (BPR): matrix factorisation with a pairwise loss."""

import math
from collections.abc import Iterable, Iterator
from typing import override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    compute_padded_width,
    load_vector,
    prefetch_address,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._runtime.parallel import partition_by_cost, run_blocks_sequential, track_progress
from cfbench.data.interactions import Ratings
from cfbench.models.base import IterativeFitMixin
from cfbench.models.factorization.base import create_n_epochs_field
from cfbench.models.rankers.base import RankerParameters, normalize_by_row_max
from cfbench.models.rankers.factor_base import RidgeFoldInRanker
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range


class BprParameters(RankerParameters):
    n_factors: int = Field(default=64, ge=1, le=4096, description="the rank")
    n_epochs: int = create_n_epochs_field(100)
    learning_rate: float = Field(default=0.05, gt=0, description="the SGD step size")
    reg: float = Field(default=0.01, ge=0, description="λ, the L2 penalty in each SGD step")


class Bpr(RidgeFoldInRanker[BprParameters], IterativeFitMixin[BprParameters]):
    """p_u·q_i, maximising log σ(p_u·q_i − p_u·q_j) − λ/2·‖factors‖² by SGD (Rendle et al., 2009).

    An epoch pairs each interaction (u, i) with a random negative item j, and skips the pair if u
    has also interacted with j. A user with no history gets the popular items.
    """

    Params = BprParameters
    tags = Tags(
        lambda_names=("reg",),
        lambda_powers=(-4, -1),
        search_space={
            "n_factors": Range(16, 256, log=True),
            "learning_rate": Range(0.01, 0.2, log=True),
            "reg": Range(0.001, 0.1, log=True),
        },
    )

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(self.params.n_factors)
        return 4 * width * (4 * n_users + n_items) + 40 * n_ratings

    @override
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        params = self.params
        p, q = self.initialize_factors(ratings, params.n_factors)
        by_user = params.build_confidence_matrices(ratings)[0]
        rng = np.random.default_rng(self.seed)
        # Users are shuffled only once, so that each epoch reads the interactions sequentially.
        users = rng.permutation(ratings.n_users).astype(np.int32)
        shuffled = by_user.select_rows(users)
        learning_rates = params.learning_rate * normalize_by_row_max(shuffled)
        interactions = (users, shuffled.starts, shuffled.others, learning_rates)
        last_user_by_item = np.full(ratings.n_items, -1, np.int32)
        arguments = (*interactions, float(params.reg), p, q, last_user_by_item)
        blocks = partition_by_cost(shuffled.row_lengths * params.n_factors, 2e7)
        for n_epochs in counts:
            for _ in track_progress(n_epochs):
                negative_items = rng.integers(ratings.n_items, size=len(ratings), dtype=np.int32)
                run_blocks_sequential(blocks, _apply_sgd_steps, negative_items, *arguments)
            self.user_factors, self.item_factors = p.copy(), q
            self.fit_fold_in_projection(by_user, ratings)
            yield


@jit_kernel
def _apply_sgd_steps(
    start_row: int,
    stop_row: int,
    negative_items: IndexArray,
    users: IndexArray,
    indptr: IntArray,
    positive_items: IndexArray,
    learning_rates: FloatArray,
    reg: float,
    p: Float32Array,
    q: Float32Array,
    last_user_by_item: IndexArray,
) -> None:
    """Update `p` and `q` by one SGD step for each interaction of `users[start_row:stop_row]`.

    `negative_items`, `positive_items` and `learning_rates` have an entry per interaction.
    `last_user_by_item` marks the current user's items, for a constant-time membership test.
    """
    width = p.shape[1]
    for row in range(start_row, stop_row):
        u, start, stop = users[row], indptr[row], indptr[row + 1]
        for f in range(0, width, SIMD_WIDTH):
            prefetch_address(p, users[min(row + 1, len(users) - 1)], f)
        for entry in range(start, stop):
            last_user_by_item[positive_items[entry]] = u
        for entry in range(start, stop):
            prefetch_entry = min(entry + PREFETCH_DISTANCE, len(positive_items) - 1)
            for f in range(0, width, SIMD_WIDTH):
                prefetch_address(q, positive_items[prefetch_entry], f)
                prefetch_address(q, negative_items[prefetch_entry], f)
            if last_user_by_item[negative_items[entry]] == u:
                continue
            i, j = positive_items[entry], negative_items[entry]
            margin = zeros()
            for f in range(0, width, SIMD_WIDTH):
                margin += load_vector(p, u, f) * (load_vector(q, i, f) - load_vector(q, j, f))
            step = np.float32(learning_rates[entry]) / (np.float32(1) + math.exp(sum_lanes(margin)))
            decay = 1 - learning_rates[entry] * reg
            for f in range(0, width, SIMD_WIDTH):
                p_u, q_i, q_j = load_vector(p, u, f), load_vector(q, i, f), load_vector(q, j, f)
                store_vector(p, u, f, decay * p_u + step * (q_i - q_j))
                store_vector(q, i, f, decay * q_i + step * p_u)
                store_vector(q, j, f, decay * q_j - step * p_u)
