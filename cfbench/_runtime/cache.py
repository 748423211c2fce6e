"""An LRU cache of the intermediate results that several tasks compute from the same split.

An entry is weakly keyed by the rows that it was computed from, and is freed with them. A cache hit
returns the same value as a miss, and adds the original compute time to the task's timer.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Sized
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

from cfbench._runtime import timer
from cfbench._runtime.parallel import release_core

_MAX_BYTES_PER_ROW = 48  # The capacity of a cache, per row of the object that owns it.


@dataclass
class _CacheEntry:
    """A cached value. `lock` is held while it is computed, and `value` is None until then."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    compute_seconds: float = 0
    byte_count: int = 0


_lock = threading.Lock()
_caches: WeakKeyDictionary[Sized, dict[Hashable, _CacheEntry]] = WeakKeyDictionary()


def enable_cache(rows: Sized) -> None:
    """Create an empty cache for the results that are computed from `rows`."""
    with _lock:
        _caches[rows] = {}


def get_or_compute[T: tuple[Any, ...]](rows: Sized, key: Hashable, compute: Callable[[], T]) -> T:
    """Return a deep copy of `compute()`, which is called only on a cache miss.

    Args:
        rows: The rows that the result is computed from. `enable_cache` must have been called.
        key: Everything else that the result depends on.
        compute: Returns a tuple, whose arrays count towards the cache's capacity.
    """
    with _lock:
        entries = _caches[rows]
        # Reinsertion moves the most recently used entry to the end.
        entries[key] = entry = entries.pop(key, None) or _CacheEntry()
    if not entry.lock.acquire(blocking=False):
        with timer.pause_timer(), release_core():
            entry.lock.acquire()
    try:
        if entry.value is None:
            start_time = timer.get_time()
            entry.value = compute()
            entry.compute_seconds = timer.get_time() - start_time
            entry.byte_count = sum(getattr(element, "nbytes", 0) for element in entry.value)
        else:
            timer.add_elapsed_time(entry.compute_seconds)
    finally:
        entry.lock.release()
    with _lock:
        while sum(other.byte_count for other in entries.values()) > _MAX_BYTES_PER_ROW * len(rows):
            del entries[next(iter(entries))]
    return cast(T, copy.deepcopy(entry.value))


def cache_by_arguments[R: Sized, S, T: tuple[Any, ...]](
    function: Callable[[R, S], T],
) -> Callable[[R, S], T]:
    """Memoize `function(rows, settings)` by its hashable `settings`, if `rows` has a cache."""

    @wraps(function)
    def call_with_cache(rows: R, settings: S) -> T:
        compute = partial(function, rows, settings)
        return get_or_compute(rows, (function, settings), compute) if rows in _caches else compute()

    return call_with_cache
