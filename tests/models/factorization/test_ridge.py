import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cfbench._compute.simd import allocate_padded_matrix
from cfbench.data.sparse import CsrMatrix
from cfbench.models.factorization.ridge import CholeskyRidge
from tests.models.support import solve_ridge


@settings(max_examples=150)
@example(rank=47, counts=[124, 132, 200], reg=1e-9, n_fixed=50)  # no pivot is small
@given(
    rank=st.integers(1, 70),
    counts=st.lists(st.integers(1, 200), min_size=1, max_size=4),
    reg=st.sampled_from([1e-9, 1e-3, 0.1, 4]),
    n_fixed=st.sampled_from([2, 50]),  # with 2, rows repeat and the system is nearly singular
)
def test_cholesky_ridge_matches_least_squares_at_any_size(rank, counts, reg, n_fixed):
    rng = np.random.default_rng([rank, *counts])
    fixed, solutions = (
        allocate_padded_matrix(n_fixed, rank),
        allocate_padded_matrix(len(counts), rank),
    )
    fixed[:, :rank] = rng.normal(size=(n_fixed, rank))
    indptr, targets = np.cumsum([0, *counts]), rng.normal(size=sum(counts))
    groups = CsrMatrix(indptr, rng.integers(n_fixed, size=sum(counts)), targets)
    CholeskyRidge(groups, rank).solve_rows(
        targets, fixed, np.full(len(counts), float(reg)), solutions
    )
    for group, solution in enumerate(solutions):
        rows = slice(indptr[group], indptr[group + 1])
        expected = solve_ridge(fixed[groups.others[rows], :rank].astype(float), targets[rows], reg)
        np.testing.assert_allclose(
            solution[:rank], expected, atol=2e-3 * max(np.abs(expected).max(), 1)
        )
        assert not solution[rank:].any()
