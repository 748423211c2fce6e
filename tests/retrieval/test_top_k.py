import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cfbench.data.sparse import CsrMatrix
from cfbench.retrieval.top_k import select_top_k


@given(st.integers(1, 300), st.integers(1, 320), st.integers(1, 50))
def test_top_k_matches_a_stable_sort(n_items, n, distinct_score_count):
    rng = np.random.default_rng([n_items, n])
    scores, allowed = (
        rng.integers(distinct_score_count, size=(3, n_items)),
        rng.random(n_items) < 0.9,
    )
    rated = CsrMatrix([0, 1, 1, 1], [0], [])
    top, _ = select_top_k(lambda u: scores[u].astype(float), n_items, n, rated, allowed, 500)
    for user, row in enumerate(top):
        order = np.argsort(-scores[user], kind="stable")
        expected = [item for item in order if allowed[item] and (user, item) != (0, 0)][:n]
        assert row.tolist() == expected + [-1] * (len(row) - len(expected))


def test_large_k_does_not_take_quadratic_time():
    """Insertion sort would take hours on this input, so the timeout has a wide margin."""
    program = """
import numpy as np
from cfbench.data.sparse import CsrMatrix
from cfbench.retrieval.top_k import select_top_k
n = 3_000_000
ascending, no_exclusions = np.arange(n, dtype=float)[None], CsrMatrix([0, 0], [], [])
top, _ = select_top_k(lambda _: ascending, n, n, no_exclusions, None, n)
assert (top[0] == np.arange(n)[::-1]).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
