import signal
import sys
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path

import pytest

from cfbench._runtime import parallel
from tests.support import (
    CFBENCH_COMMAND,
    build_fitted_model,
    build_train_and_pairs,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@posix_only
def test_sigint_interrupts_a_long_running_fit(ratings, gate, start_process):
    Path("e.yaml").write_text(
        "data: ratings.csv\nmodels: {name: svd-sgd, params: {n_epochs: 9000000000}}"
    )
    process = start_process(*CFBENCH_COMMAND, "run", "e.yaml")
    gate.wait_until(lambda: "Fitting" in process.log_path.read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130


class CountingCancelEvent:
    """A stub cancel event. `is_set` counts its calls, and is true only on call `cancel_at`."""

    def __init__(self, cancel_at=None):
        self.count, self.cancel_at = 0, cancel_at

    def is_set(self):
        self.count += 1
        return self.count == self.cancel_at

    def count_checks(self, workload):
        progress = parallel.TaskProgress(parallel.CorePool(1))
        with progress.acquire_core():
            progress.core_pool.cancel_event = self
            workload()
        return self.count


@pytest.mark.parametrize(
    "name",
    ["baseline-regression", "svd-als1", "nmf", "bayesian-mf", "auto", "auto-rank", "knn-basic"],
)
def test_cancellation_stops_a_fit_at_the_next_check(name, ratings):
    def run_workload():
        train, pairs = build_train_and_pairs(ratings)
        model = build_fitted_model(name, train)
        if name == "knn-basic":  # Its neighbour search runs in `predict`.
            model.predict(pairs)

    check_count = CountingCancelEvent().count_checks(run_workload)
    assert check_count >= 2
    cancel_event = CountingCancelEvent(cancel_at=check_count // 2 + 1)
    with pytest.raises(CancelledError):
        cancel_event.count_checks(run_workload)
    assert cancel_event.count == cancel_event.cancel_at


@pytest.mark.parametrize("name", ["svd-sgd", "svdpp", "svd-als1", "nmf"])
def test_cancellation_is_checked_in_every_epoch(name, ratings):
    train, _ = build_train_and_pairs(ratings)
    short_fit_checks, long_fit_checks = (
        CountingCancelEvent().count_checks(partial(build_fitted_model, name, train, n_epochs=n))
        for n in (2, 12)
    )
    assert long_fit_checks >= short_fit_checks + 10
