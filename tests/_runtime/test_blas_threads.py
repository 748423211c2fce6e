"""Limiting BLAS to one thread during a fit, and restoring its thread count."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl

import cfbench
from cfbench._runtime import blas_threads
from cfbench._runtime.blas_threads import apply_blas_limit_to_thread, limit_blas_threads


def get_blas_thread_counts():
    return {
        library["num_threads"]
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    }


def test_blas_limit_is_restored_after_the_last_concurrent_call(ratings):
    started_events, release_events = ([threading.Event(), threading.Event()] for _ in range(2))

    class Blocking(cfbench.Model):
        def fit(self, ratings):
            started_events[self.seed].set()
            assert release_events[self.seed].wait(60)

        def predict(self, pairs):
            return np.full(len(pairs), 3.0)

    cfbench.register("blocking", Blocking)
    if (initial_counts := get_blas_thread_counts()) == {1}:
        pytest.skip("BLAS is already single-threaded")
    cfbench.fit("mode", data=ratings)
    futures, observed_counts = [], []
    with ThreadPoolExecutor(2) as pool:
        for seed, event in enumerate(started_events):
            futures.append(pool.submit(cfbench.fit, "blocking", data=ratings, seed=seed))
            assert event.wait(60)
        for future, event in zip(futures, release_events, strict=True):
            event.set()
            future.result()
            observed_counts.append(get_blas_thread_counts())
    assert observed_counts == [{1}, initial_counts]


def test_thread_started_after_the_limit_ends_does_not_limit_blas():
    if (initial_counts := get_blas_thread_counts()) == {1}:
        pytest.skip("BLAS is already single-threaded")
    with limit_blas_threads():
        late_thread = threading.Thread(target=apply_blas_limit_to_thread)
    late_thread.start()
    late_thread.join()
    assert get_blas_thread_counts() == initial_counts


def test_accelerate_is_single_threaded_during_a_fit_and_is_restored(ratings, monkeypatch):
    modes, modes_in_fit = {}, []  # by thread, as in Accelerate; 0 is multi-threaded

    def get_mode():
        return modes.get(threading.get_ident(), 0)

    accelerate = SimpleNamespace(
        BLASGetThreading=get_mode,
        BLASSetThreading=lambda mode: modes.update({threading.get_ident(): mode}),
    )
    monkeypatch.setattr(blas_threads, "_load_accelerate", lambda: accelerate)

    class Recording(cfbench.Model):
        def fit(self, ratings):
            modes_in_fit.append(get_mode())

        def predict(self, pairs):
            return np.full(len(pairs), 3.0)

    cfbench.register("recording", Recording)
    cfbench.run(data=ratings, models="recording")
    with limit_blas_threads():
        assert get_mode() == 1
    assert (modes_in_fit, get_mode()) == ([1], 0)
