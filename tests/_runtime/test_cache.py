import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from cfbench._runtime import cache, timer
from cfbench._runtime.cache import enable_cache, get_or_compute
from cfbench.data.interactions import Pairs


def create_cached_rows(row_count=100):
    enable_cache(rows := Pairs(np.zeros(row_count), np.zeros(row_count)))
    return rows


def test_waiting_task_is_timed_for_the_computation_and_not_the_wait(monkeypatch):
    rows, calls, has_started, is_waiting = (
        create_cached_rows(),
        [],
        threading.Event(),
        threading.Event(),
    )
    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: 1000 * len(calls)))
    monkeypatch.setattr(cache, "release_core", lambda: nullcontext(is_waiting.set()))

    def compute_value():
        has_started.set()
        assert is_waiting.wait(30)
        calls.append(1)
        return (np.ones(3),)

    def measure_seconds():
        start_time = timer.get_time()
        get_or_compute(rows, "key", compute_value)[0].fill(0)
        return timer.get_time() - start_time

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(measure_seconds)
        has_started.wait()
        assert [pool.submit(measure_seconds).result(), first.result()] == [1000, 1000]
    assert get_or_compute(rows, "key", compute_value)[0].tolist() == [1, 1, 1]
    assert len(calls) == 1


def test_exception_is_not_cached():
    rows = create_cached_rows()
    with pytest.raises(ZeroDivisionError):
        get_or_compute(rows, "key", lambda: (1 / 0,))
    assert get_or_compute(rows, "key", lambda: (1,)) == (1,)


def test_cache_is_bounded_and_released_with_its_owner():
    rows, weak_references = create_cached_rows(100), []

    def compute_value():
        weak_references.append(weakref.ref(result := np.zeros(200)))
        return (result,)

    for key in range(10):
        get_or_compute(rows, key, compute_value)
    assert [result() is not None for result in weak_references] == [False] * 7 + [True] * 3
    rows = None
    gc.collect()
    assert not any(result() is not None for result in weak_references)
