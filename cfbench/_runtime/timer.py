"""A per-thread timer for models, which excludes the time spent compiling or loading kernels."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event


class _PauseTracker(threading.local, event.Listener):  # type: ignore[misc]
    """Accumulates the time for which a thread's timer is paused. Pauses may be nested."""

    depth = 0
    paused_seconds = 0.0

    def on_start(self, _: object = None) -> None:
        self.paused_seconds -= 0 if self.depth else time.perf_counter()
        self.depth += 1

    def on_end(self, _: object = None) -> None:
        self.depth -= 1
        self.paused_seconds += 0 if self.depth else time.perf_counter()


_pause_tracker = _PauseTracker()
# The lock covers compiling, loading from the cache, and waiting for another thread to do either.
event.register("numba:compiler_lock", _pause_tracker)


def get_time() -> float:
    """Return the timer's value in seconds. Only differences within one thread are meaningful."""
    return time.perf_counter() - _pause_tracker.paused_seconds


@contextmanager
def pause_timer() -> Iterator[None]:
    """Exclude the duration of the block from this thread's timer."""
    _pause_tracker.on_start()
    try:
        yield
    finally:
        _pause_tracker.on_end()


def add_elapsed_time(seconds: float) -> None:
    """Advance this thread's timer by `seconds`, for work that another thread did for it."""
    _pause_tracker.paused_seconds -= seconds
