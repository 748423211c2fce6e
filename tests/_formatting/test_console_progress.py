"""Console progress bars, with a fake clock."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import cfbench
from cfbench._formatting import console
from cfbench._runtime import parallel, progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    for module in (progress, console):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def render_progress(monkeypatch):
    """A function that returns the current text of each progress bar of a verbose call."""
    listener = console.ConsoleListener()
    monkeypatch.setattr(console, "ConsoleListener", lambda: listener)
    return lambda: [
        str(cell)
        for column in listener._render_progress_bars().columns[2:]
        for cell in column.cells
    ]


def test_only_uniform_steps_have_a_time_estimate(ratings, clock, render_progress):
    statuses = {}

    def run_job(index):
        clock.now += 10
        statuses["job", index] = render_progress()

    class TwoLoops(cfbench.Model):
        def fit(self, ratings):
            for epoch in parallel.track_progress(10):
                statuses["epoch", epoch] = render_progress()
                clock.now += 5
            parallel.parallel_map(run_job, range(6))

        def predict(self, pairs):
            return np.full(len(pairs), 3.0)

    cfbench.register("two-loops", TwoLoops)
    cfbench.run(data=ratings, models=["mode", "two-loops"], jobs=1, verbose=True)
    assert statuses["epoch", 4][1].endswith(
        "fitting, 4 of 10 done, about 30 s for the rest of these steps"
    )
    assert statuses["epoch", 1][1].endswith("fitting, 1 of 10 done")
    assert statuses["job", 4][1].endswith("fitting, 4 of 6 done")
    assert all(run_status.endswith("so far, 1 of 2 done") for run_status, _ in statuses.values())


@pytest.mark.parametrize(("name", "stage_count"), [("auto-rank", 4), ("auto", 2)])
def test_blend_shows_its_stage_and_no_time_estimate(
    ratings, clock, render_progress, monkeypatch, name, stage_count, short_auto_fit
):
    statuses, update_progress = [], progress.EtaEstimator.update_progress

    def record_status(estimator, fraction_done):
        clock.now += 3
        update_progress(estimator, fraction_done)
        statuses.extend(render_progress())

    monkeypatch.setattr(progress.EtaEstimator, "update_progress", record_status)
    cfbench.fit(name, data=ratings, jobs=1, verbose=True)
    assert not [status for status in statuses if "about" in status]
    stages = re.findall(rf"stage (\d) of {stage_count}: ", " ".join(statuses))
    assert len(stages) == len(statuses)
    assert stages == sorted(stages)
    assert stages[0] == "1"
