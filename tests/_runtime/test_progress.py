"""Estimates of a task's remaining time."""

import queue
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cfbench
from cfbench._runtime import progress
from cfbench._runtime.parallel import CorePool, TaskProgress, track_progress
from cfbench.execution import executor


@pytest.fixture
def clock(monkeypatch):
    """A fake monotonic clock for progress estimates. Tests advance it by setting `now`."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_remaining_time_is_estimated_from_the_longest_running_loop(clock):
    estimates = []
    with (task_progress := TaskProgress(CorePool(1))).acquire_core():
        for _ in track_progress(3):
            for _ in track_progress(2):
                estimates.append(task_progress.estimate_remaining_seconds())
                clock.now += 10
        estimates.append(task_progress.estimate_remaining_seconds())
    assert estimates == [0, 10, 40, 30, 20, 10, 0]


@pytest.mark.parametrize(("epoch_seconds", "warning_count"), [(40, 1), (5, 0)])
def test_long_fit_warning_is_printed_once(
    ratings, cli, clock, monkeypatch, epoch_seconds, warning_count
):
    waits, original_wait = queue.SimpleQueue(), executor.wait

    def record_wait(*arguments):
        waits.put(None)
        return original_wait(*arguments)

    def wait_until_polled():
        """The executor polls the progress between two consecutive waits."""
        for _ in range(waits.qsize() + 2):
            waits.get(timeout=60)

    monkeypatch.setattr(executor, "wait", record_wait)

    class Slow(cfbench.Model):
        def fit(self, ratings):
            for epoch in track_progress(271):
                if epoch in (1, 2):
                    wait_until_polled()
                clock.now += epoch_seconds

        def predict(self, pairs):
            return np.full(len(pairs), 3.0)

    cfbench.register("slow", Slow)
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [{name: slow, label: mine}]")
    stderr = cli("run", "e.yaml").err
    assert (
        stderr.count("mine will take about 3.0 hours. With its defaults, svd-sgd") == warning_count
    )
    assert stderr.count("hours") == warning_count
