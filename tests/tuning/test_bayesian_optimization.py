from contextlib import suppress

import numpy as np
import pytest

import cfbench
from cfbench.tuning.bayesian_optimization import propose_bayesian_trials


def run_bayesian_search(space, loss_function, seed=0):
    proposals, evaluated = propose_bayesian_trials(space, {}, seed), []
    points = next(proposals)
    with suppress(StopIteration):
        while True:
            evaluated += points
            points = proposals.send([loss_function(**point) for point in points])
    return evaluated


@pytest.mark.parametrize("seed", range(3))
def test_bayesian_search_converges_next_to_a_failing_region(seed):
    def compute_loss(rate, size, kind):
        distance = np.log10(rate / 0.02) ** 2 + ((size - 70) / 30) ** 2 + (kind != "b")
        return np.nan if rate > 0.2 else distance

    space = {
        "rate": cfbench.Range(1e-4, 1.0, log=True),
        "size": cfbench.Range(1, 100),
        "kind": ("a", "b", None),
    }
    assert (
        np.nanmin(
            [compute_loss(**point) for point in run_bayesian_search(space, compute_loss, seed)]
        )
        < 0.01
    )


def test_small_space_is_enumerated_once_when_all_trials_fail():
    evaluated = run_bayesian_search(
        {"n": cfbench.Range(1, 9), "on": (True, False)}, lambda n, on: np.nan
    )
    assert sorted((p["n"], p["on"]) for p in evaluated) == [
        (n, on) for n in range(1, 10) for on in (0, 1)
    ]
