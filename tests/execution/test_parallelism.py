import subprocess
import sys
import threading
from pathlib import Path

import pytest

import cfbench
from cfbench._runtime import parallel
from cfbench.datasets.synthetic_ratings import write_synthetic_dataset
from tests.support import (
    FITTED_MODEL_NAMES,
    read_deterministic_files,
)

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def test_results_are_identical_for_any_job_count(monkeypatch):
    monkeypatch.setattr("cfbench._runtime.resources.get_available_cores", lambda: 8)
    for name in ("_FOLD_SWEEPS", "_MIN_SWEEPS", "_MAX_SWEEPS"):
        monkeypatch.setattr(f"cfbench.models.auto_rating.model.{name}", 8)
    # Large enough that kernels are partitioned into multiple blocks.
    write_synthetic_dataset(Path("ratings.csv"), "cleveland")
    reduced_params = {"bayesian-mf": {"n_sweeps": 12}, "softmax-mf": {"n_epochs": 3}}
    # An ensemble refits its members for ranking, and the default members would include `auto`.
    ensemble_params = {"members": ["baseline-als", "svd-sgd", "knn-baseline", "bayesian-mf"]}
    reduced_params |= {
        name: ensemble_params for name in FITTED_MODEL_NAMES if name.startswith("ensemble")
    }
    # The data has no timestamps, which the sequential models require.
    names = [name for name in FITTED_MODEL_NAMES if name not in ("markov", "recurrent", "repeat")]
    models = [{"name": name, "params": reduced_params.get(name, {})} for name in names]
    config = {"data": "ratings.csv", "models": models, "ranking": {"users": 50}}
    serial_directory, parallel_directory = (
        cfbench.run(config, jobs=jobs, out=f"out{jobs}").folders[0] for jobs in (1, 5)
    )
    assert read_deterministic_files(serial_directory) == read_deterministic_files(
        parallel_directory
    )


def test_tasks_and_kernels_share_one_core_pool():
    core_pool, lock, active_threads, concurrency_samples = (
        parallel.CorePool(3),
        threading.Lock(),
        set(),
        [],
    )

    def process_block(*_):
        with lock:
            active_threads.add(threading.get_ident())
            concurrency_samples.append(len(active_threads))
        threading.Event().wait(0.005)
        with lock:
            active_threads.remove(threading.get_ident())

    def run_task():
        with parallel.TaskProgress(core_pool).acquire_core():
            parallel.run_blocks_parallel(parallel.partition_by_size(30, 1), process_block)

    threads = [threading.Thread(target=run_task) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (len(concurrency_samples), max(concurrency_samples)) == (120, 3)


@posix_only
def test_thread_pool_and_top_work_after_fork(ratings):
    program = """
import os, signal, time
from unittest.mock import patch
import cfbench
from cfbench._runtime import parallel

patch.object(parallel, "get_available_cores", lambda: 2).start()
model = cfbench.fit("svd-sgd", data="ratings.csv")
user = model.recommend()["user"][0]
expected = model.top(user, 3)
parallel.run_blocks_parallel(parallel.partition_by_size(4, 1), lambda *_: time.sleep(0.01))
if not os.fork():
    signal.alarm(20)
    parallel.run_blocks_parallel(parallel.partition_by_size(4, 1), lambda *_: time.sleep(0.01))
    os._exit(model.top(user, 3) != expected)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
