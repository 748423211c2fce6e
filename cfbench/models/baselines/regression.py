"""Ridge regression of ratings on an intercept and one-hot users and items."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg, lsmr

from cfbench._arrays import FloatArray
from cfbench._runtime.cache import cache_by_arguments
from cfbench._runtime.parallel import raise_if_cancelled
from cfbench.data.interactions import Ratings
from cfbench.errors import ModelError

_TOLERANCE = 1e-10  # LSMR's default of 1e-6 leaves errors of 0.07 at small λ.
_MAX_ITERATIONS = 100_000
# Below this λ, LSMR must start from zero to stay out of the null space of the design matrix.
_MIN_REG_FOR_WARM_START = 0.005


@cache_by_arguments
def fit_ridge_biases(ratings: Ratings, reg: float) -> tuple[float, FloatArray, FloatArray]:
    """Return (w₀, b_u, b_i) that minimise Σ (r − w₀ − b_u − b_i)² + reg (w₀² + Σ b_u² + Σ b_i²)."""
    n, n_users, n_items = len(ratings), ratings.n_users, ratings.n_items
    users, items = ratings.users.astype(np.intp), ratings.items.astype(np.intp)
    sqrt_reg = reg**0.5

    # √λ·I is stacked under the design matrix, since LSMR's `damp` would penalise x − x₀, not x.
    def matvec(x: FloatArray) -> FloatArray:
        raise_if_cancelled()
        return np.concatenate([(x[0] + x[1:])[users] + x[1 + n_users :][items], sqrt_reg * x])

    def rmatvec(y: FloatArray) -> FloatArray:
        sums = [y[:n].sum(keepdims=True), np.bincount(users, y[:n]), np.bincount(items, y[:n])]
        return np.asarray(np.concatenate(sums) + sqrt_reg * y[n:])

    n_columns = 1 + n_users + n_items
    solution, _, iteration_count, *_ = lsmr(
        LinearOperator((n + n_columns, n_columns), matvec, rmatvec, dtype=np.float64),
        np.concatenate([ratings.values, np.zeros(n_columns)]),
        x0=_compute_warm_start(ratings, reg) if reg >= _MIN_REG_FOR_WARM_START else None,
        atol=_TOLERANCE,
        btol=_TOLERANCE,
        conlim=0,
        maxiter=_MAX_ITERATIONS,
    )
    if iteration_count >= _MAX_ITERATIONS:
        raise ModelError(f"LSMR did not converge with reg = {reg:g}; increase `reg`")
    return float(solution[0]), solution[1 : 1 + n_users], solution[1 + n_users :]


def _compute_warm_start(ratings: Ratings, reg: float) -> FloatArray:
    """Return an initial [w₀, b_u, b_i], which saves LSMR hundreds of passes over the ratings.

    Given c_i = w₀ + b_i, the optimal b_u and w₀ have closed forms. Eliminating them leaves a
    well-conditioned system in c alone, which conjugate gradients solve in a few iterations.
    """
    by_user, by_item = ratings.by_user, ratings.by_item
    incidence = by_item.to_scipy(np.ones(len(ratings)), ratings.n_users)
    user_diagonal, item_diagonal = by_user.row_lengths + reg, by_item.row_lengths + reg
    user_sums = np.bincount(ratings.users, ratings.values)
    shape = (ratings.n_items, ratings.n_items)

    def compute_intercept(c: FloatArray) -> float:
        return float(c.sum() / (len(c) + 1))

    def matvec(c: FloatArray) -> FloatArray:
        raise_if_cancelled()
        user_term = incidence @ (c @ incidence / user_diagonal)
        return np.asarray(item_diagonal * c - reg * compute_intercept(c) - user_term)

    c, _ = cg(
        LinearOperator(shape, matvec, dtype=np.float64),
        by_item.sum_rows(by_item.values) - incidence @ (user_sums / user_diagonal),
        M=LinearOperator(shape, lambda residual: residual / item_diagonal, dtype=np.float64),
        rtol=_TOLERANCE / 100,
    )
    intercept = compute_intercept(c)
    user_bias = (user_sums - c @ incidence) / user_diagonal
    return np.concatenate([[intercept], user_bias, c - intercept])
